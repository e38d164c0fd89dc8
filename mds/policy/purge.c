/*
 * Removing a file for its age. The last word is spoken with its name and its inode claimed, after
 * every client that has it has said that it is not in use, and with no wait before the removal.
 */
#include "mds/audit.h"
#include "mds/dir.h"
#include "mds/orphan.h"
#include "mds/path.h"
#include "mds/policy/state.h"
#include "mds/room.h"
#include "mds/volume/volumes.h"

#define MAX_DEPTH 4096
/* An evicted client that lives joins again within this many, and tells what it has open or read. */
#define TIMEOUTS_TO_REJOIN 2

uint64_t purge_begins(struct policy *policy)
{
	uint64_t begins = policy->record.watched_since + policy->grace;

	policy_for_each_rule(rule, policy) {
		if (rule->purges)
			return clock_wall() < begins ? begins : 0;
	}
	return 0;
}

static bool is_time_to_purge(struct mds *mds, struct policy *policy)
{
	uint64_t pause = TIMEOUTS_TO_REJOIN * mds->settings->mds_client_timeout;

	return !mds->recovering && !purge_begins(policy) &&
	       (!mds->evicted_at || clock_now() >= mds->evicted_at + pause);
}

/* Keeps the directories above a name in memory, once any renames in their owners' logs have landed.
 */
static MAY_WAIT int pin_ancestors(struct pins *pins, uint64_t ino)
{
	for (size_t depth = 0; depth < MAX_DEPTH; depth++) {
		struct inode *dir;
		int err = lease_disown(pins->mds, ino, NULL);

		if (err || (err = inode_get(pins->mds, ino, &dir)))
			return err;
		pins->at = xrealloc(pins->at, (pins->count + 1) * sizeof(void *));
		pins->at[pins->count++] = dir;
		if (ino == INODE_ROOT)
			return 0;
		ino = inode_parent(dir->record);
	}
	return -ELOOP;
}

static bool any_is_owned(const struct pins *pins)
{
	for (size_t i = 0; i < pins->count; i++) {
		const struct lease *lease = lease_find(pins->mds, pins->at[i]->node.key);

		if (lease && lease->owner)
			return true;
	}
	return false;
}

/* Whether the links that are left are where they were when the file was judged. */
static bool has_stayed(struct mds *mds, const Sheen__Inode *record, const struct subject *subject,
		       size_t removed)
{
	size_t found = 0;

	for (size_t i = 0; i < subject->record->n_links; i++) {
		const Sheen__Link *link = subject->record->links[i];
		uint64_t top = link->parent;

		if (!dir_has_link(record, link))
			continue;

		SCOPED(heap) char *path = path_in_memory(mds, &top, &link->name);

		if (top != INODE_ROOT || strcmp(path, subject->paths[i]) != 0)
			return false;
		found++;
	}
	return found == record->n_links && found + removed == subject->record->n_links;
}

struct purge {
	struct mds *mds;
	struct policy *policy;
	const struct rule *rule;
	const struct subject *subject;
	struct pins ancestors;
	size_t removed;
};

static int check_at_last(const struct purge *purge, const struct inode *file)
{
	struct mds *mds = purge->mds;
	const struct lease *lease = lease_find(mds, file->node.key);

	if (file->deleted || !policy_holds(mds, purge->policy) ||
	    judge_due(purge->policy, purge->rule, file->record) > clock_wall() ||
	    !has_stayed(mds, file->record, purge->subject, purge->removed))
		return -ESTALE;
	if (!is_time_to_purge(mds, purge->policy) || volume_is_closed(mds, file->node.key))
		return -EAGAIN;
	return lease->dead_count || lease->owner || any_is_owned(&purge->ancestors) ? -EBUSY : 0;
}

static MAY_WAIT int purge_name(struct purge *purge, const Sheen__Link *link)
{
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(pin) struct pin dir = { 0 };
	SCOPED(pin) struct pin file = { 0 };
	struct mds *mds = purge->mds;
	uint64_t ino = purge->subject->record->ino, found = 0;
	int err = hold_name(&hold, mds, link->parent, link->name, ino);

	if (!err)
		err = pin_inode(&dir, mds, link->parent);
	if (!err)
		err = pin_inode(&file, mds, ino);
	if (!err)
		err = dir_find(mds, link->parent, link->name, &found);
	if (!err)
		err = found == ino && dir_has_link(file.inode->record, link)
			      ? uses_ask(mds, ino, false)
			      : -ESTALE;
	if (err || (err = check_at_last(purge, file.inode)))
		return err;

	audit_purge(mds, purge->rule->name, file.inode, link);
	dir_remove(mds, dir.inode, link->name, file.inode);
	room_note_freed(mds, 2 * link->name.len);
	change_touch(dir.inode->record, clock_wall(), true);
	inode_save(mds, dir.inode);
	/* Its change time stays, or the loss of one name would keep the others for another age. */
	inode_save(mds, file.inode);
	if (!file.inode->record->nlink)
		orphan_add(mds, file.inode, true);
	purge->removed++;
	return 0;
}

MAY_WAIT int purge_file(struct mds *mds, struct policy *policy, const struct rule *rule,
			struct subject *subject)
{
	const Sheen__Inode *record = subject->record;
	struct purge purge = { mds, policy, rule, subject, .ancestors.mds = mds };
	int err = is_time_to_purge(mds, policy) ? 0 : -EAGAIN;

	for (size_t i = 0; !err && i < record->n_links; i++)
		err = pin_ancestors(&purge.ancestors, record->links[i]->parent);
	for (size_t i = 0; !err && (i = judge_link(rule, subject, i)) < record->n_links; i++)
		err = purge_name(&purge, record->links[i]);
	pins_cleanup(&purge.ancestors);
	return purge.removed ? 0 : err;
}
