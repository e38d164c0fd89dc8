"""The commands and files of docs/cluster-setup.md, taken from the page and run as they stand."""

import contextlib
import hashlib
import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from machines import CLUSTER_FILE, MANUAL, Machines
from support import KIB, MIB, assert_holds, run, wait_for, write_random, write_synced

pytestmark = pytest.mark.tcp_only

SERVERS = {"mds1": "nvme-A", "oss1": "nvme-B", "oss2": "nvme-C", "oss3": "nvme-D"}


@pytest.fixture
def machines(tmp_path):
    with contextlib.closing(Machines(tmp_path)) as machines:
        yield machines


def set_up(machines, *servers):
    machines.add(*servers, "gpu1")
    for host in servers:
        machines.plug_drive(host, SERVERS[host])


def failures(report):
    return {check["name"]: f"{check['found']}; {check['mend']}"
            for check in report["checks"] if check["result"] == "failed"}


def server_processes():
    """Those on the hosts, and not those of a cluster that other tests share."""
    return set(run("pgrep", "^sheen-(mds|oss)$").stdout.split()) - set(
        run("pgrep", "--ns", os.getpid(), "--nslist", "mnt", ".").stdout.split())


def contents(name):
    return random.Random(name).randbytes(300 * KIB)


@contextlib.contextmanager
def load(root, written):
    """Publishes files, striped and mirrored by turns, and reads earlier ones. No call may fail."""
    stop = threading.Event()

    def work():
        while not stop.wait(0.02):
            name = f"{('checkpoints', 'home')[len(written) % 2]}/load{len(written)}"
            write_synced(root / f"{name}.new", contents(name))
            (root / f"{name}.new").rename(root / name)
            written.append(name)
            earlier = written[len(written) // 2]
            assert_holds(root / earlier, contents(earlier))

    def goes_on():
        before = len(written)
        wait_for(lambda: len(written) > before + 1 or worker.done(), "the load to go on")

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(work)
        try:
            goes_on()
            yield
            goes_on()
        finally:
            stop.set()
        worker.result()


@pytest.mark.timeout(300)
def test_a_new_administrator_sets_up_and_keeps_a_cluster(machines, rng):
    set_up(machines, *SERVERS)
    assert machines.follow("Setting up").count("scratch-OST") == 3
    for host in (*SERVERS, "gpu1"):
        assert machines.report(host, "sheen up --format")["actions"] == []
    root = machines.path("gpu1", "scratch")

    machines.follow("Tuning stripes")
    for flag, value in (("-c", 3), ("-S", 4 * MIB)):
        said = machines.run("gpu1", f"sheen getstripe {flag} /scratch/checkpoints/trial").stdout
        assert int(said) == value
    kept = {f"home/{n}": write_random(root / f"home/{n}", MIB, rng) for n in range(6)}

    # The drive dies under its running server, and is taken out.
    machines.run("oss2", "xfs_io -x -c shutdown /srv/scratch/ost1; rm /dev/disk/by-id/nvme-C")
    assert "has failed" in failures(machines.report("oss2", "sheen doctor"))["scratch-OST0001"]
    machines.plug_drive("oss2", "nvme-E")
    assert machines.follow("Replacing a lost OST") == "/scratch/checkpoints/trial\n"
    (root / "checkpoints/trial").unlink()
    for name in kept:
        [file] = json.loads(machines.run("gpu1", f"sheen getstripe --json /scratch/{name}").stdout)
        assert [shard["state"] for shard in file["components"][0]["shards"]] == 2 * ["current"]
    assert machines.report("oss2", "sheen up --format --replace 1")["actions"] == []

    machines.add("oss4")
    machines.plug_drive("oss4", "nvme-F")
    written = []
    with load(root, written):
        machines.follow("Adding a server")
        machines.run("gpu1", "sheen setstripe -c -1 /scratch/wide")
        assert machines.run("gpu1", "sheen getstripe -c /scratch/wide").stdout == "4\n"
        before = server_processes()
        assert "scratch: healthy" in machines.follow("Restarting each server in turn")
        after = server_processes()
        assert len(before) == len(after) == 5 and not before & after

    # All stop, and boot in the worst order. So what is read next comes from the drives.
    servers = ["oss1", "oss2", "oss3", "oss4", "mds1"]
    for host in ("gpu1", *servers):
        machines.run(host, "sheen down")
        assert machines.run(host, "grep -c scratch /proc/mounts", check=False).stdout == "0\n"
    with (machines.disk("gpu1") / CLUSTER_FILE).open("a") as file:
        file.write("settings: {client: {connect_timeout: 200ms}}\n")
    for host in ("gpu1", *servers):
        machines.run(host, "sheen up")
    for name, data in (kept | {name: contents(name) for name in written}).items():
        assert_holds(root / name, data)
    wait_for(lambda: machines.report("gpu1", "sheen doctor")["ok"], "every OST to be up")
    machines.run("gpu1", "sheen fsck /scratch")
    for host in ("gpu1", *servers):
        machines.run(host, "sheen down")


def test_a_cluster_made_by_hand_is_checked_and_taken_over(machines):
    set_up(machines, "mds1", "oss1")
    assert "scratch: healthy" in machines.follow("By hand")
    for host, name in (("mds1", "scratch-MDT0000"), ("oss1", "scratch-OST0000"), ("gpu1", "osts")):
        report = machines.report(host, "sheen doctor")
        assert report["ok"] and name in [check["name"] for check in report["checks"]]

    machines.run("oss1", "umount /srv/ost0")
    assert "OST0000, in oss1, is down" in failures(machines.report("gpu1", "sheen doctor"))["osts"]
    (machines.disk("oss1") / "etc/fstab").write_text(
        next(line for line in MANUAL.read_text().splitlines(True) if "/srv/ost0  sheen" in line))
    machines.run("oss1", "mount /srv/ost0")

    for host in ("gpu1", "oss1", "mds1"):
        (machines.disk(host) / CLUSTER_FILE).write_text(
            "fsname: scratch\n"
            "mds: {host: mds1, device: /dev/disk/by-id/nvme-A, mount: /srv/mdt0}\n"
            "osts: [{host: oss1, index: 0, device: /dev/disk/by-id/nvme-B, mount: /srv/ost0}]\n"
            "clients: [{hosts: gpu1}]\n")
        report = machines.report(host, "sheen up")
        assert report["ok"] and report["actions"] == []
        assert "unmounted" in machines.run(host, "sheen down").stdout


def test_a_drive_that_holds_anything_is_left_alone(machines):
    machines.add("mds1")
    drive = machines.plug_drive("mds1", "nvme-A")
    (machines.disk("mds1") / CLUSTER_FILE).write_text(
        "fsname: scratch\nmds: {host: mds1, device: /dev/disk/by-id/nvme-A}\n")

    def digest():
        with drive.open("rb") as file:
            return hashlib.sha256(file.read(4 * MIB)).digest()

    for command, words in [
        ("echo mine >", "data of an unknown kind"),
        ("mkfs.xfs -qf", "data of type xfs"),
        ("mkfs.sheen --mgs --mdt --reformat --fsname=other", "other-MDT0000"),
        ("rm", "no block device"),
    ]:
        machines.run("mds1", f"{command} /dev/disk/by-id/nvme-A")
        before = drive.exists() and digest()
        assert words in failures(machines.report("mds1", "sheen up --format"))["scratch-MDT0000"]
        assert (drive.exists() and digest()) == before


def test_doctor_names_what_a_host_lacks_and_how_to_mend_it(machines):
    machines.add("mds1", "gpu1")
    text = ("fsname: scratch\nmds: {host: mds1, nids: mds1@o2ib0, directory: /data/mdt}\n"
            "clients: [{hosts: gpu1}]\n")
    for host in ("mds1", "gpu1"):
        (machines.disk(host) / CLUSTER_FILE).write_text(text)

    machines.run("gpu1", "rm /dev/fuse")
    limited = "ulimit -l 64; setpriv --bounding-set=-ipc_lock,-sys_resource sheen doctor"
    found = failures(machines.report("gpu1", limited))
    for check, words in {"fuse": "modprobe fuse", "rdma": "rdma link", "key": "scp -p",
                         "locked memory": "ulimit -l", "mds": "firewall"}.items():
        assert words in found[check]

    # The directory is empty only because its disk is not mounted yet.
    machines.run("mds1", "mkdir -p /data/mdt; echo 'LABEL=d /data/mdt/ xfs auto 0 0' >/etc/fstab")
    found = failures(machines.report("mds1", "sheen up --format"))
    assert "mount /data/mdt" in found["scratch-MDT0000"]
    assert not list((machines.disk("mds1") / "data/mdt").iterdir())
