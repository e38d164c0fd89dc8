#include "tools/sheen/command.h"

static int run(int argc, char **argv)
{
	return 1;
}

const struct command command_backup = { "backup", "", "", run };
