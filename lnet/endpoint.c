/* Endpoints: listening, the bound on strangers, and shutting down. */
#include <openssl/crypto.h>

#include "common/log.h"
#include "lnet/peer.h"

/* A full house makes room by dropping its oldest stranger, but not one that has had less time. */
#define STRANGER_GRACE SEC

struct lnet *lnet_create(const struct lnet_config *config)
{
	struct lnet *net = xcalloc(1, sizeof(*net));

	net->config = *config;
	credential_of_key(&net->credential, &config->key);
	list_init(&net->listeners);
	list_init(&net->conns);
	list_init(&net->peers);
	list_init(&net->strangers);
	list_init(&net->registrations);
	waitq_init(&net->changed);
	mutex_init(&net->finding_interfaces);
	random_bytes(&net->instance, sizeof(net->instance));
	return net;
}

void lnet_set_credential(struct lnet *net, const struct credential *credential)
{
	net->credential = *credential;
}

void lnet_drop_if(struct lnet *net, lnet_choice *chosen, void *arg, const char *why)
{
	list_for_each(conn, &net->conns, struct lnet_conn, link)
		if (!conn->dialed && lnet_conn_is_open(conn) && chosen(arg, conn, &conn->who))
			conn_fail(conn, -ECONNRESET, "dropped the connection to %s: %s", conn->name,
				  why);
}

int endpoint_cancelled(struct error *error)
{
	return error_set(error, -ECANCELED, "the network has been shut down");
}

MAY_WAIT void lnet_shutdown(struct lnet *net)
{
	net->stopping = true;
	waitq_wake_all(&net->changed);
	list_for_each(peer, &net->peers, struct lnet_peer, link)
		waitq_wake_all(&peer->changed);
	list_for_each(conn, &net->conns, struct lnet_conn, link)
		conn_fail(conn, -ECANCELED, "the network has been shut down");
	while (!list_empty(&net->listeners)) {
		struct listener *listener =
			container_of(net->listeners.next, struct listener, link);

		list_remove(&listener->link);
		driver_of(&listener->nid)->unlisten(listener);
	}
	while (!list_empty(&net->conns))
		waitq_wait(&net->changed, NEVER);
}

MAY_WAIT void lnet_destroy(struct lnet *net)
{
	if (!net)
		return;
	lnet_shutdown(net);
	while (net->requests)
		waitq_wait(&net->changed, NEVER);
	assert(list_empty(&net->peers));
	verbs_driver.release(net);
	OPENSSL_cleanse(&net->config.key, sizeof(net->config.key));
	OPENSSL_cleanse(&net->credential, sizeof(net->credential));
	tally_cleanup(&net->tally);
	free(net->interfaces);
	free(net);
}

static const char *listening_advice(int err)
{
	if (err == -EADDRINUSE)
		return "the address is in use; stop what listens there, or choose another port";
	if (err == -EADDRNOTAVAIL)
		return "this host has no such address; choose one that `ip address` shows";
	if (err == -EACCES)
		return "that port needs privileges; choose one above 1023";
	return strerror(-err);
}

MAY_WAIT void lnet_add_local_nids(const struct settings *settings, const struct nid *known,
				  struct nid_list *list)
{
	struct address_list own;

	if (!address_parse(known, &own) || address_is_loopback(own.at))
		return;
	SCOPED(heap) struct interfaces *all = interfaces_find(settings->net_interfaces);
	interfaces_add_nids(all, &(struct nid){ .kind = NID_VERBS }, own.at->any.sa_family, list);
	interfaces_add_nids(all, &(struct nid){ .kind = NID_TCP }, own.at->any.sa_family, list);
}

static MAY_WAIT void offer(struct lnet *net, struct nid nid, const union address *address)
{
	if (!address_is_wildcard(address)) {
		address_to_nid(address, &nid);
		nid_list_add(&net->offered, &nid);
		return;
	}
	SCOPED(heap) struct interfaces *all = interfaces_find(net->config.settings->net_interfaces);
	size_t before = net->offered.count;

	interfaces_add_nids(all, &nid, AF_INET, &net->offered);
	if (net->offered.count == before && address_is_ipv6_wildcard(address))
		interfaces_add_nids(all, &nid, AF_INET6, &net->offered);
}

MAY_WAIT int lnet_listen(struct lnet *net, struct nid *nid, struct error *error)
{
	const struct driver *driver = driver_of(nid);
	struct listener *listener = NULL;
	struct address_list addresses;
	struct error cause = { "" };
	int err = address_resolve(nid, &addresses, error);

	if (err)
		return err;

	union address *address = addresses.at;

	/* A name may also stand for addresses that this host does not have. */
	for (;; address++) {
		err = driver->listen(net, address, &listener, &cause);
		if ((err != -EADDRNOTAVAIL && err != -EAFNOSUPPORT) ||
		    address == &addresses.at[addresses.count - 1])
			break;
	}
	if (err) {
		SCOPED(heap) char *name = nid_format(nid);

		return error_set(error, err, "cannot listen on %s: %s", name,
				 *cause.text ? cause.text : listening_advice(err));
	}
	nid->port = address_port(address);
	listener->net = net;
	listener->nid = *nid;
	listener->tally = tally_add_rail(&net->tally, nid, address);
	offer(net, *nid, address);
	if (net->stopping) {
		driver->unlisten(listener);
		return endpoint_cancelled(error);
	}
	list_append(&net->listeners, &listener->link);
	return 0;
}

MAY_WAIT bool endpoint_admit(struct lnet *net)
{
	while (!net->stopping && net->stranger_count >= ENDPOINT_MAX_STRANGERS) {
		struct lnet_conn *oldest =
			container_of(net->strangers.next, struct lnet_conn, stranger_link);
		uint64_t due = oldest->started_at + STRANGER_GRACE;

		if (clock_now() < due)
			waitq_wait(&net->changed, due);
		else
			conn_fail(oldest, -ETIMEDOUT, "%s was too slow with its handshake",
				  oldest->name);
	}
	return !net->stopping;
}

void endpoint_complain(struct lnet *net, const char *text)
{
	uint64_t now = clock_now();

	if (now < net->next_complaint)
		return;
	net->next_complaint = now + SEC;
	log_warning("%s", text);
}

static bool pool_holds(const struct buf_pool *pool, const struct iovec *iov)
{
	if (!pool)
		return false;

	size_t offset = (uintptr_t)iov->iov_base - (uintptr_t)buf_pool_base(pool);

	return offset < buf_pool_size(pool) && iov->iov_len <= buf_pool_size(pool) - offset;
}

int endpoint_check_bulk(const struct lnet *net, const struct lnet_memory *memory,
			const struct iovec *iov, size_t count, size_t *size, struct error *error)
{
	*size = iov_size(iov, count);
	if (count > LNET_MAX_IOV || *size > LNET_MAX_BULK)
		return error_set(error, -EMSGSIZE,
				 "%zu bytes in %zu pieces are more than one call carries", *size,
				 count);
	/* TCP could send any memory, but then a mistake would show only on RDMA. */
	for (size_t i = 0; i < count; i++)
		if (iov[i].iov_len && !pool_holds(net->config.pool, &iov[i]) &&
		    !lnet_memory_holds(memory, iov[i].iov_base, iov[i].iov_len))
			return error_set(error, -EFAULT, "bulk data lies outside the buffer pool");
	return 0;
}
