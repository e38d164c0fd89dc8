/* sheen counters */
#include "common/text.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

static int show(const char *mount, bool json, struct error *error)
{
	SCOPED(message) Sheen__CounterReport *report = NULL;
	int err = query_check_mount(mount, error);

	if (!err)
		err = query_counters(&report, mount, error);
	if (err)
		return err;
	if (json) {
		report_print(report_counters(report->counters, report->n_counters));
		return 0;
	}
	for (size_t i = 0; i < report->n_counters; i++) {
		SCOPED(heap) char *name = text_escape(report->counters[i]->name);

		printf("%-26s %" PRIu64 "\n", name, report->counters[i]->value);
	}
	return 0;
}

static int run(int argc, char **argv)
{
	return cli_run_report(argc, argv, "a mount point", show);
}

const struct command command_counters = {
	.name = "counters",
	.summary = "show what a mount's daemon has done",
	.help = "Usage: sheen counters [--json] MOUNT\n"
		"Shows the counters of the daemon that serves MOUNT, since it started.\n"
		"\n"
		"  --json  as JSON\n"
		"\n"
		"Example:\n"
		"  sheen counters /scratch\n",
	.run = run,
};
