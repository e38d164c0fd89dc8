#include "mds/volume/halt.h"

#include "common/counters.h"
#include "common/fault.h"

#define FLUSH_TIME (10 * SEC)

/* A call to a client cannot be given up, so tasks make them. Whoever is last frees this. */
struct round {
	struct mds *mds;
	struct volume *volume;
	Sheen__Notice notice;
	struct tree clients; /* that have yet to answer */
	unsigned references;
};

struct client {
	struct tree_node node;
	struct round *round;
	struct session *session;
};

static void round_cleanup(struct round **round)
{
	if (!--(*round)->references)
		free(*round);
}

static MAY_WAIT void tell_client(void *arg)
{
	SCOPED(heap) struct client *client = arg;
	SCOPED(round) struct round *round = client->round;
	struct lnet_call call = { .opcode = OP_HALT, .request = &round->notice.base };
	struct mds *mds = round->mds;

	if (!fault_point(mds_drop_recall) && !session_call(mds, client->session, &call))
		message_free(call.reply);
	tree_remove(&round->clients, &client->node);
	session_put(client->session);
	waitq_wake_all(&round->volume->changed);
}

static bool may_change(const struct holder *holder)
{
	return holder->writable.count || holder->lease->owner == holder;
}

static struct holder *holder_in(const struct volume *volume, struct tree_node *node)
{
	return node && volume_of(node->key) == volume->node.key
		       ? tree_item(node, struct holder, node)
		       : NULL;
}

#define for_each_holder(holder, mds, volume)                                                       \
	for (struct holder *holder = holder_in(                                                    \
		     volume, tree_ceil(&(mds)->holders, volume_root((volume)->node.key), 0));      \
	     holder; holder = holder_in(volume, tree_next(&holder->node)))

static void tell_all(struct round *round)
{
	struct mds *mds = round->mds;

	for_each_holder(holder, mds, round->volume)
	{
		if (!may_change(holder) || tree_find(&round->clients, holder->node.subkey, 0))
			continue;

		struct client *client = xmalloc(sizeof(*client));

		*client = (struct client){ { .key = holder->node.subkey },
					   round,
					   session_get(holder->session) };
		tree_insert(&round->clients, &client->node);
		round->references++;
		counter_add(mds_recalls, 1);
		mds_spawn_always(mds, tell_client, client);
	}
}

uint64_t halt_patience(const struct mds *mds)
{
	return mds->settings->mds_client_timeout + FLUSH_TIME;
}

MAY_WAIT int halt_begin(struct halt *halt, struct mds *mds, struct volume *volume,
			struct error *error)
{
	SCOPED(round) struct round *round = xmalloc(sizeof(*round));
	uint64_t deadline = clock_now() + halt_patience(mds);

	*round = (struct round){ mds, volume, SHEEN__NOTICE__INIT, .references = 1 };
	round->notice.epoch = mds->epoch;
	round->notice.ino = volume_root(volume->node.key);
	round->notice.sequence = ++mds->sequence;
	halt->volume = volume;
	volume->halting = true;
	tell_all(round);
	while (tree_first(&round->clients) && !mds->stopping && clock_now() < deadline)
		waitq_wait(&volume->changed, deadline);
	if (mds->stopping)
		return -ECANCELED;

	const struct client *late = tree_item(tree_first(&round->clients), struct client, node);

	if (late)
		return error_set(error, -ETIMEDOUT,
				 "the client %.200s cannot finish its writes; 'sheen status' shows "
				 "whether an OST is down",
				 late->session->record->name);
	for_each_holder(holder, mds, volume)
	{
		ranges_cleanup(&holder->writable);
		lease_set_owner(holder->lease, NULL);
	}
	return 0;
}

void halt_cleanup(struct halt *halt)
{
	if (!halt->volume)
		return;
	halt->volume->halting = false;
	waitq_wake_all(&halt->volume->changed);
	halt->volume = NULL;
}
