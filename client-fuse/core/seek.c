/* Finding data and holes. The OSTs know where they are, once every client has sent its writes. */
#include "client-fuse/core/extents.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/trouble.h"
#include "common/log.h"
#include "common/stripe.h"

#define OBJECTS_AT_ONCE 32
/* A hole is sought in ever longer stretches, so that no OST scans far past the nearest. */
#define FIRST_STRETCH (16 * MIB)

/* A search of a stretch that lies in one component. */
struct search {
	struct core_file *file;
	uint64_t client;
	bool hole;
	struct striping striping;
	struct range range; /* its end moves down to the first that is found */
};

struct shard_search {
	struct search *search;
	uint32_t stripe;
};

/* The record may be replaced at any wait, but under a pin a component keeps its objects. */
static const Sheen__Component *component_of(struct search *search)
{
	return layout_component_at(search->file->node->record->layout, search->range.start,
				   &search->striping.start);
}

static MAY_WAIT int ask_shard(struct search *search, uint32_t shard, Sheen__Seek *request,
			      struct lnet_call *call)
{
	const Sheen__Component *component = component_of(search);
	struct target *target = target_get(search->file->node->core, component->targets[shard]);
	Sheen__Address address = target_address(target);
	bool must_exist = component_shard_written(component, shard);

	request->object->id = component->object;
	request->object->shard = shard;
	request->address = &address;

	int err = (component_is_protected(component) ? target_call_briefly
						     : target_call)(target, call, search->client);

	request->address = NULL;
	if (err || !must_exist || !((Sheen__SeekReply *)call->reply)->missing)
		return err;
	message_free(call->reply);
	return error_set(&call->error, -EIO, "its object is missing");
}

/* Gives -EHOSTDOWN if a copy that is away may answer later. */
static MAY_WAIT int ask_copies(const struct shard_search *part, Sheen__Seek *request,
			       struct lnet_call *call)
{
	struct search *search = part->search;
	int err = error_set(&call->error, -EIO, "no copy is left");
	bool away = false;

	/* After an eviction the record may be an older one, from a backup. */
	for (uint32_t copy = 0; err && search->client == search->file->node->core->client; copy++) {
		const Sheen__Component *component = component_of(search);
		uint32_t shard = copy * search->striping.count + part->stripe;

		if (copy >= component_copies(component) || shard >= component->n_targets)
			break;
		if (shard_is_current(component, shard))
			err = ask_shard(search, shard, request, call);
		away |= err == -EHOSTDOWN;
	}
	return err && away ? -EHOSTDOWN : err;
}

static MAY_WAIT int ask(const struct shard_search *part, Sheen__Seek *request, bool *found)
{
	struct search *search = part->search;
	struct lnet_call call = { .opcode = OP_SEEK, .request = &request->base };
	struct persistence persistence = { 0 };
	int err;

	do
		err = ask_copies(part, request, &call);
	while (err && component_is_protected(component_of(search)) &&
	       trouble_persist(&persistence, search->file->node, search->client, err));

	SCOPED(message) Sheen__SeekReply *reply = err ? NULL : call.reply;

	if (!err && (reply->offset < request->offset + !reply->found ||
		     reply->offset > request->end - reply->found))
		err = error_set(&call.error, -EPROTO, "the answer is malformed");
	if (err) {
		log_error("cannot seek in inode %" PRIu64 ": %s", search->file->node->node.key,
			  call.error.text);
		return -EIO;
	}
	request->offset = reply->offset;
	*found = reply->found;
	return 0;
}

static MAY_WAIT int search_shard(void *arg)
{
	SCOPED(heap) struct shard_search *part = arg;
	struct search *search = part->search;
	const struct striping *striping = &search->striping;

	CORE_ENTER(search->file->node->core);

	Sheen__Context context = core_context(search->file->node->core, &search->file->caller);
	Sheen__ObjectId object = SHEEN__OBJECT_ID__INIT;
	Sheen__Seek request = SHEEN__SEEK__INIT;

	request.context = &context;
	request.object = &object;
	request.hole = search->hole;
	request.offset = stripe_object_size(striping, part->stripe, search->range.start);
	for (bool found = false; !found;) {
		request.end = stripe_object_size(striping, part->stripe, search->range.end);
		if (request.offset >= request.end)
			return 0;

		int err = ask(part, &request, &found);

		if (err)
			return err;
	}
	search->range.end = min_u64(search->range.end,
				    stripe_file_offset(striping, part->stripe, request.offset));
	return 0;
}

static MAY_WAIT int search_component(struct search *search)
{
	const Sheen__Component *component = component_of(search);
	struct group group;

	if (!component_has_objects(component)) {
		if (search->hole)
			search->range.end = search->range.start;
		return 0;
	}
	search->striping = component_striping(component, search->striping.start);

	uint32_t first = stripe_locate(&search->striping, search->range.start).shard;

	group_init(&group, OBJECTS_AT_ONCE);
	for (uint32_t i = 0; i < search->striping.count; i++) {
		struct shard_search part = { search, (first + i) % search->striping.count };
		group_spawn(&group, search_shard, xmemdup(&part, sizeof(part)));
	}
	return group_join(&group);
}

/* Moves the start of @range to the first that is found, or else to its end. */
static MAY_WAIT int search_range(struct core_file *file, struct range *range, bool hole)
{
	struct search search = { .file = file, .client = file->node->core->client, .hole = hole };
	uint64_t began = range->start;

	while (range->start < range->end) {
		struct ranges coded = inode_coded(file->node->record);
		size_t next = ranges_seek(&coded, range->start);
		struct range data = next < coded.count ? coded.at[next]
						       : (struct range){ RANGE_END, RANGE_END };

		/* All that is coded counts as data. */
		if (data.start <= range->start && !hole)
			return 0;
		if (data.start <= range->start) {
			range->start = min_u64(data.end, range->end);
			continue;
		}
		search.range.start = range->start;

		uint64_t end = min_u64(min_u64(range->end, data.start), component_of(&search)->end);

		if (hole)
			end = min_u64(end,
				      range->start + max_u64(range->start - began, FIRST_STRETCH));
		search.range.end = end;

		int err = search_component(&search);

		range->start = search.range.end;
		if (err || range->start < end)
			return err;
	}
	return 0;
}

MAY_WAIT int file_skip_data(struct core_file *file, struct range *range)
{
	flush_node(file->node);
	return search_range(file, range, true);
}

static MAY_WAIT int seek_pinned(struct core_file *file, uint64_t *offset, bool hole)
{
	struct node *node = file->node;
	struct attributes attributes;

	flush_node(node);

	int err = node_getattr(node, &file->caller, &attributes);

	if (err)
		return err;

	struct range range = { *offset, attributes.stat.st_size };

	if (range.start >= range.end)
		return -ENXIO;
	/* A file with as many blocks as its size needs has no hole, and lost data is none. */
	if ((usage_stored(node) < range.end || node->record->n_coded) && !node->record->n_gone)
		err = search_range(file, &range, hole);
	else if (hole)
		range.start = range.end;
	*offset = range.start;
	return err || hole || range.start < range.end ? err : -ENXIO;
}

MAY_WAIT int core_seek(struct core_file *file, uint64_t *offset, bool hole)
{
	if (*offset >= STRIPE_MAX_FILE_SIZE)
		return -ENXIO;

	CORE_ENTER(file->node->core);
	for (uint64_t start = *offset;; *offset = start) {
		SCOPED(pin) struct pin pin = { 0 };
		int err = lease_pin(&pin, file->node, &file->caller,
				    (struct range){ start, RANGE_END }, false);

		if (err)
			return err;
		err = seek_pinned(file, offset, hole);
		if (lease_pin_holds(&pin))
			return err;
	}
}
