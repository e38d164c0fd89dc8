#include "mds/accounts/allowances.h"

#include "mds/reclaim.h"
#include "mds/service.h"

#define CLIENTS_AT_ONCE 1024
/* For clients that answer, but whose OSTs do not. */
#define COMMIT_PATIENCE (5 * SEC)
#define COLLECT_PATIENCE (2 * SEC)
/* A client lets go of a removed file within a second or so. */
#define ORPHAN_PATIENCE (3 * SEC)
#define POLL (20 * MSEC)
#define SWEPT_PER_TURN 1024
#define SWEEP_INTERVAL (60 * SEC)
/* The clients of an account are given this fraction of its room ahead of their need. */
#define SHARE_AHEAD 4
#define SHORTEST_LIFE (100 * MSEC)

static const uint64_t most_ahead[MEASURES] = { GIB, 16384 };

struct allowance {
	struct tree_node node; /* client */
	uint64_t promised[MEASURES];
	uint64_t sequence, number; /* of the last request */
};

static struct allowance *allowance_of(struct tree_node *node)
{
	return tree_item(node, struct allowance, node);
}

static struct allowance *find_allowance(struct account *account, uint64_t client)
{
	return account ? allowance_of(tree_find(&account->allowances, client, 0)) : NULL;
}

static void promise(struct account *account, struct allowance *allowance, enum measure measure,
		    uint64_t amount)
{
	account->promised[measure] += amount - allowance->promised[measure];
	allowance->promised[measure] = amount;
}

/* The caller tidies the account. */
static void end_allowance(struct account *account, struct allowance *allowance)
{
	for (int i = 0; i < MEASURES; i++)
		promise(account, allowance, i, 0);
	account->clients--;
	tree_remove(&account->allowances, &allowance->node);
	free(allowance);
}

/* ---- Calling clients */

struct round {
	struct mds *mds;
	Sheen__EndAllowance request; /* for all, it names the volume's account */
	bool evicts;
	uint64_t deadline;
	struct errand *errands;
	size_t count;
};

struct errand {
	struct round *round;
	uint64_t client;
	uint32_t volume;
};

static void round_cleanup(struct round *round)
{
	free(round->errands);
}

static struct round round_of_all(struct mds *mds, bool evicts, uint64_t patience)
{
	struct round round = { mds, SHEEN__END_ALLOWANCE__INIT, evicts,
			       .deadline = clock_now() + patience };

	round.request.all = true;
	return round;
}

static void add_errand(struct round *round, uint64_t client, uint32_t volume)
{
	if (!(round->count & (round->count - 1)))
		round->errands =
			xrealloc(round->errands, (2 * round->count + 1) * sizeof(*round->errands));
	round->errands[round->count++] = (struct errand){ round, client, volume };
}

static void add_clients_of(struct round *round, struct account *account)
{
	for (struct tree_node *node = account ? tree_first(&account->allowances) : NULL; node;
	     node = tree_next(node))
		add_errand(round, node->key, account_volume(account));
}

/* -ESHUTDOWN if its session has ended. */
static MAY_WAIT int call_client(const struct round *round, uint64_t client, struct lnet_call *call)
{
	struct mds *mds = round->mds;
	struct session *session = session_find(mds, client);
	int err;

	if (!session)
		return -ESHUTDOWN;
	if (round->evicts) {
		err = session_call(mds, session_get(session), call);
		session_put(session);
		return err;
	}
	if (!session->conn || clock_now() > session->heard + mds->settings->mds_client_timeout)
		return -EHOSTDOWN;

	struct lnet_conn *conn = lnet_conn_get(session->conn);

	call->deadline = round->deadline;
	err = lnet_conn_call(conn, call);
	lnet_conn_put(conn);
	return err ? -EAGAIN : 0;
}

/* @reply is NULL for a client that has gone. */
static void note_answer(const struct errand *errand, const Sheen__EndAllowanceReply *reply)
{
	const Sheen__EndAllowance *request = &errand->round->request;
	struct account *account = ledger_find(errand->round->mds, errand->volume,
					      (enum account_kind)request->kind, request->id);
	struct allowance *allowance = find_allowance(account, errand->client);

	/* What it has asked for since then came with a newer report. */
	if (!allowance || (reply && allowance->sequence > request->sequence))
		return;
	if (reply && !request->all) {
		promise(account, allowance, MEASURE_BYTES,
			min_u64(reply->bytes, allowance->promised[MEASURE_BYTES]));
		promise(account, allowance, MEASURE_FILES,
			min_u64(reply->files, allowance->promised[MEASURE_FILES]));
	}

	bool is_spent = account_kind(account) != ACCOUNT_VOLUME &&
			!allowance->promised[MEASURE_BYTES] && !allowance->promised[MEASURE_FILES];

	if (!reply || (!reply->busy && (request->all || is_spent)))
		end_allowance(account, allowance);
}

static MAY_WAIT int run_errand(void *arg)
{
	const struct errand *errand = arg;
	const struct round *round = errand->round;
	Sheen__EndAllowance request = round->request;

	request.client = errand->client;
	do {
		struct lnet_call call = { .opcode = OP_END_ALLOWANCE, .request = &request.base };
		int err = call_client(round, errand->client, &call);
		SCOPED(message) Sheen__EndAllowanceReply *reply = err ? NULL : call.reply;

		if (!err || err == -ESHUTDOWN)
			note_answer(errand, reply);
		if (err == -ESHUTDOWN || (reply && !reply->busy))
			return 0;
		if (err && err != -EAGAIN)
			return err;
	} while (clock_now() < round->deadline && mds_pause(round->mds, POLL));
	return -EBUSY;
}

/* Tells whether all have committed. */
static MAY_WAIT bool run_round(struct round *round)
{
	struct group group;

	round->request.epoch = round->mds->epoch;
	round->request.sequence = ++round->mds->sequence;
	group_init(&group, CLIENTS_AT_ONCE);
	for (size_t i = 0; i < round->count; i++)
		group_spawn(&group, run_errand, &round->errands[i]);
	return !group_join(&group);
}

MAY_WAIT void accounts_announce(struct mds *mds, uint32_t volume)
{
	SCOPED(round) struct round round = round_of_all(mds, true, COMMIT_PATIENCE);

	add_clients_of(&round, ledger_volume(mds, volume));
	run_round(&round);
}

MAY_WAIT bool allowances_collect(struct mds *mds, uint32_t volume)
{
	SCOPED(round) struct round round = round_of_all(mds, false, COLLECT_PATIENCE);
	struct tree_node *node;

	while (!mds->accounts->gathered && clock_now() < round.deadline && mds_pause(mds, MSEC))
		continue;
	add_clients_of(&round, ledger_volume(mds, volume));
	for (uint32_t next = 1;
	     !volume && (node = tree_ceil(&mds->accounts->all, account_key(next, 0), 0)); next++) {
		next = account_volume(container_of(node, struct account, node));
		add_clients_of(&round, ledger_volume(mds, next));
	}
	return run_round(&round) && mds->accounts->gathered;
}

/* ---- Making room */

static bool has_unlinked_files(const struct account *account)
{
	return account && account->gauges[MEASURE_FILES].unlinked;
}

/* @name has the account's key and then its id. */
static MAY_WAIT void make_room(struct mds *mds, uint64_t name)
{
	uint32_t volume = (name >> 32) / ACCOUNT_KINDS, id = (uint32_t)name;
	enum account_kind kind = (name >> 32) % ACCOUNT_KINDS;
	SCOPED(round) struct round round = round_of_all(mds, true, 0);

	round.request.all = false;
	round.request.ino = volume_root(volume);
	round.request.kind = (Sheen__AccountKind)kind;
	round.request.id = id;
	add_clients_of(&round, ledger_find(mds, volume, kind, id));

	bool settled = run_round(&round);

	for (uint64_t deadline = clock_now() + ORPHAN_PATIENCE;
	     has_unlinked_files(ledger_find(mds, volume, kind, id)) && clock_now() < deadline;)
		if (reclaim_orphans_of(mds, volume) || !mds_pause(mds, POLL))
			break;

	struct account *account = ledger_find(mds, volume, kind, id);

	if (!account)
		return;
	account->recalling = false;
	if (settled)
		account->settled_at = round.request.sequence;
	ledger_tidy(mds, account);
}

static uint64_t room_of(struct mds *mds, const struct payers *payers, enum account_kind kind,
			enum measure measure)
{
	Sheen__Gauge gauge = ledger_read(mds, payers->volume, kind, payers->ids[kind], measure);

	return gauge_room(&gauge);
}

static uint64_t unpromised(const struct account *account, enum measure measure, uint64_t room)
{
	return !account || room == QUOTA_UNLIMITED
		       ? room
		       : room - min_u64(room, account->promised[measure]);
}

static int judge(struct mds *mds, const struct demand *demand, enum account_kind kind,
		 enum measure measure)
{
	const struct payers *payers = &demand->payers;
	uint64_t room = room_of(mds, payers, kind, measure), amount = demand->amounts[measure];
	struct account *account = ledger_find(mds, payers->volume, kind, payers->ids[kind]);

	if (room == QUOTA_UNLIMITED || !amount)
		return 0;
	if (!mds->accounts->gathered)
		return -EAGAIN;
	if (amount <= unpromised(account, measure, room))
		return 0;
	if (amount > room && (!account || account->settled_at > demand->since))
		return -EDQUOT;
	if (!account->recalling)
		mds_spawn(mds, make_room, account->node.key << 32 | account->node.subkey);
	account->recalling = true;
	return -EAGAIN;
}

int allowances_judge(struct mds *mds, const struct demand *demand)
{
	int verdict = 0;

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
		for (int i = 0; i < MEASURES && demand->binds[kind]; i++) {
			int err = judge(mds, demand, kind, i);

			if (err && verdict != -EAGAIN)
				verdict = err;
		}
	}
	return verdict;
}

/* ---- Granting */

static bool is_limited(struct mds *mds, const struct payers *payers, enum account_kind kind)
{
	for (int i = 0; i < MEASURES; i++) {
		Sheen__Gauge gauge = ledger_read(mds, payers->volume, kind, payers->ids[kind], i);

		if (gauge.soft || gauge.hard)
			return true;
	}
	return false;
}

/* Takes in what the client has spent. False for a request that a later one has overtaken. */
static bool take_report(struct account *account, uint64_t client, const Sheen__Allow *in,
			uint64_t sequence)
{
	struct allowance *allowance = find_allowance(account, client);
	const uint64_t *spent = &in->spent[(size_t)account_kind(account) * MEASURES];

	if (!allowance) {
		allowance = xcalloc(1, sizeof(*allowance));
		allowance->node.key = client;
		tree_insert(&account->allowances, &allowance->node);
		account->clients++;
	}
	if (in->number < allowance->number)
		return false;
	allowance->number = in->number;
	allowance->sequence = sequence;
	/* So that no sum of them overflows. */
	for (int i = 0; i < MEASURES; i++)
		promise(account, allowance, i, min_u64(spent[i], TIB));
	return true;
}

static uint64_t grant(struct mds *mds, struct account *account, uint64_t client,
		      enum measure measure, uint64_t wanted, uint64_t *lasts)
{
	Sheen__Gauge gauge = ledger_read(mds, account_volume(account), account_kind(account),
					 account->node.subkey, measure);
	uint64_t room = unpromised(account, measure, gauge_room(&gauge)), now = clock_wall();
	struct allowance *allowance = find_allowance(account, client);

	/* No grace time can be over before then. */
	if (gauge.soft && (!gauge.expires || gauge.expires > now))
		*lasts = min_u64(*lasts, gauge.expires ? gauge.expires - now : gauge.grace);
	if (room == QUOTA_UNLIMITED)
		return room;

	uint64_t ahead = min_u64(room / (SHARE_AHEAD * account->clients), most_ahead[measure]);
	uint64_t amount = min_u64(room, max_u64(wanted, mds->accounts->gathered ? ahead : 0));

	promise(account, allowance, measure, allowance->promised[measure] + amount);
	return amount;
}

MAY_WAIT int mds_allow(struct txn *txn, const void *message)
{
	const Sheen__Allow *in = message;
	struct mds *mds = txn->mds;
	struct account *volume = ledger_volume(mds, volume_of(in->ino)), *accounts[ACCOUNT_KINDS];
	Sheen__AllowReply reply = SHEEN__ALLOW_REPLY__INIT;
	uint64_t client = txn->session->node.key, allowed[QUOTA_FIGURES], lasts = NEVER;

	if (!volume || in->n_spent != QUOTA_FIGURES)
		return volume ? -EINVAL : -ESTALE;
	reply.sequence = ++mds->sequence;
	reply.no_limits = !volume->limited;

	struct demand demand = { { volume_of(in->ino), { 0, in->uid, in->gid, in->project } },
				 .amounts = { in->bytes, in->files },
				 .since = in->since ? in->since : reply.sequence };

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
		demand.binds[kind] =
			kind == ACCOUNT_VOLUME ||
			(account_binds(kind, in->exempt && !txn->request->who->root_squash) &&
			 is_limited(mds, &demand.payers, kind));
		accounts[kind] = demand.binds[kind] ? ledger_get(mds, demand.payers.volume, kind,
								 demand.payers.ids[kind])
						    : NULL;
		if (accounts[kind])
			reply.again |= !take_report(accounts[kind], client, in, reply.sequence);
	}
	reply.again = reply.again || allowances_judge(mds, &demand) == -EAGAIN;
	for (; !reply.again && reply.n_allowed < QUOTA_FIGURES; reply.n_allowed++) {
		struct account *account = accounts[reply.n_allowed / MEASURES];
		enum measure measure = reply.n_allowed % MEASURES;

		allowed[reply.n_allowed] = account ? grant(mds, account, client, measure,
							   demand.amounts[measure], &lasts)
						   : QUOTA_UNLIMITED;
	}
	reply.allowed = allowed;
	reply.lasts = max_u64(lasts, SHORTEST_LIFE);
	txn_reply(txn, &reply.base);
	return 0;
}

/* ---- Upkeep */

static MAY_WAIT void gather(struct mds *mds)
{
	SCOPED(round) struct round round = round_of_all(mds, false, 0);

	for (struct tree_node *node = tree_first(&mds->sessions); node; node = tree_next(node))
		add_errand(&round, node->key, 0);
	while (mds->recovering && !mds->stopping)
		waitq_wait(&mds->state_changed, NEVER);
	round.deadline = clock_now() + COMMIT_PATIENCE;
	if (!mds->stopping)
		run_round(&round);
	mds->accounts->gathered = true;
}

static MAY_WAIT void forget_departed_clients(struct mds *mds)
{
	uint64_t key = 0, id = 0;
	struct tree_node *at;

	for (size_t seen = 1; (at = tree_ceil(&mds->accounts->all, key, id)); seen++) {
		struct account *account = container_of(at, struct account, node);

		key = at->key;
		id = at->subkey + 1;
		for (struct tree_node *node = tree_first(&account->allowances), *next; node;
		     node = next) {
			next = tree_next(node);
			if (!session_find(mds, node->key))
				end_allowance(account, allowance_of(node));
		}
		ledger_tidy(mds, account);
		if (seen % SWEPT_PER_TURN == 0)
			fiber_yield();
	}
}

MAY_WAIT void allowances_run(struct mds *mds, uint64_t unused)
{
	gather(mds);
	while (mds_pause(mds, SWEEP_INTERVAL))
		forget_departed_clients(mds);
}
