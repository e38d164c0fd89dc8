/* What the index knows of an object as a whole: whether it exists, and its tombstones. */
#pragma once

#include "oss/store/window.h"

/* Past this many cuts the oldest is forgotten, and its version becomes the floor. */
#define OBJECT_MAX_CUTS 32
#define OBJECT_MAX_SIZE ((uint64_t)INT64_MAX)

struct cut {
	struct range bytes;
	struct version version;
};

struct object {
	struct object_id id;
	bool written;
	struct version newest, destroyed;
	uint64_t end;		/* no extent lies past it */
	uint64_t blocks, stamp; /* as in ObjectUsage */
	struct version floor;	/* older writes are refused everywhere */
	struct cut *cuts;	/* oldest first; none covers another */
	size_t cut_count;
	uint64_t source, copied; /* as in ObjectRecord */
	Sheen__CopyState copy_state;
};

static inline struct object_id object_id_from(const Sheen__ObjectId *message)
{
	return (struct object_id){ message->id, message->shard };
}

static inline bool object_exists(const struct object *object)
{
	return object->written && !version_older(object->newest, object->destroyed);
}

static inline bool object_is_whole(const struct object *object)
{
	return object->copy_state == SHEEN__COPY_STATE__COPY_WHOLE;
}

static inline bool object_is_being_copied(const struct object *object)
{
	return object->copy_state == SHEEN__COPY_STATE__COPY_RUNNING;
}

static inline struct object_id object_source(const struct object *object)
{
	return (struct object_id){ object->source, object->id.shard };
}

/* An object with no record comes back blank. Needs object_cleanup, even if it fails. */
MAY_WAIT int object_load(struct object *object, struct kv *kv, struct object_id id);
/* For whoever reads its windows: a copy that is not whole is loaded, but gives -EUCLEAN. */
MAY_WAIT int object_load_whole(struct object *object, struct kv *kv, struct object_id id);
/* As object_load, from a record that a scan has met. */
int object_unpack(struct object *object, struct object_id id, struct slice value);
/* Replaces a damaged record with one that loads as damaged for good. */
void object_save_lost(struct object_id id, struct kv_batch *batch);
/* A blank object loses its record. */
void object_save(const struct object *object, struct kv_batch *batch);
/* Leaves the object blank. */
void object_cleanup(struct object *object);

void object_add_cut(struct object *object, struct cut cut);
/* Adds to @accepted, which is empty, those of @bytes that a write of @version may change. */
void object_accepts(const struct object *object, struct version version, struct range bytes,
		    struct ranges *accepted);
/* Removes from window @number what the tombstones cover. */
void object_cut_window(const struct object *object, struct window *window, uint64_t number);
