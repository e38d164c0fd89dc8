#include "mds/txn.h"

#include <sys/stat.h>

#include "mds/dir.h"
#include "mds/placement.h"
#include "mds/room.h"

struct txn txn_begin(struct lnet_request *request, const Sheen__Context *context)
{
	return (struct txn){ .mds = request->owner,
			     .request = request,
			     .context = context,
			     .directory = SHEEN__GRANT__INIT,
			     .grant = SHEEN__GRANT__INIT,
			     .pending_mtime = SHEEN__TIME__INIT };
}

uint64_t txn_time(const struct txn *txn)
{
	return txn->entry ? txn->entry->time : clock_wall();
}

void txn_await_journal(struct txn *txn)
{
	txn->position = journal_position(&txn->mds->journal);
}

static void add_pin(struct txn *txn, struct inode *inode)
{
	assert(txn->pin_count < TXN_MAX_PINS);
	txn->pins[txn->pin_count++] = inode;
}

MAY_WAIT int txn_pin(struct txn *txn, uint64_t ino, struct inode **out)
{
	int err = txn->entry ? 0 : lease_disown(txn->mds, ino, txn->session);

	if (!err)
		err = inode_get(txn->mds, ino, out);
	if (!err && (*out)->record->kept) {
		inode_put(txn->mds, *out);
		err = -ESTALE;
	}
	if (err)
		txn_await_journal(txn);
	else
		add_pin(txn, *out);
	return err;
}

MAY_WAIT int txn_pin_directory(struct txn *txn, uint64_t ino, struct inode **out)
{
	int err = txn_pin(txn, ino, out);

	if (err)
		return err == -ESTALE ? -ENOENT : err;
	if (!S_ISDIR((*out)->record->mode))
		return -ENOTDIR;
	return (*out)->record->nlink ? 0 : -ENOENT;
}

MAY_WAIT int txn_pin_child(struct txn *txn, uint64_t dir, ProtobufCBinaryData name,
			   struct inode **child)
{
	uint64_t ino, gone = 0;
	int err;

	/* With no claim, the file may be replaced and destroyed between the two reads. */
	do {
		*child = NULL;
		err = dir_find(txn->mds, dir, name, &ino);
		if (err || !ino)
			return err;
		if (ino == gone)
			return -EIO;
		gone = ino;
		err = txn_pin(txn, ino, child);
	} while (err == -ESTALE);
	return err;
}

MAY_WAIT int txn_pin_path(struct txn *txn, uint64_t dir, ProtobufCBinaryData path,
			  struct inode **out)
{
	for (size_t at = 0; at < path.len; at++) {
		ProtobufCBinaryData name = { 0, path.data + at };

		for (; at < path.len && path.data[at] != '/'; at++)
			name.len++;
		if (!name.len)
			continue;

		int err = lease_disown(txn->mds, dir, NULL);

		if (!err)
			err = dir_find(txn->mds, dir, name, &dir);
		if (err || !dir)
			return err ? err : -ENOENT;
	}
	return txn_pin_directory(txn, dir, out);
}

struct inode *txn_create_inode(struct txn *txn, uint32_t volume, uint32_t mode)
{
	struct inode *inode =
		txn->entry ? inode_create(txn->mds, txn->entry->new_ino, mode, txn_time(txn))
			   : inode_create_in(txn->mds, volume, mode, txn_time(txn));

	add_pin(txn, inode);
	return inode;
}

static void drop_holds(struct txn *txn)
{
	while (txn->claim_count)
		(txn->entry ? lease_put : lease_unclaim)(txn->mds, txn->claims[--txn->claim_count]);
	while (txn->pin_count) {
		struct inode *inode = txn->pins[--txn->pin_count];

		txn->position = max_u64(txn->position, inode->position);
		inode_put(txn->mds, inode);
	}
}

void txn_release(struct txn *txn)
{
	drop_holds(txn);
	if (txn->moving_directory)
		mutex_unlock(&txn->mds->moving_directory);
	txn->moving_directory = false;
}

MAY_WAIT void txn_freeze_ancestry(struct txn *txn)
{
	mutex_lock(&txn->mds->moving_directory);
	txn->moving_directory = true;
}

int txn_check(const struct txn *txn)
{
	if (txn->mds->stopping)
		return -ECANCELED;
	return txn->session->ended ? -ESHUTDOWN : 0;
}

MAY_WAIT int txn_claim_lease(struct txn *txn, uint64_t ino, struct lease **out)
{
	if (ino_is_read_only(ino))
		return -EROFS;

	int err = txn->entry ? 0 : lease_disown(txn->mds, ino, NULL);

	if (err)
		return err;

	struct lease *lease = txn->entry ? lease_get(txn->mds, ino) : lease_claim(txn->mds, ino);

	assert(txn->claim_count < TXN_MAX_CLAIMS);
	*out = txn->claims[txn->claim_count++] = lease;
	return txn->entry && (!lease->owner || lease->owner->session != txn->session) ? -ENOLCK : 0;
}

MAY_WAIT int txn_claim(struct txn *txn, uint64_t ino, struct lease **lease, struct inode **inode)
{
	int err = txn_claim_lease(txn, ino, lease);

	return err ? err : txn_pin(txn, ino, inode);
}

/* Recalls the attributes of @ino, and those of the names that lie in it. */
static MAY_WAIT int claim_for_names(struct txn *txn, uint64_t ino, const struct name *names,
				    size_t count, bool only_adding)
{
	ProtobufCBinaryData within[2];
	size_t found = 0;
	struct lease *lease;
	int err = txn_claim_lease(txn, ino, &lease);

	assert(count <= ARRAY_SIZE(within));
	for (size_t i = 0; i < count; i++)
		if (names[i].parent == ino)
			within[found++] = names[i].text;
	return err ? err
		   : lease_recall_for(txn->mds, lease, txn->session,
				      (struct impending){ .names = within,
							  .name_count = found,
							  .only_adding = only_adding });
}

/* The least of @inos that is greater than @last, or 0. */
static uint64_t next_in_order(const uint64_t *inos, size_t count, uint64_t last)
{
	uint64_t next = 0;

	for (size_t i = 0; i < count; i++)
		if (inos[i] > last && (!next || inos[i] < next))
			next = inos[i];
	return next;
}

/* An entry of a log lists the inodes that it touches, and an inode its names. */
static uint64_t find_logged(struct txn *txn, const struct name *name)
{
	Sheen__Link link = SHEEN__LINK__INIT;

	link.parent = name->parent;
	link.name = name->text;
	for (size_t i = 0; txn->entry && i < min_u64(txn->entry->n_inos, TXN_MAX_CLAIMS); i++) {
		const Sheen__Inode *record = inode_peek(txn->mds, txn->entry->inos[i]);

		if (record && dir_has_link(record, &link))
			return record->ino;
	}
	return 0;
}

static MAY_WAIT int find_name(struct txn *txn, const struct name *name, uint64_t *ino)
{
	*ino = find_logged(txn, name);
	return *ino ? 0 : dir_find(txn->mds, name->parent, name->text, ino);
}

/* -EAGAIN if the name no longer leads to @expected, when that matters. */
static MAY_WAIT int read_name(struct txn *txn, struct name *name, const uint64_t *expected)
{
	uint64_t ino;
	int err = txn_pin_directory(txn, name->parent, &name->dir);

	name->child = NULL;
	if (!err)
		err = find_name(txn, name, &ino);
	if (err)
		return err;
	if (expected && ino != *expected)
		return -EAGAIN;
	return ino ? txn_pin(txn, ino, &name->child) : 0;
}

MAY_WAIT int txn_claim_names(struct txn *txn, struct name *names, size_t count, bool children,
			     uint64_t extra)
{
	int err;

	/* What a name leads to is known only by reading it, so read, claim, and read again. */
	do {
		uint64_t inos[5] = { [4] = extra };

		drop_holds(txn);
		err = 0;
		for (size_t i = 0; !err && i < count; i++) {
			inos[2 + i] = names[i].parent;
			err = children ? find_name(txn, &names[i], &inos[i])
				       : change_check_name(names[i].text);
		}
		for (uint64_t ino = 0; !err && (ino = next_in_order(inos, ARRAY_SIZE(inos), ino));)
			err = claim_for_names(txn, ino, names, count, !children);
		for (size_t i = 0; !err && i < count; i++)
			err = read_name(txn, &names[i], children ? &inos[i] : NULL);
	} while (err == -EAGAIN);
	return err ? err : txn_check(txn);
}

void txn_report(struct txn *txn, struct inode *inode)
{
	for (size_t i = 0; i < txn->reported_count; i++)
		if (txn->reported[i] == inode)
			return;
	assert(txn->reported_count < ARRAY_SIZE(txn->reported));
	txn->reported[txn->reported_count++] = inode;
}

void txn_save(struct txn *txn, struct inode *inode, bool modified)
{
	change_touch(inode->record, txn_time(txn), modified);
	inode_save(txn->mds, inode);
	txn_report(txn, inode);
}

void txn_reply(struct txn *txn, const ProtobufCMessage *reply)
{
	txn->reply = message_copy(reply);
}

/* It rides as a field that protobuf-c passes on unread. */
size_t txn_append_to_reply(struct txn *txn, const ProtobufCMessage *one)
{
	ProtobufCMessage *reply = txn->reply;
	unsigned count = reply->n_unknown_fields++;

	if (!(count & (count - 1)))
		reply->unknown_fields = xrealloc(reply->unknown_fields,
						 (2 * count + 1) * sizeof(*reply->unknown_fields));

	ProtobufCMessageUnknownField *field = &reply->unknown_fields[count];

	field->data = message_pack(one, &field->len);
	/* Less the byte that has the tag and the type. */
	field->tag = field->data[0] >> 3;
	field->wire_type = PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED;
	memmove(field->data, field->data + 1, --field->len);
	return field->len;
}

void txn_reply_with_inodes(struct txn *txn, struct inode *const *inodes, size_t count)
{
	Sheen__InodeState state = SHEEN__INODE_STATE__INIT, *states = &state;
	Sheen__InodeReply one = SHEEN__INODE_REPLY__INIT;

	txn_reply(txn, &one.base);
	one.inodes = &states;
	one.n_inodes = 1;
	for (size_t i = 0; i < count; i++) {
		state.inode = inodes[i]->record;
		txn_append_to_reply(txn, &one.base);
	}
}

Sheen__InodeReply *txn_build_reply(struct txn *txn)
{
	Sheen__InodeState states[ARRAY_SIZE(txn->reported)], *pointers[ARRAY_SIZE(states)];
	Sheen__InodeReply reply = SHEEN__INODE_REPLY__INIT;

	for (size_t i = 0; i < txn->reported_count; i++) {
		sheen__inode_state__init(&states[i]);
		states[i].inode = txn->reported[i]->record;
		pointers[i] = &states[i];
	}
	states[0].pending_size = txn->pending_size;
	states[0].pending_mtime = txn->pending_mtime.seconds ? &txn->pending_mtime : NULL;
	reply.inodes = pointers;
	reply.n_inodes = txn->reported_count;
	reply.existed = txn->existed;
	reply.directory = txn->directory.names ? &txn->directory : NULL;
	return message_copy(&reply.base);
}

static bool has_claimed(const struct txn *txn, const struct lease *lease)
{
	for (size_t i = 0; i < txn->claim_count; i++)
		if (txn->claims[i] == lease)
			return true;
	return false;
}

void txn_add_grants(struct txn *txn, Sheen__InodeReply *reply)
{
	struct mds *mds = txn->mds;
	enum opcode opcode = txn->request->opcode;

	reply->map = mds->super->map;
	reply->log_window = room_log_window(mds);
	if (opcode == OP_LOG || txn->grant.owned) {
		reply->offered = xcalloc(OPS_MAX_OFFERED, sizeof(*reply->offered));
		reply->n_offered = placement_offer(mds, reply->offered);
	}
	if (!reply->n_inodes || txn->session->ended || opcode == OP_REMOVE || opcode == OP_RENAME ||
	    opcode == OP_LOG || opcode == OP_COMMIT_MANY)
		return;

	Sheen__InodeState *state = reply->inodes[0];
	Sheen__Grant *grant = state->grant = xmemdup(&txn->grant, sizeof(*grant));

	if (grant->covered)
		return;

	struct holder *holder = lease_hold(mds, state->inode->ino, txn->session);

	/* A stored answer may be out of date, so it makes a holder and no more. */
	if (txn->reported_count)
		lease_grant(mds, holder, has_claimed(txn, holder->lease), grant);
	else
		grant->sequence = holder->sequence = ++mds->sequence;
}
