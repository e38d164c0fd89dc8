#include "client-fuse/core/xattrs.h"

#include "client-fuse/core/node.h"
#include "client-fuse/core/session.h"
#include "proto/attributes.h"

void xattr_value_cleanup(struct xattr_value *value)
{
	free(value->bytes.data);
}

/* The record is current until the caller next waits. */
static MAY_WAIT int refresh(struct node *node, const struct caller *caller, struct xattr_value *out)
{
	struct attributes attributes;
	int err = node_getattr(node, caller, &attributes);

	out->leased = !err && attributes.valid_for;
	return err;
}

/*
 * The kernel asks for the capability before it writes, and those who share a file for writing have
 * no attribute lease. But none can be set while this client may write.
 */
static MAY_WAIT bool writes_without_capability(struct node *node)
{
	return !session_await_lease(node->core) && node->writable.count &&
	       !attributes_have_capability(node->record);
}

MAY_WAIT int core_get_xattr(struct core *core, const struct caller *caller, uint64_t ino,
			    const char *name, struct xattr_value *out)
{
	int err = xattrs_check_name(xattrs_name(name));

	*out = (struct xattr_value){ 0 };
	if (err)
		return err;

	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);

	if (!strcmp(name, XATTRS_CAPABILITY) && writes_without_capability(node))
		return -ENODATA;
	err = refresh(node, caller, out);
	if (err)
		return err;

	const ProtobufCBinaryData *value = xattrs_find(node->record, xattrs_name(name));

	if (value && value->len)
		out->bytes = (ProtobufCBinaryData){ value->len, xmemdup(value->data, value->len) };
	return value ? 0 : -ENODATA;
}

MAY_WAIT int core_list_xattrs(struct core *core, const struct caller *caller, uint64_t ino,
			      struct xattr_value *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);

	*out = (struct xattr_value){ 0 };

	int err = refresh(node, caller, out);

	if (err || !node->record->xattrs)
		return err;

	const Sheen__Xattrs *xattrs = node->record->xattrs;

	for (size_t i = 0; i < xattrs->n_entries; i++)
		out->bytes.len += xattrs->entries[i]->name.len + 1;

	uint8_t *next = out->bytes.data = xmalloc(out->bytes.len);

	for (size_t i = 0; i < xattrs->n_entries; i++) {
		next = mempcpy(next, xattrs->entries[i]->name.data, xattrs->entries[i]->name.len);
		*next++ = 0;
	}
	return 0;
}

MAY_WAIT int core_set_xattr(struct core *core, const struct caller *caller,
			    Sheen__SetXattr *request)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, request->ino);
	int err = session_await_lease(core);

	if (err)
		return err;
	/* Copying tools remove what is not there, for every file. */
	if (request->remove && node->attributes && !xattrs_find(node->record, request->name))
		return attributes_check_xattr(node->record, request);
	return node_call(core, caller,
			 &(struct node_call){ OP_SET_XATTR, request, .flags = CALL_ONCE });
}
