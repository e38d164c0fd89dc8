#include "tools/cli.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/target.h"
#include "common/text.h"

static const char *command_name, *command_help;

void cli_begin(const char *command, const char *help)
{
	command_name = command;
	command_help = help;
}

void cli_usage_error(const char *format, ...)
{
	struct error error;
	va_list args;

	va_start(args, format);
	vsnprintf(error.text, sizeof(error.text), format, args);
	va_end(args);
	text_complain("%s; see '%s --help'", error.text, command_name);
	exit(EXIT_USAGE);
}

void cli_print_version(void)
{
	printf("%s %s\n", program_invocation_short_name, SHEEN_VERSION);
	exit(cli_finish(0, NULL));
}

int cli_option(int argc, char **argv, const char *letters, const struct option *options)
{
	char all[64];

	/* A command that has its own use for -h lists it, and the first entry wins. */
	snprintf(all, sizeof(all), ":%sh", letters);
	int option = getopt_long(argc, argv, all, options, NULL);

	if (option == CLI_HELP || (option == 'h' && !strchr(letters, 'h'))) {
		fputs(command_help, stdout);
		exit(cli_finish(0, NULL));
	}
	if (option == CLI_VERSION)
		cli_print_version();
	if (option == ':')
		cli_usage_error("%s needs a value", argv[optind - 1]);
	if (option != '?')
		return option;
	if (optopt > 0 && optopt < CLI_HELP && !strchr(letters, optopt))
		cli_usage_error("unknown option -%c", optopt);
	cli_usage_error("unknown option %s", argv[optind - 1]);
}

void cli_expect_arguments(int argc, char **argv, int count, const char *what)
{
	if (argc - optind < count)
		cli_usage_error("expected %s", what);
	if (argc - optind > count)
		cli_usage_error("unexpected argument '%s'", argv[optind + count]);
}

static int parse_number(const char *text, uint64_t *out)
{
	char *end;

	if (strncmp(text, "0x", 2) != 0 || !isxdigit((unsigned char)text[2]))
		return text_parse_number(text, out);
	*out = strtoull(text, &end, 16);
	return *end ? -EINVAL : 0;
}

uint64_t cli_number(const char *flag, const char *text, uint64_t least, uint64_t most)
{
	uint64_t number;

	if (parse_number(text, &number) || number < least || number > most)
		cli_usage_error("%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag,
				least, most, text);
	return number;
}

uint32_t *cli_indexes(const char *flag, const char *text, size_t *count)
{
	SCOPED(heap) char *copy = xstrdup(text);
	SCOPED(heap) bool *named = xcalloc(TARGET_MAX_INDEX + 1, sizeof(*named));
	SCOPED(heap) uint32_t *indexes = xcalloc(TARGET_MAX_INDEX + 1, sizeof(*indexes));

	*count = 0;
	for (char *rest = copy; rest;) {
		char *to = strsep(&rest, ",");
		const char *from = strsep(&to, "-");
		uint64_t first, last;

		if (text_parse_number(from, &first) || text_parse_number(to ? to : from, &last) ||
		    first > last || last > TARGET_MAX_INDEX)
			cli_usage_error("%s takes OST indexes such as 0,2,4-7, not '%s'", flag,
					text);
		for (uint64_t index = first; index <= last; index++) {
			if (named[index])
				cli_usage_error("%s names OST %" PRIu64 " twice", flag, index);
			named[index] = true;
			indexes[(*count)++] = (uint32_t)index;
		}
	}
	return xmemdup(indexes, *count * sizeof(*indexes));
}

uint64_t cli_size(const char *flag, const char *text, uint64_t least, uint64_t most)
{
	uint64_t size;

	if (text_parse_size(text, &size) || size < least || size > most)
		cli_usage_error(
			"%s takes a whole number of bytes, K, M, G or T, from %s to %s, not '%s'",
			flag, text_exact_size(least).text, text_exact_size(most).text, text);
	return size;
}

uint64_t cli_duration(const char *flag, const char *text, uint64_t least, uint64_t most)
{
	uint64_t time;

	if (text_parse_duration(text, &time) || time < least || time > most)
		cli_usage_error("%s takes a time from %" PRIu64 "ms to %" PRIu64 "s, not '%s'",
				flag, least / MSEC, most / SEC, text);
	return time;
}

int cli_finish(int err, const struct error *error)
{
	bool lost = fflush(stdout) != 0 || ferror(stdout);

	if (err)
		text_complain("%s", error->text);
	else if (lost)
		text_complain("cannot write the output: %s", strerror(errno));
	return err || lost ? EXIT_FAILURE : EXIT_SUCCESS;
}

int cli_run_report(int argc, char **argv, const char *what,
		   int (*show)(const char *path, bool json, struct error *error))
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, CLI_LONG },
		CLI_COMMON_OPTIONS,
	};
	struct error error;
	bool json = false;

	while (cli_option(argc, argv, "", options) != -1)
		json = true;
	cli_expect_arguments(argc, argv, 1, what);
	return cli_finish(show(argv[optind], json, &error), &error);
}
