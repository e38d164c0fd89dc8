#include "common/drive.h"

#include <nvme/types.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "common/fault.h"

#define MOST_DRIVES 32
#define PATIENCE (10 * SEC)

/* Whichever of the watch and the thread lets go last frees it. */
struct look {
	atomic_bool let_go;
	dev_t number;
	size_t count;
	struct blockdev devices[MOST_DRIVES];
	struct smart logs[MOST_DRIVES];
	int errors[MOST_DRIVES];
};

struct member {
	struct blockdev device;
	int err;
	bool has_smart;
	struct smart smart;
	struct drive_growth media_errors;
};

struct drive_watch {
	dev_t number;
	struct look *look; /* that is under way */
	bool has_begun, has_looked;
	uint64_t began;
	size_t count;
	struct member members[MOST_DRIVES];
	struct drive_growth io_errors, checksum_errors;
};

bool drive_growth_is_excessive(struct drive_growth *growth, uint64_t count, uint64_t now)
{
	bool continues = growth->started && count >= growth->base;

	growth->excessive |= continues && count - growth->base >= DRIVE_MOST_ERRORS;
	if (!continues || now - growth->since >= DRIVE_DAY)
		*growth = (struct drive_growth){ true, growth->excessive, count, now };
	return growth->excessive;
}

const char *drive_smart_failure(const struct smart *smart)
{
	static const struct {
		uint8_t bits;
		const char *words;
	} causes[] = {
		{ NVME_SMART_CRIT_MEDIA, "it has become read-only" },
		{ NVME_SMART_CRIT_DEGRADED, "it reports that its reliability is degraded" },
		{ NVME_SMART_CRIT_VOLATILE_MEMORY, "its protection against power loss has failed" },
		{ NVME_SMART_CRIT_SPARE, "it is running out of spare blocks" },
		{ (uint8_t)~NVME_SMART_CRIT_TEMPERATURE, "it reports a critical warning" },
	};
	uint8_t bits = smart->critical_warning;

	if (smart->available_spare < smart->spare_threshold)
		bits |= NVME_SMART_CRIT_SPARE;
	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (bits & causes[i].bits)
			return causes[i].words;
	return NULL;
}

/* Heat passes, comes to a whole rack at once, and would only be made worse by a drain. */
const char *drive_smart_warning(const struct smart *smart)
{
	if (smart->critical_warning & NVME_SMART_CRIT_TEMPERATURE)
		return "its temperature is out of range; check the cooling";
	if (smart->percentage_used >= 100)
		return "it has used up its rated endurance; plan to replace it";
	return NULL;
}

struct drive_watch *drive_watch_new(const char *dir)
{
	struct drive_watch *watch = xcalloc(1, sizeof(*watch));
	struct stat status;

	if (dir && !stat(dir, &status))
		watch->number = status.st_dev;
	drive_growth_is_excessive(&watch->io_errors, 0, clock_now());
	watch->checksum_errors = watch->io_errors;
	return watch;
}

static void let_go(struct look *look)
{
	if (atomic_exchange(&look->let_go, true))
		free(look);
}

void drive_watch_free(struct drive_watch *watch)
{
	if (watch && watch->look)
		let_go(watch->look);
	free(watch);
}

static void *run_look(void *arg)
{
	struct look *look = arg;

	look->count = blockdev_find(look->number, look->devices, MOST_DRIVES);
	for (size_t i = 0; i < look->count; i++)
		look->errors[i] = blockdev_read_smart(&look->devices[i], &look->logs[i]);
	if (fault_point(drive_look)) {
		look->count = max_u64(look->count, 1);
		look->errors[0] = 0;
		look->logs[0].critical_warning |= NVME_SMART_CRIT_DEGRADED;
	}
	let_go(look);
	return NULL;
}

/* Not by offload, whose caller would have to wait for it before it could stop. */
static void begin_look(struct drive_watch *watch, uint64_t now)
{
	pthread_attr_t attributes;
	pthread_t thread;
	sigset_t blocked;

	watch->has_begun = true;
	watch->began = now;
	if (!major(watch->number) && !fault_is_armed(drive_look)) {
		watch->has_looked = true;
		return;
	}
	watch->look = xcalloc(1, sizeof(*watch->look));
	watch->look->number = watch->number;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setsigmask_np(&attributes, &blocked);
	if (pthread_create(&thread, &attributes, run_look, watch->look)) {
		free(watch->look);
		watch->look = NULL;
	}
	pthread_attr_destroy(&attributes);
}

/* A drive that has stopped answering keeps its last log, and so does not seem to have healed. */
static struct member member_for(const struct drive_watch *watch, const struct blockdev *device)
{
	for (size_t i = 0; i < watch->count; i++)
		if (!strcmp(watch->members[i].device.name, device->name) &&
		    !strcmp(watch->members[i].device.serial, device->serial))
			return watch->members[i];
	return (struct member){ .device = *device };
}

static void end_look(struct drive_watch *watch, uint64_t now)
{
	SCOPED(heap) struct look *look = watch->look;
	struct member members[MOST_DRIVES];

	for (size_t i = 0; i < look->count; i++) {
		struct member *member = &members[i];

		*member = member_for(watch, &look->devices[i]);
		member->err = look->errors[i];
		if (member->err)
			continue;
		member->has_smart = true;
		member->smart = look->logs[i];
		drive_growth_is_excessive(&member->media_errors, member->smart.media_errors, now);
	}
	watch->count = look->count;
	memcpy(watch->members, members, look->count * sizeof(*members));
	watch->look = NULL;
	watch->has_looked = true;
}

static const char *explain_unread(int err)
{
	switch (err) {
	case 0:
		return NULL;
	case -ENOTTY:
		return "it is not an NVMe drive";
	case -EACCES:
		return "the server may not read it; that takes root, or CAP_SYS_ADMIN and the "
		       "device";
	case -ENOENT:
		return "the drive is not in the server's /dev";
	default:
		return "the drive does not give it; see the kernel's log";
	}
}

static struct drive_health health_of(const struct member *member)
{
	struct drive_health health = { member->device, .unread = explain_unread(member->err) };

	if (!member->has_smart)
		return health;
	health.smart = &member->smart;
	health.warning = drive_smart_warning(health.smart);
	health.failing = drive_smart_failure(health.smart);
	if (!health.failing && member->media_errors.excessive)
		health.failing = "its media errors are growing";
	return health;
}

static int gravity(const struct drive_health *health)
{
	return 4 * !!health->failing + 2 * !!health->warning + !!health->smart;
}

static struct drive_health worst_member(const struct drive_watch *watch)
{
	struct drive_health worst = { .unread =
					      watch->has_looked
						      ? "no block device is found under the target"
						      : "it has not been read yet" };

	for (size_t i = 0; i < watch->count; i++) {
		struct drive_health health = health_of(&watch->members[i]);

		if (!i || gravity(&health) > gravity(&worst))
			worst = health;
	}
	return worst;
}

struct drive_health drive_watch_poll(struct drive_watch *watch, uint64_t interval,
				     const struct drive_counts *counts)
{
	uint64_t now = clock_now();

	if (watch->look && watch->look->let_go)
		end_look(watch, now);
	if (!watch->look && (!watch->has_begun || now - watch->began >= interval))
		begin_look(watch, now);

	struct drive_health health = worst_member(watch);

	if (watch->look && now - watch->began >= PATIENCE)
		health.warning =
			"it does not answer when asked for its health; see the kernel's log";
	if (counts->ended_service && !health.failing)
		health.failing = "an error has taken its target out of service";
	if (drive_growth_is_excessive(&watch->io_errors, counts->io_errors, now) && !health.failing)
		health.failing = "its I/O errors are growing";
	if (drive_growth_is_excessive(&watch->checksum_errors, counts->checksum_errors, now) &&
	    !health.failing)
		health.failing = "its checksum errors are growing";
	return health;
}
