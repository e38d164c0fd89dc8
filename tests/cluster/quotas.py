"""Reading accounts and totals, and working out by a walk what they should be."""

import os
import stat
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from support import wait_for
from tools_support import report

FIGURES = ("bytes", "apparent_bytes", "files", "directories")
Figures = dict[str, int]
Accounts = dict[tuple[str, int], tuple[int, int]]


def du(*paths: Path) -> dict[Path, Figures]:
    rows = report("du", *paths)
    return {path: {name: row[name] for name in FIGURES} for path, row in zip(paths, rows)}


def quota(flag: str, number: int, path: Path, **options: Any) -> Any:
    [found] = report("quota", flag, number, path, **options)["quotas"]
    return found


def used(flag: str, number: int, path: Path) -> tuple[int, int]:
    found = quota(flag, number, path)
    return found["bytes"]["used"], found["files"]["used"]


def accounts(mount: Path) -> Accounts:
    return {(each["kind"], each["id"]): (each["bytes"]["used"], each["files"]["used"])
            for flag in ("-u", "-g", "-p") for each in report("quota", "-a", flag, mount)["quotas"]
            if each["bytes"]["used"] or each["files"]["used"]}


def walk(top: Path) -> tuple[dict[Path, Figures], Accounts]:
    """The totals of every directory, and the accounts, from lstat and `sheen project`."""
    paths = [top, *(Path(parent, name) for parent, directories, files in os.walk(top)
                    for name in directories + files)]
    infos = {path: path.lstat() for path in paths}
    listed = report("project", "-d", top) + report("project", "-r", top)
    projects = {os.fsdecode(row["path"].encode().decode("unicode_escape").encode("latin-1")):
                row["project"] for row in listed}
    # A file counts in the directory of its that has the lowest number.
    once = {infos[path].st_ino: path
            for path in sorted(paths[1:], key=lambda path: -infos[path.parent].st_ino)}
    totals: dict[Path, Counter[str]] = defaultdict(Counter)
    sums: Accounts = defaultdict(lambda: (0, 0))
    for path in (top, *once.values()):
        info = infos[path]
        is_directory = stat.S_ISDIR(info.st_mode)
        own = Counter(directories=1) if is_directory else Counter(
            files=1, bytes=info.st_blocks * 512, apparent_bytes=info.st_size)
        for directory in (path, *path.parents)[not is_directory:]:
            if directory in infos:
                totals[directory].update(own)
        for key in ("user", info.st_uid), ("group", info.st_gid), ("project", projects[str(path)]):
            sums[key] = sums[key][0] + own["bytes"], sums[key][1] + 1
    return ({path: {name: total[name] for name in FIGURES} for path, total in totals.items()},
            dict(sums))


def assert_all_adds_up(mount: Path) -> None:
    """Removed files count until their holders let go, so the accounts are given a moment."""
    totals, sums = walk(mount)
    assert du(*totals) == totals
    try:
        wait_for(lambda: accounts(mount) == sums, "the accounts to match the walk", 10)
    except AssertionError:
        assert accounts(mount) == sums
