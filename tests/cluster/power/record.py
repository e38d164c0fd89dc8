"""Runs the load on dm-log-writes: `python3 -m power.record ORDER`, in rdma-vm with two drives.

It marks the log with "phase N" as each phase begins, "done DIRECTORY" after each step has returned,
"done snapshot" after each of those, "new log" once the MDT's store has begun one, and "over"
when the phase has ended.
"""

import fcntl
import json
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import promises
from power.drive import DIRECTORIES, GROWTH, PARTITION_SIZE, PARTITIONS, Order, Phase, halves
from support import KIB, run, sheen, together, write_synced

SECTOR = 512
LOGGED = "logged"
# From linux/dm-ioctl.h: the call, and the fields of its header.
DM_TARGET_MSG = 0xC138FD0E
DM_HEADER = struct.Struct("=3I 2I 20x 8x 128s 136x")


def mark(text: str) -> None:
    """As `dmsetup message`, which would take longer than a step."""
    message = bytes(8) + b"mark " + text.encode().replace(b" ", rb"\ ") + b"\0"
    header = DM_HEADER.pack(4, 0, 0, DM_HEADER.size + len(message), DM_HEADER.size, LOGGED.encode())
    with open("/dev/mapper/control", "rb", buffering=0) as control:
        fcntl.ioctl(control, DM_TARGET_MSG, bytearray(header + message))


def find_drive(number: int) -> str:
    for controller in Path("/sys/class/nvme").iterdir():
        assert "QEMU" in (controller / "model").read_text(), "run this in tests/rdma/rdma-vm"
        if (controller / "serial").read_text().strip() == f"nvme{number}":
            return f"/dev/{controller.name}n1"
    raise AssertionError(f"the guest has no drive {number}")


def attach(cluster: Path) -> None:
    run("modprobe", "-a", "dm-log-writes", "xfs")
    size = PARTITION_SIZE // SECTOR
    tables = [f"{LOGGED},,0,,0 {len(PARTITIONS) * size} log-writes {find_drive(0)} {find_drive(1)}"]
    tables += [f"part{n},,{n + 1},,0 {size} linear /dev/dm-0 {n * size}"
               for n in range(len(PARTITIONS))]
    run("dmsetup", "--noudevsync", "create", "--concise", ";".join(tables))
    cluster.mkdir(parents=True, exist_ok=True)
    for number, place in enumerate(PARTITIONS):
        run("mount", "-n", "-t", "xfs", f"/dev/dm-{number + 1}", cluster / place)


def detach(cluster: Path) -> None:
    """The log is whole only once its device is gone."""
    run("umount", "-n", *(cluster / place for place in reversed(PARTITIONS)))
    run("dmsetup", "--noudevsync", "remove", "--retry",
        *(f"part{n}" for n in range(len(PARTITIONS))), LOGGED)


def local(verb: str, *arguments: object, faults: str = "") -> None:
    config = Path("/run/sheen.yaml")
    config.write_text(json.dumps({
        "client": {"loops": 1, "connect_timeout": "5m", "cache_size": "32M"},
        "net": {"timeout": "5m"},
        "mds": {"client_timeout": "5m"},
        "debug": {"faults": faults},
    }))
    sheen("local", verb, *arguments, env=os.environ | {"SHEEN_CONFIG": str(config)})


def work(directory: Path, steps: list[promises.Step]) -> None:
    directory.mkdir(exist_ok=True)
    for step in steps:
        step.act(directory)
        mark(f"done {directory.name}")


def churn(cluster: Path) -> None:
    store, file = cluster / "mdt0/store", cluster / "mnt/churn"
    logs = set(store.glob("*.log"))
    file.touch()
    while set(store.glob("*.log")) <= logs:
        os.setxattr(file, promises.XATTR, os.urandom(60 * KIB))
    mark("new log")


def grow(file: Path) -> None:
    sheen("setstripe", "-c", 1, "-i", 0, file)
    write_synced(file, GROWTH)
    mark("done growing")


def record(order: Order) -> None:
    total = sum(phase.steps for phase in order.phases)
    plans = {name: promises.plan(f"{order.seed} {name}", total) for name in DIRECTORIES}

    def loads(first: int, end: int) -> list[Callable[[], None]]:
        return [partial(work, order.cluster / "mnt" / name, steps[first:end])
                for name, steps in plans.items()]

    done = 0
    socket.sethostname(order.host)
    attach(order.cluster)
    mark("phase 0")
    local("up", order.cluster)
    for number, phase in enumerate(order.phases):
        for name, faults in phase.restarts.items():
            os.kill(int((order.cluster / "run" / f"{name}.pid").read_text()), signal.SIGKILL)
            local("start", order.cluster, name, faults=faults)
        if any(phase.restarts.values()):
            # What an earlier phase left unflushed must not be laid at this one's door.
            os.sync()
        if number:
            mark(f"phase {number}")
        half = halves(order.phases)[number]
        together(*loads(done, half))
        sheen("snapshot", "create", order.cluster / "mnt", half)
        mark("done snapshot")
        together(*loads(half, done + phase.steps),
                 *([partial(churn, order.cluster)] if phase.churns else []))
        done += phase.steps
        if phase.grows:
            grow(order.cluster / "mnt/growth")
        mark("over")
    local("down", order.cluster)
    detach(order.cluster)


if __name__ == "__main__":
    host, cluster, seed, phases = json.loads(sys.argv[1])
    record(Order(host, Path(cluster), seed, [Phase(*phase) for phase in phases]))
