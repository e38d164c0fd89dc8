#include "client-fuse/core/quota.h"

#include "client-fuse/core/accounts.h"
#include "client-fuse/core/extents.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/session.h"

#define MAX_ALLOWANCES 16384
#define FIRST_PAUSE MSEC
#define LONGEST_PAUSE (50 * MSEC)
/* The MDS waits at least twice as long for an answer. */
#define ANSWER_WITHIN (500 * MSEC)

struct allowance {
	struct tree_node node; /* account_key, id */
	uint64_t left[MEASURES];
	uint64_t until;
	bool no_limits; /* of a volume's */
};

struct quota {
	struct tree allowances;
	size_t count;
	uint64_t era;
	/* An older grant of that epoch may concern an allowance that has been given up. */
	uint64_t ended, ended_in;
	uint64_t asked;
	struct mutex asking;
	struct list spendings; /* oldest first */
	uint64_t spendings_begun;
};

struct quota *quota_create(void)
{
	struct quota *quota = xcalloc(1, sizeof(*quota));

	mutex_init(&quota->asking);
	list_init(&quota->spendings);
	return quota;
}

/* Takes NULL. Giving an allowance up is always safe: the MDS just thinks it is still here. */
static void drop(struct quota *quota, struct tree_node *allowance)
{
	if (!allowance)
		return;
	tree_remove(&quota->allowances, allowance);
	quota->count--;
	free(allowance);
}

static void drop_all(struct quota *quota)
{
	while (quota->count)
		drop(quota, tree_first(&quota->allowances));
}

void quota_free(struct core *core)
{
	drop_all(core->quota);
	free(core->quota);
}

static struct quota *quota_of(struct core *core)
{
	struct quota *quota = core->quota;

	if (quota->era != core->era) {
		drop_all(quota);
		quota->era = core->era;
	}
	if (quota->ended_in != core->epoch) {
		quota->ended_in = core->epoch;
		quota->ended = 0;
	}
	return quota;
}

static struct tree_node *find_any(struct quota *quota, const struct payers *payers,
				  enum account_kind kind)
{
	return tree_find(&quota->allowances, account_key(payers->volume, kind), payers->ids[kind]);
}

static struct allowance *find(struct core *core, const struct payers *payers,
			      enum account_kind kind)
{
	struct allowance *allowance =
		tree_item(find_any(quota_of(core), payers, kind), struct allowance, node);

	return allowance && (allowance->until == NEVER || clock_now() < allowance->until)
		       ? allowance
		       : NULL;
}

bool quota_is_free(struct core *core, uint32_t volume)
{
	const struct allowance *allowance =
		find(core, &(struct payers){ .volume = volume }, ACCOUNT_VOLUME);

	return allowance && allowance->no_limits;
}

struct expense quota_expense(const struct core *core, const struct caller *caller,
			     struct payers payers)
{
	return (struct expense){ payers,
				 .exempt = caller && !caller->uid && !core->rights.root_squash };
}

/* Fills in the allowances that bind, and the least that they have. False if one is missing. */
static bool survey(struct core *core, const struct expense *expense, struct allowance **found,
		   uint64_t *least)
{
	for (int i = 0; i < MEASURES; i++)
		least[i] = QUOTA_UNLIMITED;
	for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
		if (!account_binds(kind, expense->exempt))
			continue;
		found[kind] = find(core, &expense->payers, kind);
		if (!found[kind])
			return false;
		if (found[kind]->no_limits)
			break;
		for (int i = 0; i < MEASURES; i++)
			least[i] = min_u64(least[i], found[kind]->left[i]);
	}
	return true;
}

static bool is_covered(struct core *core, const struct expense *expense, struct allowance **found)
{
	uint64_t least[MEASURES];

	return survey(core, expense, found, least) &&
	       least[MEASURE_BYTES] >= expense->amounts[MEASURE_BYTES] &&
	       least[MEASURE_FILES] >= expense->amounts[MEASURE_FILES];
}

bool quota_pay(struct core *core, const struct expense *expense)
{
	struct allowance *found[ACCOUNT_KINDS] = { 0 };

	if (!is_covered(core, expense, found))
		return false;
	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		for (int i = 0; i < MEASURES && found[kind]; i++)
			if (found[kind]->left[i] != QUOTA_UNLIMITED)
				found[kind]->left[i] -= expense->amounts[i];
	return true;
}

/* ---- What is spent and not yet committed */

struct tally {
	struct payers payers;
	uint64_t spent[ACCOUNT_KINDS][MEASURES];
};

static bool is_paid_by(const struct node *node, const struct payers *payers, enum account_kind kind)
{
	struct payers own = payers_of(node->record);

	return own.volume == payers->volume && own.ids[kind] == payers->ids[kind];
}

static void count(struct tally *tally, const struct node *node, enum measure measure,
		  uint64_t amount)
{
	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		if (is_paid_by(node, &tally->payers, kind))
			tally->spent[kind][measure] += amount;
}

static void count_new_inode(void *tally, const struct node *node)
{
	count(tally, node, MEASURE_FILES, 1);
}

static struct tally add_up(struct core *core, struct payers payers)
{
	struct tally tally = { .payers = payers };

	list_for_each(spending, &core->quota->spendings, struct spending, in_quota)
		count(&tally, spending->node, MEASURE_BYTES, spending->bytes);
	list_for_each(node, &core->uncommitted, struct node, in_uncommitted)
		count(&tally, node, MEASURE_BYTES, node->usage.paid - node->usage.settled);
	log_for_each_new_inode(core, count_new_inode, &tally);
	return tally;
}

/* ---- Asking */

static void take_grant(struct core *core, const struct expense *expense,
		       const Sheen__AllowReply *reply)
{
	struct quota *quota = quota_of(core);
	uint64_t now = clock_now();

	if (reply->sequence <= quota->ended)
		return;
	if (quota->count > MAX_ALLOWANCES)
		drop_all(quota);
	for (size_t kind = 0; kind < ACCOUNT_KINDS; kind++) {
		if (!account_binds(kind, expense->exempt))
			continue;

		struct allowance allowance = {
			{ .key = account_key(expense->payers.volume, kind),
			  .subkey = expense->payers.ids[kind] },
			.until = reply->lasts > NEVER - now ? NEVER : now + reply->lasts,
			.no_limits = reply->no_limits && kind == ACCOUNT_VOLUME
		};

		memcpy(allowance.left, &reply->allowed[kind * MEASURES], sizeof(allowance.left));
		tree_insert(&quota->allowances, xmemdup(&allowance, sizeof(allowance)));
		quota->count++;
	}
}

/* Under `asking`. -EAGAIN unless the answer is final. */
static MAY_WAIT int ask(struct core *core, const struct expense *expense, uint64_t *since)
{
	SCOPED(message) Sheen__AllowReply *reply = NULL;
	Sheen__Allow request = SHEEN__ALLOW__INIT;
	struct tally tally = add_up(core, expense->payers);
	uint64_t era = core->era;

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		if (account_binds(kind, expense->exempt))
			drop(quota_of(core), find_any(quota_of(core), &expense->payers, kind));
	request.ino = volume_root(expense->payers.volume);
	request.uid = expense->payers.ids[ACCOUNT_USER];
	request.gid = expense->payers.ids[ACCOUNT_GROUP];
	request.project = expense->payers.ids[ACCOUNT_PROJECT];
	request.exempt = expense->exempt;
	request.bytes = expense->amounts[MEASURE_BYTES];
	request.files = expense->amounts[MEASURE_FILES];
	request.spent = (uint64_t *)tally.spent;
	request.n_spent = QUOTA_FIGURES;
	request.number = ++core->quota->asked;
	request.since = *since;

	int err = session_call(core, NULL, OP_ALLOW, &request,
			       CALL_LEASED | CALL_ONE_ERA | CALL_UNORDERED, &reply);

	if (err)
		return era == core->era ? err : -EAGAIN;
	*since = *since ? *since : reply->sequence;
	if (reply->again)
		return -EAGAIN;
	if (reply->n_allowed != QUOTA_FIGURES)
		return -EIO;
	take_grant(core, expense, reply);
	return reply->sequence <= core->quota->ended ? -EAGAIN : -EDQUOT;
}

MAY_WAIT int quota_seek(struct core *core, const struct expense *expense, uint64_t client)
{
	struct allowance *found[ACCOUNT_KINDS];
	uint64_t since = 0, era = core->era;
	uint64_t waited = 0; /* by the pauses, for a wait for the MDS is no reason to give up */

	for (uint64_t pause = FIRST_PAUSE;; pause = min_u64(2 * pause, LONGEST_PAUSE)) {
		int err = 0;

		mutex_lock(&core->quota->asking);
		/* A restarted MDS numbers from the start. */
		if (era != core->era) {
			era = core->era;
			since = waited = 0;
		}
		if (!client || client != core->client)
			err = -EIO;
		else if (!is_covered(core, expense, found))
			err = ask(core, expense, &since);
		mutex_unlock(&core->quota->asking);

		if (err == -EDQUOT && is_covered(core, expense, found))
			return 0;
		if (err != -EAGAIN)
			return err;
		/* The room is then promised to writes that cannot reach their OSTs. */
		waited += pause;
		if (era == core->era && waited > 2 * (core->timeout + OPS_ROOM_PATIENCE))
			return -EDQUOT;
		if (!core_pause(core, pause))
			return -ENOTCONN;
	}
}

/* ---- Writes */

/* A coded row is padded, and that counts once the size takes it in. */
static uint64_t padding_up_to(const struct node *node, uint64_t size)
{
	uint64_t stored = min_u64(usage_stored(node), round_up(size, QUOTA_BLOCK));

	return stored - min_u64(stored, round_up(node_size(node), QUOTA_BLOCK));
}

MAY_WAIT int quota_await_size(struct node *node, const struct caller *caller, uint64_t size)
{
	struct core *core = node->core;

	if (!node->record || !padding_up_to(node, size))
		return 0;

	struct expense expense = quota_expense(core, caller, payers_of(node->record));

	expense.amounts[MEASURE_BYTES] = padding_up_to(node, size);
	return quota_seek(core, &expense, core->client);
}

/* Within the size it is not known where the holes are, only how large they are together. */
static uint64_t growth(const struct node *node, struct range range)
{
	const struct usage *usage = &node->usage;
	uint64_t size = round_up(node_size(node), QUOTA_BLOCK);
	uint64_t start = round_down(range.start, QUOTA_BLOCK),
		 end = round_up(range.end, QUOTA_BLOCK);
	uint64_t filled = quota_bytes_of(node->record) + usage->paid - usage->settled;

	if (start + QUOTA_BLOCK == usage->touched_to)
		start += QUOTA_BLOCK;

	uint64_t within = min_u64(end, size) - min_u64(start, size);

	return end - start - within + min_u64(within, size - min_u64(size, filled)) +
	       padding_up_to(node, start);
}

/* To the part that costs no more than @left. */
static void shorten(const struct node *node, struct range *range, uint64_t left)
{
	uint64_t cost = growth(node, *range);

	left = round_down(left, QUOTA_BLOCK);
	if (cost <= left)
		return;
	range->end = max_u64(range->start, round_up(range->end, QUOTA_BLOCK) - (cost - left));
	if (range->start < range->end && growth(node, *range) > left)
		range->end = max_u64(range->start, round_down(range->start, QUOTA_BLOCK) + left);
}

static struct expense expense_of_write(const struct core_file *file, struct range range)
{
	const struct node *node = file->node;
	struct expense expense = quota_expense(node->core, &file->caller, payers_of(node->record));

	expense.amounts[MEASURE_BYTES] = growth(node, range);
	return expense;
}

/* With no room at all, what lies before the first hole can still be overwritten. */
static MAY_WAIT int spend_nothing(struct core_file *file, struct range wanted, struct range *range)
{
	struct range rest = { wanted.start, min_u64(wanted.end, node_size(file->node)) };
	int err = rest.start < rest.end ? file_skip_data(file, &rest) : 0;

	range->end = rest.start;
	return err || range->start < range->end ? err : -EDQUOT;
}

MAY_WAIT int quota_spend(struct spending *spending, struct core_file *file, uint64_t client,
			 struct range *range)
{
	struct core *core = file->node->core;
	struct expense expense = expense_of_write(file, *range);

	while (!quota_pay(core, &expense)) {
		struct allowance *found[ACCOUNT_KINDS];
		uint64_t least[MEASURES];
		int err = quota_seek(core, &expense, client);
		struct range wanted = *range;

		if (err == -EDQUOT && survey(core, &expense, found, least))
			shorten(file->node, range, least[MEASURE_BYTES]);
		else if (err)
			return err;
		if (range->start == range->end)
			return spend_nothing(file, wanted, range);
		expense = expense_of_write(file, *range);
	}
	*spending = (struct spending){ .node = file->node,
				       .bytes = expense.amounts[MEASURE_BYTES],
				       .began = ++core->quota->spendings_begun };
	list_append(&core->quota->spendings, &spending->in_quota);
	return 0;
}

void spending_cleanup(struct spending *spending)
{
	if (!spending->node)
		return;
	list_remove(&spending->in_quota);
	if (node_is_uncommitted(spending->node))
		spending->node->usage.paid += spending->bytes;
}

/* All that the file has may lie in the range already. */
MAY_WAIT int core_await_quota(struct core_file *file, struct range range)
{
	struct core *core = file->node->core;
	struct attributes attributes;
	int err = core_file_getattr(file, &attributes);

	CORE_ENTER(core);
	if (!err)
		err = session_await_lease(core);
	if (err || range.start >= range.end || range.end > INT64_MAX)
		return err;

	struct expense expense = quota_expense(core, &file->caller, payers_of(file->node->record));
	uint64_t size = round_up(attributes.stat.st_size, QUOTA_BLOCK);
	uint64_t within = min_u64(range.end, size) - min_u64(range.start, size);

	expense.amounts[MEASURE_BYTES] = range.end - range.start -
					 min_u64(within, (uint64_t)attributes.stat.st_blocks * 512);
	return quota_seek(core, &expense, core->client);
}

/* ---- Giving back */

/* Whether the writes that were paid for by then have all been accepted. */
static MAY_WAIT bool await_spendings(struct core *core, uint64_t deadline)
{
	struct quota *quota = core->quota;
	const struct spending *oldest;

	for (uint64_t begun = quota->spendings_begun;
	     (oldest = list_first(&quota->spendings, struct spending, in_quota)) &&
	     oldest->began <= begun;)
		if (clock_now() > deadline || !core_pause(core, MSEC))
			return false;
	return true;
}

/* With no @payers, those of every account. */
static bool has_writes_before(struct core *core, uint64_t time, const struct payers *payers,
			      enum account_kind kind)
{
	list_for_each(node, &core->uncommitted, struct node, in_uncommitted)
		if (node->uncommitted_since < time && (!payers || is_paid_by(node, payers, kind)))
			return true;
	return false;
}

static MAY_WAIT bool await_commits(struct core *core, const struct payers *payers,
				   enum account_kind kind, uint64_t deadline)
{
	uint64_t began = clock_now();

	for (uint64_t pause = FIRST_PAUSE; has_writes_before(core, began, payers, kind);
	     pause = min_u64(pause + FIRST_PAUSE, LONGEST_PAUSE)) {
		flush_hurry(core, began);
		if (clock_now() > deadline || !core_pause(core, pause))
			return false;
	}
	return true;
}

static MAY_WAIT int give_back(struct core *core, const Sheen__EndAllowance *in,
			      Sheen__EndAllowanceReply *reply)
{
	uint64_t deadline = clock_now() + ANSWER_WITHIN;
	enum account_kind kind = (enum account_kind)in->kind;
	struct payers payers = { .volume = volume_of(in->ino) };

	CORE_ENTER(core);
	if (in->client != core->client || in->epoch != core->epoch)
		return -ESTALE;
	if ((unsigned)kind >= ACCOUNT_KINDS)
		return -EINVAL;

	struct quota *quota = quota_of(core);

	payers.ids[kind] = in->id;
	quota->ended = max_u64(quota->ended, in->sequence);
	if (in->all)
		drop_all(quota);
	else
		drop(quota, find_any(quota, &payers, kind));

	reply->busy = !log_drain(core, deadline);
	if (!await_spendings(core, deadline) ||
	    !await_commits(core, in->all ? NULL : &payers, kind, deadline))
		reply->busy |= in->all;
	if (!in->all) {
		struct tally tally = add_up(core, payers);

		reply->bytes = tally.spent[kind][MEASURE_BYTES];
		reply->files = tally.spent[kind][MEASURE_FILES];
	}
	return core->stopping ? -ECANCELED : 0;
}

MAY_WAIT int quota_serve(struct lnet_request *request)
{
	Sheen__EndAllowanceReply reply = SHEEN__END_ALLOWANCE_REPLY__INIT;
	int err = give_back(request->owner, request->in, &reply);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
}
