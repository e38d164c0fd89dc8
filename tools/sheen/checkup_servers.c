/* Checks of what this host can reach, and of the key with which it does. */
#include <sys/stat.h>

#include "tools/remote.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/checkup.h"
#include "tools/sheen/query.h"

#define PROBE_PATIENCE (5 * SEC)
/* A firewall that drops everything would cost that long for each OST. */
#define MAX_UNREACHED 3
#define MAX_NAMED 8

static MAY_WAIT int probe_any(struct lnet *net, void *arg, struct error *error)
{
	const struct nid_list *nids = arg;
	uint64_t round_trip;
	int err = -ENOENT;

	for (size_t i = 0; err && i < nids->count; i++)
		err = lnet_probe(net, &nids->at[i], clock_now() + PROBE_PATIENCE, &round_trip,
				 error);
	return err;
}

int checkup_probe(const char *nids, struct error *error)
{
	struct nid_list list;
	int err = nid_list_parse(&list, nids, error);

	return err ? err : remote_run(NULL, probe_any, &list, error);
}

int checkup_ask_mds(const struct part *part, Sheen__StatusReply **status, struct error *error)
{
	struct nid_list nids;
	struct key key;

	if (key_load(&key, part->key, NULL))
		return error_set(error, -ENOKEY, "cannot read the key %s", part->key);
	int err = nid_list_parse(&nids, part->mgsnode, error);

	if (!err)
		err = query_mds_status(status, &nids, &key, error);
	if (err || strcmp((*status)->fsname, part->fsname) == 0)
		return err;
	error_format(error, "the MDS at %s serves %s, not %s", part->mgsnode, (*status)->fsname,
		     part->fsname);
	message_free(*status);
	*status = NULL;
	return -EXDEV;
}

static bool check_key(struct checkup *checkup, const struct part *part)
{
	const char *path = part->key;
	struct stat st = { 0 };
	struct key key = { 0 };
	int err = stat(path, &st) ? -errno : key_load(&key, path, NULL);

	if (err)
		/* The MDS has its keys in its store. */
		checkup_add(checkup, part->kind == PART_MDT ? CHECK_WARNING : CHECK_FAILED, "key",
			    "cannot read the key %s: %s; %s", path,
			    err == -ENOENT || err == -EACCES ? strerror(-err)
							     : "it is not a key file",
			    err == -EACCES ? "run as root"
			    : part->kind == PART_MDT
				    ? "copy it back, or see 'sheen key recover'"
				    : "copy it from the host of the MDS, with 'scp -p'");
	else if (st.st_mode & 077)
		checkup_add(checkup, CHECK_WARNING, "key", "others may read %s; run 'chmod 600 %s'",
			    path, path);
	else
		checkup_add(checkup, CHECK_OK, "key", "%s, of the role %s", path,
			    key_role_name(key.role));
	return !err;
}

bool checkup_mds(struct checkup *checkup, const struct part *part, enum check_result if_silent,
		 Sheen__StatusReply **status)
{
	bool has_key = part->key && check_key(checkup, part);
	struct error error;
	int err = has_key ? checkup_ask_mds(part, status, &error)
			  : checkup_probe(part->mgsnode, &error);
	bool refused = err == -EKEYREJECTED || err == -EKEYREVOKED;
	bool lasting = refused || err == -EXDEV || err == -EPROTONOSUPPORT;

	if (!err)
		checkup_add(checkup, CHECK_OK, "mds", "%s answers%s", part->mgsnode,
			    has_key ? ", and accepts the key" : "");
	else if (refused)
		checkup_add(
			checkup, CHECK_FAILED, "mds",
			"%s refuses the key %s; copy it from the host of the MDS again, or make "
			"one with 'sheen key add'",
			part->mgsnode, part->key);
	else if (lasting)
		checkup_add(checkup, CHECK_FAILED, "mds", "%s; check its NIDs and its version",
			    error.text);
	else
		checkup_add(
			checkup, if_silent, "mds",
			"%.*s; run 'sheen up' on its host, and check that name, the route and the "
			"firewall",
			(int)strcspn(error.text, ";"), error.text);
	return !lasting && (has_key || !part->key);
}

static MAY_WAIT int ask_web(struct admin *admin, void *unused, struct error *error)
{
	Sheen__WebAccess request = SHEEN__WEB_ACCESS__INIT;

	return admin_call(admin, OP_WEB_ACCESS, &request, NULL, error);
}

void checkup_web(struct checkup *checkup, const struct part *part)
{
	struct admin admin = { .key_file = part->key };
	struct error error;
	int err = nid_list_parse(&admin.mds, part->mgsnode, &error);

	if (!err)
		err = admin_run(&admin, ask_web, NULL, &error);
	if (!err)
		checkup_add(checkup, CHECK_OK, "dashboard", "'sheen dashboard' prints its address");
	else if (err == -ENOTCONN && admin.answered)
		checkup_add(checkup, CHECK_WARNING, "dashboard", "%s", error.text);
}

void checkup_osts(struct checkup *checkup, const Sheen__StatusReply *status)
{
	size_t reached = 0, unreached = 0, down = 0;
	struct error error;

	for (size_t i = 0; i < status->map->n_targets && unreached < MAX_UNREACHED; i++) {
		const Sheen__Target *ost = status->map->targets[i];
		struct target_name name = target_name(status->fsname, false, ost->index);

		if (ost->replaced || ost->departure == SHEEN__DEPARTURE__DEPARTURE_DONE)
			continue;
		if (!status_target_is_up(ost)) {
			if (down++ < MAX_NAMED)
				checkup_add(checkup, CHECK_FAILED, "osts",
					    "%s, in %s, is %s; run 'sheen doctor' on its host",
					    name.text, ost->domain, status_target_state(ost));
		} else if (checkup_probe(ost->nids, &error)) {
			unreached++;
			checkup_add(
				checkup, CHECK_FAILED, "osts",
				"%s is up, but does not answer this host at %s; open that port, "
				"or give it a fixed one with net.listen",
				name.text, ost->nids);
		} else {
			reached++;
		}
	}
	if (down > MAX_NAMED)
		checkup_add(checkup, CHECK_FAILED, "osts",
			    "%zu more are not up; 'sheen status' lists them", down - MAX_NAMED);
	if (down || unreached)
		return;
	if (reached)
		checkup_add(checkup, CHECK_OK, "osts", "all %zu are up, and answer this host",
			    reached);
	else
		checkup_add(checkup, CHECK_FAILED, "osts",
			    "%s has no OST yet; run 'sheen up --format' on a host that has one",
			    status->fsname);
}
