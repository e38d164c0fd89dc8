"""Making keys, and mounting with them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import supervisor
from cluster import Cluster
from support import run, wait_for
from tools_support import report


def add_key(cluster: Cluster, file: Path, *flags: object) -> Path:
    assert report("key", "add", cluster.mnt, file, *flags)["file"] == str(file)
    return file


@contextlib.contextmanager
def mounted(cluster: Cluster, key: Path, subdir: str = "") -> Iterator[Path]:
    point = key.with_suffix(".mnt")
    point.mkdir()
    run("mount.sheen", cluster.source() + subdir, point, "-o",
        f"key={key},log={point}.log,pidfile={point}.pid")
    pid = int(point.with_suffix(".mnt.pid").read_text())
    yield point
    run("umount.sheen", point)
    wait_for(lambda: pid in supervisor.exits(), "the client to end")
    assert supervisor.exits()[pid].status == 0
