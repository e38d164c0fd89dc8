/* Judges and prints what sheen bench has measured. */
#include "common/text.h"
#include "tools/sheen/bench.h"
#include "tools/sheen/report.h"

/* An OST is slow if it takes this many times as long as the median of the others. */
#define SLOW_FACTOR 3
#define MOST_NAMED 4

static const struct {
	const char *heading, *key, *noun;
	bool is_rate;
	/* A sample that lost less time than this may have met no more than a busy CPU. */
	uint64_t least_loss;
} figures[FIGURE_COUNT] = {
	[FIGURE_ROUND_TRIP] = { "ROUND TRIP", "round_trip_us", "round trips", false, MSEC },
	[FIGURE_NETWORK] = { "NETWORK", "network_bytes_per_second", "network transfers", true,
			     100 * MSEC },
	[FIGURE_WRITE] = { "WRITE", "write_bytes_per_second", "writes", true, 100 * MSEC },
	[FIGURE_READ] = { "READ", "read_bytes_per_second", "reads", true, 100 * MSEC },
	[FIGURE_SMALL_READ] = { "4K READ", "small_read_us", "small reads", false, MSEC },
};

static const char *const place_names[BENCH_PLACE_COUNT] = { "owned", "shared" };
static const char *const call_names[BENCH_CALL_COUNT] = { "create", "stat", "remove" };

static double cost(struct sample sample)
{
	return (double)max_u64(sample.time, 1) / (double)sample.amount;
}

static double per_second(struct sample sample)
{
	return SEC / cost(sample);
}

void bench_keep_best(struct sample *best, struct sample sample)
{
	if (sample.amount && (!best->amount || cost(sample) < cost(*best)))
		*best = sample;
}

bool bench_is_ok(const struct bench_target *target)
{
	return strcmp(target->state, "ok") == 0;
}

bool bench_is_slow(const struct bench_target *target)
{
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
		if (target->slower[figure] > 0)
			return true;
	return false;
}

static int compare_costs(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static void judge_figure(struct bench *bench, enum figure figure)
{
	SCOPED(heap) double *costs = xcalloc(bench->ost_count + 1, sizeof(*costs));
	size_t count = 0;

	for (size_t i = 0; i < bench->ost_count; i++)
		if (bench->osts[i].samples[figure].amount)
			costs[count++] = cost(bench->osts[i].samples[figure]);
	if (count < 2)
		return;
	qsort(costs, count, sizeof(*costs), compare_costs);

	/* For any OST of the slower half, this is the median of the others. */
	double usual = (costs[(count - 2) / 2] + costs[(count - 1) / 2]) / 2;

	for (size_t i = 0; i < bench->ost_count; i++) {
		struct bench_target *ost = &bench->osts[i];
		struct sample sample = ost->samples[figure];
		double expected = usual * (double)sample.amount, time = (double)sample.time;
		bool slow = sample.amount && time >= SLOW_FACTOR * expected &&
			    time - expected >= (double)figures[figure].least_loss;

		ost->slower[figure] = slow ? time / expected : 0;
	}
}

void bench_judge(struct bench *bench)
{
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
		judge_figure(bench, figure);
}

static const char *state_of(const struct bench_target *target)
{
	return bench_is_ok(target) && bench_is_slow(target) ? "slow" : target->state;
}

/* The MDT, and then each OST. NULL past the end. */
static const struct bench_target *target_at(const struct bench *bench, size_t i)
{
	if (i > bench->ost_count)
		return NULL;
	return i ? &bench->osts[i - 1] : &bench->mdt;
}

int bench_verdict(const struct bench *bench, struct error *error)
{
	const struct bench_target *target;
	struct error named = { "" };
	size_t count = 0;

	for (size_t i = 0; (target = target_at(bench, i)); i++)
		if ((!bench_is_ok(target) || bench_is_slow(target)) && count++ < MOST_NAMED)
			error_format(&named, "%s%s%s is %s", named.text, count > 1 ? ", " : "",
				     target->name.text, state_of(target));
	if (count > MOST_NAMED)
		error_format(&named, "%s, and %zu more are not ok", named.text, count - MOST_NAMED);
	return count ? error_set(error, -EIO, "%s; the report has the details", named.text) : 0;
}

/* Other users of the mount raise its counters too, so most of the calls decide. */
static const char *route_of(const struct bench_rate *rate, enum bench_call call)
{
	if (call != BENCH_STAT && 2 * rate->logged > rate->sample.amount)
		return "log";
	return 2 * rate->mds_calls > rate->sample.amount ? "mds" : "cache";
}

static void print_target(const struct bench_target *target, int width)
{
	printf("%-*s %-11s", width, target->name.text, state_of(target));
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
		struct sample sample = target->samples[figure];

		if (!sample.amount)
			printf(" %11s", "-");
		else if (figures[figure].is_rate)
			printf(" %9s/s", text_size((uint64_t)per_second(sample)).text);
		else
			printf(" %8.3f ms", cost(sample) / MSEC);
	}
	putchar('\n');
}

static void print_rates(const struct bench *bench)
{
	if (!bench->rates[BENCH_OWNED][BENCH_CREATE].sample.amount)
		return;
	printf("\n%-10s %-7s %8s %11s  %s\n", "DIRECTORY", "CALL", "FILES", "PER SECOND",
	       "THROUGH");
	for (enum bench_place place = 0; place < BENCH_PLACE_COUNT; place++) {
		for (enum bench_call call = 0; call < BENCH_CALL_COUNT; call++) {
			const struct bench_rate *rate = &bench->rates[place][call];

			if (rate->sample.amount)
				printf("%-10s %-7s %8" PRIu64 " %11.0f  %s\n", place_names[place],
				       call_names[call], rate->sample.amount,
				       per_second(rate->sample), route_of(rate, call));
		}
	}
}

static void print_remarks(const struct bench *bench, const struct bench_target *target)
{
	const char *name = target->name.text;

	if (!bench_is_ok(target)) {
		SCOPED(heap) char *why = text_escape(target->why.text);

		printf("%s is %s: %s\n", name, target->state, why);
	}
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
		if (target->slower[figure] > 0)
			printf("%s is slow: %s take %.1f times as long as on the other OSTs\n",
			       name, figures[figure].noun, target->slower[figure]);
	if (target->samples[FIGURE_WRITE].amount && target->size < bench->size)
		printf("%s is short of space, so at most %s was written to it\n", name,
		       text_exact_size(target->size).text);
	if (target->small_read_calls < target->small_reads)
		printf("%s got only %" PRIu64 " of %" PRIu64 " small reads; a cache had the rest\n",
		       name, target->small_read_calls, target->small_reads);
}

static void print_text(const struct bench *bench, bool passed)
{
	int width = (int)strlen(bench->mdt.name.text);
	const struct bench_target *target;

	printf("%-*s %-11s", width, "TARGET", "STATE");
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
		printf(" %11s", figures[figure].heading);
	putchar('\n');
	for (size_t i = 0; (target = target_at(bench, i)); i++)
		print_target(target, width);
	print_rates(bench);
	putchar('\n');
	for (size_t i = 0; (target = target_at(bench, i)); i++)
		print_remarks(bench, target);
	if (passed)
		puts(bench->ost_count > 1 ? "No OST is clearly slower than the others."
					  : "There is no other OST to compare with.");
}

static json_t *figure_report(const struct bench_target *target, enum figure figure)
{
	struct sample sample = target->samples[figure];

	if (!sample.amount)
		return json_null();
	if (figures[figure].is_rate)
		return report_number((uint64_t)per_second(sample));
	return json_real(cost(sample) / USEC);
}

static json_t *target_report(const struct bench_target *target)
{
	return json_pack("{s:o, s:s, s:o, s:o}", "name", report_text(target->name.text), "state",
			 state_of(target), "error",
			 bench_is_ok(target) ? json_null() : report_text(target->why.text),
			 figures[FIGURE_ROUND_TRIP].key, figure_report(target, FIGURE_ROUND_TRIP));
}

static json_t *ost_report(const struct bench_target *ost)
{
	json_t *report = target_report(ost), *slower = json_object();

	json_object_set_new(report, "index", report_number(ost->index));
	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
		json_object_set_new(report, figures[figure].key, figure_report(ost, figure));
		if (ost->slower[figure] > 0)
			json_object_set_new(slower, figures[figure].key,
					    json_real(ost->slower[figure]));
	}
	json_object_set_new(report, "written_bytes",
			    report_number(ost->samples[FIGURE_WRITE].amount));
	json_object_set_new(report, "small_reads", report_number(ost->small_reads));
	json_object_set_new(report, "small_read_calls", report_number(ost->small_read_calls));
	json_object_set_new(report, "times_slower", slower);
	return report;
}

static json_t *rate_report(const struct bench *bench, enum bench_place place, enum bench_call call)
{
	const struct bench_rate *rate = &bench->rates[place][call];

	return json_pack("{s:s, s:s, s:o, s:f, s:s, s:o, s:o}", "directory", place_names[place],
			 "call", call_names[call], "files", report_number(rate->sample.amount),
			 "per_second", per_second(rate->sample), "through", route_of(rate, call),
			 "logged", report_number(rate->logged), "mds_calls",
			 report_number(rate->mds_calls));
}

static json_t *whole_report(const struct bench *bench, const char *failure)
{
	json_t *osts = json_array(), *rates = json_array();

	for (size_t i = 0; i < bench->ost_count; i++)
		json_array_append_new(osts, ost_report(&bench->osts[i]));
	for (enum bench_place place = 0; place < BENCH_PLACE_COUNT; place++)
		for (enum bench_call call = 0; call < BENCH_CALL_COUNT; call++)
			if (bench->rates[place][call].sample.amount)
				json_array_append_new(rates, rate_report(bench, place, call));
	return json_pack("{s:b, s:o, s:o, s:o, s:o, s:o}", "ok", !failure, "error",
			 failure ? report_text(failure) : json_null(), "fsname",
			 report_text(bench->fsname), "mdt", target_report(&bench->mdt), "osts",
			 osts, "metadata", rates);
}

void bench_print(const struct bench *bench, bool json, const char *failure)
{
	if (json && bench->fsname)
		report_print(whole_report(bench, failure));
	else if (json)
		report_print(json_pack("{s:b, s:o}", "ok", false, "error", report_text(failure)));
	else if (bench->fsname)
		print_text(bench, !failure);
}
