#include "mds/drives.h"

#include <ctype.h>

#include "common/log.h"
#include "common/target.h"
#include "mds/map.h"
#include "mds/upkeep/evacuate.h"
#include "proto/drive.h"

/* With these a page of the status stays within what a mount can pass on. */
#define MAX_NAME 40
#define MAX_REASON 100
#define MAX_PERCENT 255
#define COLDEST (-273)
#define HOTTEST 1000

struct drives {
	struct drive_watch *watch;
	Sheen__Drive *mdt;
};

static char *plain(char *out, const char *text, size_t most)
{
	size_t length = strnlen(text, most);

	for (size_t i = 0; i < length; i++)
		out[i] = isascii(text[i]) && isprint(text[i]) ? text[i] : '?';
	out[length] = '\0';
	return out;
}

static Sheen__Smart bounded_smart(const Sheen__Smart *in)
{
	Sheen__Smart smart = *in;

	smart.base.n_unknown_fields = 0;
	smart.critical_warning &= UINT8_MAX;
	smart.available_spare = min_u64(in->available_spare, MAX_PERCENT);
	smart.spare_threshold = min_u64(in->spare_threshold, MAX_PERCENT);
	smart.percentage_used = min_u64(in->percentage_used, MAX_PERCENT);
	if (in->temperature < COLDEST || in->temperature > HOTTEST)
		smart.temperature = 0;
	return smart;
}

/* A copy of bounded size whose texts are printable ASCII. */
static Sheen__Drive *bounded(const Sheen__Drive *in, const char *advice)
{
	char names[3][MAX_NAME + 1], reasons[3][MAX_REASON + 1];
	Sheen__Drive drive = *in;
	Sheen__Smart smart;

	if (in->smart) {
		smart = bounded_smart(in->smart);
		drive.smart = &smart;
	}
	drive.base.n_unknown_fields = 0;
	drive.device = plain(names[0], in->device, MAX_NAME);
	drive.model = plain(names[1], in->model, MAX_NAME);
	drive.serial = plain(names[2], in->serial, MAX_NAME);
	drive.failing = plain(reasons[0], in->failing, MAX_REASON);
	drive.warning = plain(reasons[1], in->warning, MAX_REASON);
	drive.unread = plain(reasons[2], in->unread, MAX_REASON);
	drive.advice = (char *)(in->failing[0] ? advice : "");
	return message_copy(&drive.base);
}

/* Puts @in in the place of *kept, and logs what has changed. */
static void take_report(Sheen__Drive **kept, const Sheen__Drive *in, struct target_name name,
			const char *advice)
{
	SCOPED(message) Sheen__Drive *old = *kept;
	const char *was_failing = old ? old->failing : "", *warned = old ? old->warning : "";
	const Sheen__Drive *new = *kept = in ? bounded(in, advice) : NULL;

	if (!new)
		return;
	if (new->failing[0] && strcmp(new->failing, was_failing) != 0)
		log_error("the drive of %s is failing: %s", name.text, new->failing);
	if (!new->failing[0] && was_failing[0])
		log_info("the drive of %s is no longer reported as failing", name.text);
	if (new->warning[0] && strcmp(new->warning, warned) != 0)
		log_warning("the drive of %s needs attention: %s", name.text, new->warning);
}

void drives_hear(struct mds *mds, uint32_t id, const Sheen__Register *in)
{
	struct ost *ost = map_find(mds, id);

	if (ost_is_lost(ost))
		return;

	/* It lasts, for the old report is freed only once the new one is made. */
	const char *advice = ost_is_failing(ost) ? ost->drive->advice : "see 'sheen drives'";

	ost->has_reported = true;
	take_report(&ost->drive, in->drive, target_name(mds->label->fsname, false, in->index),
		    advice);
}

static bool is_in_database(const struct mds *mds)
{
	return mds->journal.store->tenure;
}

static void look_at_mdt(struct mds *mds)
{
	struct drives *drives = mds->drives;
	SCOPED(message)
	Sheen__Drive *drive = drive_describe(drives->watch, mds->settings->mds_drive_interval,
					     &mds->journal.drive);
	Sheen__Drive told = *drive;

	if (is_in_database(mds))
		told.unread = "the metadata is in PostgreSQL, whose drives are not watched";
	take_report(&drives->mdt, &told, target_name(mds->label->fsname, true, 0),
		    "take a backup with 'sheen backup' now, and move the MDT to another drive");
}

static MAY_WAIT void watch_drives(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, SEC)) {
		look_at_mdt(mds);
		evacuate_tick(mds);
	}
}

void drives_start(struct mds *mds)
{
	mds->drives = xcalloc(1, sizeof(*mds->drives));
	mds->drives->watch = drive_watch_new(is_in_database(mds) ? NULL : mds->dir);
	look_at_mdt(mds);
	mds_spawn(mds, watch_drives, 0);
}

void drives_free(struct mds *mds)
{
	if (!mds->drives)
		return;
	drive_watch_free(mds->drives->watch);
	message_free(mds->drives->mdt);
	free(mds->drives);
	mds->drives = NULL;
}

const Sheen__Drive *drives_find(struct mds *mds, uint32_t id)
{
	if (!id)
		return mds->drives ? mds->drives->mdt : NULL;

	const struct ost *ost = map_find(mds, id);

	return ost_is_lost(ost) ? NULL : ost->drive;
}

static void add_to_status(struct mds *mds, Sheen__StatusReply *reply, uint32_t id)
{
	Sheen__TargetDrive entry = SHEEN__TARGET_DRIVE__INIT;

	entry.id = id;
	entry.drive = (Sheen__Drive *)drives_find(mds, id);
	if (entry.drive)
		reply->drives[reply->n_drives++] = message_copy(&entry.base);
}

void drives_add_to_status(struct mds *mds, Sheen__StatusReply *reply)
{
	reply->drives = xcalloc(reply->map->n_targets + 1, sizeof(void *));
	add_to_status(mds, reply, 0);
	for (size_t i = 0; i < reply->map->n_targets; i++)
		add_to_status(mds, reply, reply->map->targets[i]->id);
}
