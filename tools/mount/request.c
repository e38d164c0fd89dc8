#include "tools/mount/request.h"

#include <fnmatch.h>
#include <libmount.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/file.h"
#include "common/target.h"
#include "tools/cli.h"

static const char help[] =
	"Usage: mount.sheen NID[,NID...][:NID...]:/FSNAME[/SUBDIR] POINT [-sfnv] [-o OPTION,...]\n"
	"       mount.sheen DEVICE|DIRECTORY POINT [-sfnv] [-o OPTION,...]\n"
	"Mounts a Sheen file system, or mounts a target and starts its server.\n"
	"'mount -t sheen' and /etc/fstab run this program.\n"
	"\n"
	"  -s                 ignore unknown options\n"
	"  -f                 check the arguments, and mount nothing\n"
	"  -n                 do not write to utab\n"
	"  -v                 say what is being mounted\n"
	"Options, beside mount's own (ro, nosuid, _netdev, nofail, x-*...):\n"
	"  key=FILE           the key (default: /etc/sheen/FSNAME.key, or as in the label)\n"
	"  config=FILE        the settings (default: $SHEEN_CONFIG, or /etc/sheen/sheen.yaml)\n"
	"  SECTION.KEY=VALUE  any one setting\n"
	"  log=FILE           log there, not to syslog\n"
	"  pidfile=FILE       write the daemon's process id there\n"
	"  foreground         stay in the foreground\n"
	"  restart            start the daemon again if it crashes (default: norestart)\n"
	"  mgsnode=NIDS       for an OST: where the MDS listens now\n"
	"  bg                 for a client: mount even if the MDS is away, and let calls wait\n"
	"  cache=DIR          for a client: keep what is read there, on a local disk\n"
	"  allow_other        for a client mounted without root: let other users in\n"
	"Put a value that has commas in double quotes.\n"
	"\n"
	"Example:\n"
	"  mount -t sheen /dev/nvme1n1 /srv/ost0\n"
	"  mount -t sheen -o client.cache_size=4G mds1@o2ib0,mds1@tcp0:/scratch /scratch\n";

#define UNTRUSTED (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const struct flag {
	const char *on, *off;
	unsigned long bit;
} flags[] = {
	{ "ro", "rw", MS_RDONLY },	     { "nosuid", "suid", MS_NOSUID },
	{ "nodev", "dev", MS_NODEV },	     { "noexec", "exec", MS_NOEXEC },
	{ "sync", "async", MS_SYNCHRONOUS }, { "noatime", "atime", MS_NOATIME },
	{ "dirsync", NULL, MS_DIRSYNC },
};

/* Words of fstab that are for mount(8) or systemd, or that change nothing here. */
static const char *const ignored[] = {
	"defaults",   "_netdev",    "auto",	   "noauto",	    "nofail",	"nouser",
	"comment",    "helper",	    "uhelper",	   "[xX]-*",	    "relatime", "norelatime",
	"nodiratime", "diratime",   "strictatime", "nostrictatime", "lazytime", "nolazytime",
	"iversion",   "noiversion", "silent",	   "loud",
};

/* Each lets users mount, and so implies UNTRUSTED. */
static const char *const for_users[] = { "user", "users", "owner", "group" };

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (fnmatch(patterns[i], name, 0) == 0)
			return true;
	return false;
}

static bool take_word(struct request *request, const char *name)
{
	for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
		bool on = strcmp(name, flag->on) == 0;

		if (on || (flag->off && strcmp(name, flag->off) == 0)) {
			request->flags = (request->flags & ~flag->bit) | (on ? flag->bit : 0);
			return true;
		}
	}
	if (strcmp(name, "foreground") == 0)
		request->foreground = true;
	else if (strcmp(name, "restart") == 0 || strcmp(name, "norestart") == 0)
		request->restart = name[0] == 'r';
	else if (strcmp(name, "allow_other") == 0)
		request->allow_other = true;
	else if (strcmp(name, "bg") == 0)
		request->patient = true;
	else if (strcmp(name, "remount") == 0)
		cli_usage_error("options cannot change while mounted: unmount, and mount again");
	else
		return false;
	return true;
}

char *request_path(const char *path)
{
	const char *rest = path;

	while (strncmp(rest, "../", 3) == 0)
		rest += 3;
	SCOPED(heap) char *ups = xasprintf("%.*s", (int)(rest - path), path);
	SCOPED(heap) char *above = realpath(ups, NULL);

	return above ? xasprintf("%s/%s", above, rest) : file_absolute_path(path);
}

static bool take_file(struct request *request, const char *name, const char *value)
{
	const struct {
		const char *name;
		char **path;
	} files[] = {
		{ "key", &request->key_file },
		{ "config", &request->config_file },
		{ "log", &request->log_file },
		{ "pidfile", &request->pid_file },
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		if (strcmp(name, files[i].name) != 0)
			continue;
		if (!*value)
			cli_usage_error("the option %s needs a file: write %s=FILE", name, name);
		free(*files[i].path);
		*files[i].path = request_path(value);
		return true;
	}
	return false;
}

static bool take_mgsnode(struct request *request, const char *name, const char *value)
{
	struct nid_list nids;
	struct error error;

	if (strcmp(name, "mgsnode") != 0)
		return false;
	if (nid_list_parse(&nids, value, &error))
		cli_usage_error("mgsnode: %s", error.text);
	free(request->mgsnode);
	request->mgsnode = xstrdup(value);
	return true;
}

static bool take_setting(struct request *request, const char *name, const char *value)
{
	if (!strcmp(name, "cache") && !*value)
		cli_usage_error("the option cache needs a directory: write cache=DIR");
	name = strcmp(name, "cache") ? name : "client.disk_cache";

	SCOPED(heap) char *assignment = xasprintf("%s=%s", name, value);
	struct settings trial;
	struct error error;

	if (!strchr(name, '.'))
		return false;
	settings_defaults(&trial);
	int err = settings_assign(&trial, assignment, &error);
	if (err == -ENOENT && request->sloppy)
		return false;
	if (err)
		cli_usage_error("%s", error.text);

	size_t at = request->assignment_count++;
	request->assignments = xrealloc(request->assignments, (at + 1) * sizeof(char *));
	request->assignments[at] = xstrdup(assignment);
	return true;
}

static void take_option(struct request *request, const char *name, const char *value)
{
	if (matches_any(name, for_users, ARRAY_SIZE(for_users))) {
		request->flags |= UNTRUSTED;
		return;
	}
	bool known = matches_any(name, ignored, ARRAY_SIZE(ignored)) ||
		     (!*value && take_word(request, name)) || take_file(request, name, value) ||
		     take_mgsnode(request, name, value) || take_setting(request, name, value);

	if (!known && !request->sloppy)
		cli_usage_error("unknown mount option '%s%s%s'", name, *value ? "=" : "", value);
}

static void keep_option(struct request *request, const char *name, const char *value)
{
	static const char *const paths[] = { "key",	"config", "log",
					     "pidfile", "cache",  "client.disk_cache" };
	bool is_path = matches_any(name, paths, ARRAY_SIZE(paths));
	SCOPED(heap) char *text = is_path ? request_path(value) : xstrdup(value);
	SCOPED(heap) char *before = request->options;

	if (*text || strchr(name, '.'))
		request->options = xasprintf("%s,%s=\"%s\"", before, name, text);
	else
		request->options = xasprintf("%s,%s", before, name);
}

static void take_options(struct request *request, char *list)
{
	char *name, *value;
	size_t name_size, value_size;
	int result;

	while (!(result = mnt_optstr_next_option(&list, &name, &name_size, &value, &value_size))) {
		if (value_size >= 2 && value[0] == '"' && value[value_size - 1] == '"') {
			value++;
			value_size -= 2;
		}
		SCOPED(heap) char *name_text = xasprintf("%.*s", (int)name_size, name);
		SCOPED(heap)
		char *value_text = xasprintf("%.*s", (int)value_size, value ? value : "");

		take_option(request, name_text, value_text);
		keep_option(request, name_text, value_text);
	}
	if (result < 0)
		cli_usage_error("cannot make sense of the mount options at '%s'", list);
}

static size_t count_quotes(const char *text)
{
	size_t count = 0;

	for (; *text; text++)
		count += *text == '"';
	return count;
}

const char *request_parse(struct request *request, int argc, char **argv)
{
	static const struct option options[] = { CLI_COMMON_OPTIONS };
	SCOPED(heap) char *list = xstrdup("defaults");

	/* The kernel forces both on a mount made without root. */
	*request = (struct request){ .flags = geteuid() == 0 ? 0 : MS_NOSUID | MS_NODEV };
	request->options = xstrdup("defaults");
	cli_begin("mount.sheen", help);
	for (int option; (option = cli_option(argc, argv, "sfnvrwo:t:", options)) != -1;) {
		request->sloppy |= option == 's';
		request->fake |= option == 'f';
		request->no_utab |= option == 'n';
		request->verbose |= option == 'v';
		if (option == 'r' || option == 'w')
			mnt_optstr_append_option(&list, option == 'r' ? "ro" : "rw", NULL);
		if (option == 'o')
			mnt_optstr_append_option(&list, optarg, NULL);
	}
	cli_expect_arguments(argc, argv, 2, "a source and a mount point");
	/* libmount would drop the unfinished option without a word. */
	if (count_quotes(list) % 2)
		cli_usage_error("a double quote in the mount options is never closed");
	/* Only now is it known whether -s was given. */
	take_options(request, list);
	if (request->restart && request->foreground)
		cli_usage_error("restart works only in the background; leave out foreground");
	request->source = argv[optind];
	return argv[optind + 1];
}

void request_cleanup(struct request *request)
{
	for (size_t i = 0; i < request->assignment_count; i++)
		free(request->assignments[i]);
	free(request->assignments);
	free(request->options);
	free(request->point);
	free(request->key_file);
	free(request->config_file);
	free(request->log_file);
	free(request->pid_file);
	free(request->mgsnode);
}

int request_parse_source(struct client_source *source, char *text, struct error *error)
{
	char *path = strstr(text, ":/");

	if (!path)
		return error_set(error, -EINVAL, "'%s' names no file system: write NID:/FSNAME",
				 text);
	*path = '\0';
	path += 2;
	source->fsname = strsep(&path, "/");
	source->subdir = path ? path + strspn(path, "/") : "";

	int err = nid_list_parse(&source->mds, text, error);

	return err ? err : target_check_fsname(source->fsname, error);
}

int request_settings(const struct request *request, struct settings *settings, struct error *error)
{
	settings_defaults(settings);
	int err = settings_load(settings, request->config_file, error);

	for (size_t i = 0; !err && i < request->assignment_count; i++)
		err = settings_assign(settings, request->assignments[i], error);
	return err;
}

char *request_kernel_options(const struct request *request)
{
	char *list = xstrdup("");

	for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
		if (request->flags & flag->bit)
			mnt_optstr_append_option(&list, flag->on, NULL);
		/* FUSE, unlike other file systems, turns these two off unless told. */
		else if (flag->bit & (MS_NOSUID | MS_NODEV))
			mnt_optstr_append_option(&list, flag->off, NULL);
	}
	if (request->allow_other)
		mnt_optstr_append_option(&list, "allow_other", NULL);
	return list;
}
