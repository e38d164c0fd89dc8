#include "common/blockdev.h"

#include <ctype.h>
#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <nvme/ioctl.h>
#include <stdio.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define MOST_LAYERS 8
#define ZERO_CELSIUS 273

struct search {
	struct blockdev *found;
	size_t count, most;
};

static void read_attribute(const char *dir, const char *name, char *text, size_t size)
{
	SCOPED(heap) char *path = xasprintf("%s/device/%s", dir, name);
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);

	while (length > 0 && isspace((unsigned char)text[length - 1]))
		length--;
	text[length > 0 ? length : 0] = '\0';
}

/* With NVMe multipath the `device` is a subsystem, not a controller, and has the same files. */
static void add_drive(struct search *search, const char *dir)
{
	struct blockdev device;

	snprintf(device.name, sizeof(device.name), "%s", strrchr(dir, '/') + 1);
	for (size_t i = 0; i < search->count; i++)
		if (!strcmp(search->found[i].name, device.name))
			return;
	read_attribute(dir, "model", device.model, sizeof(device.model));
	read_attribute(dir, "serial", device.serial, sizeof(device.serial));
	search->found[search->count++] = device;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void descend(struct search *search, const char *link, unsigned layer)
{
	SCOPED(heap) char *dir = realpath(link, NULL);

	if (!dir || layer == MOST_LAYERS || search->count == search->most)
		return;

	SCOPED(heap) char *partition = xasprintf("%s/partition", dir);

	if (!access(partition, F_OK))
		*strrchr(dir, '/') = '\0';

	SCOPED(heap) char *below = xasprintf("%s/slaves", dir);
	SCOPED(heap) struct dirent **entries = NULL;
	int count = scandir(below, &entries, is_visible, versionsort);

	if (count <= 0)
		add_drive(search, dir);
	for (int i = 0; i < count; i++) {
		SCOPED(heap) char *next = xasprintf("%s/%s", below, entries[i]->d_name);

		free(entries[i]);
		descend(search, next, layer + 1);
	}
}

size_t blockdev_find(dev_t number, struct blockdev *found, size_t most)
{
	SCOPED(heap) char *link = xasprintf("/sys/dev/block/%u:%u", major(number), minor(number));
	struct search search = { found, 0, most };

	descend(&search, link, 0);
	return search.count;
}

/* The log's counters have 128 bits. */
static uint64_t narrow(const uint8_t *counter)
{
	uint64_t halves[2];

	memcpy(halves, counter, sizeof(halves));
	return halves[1] ? UINT64_MAX : le64toh(halves[0]);
}

/* A namespace passes the command to its controller, or with multipath to one that is live. */
int blockdev_read_smart(const struct blockdev *device, struct smart *smart)
{
	if (strncmp(device->name, "nvme", strlen("nvme")) != 0)
		return -ENOTTY;

	SCOPED(heap) char *path = xasprintf("/dev/%s", device->name);
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct nvme_smart_log log = { 0 };
	int status = fd < 0 ? -1 : nvme_get_log_smart(fd, NVME_NSID_ALL, false, &log);

	if (status < 0)
		return errno == EPERM ? -EACCES : -errno;
	if (status)
		return -EIO;

	int kelvin = log.temperature[0] | log.temperature[1] << 8;

	*smart = (struct smart){
		.critical_warning = log.critical_warning,
		.available_spare = log.avail_spare,
		.spare_threshold = log.spare_thresh,
		.percentage_used = log.percent_used,
		.temperature = kelvin ? kelvin - ZERO_CELSIUS : 0,
		.media_errors = narrow(log.media_errors),
		.power_on_hours = narrow(log.power_on_hours),
		.unsafe_shutdowns = narrow(log.unsafe_shutdowns),
	};
	return 0;
}
