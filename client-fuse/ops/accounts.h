/* The attributes of proto/mount.h that concern quotas, projects and totals. */
#pragma once

#include "client-fuse/ops/ops.h"

/* -EOPNOTSUPP for other names. The caller frees the report. */
MAY_WAIT int accounts_report(fuse_req_t req, uint64_t ino, const char *name, void **report);
MAY_WAIT int accounts_set_project(fuse_req_t req, uint64_t ino, const ProtobufCBinaryData *value);
