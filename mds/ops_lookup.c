/* Calls that read names, and lease them. The client's kernel has checked permissions. */
#include <sys/stat.h>

#include "mds/dir.h"
#include "mds/service.h"
#include "proto/change.h"

#define READDIR_PAGE 1024
/* Bytes of inodes in a page. */
#define PAGE_BUDGET MIB
#define LOADS_AT_ONCE 16

/*
 * What was read of a directory may be cached if no name has changed since the reading began. An
 * owner knows of such changes, for it made them.
 */
static bool grant_names(struct txn *txn, const struct inode *dir, uint64_t changes_before)
{
	return (dir->name_changes == changes_before ||
		lease_is_owned_by(txn->mds, dir->node.key, txn->session)) &&
	       lease_grant_names(txn->mds, dir->node.key, txn->session, &txn->directory);
}

/* Once the names are granted. */
static bool cover(struct txn *txn, uint64_t dir, const struct inode *child, Sheen__Grant *grant)
{
	grant->covered = lease_cover(txn->mds, dir, txn->session, child->record);
	if (grant->covered)
		grant->sequence = txn->directory.sequence;
	return grant->covered;
}

MAY_WAIT int mds_lookup(struct txn *txn, const void *message)
{
	const Sheen__Lookup *in = message;
	struct inode *dir, *child;
	int err = txn_pin_directory(txn, in->parent, &dir);

	if (err)
		return err;

	uint64_t changes = dir->name_changes;

	err = txn_pin_child(txn, in->parent, in->name, &child);
	if (err)
		return err;

	/* If the name changes while the writers are asked, its recall is newer than this grant. */
	bool named = grant_names(txn, dir, changes);

	if (!child)
		return 0;

	bool owned =
		in->own && lease_own_child(txn->mds, in->parent, txn->session, child, &txn->grant);

	if (!owned && (!named || in->hold || !cover(txn, in->parent, child, &txn->grant)))
		return mds_report_current(txn, child);
	txn_report(txn, child);
	return 0;
}

struct listed {
	struct mds *mds;
	Sheen__DirectoryEntry entry;
	struct inode **pin;
};

/* One that cannot be read is listed without its inode. */
static MAY_WAIT int pin_listed(void *arg)
{
	const struct listed *listed = arg;

	inode_get(listed->mds, listed->entry.ino, listed->pin);
	return 0;
}

static MAY_WAIT void pin_files(struct pins *pins, struct listed *page, size_t count)
{
	struct group group;

	pins->at = xcalloc(count + 1, sizeof(void *));
	pins->count = count;
	group_init(&group, LOADS_AT_ONCE);
	for (size_t i = 0; i < count; i++) {
		page[i].mds = pins->mds;
		page[i].pin = &pins->at[i];
		if (S_ISDIR(page[i].entry.type))
			continue;
		if (inode_is_cached(pins->mds, page[i].entry.ino))
			pin_listed(&page[i]);
		else
			group_spawn(&group, pin_listed, &page[i]);
	}
	group_join(&group);
}

/* With @child's inode, unless that is NULL or cannot be leased. Returns its size in the reply. */
static size_t add_entry(struct txn *txn, const Sheen__Readdir *in, Sheen__DirectoryEntry entry,
			const struct inode *child)
{
	Sheen__InodeState state = SHEEN__INODE_STATE__INIT;
	Sheen__Grant grant = SHEEN__GRANT__INIT;
	Sheen__ReaddirReply one = SHEEN__READDIR_REPLY__INIT;
	Sheen__DirectoryEntry *entries = &entry;

	if (child &&
	    ((in->own && lease_own_child(txn->mds, in->ino, txn->session, child, &grant)) ||
	     cover(txn, in->ino, child, &grant))) {
		state.inode = child->record;
		state.grant = &grant;
		entry.state = &state;
		txn->position = max_u64(txn->position, child->position);
	}
	one.entries = &entries;
	one.n_entries = 1;
	return txn_append_to_reply(txn, &one.base);
}

MAY_WAIT int mds_readdir(struct txn *txn, const void *message)
{
	const Sheen__Readdir *in = message;
	SCOPED(rows) struct rows rows = { 0 };
	SCOPED(pins) struct pins pins = { .mds = txn->mds };
	Sheen__ReaddirReply reply = SHEEN__READDIR_REPLY__INIT;
	struct inode *dir;
	int err = txn_pin_directory(txn, in->ino, &dir);

	if (err)
		return err;

	uint64_t changes = dir->name_changes;

	journal_wait(&txn->mds->journal, dir->position);
	err = dir_list(txn->mds, in->ino, in->cookie, READDIR_PAGE, &rows);
	if (err)
		return err;

	SCOPED(heap) struct listed *page = xcalloc(rows.count + 1, sizeof(*page));
	for (size_t i = 0; i < rows.count; i++)
		page[i].entry = dir_entry_of(&rows.at[i]);
	if (in->inodes)
		pin_files(&pins, page, rows.count);
	reply.end = rows.count < READDIR_PAGE;
	reply.parent = inode_parent(dir->record);
	reply.grant = grant_names(txn, dir, changes) ? &txn->directory : NULL;
	txn_reply(txn, &reply.base);
	for (size_t i = 0, bytes = 0; i < rows.count; i++)
		bytes += add_entry(txn, in, page[i].entry,
				   pins.at && reply.grant && bytes < PAGE_BUDGET ? pins.at[i]
										 : NULL);
	return 0;
}
