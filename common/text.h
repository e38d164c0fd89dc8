/* Numbers, sizes and names as people write and read them. */
#pragma once

#include "common/base.h"

/* Each takes the whole text or fails, with -EINVAL or -ERANGE. No sign, space or fraction. */
int text_parse_number(const char *text, uint64_t *out);
/* K, M, G or T in either case, with or without B or iB: powers of 1024. */
int text_parse_size(const char *text, uint64_t *out);
/* us, ms, s, m or h; a bare number is seconds. */
int text_parse_duration(const char *text, uint64_t *out);

struct short_text {
	char text[32];
};
/* "512", "4.0K", "1.5G": for reading. */
struct short_text text_size(uint64_t bytes);
/* "64K", "1M", "1000": the shortest form that text_parse_size reads back exactly. */
struct short_text text_exact_size(uint64_t bytes);

/*
 * @text made safe for a terminal or a log: control characters, line separators and bytes that are
 * not UTF-8 become \n, \t or \xNN, and a backslash is doubled. The caller frees it.
 */
char *text_escape(const char *text);

/* Writes "PROGRAM: message" to stderr as one escaped line. */
void text_complain(const char *format, ...) PRINTF(1, 2);

/* Adds @item to *list, which is on the heap or NULL. */
void text_append(char **list, const char *separator, const char *item);
