/* What is becoming of a thread that waits for the mount, read from /proc. */
#pragma once

#include <sys/types.h>

enum fate {
	FATE_WAITING, /* or it cannot be seen */
	FATE_DYING,   /* of a signal, so it will not see what its call returns */
	FATE_UNMOUNTING,
};

/* Blocks the thread, and may wait for the mount. */
enum fate fate_of(pid_t thread);
