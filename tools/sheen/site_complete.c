/* Gives the entries of a cluster file their defaults, and checks them against each other. */
#include "common/text.h"
#include "lnet/key.h"
#include "lnet/nid.h"
#include "tools/files.h"
#include "tools/sheen/site.h"

static int join_nids(struct site *site, char **mgsnode, size_t *line, struct error *error)
{
	struct nid_list nids;

	for (enum part_kind kind = PART_MDT; kind <= PART_STANDBY; kind++)
		site_for_each(part, site) {
			if (part->kind != kind)
				continue;
			*line = part->line;
			if (kind == PART_STANDBY && !site->database)
				return error_set(
					error, -EINVAL,
					"a standby shares its metadata through PostgreSQL; "
					"add 'database:'");
			if (!part->nids)
				part->nids = xasprintf("%s@tcp0", part->hosts);
			text_append(mgsnode, ":", part->nids);
			if (nid_list_parse(&nids, *mgsnode, error))
				return -EINVAL;
		}
	return 0;
}

static int fill_in(struct part *part, const struct site *site, const char *mgsnode,
		   struct error *error)
{
	SCOPED(heap) char *own_options = part->options;
	struct settings trial;
	uint64_t index = 0;

	if (part->index_text)
		text_parse_number(part->index_text, &index);
	part->index = (uint32_t)index;
	part->fsname = xstrdup(site->fsname);
	part->mgsnode = xstrdup(mgsnode);
	part->key = site->key ? xstrdup(site->key) : key_default_path(site->fsname);
	if (!part->mount && part->kind == PART_CLIENT)
		part->mount = xasprintf("/%s", site->fsname);
	else if (!part->mount)
		part->mount = xasprintf("/srv/%s/%s%" PRIu32, site->fsname,
					part->kind == PART_OST ? "ost" : "mdt", part->index);
	if (part->kind == PART_OST && !part->domain)
		part->domain = xstrdup(part->hosts);

	part->options = xstrdup(site->settings ?: "defaults");
	if (own_options)
		text_append(&part->options, ",", own_options);
	settings_defaults(&trial);
	return site_apply_options(&trial, &part->key, own_options, error);
}

static bool overlap(const char *a, const char *b)
{
	return a && b && (files_is_within(a, b) || files_is_within(b, a));
}

static const char *shared_path(const struct part *part, const struct part *other)
{
	const char *paths[] = { part->device, part->directory, part->mount };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		if (overlap(paths[i], other->device) || overlap(paths[i], other->directory) ||
		    overlap(paths[i], other->mount))
			return paths[i];
	return NULL;
}

static int check_clashes(const struct part *part, const struct site *site, struct error *error)
{
	/* Stopping one that is served in place would unmount the disk that it lies on. */
	if (overlap(part->mount, part->directory) || overlap(part->mount, part->device))
		return error_set(error, -EINVAL,
				 "the target would be mounted on %s, where it lies itself; give "
				 "another 'mount:'",
				 part->mount);
	for (const struct part *other = site->parts; other < part; other++) {
		if (part->kind == PART_OST && other->kind == PART_OST &&
		    part->index == other->index)
			return error_set(error, -EINVAL,
					 "index %" PRIu32
					 " is taken on line %zu; give each OST its own",
					 part->index, other->line);
		if ((part->kind == PART_CLIENT && other->kind == PART_CLIENT) ||
		    strcasecmp(part->hosts, other->hosts) != 0 || !shared_path(part, other))
			continue;
		return error_set(error, -EINVAL,
				 "%s is used by the entry on line %zu too; give each its own",
				 shared_path(part, other), other->line);
	}
	return 0;
}

int site_complete(struct site *site, size_t *line, struct error *error)
{
	SCOPED(heap) char *mgsnode = NULL;

	*line = 1;
	if (!site->fsname || !site_find(site, PART_MDT))
		return error_set(error, -EINVAL, "the file has no '%s:'; add it",
				 site->fsname ? "mds" : "fsname");
	int err = join_nids(site, &mgsnode, line, error);

	for (size_t i = 0; !err && i < site->count; i++) {
		struct part *part = &site->parts[i];

		*line = part->line;
		err = fill_in(part, site, mgsnode, error);
		if (!err)
			err = check_clashes(part, site, error);
	}
	return err;
}
