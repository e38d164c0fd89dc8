"""Drive health: the figures, the verdict, and the drains that the MDS begins by itself."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from flips import flip_bit_of
from support import KIB, MIB, assert_holds, refusal, run, sheen, wait_for, write_random

FAILING = "drive_look=error"
DRAINING = {"mds.drain_failing": 1, "oss.drive_interval": "100ms"}
TOO_HOT, DEGRADED = 0x02, 0x04


def drives(cluster):
    """By OST index, and the MDT's under None."""
    report = json.loads(sheen("drives", "--json", cluster.mnt))
    return {drive["index"]: drive for drive in report["drives"]}


def states(cluster):
    report = json.loads(cluster.administer("status", "--json", check=False))
    return [ost["state"] for ost in report["osts"]]


def await_advice(cluster, index, words):
    wait_for(lambda: words in (drives(cluster)[index]["advice"] or ""), f"the advice '{words}'")


def audited_drains(cluster):
    events = map(json.loads, sheen("audit", "--json", cluster.mnt).splitlines())
    return [event for event in events if event["action"] == "ost drain"]


def write_files(cluster, rng):
    """Each kind of file, on every OST."""
    files = {}
    for name, flags, size in (("wide", ["-c", -1, "-S", "64K"], MIB), ("tiny", ["-i", 1], 100),
                              ("mirrored", ["-N", 2, "-i", 1], 300 * KIB)):
        sheen("setstripe", *flags, cluster.mnt / name)
        files[name] = write_random(cluster.mnt / name, size, rng)
    assert cluster.used()[1]
    return files


def assert_nothing_lost_without(cluster, name, files):
    """The second client has read nothing yet."""
    cluster.kill(name)
    for file, data in files.items():
        assert_holds(cluster.mnt2 / file, data)
    sheen("status", cluster.mnt)


@pytest.mark.tcp_only
def test_latency_is_counted_and_only_errors_in_many_places_mean_failure(make_cluster, rng):
    cluster = make_cluster(osts=1)
    samples = [write_random(cluster.mnt / str(n), 64 * KIB, rng)[:64] for n in range(10)]

    def read_damaged(number):
        flip_bit_of(samples[number], cluster.dir / "ost0")
        assert run("cat", cluster.mnt2 / str(number), check=False).returncode

    def await_figures():
        reads = drives(cluster)[0]["reads"]["count"]
        assert run("cat", cluster.mnt2 / "0", check=False).returncode
        wait_for(lambda: drives(cluster)[0]["reads"]["count"] > reads, "a heartbeat")
        return drives(cluster)[0]

    read_damaged(0)
    for _ in range(12):
        assert run("cat", cluster.mnt2 / "0", check=False).returncode
    drive = await_figures()
    assert (drive["health"], drive["checksum_errors"], drive["io_errors"]) == ("ok", 1, 0)
    for work in drive["reads"], drive["writes"], drive["flushes"], drives(cluster)[None]["flushes"]:
        assert work["count"] and 0 < work["seconds"] < 600
    assert bool(drive["smart"]) != bool(drive["smart_unread"])

    for number in range(1, 10):
        read_damaged(number)
    await_advice(cluster, 0, "sheen ost drain MOUNT 0")
    assert drives(cluster)[0]["checksum_errors"] == 10
    assert "OST0000 is failing: its checksum errors" in refusal("sheen", "status", cluster.mnt)
    assert "failing drive: sheen-OST0000" in sheen("drives", cluster.mnt)
    assert cluster.log("mds").count("OST0000 is failing") == 1
    assert states(cluster) == ["up"]


@pytest.mark.tcp_only
def test_a_failing_drive_is_drained_unless_an_administrator_says_no(make_cluster, rng):
    cluster = make_cluster(osts=3, settings=DRAINING)
    files = write_files(cluster, rng)
    cluster.restart("oss1", FAILING)
    await_advice(cluster, 1, "it is drained")
    [event] = audited_drains(cluster)
    assert event["nid"] == "drives" and event["detail"].startswith("1: it reports")
    assert "replace the drive" in sheen("status", cluster.mnt)

    sheen("ost", "drain", cluster.mnt, 1, "--stop")
    cluster.restart("oss1", FAILING)
    cluster.restart("mds")
    await_advice(cluster, 1, "an administrator has kept it")
    assert states(cluster) == ["up"] * 3
    sheen("ost", "drain", cluster.mnt, 1, "--wait")
    assert_nothing_lost_without(cluster, "oss1", files)


@pytest.mark.tcp_only
def test_a_drain_that_damage_holds_up_delays_no_other_and_ends_with_those_files(make_cluster, rng):
    cluster = make_cluster(osts=4, settings=DRAINING)
    sheen("setstripe", "-i", 0, cluster.mnt / "damaged")
    flip_bit_of(write_random(cluster.mnt / "damaged", 64 * KIB, rng)[:64], cluster.dir / "ost0")
    cluster.restart("oss0", FAILING)
    await_advice(cluster, 0, "held up")
    cluster.restart("oss1", FAILING)
    await_advice(cluster, 1, "it is drained")
    assert sheen("find", cluster.mnt, "--ost", 0).split() == [str(cluster.mnt / "damaged")]
    (cluster.mnt / "damaged").unlink()
    await_advice(cluster, 0, "it is drained")


@pytest.mark.tcp_only
def test_drives_that_fail_together_leave_the_file_system_in_service(make_cluster, rng):
    cluster = make_cluster(osts=4, clients=1)
    for name in "oss0", "oss1", "oss2":
        cluster.restart(name, FAILING)
    for index in range(3):
        await_advice(cluster, index, "move its data")
    cluster.settings |= DRAINING
    cluster.restart("mds")
    for index in range(3):
        await_advice(cluster, index, "more OSTs are failing than are sound")
    assert "3 targets are failing" in refusal("sheen", "status", cluster.mnt)
    assert states(cluster) == ["up"] * 4
    write_random(cluster.mnt / "file", MIB, rng)

    cluster.restart("oss2")
    wait_for(lambda: states(cluster) == ["drained", "drained", "up", "up"], "both drains")
    steps = re.findall(r"(draining|nothing depends on) sheen-OST000(\d)", cluster.log("mds"))
    assert [index for _, index in steps] == ["0", "0", "1", "1"]


@pytest.mark.tcp_only
def test_no_drain_begins_without_room_or_would_empty_a_pool(make_cluster, rng):
    cluster = make_cluster(osts=2, clients=1, ost_size="64M", settings=DRAINING)
    for index in 0, 1:
        sheen("setstripe", "-i", index, "-c", 1, cluster.mnt / str(index))
        write_random(cluster.mnt / str(index), 33 * MIB, rng)
    sheen("pool", "new", cluster.mnt, "flash")
    sheen("pool", "add", cluster.mnt, "flash", 1)
    cluster.restart("oss1", FAILING)
    await_advice(cluster, 1, "too little room;")
    (cluster.mnt / "0").unlink()
    await_advice(cluster, 1, "no sound OST is left in the pool flash")
    assert states(cluster) == ["up", "up"] and not audited_drains(cluster)


@pytest.mark.tcp_only
def test_the_mdt_is_watched_and_a_drive_that_hangs_holds_nothing_up(make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1)
    cluster.restart("oss0", "drive_look=delay:1h")
    cluster.restart("mds", FAILING)
    await_advice(cluster, None, "sheen backup")
    wait_for(lambda: "does not answer" in (drives(cluster)[0]["warning"] or ""), "a warning")
    write_random(cluster.mnt / "file", 2 * MIB, rng)
    wait_for(lambda: drives(cluster)[0]["writes"]["count"], "a heartbeat")
    assert "MDT0000 is failing" in refusal("sheen", "status", cluster.mnt)
    cluster.restart("mds", "drive_look=delay:1h")


@pytest.mark.tcp_only
def test_the_status_through_a_mount_has_the_drives_of_every_page(make_cluster):
    cluster = make_cluster(osts=11, clients=1, settings={"oss.buffer_size": "32M"})
    cluster.restart("oss10", FAILING)
    await_advice(cluster, 10, "move its data")
    assert "unknown" not in [drive["health"] for drive in drives(cluster).values()]


def set_warning(number, bits):
    with open("/run/rdma-vm/warnings", "a") as warnings:
        print(number, bits, file=warnings)


@contextlib.contextmanager
def emulated_drive(number):
    """A partition of one of the guest's drives, which is left blank and sound for other tests."""
    [controller] = [path for path in Path("/sys/class/nvme").iterdir()
                    if (path / "serial").read_text().strip() == f"nvme{number}"]
    assert "QEMU" in (controller / "model").read_text(), "run this in tests/rdma/rdma-vm"
    device = f"/dev/{controller.name}n1"
    run("addpart", device, 1, 2048, 2 * MIB)
    try:
        yield f"{device}p1"
    finally:
        set_warning(number, 0)
        run("delpart", device, 1)
        run("blkdiscard", "--force", device)


@contextlib.contextmanager
def mapped(device):
    run("dmsetup", "--noudevsync", "create", "mapped", "--table", f"0 {2 * MIB} linear {device} 0")
    try:
        minor = run("dmsetup", "info", "--columns", "--noheadings", "-o", "minor", "mapped").stdout
        yield f"/dev/dm-{int(minor)}"
    finally:
        run("dmsetup", "--noudevsync", "remove", "--retry", "mapped")


@contextlib.contextmanager
def served_from(device, cluster, index):
    name, place = f"oss{index}", cluster.dir / f"ost{index}"
    cluster.stop(name)
    old = place.rename(cluster.dir.with_name(f"old{index}"))
    run("mkfs.xfs", "-q", device)
    run("mount", "--mkdir", "-t", "xfs", device, place)
    try:
        run("cp", "--archive", f"{old}/.", place)
        cluster.start(name)
        yield
    finally:
        if name in cluster.running:
            cluster.stop(name)
        run("umount", place)


@pytest.mark.guest_only
def test_an_nvme_drive_with_a_critical_warning_is_drained_with_nothing_lost(make_cluster, rng):
    run("modprobe", "--all", "xfs", "dm-mod")
    cluster = make_cluster(osts=3, settings=DRAINING | {"oss.drive_interval": "1s"})
    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(served_from(enter(emulated_drive(0)), cluster, 0))
        enter(served_from(enter(mapped(enter(emulated_drive(1)))), cluster, 1))
        files = write_files(cluster, rng)
        for index in 0, 1:
            wait_for(lambda index=index: drives(cluster)[index]["smart"], "a SMART log")
            drive = drives(cluster)[index]
            assert (drive["health"], drive["serial"]) == ("ok", f"nvme{index}")
            assert "QEMU" in drive["model"] and drive["smart"]["temperature"] == 50

        set_warning(0, TOO_HOT)
        set_warning(1, DEGRADED)
        await_advice(cluster, 1, "it is drained")
        assert drives(cluster)[1]["smart"]["critical_warning"] == DEGRADED
        assert "temperature" in drives(cluster)[0]["warning"]
        assert states(cluster) == ["up", "drained", "up"]
        print(sheen("drives", cluster.mnt))
        assert_nothing_lost_without(cluster, "oss1", files)
