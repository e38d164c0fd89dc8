#include "tools/sheen/command.h"

const struct command command_drives = { .name = "drives", .summary = "", .help = "" };
