/*
 * The keys of the metadata store. Each starts with an inode number and a tag; numbers are
 * big-endian. So a volume is one range of keys, and a directory's entries follow its inode.
 *
 *	ino 'i'                  Inode
 *	dir 'n' hash name        EntryRecord; the hash is the cookie of listings
 *	ino 'h' generation       Inode, as it was up to that generation
 *	dir 'o' hash name generation   EntryRecord, likewise
 *	ino 'd' generation       EntryRecord of the inode that keeps the bytes which it had
 *	v   'X' generation id    PastRecord for each of those three; v is a volume's first number
 *	0   'v' number           VolumeRecord
 *	0   'S'                  Superblock
 *	0   'V'                  ScrubRecord
 *	0   'D' ino target       DamageRecord
 *	0   'T' id               TargetRecord
 *	0   'C' client           ClientRecord
 *	0   'A' client number    AnswerRecord
 *	0   'W' client ino       MarkRecord: the client may have sent data that it has not committed
 *	0   'O' ino              MarkRecord: an orphan, which has no name but may be open
 *	0   'J' id               JobRecord
 *	0   'M' urgency ino      MendRecord: a file that is queued for mending
 *	0   'F' ino              MarkRecord: a file whose overlay is to be folded in
 *	0   'K' number           KeyRecord; that of number 0 holds the secret that signs tickets
 *	0   'P'                  PoolsRecord
 *	0   'R'                  Rules, of fair service
 *	0   'G'                  Params: the settings that the MDS keeps
 *	0   'L' number           AuditRecord, by that of its first event
 *	0   'Y'                  PolicyRecord; with the number 1, its PolicyProgress
 *	0   'Z' ino              MarkRecord: a file on which a rule of the policy is about to be due
 *	vol 'Q' account          AccountRecord; vol is number 0 of a volume
 *	dir 'u'                  TotalsRecord
 *	0   'U' dir serial       TotalsRecord: a change that has yet to be made
 */
#pragma once

#include <endian.h>

#include "common/kv.h"
#include "proto/inode.h"

enum record_tag {
	TAG_INODE = 'i',
	TAG_ENTRY = 'n',
	TAG_OLD_INODE = 'h',
	TAG_OLD_ENTRY = 'o',
	TAG_OLD_DATA = 'd',
	TAG_PAST = 'X',
	TAG_VOLUME = 'v',
	TAG_SCRUB = 'V',
	TAG_DAMAGE = 'D',
	TAG_SUPERBLOCK = 'S',
	TAG_TARGET = 'T',
	TAG_CLIENT = 'C',
	TAG_ANSWER = 'A',
	TAG_WRITER = 'W',
	TAG_ORPHAN = 'O',
	TAG_JOB = 'J',
	TAG_KEY = 'K',
	TAG_MEND = 'M',
	TAG_FOLD = 'F',
	TAG_POOLS = 'P',
	TAG_RULES = 'R',
	TAG_PARAMS = 'G',
	TAG_AUDIT = 'L',
	TAG_POLICY = 'Y',
	TAG_DUE = 'Z',
	TAG_ACCOUNT = 'Q',
	TAG_TOTALS = 'u',
	TAG_PENDING_TOTALS = 'U',
};

#define RECORD_KEY_PREFIX 9

struct record_key {
	size_t size;
	uint8_t bytes[RECORD_KEY_PREFIX + 8 + INODE_MAX_NAME + 8 + 1];
};

static inline void record_key_append(struct record_key *key, const void *data, size_t size)
{
	assert(key->size + size <= sizeof(key->bytes));
	memcpy(key->bytes + key->size, data, size);
	key->size += size;
}

static inline struct record_key record_key_with(struct record_key key, uint64_t number)
{
	number = htobe64(number);
	record_key_append(&key, &number, sizeof(number));
	return key;
}

static inline struct record_key record_key(uint64_t ino, int tag)
{
	struct record_key key = record_key_with((struct record_key){ 0 }, ino);

	key.bytes[key.size++] = (uint8_t)tag;
	return key;
}

/* Keys that belong to no inode, with one number or two. */
static inline struct record_key record_key_1(int tag, uint64_t a)
{
	return record_key_with(record_key(0, tag), a);
}

static inline struct record_key record_key_2(int tag, uint64_t a, uint64_t b)
{
	return record_key_with(record_key_1(tag, a), b);
}

/* The number at @place after the tag, or 0 if the key is too short. */
static inline uint64_t record_key_number(struct slice key, size_t place)
{
	uint64_t number = 0;
	size_t at = RECORD_KEY_PREFIX + place * sizeof(number);

	if (key.size >= at + sizeof(number))
		memcpy(&number, (const uint8_t *)key.data + at, sizeof(number));
	return be64toh(number);
}

static inline uint64_t record_key_ino(const struct record_key *key)
{
	uint64_t ino;

	memcpy(&ino, key->bytes, sizeof(ino));
	return be64toh(ino);
}

/* For a key that was read from the store. */
static inline int record_key_from(struct slice stored, struct record_key *key)
{
	if (stored.size < RECORD_KEY_PREFIX || stored.size >= sizeof(key->bytes))
		return -EIO;
	key->size = 0;
	record_key_append(key, stored.data, stored.size);
	return 0;
}

/* The least key that is greater. */
static inline int record_key_after(struct slice stored, struct record_key *key)
{
	int err = record_key_from(stored, key);

	if (!err)
		key->bytes[key->size++] = 0;
	return err;
}

static inline struct slice record_key_slice(const struct record_key *key)
{
	return (struct slice){ key->bytes, key->size };
}
