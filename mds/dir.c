#include "mds/dir.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <sys/stat.h>

#include "common/log.h"
#include "mds/volume/history.h"
#include "mds/volume/view.h"

#define NAME_AT (RECORD_KEY_PREFIX + sizeof(uint64_t))

/* SipHash under a secret key, so that nobody can choose names whose cookies collide. */
static int hash_name(struct mds *mds, ProtobufCBinaryData name, uint64_t *hash)
{
	ProtobufCBinaryData key = mds->super->name_key;
	size_t size = sizeof(*hash);
	OSSL_PARAM parameters[] = { OSSL_PARAM_size_t(OSSL_MAC_PARAM_SIZE, &size), OSSL_PARAM_END };

	if (!EVP_MAC_init(mds->name_hash, key.data, key.len, parameters) ||
	    !EVP_MAC_update(mds->name_hash, name.data, name.len) ||
	    !EVP_MAC_final(mds->name_hash, (unsigned char *)hash, &size, sizeof(*hash)))
		return -EUCLEAN;
	*hash = max_u64(le64toh(*hash) >> 1, INODE_FIRST_COOKIE);
	return 0;
}

int dir_init(struct mds *mds)
{
	EVP_MAC *siphash = EVP_MAC_fetch(NULL, "SIPHASH", NULL);
	uint64_t hash;

	mds->name_hash = siphash ? EVP_MAC_CTX_new(siphash) : NULL;
	EVP_MAC_free(siphash);
	return mds->name_hash ? hash_name(mds, mds->super->name_key, &hash) : -ENOSYS;
}

void dir_free(struct mds *mds)
{
	EVP_MAC_CTX_free(mds->name_hash);
}

struct record_key dir_entry_key(struct mds *mds, uint64_t dir, ProtobufCBinaryData name)
{
	uint64_t hash;

	if (hash_name(mds, name, &hash))
		log_fatal("libcrypto cannot hash a name");

	struct record_key key = record_key_with(record_key(dir, TAG_ENTRY), hash);

	record_key_append(&key, name.data, name.len);
	return key;
}

MAY_WAIT int dir_read(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino,
		      uint32_t *type)
{
	SCOPED(message) Sheen__EntryRecord *entry = NULL;
	int err = change_check_name(name);

	if (!err && ino_is_read_only(dir))
		return view_read_entry(mds, dir, name, ino, type);
	if (name_is_shelf(dir, name)) {
		*ino = volume_shelf(volume_of(dir));
		*type = S_IFDIR;
		return 0;
	}
	if (!err)
		err = journal_get(&mds->journal, dir_entry_key(mds, dir, name),
				  &sheen__entry_record__descriptor, &entry);
	*ino = err ? 0 : entry->ino;
	*type = err ? 0 : entry->type;
	return err == -ENOENT ? 0 : err;
}

MAY_WAIT int dir_find(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino)
{
	uint32_t type;

	return dir_read(mds, dir, name, ino, &type);
}

/* Its place among the child's links, or their count. */
static size_t find_link(const Sheen__Inode *child, const Sheen__Link *link)
{
	size_t i = 0;

	for (; i < child->n_links; i++) {
		const Sheen__Link *own = child->links[i];

		if (own->parent == link->parent && own->name.len == link->name.len &&
		    (!own->name.len || !memcmp(own->name.data, link->name.data, own->name.len)))
			break;
	}
	return i;
}

bool dir_has_link(const Sheen__Inode *child, const Sheen__Link *link)
{
	return find_link(child, link) < child->n_links;
}

void dir_set_link(Sheen__Inode *child, const Sheen__Link *link, bool present)
{
	size_t place = find_link(child, link);

	if (present && place == child->n_links) {
		child->links = xrealloc(child->links, (child->n_links + 1) * sizeof(void *));
		child->links[child->n_links++] = message_copy(&link->base);
	} else if (!present && place < child->n_links) {
		message_free(child->links[place]);
		child->links[place] = child->links[--child->n_links];
	}
}

static Sheen__EntryRecord entry_of(const Sheen__Link *link, const struct inode *child)
{
	Sheen__EntryRecord entry = SHEEN__ENTRY_RECORD__INIT;

	entry.ino = child->node.key;
	entry.type = child->record->mode & S_IFMT;
	entry.generation = link->generation;
	return entry;
}

void dir_set_entry(struct mds *mds, const Sheen__Link *link, const struct inode *child)
{
	struct record_key key = dir_entry_key(mds, link->parent, link->name);

	if (child) {
		Sheen__EntryRecord entry = entry_of(link, child);

		journal_put(&mds->journal, key, &entry.base);
	} else {
		journal_delete(&mds->journal, key);
	}
}

/* For the link that the child has just got. */
static void make_entry(struct mds *mds, const struct inode *child)
{
	Sheen__Link *link = child->record->links[child->record->n_links - 1];

	link->generation = volume_generation(mds, link->parent);
	dir_set_entry(mds, link, child);
}

/* While the child still has the link, which knows how old the entry is. */
static void delete_entry(struct mds *mds, const Sheen__Link *link, const struct inode *child)
{
	struct record_key key = dir_entry_key(mds, link->parent, link->name);
	size_t place = find_link(child->record, link);
	Sheen__EntryRecord entry = entry_of(
		place < child->record->n_links ? child->record->links[place] : link, child);

	history_keep_entry(mds, key, &entry);
	journal_delete(&mds->journal, key);
}

void dir_add(struct mds *mds, struct inode *dir, ProtobufCBinaryData name, struct inode *child)
{
	change_add_name(dir->record, name, child->record);
	make_entry(mds, child);
	dir->name_changes++;
}

void dir_remove(struct mds *mds, struct inode *dir, ProtobufCBinaryData name, struct inode *child)
{
	Sheen__Link link = SHEEN__LINK__INIT;

	link.parent = dir->node.key;
	link.name = name;
	delete_entry(mds, &link, child);
	change_remove_name(dir->record, name, child->record);
	dir->name_changes++;
}

void dir_put_link(struct mds *mds, struct inode *child, const Sheen__Link *link)
{
	dir_set_link(child->record, link, true);
	make_entry(mds, child);
}

void dir_drop_link(struct mds *mds, struct inode *child, const Sheen__Link *link)
{
	delete_entry(mds, link, child);
	dir_set_link(child->record, link, false);
}

MAY_WAIT int dir_list(struct mds *mds, uint64_t dir, uint64_t cookie, size_t limit,
		      struct rows *rows)
{
	struct record_key from = record_key(dir, TAG_ENTRY);

	if (ino_is_read_only(dir))
		return view_list(mds, dir, cookie, limit, rows);
	from = record_key_with(from, min_u64(cookie, INT64_MAX) + 1);
	return journal_scan(&mds->journal, from, &sheen__entry_record__descriptor, limit, rows);
}

Sheen__DirectoryEntry dir_entry_of(const struct row *row)
{
	const Sheen__EntryRecord *record = row->record;
	Sheen__DirectoryEntry entry = SHEEN__DIRECTORY_ENTRY__INIT;
	size_t name_at = min_u64(NAME_AT, row->key.size);

	entry.name.data = (uint8_t *)row->key.data + name_at;
	entry.name.len = row->key.size - name_at;
	entry.ino = record->ino;
	entry.type = record->type;
	entry.cookie = record_key_number(row->key, 0);
	return entry;
}
