"""peer local DIR -- python3 scale.py GROUP DIR SIZE

The groups that measure Sheen against itself. Each makes its own cluster, prints as `workloads`
would, and fails if it reads back anything but what it wrote. docs/testing.md has the method.
"""

import os
import signal
import subprocess
import sys
import time
from array import array
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from fair import fair
from rails import rails
from resilience import protection, rebuild, stores
from rig import (KIB, MIB, OSTS, Cluster, files, read_time, require, run, say, say_share, status,
                 stream, sync_names)
from scale_groups import GROUPS, TORCH_PREFIX_VARIABLE
from shaped import LINK_BYTES, Site
from snapshots import snapshots
from tiers import tiers
from tuning import costs, tuning

TURNS = 5
READERS = 16
AGE_PASSES = 3
# Keeps each process of a crowd under the usual limits on descriptors and mappings.
CLIENTS_PER_PROCESS = 250


def scaleout(directory: Path, mib_per_ost: int) -> None:
    site = Site(directory)
    writer, reader = site.mount_client("client1"), site.mount_client("client2")
    for count in (1, 2, 4, 8, 16):
        site.grow_to(count, writer)
        site.shape()
        run("sheen", "setstripe", "-c", count, writer / str(count))
        links = count * LINK_BYTES / MIB
        for row, op, point in (("write", "write", writer), ("read", "check", reader)):
            rate = stream(op, point / str(count), count * mib_per_ost)
            require(rate < 1.1 * links, f"{rate:.0f} MiB/s did not all cross the shaped links")
            say_share(f"scaleout_{row}_{count}", rate, links, "MiB/s")


def compare(group: str, unit: str, control: Cluster, subject: Cluster,
            measure: Callable[[Cluster, int], dict[str, float]]) -> None:
    """The two clusters take turns, since the machine's speed drifts."""
    turns = [[measure(cluster, turn) for cluster in (control, subject)] for turn in range(TURNS)]
    for row in turns[0][0]:
        usual, rate = medians([[rates[row] for rates in pair] for pair in turns])
        say(f"{group}_{row}_control", usual, unit)
        say_share(f"{group}_{row}", rate, usual, unit)


def stream_rates(mib: int, cluster: Cluster, turn: int) -> dict[str, float]:
    """Of a new file, which is gone afterwards."""
    name = f"stream{turn}"
    rates = {"write": stream("write", cluster.mnt / name, mib),
             "read": stream("read", cluster.cold() / name, mib)}
    stream("check", cluster.mnt2 / name, mib)
    (cluster.mnt / name).unlink()
    cluster.settle()
    return rates


def delay(directory: Path, mib: int) -> None:
    def create_rate(cluster: Cluster, turn: int) -> dict[str, float]:
        folder = f"small{turn}"
        (cluster.mnt / folder).mkdir()
        rate = files("create", cluster.mnt / folder, 0, 8 * mib, size=16 * KIB)
        files("read", cluster.mnt2 / folder, 0, 8 * mib, size=16 * KIB)
        return {"create": rate}

    control = Cluster(directory / "control")
    cluster = Cluster(directory, settings={"debug.faults": "net_send=delay:1ms"})
    # On one OST, so that the reads share a connection.
    run("sheen", "setstripe", "-c", 1, cluster.mnt / "probe")
    stream("write", cluster.mnt / "probe", min(mib, 256))
    alone, together = (read_time(cluster.cold() / "probe", count, 32 * count)
                       for count in (1, READERS))
    say("delay_round_trip", 1000 * alone, "ms")
    say("delay_overlap", READERS * alone / together, f"of {READERS} reads")
    compare("delay", "MiB/s", control, cluster, partial(stream_rates, mib))
    compare("delay", "files/s", control, cluster, create_rate)


def many(directory: Path, total: int) -> None:
    control, cluster, sample = Cluster(directory / "control"), Cluster(directory), total // 500
    levels = {control: total // 10, cluster: total}

    def create_rate(each: Cluster, turn: int) -> dict[str, float]:
        first = levels[each] - (TURNS - turn) * sample
        return {"create": files("create", each.mnt / "many", first, sample)}

    def scattered_rates(each: Cluster, turn: int) -> dict[str, float]:
        some, others = ((first * sample, sample, levels[each]) for first in (turn, TURNS + turn))
        rates = {"stat": files("stat", each.cold() / "many", *some),
                 "unlink": files("unlink", each.mnt / "many", *others)}
        # Fails if any of them is still there.
        files("create", each.mnt / "many", *others)
        each.settle()
        return rates

    for each, level in levels.items():
        (each.mnt / "many").mkdir()
        files("create", each.mnt / "many", 0, level - TURNS * sample)
    compare("many", "files/s", control, cluster, create_rate)
    compare("many", "files/s", control, cluster, scattered_rates)

    cluster.stop("mds", signal.SIGKILL)
    start = time.monotonic()
    cluster.start("mds")
    (cluster.mnt / "after").mkdir()
    sync_names(cluster.mnt)
    say("many_mds_restart", time.monotonic() - start, "s")

    files("stat", cluster.cold() / "many", 0, 2 * TURNS * sample, total)
    listed = sum(1 for each in (cluster.mnt2 / "many").iterdir() for _ in os.scandir(each))
    require(listed == total, f"{listed} of {total} files are listed")
    say("many_mds_memory", cluster.peak("mds"), "MiB")
    say("many_client_memory", max(map(cluster.peak, ("client1", "client2"))), "MiB")


def aged(directory: Path, mib: int) -> None:
    control, cluster = (Cluster(place, f"--ost-size={mib // OSTS}M")
                        for place in (directory / "control", directory))
    old, old_mib = cluster.mnt / "old", mib * 8 // 10
    run("sheen", "setstripe", "-c", -1, old)
    stream("write", old, old_mib)
    fresh = stream("read", cluster.cold() / "old", old_mib)

    stream("age", old, old_mib, AGE_PASSES)
    space = os.statvfs(old)
    say("aged_full", 100 * (1 - space.f_bfree / space.f_blocks), "%")
    compare("aged", "MiB/s", control, cluster, partial(stream_rates, mib // 10))
    say("aged_reread_control", fresh, "MiB/s")
    say_share("aged_reread", stream("read", cluster.cold() / "old", old_mib, AGE_PASSES), fresh,
              "MiB/s")
    stream("check", cluster.mnt2 / "old", old_mib, AGE_PASSES)


def crowd(directory: Path, clients: int) -> None:
    cluster, inputs = Cluster(directory), clients // 2
    for name in ("in", "out"):
        (cluster.mnt / name).mkdir()
    for number in range(inputs):
        words = array("Q", ((number + 1) << 32 | i for i in range(4 * KIB // 8)))
        (cluster.mnt / "in" / str(number)).write_bytes(words)

    mds = status(cluster.mnt)["mdt"]["nids"]
    parts = [subprocess.Popen(
        ["bench_crowd", mds, cluster.dir / "admin.key",
         *map(str, (first, min(CLIENTS_PER_PROCESS, clients - first), clients, inputs))],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        for first in range(0, clients, CLIENTS_PER_PROCESS)]
    try:
        for step in ("join", "read", "write", "check", "leave"):
            start, line = time.monotonic(), f"{step}\n".encode()
            for part in parts:
                assert part.stdin
                part.stdin.write(line)
            require(all(part.stdout and part.stdout.readline() == line for part in parts),
                    f"the crowd failed to {step}")
            say(f"crowd_{step}", time.monotonic() - start, "s")
        require(not any(part.wait() for part in parts), "the crowd did not end cleanly")
        require(len(os.listdir(cluster.mnt / "out")) == clients, "some files are not listed")
    finally:
        # After a failure these may tell why.
        say("crowd_evictions", status(cluster.mnt)["counters"]["mds_evictions"], "clients")
        for name in ("mds", *(f"oss{index}" for index in range(OSTS))):
            say(f"crowd_{name}_memory", cluster.peak(name), "MiB")


def medians(rows: list[list[float]]) -> list[float]:
    return [median(column) for column in zip(*rows)]


def mapped(directory: Path, mib: int) -> None:
    cluster = Cluster(directory)
    stream("write", cluster.mnt / "file", mib)
    pairs = [[stream(op, cluster.cold() / "file", mib) for op in ("read", "map")]
             for _ in range(TURNS)]
    # Through the same mount, which still has the pages that the mapping brought in.
    stream("check", cluster.mnt2 / "file", mib)
    read, touch = medians(pairs)
    say("mmap_plain_read", read, "MiB/s")
    say_share("mmap_touch", touch, read, "MiB/s")


IMPORT_TORCH = """
import sys, time
start = time.monotonic()
import torch
print(time.monotonic() - start)
assert torch.__file__.startswith(sys.argv[1]), torch.__file__
assert torch.arange(100).sum() == 4950
"""


def torch(directory: Path, imports: int) -> None:
    cluster, source = Cluster(directory), os.environ[TORCH_PREFIX_VARIABLE]
    copies = [directory / "torch", cluster.mnt / "torch"]
    for copy in copies:
        run("cp", "-a", source, copy)
    run("diff", "-rq", "--no-dereference", source, cluster.mnt2 / "torch")
    # Its leases would make the first client's work look shared.
    cluster.cold()
    pairs = [[float(run(copy / "bin" / "python", "-I", "-c", IMPORT_TORCH, copy))
              for copy in copies] for _ in range(2 + imports)]
    # The first import writes byte code, and the second reads it for the first time.
    local, ours = medians(pairs[2:])
    say("torch_import_local", local, "s")
    say("torch_import", ours, "s")
    say("torch_import_ratio", ours / local, "times")


def main(group: str, directory: Path, size: int) -> None:
    require(os.environ.get("PEER_PRIVATE"), "it needs the namespaces of `peer`; use `make bench`")
    # Keeps the mounts out of the machine's utab.
    run("mount", "-n", "-t", "tmpfs", "tmpfs", "/run")
    os.environ["SHEEN_CONFIG"] = os.devnull
    say(f"{group}_size", size, GROUPS[group].unit)
    measure = {"scaleout": scaleout, "delay": delay, "many": many, "aged": aged, "crowd": crowd,
               "mmap": mapped, "torch": torch, "tuning": tuning, "costs": costs,
               "protection": protection, "rebuild": rebuild, "stores": stores,
               "rails": rails, "tiers": tiers, "fair": fair, "snapshots": snapshots}[group]
    measure(directory, size)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
