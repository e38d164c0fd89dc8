/*
 * A cluster file: one file system, and the part that each host has in it. docs/cluster-setup.md
 * lists the keys. Every text is owned, and is NULL where the kind of part has no use for it.
 */
#pragma once

#include "common/settings.h"
#include "common/target.h"

#define SITE_DEFAULT_FILE "/etc/sheen/cluster.yaml"

/* In the order in which they start. */
enum part_kind {
	PART_MDT,
	PART_STANDBY,
	PART_OST,
	PART_CLIENT,
	PART_KINDS
};

enum part_state {
	PART_BROKEN, /* it is left alone, for the reason in @problem */
	PART_BLANK,
	PART_STOPPED,
	PART_DEAD, /* mounted, but its daemon is gone */
	PART_RUNNING
};

/* A target or a client's mount. Lists are joined by commas. */
struct part {
	enum part_kind kind;
	size_t line;
	char *hosts;		  /* a target's host, or a client's patterns */
	char *device, *directory; /* a target has one of the two */
	char *mount, *options;
	char *nids;
	char *index_text, *domain, *size, *pools;
	char *subdir;

	/* From the rest of the file. */
	uint32_t index;
	char *fsname, *mgsnode, *key;

	/* As found on this host. */
	enum part_state state;
	struct error problem;
};

struct site {
	char *fsname, *key, *database;
	char *settings; /* as mount options */
	struct part *parts;
	size_t count;
	char *host; /* once one is chosen */
};

#define site_for_each(each, site)                                                                  \
	for (struct part * (each) = (site)->parts;                                                 \
	     (each) && (each) < (site)->parts + (site)->count; (each)++)

/* All of the file or none: the error names the line. @site starts zeroed. */
int site_read(struct site *site, const char *path, struct error *error);
/* The last step of that. On failure *line is that of the entry. */
int site_complete(struct site *site, size_t *line, struct error *error);
/* Reads the file, and keeps the parts of @host in the order of their kinds. NULL is this host. */
int site_load(struct site *site, const char *path, const char *host, struct error *error);
/* In place of a file: the targets and clients that are mounted here. */
int site_discover(struct site *site, struct error *error);
void site_cleanup(struct site *site);

/* Valid until the next is added. */
struct part *site_add(struct site *site, enum part_kind kind);
/* The first of that kind, or NULL. */
struct part *site_find(const struct site *site, enum part_kind kind);

/* "scratch-OST0003"; a client's is "client". */
struct target_name part_name(const struct part *part);
/* What mount.sheen is given to mount. The caller frees it. */
char *part_source(const struct part *part);
/* Applies those of the mount @options that are settings, and sets *key if they name one. */
int site_apply_options(struct settings *settings, char **key, const char *options,
		       struct error *error);
/* What its daemon will start with. */
int part_settings(struct settings *settings, const struct part *part, struct error *error);
