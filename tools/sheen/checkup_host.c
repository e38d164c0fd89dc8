/* Checks of the machine itself. */
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "common/loop.h"
#include "common/text.h"
#include "lnet/address.h"
#include "lnet/lnet.h"
#include "tools/sheen/checkup.h"
#include "tools/sheen/part.h"

#define OLDEST_KERNEL "6.1"

static bool is_to_start(const struct part *part)
{
	return part->state != PART_RUNNING && part->state != PART_BROKEN;
}

static void hold_back(struct part *part, const char *check)
{
	if (is_to_start(part))
		part_refuse(part, "it cannot start; mend the check '%s' first", check);
}

/* Some distributions carry what is needed back to older kernels, so this only warns. */
static void check_kernel(struct checkup *checkup)
{
	struct utsname system = { 0 };

	uname(&system);
	if (strverscmp(system.release, OLDEST_KERNEL) >= 0)
		checkup_add(checkup, CHECK_OK, "kernel", "Linux %s", system.release);
	else
		checkup_add(checkup, CHECK_WARNING, "kernel",
			    "Linux %s is too old to be supported; boot " OLDEST_KERNEL " or later",
			    system.release);
}

static bool check_ring(struct checkup *checkup, struct site *site)
{
	struct error error;
	struct loop *loop;

	if (loop_create(&loop, &error) == 0) {
		loop_destroy(loop);
		checkup_add(checkup, CHECK_OK, "io_uring", "allowed");
		return true;
	}
	checkup_add(
		checkup, CHECK_FAILED, "io_uring",
		"%s; 'sysctl kernel.io_uring_disabled' must be 0, and a container must allow it",
		error.text);
	site_for_each(part, site)
		hold_back(part, "io_uring");
	return false;
}

static void check_fuse(struct checkup *checkup, struct site *site)
{
	if (site->count && !site_find(site, PART_CLIENT))
		return;
	SCOPED(fd) int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fd >= 0) {
		checkup_add(checkup, CHECK_OK, "fuse", "/dev/fuse opens");
		return;
	}
	checkup_add(checkup, CHECK_FAILED, "fuse",
		    "cannot open /dev/fuse: %s; run 'modprobe fuse', or pass the device to the "
		    "container",
		    strerror(errno));
	site_for_each(part, site)
		if (part->kind == PART_CLIENT)
			hold_back(part, "fuse");
}

static bool names_network(const struct site *site, const char *network)
{
	site_for_each(part, site)
		if (part->mgsnode && strstr(part->mgsnode, network))
			return true;
	return false;
}

/* Whether RDMA is to be used. A port can come up late at boot, so nothing is held back. */
static bool check_rdma(struct checkup *checkup, const struct site *site)
{
	struct error error;
	struct nid nid;

	if (lnet_first_verbs_nid(&nid, &error) == 0) {
		checkup_add(checkup, CHECK_OK, "rdma", "a device is active at %s", nid.host);
		return true;
	}
	if (!names_network(site, "@o2ib")) {
		checkup_add(checkup, CHECK_OK, "rdma", "no device is active, so TCP is used");
		return false;
	}
	checkup_add(
		checkup, names_network(site, "@tcp") ? CHECK_WARNING : CHECK_FAILED, "rdma",
		"the MDS has an RDMA address, but no device is active here; 'rdma link' must show "
		"an ACTIVE port whose interface has an IP address, or else use a NID @tcp0");
	return true;
}

static bool has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	syscall(SYS_capget, &header, sets);
	return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static void check_locked_memory(struct checkup *checkup, bool uses_rdma, uint64_t need)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	/* A daemon raises its limit as far as it may. */
	if (limit.rlim_max == RLIM_INFINITY || has_capability(CAP_SYS_RESOURCE) ||
	    has_capability(CAP_IPC_LOCK))
		checkup_add(checkup, CHECK_OK, "locked memory", "no limit");
	else if (!uses_rdma || limit.rlim_max > need)
		checkup_add(checkup, CHECK_OK, "locked memory", "%s, which is enough%s",
			    text_size(limit.rlim_max).text, uses_rdma ? "" : " without RDMA");
	else
		checkup_add(checkup, CHECK_FAILED, "locked memory",
			    "RDMA locks %s, and the limit is %s; raise 'ulimit -l' (memlock in "
			    "/etc/security/limits.conf, or LimitMEMLOCK=infinity in a unit)",
			    text_size(need).text, text_size(limit.rlim_max).text);
}

static int try_port(const struct nid *nid)
{
	struct address_list list;

	if (!address_parse(nid, &list))
		list.at[0] = address_ipv4_wildcard(nid->port);
	SCOPED(fd) int fd = socket(list.at[0].any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &list.at[0].any, address_size(&list.at[0])))
		return -errno;
	return 0;
}

/* Whether all the fixed TCP ports among @text are free. */
static bool check_ports(struct checkup *checkup, const char *text, const char *user,
			enum check_result if_taken, const char *setting)
{
	struct nid_list nids;
	bool all_free = true;

	if (!text[0] || nid_list_parse(&nids, text, NULL))
		return true;
	for (const struct nid *nid = nids.at; nid < nids.at + nids.count; nid++) {
		if (nid->kind != NID_TCP || !nid->port)
			continue;
		int err = try_port(nid);

		if (err)
			checkup_add(
				checkup, if_taken, "port",
				"%s cannot listen on port %u of %s: %s; 'ss -ltnp' shows who has "
				"it, or choose another in %s",
				user, nid->port, nid->host, strerror(-err), setting);
		else
			checkup_add(checkup, CHECK_OK, "port", "%u is free for %s", nid->port,
				    user);
		all_free &= !err;
	}
	return all_free;
}

static void check_listening(struct checkup *checkup, struct part *part,
			    const struct settings *settings)
{
	SCOPED(heap) char *listen = part_listen(part);
	SCOPED(heap) char *web = xasprintf("%s@tcp0", settings->web_listen);
	bool is_mds = part->kind != PART_OST;
	const char *nids = settings->net_listen;

	if (is_mds && !nids[0])
		nids = listen ? listen : "0.0.0.0@tcp0";
	if (!check_ports(checkup, nids, part_name(part).text, CHECK_FAILED,
			 settings->net_listen[0] ? "net.listen" : "'nids:'"))
		hold_back(part, "port");
	if (is_mds)
		check_ports(checkup, web, "the dashboard", CHECK_WARNING, "web.listen");
}

static bool check_settings(struct checkup *checkup, struct site *site)
{
	struct settings settings;
	struct error error;

	if (part_settings(&settings, &(struct part){ 0 }, &error) == 0)
		return true;
	checkup_add(checkup, CHECK_FAILED, "settings",
		    "%s; no daemon starts until that is corrected", error.text);
	site_for_each(part, site)
		hold_back(part, "settings");
	return false;
}

void checkup_host(struct checkup *checkup, struct site *site)
{
	uint64_t locked = 0;

	check_kernel(checkup);
	check_fuse(checkup, site);
	if (!check_ring(checkup, site) || !check_settings(checkup, site))
		return;
	bool uses_rdma = check_rdma(checkup, site);

	site_for_each(part, site) {
		struct settings settings;

		if (part_settings(&settings, part, &(struct error){ 0 }))
			continue;
		if (part->kind == PART_CLIENT)
			locked = max_u64(locked, settings.client_cache_size);
		if (part->kind == PART_OST)
			locked = max_u64(locked, settings.oss_buffer_size);
		if (part->kind != PART_CLIENT && is_to_start(part))
			check_listening(checkup, part, &settings);
	}
	check_locked_memory(checkup, uses_rdma, locked);
}
