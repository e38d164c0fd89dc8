/*
 * The keys of the index. Numbers are big-endian, so an object's record comes just before its
 * windows, and a volume's objects are one range.
 *
 *	'g' group			GroupRecord
 *	'i' address			InlineRecord
 *	'o' id shard			ObjectRecord
 *	'o' id shard window		WindowRecord
 *	'p' client			PromiseRecord
 *	'r' address / 1024		ShareRecord
 *	's'				StoreRecord
 *	't' time id shard		GraveRecord
 */
#pragma once

#include <endian.h>

#include "common/kv.h"
#include "common/record.h"

struct object_id {
	uint64_t id;
	uint32_t shard;
};

struct index_key {
	uint8_t bytes[24];
	size_t size;
};

static inline struct index_key key_append(struct index_key key, uint64_t number, size_t width)
{
	uint64_t big = htobe64(number);

	memcpy(key.bytes + key.size, (uint8_t *)&big + sizeof(big) - width, width);
	key.size += width;
	return key;
}

static inline struct index_key key_tag(char tag)
{
	return (struct index_key){ .bytes = { tag }, .size = 1 };
}

static inline struct index_key key_of_store(void)
{
	return key_tag('s');
}

static inline struct index_key key_of_group(uint64_t group)
{
	return key_append(key_tag('g'), group, 8);
}

static inline struct index_key key_of_inline(uint64_t address)
{
	return key_append(key_tag('i'), address, 8);
}

static inline struct index_key key_of_object(struct object_id object)
{
	return key_append(key_append(key_tag('o'), object.id, 8), object.shard, 4);
}

static inline struct index_key key_of_window(struct object_id object, uint64_t window)
{
	return key_append(key_of_object(object), window, 8);
}

static inline struct index_key key_of_promise(uint64_t client)
{
	return key_append(key_tag('p'), client, 8);
}

static inline struct index_key key_of_shares(uint64_t stretch)
{
	return key_append(key_tag('r'), stretch, 8);
}

static inline struct index_key key_of_grave(uint64_t time, struct object_id object)
{
	struct index_key key = key_append(key_tag('t'), time, 8);

	return key_append(key_append(key, object.id, 8), object.shard, 4);
}

static inline struct slice key_slice(const struct index_key *key)
{
	return (struct slice){ key->bytes, key->size };
}

/* The eight-byte number at @position of a key that is long enough. */
static inline uint64_t key_number_at(struct slice key, size_t position)
{
	uint64_t big;

	memcpy(&big, (const uint8_t *)key.data + position, sizeof(big));
	return be64toh(big);
}

/* The object of a key that is at least as long as an object's. */
static inline struct object_id key_object(struct slice key)
{
	return (struct object_id){ key_number_at(key, 1), (uint32_t)key_number_at(key, 5) };
}

/* Sets the message pointer at @out, as record_unpack does. -ENOENT if absent. */
static inline MAY_WAIT int index_get(struct kv *kv, struct index_key key,
				     const ProtobufCMessageDescriptor *type, void *out)
{
	void *value = NULL;
	size_t size = 0;
	int err = kv_get(kv, key_slice(&key), &value, &size);

	if (err)
		return err;
	err = record_unpack(type, value, size, out);
	free(value);
	return err;
}

static inline void index_put(struct kv_batch *batch, struct index_key key, ProtobufCMessage *record)
{
	size_t size = 0;
	void *value = record_pack(record, &size);

	kv_batch_put(batch, key_slice(&key), (struct slice){ value, size });
	free(value);
}

static inline void index_delete(struct kv_batch *batch, struct index_key key)
{
	kv_batch_delete(batch, key_slice(&key));
}
