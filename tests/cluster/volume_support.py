"""What the tests of volumes and snapshots share."""

import hashlib
import os
import stat
from pathlib import Path

from cluster import Cluster
from support import sheen
from tools_support import report


def make_volume(path: Path, *flags: object) -> Path:
    sheen("volume", "create", path, *flags)
    return path


def snapshot(volume: Path, name: str) -> Path:
    sheen("snapshot", "create", volume, name)
    return volume / ".snap" / name


def listed(volume: Path) -> list[str]:
    return [each["name"] for each in report("snapshot", "list", volume)["snapshots"]]


def stored(cluster: Cluster) -> int:
    return sum(cluster.used().values())


def all_of(top: Path) -> dict[str, object]:
    """What a snapshot must keep of a tree."""
    found: dict[str, object] = {}
    for path in [top, *top.rglob("*")]:
        seen = path.lstat()
        content: object = None
        if stat.S_ISREG(seen.st_mode):
            content = hashlib.sha256(path.read_bytes()).hexdigest()
        elif stat.S_ISLNK(seen.st_mode):
            content = os.readlink(path)
        xattrs = {key: os.getxattr(path, key, follow_symlinks=False)
                  for key in os.listxattr(path, follow_symlinks=False)}
        found[str(path.relative_to(top))] = (
            seen.st_mode, seen.st_nlink, seen.st_uid, seen.st_gid, seen.st_size, seen.st_mtime_ns,
            seen.st_ctime_ns, xattrs, content)
    return found
