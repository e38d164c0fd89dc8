/* The files of assets/, which are built into the program. They hold nothing of the cluster. */
#pragma once

struct asset {
	const char *path, *type;
	const char *start, *end;
};

/* NULL if there is none. */
const struct asset *assets_find(const char *path);
