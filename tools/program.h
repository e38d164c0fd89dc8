/* Running other programs. They are looked for beside this one, on PATH, and in the usual places. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* A zeroed program is empty. The first argument is the name to look for, or a whole path. */
struct program {
	char **argv;
	size_t argc;
	const char *directory; /* where it runs; NULL is here */
	const char *title;     /* if set, it starts the words of a failure */
	bool shares_output;    /* it writes to our stdout and stderr, and is not quoted */
	bool passes_warnings;  /* what it wrote goes to our stderr if it succeeds */
	bool hides_root; /* for one that refuses to run as root, which then sees itself as nobody */
	pid_t pid;
	int output;
};

void program_add(struct program *program, const char *format, ...) PRINTF(2, 3);
void program_cleanup(struct program *program);

/* The path of @name, which the caller frees, or NULL. */
char *program_find(const char *name);

/*
 * If it fails, gives -ECHILD and its own complaint, less its name. It gets SIGTERM if this process
 * dies first.
 */
int program_run(struct program *program, struct error *error);
/* The two halves of that. */
int program_start(struct program *program, struct error *error);
int program_finish(struct program *program, struct error *error);
/* Leaves it running in a session of its own, with its output added to @log, and sets its pid. */
int program_detach(struct program *program, const char *log, struct error *error);
/* Runs them side by side, waits for all, and gives the first failure. */
int program_run_all(struct program *programs, size_t count, struct error *error);
