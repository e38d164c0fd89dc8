#include "tools/sheen/checkup.h"

#include <stdarg.h>

#include "common/text.h"
#include "tools/cli.h"
#include "tools/sheen/report.h"

void checkup_add(struct checkup *checkup, enum check_result result, const char *name,
		 const char *format, ...)
{
	static const char *const words[] = { "ok", "warning", "failed" };
	struct error line;
	va_list args;

	va_start(args, format);
	vsnprintf(line.text, sizeof(line.text), format, args);
	va_end(args);
	if (result == CHECK_FAILED && checkup->failures++ == 0)
		error_format(&checkup->first_failure, "%s: %s", name, line.text);

	char *mend = result == CHECK_OK ? NULL : strstr(line.text, "; ");

	if (mend) {
		*mend = '\0';
		mend += 2;
	}
	if (checkup->json) {
		if (!checkup->checks)
			checkup->checks = json_array();
		json_array_append_new(checkup->checks,
				      json_pack("{s:o, s:s, s:o, s:o?}", "name", report_text(name),
						"result", words[result], "found",
						report_text(line.text), "mend",
						mend ? report_text(mend) : NULL));
		return;
	}
	SCOPED(heap) char *safe_name = text_escape(name);
	SCOPED(heap) char *found = text_escape(line.text);
	SCOPED(heap) char *way_out = mend ? text_escape(mend) : NULL;

	printf("%-8s %-16s %s\n", words[result], safe_name, found);
	if (way_out)
		printf("%-8s %-16s to mend: %s\n", "", "", way_out);
	fflush(stdout);
}

int checkup_finish(struct checkup *checkup, const struct site *site, json_t *extra)
{
	SCOPED(report) json_t *more = extra;
	struct error *error = &checkup->first_failure;

	if (checkup->json) {
		json_t *report = json_pack("{s:b, s:o, s:o}", "ok", !checkup->failures, "host",
					   report_text(site->host), "checks",
					   checkup->checks ?: json_array());

		if (more)
			json_object_update(report, more);
		report_print(report);
	}
	if (checkup->failures > 1)
		error_format(error, "%s (and %zu more failed)", error->text, checkup->failures - 1);
	return cli_finish(checkup->failures ? -EIO : 0, error);
}

int checkup_abandon(const struct checkup *checkup, int err, const struct error *error)
{
	if (checkup->json)
		report_print(
			json_pack("{s:b, s:o}", "ok", false, "error", report_text(error->text)));
	return cli_finish(err, error);
}
