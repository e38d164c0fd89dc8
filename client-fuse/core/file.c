/* Opening, syncing and closing files. */
#include "client-fuse/core/file.h"

#include "client-fuse/core/access.h"
#include "client-fuse/core/extents.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/rows.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/uses.h"

/* Around the user's cache, smaller reads cost more in requests than they save in copies. */
#define LEAST_STREAM_READ (64 * KIB)
/* After so many of those through one descriptor, no file is taken for a stream for a while. */
#define LEAST_CRAWL 1024
#define CRAWLING_TIME (600 * SEC)

static bool is_large(const struct node *node)
{
	uint64_t least = node->core->settings->client_stream_size;

	return least && node_size(node) >= least;
}

MAY_WAIT int file_open(struct node *node, const struct caller *caller, bool write,
		       struct core_file **out)
{
	struct core *core = node->core;
	struct attributes attributes;
	int err = write && ino_is_read_only(node->node.key) ? -EROFS : 0;

	/* Only a holder's open keeps the file from being destroyed. */
	while (!err && !(node_is_held(node) && node->record))
		err = node_getattr(node, caller, &attributes);
	if (err || !S_ISREG(node->record->mode))
		return err ? err : -EINVAL;

	struct core_file file = { .node = node_ref(node),
				  .caller = *caller,
				  .write = write,
				  .errors_seen = node->errors_reported };

	file.streams = !write && is_large(node) && node->bytes_streamed < node_size(node) / 2 &&
		       !node->user_cached && clock_now() >= core->crawling_until;
	node->opens++;
	node->write_opens += write;
	*out = xmemdup(&file, sizeof(file));
	return 0;
}

MAY_WAIT int core_open(struct core *core, const struct caller *caller, uint64_t ino, bool write,
		       struct core_file **out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);

	return file_open(node, caller, write, out);
}

bool core_seems_empty(const struct core_file *file)
{
	CORE_ENTER(file->node->core);

	return !node_size(file->node);
}

MAY_WAIT int core_file_getattr(struct core_file *file, struct attributes *out)
{
	return core_getattr(file->node->core, &file->caller, file->node->node.key, out);
}

bool core_may_be_stored_to(const struct core_file *file)
{
	CORE_ENTER(file->node->core);

	return file->node->user_cached && file->node->write_opens;
}

bool core_seems_a_stream(const struct core_file *file)
{
	return file->streams;
}

void file_note_uncached_read(struct core_file *file, size_t size)
{
	if (!file->streams)
		return;
	file->node->bytes_streamed += size;
	file->bytes_read += size;
	if (++file->reads == LEAST_CRAWL && file->bytes_read < LEAST_CRAWL * LEAST_STREAM_READ)
		file->node->core->crawling_until = clock_now() + CRAWLING_TIME;
}

bool core_wants_a_read(const struct core_file *file)
{
	CORE_ENTER(file->node->core);

	return access_is_due(file->node);
}

/* Each descriptor hears of a loss once; one opened later hears of it if nobody has yet. */
static int take_error(struct core_file *file)
{
	struct node *node = file->node;

	if (file->errors_seen == node->errors)
		return 0;
	file->errors_seen = node->errors;
	flush_report_loss(node);
	return node->error;
}

static MAY_WAIT void sync_file(struct core_file *file)
{
	uint64_t written = file->written;

	log_flush(file->node->core);
	flush_node(file->node);
	file->written -= min_u64(written, file->written);
}

MAY_WAIT int core_fsync(struct core_file *file)
{
	struct node *node = file->node;
	Sheen__Getattr request = SHEEN__GETATTR__INIT;
	int err = 0;

	CORE_ENTER(node->core);
	sync_file(file);
	request.ino = node->node.key;
	/* Under either lease no other client can have writes to sync. */
	if (!node->attributes && !ranges_cover(&node->readable, RANGE_ALL))
		err = node_call(node->core, &file->caller,
				&(struct node_call){ .opcode = OP_SYNC, .request = &request });

	int lost = take_error(file);

	if (!err && file->lost_locks)
		err = -EIO;
	return lost ? lost : err;
}

MAY_WAIT int core_flush(struct core_file *file)
{
	CORE_ENTER(file->node->core);

	if (!file->write)
		return 0;
	promise_note_use(file->node);
	file->node->closing = true;
	flush_seal(file->node);
	rows_release(file->node, false);
	if (file->written > FILE_SYNC_ON_CLOSE)
		sync_file(file);
	return take_error(file);
}

void core_close(struct core_file *file)
{
	CORE_ENTER(file->node->core);

	file->node->write_opens -= file->write;
	/* The kernel reads an empty file by itself. */
	if (!file->write && !node_size(file->node))
		uses_note(file->node);
	uses_note_close(file->node);
	node_closed(file->node);
	node_put(file->node);
	free(file);
}
