#include "tools/sheen/site.h"

#include <fnmatch.h>
#include <limits.h>
#include <unistd.h>

#include "tools/files.h"
#include "tools/mounts.h"
#include "tools/sheen/query.h"

struct part *site_add(struct site *site, enum part_kind kind)
{
	site->parts = xrealloc(site->parts, (site->count + 1) * sizeof(*site->parts));
	site->parts[site->count] = (struct part){ .kind = kind };
	return &site->parts[site->count++];
}

struct part *site_find(const struct site *site, enum part_kind kind)
{
	site_for_each(part, site)
		if (part->kind == kind)
			return part;
	return NULL;
}

static void part_cleanup(struct part *part)
{
	char *texts[] = { part->hosts,	 part->device, part->directory,	 part->mount,
			  part->options, part->nids,   part->index_text, part->domain,
			  part->size,	 part->pools,  part->subdir,	 part->fsname,
			  part->mgsnode, part->key };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		free(texts[i]);
}

void site_cleanup(struct site *site)
{
	site_for_each(part, site)
		part_cleanup(part);
	free(site->parts);
	free(site->fsname);
	free(site->key);
	free(site->database);
	free(site->settings);
	free(site->host);
}

struct target_name part_name(const struct part *part)
{
	if (part->kind == PART_CLIENT)
		return (struct target_name){ "client" };
	if (!part->fsname)
		return (struct target_name){ "target" };
	return target_name(part->fsname, part->kind != PART_OST, part->index);
}

char *part_source(const struct part *part)
{
	const char *subdir = part->subdir ? part->subdir + strspn(part->subdir, "/") : "";

	if (part->kind != PART_CLIENT)
		return xstrdup(part->device ? part->device : part->directory);
	return xasprintf("%s:/%s%s%s", part->mgsnode, part->fsname, *subdir ? "/" : "", subdir);
}

/* Those of mount.sheen's that have a meaning here. A final '=' stands for a path. */
static const char *const plain_options[] = { "defaults", "ro",	    "rw",	"nosuid",  "nodev",
					     "noexec",	 "noatime", "sync",	"dirsync", "key=",
					     "log=",	 "cache=",  "pidfile=", "restart" };

static int apply_option(struct settings *settings, char **key, const char *name, const char *value,
			struct error *error)
{
	SCOPED(heap) char *word = xasprintf("%s%s", name, value ? "=" : "");
	SCOPED(heap) char *assignment = xasprintf("%s%s", word, value ? value : "");
	bool known = false;

	if (strchr(name, '.'))
		return settings_assign(settings, assignment, error);
	for (size_t i = 0; i < ARRAY_SIZE(plain_options); i++)
		known |= strcmp(word, plain_options[i]) == 0;
	if (!known)
		return error_set(error, -EINVAL,
				 "unknown option '%.100s'; use ro, nosuid, nodev, noexec, noatime, "
				 "sync, dirsync, key=, log=, pidfile=, cache= or SECTION.KEY=VALUE",
				 assignment);
	if (value && value[0] != '/')
		return error_set(error, -EINVAL, "the option %s needs a path that starts with '/'",
				 name);
	if (key && value && strcmp(name, "key") == 0) {
		free(*key);
		*key = xstrdup(value);
	}
	return 0;
}

int site_apply_options(struct settings *settings, char **key, const char *options,
		       struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(options ? options : "");
	char *rest = copy, *name, *value;
	size_t name_size, size, quotes = 0;
	int result = 0, err = 0;

	for (const char *at = copy; *at; at++)
		quotes += *at == '"';
	if (quotes % 2)
		return error_set(error, -EINVAL, "a double quote is never closed");
	while (!err &&
	       !(result = mnt_optstr_next_option(&rest, &name, &name_size, &value, &size))) {
		size_t quoted = size >= 2 && value[0] == '"' && value[size - 1] == '"';
		SCOPED(heap) char *word = xasprintf("%.*s", (int)name_size, name);
		SCOPED(heap)
		char *text =
			value ? xasprintf("%.*s", (int)(size - 2 * quoted), value + quoted) : NULL;

		err = apply_option(settings, key, word, text, error);
	}
	if (!err && result < 0)
		return error_set(error, -EINVAL, "cannot make sense of the options at '%.100s'",
				 rest);
	return err;
}

int part_settings(struct settings *settings, const struct part *part, struct error *error)
{
	settings_defaults(settings);
	int err = settings_load(settings, NULL, error);

	return err ? err : site_apply_options(settings, NULL, part->options, error);
}

static char *own_name(void)
{
	char name[HOST_NAME_MAX + 1] = "";

	gethostname(name, sizeof(name) - 1);
	return xstrdup(name);
}

/* Where only one side has a domain, the other is compared with its first word. */
static bool names_host(const char *pattern, const char *host)
{
	SCOPED(heap) char *short_host = xasprintf("%.*s", (int)strcspn(host, "."), host);
	SCOPED(heap) char *short_pattern = xasprintf("%.*s", (int)strcspn(pattern, "."), pattern);

	if (strchr(pattern, '.') && strchr(host, '.'))
		return fnmatch(pattern, host, FNM_CASEFOLD) == 0;
	/* All that "*.gpu.example.com" says is in its domain. */
	if (strchr(pattern, '.') && strcmp(short_pattern, "*") == 0)
		return false;
	return fnmatch(short_pattern, short_host, FNM_CASEFOLD) == 0;
}

/* Or one machine would format the targets of two, and hold both copies of a mirror. */
static int check_unambiguous(const struct site *site, const char *path, struct error *error)
{
	const struct part *first = NULL;

	site_for_each(part, site) {
		if (part->kind == PART_CLIENT || !strchr(part->hosts, '.'))
			continue;
		first = first ?: part;
		if (strcasecmp(first->hosts, part->hosts) != 0)
			return error_set(error, -EINVAL,
					 "%s, line %zu: %s could be %s or %s; give this host its "
					 "full name, or pass --host",
					 path, part->line, site->host, first->hosts, part->hosts);
	}
	return 0;
}

static bool belongs(const struct part *part, const struct site *chosen)
{
	SCOPED(heap) char *patterns = xstrdup(part->hosts);
	bool named = false;

	for (char *rest = patterns; rest && !named;)
		named = names_host(strsep(&rest, ","), chosen->host);
	/* Of the entries for one mount point, the first that fits counts. */
	site_for_each(other, chosen)
		if (part->kind == PART_CLIENT && other->kind == PART_CLIENT &&
		    strcmp(other->mount, part->mount) == 0)
			return false;
	return named;
}

int site_load(struct site *site, const char *path, const char *host, struct error *error)
{
	int err = site_read(site, path, error);

	if (err)
		return err;
	SCOPED(heap) struct part *all = site->parts;
	size_t count = site->count;

	site->host = host ? xstrdup(host) : own_name();
	site->parts = NULL;
	site->count = 0;
	for (enum part_kind kind = 0; kind < PART_KINDS; kind++)
		for (size_t i = 0; i < count; i++) {
			if (all[i].kind != kind)
				continue;
			if (belongs(&all[i], site))
				*site_add(site, kind) = all[i];
			else
				part_cleanup(&all[i]);
		}
	if (!site->count)
		return error_set(error, -ENOENT,
				 "%s gives the host %s no part; add it there, or pass --host with "
				 "the name that it has in the file",
				 path, site->host);
	return check_unambiguous(site, path, error);
}

static void discover_client(struct site *site, const char *source, const char *point)
{
	SCOPED(message) Sheen__AdminReport *report = NULL;
	const char *path = strstr(source, ":/");

	if (!path)
		return;
	struct part *part = site_add(site, PART_CLIENT);
	size_t length = strcspn(path + 2, "/");

	part->mount = xstrdup(point);
	part->mgsnode = xasprintf("%.*s", (int)(path - source), source);
	part->fsname = xasprintf("%.*s", (int)length, path + 2);
	part->subdir = xstrdup(path + 2 + length);
	/* A mount names its key file only if that is an administrator's. */
	if (query_admin(&report, point, &(struct error){ 0 }) == 0)
		part->key = xstrdup(report->key_file);
}

static void discover_target(struct site *site, const char *point)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	bool labelled = files_read_label(&label, point, NULL) == 0;
	struct part *part = site_add(site, labelled && label->is_mdt ? PART_MDT : PART_OST);

	part->mount = xstrdup(point);
	part->directory = xstrdup(point);
	if (!labelled)
		return;
	part->fsname = xstrdup(label->fsname);
	part->index = label->index;
	if (!label->is_mdt) {
		part->mgsnode = xstrdup(label->mgsnode);
		part->key = xstrdup(label->key_file);
	}
}

int site_discover(struct site *site, struct error *error)
{
	SCOPED(mounts) struct libmnt_table *table = NULL;
	struct libmnt_fs *fs;
	int err = mounts_load(&table, error);

	site->host = own_name();
	for (size_t i = 0; !err && (fs = mounts_at(table, i)); i++) {
		if (mounts_is_client(fs))
			discover_client(site, mnt_fs_get_source(fs) ?: "", mnt_fs_get_target(fs));
		else if (mounts_is_target(fs))
			discover_target(site, mnt_fs_get_target(fs));
	}
	return err;
}
