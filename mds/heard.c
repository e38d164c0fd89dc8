#include "mds/heard.h"

#include "common/loop.h"
#include "common/record.h"

void *heard_keep(struct tree *reports, uint32_t id, size_t size, const ProtobufCMessage *report)
{
	struct heard *heard = tree_item(tree_find(reports, id, 0), struct heard, node);

	if (!heard) {
		heard = xcalloc(1, size);
		heard->node.key = id;
		tree_insert(reports, &heard->node);
	}
	message_free(heard->report);
	heard->report = message_copy(report);
	heard->at = clock_now();
	return heard;
}

void heard_forget(struct tree *reports, uint64_t age)
{
	uint64_t now = clock_now();

	for (struct tree_node *node = tree_first(reports), *next; node; node = next) {
		struct heard *heard = container_of(node, struct heard, node);

		next = tree_next(node);
		if (now - heard->at < age)
			continue;
		tree_remove(reports, node);
		message_free(heard->report);
		free(heard);
	}
}
