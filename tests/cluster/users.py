"""Acting as other users, and the ACLs and capabilities that concern them."""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator
from pathlib import Path

from support import opened

# Each user's primary group has the user's number.
OWNER, MEMBER, STRANGER = 1001, 1002, 1003
TEAM = 2001

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
CAPABILITY = "security.capability"
# Revision 2, with CAP_NET_RAW permitted.
NET_RAW = struct.pack("<5I", 0x02000000, 1 << 13, 0, 0, 0)

_TAGS = {"u": 1, "g": 4, "m": 16, "o": 32}


@contextlib.contextmanager
def as_user(uid: int, *groups: int) -> Iterator[None]:
    """The whole process is that user for the body, with these supplementary groups."""
    earlier = os.getgroups()
    try:
        os.setgroups(groups)
        os.setegid(uid)
        os.seteuid(uid)
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(earlier)


def acl(text: str) -> bytes:
    """The attribute's value for entries such as "u::6 u:1002:4 g::0 m::4 o::0"."""
    value = struct.pack("<I", 2)
    for entry in text.split():
        kind, name, permissions = entry.split(":")
        tag = _TAGS[kind] * (2 if name else 1)
        value += struct.pack("<HHI", tag, int(permissions), int(name) if name else 0xFFFFFFFF)
    return value


def make_file(path: Path, mode: int, uid: int = OWNER, gid: int = TEAM) -> None:
    path.write_bytes(b"data")
    os.chown(path, uid, gid)
    path.chmod(mode)


def mode_of(path: Path | int) -> int:
    return stat.S_IMODE(os.stat(path).st_mode)


def rights(path: Path, uid: int, *groups: int) -> str:
    """For what that user can open the file: "rw", "r", "w" or ""."""
    found = ""
    with as_user(uid, *groups):
        for letter, flags in ("r", os.O_RDONLY), ("w", os.O_WRONLY):
            with contextlib.suppress(PermissionError), opened(path, flags):
                found += letter
    return found
