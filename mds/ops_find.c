/*
 * One page of a search: a walk of the store's entries, depth first and in the order of their
 * cookies. The MDS keeps nothing between pages. Each finds its way down again by the cookies of its
 * position, and so checks the user's rights to every directory on the way as they are now.
 *
 * It grants nothing and recalls nothing, but has logs and writers' sizes sent as a stat would.
 */
#include <linux/limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mds/dir.h"
#include "mds/find_tests.h"
#include "mds/service.h"
#include "mds/volume/view.h"
#include "proto/acl.h"
#include "proto/mount.h"
#include "proto/squash.h"
#include "proto/xattrs.h"

#define MAX_LEVELS 64
#define ENTRIES_AT_ONCE 128
#define ENTRIES_PER_PAGE 4096
#define OWNER_SLOTS 251
/* What a hit takes in a message beside its path, at most. */
#define HIT_OVERHEAD 72
/* One entry can add two hits, of which the second shares all of its path; then the position. */
#define PAGE_BYTES (MOUNT_MESSAGE_MAX - PATH_MAX - 2 * HIT_OVERHEAD - 8 * (MAX_LEVELS + 1))

#define KIND(name) SHEEN__FIND_KIND__FIND_KIND_##name

struct level {
	uint64_t dir;
	uint64_t cookie; /* of the last entry that was taken */
	size_t path_size;
	struct rows rows;
	size_t taken;
};

struct search {
	struct txn *txn;
	const Sheen__FindQuery *query;
	struct acl_user user;
	bool privileged, needs_inode, needs_writers;

	struct level levels[MAX_LEVELS];
	size_t depth; /* how many of them are in use */
	uint8_t path[PATH_MAX], last_path[PATH_MAX];
	size_t path_size, last_path_size;

	Sheen__FindReply *reply;
	size_t entries, bytes;
	uint64_t collected[OWNER_SLOTS]; /* the clients whose logs have landed, by their ids */
};

static void add_hit(struct search *search, Sheen__FindKind kind, const Sheen__Inode *inode)
{
	Sheen__FindHit hit = SHEEN__FIND_HIT__INIT;
	Sheen__FindReply *reply = search->reply;

	while (hit.shared < min_u64(search->path_size, search->last_path_size) &&
	       search->path[hit.shared] == search->last_path[hit.shared])
		hit.shared++;
	hit.kind = kind;
	hit.rest.len = search->path_size - hit.shared;
	hit.rest.data = hit.rest.len ? xmemdup(search->path + hit.shared, hit.rest.len) : NULL;
	if (inode && search->query->details) {
		hit.ino = inode->ino;
		hit.mode = inode->mode;
		hit.uid = inode->uid;
		hit.gid = inode->gid;
		hit.size = inode->size;
		hit.mtime = inode->mtime->seconds;
	}
	memcpy(search->last_path, search->path, search->path_size);
	search->last_path_size = search->path_size;
	/* Its tag and length take three bytes at most. */
	search->bytes += sheen__find_hit__get_packed_size(&hit) + 3;
	reply->hits = xrealloc(reply->hits, (reply->n_hits + 1) * sizeof(void *));
	reply->hits[reply->n_hits++] = xmemdup(&hit, sizeof(hit));
}

/* As in the kernel, an ACL whose mask is empty is not looked at. */
static bool may(const struct search *search, const Sheen__Inode *dir, unsigned access)
{
	const ProtobufCBinaryData *acl = xattrs_find(dir, xattrs_name(ACL_ACCESS_NAME));

	if (search->privileged)
		return true;
	if (search->user.uid == dir->uid)
		return dir->mode >> 6 & access;
	if (acl && (dir->mode & S_IRWXG))
		return acl_permits(*acl, dir->gid, &search->user, access);
	return (acl_user_in_group(&search->user, dir->gid) ? dir->mode >> 3 : dir->mode) & access;
}

/* Has the inode's owner send its log, once for all that it owns on this page. It stays the owner.
 */
static MAY_WAIT int collect_log(struct search *search, uint64_t ino)
{
	struct mds *mds = search->txn->mds;
	const struct lease *lease = lease_find(mds, ino);
	struct session *owner = lease && lease->owner ? lease->owner->session : NULL;

	if (!owner || owner == search->txn->session)
		return 0;

	uint64_t *slot = &search->collected[owner->node.key % OWNER_SLOTS];
	if (*slot == owner->node.key)
		return 0;
	*slot = owner->node.key;
	return lease_collect_log(mds, owner);
}

/* A copy, so that a search does not push other inodes out of the cache. -ENOENT if it has gone. */
static MAY_WAIT int read_inode(struct search *search, uint64_t ino, Sheen__Inode **out)
{
	struct mds *mds = search->txn->mds;
	Sheen__Time written = SHEEN__TIME__INIT;
	uint64_t size = 0;
	int err = collect_log(search, ino);

	if (!err && search->needs_writers)
		err = lease_glimpse(mds, ino, NULL, &size, &written);
	if (!err && ino_is_read_only(ino))
		err = view_load(mds, ino, out);
	else if (!err)
		err = journal_get(&mds->journal, record_key(ino, TAG_INODE),
				  &sheen__inode__descriptor, out);
	if (err)
		return err;

	Sheen__Inode *inode = *out;

	if (!inode_is_sound(inode) || inode->ino != ino)
		return -EIO;
	inode->size = max_u64(inode->size, size);
	if (written.seconds)
		time_apply_write(inode->mtime, inode->ctime, &written);
	return inode->nlink ? 0 : -ENOENT;
}

/* Makes the directory at the present path the next level, or else says why not. */
static void enter(struct search *search, const Sheen__Inode *dir)
{
	if (!may(search, dir, R_OK) || !may(search, dir, X_OK))
		add_hit(search, KIND(DENIED), NULL);
	else if (search->depth == MAX_LEVELS || search->path_size + 1 + INODE_MAX_NAME >= PATH_MAX)
		add_hit(search, KIND(DEEP), NULL);
	else
		search->levels[search->depth++] =
			(struct level){ .dir = dir->ino, .path_size = search->path_size };
}

/* Looks at the entry that the present path names. With @seen an earlier page has tested it. */
static MAY_WAIT int visit(struct search *search, const Sheen__DirectoryEntry *entry, bool seen)
{
	const Sheen__FindQuery *query = search->query;
	SCOPED(message) Sheen__Inode *inode = NULL;
	bool descends = S_ISDIR(entry->type) && search->depth < query->max_depth;
	bool matches = !seen && search->depth >= query->min_depth &&
		       find_tests_pass_entry(query, entry->name, entry->type);

	if (descends || (matches && search->needs_inode)) {
		int err = read_inode(search, entry->ino, &inode);

		if (err == -EIO)
			add_hit(search, KIND(DAMAGED), NULL);
		if (err)
			return err == -EIO || err == -ENOENT ? 0 : err;
		matches = matches && find_tests_pass_inode(search->txn->mds, query, inode);
	}
	if (matches)
		add_hit(search, KIND(MATCH), inode);
	if (descends && S_ISDIR(inode->mode))
		enter(search, inode);
	return 0;
}

static void leave(struct search *search)
{
	rows_cleanup(&search->levels[--search->depth].rows);
}

/* Sets *row to the level's next entry, or to NULL after its last. */
static MAY_WAIT int peek(struct search *search, struct level *level, const struct row **row)
{
	if (level->taken == level->rows.count &&
	    (!level->rows.count || level->rows.count == ENTRIES_AT_ONCE)) {
		rows_cleanup(&level->rows);
		level->taken = 0;

		int err = dir_list(search->txn->mds, level->dir, level->cookie, ENTRIES_AT_ONCE,
				   &level->rows);

		if (err && err != -EIO)
			return err;
		if (err) {
			search->path_size = level->path_size;
			add_hit(search, KIND(DAMAGED), NULL);
		}
	}
	*row = level->taken < level->rows.count ? &level->rows.at[level->taken] : NULL;
	return txn_check(search->txn);
}

static MAY_WAIT int take(struct search *search, struct level *level, const struct row *row,
			 bool seen)
{
	Sheen__DirectoryEntry entry = dir_entry_of(row);

	level->taken++;
	level->cookie = entry.cookie;
	search->entries++;
	search->path_size = level->path_size;
	if (change_check_name(entry.name)) {
		add_hit(search, KIND(DAMAGED), NULL);
		return 0;
	}
	if (search->path_size)
		search->path[search->path_size++] = '/';
	memcpy(search->path + search->path_size, entry.name.data, entry.name.len);
	search->path_size += entry.name.len;
	return visit(search, &entry, seen);
}

/* Goes down to the position, or as far as its directories are still there. */
static MAY_WAIT int resume(struct search *search)
{
	const Sheen__FindQuery *query = search->query;

	for (size_t i = 0; i < query->n_position && search->depth == i + 1; i++) {
		struct level *level = &search->levels[i];
		const struct row *row;

		level->cookie = query->position[i];
		if (i + 1 == query->n_position || !level->cookie)
			break;
		level->cookie--;

		int err = peek(search, level, &row);

		if (!err && row && dir_entry_of(row).cookie == query->position[i])
			err = take(search, level, row, true);
		if (err)
			return err;
	}
	return 0;
}

static MAY_WAIT int walk(struct search *search)
{
	int err = resume(search);

	while (!err && search->depth && search->entries < ENTRIES_PER_PAGE &&
	       search->bytes < PAGE_BYTES) {
		struct level *level = &search->levels[search->depth - 1];
		const struct row *row;

		err = peek(search, level, &row);
		if (!err && !row)
			leave(search);
		else if (!err && search->bytes < PAGE_BYTES)
			err = take(search, level, row, false);
	}
	return err;
}

static MAY_WAIT int search_from(struct search *search, uint64_t ino)
{
	Sheen__DirectoryEntry top = SHEEN__DIRECTORY_ENTRY__INIT;
	Sheen__FindReply *reply = search->reply;

	top.name = search->query->name;
	top.ino = ino;
	top.type = S_IFDIR;

	int err = visit(search, &top, search->query->n_position > 0);

	if (!err)
		err = walk(search);
	reply->n_position = search->depth;
	reply->position = xcalloc(search->depth + 1, sizeof(*reply->position));
	for (; search->depth; leave(search))
		reply->position[search->depth - 1] = search->levels[search->depth - 1].cookie;
	return err;
}

MAY_WAIT int mds_find(struct txn *txn, const void *message)
{
	const Sheen__Find *in = message;
	Sheen__FindReply blank = SHEEN__FIND_REPLY__INIT;
	bool squashed = txn->request->who->root_squash;
	struct inode *top;

	if (!in->query || in->query->name.len > INODE_MAX_NAME || in->n_groups > NGROUPS_MAX + 1)
		return -EINVAL;

	int err = find_tests_check(txn->mds, in->query);

	if (!err)
		err = txn_pin_directory(txn, in->ino, &top);
	if (err)
		return err;

	SCOPED(heap) struct search *search = xcalloc(1, sizeof(*search));
	SCOPED(heap) uint32_t *groups = xcalloc(in->n_groups + 1, sizeof(*groups));

	for (size_t i = 0; i < in->n_groups; i++)
		groups[i] = squashed ? squash_id(in->groups[i]) : in->groups[i];
	groups[in->n_groups] = txn->context->gid;
	search->txn = txn;
	search->query = in->query;
	search->user = (struct acl_user){ txn->context->uid, groups, in->n_groups + 1 };
	search->privileged = in->privileged && !squashed;
	search->needs_inode = find_tests_need_inode(in->query);
	search->needs_writers = find_tests_need_writers(in->query);
	search->reply = txn->reply = xmemdup(&blank, sizeof(blank));
	err = search_from(search, in->ino);
	txn_await_journal(txn);
	return err;
}
