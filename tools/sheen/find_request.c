#include "tools/sheen/find_request.h"

#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/target.h"
#include "common/text.h"
#include "tools/cli.h"

#define FIELD(name) SHEEN__FIND_FIELD__FIND_FIELD_##name
#define DAY (24 * 3600)
#define MAX_AGE UINT32_MAX

/* The option of a test is TEST plus its field. */
enum {
	MIN_DEPTH = CLI_LONG,
	PRINT,
	JSON,
	TEST
};

static const struct option options[] = {
	{ "name", required_argument, NULL, TEST + FIELD(NAME) },
	{ "type", required_argument, NULL, TEST + FIELD(TYPE) },
	{ "size", required_argument, NULL, TEST + FIELD(SIZE) },
	{ "user", required_argument, NULL, TEST + FIELD(USER) },
	{ "uid", required_argument, NULL, TEST + FIELD(USER) },
	{ "group", required_argument, NULL, TEST + FIELD(GROUP) },
	{ "gid", required_argument, NULL, TEST + FIELD(GROUP) },
	{ "atime", required_argument, NULL, TEST + FIELD(ATIME) },
	{ "mtime", required_argument, NULL, TEST + FIELD(MTIME) },
	{ "ctime", required_argument, NULL, TEST + FIELD(CTIME) },
	{ "used", required_argument, NULL, TEST + FIELD(USED) },
	{ "read", required_argument, NULL, TEST + FIELD(READ) },
	{ "links", required_argument, NULL, TEST + FIELD(LINKS) },
	{ "stripe-count", required_argument, NULL, TEST + FIELD(STRIPE_COUNT) },
	{ "stripe-size", required_argument, NULL, TEST + FIELD(STRIPE_SIZE) },
	{ "pool", required_argument, NULL, TEST + FIELD(POOL) },
	{ "ost", required_argument, NULL, TEST + FIELD(OST) },
	{ "lost", no_argument, NULL, TEST + FIELD(LOST) },
	{ "maxdepth", required_argument, NULL, 'D' },
	{ "mindepth", required_argument, NULL, MIN_DEPTH },
	{ "print", no_argument, NULL, PRINT },
	{ "print0", no_argument, NULL, '0' },
	{ "json", no_argument, NULL, JSON },
	CLI_COMMON_OPTIONS
};

/* Those of lfs find. */
static const char letters[] = "n:t:s:U:u:G:g:A:M:C:c:S:O:D:0";
static const int letter_fields[] = { FIELD(NAME),  FIELD(TYPE),		FIELD(SIZE),
				     FIELD(USER),  FIELD(USER),		FIELD(GROUP),
				     FIELD(GROUP), FIELD(ATIME),	FIELD(MTIME),
				     FIELD(CTIME), FIELD(STRIPE_COUNT), FIELD(STRIPE_SIZE),
				     FIELD(OST) };

/* "+N" is more than N, and "-N" less. */
static char take_sign(const char **text)
{
	return **text == '+' || **text == '-' ? *(*text)++ : 0;
}

static void set_bounds(Sheen__FindTest *test, char sign, int64_t number)
{
	test->least = sign == '-' ? INT64_MIN : number + (sign == '+');
	test->most = sign == '+' ? INT64_MAX : number - (sign == '-');
}

static void parse_count(Sheen__FindTest *test, const char *flag, const char *text)
{
	char sign = take_sign(&text);

	set_bounds(test, sign, (int64_t)cli_number(flag, text, 0, UINT32_MAX));
}

static void parse_size(Sheen__FindTest *test, const char *flag, const char *text)
{
	char sign = take_sign(&text);

	set_bounds(test, sign, (int64_t)cli_size(flag, text, 0, INT64_MAX - 1));
}

/* As in find(1), an age is counted in whole units, and rounded down. */
static void parse_age(Sheen__FindTest *test, const char *flag, const char *text)
{
	static const char units[] = "smhdwy";
	static const int seconds[] = { 1, 60, 3600, DAY, 7 * DAY, 365 * DAY };
	char sign = take_sign(&text);
	const char *unit = *text ? strchr(units, text[strlen(text) - 1]) : NULL;
	SCOPED(heap) char *count = xasprintf("%.*s", (int)strlen(text) - !!unit, text);
	int64_t length = unit ? seconds[unit - units] : DAY;
	int64_t then = (int64_t)(clock_wall() / SEC) -
		       (int64_t)cli_number(flag, count, 0, MAX_AGE) * length;

	test->least = sign == '+' ? INT64_MIN : then + 1 - (sign ? 0 : length);
	test->most = sign == '-' ? INT64_MAX : then - (sign ? length : 0);
}

static void parse_text(Sheen__FindTest *test, const char *flag, const char *text)
{
	test->text = (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
	if (test->text.len > FIND_MAX_TEXT)
		cli_usage_error("%s takes at most %d bytes", flag, FIND_MAX_TEXT);
}

static void parse_type(Sheen__FindTest *test, const char *flag, const char *text)
{
	static const char names[] = "fdlpsbc";
	static const int types[] = {
		S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFBLK, S_IFCHR
	};
	const char *found = strlen(text) == 1 ? strchr(names, *text) : NULL;

	if (!found)
		cli_usage_error("%s takes one of f, d, l, p, s, b and c, not '%s'", flag, text);
	set_bounds(test, 0, types[found - names]);
}

static void parse_owner(Sheen__FindTest *test, const char *flag, const char *text)
{
	uint64_t id;

	if (text_parse_number(text, &id) || id > UINT32_MAX) {
		const struct passwd *user = test->field == FIELD(USER) ? getpwnam(text) : NULL;
		const struct group *group = test->field == FIELD(GROUP) ? getgrnam(text) : NULL;

		if (!user && !group)
			cli_usage_error("%s takes a known name or a number, not '%s'", flag, text);
		id = user ? user->pw_uid : group->gr_gid;
	}
	set_bounds(test, 0, (int64_t)id);
}

/* An index, or a name such as scratch-OST000a or scratch-OST000a_UUID. */
static uint32_t parse_index(const char *flag, const char *text)
{
	const char *name = strstr(text, "OST");
	size_t digits = name ? strspn(name + 3, "0123456789abcdefABCDEF") : 0;

	if (digits == 4 && (!name[7] || !strcmp(name + 7, "_UUID")))
		return strtoul(name + 3, NULL, 16);
	return cli_number(flag, text, 0, TARGET_MAX_INDEX);
}

static void parse_indexes(Sheen__FindTest *test, const char *flag, const char *text)
{
	SCOPED(heap) char *copy = xstrdup(text);

	if (!test->indexes)
		test->indexes = xcalloc(FIND_MAX_INDEXES, sizeof(*test->indexes));
	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		uint32_t index = parse_index(flag, word);
		size_t at = test->n_indexes++;

		if (at == FIND_MAX_INDEXES)
			cli_usage_error("%s takes at most %d OSTs", flag, FIND_MAX_INDEXES);
		for (; at && test->indexes[at - 1] > index; at--)
			test->indexes[at] = test->indexes[at - 1];
		test->indexes[at] = index;
	}
}

static const struct {
	const char *flag;
	void (*parse)(Sheen__FindTest *test, const char *flag, const char *text);
} fields[] = {
	[FIELD(NAME)] = { "--name", parse_text },
	[FIELD(TYPE)] = { "--type", parse_type },
	[FIELD(SIZE)] = { "--size", parse_size },
	[FIELD(USER)] = { "--user", parse_owner },
	[FIELD(GROUP)] = { "--group", parse_owner },
	[FIELD(ATIME)] = { "--atime", parse_age },
	[FIELD(MTIME)] = { "--mtime", parse_age },
	[FIELD(CTIME)] = { "--ctime", parse_age },
	[FIELD(USED)] = { "--used", parse_age },
	[FIELD(READ)] = { "--read", parse_age },
	[FIELD(LINKS)] = { "--links", parse_count },
	[FIELD(STRIPE_COUNT)] = { "--stripe-count", parse_count },
	[FIELD(STRIPE_SIZE)] = { "--stripe-size", parse_size },
	[FIELD(POOL)] = { "--pool", parse_text },
	[FIELD(OST)] = { "--ost", parse_indexes },
	[FIELD(LOST)] = { "--lost", NULL },
};

/* As in lfs find, --ost twice means either. */
static Sheen__FindTest *test_for(struct find_request *request, Sheen__FindField field, bool negated)
{
	for (size_t i = 0; field == FIELD(OST) && i < request->test_count; i++)
		if (request->tests[i].field == field && request->tests[i].negated == negated)
			return &request->tests[i];
	if (request->test_count == FIND_MAX_TESTS)
		cli_usage_error("there are more than %d tests", FIND_MAX_TESTS);

	Sheen__FindTest *test = &request->tests[request->test_count];

	request->listed[request->test_count++] = test;
	sheen__find_test__init(test);
	test->field = field;
	test->negated = negated;
	return test;
}

static void take_option(struct find_request *request, int option, bool negated)
{
	const char *letter = option < CLI_HELP ? strchr(letters, option) : NULL;

	if (letter && (size_t)(letter - letters) / 2 < ARRAY_SIZE(letter_fields))
		option = TEST + letter_fields[(letter - letters) / 2];
	if (option >= TEST) {
		Sheen__FindTest *test = test_for(request, option - TEST, negated);

		if (fields[test->field].parse)
			fields[test->field].parse(test, fields[test->field].flag, optarg);
		return;
	}
	if (negated)
		cli_usage_error("! goes before a test");
	if (option == 'D')
		request->max_depth = cli_number("--maxdepth", optarg, 0, UINT32_MAX);
	if (option == MIN_DEPTH)
		request->min_depth = cli_number("--mindepth", optarg, 0, UINT32_MAX);
	request->print0 |= option == '0';
	request->json |= option == JSON;
}

static bool is_long_option(const char *name)
{
	for (const struct option *option = options; option->name; option++)
		if (!strcmp(option->name, name))
			return true;
	return false;
}

/* Reads the option at optind, which as in find(1) may be a long one with one dash. */
static int next_option(int argc, char **argv)
{
	char *word = argv[optind], longer[32];
	int at = optind;

	snprintf(longer, sizeof(longer), "-%s", word);
	if (is_long_option(word + 1))
		argv[at] = longer;

	int option = cli_option(argc, argv, letters, options);

	argv[at] = word;
	return option;
}

void find_request_parse(struct find_request *request, int argc, char **argv)
{
	bool negated = false, only_paths = false;

	*request = (struct find_request){ .paths = xcalloc(argc, sizeof(char *)),
					  .max_depth = UINT32_MAX };
	/* The order matters, so getopt is given only options, and reorders nothing. */
	while (optind < argc) {
		char *word = argv[optind];

		if (!only_paths && word[0] == '-' && word[1] && strcmp(word, "--") != 0) {
			take_option(request, next_option(argc, argv), negated);
			negated = false;
			continue;
		}
		optind++;
		if (!only_paths && !strcmp(word, "!"))
			negated = !negated;
		else if (negated)
			cli_usage_error("! goes before a test");
		else if (!only_paths && !strcmp(word, "--"))
			only_paths = true;
		else
			request->paths[request->path_count++] = word;
	}
	if (negated)
		cli_usage_error("! goes before a test");
	if (!request->path_count)
		cli_usage_error("expected a directory");
	if (request->print0 && request->json)
		cli_usage_error("--print0 and --json do not go together");
}

void find_request_cleanup(struct find_request *request)
{
	for (size_t i = 0; i < request->test_count; i++)
		free(request->tests[i].indexes);
	free(request->paths);
}
