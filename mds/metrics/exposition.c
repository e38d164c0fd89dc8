#include "mds/metrics/exposition.h"

#include <ctype.h>

#include "common/counters.h"
#include "common/histogram.h"
#include "common/text.h"
#include "proto/ops.h"

/* That are looked at, of those that a peer has sent. */
#define MOST_COUNTERS 256

struct family {
	struct list link;
	char *name, *text;
	size_t size;
	FILE *out;
};

void exposition_init(struct exposition *page)
{
	list_init(&page->families);
}

char *exposition_finish(struct exposition *page)
{
	char *text = NULL;
	size_t size;
	FILE *out = xopen_memstream(&text, &size);

	list_for_each(family, &page->families, struct family, link) {
		fclose(family->out);
		fputs(family->text, out);
		free(family->text);
		free(family->name);
		free(family);
	}
	fclose(out);
	return text;
}

static FILE *family_of(struct exposition *page, const char *name, const char *type,
		       const char *help)
{
	list_for_each(family, &page->families, struct family, link)
		if (!strcmp(family->name, name))
			return family->out;

	struct family *family = xcalloc(1, sizeof(*family));

	family->name = xstrdup(name);
	family->out = xopen_memstream(&family->text, &family->size);
	fprintf(family->out, "# HELP sheen_%s %s\n# TYPE sheen_%s %s\n", name, help, name, type);
	list_append(&page->families, &family->link);
	return family->out;
}

/* The format wants UTF-8, so the value is first escaped as for a terminal. */
static void write_label(FILE *out, const char *name, const char *value)
{
	SCOPED(heap) char *escaped = text_escape(value);

	fprintf(out, "%s=\"", name);
	for (const char *at = escaped; *at; at++) {
		if (*at == '"' || *at == '\\')
			fputc('\\', out);
		fputc(*at, out);
	}
	fputc('"', out);
}

static void write_sample(FILE *out, const char *name, const char *suffix, const char *const *labels,
			 double value)
{
	fprintf(out, "sheen_%s%s", name, suffix);
	for (size_t i = 0; labels && labels[i]; i += 2) {
		fputc(i ? ',' : '{', out);
		write_label(out, labels[i], labels[i + 1]);
	}
	fprintf(out, "%s %.16g\n", labels ? "}" : "", value);
}

void exposition_add(struct exposition *page, const char *name, const char *help,
		    const char *const *labels, double value)
{
	const char *last = strrchr(name, '_');
	const char *type = last && !strcmp(last, "_total") ? "counter" : "gauge";

	write_sample(family_of(page, name, type, help), name, "", labels, value);
}

static bool uses(const char *daemon, const char *counter)
{
	static const char *const daemons[] = { "mds", "oss", "client" };

	for (size_t i = 0; i < ARRAY_SIZE(daemons); i++)
		if (!strncmp(counter, daemons[i], strlen(daemons[i])))
			return !strcmp(daemon, daemons[i]);
	return true;
}

static void add_counters(struct exposition *page, const char *daemon, const Sheen__Metrics *metrics)
{
	for (size_t i = 0; i < COUNTER_COUNT; i++) {
		SCOPED(heap) char *name = xasprintf("%s_total", counter_names[i]);
		size_t at = 0, count = min_u64(metrics->n_counters, MOST_COUNTERS);

		while (at < count && strcmp(metrics->counters[at]->name, counter_names[i]) != 0)
			at++;
		if (at < count && uses(daemon, name))
			exposition_add(page, name, counter_helps[i], NULL,
				       (double)metrics->counters[at]->value);
	}
}

static void write_latency(FILE *out, const char *name, const Sheen__Latency *latency)
{
	char operation[32];
	double count = 0;

	snprintf(operation, sizeof(operation), "%s", latency->name);
	for (char *at = operation; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
		char bound[32] = "+Inf";

		if (i + 1 < HISTOGRAM_BUCKETS)
			snprintf(bound, sizeof(bound), "%g", (double)histogram_bounds[i] / SEC);
		count += (double)latency->buckets[i];
		write_sample(out, name, "_bucket", LABELS("op", operation, "le", bound), count);
	}
	write_sample(out, name, "_sum", LABELS("op", operation), (double)latency->sum / SEC);
	write_sample(out, name, "_count", LABELS("op", operation), count);
}

void exposition_add_daemon(struct exposition *page, const char *daemon, const char *name,
			   const char *help, const Sheen__Metrics *metrics)
{
	char version[32];

	snprintf(version, sizeof(version), "%s", metrics->version);
	exposition_add(page, "build_info", "The release that the daemon runs.",
		       LABELS("version", version), 1);
	add_counters(page, daemon, metrics);
	for (size_t i = 0; i < min_u64(metrics->n_latencies, OP_LIMIT); i++)
		if (metrics->latencies[i]->n_buckets == HISTOGRAM_BUCKETS)
			write_latency(family_of(page, name, "histogram", help), name,
				      metrics->latencies[i]);
}
