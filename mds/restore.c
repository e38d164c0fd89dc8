#include "mds/restore.h"

#include <sys/stat.h>

#include "common/record.h"
#include "mds/jobs.h"
#include "proto/volume.h"

static const char client_tags[] = { TAG_CLIENT, TAG_ANSWER, TAG_WRITER };

static struct slice slice_of(ProtobufCBinaryData bytes)
{
	return (struct slice){ bytes.data, bytes.len };
}

static bool take_key(struct restore *restore, struct slice key)
{
	struct record_key *last = &restore->last;

	if (key.size < RECORD_KEY_PREFIX || key.size > sizeof(last->bytes))
		return false;

	int order = memcmp(key.data, last->bytes, min_u64(key.size, last->size));

	if (order < 0 || (!order && key.size <= last->size))
		return false;
	last->size = 0;
	record_key_append(last, key.data, key.size);
	return true;
}

static struct slice packed(ProtobufCMessage *record)
{
	struct slice value;

	value.data = record_pack(record, &value.size);
	return value;
}

/* An orphan's objects pass to a snapshot only when it is destroyed. */
static bool may_be_in_snapshot(const Sheen__Inode *inode)
{
	return inode->kept ? inode_serves_snapshots(inode)
			   : inode->data_version && inode->gone_since > inode->data_since;
}

/* One that was damaged when the backup was made stays so, for fsck to name. */
static int convert_inode(struct restore *restore, struct slice value, struct slice *out)
{
	SCOPED(message) Sheen__Inode *inode = NULL;
	int err = record_unpack(&sheen__inode__descriptor, value.data, value.size, &inode);

	if (err == -EPROTONOSUPPORT)
		return err;
	if (!err && !inode->nlink && !may_be_in_snapshot(inode))
		return 0;
	restore->inodes++;
	if (err || !inode_is_sound(inode)) {
		*out = (struct slice){ xmemdup(value.data, value.size), value.size };
		return 0;
	}
	restore->lost_files += inode->ruined;
	inode->restored = S_ISREG(inode->mode);
	/* Clients' disk caches go by it, and may have seen higher ones since the backup. */
	if (inode->data_version)
		inode->data_version = max_u64(inode->data_version + 1, clock_wall());
	*out = packed(&inode->base);
	return 0;
}

/* The objects that such a job would destroy may have become the file's only ones. */
static bool is_dormant(struct slice value)
{
	SCOPED(message) Sheen__JobRecord *job = NULL;

	return !record_unpack(&sheen__job_record__descriptor, value.data, value.size, &job) &&
	       jobs_is_dormant(job);
}

/* Sets *out to a new value, unless the record is left out. */
static int convert(struct restore *restore, const Sheen__BackupRecord *record, struct slice *out)
{
	struct slice key = slice_of(record->key), value = slice_of(record->value);
	uint64_t ino;

	if (!take_key(restore, key) || !value.size)
		return -EUCLEAN;
	memcpy(&ino, key.data, sizeof(ino));
	ino = be64toh(ino);

	int tag = record->key.data[sizeof(ino)];

	if (!ino && memchr(client_tags, tag, sizeof(client_tags)))
		return 0;
	if (!ino && tag == TAG_JOB && is_dormant(value))
		return 0;
	if (!ino && tag == TAG_SUPERBLOCK)
		return key.size != RECORD_KEY_PREFIX
			       ? -EUCLEAN
			       : record_unpack(&sheen__superblock__descriptor, value.data,
					       value.size, &restore->super);
	if (ino && tag == TAG_INODE) {
		restore->has_root |= ino == INODE_ROOT;
		return convert_inode(restore, value, out);
	}
	*out = (struct slice){ xmemdup(value.data, value.size), value.size };
	return 0;
}

static int convert_superblock(struct restore *restore, struct slice *out)
{
	if (!restore->super || !restore->has_root)
		return -EUCLEAN;
	restore->super->inodes = restore->inodes;
	restore->super->lost_files = restore->lost_files;
	restore->super->just_restored = restore->super->volumes_unsure = true;
	/* Whoever follows the audit log has seen higher numbers. */
	restore->super->audit_next = max_u64(restore->super->audit_next, clock_wall() / 1000);
	*out = packed(&restore->super->base);
	return 0;
}

MAY_WAIT int restore_page(struct restore *restore, const Sheen__BackupPage *page)
{
	SCOPED(heap) struct store_change *changes = xcalloc(page->n_records + 1, sizeof(*changes));
	struct record_key super_key = record_key(0, TAG_SUPERBLOCK);
	size_t count = 0;
	int err = 0;

	for (size_t i = 0; !err && i < page->n_records; i++) {
		changes[count].key = slice_of(page->records[i]->key);
		err = convert(restore, page->records[i], &changes[count].value);
		count += changes[count].value.data != NULL;
	}
	if (!err && page->last) {
		changes[count].key = record_key_slice(&super_key);
		err = convert_superblock(restore, &changes[count++].value);
	}
	if (!err && restore->store)
		err = restore->store->batch(restore->store, changes, count);
	for (size_t i = 0; i < count; i++)
		free((void *)changes[i].value.data);
	return err;
}

void restore_cleanup(struct restore *restore)
{
	message_free(restore->super);
}
