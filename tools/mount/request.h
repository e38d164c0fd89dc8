/* What mount.sheen was asked to do. */
#pragma once

#include "common/daemon.h"
#include "lnet/nid.h"

struct request {
	const char *source;
	char *point; /* absolute, with no links */
	bool fake;   /* -f: check, and mount nothing */
	bool no_utab, sloppy, verbose;
	unsigned long flags; /* MS_RDONLY and the like */
	bool allow_other, patient;
	/* The files are absolute paths or NULL. */
	char *key_file, *config_file, *log_file, *pid_file;
	char *mgsnode;
	bool foreground, restart;
	char *options;	    /* all of them, as mount.sheen takes them in any working directory */
	char **assignments; /* section.key=value */
	size_t assignment_count;
};

/* Fills all but the point, which it gives as it was written. Exits on wrong usage. */
const char *request_parse(struct request *request, int argc, char **argv);
void request_cleanup(struct request *request);

/* @path made absolute, so that it outlasts the working directory. The caller frees it. */
char *request_path(const char *path);

struct client_source {
	struct nid_list mds;
	const char *fsname, *subdir;
};
/* NIDS:/FSNAME[/SUBDIR]. Cuts up @text, into which the names then point. */
int request_parse_source(struct client_source *source, char *text, struct error *error);

/* The settings file with the options on top. */
int request_settings(const struct request *request, struct settings *settings, struct error *error);
/* The flags as libfuse spells them. The caller frees it. */
char *request_kernel_options(const struct request *request);
