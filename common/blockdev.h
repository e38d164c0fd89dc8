/* The drives that a block device is made of, and their SMART logs. Every call blocks the thread. */
#pragma once

#include <sys/types.h>

#include "common/base.h"

/* A whole drive. What it does not tell is empty. */
struct blockdev {
	char name[32]; /* as in /dev */
	char model[41], serial[21];
};

/* The fields of proto/drive.proto's Smart. */
struct smart {
	uint8_t critical_warning, available_spare, spare_threshold, percentage_used;
	int temperature;
	uint64_t media_errors, power_on_hours, unsafe_shutdowns;
};

/* Looks through partitions, device-mapper and md. Returns how many it found, up to @most. */
size_t blockdev_find(dev_t number, struct blockdev *found, size_t most);

/* -ENOTTY unless it is an NVMe drive, -EACCES without the right, and -EIO if it refuses. */
int blockdev_read_smart(const struct blockdev *device, struct smart *smart);
