#include "client-fuse/core/cache.h"

#include "client-fuse/core/collect.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"

#include "common/stripe.h"

#define SMALL_FILE (128 * KIB)
/* Files are fetched ahead into no less room than this, so that calls are full. */
#define LEAST_BATCH (4 * MIB)
/* After this, what was fetched ahead gives way to another directory's files. */
#define FORAGE_LIFETIME (2 * SEC)

struct place cache_locate(const struct node *node, uint64_t offset)
{
	struct striping striping;
	const Sheen__Component *component =
		layout_component_at(node->record->layout, offset, &striping.start);
	uint64_t most = min_u64(node->core->settings->client_rpc_size, CORE_MAX_IO);

	if (!component_has_objects(component))
		return (struct place){ .length = min_u64(component->end - offset, most) };

	striping = component_striping(component, striping.start);

	struct stripe_place at = stripe_locate(&striping, offset);
	uint64_t alike;
	bool dense = inode_is_gone_at(node->record, offset, &alike);

	at.length = min_u64(at.length, alike);
	return (struct place){ .target = component_is_protected(component)
						 ? 0
						 : component->targets[at.shard],
			       .protected = component_is_protected(component),
			       .object = component->object,
			       .offset = at.offset,
			       .shard = at.shard,
			       .length = min_u64(at.length, most - at.offset % most),
			       .must_exist = component_shard_written(component, at.shard),
			       .dense = dense };
}

/* Of small files: what has been read, and then what was fetched ahead. */
static struct chunk *least_wanted(struct core *core)
{
	struct list *list =
		list_empty(&core->kept_chunks) ? &core->foraged_chunks : &core->kept_chunks;

	return list_first(list, struct chunk, in_list);
}

struct buf *cache_try_alloc(struct core *core, size_t size)
{
	struct buf *buf;

	while (!(buf = buf_try_alloc(core->config.pool, size))) {
		struct chunk *oldest = least_wanted(core);

		if (!oldest)
			oldest = list_first(&core->clean_chunks, struct chunk, in_list);
		if (!oldest)
			break;
		chunk_hide(oldest);
	}
	return buf;
}

MAY_WAIT struct buf *cache_alloc(struct core *core, size_t size)
{
	struct buf *buf = cache_try_alloc(core, size);

	while (!buf && !core->stopping) {
		/* Not for ever: what arrives meanwhile can be evicted. */
		buf = buf_alloc(core->config.pool, size, clock_now() + 5 * MSEC);
		if (!buf)
			buf = cache_try_alloc(core, size);
	}
	return buf;
}

struct buf *cache_alloc_spare(struct core *core, size_t size)
{
	struct buf_pool *pool = core->config.pool;

	return buf_pool_free_bytes(pool) > buf_pool_size(pool) / 4 ? buf_try_alloc(pool, size)
								   : NULL;
}

/* Small files give way well before read-ahead and incoming writes would lack room. */
static uint64_t room_for_small_files(const struct core *core)
{
	uint64_t free = buf_pool_free_bytes(core->config.pool);

	return free - min_u64(free, buf_pool_size(core->config.pool) / 3);
}

static void trim_kept(struct core *core)
{
	for (struct chunk *oldest; (oldest = least_wanted(core)) && !room_for_small_files(core);)
		chunk_hide(oldest);
}

static struct chunk *stale_forage(const struct node *dir)
{
	struct chunk *oldest = list_first(&dir->core->foraged_chunks, struct chunk, in_list);

	return oldest && oldest->node->cover != dir &&
			       clock_now() > oldest->foraged_at + FORAGE_LIFETIME
		       ? oldest
		       : NULL;
}

bool cache_has_room_for_later(const struct node *dir)
{
	return room_for_small_files(dir->core) + dir->core->kept_bytes >= LEAST_BATCH ||
	       stale_forage(dir);
}

struct buf *cache_alloc_for_later(const struct node *dir, size_t size)
{
	struct core *core = dir->core;

	/* With a margin, or the next read would evict what has just been fetched. */
	while (room_for_small_files(core) < LEAST_BATCH / 2) {
		struct chunk *victim = stale_forage(dir);

		if (!victim)
			victim = list_first(&core->kept_chunks, struct chunk, in_list);
		if (!victim)
			return NULL;
		chunk_hide(victim);
	}
	return buf_try_alloc(core->config.pool, size);
}

struct chunk *chunk_new(struct node *node, const struct caller *caller, struct range range,
			const struct place *place, struct buf *buf)
{
	struct chunk *chunk = xmalloc(sizeof(*chunk));

	if (buf)
		trim_kept(node->core);
	*chunk = (struct chunk){ .references = 1,
				 .node = node,
				 .start = range.start,
				 .length = range.end - range.start,
				 .buf = buf,
				 .data = buf ? buf->data : NULL,
				 .place = *place,
				 .caller = *caller,
				 .client = node->core->client,
				 .version = SHEEN__VERSION__INIT };
	list_init(&chunk->views);
	list_init(&chunk->in_list);
	list_init(&chunk->in_queue);
	return chunk;
}

struct chunk *chunk_new_part(const struct chunk *like, const Sheen__Component *component,
			     uint32_t shard, struct range bytes, uint8_t *data)
{
	struct chunk *part = xmalloc(sizeof(*part));

	*part = (struct chunk){ .references = 1,
				.node = like->node,
				.state = like->state,
				.start = like->start,
				.length = bytes.end - bytes.start,
				.data = data,
				.lent = like->lent,
				.place = { .target = component->targets[shard],
					   .object = component->object,
					   .offset = bytes.start,
					   .shard = shard,
					   .must_exist =
						   component_shard_written(component, shard) },
				.target = target_get(like->node->core, component->targets[shard]),
				.caller = like->caller,
				.client = like->client,
				.version = like->version };
	list_init(&part->views);
	list_init(&part->in_list);
	list_init(&part->in_queue);
	return part;
}

void chunk_load(struct chunk *chunk)
{
	chunk->state = CHUNK_LOADING;
	if (chunk->place.protected) {
		collect_start(chunk);
		return;
	}
	chunk->target = target_get(chunk->node->core, chunk->place.target);
	transfer_queue(chunk);
}

void chunk_end_load(struct chunk *chunk, int err)
{
	struct core *core = chunk->node->core;

	if (err)
		chunk_hide(chunk);
	chunk->state = err ? CHUNK_FAILED : CHUNK_CLEAN;
	chunk->err = err ? -EIO : 0;
	if (!list_empty(&chunk->views))
		list_append(chunk->foraged_at ? &core->foraged_chunks : &core->clean_chunks,
			    &chunk->in_list);
	core->foraging -= chunk->foraged_at != 0;
	if (chunk->watcher)
		waitq_wake_all(chunk->watcher);
}

struct chunk *chunk_get(struct chunk *chunk)
{
	chunk->references++;
	return chunk;
}

void chunk_put(struct chunk *chunk)
{
	if (--chunk->references)
		return;
	job_release(chunk);
	buf_put(chunk->buf);
	free(chunk);
}

void chunk_cleanup(struct chunk **chunk)
{
	if (*chunk)
		chunk_put(*chunk);
}

static void add_view(struct chunk *chunk, struct range range)
{
	struct view *view = xmalloc(sizeof(*view));

	*view = (struct view){ .node.key = range.start,
			       .end = range.end,
			       .chunk = chunk_get(chunk) };
	list_append(&chunk->views, &view->in_chunk);
	tree_insert(&chunk->node->views, &view->node);
}

static void remove_view(struct view *view)
{
	struct chunk *chunk = view->chunk;

	tree_remove(&chunk->node->views, &view->node);
	list_remove(&view->in_chunk);
	if (chunk->state == CHUNK_CLEAN && list_empty(&chunk->views)) {
		list_remove(&chunk->in_list);
		chunk->node->core->kept_bytes -= chunk->kept ? chunk->buf->size : 0;
	}
	chunk_put(chunk);
	free(view);
}

void chunk_hide(struct chunk *chunk)
{
	SCOPED(chunk) struct chunk *kept = chunk_get(chunk);

	list_for_each(view, &kept->views, struct view, in_chunk)
		remove_view(view);
}

bool cache_is_small(const struct node *node)
{
	return node_size(node) <= SMALL_FILE;
}

void chunk_retire(struct chunk *chunk)
{
	if (!cache_is_small(chunk->node)) {
		chunk_hide(chunk);
	} else if (!list_empty(&chunk->views)) {
		list_remove(&chunk->in_list);
		list_append(&chunk->node->core->kept_chunks, &chunk->in_list);
		chunk->node->core->kept_bytes += chunk->kept ? 0 : chunk->buf->size;
		chunk->kept = true;
	}
}

void cache_retire(struct node *node)
{
	if (!cache_is_small(node)) {
		cache_drop(node, RANGE_ALL, false);
		return;
	}
	for (struct tree_node *at = tree_first(&node->views); at; at = tree_next(at)) {
		struct chunk *chunk = tree_item(at, struct view, node)->chunk;

		if (chunk->state == CHUNK_CLEAN)
			chunk_retire(chunk);
	}
}

struct view *cache_seek(struct node *node, uint64_t offset)
{
	struct view *view = tree_item(tree_floor(&node->views, offset, 0), struct view, node);

	if (view && view->end > offset)
		return view;
	return tree_item(view ? tree_next(&view->node) : tree_first(&node->views), struct view,
			 node);
}

/* It spares dirty chunks whose version has a counter above @newest. */
static void drop_views(struct node *node, struct range range, uint64_t newest)
{
	struct view *next = range.start < range.end ? cache_seek(node, range.start) : NULL;

	while (next && next->node.key < range.end) {
		struct view *view = next;

		next = tree_item(tree_next(&view->node), struct view, node);
		if (view->chunk->state == CHUNK_DIRTY && view->chunk->version.counter > newest)
			continue;
		if (view->end > range.end)
			add_view(view->chunk, (struct range){ range.end, view->end });
		if (view->node.key < range.start)
			view->end = range.start;
		else
			remove_view(view);
	}
}

void cache_drop(struct node *node, struct range range, bool dirty_too)
{
	drop_views(node, range, dirty_too ? UINT64_MAX : 0);
}

void cache_drop_under(const struct chunk *written)
{
	drop_views(written->node,
		   (struct range){ written->start, written->start + written->length },
		   written->version.counter);
}

void cache_show(struct chunk *chunk, struct range range)
{
	cache_drop(chunk->node, range, true);

	struct view *before = range.start ? cache_seek(chunk->node, range.start - 1) : NULL;

	if (before && before->chunk == chunk && before->end == range.start)
		before->end = range.end;
	else
		add_view(chunk, range);
}
