/* Block devices. One that is a target holds an XFS file system whose root is the target. */
#pragma once

#include "common/target.h"

/* The XFS label. It has too little room for a target's name. */
#define DEVICE_LABEL "sheen"
/* mkfs.xfs makes nothing smaller. */
#define DEVICE_MIN_SIZE (300 * MIB)

struct device {
	uint64_t size;
	bool is_xfs;
	bool is_target;
	bool is_named;	 /* its label could be read */
	char holds[128]; /* for people: "scratch-OST0003", "a gpt partition table"; empty if blank
			  */
};

/* Changes nothing on the device. -EBUSY if it is mounted or otherwise claimed. */
int device_probe(struct device *device, const char *path, struct error *error);

/* A mount that no other process sees, and that ends with this one at the latest. */
struct device_mount {
	int fd;
	char dir[32]; /* empty if it is not mounted */
};
int device_mount(struct device_mount *mount, const char *path, bool read_only, struct error *error);
void device_mount_cleanup(struct device_mount *mount);
