/* What fsck and scrub ask of a store: which objects it has, and whether they can be read. */
#include "oss/store/audit.h"
#include "oss/store/gone.h"
#include "proto/ops.h"

#define PAGE_OBJECTS 1024
#define PAGE_KEYS 16384
#define VERIFY_CHUNK MIB
#define VERIFY_MAX_BUDGET (256 * MIB)

struct states {
	size_t count;
	struct state {
		Sheen__ObjectState message;
		Sheen__ObjectId id;
	} at[PAGE_OBJECTS];
	Sheen__ObjectState *listed[PAGE_OBJECTS];
};

_Static_assert(OPS_MAX_PIECES <= PAGE_OBJECTS, "a reply has room for every place");

static Sheen__ObjectState *add_state(struct states *states, const struct object *object)
{
	struct state *state = &states->at[states->count];

	*state = (struct state){ SHEEN__OBJECT_STATE__INIT, SHEEN__OBJECT_ID__INIT };
	state->id.id = object->id.id;
	state->id.shard = object->id.shard;
	state->message.object = &state->id;
	state->message.exists = object_exists(object);
	state->message.blocks = object->blocks;
	state->message.stamp = object->stamp;
	return states->listed[states->count++] = &state->message;
}

static int check_places(const struct store *store, Sheen__ObjectPlace *const *places, size_t count,
			struct error *error)
{
	if (count > OPS_MAX_PIECES)
		return error_set(error, -EINVAL, "a call names more than %d objects",
				 OPS_MAX_PIECES);
	for (size_t i = 0; i < count; i++)
		if (!places[i]->object || places[i]->offset > OBJECT_MAX_SIZE)
			return error_set(error, -EINVAL, "object %zu of a call is malformed", i);
	return store_check(store, error);
}

struct data_end {
	const struct store *store;
	const struct object *object;
	uint64_t end;
};

static int note_data_end(void *arg, struct slice key, struct slice value)
{
	SCOPED(window) struct window window = { 0 };
	struct data_end *found = arg;

	if (found->store->interrupted)
		return -ECANCELED;
	if (key.size != key_of_window(found->object->id, 0).size || window_unpack(&window, value))
		return -EUCLEAN;

	uint64_t number = key_number_at(key, key.size - sizeof(number));

	object_cut_window(found->object, &window, number);
	if (window.count)
		found->end = number * WINDOW_SIZE + window.extents[window.count - 1].live.end;
	return 0;
}

static MAY_WAIT int describe(struct store *store, const Sheen__ObjectPlace *place,
			     struct states *states)
{
	SCOPED(object) struct object object = { 0 };
	struct data_end found = { store, &object, 0 };
	int err = object_load_whole(&object, store->kv, object_id_from(place->object));
	Sheen__ObjectState *state = add_state(states, &object);

	/* The record's own end is only a bound. */
	if (!err && state->exists && object.end > place->offset) {
		struct index_key from = key_of_window(object.id, place->offset / WINDOW_SIZE);
		struct index_key to = key_of_window(object.id, windows_below(object.end));

		err = kv_scan(store->kv, key_slice(&from), key_slice(&to), note_data_end, &found);
	}
	if (!err && state->exists && place->since)
		err = gone_describe(store, &object, place, state);
	state->damaged = err != 0;
	state->offset = found.end > place->offset ? found.end : 0;
	return err == -ECANCELED ? err : 0;
}

struct page {
	struct states *states;
	size_t keys;
	struct object_id next;
	bool more;
};

static int note_object(void *arg, struct slice key, struct slice value)
{
	SCOPED(object) struct object object = { 0 };
	struct page *page = arg;
	size_t object_size = key_of_object(object.id).size;

	if (key.size < object_size)
		return -EUCLEAN;
	page->next = key_object(key);
	page->more = ++page->keys == PAGE_KEYS || page->states->count == PAGE_OBJECTS;
	if (key.size > object_size) {
		/* A window: its object is listed, and the next page starts after it. */
		page->next.id += !++page->next.shard;
		return page->more;
	}
	if (!page->more && !object_unpack(&object, page->next, value) && object_exists(&object))
		add_state(page->states, &object);
	return page->more;
}

MAY_WAIT int store_list(struct store *store, const Sheen__ListObjects *in,
			Sheen__ListObjectsReply **reply, struct error *error)
{
	SCOPED(heap) struct states *states = xcalloc(1, sizeof(*states));
	Sheen__ListObjectsReply out = SHEEN__LIST_OBJECTS_REPLY__INIT;
	Sheen__ObjectId next = SHEEN__OBJECT_ID__INIT;
	Sheen__Audit audit = SHEEN__AUDIT__INIT;
	int err = check_places(store, in->places, in->n_places, error);

	if (err)
		return err;
	if (in->audit) {
		out.audit = &audit;
		err = audit_run(store, in->repair, &audit, error);
	} else if (in->from) {
		struct index_key from = key_of_object(object_id_from(in->from)), to = key_tag('p');
		struct page page = { .states = states };

		if (kv_scan(store->kv, key_slice(&from), key_slice(&to), note_object, &page))
			return error_set(error, -EIO,
					 "the target cannot read its index; see its log");
		next.id = page.next.id;
		next.shard = page.next.shard;
		out.next = page.more ? &next : NULL;
	} else {
		for (size_t i = 0; i < in->n_places && !err; i++)
			err = describe(store, in->places[i], states);
	}
	out.objects = states->listed;
	out.n_objects = states->count;
	if (!err)
		*reply = message_copy(&out.base);
	for (size_t i = 0; i < states->count; i++)
		free(states->listed[i]->gone);
	return err;
}

struct verifying {
	struct store *store;
	uint8_t *buffer;
	uint64_t chunk, spent, bytes;
	struct error *error;
};

/* Reads as a client would, so that exactly what it could not read counts as damage. */
static MAY_WAIT int try_read(struct verifying *verifying, Sheen__ObjectState *state,
			     uint64_t length)
{
	Sheen__ReadPiece piece = SHEEN__READ_PIECE__INIT, *pieces[] = { &piece };
	Sheen__ReadReply reply;

	piece.object = state->object;
	piece.offset = state->offset;
	piece.length = length;

	int err = store_read(verifying->store, pieces, 1, verifying->buffer, &reply,
			     verifying->error);

	if (err)
		return err;
	state->damaged = reply.results[0]->damaged;
	if (!state->damaged)
		state->offset += length;
	store_reply_cleanup(&reply);
	return 0;
}

/* Moves the state's offset over the next hole and the data after it, or up to damage. */
static MAY_WAIT int verify_chunk(struct verifying *verifying, Sheen__ObjectState *state,
				 uint64_t end)
{
	Sheen__SeekReply data = SHEEN__SEEK_REPLY__INIT;
	Sheen__Seek seek = SHEEN__SEEK__INIT;

	seek.object = state->object;
	seek.offset = state->offset;
	seek.end = end;
	state->damaged = store_seek(verifying->store, &seek, &data, NULL) != 0;
	if (state->damaged)
		return store_check(verifying->store, verifying->error);
	state->offset = data.offset;
	if (!data.found)
		return 0;

	end = min_u64(end, state->offset + verifying->chunk);
	verifying->bytes += end - state->offset;
	verifying->spent += end - state->offset;

	int err = try_read(verifying, state, end - state->offset);

	if (err || !state->damaged)
		return err;
	do
		err = try_read(verifying, state, min_u64(STORE_BLOCK, end - state->offset));
	while (!err && !state->damaged && state->offset < end);
	return err;
}

MAY_WAIT int store_verify(struct store *store, const Sheen__Verify *in, Sheen__VerifyReply **reply,
			  struct error *error)
{
	SCOPED(heap) struct states *states = xcalloc(1, sizeof(*states));
	SCOPED(heap) uint8_t *buffer = disk_buffer(VERIFY_CHUNK / STORE_BLOCK);
	struct verifying verifying = { .store = store, .buffer = buffer, .error = error };
	Sheen__VerifyReply out = SHEEN__VERIFY_REPLY__INIT;
	uint64_t budget = min_u64(max_u64(in->budget, 1), VERIFY_MAX_BUDGET);
	int err = check_places(store, in->places, in->n_places, error);

	verifying.chunk = min_u64(VERIFY_CHUNK, round_up(budget, STORE_BLOCK));
	for (size_t i = 0; i < in->n_places && verifying.spent < budget && !err; i++) {
		SCOPED(object) struct object object = { 0 };
		bool damaged = object_load_whole(&object, store->kv,
						 object_id_from(in->places[i]->object));
		Sheen__ObjectState *state = add_state(states, &object);

		state->damaged = damaged;
		state->offset = round_down(in->places[i]->offset, STORE_BLOCK);
		while (!err) {
			state->more =
				state->exists && !state->damaged && state->offset < object.end;
			if (!state->more || verifying.spent >= budget)
				break;
			verifying.spent += STORE_BLOCK;
			err = store->interrupted ? -ECANCELED
						 : verify_chunk(&verifying, state, object.end);
		}
	}
	out.objects = states->listed;
	out.n_objects = states->count;
	out.bytes = verifying.bytes;
	if (!err)
		*reply = message_copy(&out.base);
	return err;
}
