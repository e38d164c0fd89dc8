"""Turns every --help into completion for bash."""

import re
from collections import defaultdict

from helps import PROGRAMS, Help

# Where it offers nothing, bash offers file names.
_SCRIPT = """\
# Completion of Sheen's commands for bash, made from their --help.

_sheen() {{
    local command=${{1##*/}} word=$2 commands flags at
    for ((at = 1; ; at++)); do
        commands='' flags=''
        case $command in
{cases}
        esac
        if [[ -z $commands ]] || ((at >= COMP_CWORD)); then
            break
        fi
        command+=" ${{COMP_WORDS[at]}}"
    done
    [[ $word != -* ]] || commands=$flags
    mapfile -t COMPREPLY < <(compgen -W "$commands" -- "$word")
}}

complete -o default -F _sheen {programs}
"""


def _flags(page: Help) -> list[str]:
    """From its usage and its list of options, since prose and examples name other commands too."""
    own = re.findall(r"^(?:[Uu]sage: | {7}| {2,6}(?=-)).*", page.text, re.M)
    return sorted({"--help", *re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*", "\n".join(own))})


def render(pages: list[Help]) -> str:
    commands: dict[str, set[str]] = defaultdict(set)
    for words in (page.command.split() for page in pages):
        for length in range(1, len(words)):
            commands[" ".join(words[:length])].add(words[length])
    flags = {page.command: _flags(page) for page in pages}
    cases = [f"        '{command}') commands='{' '.join(sorted(commands.get(command, ())))}' "
             f"flags='{' '.join(flags.get(command, ['--help']))}' ;;"
             for command in sorted({*commands, *flags})]
    return _SCRIPT.format(cases="\n".join(cases), programs=" ".join(PROGRAMS))
