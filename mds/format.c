#include "mds/format.h"

#include <sys/stat.h>
#include <unistd.h>

#include "mds/inode.h"
#include "mds/keyring.h"

static struct store_change put(const struct record_key *key, ProtobufCMessage *record)
{
	struct store_change change = { .key = record_key_slice(key) };

	change.value.data = record_pack(record, &change.value.size);
	return change;
}

/* Writes the changes, frees their values and closes the store. */
static int finish(struct store *store, const char *dir, struct store_change *changes, size_t count,
		  struct error *error)
{
	int err = store->batch(store, changes, count);

	if (!err)
		err = store_set_state(store, STORE_LIVE);
	store->close(store);
	for (size_t i = 0; i < count; i++)
		free((void *)changes[i].value.data);
	if (err)
		return error_set(error, err, "%s: cannot write the metadata store: %s", dir,
				 strerror(-err));
	return 0;
}

/* Sets @place, to which the change points. */
static struct store_change put_key(struct record_key *place, const struct key *key,
				   const char *name)
{
	Sheen__Rights rights = SHEEN__RIGHTS__INIT;

	rights.role = KEY_ADMIN;

	SCOPED(message) Sheen__KeyRecord *record = keyring_new_record(key, &rights, name);

	*place = record_key_1(TAG_KEY, key_number(key->id));
	return put(place, &record->base);
}

int mds_add_admin_key(const char *dir, const Sheen__TargetLabel *label, const struct key *key,
		      const char *name, struct error *error)
{
	struct store *store;
	struct record_key place;
	struct store_place where = store_place_of(dir, label);
	int err = store_take(&store, &where, error);

	if (err)
		return err;

	struct store_change change = put_key(&place, key, name);

	return finish(store, dir, &change, 1, error);
}

int mds_format(const char *dir, const Sheen__TargetLabel *label, const struct key *key,
	       bool replace, struct error *error)
{
	struct store *store;
	struct store_place where = store_place_of(dir, label);
	int err = store_create(&store, &where, replace, error);

	if (err)
		return err;

	Sheen__Superblock super = SHEEN__SUPERBLOCK__INIT;
	uint8_t name_key[16];

	random_bytes(name_key, sizeof(name_key));
	super.name_key = (ProtobufCBinaryData){ sizeof(name_key), name_key };
	super.next_id = VOLUME_SHELF_INO + 1;
	super.inodes = 1;
	super.map = 1;
	super.next_target = 1;

	SCOPED(message)
	Sheen__Inode *root = change_new_record(INODE_ROOT, S_IFDIR | 0755, clock_wall());

	root->uid = geteuid();
	root->gid = getegid();
	root->nlink = 2;
	root->change = 1;

	struct key issuer = { .id = { KEYRING_ISSUER } };

	random_bytes(issuer.secret, sizeof(issuer.secret));

	struct record_key keys[4] = { record_key(0, TAG_SUPERBLOCK),
				      record_key(INODE_ROOT, TAG_INODE) };
	struct store_change changes[] = { put(&keys[0], &super.base), put(&keys[1], &root->base),
					  put_key(&keys[2], &issuer, ""),
					  put_key(&keys[3], key, "mkfs") };

	return finish(store, dir, changes, ARRAY_SIZE(changes), error);
}
