/* This host's network interfaces, as far as they can carry Sheen's traffic. */
#pragma once

#include <net/if.h>
#include <stdatomic.h>

#include "lnet/address.h"

#define INTERFACES_MAX 64

/* An interface with its first address of one family. Loopback and link-local ones are left out. */
struct interface {
	char name[IF_NAMESIZE];
	union address address, mask;
	uint32_t speed; /* Mbit/s; 0 if it is not known */
	bool rdma;
	bool up, running; /* the second: it has a link too */
	bool private;	  /* a bridge or a tunnel, which mostly leads to containers or to a VPN */
};

struct interfaces {
	size_t count;
	struct interface at[INTERFACES_MAX];
};

/* With @allowed, which is names joined by commas or empty for all. The caller frees them. */
MAY_WAIT struct interfaces *interfaces_find(const char *allowed);
bool interface_is_on_link(const struct interface *interface, const union address *address);
/* The one by which @remote is reached, or NULL. */
const struct interface *interfaces_toward(const struct interfaces *all,
					  const union address *remote);

/*
 * Adds to @list the NIDs, of the kind and port of @like, by which other hosts are likely to reach
 * this one. It leaves out those that the list has, or has no room for.
 */
void interfaces_add_nids(const struct interfaces *all, const struct nid *like, int family,
			 struct nid_list *list);

/* The bulk bytes that this process has moved through an interface. It lasts as long. */
_Atomic uint64_t *interface_tally(const char *name, enum nid_kind kind);
