#include "common/flows.h"

#include "common/checksum.h"

struct flow_name flow_name(uint32_t uid, const char *job, uint32_t volume, bool confined)
{
	struct flow_name name = { .uid = uid, .volume = (uint16_t)volume, .confined = confined };

	memcpy(name.job, job, strnlen(job, sizeof(name.job) - 1));
	return name;
}

void flows_init(struct flows *flows, size_t item_size)
{
	*flows = (struct flows){ .item_size = item_size };
	list_init(&flows->all);
}

void flows_cleanup(struct flows *flows)
{
	list_for_each(flow, &flows->all, struct flow, in_table)
		free(flow);
	flows_init(flows, flows->item_size);
}

static struct flow *find(struct flows *flows, const struct flow_name *name, uint64_t hash)
{
	for (struct tree_node *node = tree_ceil(&flows->by_hash, hash, 0);
	     node && node->key == hash; node = tree_next(node)) {
		struct flow *flow = tree_item(node, struct flow, node);

		if (flow_name_equals(&flow->name, name))
			return flow;
	}
	return NULL;
}

static bool make_room(struct flows *flows)
{
	if (flows->count < FLOWS_MAX)
		return true;
	list_for_each(flow, &flows->all, struct flow, in_table) {
		if (flow->pins || flow == flows->others)
			continue;
		tree_remove(&flows->by_hash, &flow->node);
		list_remove(&flow->in_table);
		free(flow);
		flows->count--;
		return true;
	}
	return false;
}

static struct flow *add(struct flows *flows)
{
	struct flow *flow = xcalloc(1, flows->item_size);

	list_append(&flows->all, &flow->in_table);
	return flow;
}

void *flows_get(struct flows *flows, const struct flow_name *name)
{
	struct flow *flow =
		flows->count ? container_of(flows->all.prev, struct flow, in_table) : NULL;

	if (flow && flow != flows->others && flow_name_equals(&flow->name, name))
		return flow;

	uint64_t hash = checksum(name, sizeof(*name));

	flow = find(flows, name, hash);
	if (flow) {
		list_remove(&flow->in_table);
		list_append(&flows->all, &flow->in_table);
		return flow;
	}
	if (!make_room(flows)) {
		if (!flows->others)
			flows->others = add(flows);
		return flows->others;
	}
	flow = add(flows);
	flow->name = *name;
	flow->node.key = hash;
	flow->node.subkey = ++flows->serial;
	tree_insert(&flows->by_hash, &flow->node);
	flows->count++;
	return flow;
}
