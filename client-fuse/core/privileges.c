#include "client-fuse/core/privileges.h"

#include "client-fuse/core/file.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/session.h"
#include "proto/attributes.h"

static struct stat ownership_of(const Sheen__Inode *record)
{
	return (struct stat){ .st_mode = record->mode,
			      .st_uid = record->uid,
			      .st_gid = record->gid };
}

MAY_WAIT int core_privileges(struct core *core, const struct caller *caller, uint64_t ino,
			     struct privileges *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	struct attributes attributes;
	int err = node->record ? 0 : node_getattr(node, caller, &attributes);

	if (!err)
		*out = (struct privileges){ ownership_of(node->record), node->write_opens > 0 };
	return err;
}

static bool would_lose_any(const Sheen__Inode *record, const struct writer *writer, bool setgid)
{
	return attributes_have_capability(record) ||
	       (writer->unprivileged && attributes_privileged_bits(record->mode, setgid));
}

static MAY_WAIT int drop(struct core_file *file, const struct writer *writer)
{
	struct node *node = file->node;
	struct stat ownership = ownership_of(node->record);
	Sheen__Setattr request = SHEEN__SETATTR__INIT;

	request.ino = node->node.key;
	request.drop_capability = true;
	request.drop_privileges = writer->unprivileged;
	request.drop_setgid = writer->unprivileged && writer->loses_setgid(writer->arg, &ownership);
	if (!would_lose_any(node->record, writer, request.drop_setgid))
		return 0;

	int err = node_call(node->core, &file->caller,
			    &(struct node_call){ OP_SETATTR, &request, .flags = CALL_ONCE });

	lease_drop_user_cache(node, true, (struct range){ 0 });
	return err;
}

MAY_WAIT int privileges_pin_for_write(struct pin *pin, struct core_file *file,
				      const struct writer *writer, struct range range)
{
	/* Only under a write lease is the record sure to show every privilege. */
	int err = lease_pin(pin, file->node, &file->caller, range, true);

	if (err || !writer || !would_lose_any(file->node->record, writer, true))
		return err;

	/* The call may wait behind a recall of that lease. */
	pin_cleanup(pin);
	err = drop(file, writer);
	return err ? err : lease_pin(pin, file->node, &file->caller, range, true);
}
