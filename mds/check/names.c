/*
 * Entries, links and their counts. Whatever adds or removes an entry changes the inode that it
 * leads to in the same step. So an entry and an inode that disagree, while the inode stands still,
 * are damage.
 */
#include <sys/stat.h>

#include "mds/check/check.h"
#include "mds/dir.h"
#include "mds/path.h"

#define ENTRY_PAGE 1024
/* A second look finds the records in memory, so it is rarely disturbed. */
#define LOOKS 8

enum flaw {
	FLAW_NONE,
	FLAW_UNREADABLE_INODE,
	FLAW_UNREADABLE_ENTRY,
	FLAW_NO_DIRECTORY,
	FLAW_NO_INODE,
	FLAW_NO_LINK,
	FLAW_NO_ENTRY,
	FLAW_TYPE,
};

static const struct {
	enum finding_kind kind;
	const char *words;
} flaws[] = {
	[FLAW_UNREADABLE_INODE] = { FINDING_UNREADABLE, "its inode cannot be read" },
	[FLAW_UNREADABLE_ENTRY] = { FINDING_UNREADABLE, "its entry cannot be read" },
	[FLAW_NO_DIRECTORY] = { FINDING_BAD_ENTRY, "the directory that had this name is gone" },
	[FLAW_NO_INODE] = { FINDING_BAD_ENTRY, "the name leads to no inode" },
	[FLAW_NO_LINK] = { FINDING_BAD_ENTRY, "the inode does not know of this name" },
	[FLAW_NO_ENTRY] = { FINDING_MISSING_ENTRY,
			    "the inode has this name, but its directory does not" },
	[FLAW_TYPE] = { FINDING_BAD_ENTRY, "the entry has another type than the inode" },
};

/* A name, and an inode that it is said to lead to. */
struct pair {
	const Sheen__Link *link;
	uint64_t ino;
	struct pin dir, child; /* empty if there is no such inode */
	uint64_t entry;	       /* where the name does lead, or 0 */
};

static void pair_cleanup(struct pair *pair)
{
	pin_cleanup(&pair->dir);
	pin_cleanup(&pair->child);
}

static enum flaw judge(const struct pair *pair, uint32_t type)
{
	const struct inode *dir = pair->dir.inode, *child = pair->child.inode;
	bool listed = pair->entry == pair->ino;
	bool linked = child && dir_has_link(child->record, pair->link);

	if (!listed && !linked)
		return FLAW_NONE;
	if (!dir || !S_ISDIR(dir->record->mode))
		return FLAW_NO_DIRECTORY;
	if (!listed)
		return FLAW_NO_ENTRY;
	if (!linked)
		return child ? FLAW_NO_LINK : FLAW_NO_INODE;
	return type == (child->record->mode & S_IFMT) ? FLAW_NONE : FLAW_TYPE;
}

static MAY_WAIT enum flaw examine(struct mds *mds, struct pair *pair)
{
	for (int look = 0; look < LOOKS; look++) {
		uint32_t type;

		pair_cleanup(pair);
		int err = pin_inode(&pair->dir, mds, pair->link->parent);

		/* That directory is reported by its own name. */
		if (err && err != -ESTALE)
			return FLAW_NONE;
		err = pin_inode(&pair->child, mds, pair->ino);
		if (err && err != -ESTALE)
			return FLAW_UNREADABLE_INODE;

		const struct inode *child = pair->child.inode;
		uint64_t change = child ? child->record->change : 0;

		if (dir_read(mds, pair->link->parent, pair->link->name, &pair->entry, &type))
			return FLAW_UNREADABLE_ENTRY;
		if (!child || child->record->change == change)
			return judge(pair, type);
	}
	return FLAW_NONE;
}

static bool may_take_link(const Sheen__Inode *record)
{
	if (S_ISDIR(record->mode))
		return record->ino != INODE_ROOT && !record->n_links;
	return record->n_links < INODE_MAX_LINKS;
}

/* Keeps the name wherever both inodes can have it. Counts are put right afterwards. */
static void mend(struct mds *mds, struct pair *pair, enum flaw flaw)
{
	struct inode *dir = pair->dir.inode, *child = pair->child.inode;
	bool keep = flaw == FLAW_TYPE;

	if (flaw == FLAW_NO_LINK)
		keep = may_take_link(child->record);
	if (flaw == FLAW_NO_ENTRY)
		keep = !pair->entry && (dir->record->n_links || dir->node.key == INODE_ROOT);

	if (keep || pair->entry == pair->ino)
		dir_set_entry(mds, pair->link, keep ? child : NULL);
	if (child) {
		dir_set_link(child->record, pair->link, keep);
		inode_save(mds, child);
	}
	if (dir) {
		dir->name_changes++;
		inode_save(mds, dir);
	}
}

static MAY_WAIT void check_pair(struct check *check, const Sheen__Link *link, uint64_t ino)
{
	SCOPED(pair) struct pair pair = { .link = link, .ino = ino };
	SCOPED(hold) struct hold hold = { 0 };
	struct mds *mds = check->mds;
	enum flaw flaw = examine(mds, &pair);
	bool mendable = flaw && flaws[flaw].kind != FINDING_UNREADABLE;

	if (check->repair && mendable && !hold_name(&hold, mds, link->parent, link->name, ino))
		flaw = examine(mds, &pair);
	else
		mendable = false;
	if (!flaw)
		return;
	mendable &= flaws[flaw].kind != FINDING_UNREADABLE;
	if (mendable)
		mend(mds, &pair, flaw);
	hold_cleanup(&hold);
	check_report(check,
		     (struct finding){ flaws[flaw].kind, ino, .link = link, .repaired = mendable },
		     "%s", flaws[flaw].words);
}

struct listing {
	uint64_t names, directories;
};

/* False if it did not get to the end. */
static MAY_WAIT bool read_entries(struct check *check, uint64_t dir, bool examine_each,
				  struct listing *listing)
{
	for (uint64_t cookie = 0;;) {
		SCOPED(rows) struct rows rows = { 0 };
		int err = dir_list(check->mds, dir, cookie, ENTRY_PAGE, &rows);

		for (size_t i = 0; i < rows.count; i++) {
			Sheen__DirectoryEntry entry = dir_entry_of(&rows.at[i]);
			Sheen__Link link = SHEEN__LINK__INIT;

			link.parent = dir;
			link.name = entry.name;
			cookie = entry.cookie;
			listing->names++;
			listing->directories += S_ISDIR(entry.type);
			if (!check->go_on(check))
				return false;
			if (examine_each)
				check_pair(check, &link, entry.ino);
		}
		if (err && examine_each)
			check_report(check,
				     (struct finding){ .kind = FINDING_UNREADABLE, .ino = dir },
				     "the directory cannot be listed");
		if (err || rows.count < ENTRY_PAGE || cookie >= INT64_MAX)
			return !err;
	}
}

/* Whether it has no name, and is not on its way out either. */
static MAY_WAIT bool is_nameless(struct mds *mds, const struct inode *inode)
{
	SCOPED(message) Sheen__MarkRecord *mark = NULL;

	if (inode->record->n_links || inode->node.key == INODE_ROOT ||
	    inode_serves_snapshots(inode->record))
		return false;
	return journal_get(&mds->journal, record_key_1(TAG_ORPHAN, inode->node.key),
			   &sheen__mark_record__descriptor, &mark) == -ENOENT &&
	       !inode->deleted;
}

static MAY_WAIT bool lies_below_itself(struct mds *mds, const struct inode *dir)
{
	SCOPED(heap) char *path = NULL;

	return dir->record->n_links &&
	       !path_below(mds, dir->node.key, dir->record->links[0], &path);
}

/* Whether the directory was in a ring. A repair leaves it with no name. */
static MAY_WAIT bool break_ring(struct check *check, struct inode *dir)
{
	struct mds *mds = check->mds;

	if (!S_ISDIR(dir->record->mode) || !lies_below_itself(mds, dir))
		return false;

	/* Moves that are made during a walk can make it go round. */
	mutex_lock(&mds->moving_directory);
	bool ring = lies_below_itself(mds, dir);

	mutex_unlock(&mds->moving_directory);
	if (!ring || !check->repair)
		return ring;

	SCOPED(message) Sheen__Link *link = message_copy(&dir->record->links[0]->base);
	SCOPED(pair) struct pair pair = { .link = link, .ino = dir->node.key };
	SCOPED(hold) struct hold hold = { 0 };

	if (!hold_name(&hold, mds, link->parent, link->name, pair.ino) && !examine(mds, &pair) &&
	    pair.entry == pair.ino)
		mend(mds, &pair, FLAW_NO_DIRECTORY);
	return true;
}

static MAY_WAIT void check_links(struct check *check, struct inode *inode)
{
	/* From the last, since dropping a link moves the last into its place. */
	for (size_t i = inode->record->n_links; i-- > 0;) {
		if (i >= inode->record->n_links)
			continue;

		SCOPED(message) Sheen__Link *link = message_copy(&inode->record->links[i]->base);

		check_pair(check, link, inode->node.key);
	}

	bool ring = break_ring(check, inode);

	if (!ring && !is_nameless(check->mds, inode))
		return;

	int err = check->repair ? lost_found_adopt(check->mds, inode) : 0;

	check_report(check,
		     (struct finding){ FINDING_NAMELESS, inode->node.key,
				       .repaired = check->repair && !err },
		     "%s%s", ring ? "the directory lies below itself" : "no name leads to it",
		     lost_found_excuse(err));
}

static uint32_t right_link_count(const Sheen__Inode *record, const struct listing *listing)
{
	if (!S_ISDIR(record->mode))
		return record->n_links;
	return 2 + listing->directories;
}

/* A directory's @listing is as of @name_changes, and worthless after that. */
static bool counts_are_wrong(const struct inode *inode, const struct listing *listing,
			     uint64_t name_changes)
{
	const Sheen__Inode *record = inode->record;

	if (inode->deleted || inode->name_changes != name_changes ||
	    (!record->n_links && record->ino != INODE_ROOT))
		return false;
	return record->nlink != right_link_count(record, listing) ||
	       (S_ISDIR(record->mode) && record->size != listing->names);
}

static MAY_WAIT void check_counts(struct check *check, struct inode *inode,
				  const struct listing *listing, uint64_t name_changes)
{
	struct finding finding = { .kind = FINDING_LINK_COUNT, .ino = inode->node.key };
	SCOPED(hold) struct hold hold = { 0 };
	Sheen__Inode *record = inode->record;

	if (!counts_are_wrong(inode, listing, name_changes))
		return;
	finding.repaired = check->repair && !hold_name(&hold, check->mds, finding.ino,
						       (ProtobufCBinaryData){ 0 }, 0);
	if (!counts_are_wrong(inode, listing, name_changes))
		return;

	uint32_t links = record->nlink, right_links = right_link_count(record, listing);
	uint64_t names = record->size;

	if (finding.repaired) {
		record->nlink = right_links;
		record->size = S_ISDIR(record->mode) ? listing->names : record->size;
		inode_save(check->mds, inode);
	}
	hold_cleanup(&hold);
	if (S_ISDIR(record->mode))
		check_report(check, finding,
			     "it counts %" PRIu32 " links and %" PRIu64 " names, but has %" PRIu32
			     " and %" PRIu64,
			     links, names, right_links, listing->names);
	else
		check_report(check, finding, "it counts %" PRIu32 " links, but has %" PRIu32, links,
			     right_links);
}

MAY_WAIT struct inode *names_check(struct check *check, uint64_t ino, unsigned steps)
{
	struct mds *mds = check->mds;
	struct listing listing = { 0 };
	struct inode *inode;
	int err = inode_get(mds, ino, &inode);

	if (err && err != -ESTALE) {
		check->blind = true;
		if (steps & NAMES_LINKS)
			check_report(check,
				     (struct finding){ .kind = FINDING_UNREADABLE, .ino = ino },
				     "%s", flaws[FLAW_UNREADABLE_INODE].words);
	}
	if (err) {
		if (steps & NAMES_ENTRIES)
			read_entries(check, ino, true, &listing);
		return NULL;
	}

	uint64_t name_changes = inode->name_changes;
	bool listed = true;

	if (S_ISDIR(inode->record->mode) && (steps & (NAMES_ENTRIES | NAMES_COUNTS))) {
		journal_wait(&mds->journal, inode->position);
		listed = read_entries(check, ino, steps & NAMES_ENTRIES, &listing);
	}
	if (steps & NAMES_LINKS)
		check_links(check, inode);
	if (listed && (steps & NAMES_COUNTS))
		check_counts(check, inode, &listing, name_changes);
	return inode;
}
