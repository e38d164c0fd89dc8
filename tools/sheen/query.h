/* Asking a mount, or the MDS itself. Replies are freed with message_free. */
#pragma once

#include "common/record.h"
#include "lnet/lnet.h"
#include "proto/mount.h"
#include "proto/mount.pb-c.h"
#include "proto/quota.h"
#include "proto/status.h"

/* Fails, and says so, unless @path lies on a Sheen client. */
int query_check_mount(const char *path, struct error *error);
/* Words for @err, which a call on @path gave while trying to do @what. */
int query_explain(int err, const char *what, const char *path, struct error *error);

int query_layout(Sheen__LayoutReport **report, const char *path, struct error *error);
int query_counters(Sheen__CounterReport **report, const char *path, struct error *error);
int query_admin(Sheen__AdminReport **report, const char *path, struct error *error);
int query_limited_space(Sheen__GetSpaceReply **reply, const char *path, struct error *error);
/* With @list, a page of those from @id on. */
int query_quota(Sheen__GetQuotaReply **reply, const char *path, enum account_kind kind, uint32_t id,
		bool list, struct error *error);
/* These two follow no link at the end of @path. The second calls it @name in an error. */
int query_totals(Sheen__GetTotalsReply **reply, const char *path, struct error *error);
int query_project(Sheen__Project **project, const char *path, const char *name,
		  struct error *error);
/* One page. */
int query_rails(Sheen__RailReport **report, const char *path, uint32_t first_target,
		struct error *error);
/* Every lock of the file. A long list comes in pages, between which it may change. */
int query_locks(Sheen__ListLocksReply **list, const char *path, struct error *error);

/* Both give a status with a map, which has every target, ordered by index and then by age. */
int query_status(Sheen__StatusReply **status, const char *path, struct error *error);
int query_mds_status(Sheen__StatusReply **status, const struct nid_list *mds, const struct key *key,
		     struct error *error);

/* Reads the status again and again until @is_done accepts it. It bears a minute of silence. */
typedef bool query_condition(const Sheen__StatusReply *status, const void *arg);
int query_await_mds(const struct nid_list *mds, const struct key *key, query_condition *is_done,
		    const void *arg, struct error *error);
