"""The manual names only what there is: pages, files, functions, commands, flags and settings."""

import re
from functools import cache
from pathlib import Path

import pytest

from support import sheen

pytestmark = pytest.mark.tcp_only

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FOLDERS = "common|proto|lnet|mds|oss|client-fuse|libsheen|tools|tests|scripts|packaging"


def found(pattern):
    """Each match in the manual, with its page."""
    matches = [(page, match) for page in PAGES
               for match in re.findall(pattern, page.read_text(), re.MULTILINE)]
    assert matches
    return matches


def anchors(page):
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


@cache
def commands():
    return re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +\S", sheen("--help"), re.MULTILINE)


@cache
def help_of(command):
    return sheen(*command.split(), "--help")


def test_links_lead_somewhere():
    def is_broken(page, path, anchor):
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors(target))

    assert not [(page.name, link) for page, link in found(r"\]\(([^):#]*)#?([^):]*)\)")
                if is_broken(page, *link)]


def test_the_readme_leads_to_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in readme]


def test_named_files_exist():
    assert not [(page.name, path) for page, path in found(rf"`((?:{FOLDERS})/[a-z_/.\-]*)`")
                if not (ROOT / path).exists()]


def test_the_walks_through_the_code_name_what_is_there():
    assert not [(path, name) for _, (path, name) in found(r"^\| \d+ \| `(\S+/\S+)` \| `(\w+)` \|")
                if not re.search(rf"\b{name}\b", (ROOT / path).read_text())]


def test_named_settings_exist():
    known = set(re.findall(r"^\| `(\w+\.\w+)`", (ROOT / "docs/settings.md").read_text(), re.M))
    sections = "|".join({name.split(".")[0] for name in known})
    assert not [(page.name, name) for page, name in found(rf"`((?:{sections})\.[a-z_]{{4,}})[`=]")
                if name not in known and not name.endswith(".proto")]


def test_commands_and_their_flags_exist():
    wrong = []
    for page, line in found(r"(?:^    (?:\$ )?|`)sheen ([a-z][^`#\n]*)"):
        line = re.split(r" \| (?![-\[])|&&|;", line)[0]
        meant = [name for name in commands() if re.match(rf"{name}\b", line)]
        word = line.split()[0]
        if not meant and not re.match(r"\w+ [a-z]", line):
            meant = [name for name in commands() if name.split()[0] == word]
        offered = "--help --json --mgsnode --key " + "".join(map(help_of, meant))
        if not meant or any(flag not in offered for flag in re.findall(r"--[a-z][a-z-]+", line)):
            wrong.append((page.name, line))
    assert not wrong


def test_the_list_of_commands_is_whole():
    table = (ROOT / "docs/commands.md").read_text().split("\n## ")[0]
    listed = set(re.findall(r"`(?:sheen )?([a-z]+)", table))
    assert not {name.split()[0] for name in commands()} - listed
