#include "tools/sheen/command.h"

static int run(int argc, char **argv)
{
	return 1;
}

const struct command command_key_add = { "key add", "", "", run };

const struct command command_key_list = { "key list", "", "", run };

const struct command command_key_revoke = { "key revoke", "", "", run };

const struct command command_key_recover = { "key recover", "", "", run };
