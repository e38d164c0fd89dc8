#include "lnet/interfaces.h"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "common/log.h"
#include "common/offload.h"
#include "lnet/verbs.h"

struct search {
	const char *allowed;
	struct interfaces *found;
};

static bool is_allowed(const char *allowed, const char *name)
{
	size_t length = strlen(name);

	for (const char *at = allowed; *at; at += strcspn(at, ", "), at += strspn(at, ", "))
		if (strcspn(at, ", ") == length && !strncmp(at, name, length))
			return true;
	return !*allowed;
}

static bool is_usable(const struct ifaddrs *entry)
{
	if (!entry->ifa_addr || !entry->ifa_netmask || (entry->ifa_flags & IFF_LOOPBACK))
		return false;
	if (entry->ifa_addr->sa_family != AF_INET6)
		return entry->ifa_addr->sa_family == AF_INET;
	union address address = address_from(entry->ifa_addr);
	return !IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr);
}

static bool is_listed(const struct interfaces *all, const struct ifaddrs *entry)
{
	for (size_t i = 0; i < all->count; i++)
		if (!strcmp(all->at[i].name, entry->ifa_name) &&
		    all->at[i].address.any.sa_family == entry->ifa_addr->sa_family)
			return true;
	return false;
}

/* Not from /sys, which may show another network namespace. */
static void ask_driver(struct interface *interface)
{
	SCOPED(fd) int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ethtool_cmd link = { .cmd = ETHTOOL_GSET };
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (void *)&link };

	memcpy(request.ifr_name, interface->name, IF_NAMESIZE);
	/* An unknown speed is all ones, which overflows an int in ethtool_cmd_speed. */
	if (!ioctl(fd, SIOCETHTOOL, &request) && link.speed_hi <= INT16_MAX)
		interface->speed = (uint32_t)link.speed_hi << 16 | link.speed;
	request.ifr_data = (void *)&driver;
	interface->private = !ioctl(fd, SIOCETHTOOL, &request) &&
			     (!strcmp(driver.driver, "bridge") || !strcmp(driver.driver, "tun"));
}

static int search_all(void *arg)
{
	const struct search *search = arg;
	struct interfaces *found = search->found;
	struct ifaddrs *all;

	if (getifaddrs(&all))
		return -errno;
	for (struct ifaddrs *at = all; at && found->count < INTERFACES_MAX; at = at->ifa_next) {
		if (!is_usable(at) || !is_allowed(search->allowed, at->ifa_name) ||
		    is_listed(found, at))
			continue;
		struct interface *next = &found->at[found->count++];
		snprintf(next->name, sizeof(next->name), "%s", at->ifa_name);
		next->address = address_from(at->ifa_addr);
		memcpy(&next->mask, at->ifa_netmask, address_size(&next->address));
		next->up = at->ifa_flags & IFF_UP;
		next->running = at->ifa_flags & IFF_RUNNING;
		next->rdma = verbs_serves_address(at->ifa_addr);
		ask_driver(next);
		next->private &= !search->allowed[0];
	}
	freeifaddrs(all);
	return 0;
}

MAY_WAIT struct interfaces *interfaces_find(const char *allowed)
{
	struct search search = { allowed, xcalloc(1, sizeof(*search.found)) };

	static atomic_flag warned = ATOMIC_FLAG_INIT;

	offload(search_all, &search);
	if (*allowed && !search.found->count && !atomic_flag_test_and_set(&warned))
		log_warning("none of net.interfaces (%s) has an address here; see `ip address`",
			    allowed);
	return search.found;
}

bool interface_is_on_link(const struct interface *interface, const union address *address)
{
	const union address *own = &interface->address, *mask = &interface->mask;

	if (own->any.sa_family != address->any.sa_family)
		return false;
	if (own->any.sa_family == AF_INET)
		return !((own->v4.sin_addr.s_addr ^ address->v4.sin_addr.s_addr) &
			 mask->v4.sin_addr.s_addr);
	for (size_t i = 0; i < sizeof(struct in6_addr); i++)
		if ((own->v6.sin6_addr.s6_addr[i] ^ address->v6.sin6_addr.s6_addr[i]) &
		    mask->v6.sin6_addr.s6_addr[i])
			return false;
	return true;
}

/* While an interface is down the route leads elsewhere, so a neighbour goes by its subnet. */
const struct interface *interfaces_toward(const struct interfaces *all, const union address *remote)
{
	const struct interface *neighbour = NULL, *routed = NULL;
	union address source;
	bool has_route = !address_find_source(remote, &source);

	for (const struct interface *at = all->at; at < all->at + all->count; at++) {
		if (has_route && address_same_host(&at->address, &source))
			routed = at;
		if (interface_is_on_link(at, remote) && (!neighbour || at == routed))
			neighbour = at;
	}
	return neighbour ? neighbour : routed;
}

void interfaces_add_nids(const struct interfaces *all, const struct nid *like, int family,
			 struct nid_list *list)
{
	for (const struct interface *at = all->at; at < all->at + all->count; at++) {
		struct nid nid = *like;

		if (!at->up || at->private || at->address.any.sa_family != family ||
		    (like->kind == NID_VERBS && !at->rdma))
			continue;
		address_to_nid(&at->address, &nid);
		nid.port = like->port;
		nid_list_add(list, &nid);
	}
}

_Atomic uint64_t *interface_tally(const char *name, enum nid_kind kind)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct moved {
		struct moved *next;
		char name[IF_NAMESIZE];
		_Atomic uint64_t bytes[NID_VERBS + 1];
	} * tallies;

	pthread_mutex_lock(&lock);
	struct moved *tally = tallies;
	while (tally && strcmp(tally->name, name) != 0)
		tally = tally->next;
	if (!tally) {
		tally = xcalloc(1, sizeof(*tally));
		snprintf(tally->name, sizeof(tally->name), "%s", name);
		tally->next = tallies;
		tallies = tally;
	}
	pthread_mutex_unlock(&lock);
	return &tally->bytes[kind];
}
