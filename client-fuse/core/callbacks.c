#include "client-fuse/core/callbacks.h"

#include "client-fuse/core/flush.h"
#include "client-fuse/core/halt.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/recall.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/timings.h"
#include "client-fuse/core/uses.h"

static Sheen__GlimpseReply glimpse(struct core *core, const Sheen__Glimpse *in, Sheen__Time *time)
{
	CORE_ENTER(core);
	Sheen__GlimpseReply reply = SHEEN__GLIMPSE_REPLY__INIT;
	const struct node *node = node_find(core, in->ino);

	if (node && node_is_uncommitted(node)) {
		*time = node->written_at;
		reply.size = node->written_size;
		reply.mtime = time;
	}
	reply.idle = !node || (node->record && !node->write_opens && list_empty(&node->pins));
	return reply;
}

static int serve_glimpse(struct lnet_request *request)
{
	Sheen__Time time;
	Sheen__GlimpseReply reply = glimpse(request->owner, request->in, &time);

	lnet_reply(request, &reply.base);
	return 0;
}

static MAY_WAIT void flush_for_mds(struct core *core)
{
	CORE_ENTER(core);

	flush_all(core);
}

static MAY_WAIT int serve_flush(struct lnet_request *request)
{
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	flush_for_mds(request->owner);
	lnet_reply(request, &reply.base);
	return 0;
}

static int (*const handlers[])(struct lnet_request *request) = {
	[OP_RECALL] = recall_serve,
	[OP_UNCOVER] = recall_serve_notice,
	[OP_DISOWN] = recall_serve_notice,
	[OP_YIELD] = recall_serve_notice,
	[OP_GLIMPSE] = serve_glimpse,
	[OP_FLUSH] = serve_flush,
	[OP_HALT] = halt_serve,
	[OP_LOCK_NOTICE] = locks_serve,
	[OP_GIVE_BACK] = room_serve,
	[OP_IN_USE] = uses_serve,
	[OP_END_ALLOWANCE] = quota_serve,
	[OP_METRICS] = timings_serve,
};

MAY_WAIT int callbacks_serve(struct lnet_request *request)
{
	if (request->opcode >= ARRAY_SIZE(handlers) || !handlers[request->opcode])
		return -EOPNOTSUPP;
	return handlers[request->opcode](request);
}
