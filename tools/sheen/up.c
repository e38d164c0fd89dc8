#include "tools/sheen/command.h"

const struct command command_up = { .name = "up", .summary = "", .help = "" };

const struct command command_down = { .name = "down", .summary = "", .help = "" };
