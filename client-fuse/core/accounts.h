/* The core's calls about quotas, projects and totals. The caller frees each reply. */
#pragma once

#include "client-fuse/core/core.h"
#include "proto/quota.pb-c.h"

/* -EDQUOT if @range plainly cannot be filled. Nothing is reserved. */
MAY_WAIT int core_await_quota(struct core_file *file, struct range range);

/* Of a volume or a project that has a limit, and otherwise of the file system. */
MAY_WAIT int core_get_space(struct core *core, uint64_t ino, Sheen__GetSpaceReply **out);
MAY_WAIT int core_statfs_at(struct core *core, uint64_t ino, struct statvfs *out);

MAY_WAIT int core_get_quota(struct core *core, const struct caller *caller,
			    Sheen__GetQuota *request, Sheen__GetQuotaReply **out);
MAY_WAIT int core_get_totals(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__GetTotalsReply **out);
MAY_WAIT int core_get_project(struct core *core, const struct caller *caller, uint64_t ino,
			      Sheen__Project **out);
MAY_WAIT int core_set_project(struct core *core, const struct caller *caller, uint64_t ino,
			      Sheen__Project *project);
