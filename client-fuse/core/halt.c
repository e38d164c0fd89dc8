#include "client-fuse/core/halt.h"

#include "client-fuse/core/log.h"
#include "client-fuse/core/recall.h"

static MAY_WAIT int finish_writing(void *arg)
{
	CORE_ENTER(((struct node *)arg)->core);
	SCOPED(node) struct node *node = arg;

	recall_stop_writing(node);
	return 0;
}

static bool is_at_rest(const struct node *node)
{
	return list_empty(&node->pins) && list_empty(&node->dirty) && !node_is_uncommitted(node) &&
	       !node->recalling;
}

static MAY_WAIT int halt(struct core *core, const Sheen__Notice *notice)
{
	struct group group;

	CORE_ENTER(core);
	if (notice->epoch != core->epoch || !notice->ino)
		return -ESTALE;
	core->halted_at = max_u64(core->halted_at, notice->sequence);
	group_init(&group, 0);
	for (struct node *node = node_after(core, notice->ino - 1);
	     node && volume_of(node->node.key) == volume_of(notice->ino);
	     node = tree_item(tree_next(&node->node), struct node, node)) {
		node->owned = false;
		if (is_at_rest(node))
			ranges_cleanup(&node->writable);
		else if (node->writable.count || node->recalled_writable.count)
			group_spawn(&group, finish_writing, node_ref(node));
	}
	log_flush(core);
	group_join(&group);
	return core->stopping ? -ECANCELED : 0;
}

MAY_WAIT int halt_serve(struct lnet_request *request)
{
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	int err = halt(request->owner, request->in);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
}
