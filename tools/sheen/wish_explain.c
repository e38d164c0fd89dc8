/* Why a mount has refused a layout. */
#include "common/record.h"
#include "proto/protection.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"
#include "tools/sheen/wish.h"

static size_t count_domains(const Sheen__ClusterMap *map, const char *pool)
{
	SCOPED(report) json_t *domains = json_object();

	for (size_t i = 0; i < map->n_targets; i++)
		if (status_target_is_in(map->targets[i], pool) && !map->targets[i]->departure)
			json_object_set_new_nocheck(domains, map->targets[i]->domain, json_null());
	return json_object_size(domains);
}

/* Returns NULL if there are targets enough for it. The caller frees it. */
static char *find_lack(const Sheen__Component *component, const Sheen__ClusterMap *map)
{
	const char *pool = component->pool;
	size_t domains = count_domains(map, pool);

	if (pool[0] && !domains)
		return xasprintf("there is no pool '%.64s', or it has no OST; 'sheen pool list' "
				 "shows them",
				 pool);
	if (domains >= component_width(component))
		return NULL;
	return xasprintf("the layout needs %u failure domains, and the %s%s has %zu; add OSTs on "
			 "other hosts, or ask for less",
			 component_width(component), pool[0] ? "pool " : "file system", pool,
			 domains);
}

int wish_explain(const struct wish *wish, int err, const char *what, const char *path,
		 struct error *error)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;

	if (err == -ENXIO)
		return error_set(error, err,
				 "cannot %s %s: -i or -o names an OST that does not exist; 'sheen "
				 "df' lists them",
				 what, path);
	if (err == -ECHRNG)
		return error_set(error, err,
				 "cannot %s %s: -i or -o names an OST that is not in the pool; "
				 "'sheen pool list' shows them",
				 what, path);
	if ((err != -EDOM && err != -ESRCH) || query_status(&status, path, NULL))
		return query_explain(err, what, path, error);
	for (size_t i = 0; i < wish->count; i++) {
		SCOPED(heap) char *lack = find_lack(&wish->parts[i].component, status->map);

		if (lack)
			return error_set(error, err, "cannot %s %s: %s", what, path, lack);
	}
	return query_explain(err, what, path, error);
}
