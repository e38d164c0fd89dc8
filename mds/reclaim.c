#include "mds/reclaim.h"

#include <sys/stat.h>

#include "mds/inode.h"
#include "mds/jobs.h"
#include "mds/lease.h"
#include "mds/placement.h"
#include "mds/room.h"

#define STEP_PATIENCE SEC
#define CLIENTS_AT_ONCE 1024
#define OSTS_AT_ONCE 16
#define ORPHANS_PAGE 1024
/* The holder of a removed file is evicted a timeout after it was told, which may have been late. */
#define HOLDER_TIMEOUTS 3

struct wish {
	struct list link;
	enum reclaim_goal goal;
	uint32_t target;
	bool done, settled;
};

/* An OST that a round is for. */
struct errand {
	struct tree_node node; /* id */
	struct mds *mds;
	bool takes_grants, pending;
};

struct round {
	struct mds *mds;
	struct tree errands;
	bool for_mdt, logs_pending, orphans_pending;
};

/* ---- Asking clients */

struct question {
	struct tree_node node; /* client */
	struct mds *mds;
	uint64_t deadline;
	Sheen__GiveBack request;
	Sheen__GiveBackReply *reply; /* NULL if there was none */
};

/* A tree of questions. */
static void questions_cleanup(struct tree *questions)
{
	for (struct tree_node *node; (node = tree_first(questions));) {
		struct question *question = container_of(node, struct question, node);

		tree_remove(questions, node);
		free(question->request.orphans);
		message_free(question->reply);
		free(question);
	}
}

static struct question *find_question(struct tree *questions, uint64_t client)
{
	return tree_item(tree_find(questions, client, 0), struct question, node);
}

static Sheen__GiveBack *question_for(struct tree *questions, uint64_t client)
{
	struct question *question = find_question(questions, client);

	if (!question) {
		question = xcalloc(1, sizeof(*question));
		sheen__give_back__init(&question->request);
		question->request.client = question->node.key = client;
		tree_insert(questions, &question->node);
	}
	return &question->request;
}

static bool was_heard_within(struct mds *mds, uint64_t client, unsigned timeouts)
{
	const struct session *session = session_find(mds, client);

	return session &&
	       clock_now() < session->heard + timeouts * mds->settings->mds_client_timeout;
}

static MAY_WAIT int ask(void *arg)
{
	struct question *question = arg;
	const struct session *session = session_find(question->mds, question->node.key);
	struct lnet_call call = { .opcode = OP_GIVE_BACK,
				  .request = &question->request.base,
				  .deadline = question->deadline };

	if (!session || !session->conn || !was_heard_within(question->mds, question->node.key, 1))
		return 0;

	struct lnet_conn *conn = lnet_conn_get(session->conn);

	if (!lnet_conn_call(conn, &call))
		question->reply = call.reply;
	lnet_conn_put(conn);
	return 0;
}

/* Tells whether anybody is busy, or may yet answer. */
static MAY_WAIT bool ask_all(struct mds *mds, struct tree *questions)
{
	struct tree_node *node;
	struct group group;
	bool pending = false;

	group_init(&group, CLIENTS_AT_ONCE);
	for (node = tree_first(questions); node; node = tree_next(node)) {
		struct question *question = container_of(node, struct question, node);

		question->mds = mds;
		question->deadline = clock_now() + STEP_PATIENCE;
		group_spawn(&group, ask, question);
	}
	group_join(&group);
	for (node = tree_first(questions); node; node = tree_next(node)) {
		const struct question *question = container_of(node, struct question, node);

		pending |= question->reply ? question->reply->busy
					   : was_heard_within(mds, node->key, 1);
	}
	return pending;
}

static MAY_WAIT void collect_logs(struct round *round)
{
	SCOPED(questions) struct tree questions = { 0 };

	for (struct tree_node *node = tree_first(&round->mds->sessions); node;
	     node = tree_next(node))
		if (container_of(node, struct session, node)->owned)
			question_for(&questions, node->key);
	round->logs_pending = ask_all(round->mds, &questions);
}

/* ---- Removed files */

/* Whether destroying the inode serves the round. With @pending that is noted as about to happen. */
static bool match_orphan(struct round *round, const Sheen__Inode *record, bool pending)
{
	const Sheen__Layout *layout = S_ISREG(record->mode) ? record->layout : NULL;
	bool matters = round->for_mdt;

	/* Clients keep other inodes for as long as their kernels do, and cannot tell why. */
	round->orphans_pending |= pending && (layout || !lease_find(round->mds, record->ino));
	for (size_t i = 0; layout && i < layout->n_components; i++) {
		for (size_t j = 0; j < layout->components[i]->n_targets; j++) {
			struct errand *errand = tree_item(
				tree_find(&round->errands, layout->components[i]->targets[j], 0),
				struct errand, node);

			matters |= errand != NULL;
			if (errand)
				errand->pending |= pending;
		}
	}
	return matters;
}

/* An orphan that has gone has left a job, if it had data. */
static MAY_WAIT bool visit_orphan(struct round *round, uint64_t ino, bool pending)
{
	struct inode *inode;

	if (inode_get(round->mds, ino, &inode))
		return false;

	bool matters = match_orphan(round, inode->record, pending);

	inode_put(round->mds, inode);
	return matters;
}

static void ask_holders(struct mds *mds, struct tree *questions, uint64_t ino)
{
	struct lease *lease = lease_find(mds, ino);

	if (!lease)
		return;
	list_for_each(holder, &lease->holders, struct holder, in_lease) {
		Sheen__GiveBack *request = question_for(questions, holder->session->node.key);

		request->orphans =
			xrealloc(request->orphans, (request->n_orphans + 1) * sizeof(ino));
		request->orphans[request->n_orphans++] = ino;
	}
}

static bool is_kept(struct mds *mds, struct tree *questions, uint64_t ino)
{
	struct lease *lease = lease_find(mds, ino);

	if (!lease)
		return false;
	list_for_each(holder, &lease->holders, struct holder, in_lease) {
		uint64_t client = holder->session->node.key;
		const struct question *question = find_question(questions, client);
		const Sheen__GiveBackReply *reply = question ? question->reply : NULL;

		if (!was_heard_within(mds, client, HOLDER_TIMEOUTS))
			return true;
		for (size_t i = 0; reply && i < min_u64(reply->n_open, ORPHANS_PAGE); i++)
			if (reply->open[i] == ino)
				return true;
	}
	return false;
}

static MAY_WAIT void survey_page(struct round *round, const struct rows *rows)
{
	SCOPED(questions) struct tree questions = { 0 };
	uint64_t inos[ORPHANS_PAGE];
	size_t count = 0;

	for (size_t i = 0; i < rows->count; i++) {
		uint64_t ino = record_key_number(rows->at[i].key, 0);

		if (!visit_orphan(round, ino, false))
			continue;
		inos[count++] = ino;
		ask_holders(round->mds, &questions, ino);
	}
	ask_all(round->mds, &questions);
	for (size_t i = 0; i < count; i++)
		if (!is_kept(round->mds, &questions, inos[i]))
			visit_orphan(round, inos[i], true);
}

static MAY_WAIT void survey_orphans(struct round *round, struct range inos)
{
	struct journal *journal = &round->mds->journal;

	journal_wait(journal, journal_position(journal));
	for (uint64_t next = inos.start; !round->mds->stopping;) {
		SCOPED(rows) struct rows rows = { 0 };

		if (journal_scan(journal, record_key_1(TAG_ORPHAN, next),
				 &sheen__mark_record__descriptor, ORPHANS_PAGE, &rows))
			return;

		struct rows within = rows;

		while (within.count &&
		       record_key_number(rows.at[within.count - 1].key, 0) >= inos.end)
			within.count--;
		survey_page(round, &within);
		if (within.count < ORPHANS_PAGE)
			return;
		next = max_u64(next, record_key_number(rows.at[rows.count - 1].key, 0)) + 1;
	}
}

MAY_WAIT bool reclaim_orphans_of(struct mds *mds, uint32_t volume)
{
	struct round round = { .mds = mds, .for_mdt = true };

	survey_orphans(&round, (struct range){ volume_root(volume), volume_number(volume + 1, 0) });
	return !round.orphans_pending;
}

/* ---- OSTs */

/* Returns the reply, or NULL. */
static MAY_WAIT void *call_ost(struct errand *errand, enum opcode opcode, ProtobufCMessage *request)
{
	struct lnet_call call = { .opcode = opcode,
				  .request = request,
				  .deadline = clock_now() + STEP_PATIENCE };
	int err = map_call(errand->mds, map_find(errand->mds, errand->node.key), &call);

	errand->pending |= err != 0;
	return err ? NULL : call.reply;
}

/* Asks a page of holders, tells the OST what they gave back, and returns the next page or NULL. */
static MAY_WAIT Sheen__TakeGrantsReply *take_page(struct errand *errand,
						  const Sheen__TakeGrantsReply *page)
{
	SCOPED(questions) struct tree questions = { 0 };
	SCOPED(heap) Sheen__ClientGrant *grants = xcalloc(page->n_holders + 1, sizeof(*grants));
	SCOPED(heap) Sheen__ClientGrant **listed = xcalloc(page->n_holders + 1, sizeof(void *));
	Sheen__TakeGrants request = SHEEN__TAKE_GRANTS__INIT;

	for (size_t i = 0; i < page->n_holders; i++) {
		Sheen__GiveBack *question = question_for(&questions, page->holders[i]->client);

		question->target = errand->node.key;
		question->limit = page->holders[i]->state ? page->holders[i]->state->limit : 0;
	}
	errand->pending |= ask_all(errand->mds, &questions);

	request.returned = listed;
	for (struct tree_node *node = tree_first(&questions); node; node = tree_next(node)) {
		const Sheen__GiveBackReply *reply =
			container_of(node, struct question, node)->reply;
		Sheen__ClientGrant *grant = &grants[request.n_returned];

		sheen__client_grant__init(grant);
		request.after = grant->client = node->key;
		if (session_find(errand->mds, node->key)) {
			grant->state = reply ? reply->grant : NULL;
			if (!grant->state)
				continue;
		}
		listed[request.n_returned++] = grant;
	}
	/* A session has not ended for good until that is durable. */
	journal_wait(&errand->mds->journal, journal_position(&errand->mds->journal));
	return call_ost(errand, OP_TAKE_GRANTS, &request.base);
}

static MAY_WAIT void take_grants(struct errand *errand)
{
	Sheen__TakeGrantsReply *page = take_page(errand, &(Sheen__TakeGrantsReply){ 0 });

	for (uint64_t last = 0; page && page->n_holders && page->holders[0]->client > last;) {
		SCOPED(message) Sheen__TakeGrantsReply *done = page;

		last = done->holders[0]->client;
		page = take_page(errand, done);
	}
	message_free(page);
}

static MAY_WAIT void refresh_space(struct errand *errand)
{
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	SCOPED(message)
	Sheen__StatfsReply *reply = call_ost(errand, OP_STATFS, &request.base);

	if (!reply || !reply->space)
		return;

	Sheen__Target *target = map_find(errand->mds, errand->node.key)->record->target;
	Sheen__Space *stale = target->space;

	target->space = reply->space;
	reply->space = stale;
}

static MAY_WAIT int run_errand(void *arg)
{
	struct errand *errand = arg;
	struct mds *mds = errand->mds;

	jobs_press(map_find(mds, errand->node.key));
	/* Destroys that did not fit in memory may be for any OST. */
	errand->pending |= !list_empty(&map_find(mds, errand->node.key)->cuts) ||
			   mds->jobs_spilled || mds->jobs_loading;
	if (errand->takes_grants)
		take_grants(errand);
	refresh_space(errand);
	return 0;
}

/* ---- Rounds */

static void add_errand(struct round *round, const struct ost *ost, bool takes_grants)
{
	if (!ost || ost->record->target->state != SHEEN__TARGET_STATE__TARGET_STATE_UP)
		return;

	struct errand *errand =
		tree_item(tree_find(&round->errands, ost->node.key, 0), struct errand, node);

	if (!errand) {
		errand = xcalloc(1, sizeof(*errand));
		errand->node.key = ost->node.key;
		errand->mds = round->mds;
		tree_insert(&round->errands, &errand->node);
	}
	errand->takes_grants |= takes_grants;
}

static void take_wishes(struct round *round, struct list *taken)
{
	struct mds *mds = round->mds;
	bool for_full = false, for_all = false;

	list_init(taken);
	list_for_each(wish, &mds->room->wishes, struct wish, link) {
		list_remove(&wish->link);
		list_append(taken, &wish->link);
		round->for_mdt |= wish->goal == RECLAIM_MDT;
		for_all |= wish->goal == RECLAIM_ALL_OSTS;
		for_full |= wish->goal == RECLAIM_FULL_OSTS;
		if (wish->goal == RECLAIM_OST)
			add_errand(round, map_find(mds, wish->target), true);
	}
	for (size_t i = 0; (for_full || for_all) && i < mds->all.size; i++)
		if (for_all || !placement_has_room(mds->all.osts[i]))
			add_errand(round, mds->all.osts[i], false);
}

static bool is_pending(struct round *round, const struct wish *wish, bool any_errand)
{
	const struct errand *errand =
		tree_item(tree_find(&round->errands, wish->target, 0), struct errand, node);

	if (wish->goal == RECLAIM_OST)
		return errand && errand->pending;
	return wish->goal == RECLAIM_MDT ? round->orphans_pending : any_errand;
}

/* The steps follow the way that a removal takes, so that none slips between two of them. */
static MAY_WAIT void run_round(struct mds *mds)
{
	struct round round = { .mds = mds };
	struct tree_node *node;
	struct group group;
	struct list taken;
	bool any_errand = false;

	take_wishes(&round, &taken);
	collect_logs(&round);
	survey_orphans(&round, RANGE_ALL);
	group_init(&group, OSTS_AT_ONCE);
	for (node = tree_first(&round.errands); node; node = tree_next(node))
		group_spawn(&group, run_errand, container_of(node, struct errand, node));
	group_join(&group);
	map_add_up_space(mds);

	for (node = tree_first(&round.errands); node; node = tree_next(node))
		any_errand |= container_of(node, struct errand, node)->pending;
	list_for_each(wish, &taken, struct wish, link) {
		wish->settled = !round.logs_pending && !is_pending(&round, wish, any_errand);
		wish->done = true;
		list_remove(&wish->link);
	}
	while ((node = tree_first(&round.errands))) {
		tree_remove(&round.errands, node);
		free(container_of(node, struct errand, node));
	}
}

MAY_WAIT bool reclaim_round(struct mds *mds, enum reclaim_goal goal, uint32_t target)
{
	struct wish wish = { .goal = goal, .target = target };

	list_append(&mds->room->wishes, &wish.link);
	mutex_lock(&mds->room->turn);
	if (!wish.done)
		run_round(mds);
	mutex_unlock(&mds->room->turn);
	return wish.settled;
}
