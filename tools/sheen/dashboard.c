#include "tools/sheen/command.h"

const struct command command_dashboard = { .name = "dashboard", .summary = "", .help = "" };
