/* sheen key add, list, revoke and recover */
#include <ctype.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/text.h"
#include "mds/format.h"

#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/mdt.h"
#include "tools/sheen/place.h"
#include "tools/sheen/report.h"

#define NUMBER_DIGITS 16

static struct short_text number_text(uint64_t number)
{
	struct short_text text;

	snprintf(text.text, sizeof(text.text), KEY_NUMBER_FORMAT, number);
	return text;
}

static void print_added(const struct key *key, const char *file, bool json)
{
	SCOPED(heap) char *path = text_escape(file);
	struct short_text id = number_text(key_number(key->id));

	if (json)
		report_print(json_pack("{s:s, s:s, s:o}", "id", id.text, "role",
				       key_role_name(key->role), "file", report_text(file)));
	else
		printf("Added the %s key %s, in %s.\n", key_role_name(key->role), id.text, path);
}

struct addition {
	Sheen__AddKey request;
	const char *file;
	Sheen__Place *volume; /* or NULL */
};

static MAY_WAIT int find_volume(struct admin *admin, Sheen__Place *place, uint32_t *number,
				struct error *error)
{
	Sheen__ListVolumes request = SHEEN__LIST_VOLUMES__INIT;
	SCOPED(message) Sheen__ListVolumesReply *reply = NULL;

	request.place = place;

	int err = admin_call(admin, OP_LIST_VOLUMES, &request, &reply, error);

	if (err)
		return error_set(error, err, "--volume: %s", error->text);
	if (!reply->n_volumes || !reply->volumes[0]->number)
		return error_set(error, -EINVAL,
				 "--volume names the whole file system; leave it out for that");
	*number = reply->volumes[0]->number;
	return 0;
}

/* Nobody has the key, so it should not stay on the list as if somebody did. */
static MAY_WAIT void withdraw(struct admin *admin, const struct key *key)
{
	Sheen__RevokeKey request = SHEEN__REVOKE_KEY__INIT;

	request.number = key_number(key->id);
	admin_call(admin, OP_REVOKE_KEY, &request, NULL, NULL);
}

static MAY_WAIT int add(struct admin *admin, void *arg, struct error *error)
{
	struct addition *addition = arg;
	SCOPED(exchange) struct exchange exchange = exchange_begin();
	SCOPED(message) Sheen__AddKeyReply *reply = NULL;
	Sheen__AddKey request = addition->request;
	struct key key = { .role = (enum key_role)request.rights->role };

	request.share = (ProtobufCBinaryData){ sizeof(exchange.share), exchange.share };

	int err = addition->volume
			  ? find_volume(admin, addition->volume, &request.rights->volume, error)
			  : 0;

	if (!err)
		err = admin_call(admin, OP_ADD_KEY, &request, &reply, error);
	if (err)
		return err;
	if (reply->id.len != KEY_ID_SIZE ||
	    exchange_finish(&exchange, reply->share, admin->key.secret, key.secret))
		return error_set(error, -EPROTO, "the MDS sent a malformed answer");
	memcpy(key.id, reply->id.data, KEY_ID_SIZE);
	err = key_save(&key, addition->file, error);
	if (err)
		withdraw(admin, &key);
	else
		print_added(&key, addition->file, admin->json);
	return err;
}

static enum key_role parse_role(const char *text)
{
	for (enum key_role role = KEY_ADMIN; role <= KEY_CLIENT; role++)
		if (!strcmp(text, key_role_name(role)))
			return role;
	cli_usage_error("--role takes admin, server or client, not '%s'", text);
}

/* A number means nothing in another file system. */
static int find_place(struct admin *admin, const char *volume, Sheen__Place *place,
		      struct error *error)
{
	const char *mount = admin->mount;
	struct stat here, there;
	int err = place_find(place, admin, volume, error);

	if (!err && mount &&
	    (stat(mount, &here) || stat(volume, &there) || here.st_dev != there.st_dev))
		return error_set(error, -EXDEV, "--volume: %s is not on the mount %s", volume,
				 mount);
	return err;
}

static int run_add(int argc, char **argv)
{
	enum {
		ROLE = ADMIN_LONG,
		READ_ONLY,
		ROOT_SQUASH,
		VOLUME,
		NAME
	};
	static const struct option options[] = {
		{ "volume", required_argument, NULL, VOLUME },
		{ "role", required_argument, NULL, ROLE },
		{ "read-only", no_argument, NULL, READ_ONLY },
		{ "root-squash", no_argument, NULL, ROOT_SQUASH },
		{ "name", required_argument, NULL, NAME },
		ADMIN_OPTIONS,
	};
	struct addition addition = { .request = SHEEN__ADD_KEY__INIT };
	Sheen__Rights rights = SHEEN__RIGHTS__INIT;
	struct admin admin = { 0 };
	struct error error;

	const char *volume = NULL;
	Sheen__Place place;

	rights.role = KEY_CLIENT;
	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		if (option == ROLE)
			rights.role = parse_role(optarg);
		if (option == NAME)
			addition.request.name = optarg;
		if (option == VOLUME)
			volume = optarg;
		rights.read_only |= option == READ_ONLY;
		rights.root_squash |= option == ROOT_SQUASH;
	}
	addition.file = admin_arguments(&admin, argc, argv, 1, "a new key file")[0];
	addition.request.rights = &rights;
	if (rights.role != KEY_CLIENT && (rights.read_only || rights.root_squash || volume))
		cli_usage_error("--read-only, --root-squash and --volume are for --role client");

	int err = key_check_absent(addition.file, &error);

	if (!err && volume) {
		addition.volume = &place;
		err = find_place(&admin, volume, &place, &error);
	}
	return cli_finish(err ? err : admin_run(&admin, add, &addition, &error), &error);
}

static struct short_text day_text(uint64_t nanoseconds)
{
	struct short_text text = { "-" };
	time_t seconds = (time_t)(nanoseconds / SEC);
	struct tm day;

	if (nanoseconds && localtime_r(&seconds, &day))
		strftime(text.text, sizeof(text.text), "%Y-%m-%d", &day);
	return text;
}

/* Each starts with a comma. The caller frees it. */
static char *limits_of(const Sheen__Rights *rights)
{
	SCOPED(heap)
	char *volume = rights->volume ? xasprintf(",volume=%" PRIu32, rights->volume) : NULL;

	return xasprintf("%s%s%s", rights->read_only ? ",read-only" : "",
			 rights->root_squash ? ",root-squash" : "", volume ? volume : "");
}

static void print_key(const Sheen__KeyReport *key)
{
	SCOPED(heap) char *name = text_escape(key->name[0] ? key->name : "-");
	SCOPED(heap) char *limits = limits_of(key->rights);

	printf("%s %-6s %-21s %7" PRIu32 " %5" PRIu32 " %-10s %-10s %s\n",
	       number_text(key->number).text, key_role_name(key->rights->role),
	       limits[0] ? limits + 1 : "-", key->clients, key->targets, day_text(key->added).text,
	       day_text(key->revoked).text, name);
}

static json_t *key_report(const Sheen__KeyReport *key)
{
	return json_pack("{s:s, s:o, s:s, s:b, s:b, s:o, s:o, s:o, s:o, s:o}", "id",
			 number_text(key->number).text, "name", report_text(key->name), "role",
			 key_role_name(key->rights->role), "read_only", key->rights->read_only,
			 "root_squash", key->rights->root_squash, "volume",
			 report_number(key->rights->volume), "clients", report_number(key->clients),
			 "osts", report_number(key->targets), "added",
			 report_number(key->added / SEC), "revoked",
			 key->revoked ? report_number(key->revoked / SEC) : json_null());
}

static MAY_WAIT int list(struct admin *admin, void *unused, struct error *error)
{
	Sheen__ListKeys request = SHEEN__LIST_KEYS__INIT;
	SCOPED(report) json_t *keys = json_array();

	for (bool more = true; more;) {
		SCOPED(message) Sheen__ListKeysReply *page = NULL;
		int err = admin_call(admin, OP_LIST_KEYS, &request, &page, error);

		if (err)
			return err;
		if (!admin->json && !request.after)
			printf("%-16s %-6s %-21s %7s %5s %-10s %-10s %s\n", "ID", "ROLE", "LIMITS",
			       "CLIENTS", "OSTS", "ADDED", "REVOKED", "NAME");
		for (size_t i = 0; i < page->n_keys; i++) {
			if (!page->keys[i]->rights || page->keys[i]->number <= request.after)
				return error_set(error, -EPROTO, "the MDS sent a malformed answer");
			request.after = page->keys[i]->number;
			if (admin->json)
				json_array_append_new(keys, key_report(page->keys[i]));
			else
				print_key(page->keys[i]);
		}
		more = page->more && page->n_keys;
	}
	if (admin->json)
		report_print(json_pack("{s:O}", "keys", keys));
	return 0;
}

static int run_list(int argc, char **argv)
{
	static const struct option options[] = { ADMIN_OPTIONS };
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, list, NULL, &error), &error);
}

static MAY_WAIT int revoke_key(struct admin *admin, void *arg, struct error *error)
{
	Sheen__RevokeKey *request = arg;
	SCOPED(message) Sheen__RevokeKeyReply *reply = NULL;
	struct short_text id = number_text(request->number);
	int err = admin_call(admin, OP_REVOKE_KEY, request, &reply, error);

	if (err)
		return err;
	if (admin->json)
		report_print(json_pack("{s:s, s:o, s:o}", "revoked", id.text, "evicted_clients",
				       report_number(reply->clients), "untold_osts",
				       report_number(reply->untold)));
	else
		printf("Revoked the key %s; clients evicted: %" PRIu32 ".\n", id.text,
		       reply->clients);
	if (reply->untold)
		text_complain("%" PRIu32 " of the OSTs did not answer; each learns of it when it "
			      "next reaches the MDS",
			      reply->untold);
	return 0;
}

static int find_number(const char *text, uint64_t *number, struct error *error)
{
	struct key key;
	size_t digits = 0;

	while (isxdigit((unsigned char)text[digits]))
		digits++;
	if (digits == NUMBER_DIGITS && !text[digits]) {
		*number = strtoull(text, NULL, 16);
		return 0;
	}
	if (access(text, F_OK))
		cli_usage_error("'%s' is neither an id from 'sheen key list' nor a key file", text);

	int err = key_load(&key, text, error);

	if (!err)
		*number = key_number(key.id);
	return err;
}

static int run_revoke(int argc, char **argv)
{
	static const struct option options[] = {
		{ "force", no_argument, NULL, ADMIN_LONG },
		ADMIN_OPTIONS,
	};
	Sheen__RevokeKey request = SHEEN__REVOKE_KEY__INIT;
	struct admin admin = { 0 };
	struct error error;

	while (admin_option(&admin, argc, argv, options) != -1)
		request.force = true;

	char **arguments = admin_arguments(&admin, argc, argv, 1, "a key's id or file");
	int err = find_number(arguments[0], &request.number, &error);

	return cli_finish(err ? err : admin_run(&admin, revoke_key, &request, &error), &error);
}

static int recover(const char *target, const struct key *key, const char *file, struct error *error)
{
	SCOPED(mdt) struct mdt mdt = { 0 };
	int err = mdt_open(&mdt, target, error);

	if (!err)
		err = key_save(key, file, error);
	if (err)
		return err;
	err = mds_add_admin_key(mdt.dir, mdt.label, key, "recovered", error);
	if (err)
		unlink(file);
	return err;
}

static int run_recover(int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, CLI_LONG },
		CLI_COMMON_OPTIONS,
	};
	struct error error;
	bool json = false;
	struct key key;

	while (cli_option(argc, argv, "", options) != -1)
		json = true;
	cli_expect_arguments(argc, argv, 2, "the MDT's device or directory, and a new key file");
	key_generate(&key, KEY_ADMIN);

	int err = recover(argv[optind], &key, argv[optind + 1], &error);

	if (!err)
		print_added(&key, argv[optind + 1], json);
	return cli_finish(err, &error);
}

const struct command command_key_add = {
	.name = "key add",
	.summary = "make a key for clients, servers or administrators",
	.help = "Usage: sheen key add MOUNT FILE [OPTION...]\n"
		"Makes a key, and writes it to the new, private FILE.\n"
		"\n"
		"  --role ROLE     client (the default) mounts; server serves OSTs; admin does "
		"both,\n"
		"                  and administers\n"
		"  --read-only     its mounts can change nothing\n"
		"  --root-squash   on its mounts, user and group 0 are nobody\n"
		"  --volume DIR    it mounts this volume, and reaches nothing else\n"
		"  --name NAME     for 'sheen key list'\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen key add /scratch gpu-nodes.key --root-squash --name gpu-nodes\n",
	.run = run_add,
};

const struct command command_key_list = {
	.name = "key list",
	.summary = "list the keys",
	.help = "Usage: sheen key list MOUNT\n"
		"Lists every key, revoked ones too, and how many clients and OSTs use it now.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen key list /scratch\n",
	.run = run_list,
};

const struct command command_key_revoke = {
	.name = "key revoke",
	.summary = "shut a key out, for good",
	.help = "Usage: sheen key revoke MOUNT ID|FILE [--force]\n"
		"Ends the key's connections and sessions on every server, and refuses it from "
		"then\n"
		"on. Its mounts lose what they had not yet sent, and their calls fail.\n"
		"\n"
		"  --force         though OSTs are served with it; each then stops serving until "
		"its\n"
		"                  key file holds another key\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen key revoke /scratch 5f0c9e1d27b4a863\n",
	.run = run_revoke,
};

const struct command command_key_recover = {
	.name = "key recover",
	.summary = "make an admin key with no other, on the MDT itself",
	.help = "Usage: sheen key recover [--json] MDT FILE\n"
		"Adds an admin key to the MDT, a device or a directory whose MDS is stopped, and\n"
		"writes it to the new, private FILE. The lost key works until you revoke it.\n"
		"\n"
		"  --json  as JSON\n"
		"\n"
		"Example:\n"
		"  umount /srv/mdt0\n"
		"  sheen key recover /dev/nvme0n1 /etc/sheen/scratch.key\n"
		"  mount -t sheen /dev/nvme0n1 /srv/mdt0\n",
	.run = run_recover,
};
