#include "tools/sheen/command.h"

const struct command command_param_get = { .name = "param get", .summary = "", .help = "" };

const struct command command_param_set = { .name = "param set", .summary = "", .help = "" };

const struct command command_param_reset = { .name = "param reset", .summary = "", .help = "" };

const struct command command_param_list = { .name = "param list", .summary = "", .help = "" };
