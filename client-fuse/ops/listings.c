/* Requests that list directories. The kernel makes one at a time on each open directory. */
#include "client-fuse/ops/handle.h"
#include "common/record.h"

struct output {
	fuse_req_t req;
	char *data;
	size_t size, used;
	uint64_t dir;
	/* For READDIRPLUS: the inodes whose lookups have been counted. */
	uint64_t *found;
	size_t found_count;
};

/* No entry with attributes is shorter. */
#define LEAST_PLUS_ENTRY 152

static void op_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct handle *listing = handle_open(mount_of(req), info);

	listing->caller = caller_of(req, true);
	if (fuse_reply_open(req, info))
		handle_close(listing);
}

static void op_releasedir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	handle_close(handle_of(info));
	fuse_reply_err(req, 0);
}

static bool page_has(const struct handle *listing, uint64_t cookie)
{
	const Sheen__ReaddirReply *page = listing->page;

	/* Starting over must show what has changed. */
	if (!page || !cookie || cookie < listing->page_cookie)
		return false;
	return page->end ||
	       (page->n_entries && cookie < page->entries[page->n_entries - 1]->cookie);
}

/* It has attributes only if the core has them at hand. The kernel looks the others up. */
static bool add_entry_plus(struct output *out, const char *name, const struct stat *stat,
			   uint64_t cookie)
{
	struct mount *mount = mount_of(out->req);
	struct fuse_entry_param entry = { .attr = *stat };
	size_t size = fuse_add_direntry_plus(out->req, NULL, 0, name, NULL, 0);
	struct attributes known;

	if (size > out->size - out->used)
		return false;
	if (!S_ISDIR(stat->st_mode) &&
	    core_lookup_known(mount->core, out->dir, name, stat->st_ino, &known)) {
		entry = entry_to_keep(mount, &known, 0);
		out->found[out->found_count++] = stat->st_ino;
	}
	out->used += fuse_add_direntry_plus(out->req, out->data + out->used, size, name, &entry,
					    (off_t)cookie);
	return true;
}

static bool add_entry(struct output *out, const char *name, uint64_t ino, mode_t type,
		      uint64_t cookie)
{
	struct stat stat = { .st_ino = ino, .st_mode = type };

	if (out->found)
		return add_entry_plus(out, name, &stat, cookie);

	size_t room = out->size - out->used;
	size_t size = fuse_add_direntry(out->req, out->data + out->used, room, name, &stat,
					(off_t)cookie);

	if (size <= room)
		out->used += size;
	return size <= room;
}

static void add_entries(struct output *out, const Sheen__ReaddirReply *page, uint64_t cookie)
{
	bool room = cookie >= 1 || add_entry(out, ".", out->dir, S_IFDIR, 1);

	room = room && (cookie >= 2 || add_entry(out, "..", page->parent, S_IFDIR, 2));
	for (size_t i = 0; room && i < page->n_entries; i++) {
		const Sheen__DirectoryEntry *entry = page->entries[i];
		char name[INODE_MAX_NAME + 1];

		if (entry->cookie <= cookie || !entry->name.len || entry->name.len > INODE_MAX_NAME)
			continue;
		memcpy(name, entry->name.data, entry->name.len);
		name[entry->name.len] = 0;
		room = add_entry(out, name, entry->ino, entry->type, entry->cookie);
	}
}

static MAY_WAIT void list(fuse_req_t req, fuse_ino_t kernel_ino, size_t size, off_t cookie,
			  struct fuse_file_info *info, bool plus)
{
	struct mount *mount = mount_of(req);
	struct handle *listing = handle_of(info);
	uint64_t ino = ino_from_kernel(mount, kernel_ino);

	if (!page_has(listing, cookie)) {
		message_free(listing->page);
		listing->page = NULL;
		listing->page_cookie = cookie;

		int err = core_readdir(mount->core, &listing->caller, ino, cookie, &listing->page);

		if (err) {
			fuse_reply_err(req, -err);
			return;
		}
	}

	assert(listing->page);

	SCOPED(heap) char *data = xmalloc(size);
	SCOPED(heap)
	uint64_t *found = plus ? xcalloc(size / LEAST_PLUS_ENTRY + 1, sizeof(*found)) : NULL;
	struct output out = { .req = req, .data = data, .size = size, .dir = ino, .found = found };

	add_entries(&out, listing->page, cookie);
	if (fuse_reply_buf(req, data, out.used))
		while (found && out.found_count)
			core_forget(mount->core, found[--out.found_count], 1);
}

static void op_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
		       struct fuse_file_info *info)
{
	list(req, ino, size, cookie, info, false);
}

static void op_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
			   struct fuse_file_info *info)
{
	list(req, ino, size, cookie, info, true);
}

static void op_fsyncdir(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	struct mount *mount = mount_of(req);

	fuse_reply_err(req, -core_sync_directory(mount->core, ino_from_kernel(mount, ino)));
}

void ops_add_listings(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = op_opendir;
	ops->readdir = op_readdir;
	ops->readdirplus = op_readdirplus;
	ops->releasedir = op_releasedir;
	ops->fsyncdir = op_fsyncdir;
}
