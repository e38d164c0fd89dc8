#include "tools/sheen/rebuild.h"

#include <stdio.h>

#include "common/text.h"

char *rebuild_describe(const Sheen__Rebuild *rebuild)
{
	uint64_t seconds = rebuild->time_left / SEC + 1;
	char outlook[64];

	if (rebuild->time_left)
		snprintf(outlook, sizeof(outlook),
			 "about %" PRIu64 ":%02" PRIu64 ":%02" PRIu64 " left", seconds / 3600,
			 seconds / 60 % 60, seconds % 60);
	else
		snprintf(outlook, sizeof(outlook), "%s", rebuild->running ? "running" : "waiting");
	return xasprintf("%" PRIu64 " files degraded, %" PRIu64 " to move; %s done, %s to go, %s",
			 rebuild->degraded_files, rebuild->moving_files,
			 text_size(rebuild->bytes_done).text, text_size(rebuild->bytes_left).text,
			 outlook);
}
