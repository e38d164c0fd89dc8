/* Setting limits, and the reports of accounts, totals and space. */
#include "common/text.h"
#include "mds/accounts/allowances.h"
#include "mds/accounts/totals.h"
#include "mds/audit.h"
#include "mds/service.h"
#include "mds/volume/volumes.h"

/* So that a page fits an extended attribute. */
#define QUOTAS_PER_PAGE 256
#define MAX_GRACE (SEC * 100 * 365 * 24 * 3600)
/* A new store is counted at once. */
#define COUNT_PATIENCE (2 * SEC)
/* What a confined key is shown where there is no limit on files. */
#define PLENTY_OF_FILES ((uint64_t)1 << 32)

static const Sheen__GaugeChange no_change = SHEEN__GAUGE_CHANGE__INIT;

static int check_change(const Sheen__SetQuota *in, const Sheen__GaugeChange *change,
			const Sheen__Gauge *after, struct error *error)
{
	if (after->soft > INT64_MAX || after->hard > INT64_MAX || change->grace > MAX_GRACE)
		return error_set(error, -ERANGE, "that limit or grace time is too large");
	if (after->hard && after->soft > after->hard)
		return error_set(error, -EINVAL,
				 "the soft limit would be above the hard limit; set both");
	if (change->grace && in->id)
		return error_set(error, -EINVAL, "a grace time is for a whole kind of account");
	return 0;
}

static void audit_quota(struct txn *txn, const struct inode *root, const Sheen__SetQuota *in,
			const Sheen__Gauge *gauges, bool timed)
{
	const Sheen__Gauge *bytes = &gauges[MEASURE_BYTES], *files = &gauges[MEASURE_FILES];
	SCOPED(heap)
	char *who = in->id ? xasprintf("-%c %" PRIu32, "?ugp"[in->kind], in -> id)
			   : xasprintf("-%c", "?UGP"[in->kind]);

	if (timed)
		audit_setting(txn, "setquota", root, "-t -%c -b %" PRIu64 " -i %" PRIu64,
			      "?ugp"[in->kind], bytes -> grace / SEC, files -> grace / SEC);
	else if (in->use_default)
		audit_setting(txn, "setquota", root, "%s -d", who);
	else
		audit_setting(txn, "setquota", root, "%s -b %s -B %s -i %" PRIu64 " -I %" PRIu64,
			      who, text_exact_size(bytes->soft).text,
			      text_exact_size(bytes->hard).text, files->soft, files->hard);
}

/* For id 0 it has the defaults, which do not apply to that id itself. */
static Sheen__Gauge read_setting(struct mds *mds, uint32_t volume, enum account_kind kind,
				 uint32_t id, enum measure measure)
{
	Sheen__Gauge gauge = ledger_read(mds, volume, kind, id, measure);
	const struct account *zero = id ? NULL : ledger_find(mds, volume, kind, 0);

	if (zero) {
		gauge.soft = zero->gauges[measure].soft;
		gauge.hard = zero->gauges[measure].hard;
	}
	return gauge;
}

static int change_limits(struct txn *txn, const Sheen__SetQuota *in, const struct inode *root)
{
	const Sheen__GaugeChange *changes[MEASURES] = { in->bytes ? in->bytes : &no_change,
							in->files ? in->files : &no_change };
	enum account_kind kind = (enum account_kind)in->kind;
	uint32_t volume = volume_of(in->ino);
	Sheen__Gauge after[MEASURES];
	bool timed = false;

	for (int i = 0; i < MEASURES; i++) {
		after[i] = read_setting(txn->mds, volume, kind, in->id, i);
		after[i].soft = changes[i]->set_soft ? changes[i]->soft : after[i].soft;
		after[i].hard = changes[i]->set_hard ? changes[i]->hard : after[i].hard;
		after[i].grace = changes[i]->grace ? changes[i]->grace : after[i].grace;
		timed |= changes[i]->grace != 0;

		int err = check_change(in, changes[i], &after[i], txn->request->error);

		if (err)
			return err;
	}

	struct account *account = ledger_get(txn->mds, volume, kind, in->id);

	for (int i = 0; i < MEASURES; i++) {
		account->gauges[i].soft = in->use_default ? 0 : after[i].soft;
		account->gauges[i].hard = in->use_default ? 0 : after[i].hard;
		if (changes[i]->grace)
			account->gauges[i].grace = changes[i]->grace;
	}
	account->record.own_limits = in->id && !in->use_default;
	ledger_save_limits(txn->mds, account);
	audit_quota(txn, root, in, after, timed);
	return 0;
}

static int refuse_view(struct txn *txn, uint64_t ino)
{
	return ino_is_read_only(ino) ? error_set(txn->request->error, -EROFS,
						 "a snapshot has no accounts; name its volume")
				     : 0;
}

MAY_WAIT int mds_set_quota(struct txn *txn, const void *message)
{
	const Sheen__SetQuota *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	SCOPED(pin) struct pin root = { 0 };

	if (!in->kind || (unsigned)in->kind >= ACCOUNT_KINDS)
		return error_set(txn->request->error, -EINVAL, "name a user, group or project");

	int err = refuse_view(txn, in->ino);

	if (!err)
		err = pin_inode(&root, txn->mds, volume_root(volume_of(in->ino)));
	if (!err)
		err = change_limits(txn, in, root.inode);
	if (err)
		return err;
	pin_cleanup(&root);
	txn_await_journal(txn);
	accounts_announce(txn->mds, volume_of(in->ino));
	txn_reply(txn, &reply.base);
	return txn->mds->stopping ? -ECANCELED : 0;
}

/* Gathers what clients have done. -EAGAIN while the store is first being counted. */
static MAY_WAIT int catch_up(struct txn *txn, uint64_t ino, protobuf_c_boolean *behind)
{
	struct mds *mds = txn->mds;
	uint64_t deadline = clock_now() + COUNT_PATIENCE;

	*behind = !allowances_collect(mds, volume_of(ino));
	while (!ledger_volume(mds, 0)->record.counted && !txn_check(txn))
		if (clock_now() > deadline || !mds_pause(mds, 10 * MSEC))
			return mds->stopping ? -ECANCELED : -EAGAIN;
	return txn_check(txn);
}

/* It takes nothing from the inode's owner, and goes by the record as it is. */
static MAY_WAIT uint32_t project_of(struct mds *mds, uint64_t ino)
{
	SCOPED(pin) struct pin pin = { 0 };

	return pin_inode(&pin, mds, ino) ? 0 : pin.inode->record->project;
}

static MAY_WAIT bool may_see(struct txn *txn, const Sheen__GetQuota *in)
{
	enum account_kind kind = (enum account_kind)in->kind;

	if (in->privileged && !txn->request->who->root_squash)
		return true;
	if (in->list)
		return false;
	if (kind == ACCOUNT_VOLUME)
		return !in->id;
	if (kind == ACCOUNT_PROJECT)
		return in->id && in->id == project_of(txn->mds, in->ino);
	if (kind == ACCOUNT_USER)
		return in->id == txn->context->uid;
	for (size_t i = 0; i < in->n_groups; i++)
		if (in->groups[i] == in->id)
			return true;
	return in->id == txn->context->gid;
}

static void add_quota(struct txn *txn, const Sheen__GetQuota *in, uint32_t id)
{
	enum account_kind kind = (enum account_kind)in->kind;
	uint32_t volume = volume_of(in->ino);
	const struct account *account = ledger_find(txn->mds, volume, kind, id);
	Sheen__Gauge bytes = read_setting(txn->mds, volume, kind, id, MEASURE_BYTES);
	Sheen__Gauge files = read_setting(txn->mds, volume, kind, id, MEASURE_FILES);
	Sheen__Quota quota = SHEEN__QUOTA__INIT, *quotas = &quota;
	Sheen__GetQuotaReply one = SHEEN__GET_QUOTA_REPLY__INIT;

	if (((Sheen__GetQuotaReply *)txn->reply)->use_withheld)
		bytes.used = bytes.unlinked = files.used = files.unlinked = 0;
	quota.id = id;
	quota.bytes = &bytes;
	quota.files = &files;
	quota.own_limits = account && account->record.own_limits;
	one.quotas = &quotas;
	one.n_quotas = 1;
	txn_append_to_reply(txn, &one.base);
}

MAY_WAIT int mds_get_quota(struct txn *txn, const void *message)
{
	const Sheen__GetQuota *in = message;
	Sheen__GetQuotaReply reply = SHEEN__GET_QUOTA_REPLY__INIT;
	int err = (unsigned)in->kind < ACCOUNT_KINDS ? refuse_view(txn, in->ino) : -EINVAL;

	/* The defaults, which id 0 comes with, are for all to see. */
	reply.use_withheld = !err && !may_see(txn, in);
	if (reply.use_withheld && (in->list || in->id))
		err = -EPERM;
	if (!err)
		err = catch_up(txn, in->ino, &reply.behind);
	if (err)
		return err;
	reply.time = clock_wall();
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	if (!in->list) {
		add_quota(txn, in, in->id);
		return 0;
	}

	uint64_t id = in->id;

	for (size_t count = 0; count <= QUOTAS_PER_PAGE; count++) {
		const struct account *next =
			ledger_seek(txn->mds, volume_of(in->ino), (enum account_kind)in->kind, id);

		((Sheen__GetQuotaReply *)txn->reply)->more = next != NULL;
		if (!next || count == QUOTAS_PER_PAGE)
			break;
		add_quota(txn, in, next->node.subkey);
		id = next->node.subkey + 1;
	}
	return 0;
}

MAY_WAIT int mds_get_totals(struct txn *txn, const void *message)
{
	const Sheen__GetTotals *in = message;
	Sheen__GetTotalsReply reply = SHEEN__GET_TOTALS_REPLY__INIT;
	SCOPED(pin) struct pin pin = { 0 };
	uint64_t dir;
	int err = refuse_view(txn, in->ino);

	if (!err)
		err = catch_up(txn, in->ino, &reply.behind);
	if (!err)
		err = pin_inode(&pin, txn->mds, in->ino);
	if (err)
		return err;

	Sheen__TotalsRecord totals = totals_of_share(in->ino, &pin.inode->share, &dir);

	if (pin.inode->share.directory)
		err = totals_read(txn->mds, in->ino, &totals);
	/* It may have been removed meanwhile. */
	if (err == -EUCLEAN && !pin.inode->share.directory)
		return -ESTALE;
	if (err)
		return err;
	reply.bytes = totals.bytes;
	reply.size = totals.size;
	reply.files = totals.files;
	reply.directories = totals.directories;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

/* As in Lustre and XFS, a soft limit is shown before a hard one. Tells whether there is either. */
static bool show_limit(Sheen__Gauge gauge, uint64_t *total, uint64_t *used, uint64_t *available)
{
	uint64_t limit = gauge.soft ? gauge.soft : gauge.hard;

	if (!limit)
		return false;
	*total = limit;
	*used = gauge.used;
	*available = min_u64(*available, limit - min_u64(limit, gauge.used));
	return true;
}

static bool show_account(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id,
			 Sheen__Space *space)
{
	uint64_t files;
	bool limited = show_limit(ledger_read(mds, volume, kind, id, MEASURE_BYTES),
				  &space->total_bytes, &space->used_bytes, &space->available_bytes);

	return show_limit(ledger_read(mds, volume, kind, id, MEASURE_FILES), &files,
			  &space->used_files, &space->available_files) ||
	       limited;
}

/* The volume is shown as if it were alone in the room that is left. */
static void measure_alone(struct mds *mds, uint32_t volume, Sheen__Space *space)
{
	struct volume_usage usage = accounts_of_volume(mds, volume);

	space->available_bytes = mds->all.total.available_bytes;
	space->total_bytes = usage.bytes + space->available_bytes;
	space->used_bytes = usage.bytes;
	space->used_files = usage.files;
	space->available_files = PLENTY_OF_FILES;
}

static MAY_WAIT int measure_all(struct txn *txn, Sheen__Space *space)
{
	Sheen__Status request = SHEEN__STATUS__INIT;

	request.first_target = UINT32_MAX;
	request.max_targets = 1;

	int err = mds_status(txn, &request);
	SCOPED(message) Sheen__StatusReply *status = txn->reply;

	txn->reply = NULL;
	if (err)
		return err;
	space->total_bytes = status->total->total_bytes;
	space->used_bytes = status->total->used_bytes;
	space->available_bytes = status->total->available_bytes;
	space->used_files = status->mdt->used_files;
	space->available_files = status->mdt->available_files;
	return 0;
}

MAY_WAIT int mds_get_space(struct txn *txn, const void *message)
{
	const Sheen__GetSpace *in = message;
	struct mds *mds = txn->mds;
	Sheen__GetSpaceReply reply = SHEEN__GET_SPACE_REPLY__INIT;
	Sheen__Space space = SHEEN__SPACE__INIT;
	const struct volume *found = volume_find(mds, volume_of(in->ino));
	uint32_t own = txn->request->who->volume, volume = found ? found->node.key : own;
	uint32_t project = in->ignore_project ? 0 : project_of(mds, in->ino);
	int err = own ? 0 : measure_all(txn, &space);

	if (err)
		return err;
	if (own)
		measure_alone(mds, volume, &space);
	reply.space = &space;
	reply.confined = own != 0;
	reply.limited = show_account(mds, volume, ACCOUNT_VOLUME, 0, &space);
	if (project)
		reply.limited |= show_account(mds, volume, ACCOUNT_PROJECT, project, &space);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
