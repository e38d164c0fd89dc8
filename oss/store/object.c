#include "oss/store/object.h"

static int take_record(struct object *object, const Sheen__ObjectRecord *record)
{
	if (record->lost || record->end > OBJECT_MAX_SIZE || record->n_cuts > OBJECT_MAX_CUTS ||
	    record->copied > windows_below(OBJECT_MAX_SIZE))
		return -EUCLEAN;

	object->written = record->newest != NULL;
	object->newest = version_from(record->newest);
	object->destroyed = version_from(record->destroyed);
	object->end = record->end;
	object->source = record->source;
	object->copy_state = record->copy_state;
	object->copied = record->copied;
	object->blocks = record->blocks;
	object->stamp = record->stamp;
	object->floor = version_from(record->floor);
	if (record->n_cuts)
		object->cuts = xmalloc(record->n_cuts * sizeof(*object->cuts));
	for (size_t i = 0; i < record->n_cuts; i++) {
		const Sheen__CutMark *mark = record->cuts[i];

		object->cuts[object->cut_count++] =
			(struct cut){ { mark->offset, mark->end }, version_from(mark->version) };
	}
	return 0;
}

MAY_WAIT int object_load(struct object *object, struct kv *kv, struct object_id id)
{
	SCOPED(message) Sheen__ObjectRecord *record = NULL;

	*object = (struct object){ .id = id };
	int err = index_get(kv, key_of_object(id), &sheen__object_record__descriptor, &record);
	if (err)
		return err == -ENOENT ? 0 : err;
	return take_record(object, record);
}

MAY_WAIT int object_load_whole(struct object *object, struct kv *kv, struct object_id id)
{
	int err = object_load(object, kv, id);

	return err || object_is_whole(object) ? err : -EUCLEAN;
}

int object_unpack(struct object *object, struct object_id id, struct slice value)
{
	SCOPED(message) Sheen__ObjectRecord *record = NULL;
	int err = record_unpack(&sheen__object_record__descriptor, value.data, value.size, &record);

	*object = (struct object){ .id = id };
	return err ? err : take_record(object, record);
}

void object_save_lost(struct object_id id, struct kv_batch *batch)
{
	Sheen__ObjectRecord record = SHEEN__OBJECT_RECORD__INIT;

	record.lost = true;
	index_put(batch, key_of_object(id), &record.base);
}

void object_save(const struct object *object, struct kv_batch *batch)
{
	Sheen__ObjectRecord record = SHEEN__OBJECT_RECORD__INIT;
	Sheen__CutMark marks[OBJECT_MAX_CUTS], *cuts[OBJECT_MAX_CUTS];
	Sheen__Version newest, destroyed, floor, versions[OBJECT_MAX_CUTS];

	if (object->written)
		record.newest = version_to(&newest, object->newest);
	if (!version_is_zero(object->destroyed))
		record.destroyed = version_to(&destroyed, object->destroyed);
	if (!record.newest && !record.destroyed && !object->cut_count && !object->source) {
		index_delete(batch, key_of_object(object->id));
		return;
	}
	for (size_t i = 0; i < object->cut_count; i++) {
		sheen__cut_mark__init(&marks[i]);
		marks[i].offset = object->cuts[i].bytes.start;
		marks[i].end = object->cuts[i].bytes.end;
		marks[i].version = version_to(&versions[i], object->cuts[i].version);
		cuts[i] = &marks[i];
	}
	record.n_cuts = object->cut_count;
	record.cuts = cuts;
	if (!version_is_zero(object->floor))
		record.floor = version_to(&floor, object->floor);
	record.blocks = object->blocks;
	record.stamp = object->stamp;
	record.end = object->end;
	record.source = object->source;
	record.copy_state = object->copy_state;
	record.copied = object_is_being_copied(object) ? object->copied : 0;
	index_put(batch, key_of_object(object->id), &record.base);
}

void object_cleanup(struct object *object)
{
	free(object->cuts);
	*object = (struct object){ .id = object->id };
}

static bool cut_covers(struct cut a, struct cut b)
{
	return a.bytes.start <= b.bytes.start && a.bytes.end >= b.bytes.end &&
	       !version_older(a.version, b.version);
}

void object_add_cut(struct object *object, struct cut cut)
{
	size_t count = 0, place = 0;

	for (size_t i = 0; i < object->cut_count; i++)
		if (cut_covers(object->cuts[i], cut))
			return;
	for (size_t i = 0; i < object->cut_count; i++) {
		if (cut_covers(cut, object->cuts[i]))
			continue;
		place += version_older(object->cuts[i].version, cut.version);
		object->cuts[count++] = object->cuts[i];
	}
	object->cuts = xrealloc(object->cuts, (count + 1) * sizeof(cut));
	memmove(object->cuts + place + 1, object->cuts + place, (count - place) * sizeof(cut));
	object->cuts[place] = cut;
	object->cut_count = count + 1;
	if (count < OBJECT_MAX_CUTS)
		return;
	if (version_older(object->floor, object->cuts[0].version))
		object->floor = object->cuts[0].version;
	memmove(object->cuts, object->cuts + 1, --object->cut_count * sizeof(cut));
}

void object_accepts(const struct object *object, struct version version, struct range bytes,
		    struct ranges *accepted)
{
	if (!object_is_whole(object) || version_older(version, object->destroyed) ||
	    version_older(version, object->floor))
		return;
	ranges_add(accepted, bytes);
	for (size_t i = 0; i < object->cut_count; i++)
		if (version_older(version, object->cuts[i].version))
			ranges_remove(accepted, object->cuts[i].bytes);
}

void object_cut_window(const struct object *object, struct window *window, uint64_t number)
{
	if (!version_is_zero(object->destroyed))
		window_cut(window, RANGE_ALL, object->destroyed);
	for (size_t i = 0; i < object->cut_count; i++)
		window_cut(window, window_part(number, object->cuts[i].bytes),
			   object->cuts[i].version);
}
