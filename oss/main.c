/* sheen-oss: serves OSTs, each on a thread of its own. */
#include "common/log.h"
#include "common/loop.h"
#include "common/text.h"
#include "oss/ost.h"

static const char usage[] =
	"Usage: sheen-oss [FLAGS] DIR...\n"
	"Serves the OSTs in these directories, which mkfs.sheen has made.\n"
	"With several, a fixed port in --listen counts up from one to the next.\n"
	"\n"
	"Example: sheen-oss --background --log oss.log /srv/ost0 /srv/ost1\n";

struct served {
	struct ost ost;
	struct oss *oss;
	struct loop_thread *thread;
	char *description; /* for the log, once it is up */
	bool buffered;
};

struct oss {
	struct daemon_options options;
	struct served *targets;
	size_t prepared;

	struct monitor monitor; /* guards the rest */
	struct waitq changed;
	size_t started, expelled;
	char *failure; /* the first */
};

static void fail(struct oss *oss, const char *failure)
{
	monitor_enter(&oss->monitor);
	if (!oss->failure)
		oss->failure = xstrdup(failure);
	waitq_wake_all(&oss->changed);
	monitor_leave(&oss->monitor);
	daemon_request_stop();
}

static void on_started(struct ost *ost, const char *failure)
{
	struct served *served = container_of(ost, struct served, ost);
	struct oss *oss = served->oss;

	if (failure) {
		fail(oss, failure);
		return;
	}
	served->description = xasprintf("%s in %s at %s", ost->name.text, ost->dir,
					ost->nids ? ost->nids : "no address yet");
	served->buffered = store_is_buffered(ost->store);
	monitor_enter(&oss->monitor);
	oss->started++;
	waitq_wake_all(&oss->changed);
	monitor_leave(&oss->monitor);
}

static void on_expelled(struct ost *ost)
{
	struct oss *oss = container_of(ost, struct served, ost)->oss;

	monitor_enter(&oss->monitor);
	bool last = ++oss->expelled == oss->options.target_count;
	monitor_leave(&oss->monitor);
	if (last)
		fail(oss, "the MDS refuses every target, so there is nothing left to serve");
}

static int shift_ports(struct nid_list *nids, size_t by, struct error *error)
{
	for (size_t i = 0; i < nids->count; i++) {
		struct nid *nid = &nids->at[i];

		if (nid->port && nid->port + by > UINT16_MAX)
			return error_set(
				error, -ERANGE,
				"port %u leaves none for the later targets; choose a lower one",
				nid->port);
		if (nid->port)
			nid->port += by;
	}
	return 0;
}

static int prepare_targets(struct oss *oss, struct error *error)
{
	for (size_t i = 0; i < oss->options.target_count; i++) {
		struct served *served = &oss->targets[i];
		int err = ost_prepare(&served->ost, oss->options.targets[i], &oss->options, error);

		oss->prepared++;
		if (!err)
			err = ost_fetch_settings(&served->ost, error);
		if (!err)
			err = shift_ports(&served->ost.listen_nids, i, error);
		if (err)
			return err;
		served->oss = oss;
		served->ost.started = on_started;
		served->ost.expelled = on_expelled;
	}
	return 0;
}

static MAY_WAIT void run_target(void *arg)
{
	struct ost *ost = arg;

	loop_set_polling(loop_current(), ost->settings->net_polling);
	ost_start(ost);
	daemon_wait_for_stop();
	ost_stop(ost);
}

static int start_threads(struct oss *oss, struct error *error)
{
	int err = 0;

	for (size_t i = 0; i < oss->prepared && !err; i++)
		err = loop_thread_start(&oss->targets[i].thread, "sheen-ost", run_target,
					&oss->targets[i].ost, error);
	return err;
}

static MAY_WAIT void supervise(void *arg)
{
	struct oss *oss = arg;
	struct error error;

	monitor_enter(&oss->monitor);
	while (oss->started < oss->prepared && !oss->failure)
		waitq_wait(&oss->changed, NEVER);
	bool failed = oss->failure != NULL;
	monitor_leave(&oss->monitor);
	if (failed)
		return;

	oss->options.settings.log_level = oss->targets[0].ost.settings->log_level;
	if (daemon_ready(&oss->options, &error)) {
		fail(oss, error.text);
		return;
	}
	for (size_t i = 0; i < oss->prepared; i++) {
		const struct served *served = &oss->targets[i];

		log_info("serving %s", served->description);
		if (served->buffered)
			log_warning(
				"%s uses buffered I/O, because its file system refuses O_DIRECT",
				served->ost.name.text);
	}
	daemon_wait_for_stop();
	log_info("stopping");
}

static int serve(struct oss *oss, struct error *error)
{
	struct loop *loop;
	int err = daemon_start(&oss->options, error);

	if (!err)
		err = loop_create(&loop, error);
	if (err)
		return err;
	err = prepare_targets(oss, error);
	if (!err)
		err = start_threads(oss, error);
	if (!err)
		loop_run(loop, supervise, oss);
	else
		fail(oss, error->text);

	for (size_t i = 0; i < oss->prepared; i++) {
		struct served *served = &oss->targets[i];

		if (served->thread)
			loop_thread_join(served->thread);
		ost_release(&served->ost);
		free(served->description);
	}
	loop_destroy(loop);
	return oss->failure ? error_set(error, -EIO, "%s", oss->failure) : 0;
}

int main(int argc, char **argv)
{
	struct oss oss = { 0 };
	struct error error;

	daemon_parse(&oss.options, argc, argv, usage);
	oss.targets = xcalloc(oss.options.target_count, sizeof(*oss.targets));
	monitor_init(&oss.monitor);
	waitq_init(&oss.changed);

	int err = serve(&oss, &error);
	if (err)
		text_complain("%s", error.text);
	free(oss.failure);
	free(oss.targets);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
