#include "tools/sheen/account.h"

#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>

#include "common/text.h"
#include "tools/cli.h"

#define MAX_GRACE_SECONDS ((uint64_t)100 * 365 * 24 * 3600)

static const struct {
	char letter;
	uint64_t seconds;
} units[] = { { 'w', 604800 }, { 'd', 86400 }, { 'h', 3600 }, { 'm', 60 }, { 's', 1 } };

enum account_kind account_kind_of_flag(int letter)
{
	if (tolower(letter) == 'u')
		return ACCOUNT_USER;
	return tolower(letter) == 'g' ? ACCOUNT_GROUP : ACCOUNT_PROJECT;
}

uint32_t account_parse_id(enum account_kind kind, const char *text)
{
	uint64_t id;

	if (!text_parse_number(text, &id) && id < UINT32_MAX)
		return id;

	const struct passwd *user = kind == ACCOUNT_USER ? getpwnam(text) : NULL;
	const struct group *group = kind == ACCOUNT_GROUP ? getgrnam(text) : NULL;

	if (!user && !group)
		cli_usage_error("there is no %s '%s'; give a number below %" PRIu32,
				account_kind_name(kind), text, UINT32_MAX);
	return user ? user->pw_uid : group->gr_gid;
}

char *account_name(enum account_kind kind, uint32_t id)
{
	const struct passwd *user = kind == ACCOUNT_USER ? getpwuid(id) : NULL;
	const struct group *group = kind == ACCOUNT_GROUP ? getgrgid(id) : NULL;

	if (!user && !group)
		return xasprintf("%" PRIu32, id);
	return xstrdup(user ? user->pw_name : group->gr_name);
}

/* 0 if it is malformed or too long. */
static uint64_t seconds_of(const char *text)
{
	uint64_t total = 0;

	for (size_t unit = 0; *text; unit++) {
		char *end;
		uint64_t count = strtoull(text, &end, 10);

		while (unit < ARRAY_SIZE(units) && units[unit].letter != (*end ? *end : 's'))
			unit++;
		if (!isdigit((unsigned char)*text) || unit >= ARRAY_SIZE(units) ||
		    count > MAX_GRACE_SECONDS)
			return 0;
		total += count * units[unit].seconds;
		text = *end ? end + 1 : end;
	}
	return total <= MAX_GRACE_SECONDS ? total : 0;
}

uint64_t account_parse_grace(const char *flag, const char *text)
{
	uint64_t seconds = seconds_of(text);

	if (!seconds)
		cli_usage_error("%s: '%s' is no time from 1s to 100 years, such as 3600 or 1w4d",
				flag, text);
	return seconds * SEC;
}

char *account_format_grace(uint64_t duration)
{
	uint64_t seconds = duration / SEC + (duration % SEC != 0);
	char text[64] = "0s";
	size_t length = 0;

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (seconds >= units[i].seconds)
			length += snprintf(text + length, sizeof(text) - length, "%" PRIu64 "%c",
					   seconds / units[i].seconds, units[i].letter);
		seconds %= units[i].seconds;
	}
	return xstrdup(text);
}
