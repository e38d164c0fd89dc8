#include "lnet/tally.h"

#include "common/log.h"
#include "common/record.h"
#include "lnet/endpoint.h"
#include "lnet/interfaces.h"
#include "proto/figures.h"

struct rail_tally *tally_add_rail(struct tally *tally, const struct nid *nid,
				  const union address *address)
{
	if (!tally->calls)
		tally->calls = xcalloc(OP_LIMIT, sizeof(*tally->calls));
	if (tally->rail_count == ARRAY_SIZE(tally->rails))
		return NULL;
	tally->rails[tally->rail_count] =
		(struct rail_tally){ .nid = nid_format(nid), .address = *address };
	return &tally->rails[tally->rail_count++];
}

void tally_cleanup(struct tally *tally)
{
	for (size_t i = 0; i < tally->rail_count; i++)
		free(tally->rails[i].nid);
	free(tally->calls);
}

const struct histogram *tally_calls(const struct lnet *net, enum opcode opcode)
{
	static const struct histogram none;

	return net->tally.calls ? &net->tally.calls[opcode] : &none;
}

static const char *name_of_call(unsigned opcode)
{
	return op_find(opcode) ? op_find(opcode)->name : NULL;
}

Sheen__Metrics *tally_metrics(const struct lnet *net)
{
	return figures_pack(net->tally.calls, net->tally.calls ? OP_LIMIT : 0, name_of_call);
}

Sheen__Traffic *tally_rails(const struct lnet *net)
{
	Sheen__Traffic traffic = SHEEN__TRAFFIC__INIT;
	Sheen__RailTraffic rails[NID_LIST_MAX], *listed[NID_LIST_MAX];

	for (size_t i = 0; i < net->tally.rail_count; i++) {
		const struct rail_tally *rail = &net->tally.rails[i];

		sheen__rail_traffic__init(listed[i] = &rails[i]);
		rails[i].nid = rail->nid;
		rails[i].up = !rail->down;
		rails[i].connections = rail->connections;
		rails[i].received = rail->received;
		rails[i].sent = rail->sent;
	}
	traffic.rails = listed;
	traffic.n_rails = net->tally.rail_count;
	return message_copy(&traffic.base);
}

static void look_at(struct rail_tally *rail, const struct interfaces *all)
{
	/* An interface that is taken down loses its IPv6 addresses. */
	bool down = rail->seen;

	for (size_t i = 0; i < all->count; i++) {
		if (!address_same_host(&all->at[i].address, &rail->address))
			continue;
		rail->seen = true;
		down = !all->at[i].running;
	}
	if (down && !rail->down)
		log_warning("the rail %s has lost its link", rail->nid);
	if (!down && rail->down)
		log_info("the rail %s has its link again", rail->nid);
	rail->down = down;
}

MAY_WAIT void tally_look_at_links(struct lnet *net)
{
	SCOPED(heap) struct interfaces *all = NULL;

	for (size_t i = 0; i < net->tally.rail_count; i++) {
		struct rail_tally *rail = &net->tally.rails[i];

		if (address_is_loopback(&rail->address) || address_is_wildcard(&rail->address))
			continue;
		if (!all)
			all = interfaces_find("");
		look_at(rail, all);
	}
}
