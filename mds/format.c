#include "mds/format.h"

#include <sys/stat.h>
#include <unistd.h>

#include "mds/inode.h"

static struct store_change put(const struct record_key *key, ProtobufCMessage *record)
{
	struct store_change change = { .key = record_key_slice(key) };

	change.value.data = record_pack(record, &change.value.size);
	return change;
}

int mds_format(const char *dir, struct error *error)
{
	struct store *store;
	int err = store_open_rocksdb(&store, dir, true, MIB, error);

	if (err)
		return err;

	Sheen__Superblock super = SHEEN__SUPERBLOCK__INIT;
	uint8_t name_key[16];

	random_bytes(name_key, sizeof(name_key));
	super.name_key = (ProtobufCBinaryData){ sizeof(name_key), name_key };
	super.next_id = INODE_ROOT + 1;
	super.inodes = 1;
	super.map = 1;
	super.next_target = 1;

	SCOPED(message)
	Sheen__Inode *root = change_new_record(INODE_ROOT, S_IFDIR | 0755, clock_wall());

	root->uid = geteuid();
	root->gid = getegid();
	root->nlink = 2;
	root->change = 1;

	struct record_key keys[] = { record_key(0, TAG_SUPERBLOCK),
				     record_key(INODE_ROOT, TAG_INODE) };
	struct store_change changes[] = { put(&keys[0], &super.base), put(&keys[1], &root->base) };

	err = store->batch(store, changes, ARRAY_SIZE(changes));
	store->close(store);
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		free((void *)changes[i].value.data);
	if (err)
		return error_set(error, err, "%s: cannot write the metadata store: %s", dir,
				 strerror(-err));
	return 0;
}
