/*
 * A handle on a daemon, which need not be our child. A process id may be stale or reused, so each
 * way of finding one first pins the process (pidfd) and only then checks that it is the one meant.
 */
#pragma once

#include <sys/types.h>

#include "common/base.h"

struct process {
	pid_t pid; /* 0 if there is none */
	int fd;
};

/* The server of the target in @dir. -EBUSY if it has one that cannot be reached from here. */
int process_find_holder(struct process *process, const char *dir, struct error *error);
/* The server that was started here on @point, for when its lock cannot be read. */
struct process process_find_server(const char *point);
/* Likewise a client's daemon, which outlives its mount while it has writes to deliver. */
struct process process_find_client(const char *point);
/* @pid, if it runs @program and, unless that is NULL, has @argument. */
struct process process_find(pid_t pid, const char *program, const char *argument);
/* @pid unchecked, for a child: its id is not reused, and it shows no name just after its exec. */
struct process process_pin(pid_t pid);
void process_cleanup(struct process *process);

/* The id of every process, and then 0. The caller frees them. */
pid_t *process_list(void);
/* One @field of /proc/@pid/status, which the caller frees; empty if the process is gone. */
char *process_status(pid_t pid, const char *field);
bool process_shares_our_mounts(pid_t pid);

/* Whether it is exiting, or has a signal waiting that will end it. */
bool process_is_dying(const struct process *process);
/* Does nothing if there is no process, or if it has ended. */
int process_signal(const struct process *process, int signal, struct error *error);
/* Whether it had ended, with all its threads, by @deadline. */
bool process_wait(const struct process *process, uint64_t deadline);
