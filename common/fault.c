#include "common/fault.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "common/fiber.h"
#include "common/log.h"
#include "common/text.h"

enum action {
	UNARMED,
	FAIL,
	CRASH,
	DELAY,
	JITTER
};

struct plan {
	enum action action;
	uint64_t delay, skip, count;
};

static const char *const names[FAULT_COUNT] = {
#define X(name, programs, help) #name,
	FAULTS(X)
#undef X
};

static struct plan plans[FAULT_COUNT];
static _Atomic uint64_t passes[FAULT_COUNT];
bool fault_any_armed;

/* Cuts @text at the first of @marks, if it has one, and reads the number that follows. */
static int cut_number(char *text, const char *marks, uint64_t *out)
{
	char *mark = strpbrk(text, marks);

	if (!mark)
		return 0;
	*mark = '\0';
	return text_parse_number(mark + 1, out);
}

static bool parse_timed(const char *action, const char *prefix, uint64_t *duration)
{
	return strncasecmp(action, prefix, strlen(prefix)) == 0 &&
	       text_parse_duration(action + strlen(prefix), duration) == 0;
}

static int parse_plan(const char *text, struct plan *plan)
{
	SCOPED(heap) char *action = xstrdup(text);

	*plan = (struct plan){ .count = UINT64_MAX };
	if (cut_number(action, "xX", &plan->count) || cut_number(action, "@", &plan->skip))
		return -EINVAL;

	if (strcasecmp(action, "error") == 0)
		plan->action = FAIL;
	else if (strcasecmp(action, "crash") == 0)
		plan->action = CRASH;
	else if (parse_timed(action, "delay:", &plan->delay))
		plan->action = DELAY;
	else if (parse_timed(action, "jitter:", &plan->delay) && plan->delay)
		plan->action = JITTER;
	return plan->action == UNARMED ? -EINVAL : 0;
}

static int refuse_name(const char *name, struct error *error)
{
	int err = error_set(error, -EINVAL, "debug.faults: there is no fault point '%s'; there are",
			    name);

	for (size_t i = 0; error && i < FAULT_COUNT; i++)
		error_format(error, "%s%s %s", error->text, i ? "," : "", names[i]);
	return err;
}

static int parse_item(char *item, struct plan *parsed, struct error *error)
{
	const char *name = strsep(&item, "=");
	size_t point = 0;

	while (point < FAULT_COUNT && strcasecmp(names[point], name) != 0)
		point++;
	if (point == FAULT_COUNT)
		return refuse_name(name, error);
	if (parsed[point].action != UNARMED)
		return error_set(error, -EINVAL, "debug.faults: %s is armed twice; keep one", name);
	if (!item || parse_plan(item, &parsed[point]))
		return error_set(error, -EINVAL,
				 "debug.faults: cannot read the action '%s' of %s; write error, "
				 "crash, delay:DURATION or jitter:DURATION, then [@SKIP][xCOUNT]",
				 item ? item : "", name);
	return 0;
}

int fault_arm(const char *list, struct error *error)
{
	struct plan parsed[FAULT_COUNT] = { 0 };
	SCOPED(heap) char *copy = xstrdup(list);

	for (char *rest = *copy ? copy : NULL; rest;) {
		int err = parse_item(strsep(&rest, "+"), parsed, error);
		if (err)
			return err;
	}
	for (size_t point = 0; point < FAULT_COUNT; point++) {
		plans[point] = parsed[point];
		passes[point] = 0;
	}
	fault_any_armed = *list != '\0';
	return 0;
}

int fault_arm_from_environment(struct error *error)
{
	const char *list = secure_getenv("SHEEN_FAULTS");

	return fault_arm(list ? list : "", error);
}

static void announce(const char *name)
{
	const char *trace = secure_getenv("SHEEN_FAULT_TRACE");
	SCOPED(fd) int fd = trace ? open(trace, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;

	log_warning("fault point %s acts", name);
	if (fd >= 0)
		dprintf(fd, "%s %s\n", program_invocation_short_name, name);
}

static MAY_WAIT void jitter(uint64_t longest)
{
	uint64_t dice;

	random_bytes(&dice, sizeof(dice));
	if (dice % 4 == 0)
		fiber_sleep(dice / 4 % longest);
}

bool fault_has_plan(enum fault point)
{
	return plans[point].action != UNARMED;
}

MAY_WAIT int fault_act(enum fault point)
{
	const struct plan *plan = &plans[point];

	if (plan->action == UNARMED)
		return 0;

	uint64_t pass = passes[point]++;
	if (pass < plan->skip || pass - plan->skip >= plan->count)
		return 0;
	if (pass == plan->skip)
		announce(names[point]);

	if (plan->action == CRASH)
		kill(getpid(), SIGKILL);
	if (plan->action == DELAY)
		fiber_sleep(plan->delay);
	if (plan->action == JITTER)
		jitter(plan->delay);
	return plan->action == FAIL ? -EIO : 0;
}
