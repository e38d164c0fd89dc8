#include "mds/volume/confine.h"

#include "mds/volume/volumes.h"

/* Going by the names of fields leaves no call to be forgotten. */
static bool names_inodes(const ProtobufCFieldDescriptor *field)
{
	const char *last_word = strrchr(field->name, '_');
	const char *word = last_word ? last_word + 1 : field->name;

	return field->type == PROTOBUF_C_TYPE_UINT64 &&
	       (!strcmp(word, "ino") || !strcmp(word, "inos") || !strcmp(word, "parent"));
}

/* No inode has the number 0, which is what a field has that was left out. */
static bool lies_in(struct mds *mds, uint64_t ino, uint32_t number)
{
	if (!ino || volume_of(ino) == number)
		return true;

	const struct volume *volume = volume_find(mds, volume_of(ino));

	return volume && volume->node.key == number;
}

/* Messages nest only as deeply as their types do. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool stays_in(struct mds *mds, const ProtobufCMessage *message, uint32_t volume)
{
	for (unsigned i = 0; message && i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
		const void *values = (const char *)message + field->offset;
		bool nested = field->type == PROTOBUF_C_TYPE_MESSAGE;
		size_t count = 1;

		if (!nested && !names_inodes(field))
			continue;
		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			count = *(const size_t *)((const char *)message + field->quantifier_offset);
			values = *(const void *const *)values;
		}
		for (size_t j = 0; j < count; j++)
			if (nested ? !stays_in(mds, ((ProtobufCMessage *const *)values)[j], volume)
				   : !lies_in(mds, ((const uint64_t *)values)[j], volume))
				return false;
	}
	return true;
}

/* The first field that names one inode, or NULL. */
static const uint64_t *find_subject(const ProtobufCMessage *message)
{
	for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];

		if (field->label != PROTOBUF_C_LABEL_REPEATED && names_inodes(field))
			return (const uint64_t *)((const char *)message + field->offset);
	}
	return NULL;
}

int confine_request(const struct txn *txn)
{
	uint32_t volume = txn->request->who->volume;
	enum opcode opcode = txn->request->opcode;

	if (!volume || opcode == OP_RELEASE || opcode == OP_UNLOCK || opcode == OP_RECLAIM ||
	    opcode == OP_RECLAIM_LOCKS)
		return 0;

	/* To a call that goes by the volume of its inode, 0 would name the root's. */
	const uint64_t *subject = find_subject(txn->request->in);

	return (!subject || *subject) && stays_in(txn->mds, txn->request->in, volume) ? 0 : -ESTALE;
}

bool confine_allows(const struct txn *txn, uint64_t ino)
{
	uint32_t volume = txn->request->who->volume;

	return ino && (!volume || lies_in(txn->mds, ino, volume));
}

static void drop_links(Sheen__Inode *root)
{
	while (root->n_links)
		message_free(root->links[--root->n_links]);
}

void confine_reply(const struct txn *txn)
{
	uint32_t volume = txn->request->who->volume;
	const ProtobufCMessage *reply = txn->reply;

	if (!volume)
		return;
	if (reply->descriptor == &sheen__readdir_reply__descriptor) {
		Sheen__ReaddirReply *page = txn->reply;

		if (!lies_in(txn->mds, page->parent, volume))
			page->parent = volume_root(volume);
	} else if (reply->descriptor == &sheen__inode_reply__descriptor) {
		const Sheen__InodeReply *inodes = txn->reply;

		for (size_t i = 0; i < inodes->n_inodes; i++)
			if (inodes->inodes[i]->inode->ino == volume_root(volume))
				drop_links(inodes->inodes[i]->inode);
	}
}

uint64_t confine_subject(const struct lnet_request *request)
{
	const uint64_t *subject = find_subject(request->in);

	return subject ? *subject : 0;
}
