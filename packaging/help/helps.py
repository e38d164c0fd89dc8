"""What the programs say of themselves with --help."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

# The commands of sheen have their summaries in its own help.
PROGRAMS = {
    "sheen": "use and look after a Sheen file system",
    "mkfs.sheen": "format a Sheen target",
    "mount.sheen": "mount a Sheen file system, or serve a target",
    "umount.sheen": "unmount a Sheen file system, or stop serving a target",
    "sheen-mds": "the metadata server of a Sheen file system",
    "sheen-oss": "the object storage server of a Sheen file system",
}


class Help(NamedTuple):
    command: str  # as it is typed: "sheen pool new"
    summary: str
    text: str


def ask(directory: Path, command: str, flag: str) -> str:
    program, *words = command.split()
    return subprocess.run([directory / program, *words, flag], stdout=subprocess.PIPE, text=True,
                          check=True).stdout


def read_all(directory: Path) -> list[Help]:
    """Of each program in `directory`, and of each command of sheen."""
    overview = ask(directory, "sheen", "--help")
    listed = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +(\S.*)", overview, re.M)
    summaries = PROGRAMS | {f"sheen {name}": summary for name, summary in listed}
    return [Help(command, summary, ask(directory, command, "--help"))
            for command, summary in summaries.items()]
