#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>

struct unit {
	const char *suffix;
	uint64_t scale;
};

/* clang-format off */
static const struct unit no_units[] = { { "", 1 }, { NULL, 0 } };
static const struct unit size_units[] = {
	{ "", 1 }, { "B", 1 },
	{ "K", KIB }, { "KB", KIB }, { "KiB", KIB },
	{ "M", MIB }, { "MB", MIB }, { "MiB", MIB },
	{ "G", GIB }, { "GB", GIB }, { "GiB", GIB },
	{ "T", TIB }, { "TB", TIB }, { "TiB", TIB },
	{ NULL, 0 },
};
static const struct unit duration_units[] = {
	{ "", SEC }, { "us", USEC }, { "ms", MSEC }, { "s", SEC }, { "m", 60 * SEC },
	{ "h", 3600 * SEC }, { NULL, 0 },
};
/* clang-format on */

static int parse_scaled(const char *text, const struct unit *unit, uint64_t *out)
{
	size_t digits = strspn(text, "0123456789");

	while (unit->suffix && strcasecmp(unit->suffix, text + digits) != 0)
		unit++;
	if (!digits || !unit->suffix)
		return -EINVAL;

	errno = 0;
	uint64_t value = strtoull(text, NULL, 10);
	if (errno || __builtin_mul_overflow(value, unit->scale, &value))
		return -ERANGE;
	*out = value;
	return 0;
}

int text_parse_number(const char *text, uint64_t *out)
{
	return parse_scaled(text, no_units, out);
}

int text_parse_size(const char *text, uint64_t *out)
{
	return parse_scaled(text, size_units, out);
}

int text_parse_duration(const char *text, uint64_t *out)
{
	return parse_scaled(text, duration_units, out);
}

struct short_text text_size(uint64_t bytes)
{
	struct short_text out;
	const char *unit = "KMGTPE";
	double value = (double)bytes / 1024;

	/* What would round to 1024.0 takes the next unit. */
	for (; value >= 1023.95; unit++)
		value /= 1024;
	if (bytes < KIB)
		snprintf(out.text, sizeof(out.text), "%" PRIu64, bytes);
	else
		snprintf(out.text, sizeof(out.text), "%.1f%c", value, *unit);
	return out;
}

struct short_text text_exact_size(uint64_t bytes)
{
	static const char *const suffixes[] = { "", "K", "M", "G", "T" };
	struct short_text out;
	size_t unit = 0;

	for (; bytes && bytes % 1024 == 0 && unit + 1 < ARRAY_SIZE(suffixes); unit++)
		bytes /= 1024;
	snprintf(out.text, sizeof(out.text), "%" PRIu64 "%s", bytes, suffixes[unit]);
	return out;
}

/* Some readers end a line at the separators, and YAML refuses the two that are not characters. */
static bool is_printable(uint32_t code)
{
	bool surrogate = code >= 0xd800 && code <= 0xdfff;
	bool separator = code == 0x2028 || code == 0x2029;

	return code <= 0x10ffff && !surrogate && !separator && code != 0xfffe && code != 0xffff;
}

/* The length of the UTF-8 character at @text, or 0 if it is malformed or a control character. */
static size_t printable_length(const unsigned char *text)
{
	/* Below these, a sequence of that length is a control character or overlong. */
	static const uint32_t least[] = { [2] = 0xa0, [3] = 0x800, [4] = 0x10000 };

	if (text[0] < 0x80)
		return text[0] >= ' ' && text[0] != 0x7f;
	if (text[0] < 0xc0 || text[0] >= 0xf8)
		return 0;

	size_t length = 2 + (text[0] >= 0xe0) + (text[0] >= 0xf0);
	uint32_t code = text[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= least[length] && is_printable(code) ? length : 0;
}

char *text_escape(const char *text)
{
	const size_t widest = sizeof("\\xNN");
	char *escaped = xmalloc(strlen(text) * (widest - 1) + 1), *out = escaped;

	for (const unsigned char *in = (const unsigned char *)text; *in;) {
		size_t length = printable_length(in);

		if (*in == '\\')
			out = stpcpy(out, "\\\\");
		else if (*in == '\n')
			out = stpcpy(out, "\\n");
		else if (*in == '\t')
			out = stpcpy(out, "\\t");
		else if (length)
			out = mempcpy(out, in, length);
		else
			out += snprintf(out, widest, "\\x%02x", *in);
		in += length ? length : 1;
	}
	*out = '\0';
	return escaped;
}

void text_complain(const char *format, ...)
{
	char raw[8192];
	va_list args;

	va_start(args, format);
	vsnprintf(raw, sizeof(raw), format, args);
	va_end(args);

	SCOPED(heap) char *message = text_escape(raw);
	fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
}

void text_append(char **list, const char *separator, const char *item)
{
	SCOPED(heap) char *before = *list;

	*list = before ? xasprintf("%s%s%s", before, separator, item) : xstrdup(item);
}
