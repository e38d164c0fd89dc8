/* Naming accounts on a command line. */
#pragma once

#include "proto/quota.h"

/* The kind that -u, -g or -p names, in either case. */
enum account_kind account_kind_of_flag(int letter);
/* A number, or the name of a user or group; or else wrong usage. */
uint32_t account_parse_id(enum account_kind kind, const char *text);
/* Its name if it has one, and otherwise its number. The caller frees it. */
char *account_name(enum account_kind kind, uint32_t id);

/* Seconds, or as in Lustre "1w4d3h30m5s"; or else wrong usage. Gives nanoseconds. */
uint64_t account_parse_grace(const char *flag, const char *text);
/* Rounded up to a second. The caller frees it. */
char *account_format_grace(uint64_t duration);
