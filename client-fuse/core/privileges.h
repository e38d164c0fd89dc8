/* Setuid, setgid and the capability, which a file loses when it is written. */
#pragma once

#include "client-fuse/core/core.h"

struct pin;

/* Any writer removes the capability. */
struct writer {
	bool unprivileged; /* it clears setuid, and setgid if the group may run the file */
	/* Whether it clears setgid though the group may not. */
	MAY_WAIT bool (*loses_setgid)(void *arg, const struct stat *file);
	void *arg;
};

struct privileges {
	struct stat stat; /* the mode and the owner alone */
	bool open_for_writing;
};

/* As last heard of, with no lease behind them. Asks the MDS only about an unknown inode. */
MAY_WAIT int core_privileges(struct core *core, const struct caller *caller, uint64_t ino,
			     struct privileges *out);

/* Within the core: lease_pin, once the file has lost what @writer, if not NULL, takes from it. */
MAY_WAIT int privileges_pin_for_write(struct pin *pin, struct core_file *file,
				      const struct writer *writer, struct range range);
