#include "tools/sheen/command.h"

const struct command command_doctor = { .name = "doctor", .summary = "", .help = "" };
