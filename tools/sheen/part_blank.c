/*
 * Whether a blank target is new, or stands where one has vanished. No record of our own says so,
 * since that could vanish too. The MDS knows every OST that has joined, and an MDT leaves traces:
 * the key that was made with it, and its OSTs.
 */
#include <unistd.h>

#include "tools/sheen/checkup.h"
#include "tools/sheen/part.h"
#include "tools/sheen/query.h"

void part_judge_mdt(struct part *part, const struct site *site)
{
	const char *path = part->device ?: part->directory;
	const char *way_out =
		site->database
			? "run 'mkfs.sheen --standby' on it, since the database has the metadata"
			: "see 'sheen restore' if it is lost";
	struct error error;

	if (access(part->key, F_OK) == 0) {
		part_refuse(
			part,
			"%s is blank, but the key %s shows that %s had an MDT; attach that, or %s. "
			"To begin an empty file system, remove the key",
			path, part->key, part->fsname, way_out);
		return;
	}
	site_for_each(ost, site)
		if (ost->kind == PART_OST && ost->state >= PART_STOPPED) {
			part_refuse(part,
				    "%s is blank, but %s shows that there was an MDT; attach that, "
				    "or %s",
				    path, part_name(ost).text, way_out);
			return;
		}
	if (checkup_probe(part->mgsnode, &error) == 0)
		part_refuse(part, "%s is blank, but an MDS answers at %s; correct the file", path,
			    part->mgsnode);
}

void part_judge_ost(struct part *part, const Sheen__StatusReply *status, bool replace)
{
	const char *path = part->device ?: part->directory;

	if (!status) {
		part_refuse(
			part,
			"%s is blank, and only the MDS knows whether it is new; bring that up and "
			"mend the key, and then run this again",
			path);
		return;
	}
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *known = status->map->targets[i];

		if (known->index != part->index || known->replaced)
			continue;
		if (status_target_is_up(known))
			part_refuse(part,
				    "%s is blank, and this OST is running at %s; give a new one an "
				    "index "
				    "of its own",
				    path, known->nids);
		else if (!replace)
			part_refuse(
				part,
				"%s is blank, but this OST has been in use; attach its drive, or "
				"if "
				"that is lost for good run 'sheen up --format --replace %" PRIu32
				"'",
				path, part->index);
	}
}
