"""The group of scale.py about snapshots: what taking, restoring and deleting one costs."""

import json
import time
from pathlib import Path

from rig import KIB, Cluster, files, require, run, say, status, wait_for

TURNS = 5


def seconds(*command: object) -> float:
    began = time.monotonic()
    run("sheen", *command)
    return time.monotonic() - began


def stored(cluster: Cluster) -> int:
    return sum(ost["used_bytes"] for ost in
               json.loads(run("sheen", "df", "--json", cluster.mnt))[0]["osts"])


def written(cluster: Cluster) -> int:
    return sum(ost["counters"]["oss_bytes_written"] for ost in status(cluster.mnt)["osts"])


def snapshots(directory: Path, count: int) -> None:
    cluster, part = Cluster(directory), count // 100
    volume = cluster.mnt / "volume"
    run("sheen", "volume", "create", volume)
    files("create", volume, 0, count, size=KIB)
    times = [seconds("snapshot", "create", volume, 0)]
    full, before = stored(cluster), written(cluster)
    for turn in range(1, TURNS):
        files("unlink", volume, turn * part, part, size=KIB)
        times.append(seconds("snapshot", "create", volume, turn))
    say("snapshots_take_slowest", 1000 * max(times), "ms")
    say("snapshots_restore", seconds("snapshot", "restore", volume, 0), "s")
    cluster.settle()
    say("snapshots_copied", written(cluster) - before, "bytes")
    past = cluster.cold() / "volume/.snap/0"
    say("snapshots_read", files("read", past, 0, TURNS * part, size=KIB), "files/s")
    files("read", cluster.mnt2 / "volume", 0, TURNS * part, size=KIB)

    files("unlink", volume, 0, count, size=KIB)
    require(stored(cluster) >= full, "the snapshots have not kept the data")
    began = time.monotonic()
    for each in json.loads(run("sheen", "snapshot", "list", "--json", volume))["snapshots"]:
        run("sheen", "snapshot", "delete", volume, each["name"])
    wait_for(lambda: not stored(cluster), "all space to come back")
    say("snapshots_free", time.monotonic() - began, "s")
