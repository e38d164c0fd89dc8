/* Doing what a rule says to one file, and keeping count. */
#include "common/log.h"
#include "common/text.h"
#include "mds/audit.h"
#include "mds/placement.h"
#include "mds/policy/state.h"

#define OUTCOME(name) SHEEN__DEED_OUTCOME__DEED_OUTCOME_##name
/* So that a page of deeds fits a message, however deep its files lie. */
#define MAX_REPORTED_PATH 4096

static MAY_WAIT int move_file(struct mds *mds, struct policy *policy, const struct rule *rule,
			      const Sheen__Inode *record, struct error *error)
{
	SCOPED(message) Sheen__Layout *wish = judge_destination(rule, record);
	SCOPED(message) Sheen__Layout *layout = NULL;
	SCOPED(pin) struct pin file = { 0 };
	int err = placement_accept(mds, wish, &layout, error);

	if (!err)
		err = uses_ask(mds, record->ino, true);
	if (!err)
		err = pin_inode(&file, mds, record->ino);
	if (!err)
		err = upkeep_move(mds, record->ino, layout, record->data_version);
	if (err || file.inode->deleted)
		return err == -EAGAIN ? -EBUSY : err == -ECANCELED || !err ? -ESTALE : err;
	judge_note_move(policy, rule, file.inode->record);
	inode_save(mds, file.inode);
	audit_move(mds, rule->name, file.inode, layout);
	return 0;
}

static const char *explain(int err, const struct rule *rule, const struct error *error)
{
	if (err == -EBUSY)
		return rule->purges ? "it is in use" : "it is being written or mended";
	if (err == -EAGAIN)
		return "reads have not been watched for long enough";
	if (err == -ENOSPC)
		return "the pool has too little room";
	return error->text[0] ? error->text : upkeep_explain(err == -ENOTCONN ? -EHOSTDOWN : err);
}

static void add_deed(Sheen__RunPolicyReply *report, const struct rule *rule, Sheen__Deed deed,
		     const char *path)
{
	size_t length = strlen(path);
	SCOPED(heap)
	char *shown = length > MAX_REPORTED_PATH
			      ? xasprintf("...%s", path + length - MAX_REPORTED_PATH)
			      : xstrdup(path);

	deed.rule = (char *)rule->name;
	deed.pool = (char *)rule->to.pool.text;
	deed.path = shown;
	report->deeds = xrealloc(report->deeds, (report->n_deeds + 1) * sizeof(void *));
	report->deeds[report->n_deeds++] = message_copy(&deed.base);
}

static void count_deed(struct mds *mds, struct rule *rule, const Sheen__Deed *deed)
{
	mds->policies->progressed |= deed->outcome != OUTCOME(SPARED);
	if (deed->outcome == OUTCOME(DONE)) {
		rule->files++;
		rule->bytes += deed->size;
	} else if (deed->outcome == OUTCOME(FAILED)) {
		/* One cause fails many files. */
		if (strncmp(rule->last_failure, deed->reason, RULE_MAX_FAILURE - 1) != 0)
			log_warning("the rule %s has failed on inode %" PRIu64 ": %s", rule->name,
				    deed->ino, deed->reason);
		rule->failures++;
		snprintf(rule->last_failure, sizeof(rule->last_failure), "%s", deed->reason);
	}
}

static MAY_WAIT int carry_out(struct mds *mds, struct policy *policy, struct rule *rule,
			      uint64_t ino, Sheen__RunPolicyReply *report)
{
	SCOPED(subject) struct subject subject = { 0 };
	Sheen__Deed deed = SHEEN__DEED__INIT;
	struct error error = { "" };
	int err = 0;

	if (subject_read(&subject, mds, ino) || !judge_rule(mds, policy, rule, &subject) ||
	    !policy_holds(mds, policy))
		return -ESTALE;
	if (!policy->dry)
		err = rule->purges ? purge_file(mds, policy, rule, &subject)
				   : move_file(mds, policy, rule, subject.record, &error);
	if (err == -ESTALE || err == -ECANCELED)
		return -ESTALE;

	deed.ino = ino;
	deed.size = subject.record->size;
	if (err) {
		deed.outcome = err == -EBUSY || err == -EAGAIN ? OUTCOME(SPARED) : OUTCOME(FAILED);
		deed.reason = (char *)explain(err, rule, &error);
	}
	if (!policy->dry)
		count_deed(mds, rule, &deed);
	if (report)
		add_deed(report, rule, deed, subject.paths[judge_link(rule, &subject, 0)]);
	return err;
}

MAY_WAIT int act_on(struct mds *mds, struct policy *policy, struct rule *rule, uint64_t ino,
		    Sheen__RunPolicyReply *report)
{
	struct policies *policies = mds->policies;

	if (policy->dry)
		return carry_out(mds, policy, rule, ino, report);
	/* The queue, the scan and the full pools are served in the order in which they come. */
	mutex_lock(&policies->line);
	while (policies->working >= policy->at_once && policy_holds(mds, policy))
		waitq_wait(&policies->turn, NEVER);
	mutex_unlock(&policies->line);
	policies->working++;

	int err = carry_out(mds, policy, rule, ino, report);

	/* So the store never has more than a few of these changes in a batch of its users'. */
	if (!err)
		journal_wait(&mds->journal, journal_position(&mds->journal));
	policies->working--;
	waitq_wake_all(&policies->turn);
	return err;
}
