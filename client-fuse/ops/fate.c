#include "client-fuse/ops/fate.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "common/base.h"

#define BIT_OF(signal) ((uint64_t)1 << ((signal)-1))
/* By default these stop a process, or do nothing. */
#define HARMLESS                                                                                   \
	(BIT_OF(SIGCHLD) | BIT_OF(SIGCONT) | BIT_OF(SIGURG) | BIT_OF(SIGWINCH) | BIT_OF(SIGSTOP) | \
	 BIT_OF(SIGTSTP) | BIT_OF(SIGTTIN) | BIT_OF(SIGTTOU))

struct status {
	uint64_t pending, spared;
	bool traced, has_memory, unmounts;
};

static const char *value_of(const char *line, const char *name)
{
	return strncmp(line, name, strlen(name)) ? NULL : line + strlen(name);
}

static void take_line(struct status *status, const char *line)
{
	const char *value;

	if ((value = value_of(line, "SigPnd:")) || (value = value_of(line, "ShdPnd:")))
		status->pending |= strtoull(value, NULL, 16);
	else if ((value = value_of(line, "SigBlk:")) || (value = value_of(line, "SigIgn:")) ||
		 (value = value_of(line, "SigCgt:")))
		status->spared |= strtoull(value, NULL, 16);
	else if ((value = value_of(line, "TracerPid:")))
		status->traced = strtoull(value, NULL, 10) != 0;
	else if ((value = value_of(line, "Name:\t")))
		status->unmounts = !strcmp(value, "umount\n") || value_of(value, "fusermount");
	else if (value_of(line, "VmSize:"))
		status->has_memory = true;
}

static FILE *open_entry(pid_t thread, const char *name)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/%s", thread, name);

	return fopen(path, "re");
}

/* Field 52 is the status for wait(2). The second is the name, which may hold anything. */
static bool exits_by_signal(pid_t thread)
{
	char line[2048] = "";
	FILE *file = open_entry(thread, "stat");

	if (!file)
		return false;
	line[fread(line, 1, sizeof(line) - 1, file)] = 0;
	fclose(file);

	const char *field = strrchr(line, ')');

	for (int i = 2; field && i < 52; i++)
		field = strchr(field + 1, ' ');
	return field && WIFSIGNALED((int)strtol(field, NULL, 10));
}

enum fate fate_of(pid_t thread)
{
	struct status status = { 0 };
	SCOPED(heap) char *line = NULL;
	size_t capacity = 0;
	FILE *file = open_entry(thread, "status");

	if (!file)
		return FATE_WAITING;
	while (getline(&line, &capacity, file) > 0)
		take_line(&status, line);
	fclose(file);

	/* A debugger may swallow any other signal. */
	uint64_t fatal = status.traced ? BIT_OF(SIGKILL) : ~(status.spared | HARMLESS);

	/* Only one that is exiting is asked further: a thread in execve(2) would keep us waiting.
	 */
	if ((status.pending & fatal) || (!status.has_memory && exits_by_signal(thread)))
		return FATE_DYING;
	return status.unmounts ? FATE_UNMOUNTING : FATE_WAITING;
}
