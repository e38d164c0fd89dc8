/* sheen locks */
#include "common/text.h"
#include "proto/lock_set.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

#define ROW "%-8s %-6s %-7s %10s %10s %8s  %s\n"

static const char *const kind_names[LOCK_KIND_COUNT] = {
	[LOCK_KIND_FLOCK] = "flock",
	[LOCK_KIND_POSIX] = "posix",
	[LOCK_KIND_OFD] = "ofd",
	[LOCK_KIND_FCNTL] = "fcntl",
};

static const char *state_of(const Sheen__ListedLock *entry)
{
	return entry->waiting ? "waits" : "holds";
}

static const char *mode_of(const Sheen__FileLock *lock)
{
	return lock->mode == LOCK_MODE_EXCLUSIVE ? "write" : "read";
}

static char *client_of(const Sheen__ListedLock *entry)
{
	ProtobufCBinaryData name = entry->client_name;

	return xasprintf("%.*s", (int)name.len, name.len ? (const char *)name.data : "");
}

static json_t *report_lock(const Sheen__ListedLock *entry)
{
	const Sheen__FileLock *lock = entry->lock;
	SCOPED(heap) char *client = client_of(entry);
	json_t *report = json_object();

	json_object_set_new(report, "state", json_string(state_of(entry)));
	json_object_set_new(report, "kind", json_string(kind_names[lock->kind]));
	json_object_set_new(report, "mode", json_string(mode_of(lock)));
	json_object_set_new(report, "start", report_number(lock->start));
	json_object_set_new(report, "end",
			    lock->end == RANGE_END ? json_null() : report_number(lock->end - 1));
	json_object_set_new(report, "pid", report_number(lock->pid));
	json_object_set_new(report, "client", report_text(client));
	json_object_set_new(report, "client_id", report_number(entry->client));
	return report;
}

static void print_json(const char *path, const Sheen__ListLocksReply *list)
{
	json_t *report = json_object(), *locks = json_array();

	for (size_t i = 0; i < list->n_locks; i++)
		json_array_append_new(locks, report_lock(list->locks[i]));
	json_object_set_new(report, "path", report_text(path));
	json_object_set_new(report, "locks", locks);
	report_print(report);
}

static struct short_text number_text(uint64_t number)
{
	struct short_text text;

	snprintf(text.text, sizeof(text.text), "%" PRIu64, number);
	return text;
}

static void print_table(const Sheen__ListLocksReply *list)
{
	printf(ROW, "STATE", "KIND", "MODE", "START", "END", "PID", "CLIENT");
	for (size_t i = 0; i < list->n_locks; i++) {
		const Sheen__FileLock *lock = list->locks[i]->lock;
		SCOPED(heap) char *name = client_of(list->locks[i]);
		SCOPED(heap) char *client = text_escape(name);
		struct short_text last = number_text(lock->end - 1);

		printf(ROW, state_of(list->locks[i]), kind_names[lock->kind], mode_of(lock),
		       number_text(lock->start).text, lock->end == RANGE_END ? "EOF" : last.text,
		       number_text(lock->pid).text, client);
	}
}

static int show(const char *path, bool json, struct error *error)
{
	SCOPED(message) Sheen__ListLocksReply *list = NULL;
	int err = query_check_mount(path, error);

	if (!err)
		err = query_locks(&list, path, error);
	if (err)
		return err;
	for (size_t i = 0; i < list->n_locks; i++)
		if (!lock_is_sound(list->locks[i]->lock))
			return query_explain(-EPROTO, "list the locks of", path, error);
	if (json)
		print_json(path, list);
	else
		print_table(list);
	return 0;
}

static int run(int argc, char **argv)
{
	return cli_run_report(argc, argv, "a file", show);
}

const struct command command_locks = {
	.name = "locks",
	.summary = "show who holds and who waits for a file's locks",
	.help = "Usage: sheen locks [--json] PATH\n"
		"Lists the flock, POSIX and open-file locks that all nodes hold on a file, and "
		"then\n"
		"the calls that wait for one, oldest first. END is the last byte.\n"
		"\n"
		"  --json  as JSON\n"
		"\n"
		"Example:\n"
		"  sheen locks /scratch/results.db\n",
	.run = run,
};
