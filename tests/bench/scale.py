"""peer local DIR -- python3 scale.py GROUP DIR SIZE

The groups that measure Sheen against itself. Each makes its own cluster, prints as `workloads`
would, and fails if it reads back anything but what it wrote. docs/testing.md has the method.
"""

import mmap
import os
import random
import signal
import subprocess
import sys
import time
from array import array
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from rig import (KIB, MIB, OSTS, Cluster, files, require, run, say, say_share, status, stream,
                 sync_names, wait_for)
from scale_groups import GROUPS, TORCH_PREFIX_VARIABLE

LINK_BYTES = 20_000_000
REPEATS = 3
READERS = 16
AGE_PASSES = 3
# Keeps each process of a crowd under the usual limits on descriptors and mappings.
CLIENTS_PER_PROCESS = 250


def add_shaped_host(namespace: Path, port: str, address: str) -> list[str]:
    """Returns the words that run a command on it."""
    on_host = ["nsenter", f"--net={namespace}"]
    namespace.touch()
    run("unshare", f"--net={namespace}", "ip", "link", "set", "lo", "up")
    run("ip", "link", "add", port, "up", "master", "switch", "type", "veth",
        "peer", "name", "eth0", "netns", namespace)
    run(*on_host, "ip", "address", "add", f"{address}/24", "dev", "eth0")
    run(*on_host, "ip", "link", "set", "eth0", "up")
    # A queue shapes only what leaves, so each end has one.
    shape = ["root", "tbf", "rate", f"{8 * LINK_BYTES}bit", "burst", "128k", "latency", "50ms"]
    run("tc", "qdisc", "add", "dev", port, *shape)
    run(*on_host, "tc", "qdisc", "add", "dev", "eth0", *shape)
    return on_host


def scaleout(directory: Path, mib_per_ost: int) -> None:
    key, mds = directory / "key", "198.51.100.1"

    def mount(name: str, source: object, *on_host: str) -> Path:
        point = directory / f"{name}.mnt"
        point.mkdir()
        options = f"key={key},log={directory}/log/{name}.log"
        run(*on_host, "mount.sheen", source, point, "-o", options)
        return point

    def serve(name: str, flags: list[str], *on_host: str) -> None:
        (directory / name).mkdir()
        run(*on_host, "mkfs.sheen", "--fsname=sheen", f"--key={key}", *flags, directory / name)
        mount(name, directory / name, *on_host)

    run("ip", "link", "add", "switch", "up", "type", "bridge")
    run("ip", "address", "add", f"{mds}/24", "dev", "switch")
    serve("mdt", ["--mgs", "--mdt"])
    writer, reader = (mount(name, f"{mds}@tcp0:/sheen") for name in ("client1", "client2"))

    for count in (1, 2, 4, 8, 16):
        for index in range(count // 2, count):
            on_host = add_shaped_host(directory / f"oss{index}.net", f"port{index}",
                                      f"198.51.100.{index + 2}")
            serve(f"ost{index}", ["--ost", f"--index={index}", f"--mgsnode={mds}@tcp0"], *on_host)
        wait_for(lambda: [ost["state"] for ost in status(writer)["osts"]] == count * ["up"],
                 f"{count} OSTs")
        run("sheen", "setstripe", "-c", count, writer / str(count))
        links = count * LINK_BYTES / MIB
        for row, op, point in (("write", "write", writer), ("read", "check", reader)):
            rate = stream(op, point / str(count), count * mib_per_ost)
            require(rate < 1.1 * links, f"{rate:.0f} MiB/s did not all cross the shaped links")
            say_share(f"scaleout_{row}_{count}", rate, links, "MiB/s")


def stream_rates(cluster: Cluster, mib: int) -> dict[str, float]:
    """Of a new file, which is gone afterwards."""
    writes, reads = [], []
    for _ in range(REPEATS):
        writes.append(stream("write", cluster.mnt / "stream", mib))
        reads.append(stream("read", cluster.cold() / "stream", mib))
        stream("check", cluster.mnt2 / "stream", mib)
        (cluster.mnt / "stream").unlink()
        cluster.settle()
    return {"write": median(writes), "read": median(reads)}


def read_time(file: Path, readers: int) -> float:
    """The seconds that most uncached reads take while so many are in flight."""
    blocks = file.stat().st_size // mmap.PAGESIZE

    def read(block: int) -> float:
        with mmap.mmap(-1, mmap.PAGESIZE) as page:
            start = time.monotonic()
            os.preadv(fd, [page], block * mmap.PAGESIZE)
            return time.monotonic() - start

    fd = os.open(file, os.O_RDONLY | os.O_DIRECT)
    with ThreadPoolExecutor(readers) as pool:
        times = list(pool.map(read, random.sample(range(blocks), min(blocks, 32 * readers))))
    os.close(fd)
    return median(times)


def delay(directory: Path, mib: int) -> None:
    def rates(cluster: Cluster) -> dict[str, float]:
        found, creates = stream_rates(cluster, mib), []
        for number in range(REPEATS):
            folder = f"small{number}"
            (cluster.mnt / folder).mkdir()
            creates.append(files("create", cluster.mnt / folder, 0, 8 * mib, size=16 * KIB))
            files("read", cluster.mnt2 / folder, 0, 8 * mib, size=16 * KIB)
        return found | {"create": median(creates)}

    cluster = Cluster(directory)
    prompt = rates(cluster)
    cluster.remove()

    cluster = Cluster(directory, faults="net_send=delay:1ms")
    # On one OST, so that the reads share a connection.
    run("sheen", "setstripe", "-c", 1, cluster.mnt / "probe")
    stream("write", cluster.mnt / "probe", min(mib, 256))
    alone, together = (read_time(cluster.cold() / "probe", count) for count in (1, READERS))
    say("delay_round_trip", 1000 * alone, "ms")
    say("delay_overlap", READERS * alone / together, f"of {READERS} reads")
    for row, rate in rates(cluster).items():
        unit = "files/s" if row == "create" else "MiB/s"
        say(f"delay_{row}_without", prompt[row], unit)
        say_share(f"delay_{row}", rate, prompt[row], unit)


def many(directory: Path, total: int) -> None:
    cluster, sample = Cluster(directory), total // 100
    folder = cluster.mnt / "many"
    folder.mkdir()

    def rates(present: int, level: int) -> dict[str, float]:
        files("create", folder, present, level - present - sample)
        found = {"create": files("create", folder, level - sample, sample),
                 "stat": files("stat", cluster.cold() / "many", 0, sample, level),
                 "unlink": files("unlink", folder, sample, sample, level)}
        # Fails if any of them is still there.
        files("create", folder, sample, sample, level)
        cluster.settle()
        return found

    few = rates(0, total // 10)
    for row, rate in few.items():
        say(f"many_{row}_at_a_tenth", rate, "files/s")
    for row, rate in rates(total // 10, total).items():
        say_share(f"many_{row}", rate, few[row], "files/s")

    cluster.stop("mds", signal.SIGKILL)
    start = time.monotonic()
    cluster.start("mds")
    (cluster.mnt / "after").mkdir()
    sync_names(cluster.mnt)
    say("many_mds_restart", time.monotonic() - start, "s")

    files("stat", cluster.cold() / "many", 0, 2 * sample, total)
    listed = sum(1 for each in (cluster.mnt2 / "many").iterdir() for _ in os.scandir(each))
    require(listed == total, f"{listed} of {total} files are listed")
    say("many_mds_memory", cluster.peak("mds"), "MiB")
    say("many_client_memory", max(map(cluster.peak, ("client1", "client2"))), "MiB")


def aged(directory: Path, mib: int) -> None:
    cluster = Cluster(directory, f"--ost-size={mib // OSTS}M")
    old, old_mib = cluster.mnt / "old", mib * 8 // 10
    fresh = stream_rates(cluster, mib // 10)
    run("sheen", "setstripe", "-c", -1, old)
    stream("write", old, old_mib)
    fresh["reread"] = stream("read", cluster.cold() / "old", old_mib)
    for row, rate in fresh.items():
        say(f"aged_{row}_fresh", rate, "MiB/s")

    stream("age", old, old_mib, AGE_PASSES)
    space = os.statvfs(old)
    say("aged_full", 100 * (1 - space.f_bfree / space.f_blocks), "%")
    worn = stream_rates(cluster, mib // 10)
    worn["reread"] = stream("read", cluster.cold() / "old", old_mib, AGE_PASSES)
    stream("check", cluster.mnt2 / "old", old_mib, AGE_PASSES)
    for row, rate in worn.items():
        say_share(f"aged_{row}", rate, fresh[row], "MiB/s")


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
             for _ in range(REPEATS)]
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
               "mmap": mapped, "torch": torch}[group]
    measure(directory, size)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
