/* sheen volume create, set, delete and list */
#include <libgen.h>

#include "common/text.h"
#include "proto/rules.h"
#include "tools/sheen/command.h"
#include "tools/sheen/place.h"
#include "tools/sheen/report.h"
#include "tools/sheen/wish.h"

#define ACTION(name) SHEEN__VOLUME_ACTION__VOLUME_ACTION_##name

enum {
	SIZE = ADMIN_LONG,
	SHARE
};

/* clang-format off */
#define LIMIT_OPTIONS \
	{ "size", required_argument, NULL, SIZE }, \
	{ "share", required_argument, NULL, SHARE }
#define LIMIT_HELP \
	"  --size SIZE     the most that its files may hold; 0 is no limit (default)\n" \
	"  --share WEIGHT  its weight when servers are busy; 0 is none of its own (default)\n"
/* clang-format on */

static MAY_WAIT int send_change(struct admin *admin, void *request, struct error *error)
{
	SCOPED(message) Sheen__VolumeReport *reply = NULL;
	int err = admin_call(admin, OP_CHANGE_VOLUME, request, &reply, error);

	if (!err && admin->json)
		report_print(report_volume(reply));
	return err;
}

/* Tells whether it is one. */
static bool take_limit(Sheen__ChangeVolume *request, int option)
{
	if (option == SIZE)
		request->size = cli_size("--size", optarg, 0, INT64_MAX);
	if (option == SHARE)
		request->share = cli_number("--share", optarg, 0, RULES_MAX_WEIGHT);
	request->set_size |= option == SIZE;
	request->set_share |= option == SHARE;
	return option == SIZE || option == SHARE;
}

static int run_create(int argc, char **argv)
{
	static const struct option options[] = { LIMIT_OPTIONS, WISH_OPTIONS, ADMIN_OPTIONS };
	Sheen__ChangeVolume request = SHEEN__CHANGE_VOLUME__INIT;
	SCOPED(wish) struct wish wish = { 0 };
	struct admin admin = { 0 };
	struct error error;
	Sheen__Place place;
	size_t size;

	for (int option; (option = admin_letter(&admin, argc, argv, WISH_LETTERS, options)) != -1;)
		if (!take_limit(&request, option))
			wish_take_option(&wish, option, optarg);

	const char *path = place_arguments(&admin, argc, argv, 0, "a new directory")[0];
	SCOPED(heap) void *packed = wish.count ? wish_pack(&wish, &size) : NULL;
	SCOPED(message)
	Sheen__Layout *layout = packed ? sheen__layout__unpack(NULL, size, packed) : NULL;
	SCOPED(heap) char *for_parent = xstrdup(path);
	SCOPED(heap) char *for_name = xstrdup(path);
	const char *parent = dirname(for_parent);
	char *name = basename(for_name);
	int err = place_find(&place, &admin, admin.key_file && !strcmp(parent, ".") ? "" : parent,
			     &error);

	request.action = ACTION(CREATE);
	request.place = &place;
	request.name = (ProtobufCBinaryData){ strlen(name), (uint8_t *)name };
	request.layout = layout;
	if (!err)
		err = place_explain(admin_run(&admin, send_change, &request, &error),
				    "create the volume", path, &error);
	return cli_finish(err, &error);
}

static int change(struct admin *admin, int argc, char **argv, Sheen__ChangeVolume request,
		  const char *what)
{
	const char *path = place_arguments(admin, argc, argv, 0, "a volume")[0];
	struct error error;
	Sheen__Place place;
	int err = place_find(&place, admin, path, &error);

	request.place = &place;
	if (!err)
		err = place_explain(admin_run(admin, send_change, &request, &error), what, path,
				    &error);
	return cli_finish(err, &error);
}

static int run_set(int argc, char **argv)
{
	static const struct option options[] = { LIMIT_OPTIONS, ADMIN_OPTIONS };
	Sheen__ChangeVolume request = SHEEN__CHANGE_VOLUME__INIT;
	struct admin admin = { 0 };

	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;)
		take_limit(&request, option);
	if (!request.set_size && !request.set_share)
		cli_usage_error("expected --size or --share");
	request.action = ACTION(SET);
	return change(&admin, argc, argv, request, "change");
}

static const struct option plain_options[] = { ADMIN_OPTIONS };

static int run_delete(int argc, char **argv)
{
	Sheen__ChangeVolume request = SHEEN__CHANGE_VOLUME__INIT;
	struct admin admin = { 0 };

	admin_option(&admin, argc, argv, plain_options);
	request.action = ACTION(DELETE);
	return change(&admin, argc, argv, request, "delete");
}

static void print_volume(const Sheen__VolumeReport *volume)
{
	SCOPED(heap) char *path = text_escape(volume->path);
	SCOPED(heap) char *share = volume->share ? xasprintf("%" PRIu32, volume->share) : NULL;

	printf("%6" PRIu32 " %8s %8s %10" PRIu64 " %6s %9" PRIu32 "  %s%s\n", volume->number,
	       volume->size ? text_size(volume->size).text : "-",
	       text_size(volume->used_bytes).text, volume->used_files, share ? share : "-",
	       volume->snapshots, path, volume->restoring ? " (being restored)" : "");
}

static MAY_WAIT int list(struct admin *admin, void *unused, struct error *error)
{
	Sheen__ListVolumes request = SHEEN__LIST_VOLUMES__INIT;
	SCOPED(report) json_t *volumes = json_array();

	for (bool more = true; more;) {
		SCOPED(message) Sheen__ListVolumesReply *page = NULL;
		int err = admin_call(admin, OP_LIST_VOLUMES, &request, &page, error);

		if (err)
			return err;
		if (!admin->json && !request.first)
			printf("%6s %8s %8s %10s %6s %9s  %s\n", "VOLUME", "SIZE", "USED", "FILES",
			       "SHARE", "SNAPSHOTS", "PATH");
		for (size_t i = 0; i < page->n_volumes; i++) {
			request.first = page->volumes[i]->number + 1;
			if (admin->json)
				json_array_append_new(volumes, report_volume(page->volumes[i]));
			else
				print_volume(page->volumes[i]);
		}
		more = page->more && page->n_volumes;
	}
	if (admin->json)
		report_print(json_pack("{s:O}", "volumes", volumes));
	return 0;
}

static int run_list(int argc, char **argv)
{
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, plain_options);
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, list, NULL, &error), &error);
}

const struct command command_volume_create = {
	.name = "volume create",
	.summary = "make a directory with its own size, keys and snapshots",
	.help = "Usage: sheen volume create DIR [--size SIZE] [--share WEIGHT] [LAYOUT-FLAGS]\n"
		"Makes DIR. It takes no room until it is written. The layout is its default.\n"
		"\n" LIMIT_HELP PLACE_HELP "\n" WISH_HELP "\n"
		"Example:\n"
		"  sheen volume create /scratch/vision --size 50T --ec 8+2\n"
		"  sheen key add --volume /scratch/vision /scratch vision.key\n",
	.run = run_create,
};

const struct command command_volume_set = {
	.name = "volume set",
	.summary = "change a volume's size or share",
	.help = "Usage: sheen volume set VOLUME [--size SIZE] [--share WEIGHT]\n"
		"'sheen setstripe VOLUME' changes its default layout.\n"
		"\n" LIMIT_HELP PLACE_HELP "\n"
		"Example:\n"
		"  sheen volume set /scratch/vision --size 80T\n",
	.run = run_set,
};

const struct command command_volume_delete = {
	.name = "volume delete",
	.summary = "remove an empty volume",
	.help = "Usage: sheen volume delete VOLUME\n"
		"It must be empty, and have no snapshots. Its keys then mount nothing.\n"
		"\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen volume delete /scratch/vision\n",
	.run = run_delete,
};

const struct command command_volume_list = {
	.name = "volume list",
	.summary = "list the volumes, with their sizes and use",
	.help = "Usage: sheen volume list MOUNT\n"
		"Volume 0 is all that lies in no other. Paths start at the file system's root.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen volume list /scratch\n",
	.run = run_list,
};
