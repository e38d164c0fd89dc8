/* One part of a site on this host: finding out its state, and changing it through the tools. */
#pragma once

#include "proto/mds.pb-c.h"
#include "tools/mounts.h"
#include "tools/sheen/site.h"

/* Sets its state. It changes nothing, and calls no server. */
void part_survey(struct part *part);
/* Marks it as one to leave alone. The text has the cause and, after "; ", the way out. */
#define part_refuse(part, ...)                                                                     \
	do {                                                                                       \
		error_format(&(part)->problem, __VA_ARGS__);                                       \
		(part)->state = PART_BROKEN;                                                       \
	} while (0)

/* Each refuses a blank target that may not be formatted. @status is NULL if the MDS is silent. */
void part_judge_mdt(struct part *part, const struct site *site);
void part_judge_ost(struct part *part, const Sheen__StatusReply *status, bool replace);

/* Where an MDS is told to listen, as NIDs that the caller frees; NULL for its default. */
char *part_listen(const struct part *part);

/* mkfs.sheen is never passed --reformat, so it checks again that the target is blank. */
int part_format(const struct part *part, const struct site *site, bool replace,
		struct error *error);
int part_start(const struct part *part, struct error *error);
/* Whether its mount point has something of its file system, alive or not. */
bool part_is_mounted(const struct part *part);
bool part_is_client_of(const struct mount_info *mount, const char *fsname);
/* For one that is not mounted, and may be so only while it is started again after a crash. */
int part_stop_keeper(const struct part *part, struct error *error);
/* @flag is for umount.sheen, or NULL. */
int part_stop(const struct part *part, const char *flag, struct error *error);
/* For a client that is unmounted: fails while a daemon of its mount point is left. */
int part_check_delivered(const struct part *part, struct error *error);
