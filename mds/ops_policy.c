/* The calls of sheen policy. mds/policy/ does the work. */
#include "common/checksum.h"
#include "mds/audit.h"
#include "mds/policy/state.h"
#include "mds/service.h"

#define ACTION(name) SHEEN__POLICY_ACTION__POLICY_ACTION_##name

static int accept_text(struct txn *txn, ProtobufCBinaryData text, const char *mount,
		       struct policy **policy)
{
	int err = policy_parse(text, policy, txn->request->error);

	if (!err)
		err = policy_check_paths(*policy, mount, txn->request->error);
	return err ? err : policy_check_pools(txn->mds, *policy, txn->request->error);
}

static void audit_policy(struct txn *txn, struct policy *policy)
{
	char names[POLICY_MAX_RULES * (RULE_MAX_NAME + 1) + 1] = "", *end = names;

	policy_for_each_rule(rule, policy)
		end = stpcpy(stpcpy(end, " "), rule->name);
	audit_setting(txn, "policy set", NULL, "crc32c=%08" PRIx32 "%s",
		      checksum(policy->record.text.data, policy->record.text.len), names);
}

MAY_WAIT int mds_policy(struct txn *txn, const void *message)
{
	const Sheen__Policy *in = message;
	Sheen__PolicyReply reply = SHEEN__POLICY_REPLY__INIT;
	SCOPED(message) Sheen__PolicyProgress *progress = NULL;
	SCOPED(policy) struct policy *policy = NULL;
	struct mds *mds = txn->mds;
	const struct policies *policies = mds->policies;
	int err = (unsigned)in->action > ACTION(CLEAR) ? -EINVAL : 0;

	if (in->action == ACTION(SET))
		err = accept_text(txn, in->text, in->mount, &policy);
	if (err)
		return err;
	if (in->action != ACTION(SHOW))
		policy_install(mds, policy);
	if (policy)
		audit_policy(txn, policy);
	if (in->action == ACTION(CLEAR))
		audit_setting(txn, "policy clear", NULL, "%s", "");

	if (policies->current) {
		reply.policy = &policies->current->record;
		reply.progress = progress = policy_progress(mds);
		reply.purges_from = purge_begins(policies->current);
	}
	reply.queued = policies->queue_size;
	reply.working = policies->working;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

/* It has lists of its own, and lists what purges will take once they have begun. */
static int make_dry(struct txn *txn, const Sheen__RunPolicy *in, struct policy **policy)
{
	struct policy *current = txn->mds->policies->current;
	int err =
		accept_text(txn, in->has_text ? in->text : current->record.text, in->mount, policy);

	if (err)
		return err;

	Sheen__PolicyRecord *record = &(*policy)->record;

	(*policy)->dry = true;
	record->grain = policy_grain_of(*policy);
	record->set_at = in->has_text ? clock_wall() : current->record.set_at;
	if (!in->has_text && !purge_begins(current))
		record->watched_since = current->record.watched_since;
	return 0;
}

static int begin_run(struct txn *txn, const Sheen__RunPolicy *in, struct run ***slot)
{
	struct policies *policies = txn->mds->policies;
	SCOPED(policy) struct policy *policy = in->dry ? NULL : policy_get(policies->current);
	struct error *error = txn->request->error;

	if (in->has_text && !in->dry)
		return -EINVAL;
	if (!in->has_text && !policies->current)
		return error_set(error, -ENOENT, "there is no policy; 'sheen policy set' sets one");

	int err = in->dry ? make_dry(txn, in, &policy) : 0;

	if (err)
		return err;
	/* A free place, or else that of a run whose caller may have gone. */
	for (size_t i = 0; i < POLICY_MAX_RUNS; i++) {
		struct run **at = &policies->runs[i];

		if (!*at ||
		    (!(*at)->busy && (!*slot || (**slot && (*at)->asked_at < (**slot)->asked_at))))
			*slot = at;
	}
	if (!*slot)
		return error_set(error, -EBUSY, "%d runs are under way; wait for one",
				 POLICY_MAX_RUNS);
	run_free(**slot);
	**slot = run_new(txn->mds, policy);
	if (!in->dry)
		audit_setting(txn, "policy run", NULL, "%s", "");
	return 0;
}

static int find_run(struct txn *txn, uint64_t id, struct run ***slot)
{
	for (size_t i = 0; i < POLICY_MAX_RUNS; i++) {
		struct run *run = *(*slot = &txn->mds->policies->runs[i]);

		if (run && run->id == id && !run->busy)
			return 0;
	}
	return error_set(txn->request->error, -ESTALE,
			 "the run has been ended by a restart, or by newer ones; run it again");
}

MAY_WAIT int mds_run_policy(struct txn *txn, const void *message)
{
	const Sheen__RunPolicy *in = message;
	Sheen__RunPolicyReply blank = SHEEN__RUN_POLICY_REPLY__INIT;
	struct mds *mds = txn->mds;
	struct run **slot = NULL;
	int err = in->run ? find_run(txn, in->run, &slot) : begin_run(txn, in, &slot);

	if (err)
		return err;

	Sheen__RunPolicyReply *reply = txn->reply = xmemdup(&blank, sizeof(blank));
	struct run *run = *slot;

	run->busy = true;
	err = in->run ? 0 : lease_collect_logs(mds);
	if (!err && run_step(mds, run, reply))
		reply->run = run->id;
	run->busy = false;
	run->asked_at = clock_now();
	if (!err && !policy_holds(mds, run->policy))
		err = error_set(txn->request->error, -ECANCELED,
				"the policy has changed, or the MDS is stopping; run it again");
	if (!in->has_text && mds->policies->current)
		reply->purges_from = purge_begins(mds->policies->current);
	if (err || !reply->run) {
		run_free(run);
		*slot = NULL;
	}
	txn_await_journal(txn);
	return err;
}
