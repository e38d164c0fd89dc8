/*
 * The mount: the core, adapted to the kernel through libfuse's low-level API. Each request runs in
 * a fiber on the loop that read it.
 *
 * The kernel keeps names and attributes for as long as the core allows, and pages until the core
 * takes them back.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <stdatomic.h>

#include "client-fuse/core/core.h"
#include "client-fuse/core/privileges.h"
#include "client-fuse/mount.h"
#include "client-fuse/ops/images.h"
#include "common/fiber.h"

#define JOB_CACHE_SIZE 256

struct known_job {
	pid_t pid;
	uint64_t until;
	bool hasty; /* it may have been read just before the process ran another program */
	char name[CORE_MAX_JOB];
};

struct mount {
	const struct mount_config *config;
	const struct settings *settings;
	struct buf_pool *pool;
	struct core *core;
	struct fuse_session *session;
	struct rings *rings;
	char *_Atomic device;	/* its numbers as in mountinfo, between spaces; NULL until known */
	bool maps_direct_files; /* the kernel lets a file that goes around its pages be mapped */

	atomic_bool joined; /* until then requests wait; a change wakes `changed` */

	pthread_rwlock_t reading; /* channel.c: shared while a request is being taken in */

	struct monitor monitor; /* guards the rest */
	struct list handles;
	/* channel.c */
	struct list requests;
	uint64_t requests_listed;
	struct waitq request_ended;
	/* deserters.c */
	struct list deserted;
	atomic_uint deserted_count;
	uint64_t desertions;
	struct waitq deserted_ended;
	/* kernel_cache.c */
	struct list page_locks;
	uint64_t page_locks_taken;
	struct kept_images images;
	unsigned invalidations;
	bool detached;
	struct waitq changed;
	/* kernel_names.c */
	struct list removals;
	uint64_t removals_started;

	/* caller.c */
	struct known_job jobs[JOB_CACHE_SIZE];
	uint64_t next_hasty_search;
};

static inline struct mount *mount_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

/* The kernel's root is number 1, whichever directory is mounted. */
static inline uint64_t ino_from_kernel(const struct mount *mount, fuse_ino_t ino)
{
	return ino == FUSE_ROOT_ID ? core_root(mount->core) : ino;
}

static inline fuse_ino_t ino_for_kernel(const struct mount *mount, uint64_t ino)
{
	return ino == core_root(mount->core) ? FUSE_ROOT_ID : ino;
}

/* caller.c: who made a request. Only with @find_job does it wait to learn a new process's job. */
MAY_WAIT struct caller caller_of(fuse_req_t req, bool find_job);

/* permissions.c: the checks that the kernel leaves to the daemon, or makes on old attributes. */

/* Whether the mode and the ACL give the caller all of @access, which is R_OK and W_OK. */
MAY_WAIT bool caller_may(fuse_req_t req, const struct stat *stat, int access);
/* Whether the inode is setgid, and the caller is neither in its group nor allowed to keep that. */
MAY_WAIT bool caller_loses_setgid(fuse_req_t req, const struct stat *stat);
MAY_WAIT bool caller_sees_trusted(fuse_req_t req);
/*
 * For a change that takes the owner or @capability: -EPERM if the caller has neither. With
 * @as_owner set, the change must fail should the inode turn out to have another owner by then.
 */
MAY_WAIT int caller_check_owner(fuse_req_t req, uint64_t ino, int capability, bool *as_owner);
struct writer caller_as_writer(fuse_req_t req, bool unprivileged);

/* Each file fills in its operations. */
void ops_add_names(struct fuse_lowlevel_ops *ops);
void ops_add_attributes(struct fuse_lowlevel_ops *ops);
void ops_add_listings(struct fuse_lowlevel_ops *ops);
void ops_add_files(struct fuse_lowlevel_ops *ops);
void ops_add_reports(struct fuse_lowlevel_ops *ops);
void ops_add_locks(struct fuse_lowlevel_ops *ops);
void ops_add_extents(struct fuse_lowlevel_ops *ops);
void ops_add_xattrs(struct fuse_lowlevel_ops *ops);
void ops_want_acls(struct fuse_conn_info *connection);

/* reports.c: the attributes of proto/mount.h, and -EOPNOTSUPP for other names. */
MAY_WAIT int reports_get(fuse_req_t req, fuse_ino_t ino, const char *name,
			 ProtobufCBinaryData *value);
/* With no @value, removes it. */
MAY_WAIT int reports_set(fuse_req_t req, fuse_ino_t ino, const char *name,
			 const ProtobufCBinaryData *value);

/* names.c: the entry for an inode that a call found or made. */
struct fuse_entry_param entry_for(const struct mount *mount, const struct attributes *attributes);
/* The same for one that a lookup found @age ago, which the kernel may keep. */
struct fuse_entry_param entry_to_keep(struct mount *mount, const struct attributes *attributes,
				      uint64_t age);
