"""The group `fair` of scale.py: shares of a slow OST, caps, and latency beside a storm."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from job_load import Job, rates, running
from rig import MIB, Cluster, run, say, say_share, stream, sync_names

STREAMS = 64
BANDWIDTH, OPERATIONS = 40, 2000
# Longer than a renewal takes to bring new caps.
RULES_DELAY = 4
# A client fetches a directory of which it has looked up 1/64.
NAMES, STATS = 100_000, 150
STRANGER = 1001


def shares(directory: Path, seconds: int) -> None:
    # So that "buffered" goes through the kernel's pages, and its read-ahead.
    cluster = Cluster(directory, "--osts=1", settings={"client.stream_size": "0"})
    paths = [cluster.mnt / str(number) for number in range(STREAMS + 1)]
    for path in paths:
        stream("write", path, 32 if path != paths[0] else 1024)
    cluster.stop("oss0")
    config = directory / "slow.yaml"
    config.write_text("debug: {faults: 'oss_slow_disk=delay:10ms'}")
    run("env", f"SHEEN_CONFIG={config}", "sheen", "local", "start", cluster.dir, "oss0")
    for load in ("read", "buffered", "ring", "write"):
        with running(Job("many", load, paths[1:]), Job("one", load, paths[:1])) as jobs:
            many, one = rates(jobs, seconds, 3)
        say_share(f"fair_{load}", one / MIB, (many + one) / MIB, "MiB/s")
    cluster.remove()


def caps(directory: Path, seconds: int) -> None:
    cluster = Cluster(directory, "--clients=4")
    mounts = [cluster.mnt, *(cluster.dir / f"mnt{number}" for number in (2, 3, 4))]
    run("sheen", "setstripe", "-c", "-1", cluster.mnt)
    for number, mount in enumerate(mounts):
        stream("write", mount / f"read{number}", 64)
    rules = directory / "rules.yaml"
    rules.write_text(f"rules: [{{job: capped, bandwidth: {BANDWIDTH}M, operations: {OPERATIONS}}}]")
    run("sheen", "rules", "set", cluster.mnt, rules)
    time.sleep(RULES_DELAY)
    for load, cap in (("read", BANDWIDTH * MIB), ("write", BANDWIDTH * MIB),
                      ("create", OPERATIONS)):
        with running(*(Job("capped", load, [mount / f"{load}{number}"])
                       for number, mount in enumerate(mounts))) as jobs:
            say(f"fair_cap_{load}_error", 100 * abs(sum(rates(jobs, seconds, 1)) / cap - 1), "%")
    cluster.remove()


def stat_time(names: Iterator[Path], seconds: int) -> float:
    """The median, in microseconds, of stats by another user that are spread over that time."""
    times = []
    os.seteuid(STRANGER)
    for _ in range(STATS):
        path = str(next(names))
        time.sleep(seconds / STATS)
        start = time.perf_counter()
        os.stat(path)
        times.append(time.perf_counter() - start)
    os.seteuid(0)
    return 1e6 * median(times)


def storms(directory: Path, seconds: int) -> None:
    cluster = Cluster(directory)
    (cluster.mnt2 / "names").mkdir()
    for number in range(NAMES):
        os.mknod(cluster.mnt2 / "names" / str(number), 0o644)
    sync_names(cluster.mnt2)
    cluster.cold()
    names = (cluster.mnt / "names" / str(number) for number in range(0, NAMES, 64))
    for row, load, mount, threads in (("same_mount", "create", cluster.mnt, 1),
                                      ("other_mount", "create", cluster.mnt2, 1),
                                      ("calls", "call", cluster.mnt2, 16)):
        quiet = stat_time(names, seconds)
        with running(*(Job("storm", load, [mount / f"{row}{copy}-{n}" for n in range(threads)])
                       for copy in range(4))) as jobs:
            start, before = time.monotonic(), sum(job.done() for job in jobs)
            beside = stat_time(names, seconds)
            made = (sum(job.done() for job in jobs) - before) / (time.monotonic() - start)
        sync_names(mount)
        say(f"fair_storm_{row}", made, "files/s")
        say(f"fair_stat_{row}_quiet", quiet, "us")
        say(f"fair_stat_{row}", beside, "us")
        say(f"fair_stat_{row}_ratio", beside / quiet, "times")
    cluster.remove()


def fair(directory: Path, seconds: int) -> None:
    directory.chmod(0o755)
    for measure in (shares, caps, storms):
        measure(directory / measure.__name__, seconds)
