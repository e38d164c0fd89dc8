"""Turns a --help into a manual page."""

import re

from helps import Help

# An indented term, and then what it means. An option may have nothing after it.
_ENTRY = re.compile(r"^ {2,6}(\S.*?)  +(\S.*)$|^ {2,6}(-\S.*)()$")


def file_name(page: Help) -> str:
    section = 1 if page.command.split()[0] == "sheen" else 8
    return f"{page.command.replace(' ', '-')}.{section}"


def _escaped(text: str) -> str:
    for plain, roff in (("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga")):
        text = text.replace(plain, roff)
    return r"\&" + text


def _verbatim(lines: list[str]) -> list[str]:
    return [".EX", *map(_escaped, lines), ".EE"]


def _description(lines: list[str]) -> list[str]:
    roff: list[str] = []
    within = "prose"
    for line in lines:
        indented = line.startswith(" ")
        if within == "entry" and line.startswith(8 * " "):
            roff.append(_escaped(line.strip()))
        elif within == "sample" and indented:
            roff.insert(-1, _escaped(line))
        elif entry := _ENTRY.match(line):
            term, meaning = entry[1] or entry[3], entry[2] or ""
            roff += [".TP", rf"\fB{_escaped(term)}\fR", _escaped(meaning)]
            within = "entry"
        elif indented:
            roff += [".PP", *_verbatim([line])]
            within = "sample"
        elif line:
            roff += [_escaped(line)] if within == "prose" else [".PP", _escaped(line)]
            within = "prose"
        else:
            within = "gap"
    return roff


def render(page: Help, others: list[Help], version: str, date: str) -> str:
    name, section = file_name(page).rsplit(".", 1)
    example = re.search(r"^Examples?:(.*(?:\n .*)*)\n", page.text, re.M)
    rest = page.text.replace(example[0], "") if example else page.text
    usage = re.match(r"[Uu]sage: (.*(?:\n {7}.*)*)\n", rest)
    if not usage:
        raise SystemExit(f"'{page.command} --help' does not start with 'Usage: '")

    roff = [f'.TH {name.upper()} {section} {date} "Sheen {version}"', ".nh", ".ad l",
            ".SH NAME", f"{name} \\- {page.summary}",
            ".SH SYNOPSIS", *_verbatim(usage[1].split("\n" + 7 * " ")),
            ".SH DESCRIPTION", *_description(rest[usage.end():].splitlines())]
    if example:
        roff += [".SH EXAMPLES", *_verbatim([line.removeprefix(" ").removeprefix(" ")
                                             for line in example[1].splitlines() if line])]
    related = [file_name(other).rsplit(".", 1) for other in others
               if other != page and "sheen" in (page.command, other.command)]
    roff += [".SH SEE ALSO", ",\n".join(f".BR {title} ({number})" for title, number in related),
             ".PP", "The manual is installed in share/doc/sheen, as in /usr/share/doc/sheen."]
    return "\n".join(roff) + "\n"
