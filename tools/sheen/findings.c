#include "tools/sheen/findings.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "proto/inode.h"

struct findings findings_begin(const struct admin *admin)
{
	return (struct findings){ .admin = admin, .listed = json_array() };
}

void findings_cleanup(struct findings *findings)
{
	findings_progress(findings, NULL);
	json_decref(findings->listed);
	free(findings->prefix);
}

void findings_progress(struct findings *findings, const char *text)
{
	if (!isatty(STDERR_FILENO) || (!text && !findings->progress_shown))
		return;
	fflush(stdout);
	fprintf(stderr, "\r\033[K%s", text ? text : "");
	findings->progress_shown = text;
}

/* Paths start at the mount point if that shows the root of the file system. */
static char *prefix_of(const char *mount)
{
	struct stat status;
	bool is_root = mount && !stat(mount, &status) && status.st_ino == INODE_ROOT;
	char *prefix = xstrdup(is_root ? mount : "");

	for (size_t end = strlen(prefix); end && prefix[end - 1] == '/';)
		prefix[--end] = '\0';
	return prefix;
}

/* NULL if it has none. */
static char *full_path(struct findings *findings, const Sheen__Finding *finding)
{
	if (!finding->path[0])
		return NULL;
	if (!findings->prefix)
		findings->prefix = prefix_of(findings->admin->mount);
	return xasprintf("%s%s", finding->path[0] == '/' ? findings->prefix : "", finding->path);
}

static void print_finding(const Sheen__Finding *finding, const char *path)
{
	SCOPED(heap) char *inode = xasprintf("inode %" PRIu64, finding->ino);
	const char *file = path ? path : finding->ino ? inode : "";
	SCOPED(heap)
	char *line = xasprintf("%s: %s%s%s%s%s%s", finding->kind, file, file[0] ? ": " : "",
			       finding->target, finding->target[0] ? ": " : "", finding->detail,
			       finding->repaired ? " (repaired)" : "");
	SCOPED(heap) char *escaped = text_escape(line);

	puts(escaped);
}

static json_t *finding_report(const Sheen__Finding *finding, const char *path)
{
	return json_pack("{s:o, s:o?, s:o?, s:o?, s:o, s:b}", "kind", report_text(finding->kind),
			 "path", path ? report_text(path) : NULL, "inode",
			 finding->ino ? report_number(finding->ino) : NULL, "target",
			 finding->target[0] ? report_text(finding->target) : NULL, "detail",
			 report_text(finding->detail), "repaired", finding->repaired);
}

void findings_add(struct findings *findings, Sheen__Finding *const *found, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		SCOPED(heap) char *path = full_path(findings, found[i]);

		if (found[i]->repaired)
			findings->repaired++;
		else if (!strcmp(found[i]->kind, "unchecked"))
			findings->unchecked++;
		else
			findings->damaged++;
		findings_progress(findings, NULL);
		if (findings->admin->json)
			json_array_append_new(findings->listed, finding_report(found[i], path));
		else
			print_finding(found[i], path);
	}
}

void findings_finish(struct findings *findings, const char *summary, json_t *report)
{
	bool clean = !findings->damaged && !findings->unchecked;

	findings_progress(findings, NULL);
	if (findings->admin->json) {
		json_object_set_new(report, "clean", json_boolean(clean));
		json_object_set_new(report, "remaining", report_number(findings->damaged));
		json_object_set_new(report, "repaired", report_number(findings->repaired));
		json_object_set_new(report, "unchecked", report_number(findings->unchecked));
		json_object_set(report, "findings", findings->listed);
		report_print(report);
		return;
	}
	json_decref(report);
	printf("%s: ", summary);
	if (findings->repaired)
		printf("%" PRIu64 " repaired, ", findings->repaired);
	if (findings->unchecked)
		printf("%" PRIu64 " unchecked, ", findings->unchecked);
	if (findings->damaged)
		printf("%" PRIu64 " %s\n", findings->damaged,
		       findings->damaged == 1 ? "problem remains" : "problems remain");
	else
		puts(findings->repaired ? "no problem remains" : "no problem found");
	fflush(stdout);
}

int findings_verdict(const struct findings *findings, const char *advice, struct error *error)
{
	if (findings->damaged)
		return error_set(error, -EUCLEAN, "damage remains; %s", advice);
	if (findings->unchecked)
		return error_set(error, -EUCLEAN,
				 "not all was checked; run it again when every target is up");
	return 0;
}
