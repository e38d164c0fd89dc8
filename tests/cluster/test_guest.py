"""What needs a machine of its own: RDMA, NVMe drives, /etc, and /dev/fuse opened to users."""

import json
import mmap
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import supervisor
from cluster import about, mount_counters, ost_usage
from support import (AS_NOBODY, BIN, MIB, NOBODY, assert_holds, mounts, refusal, run, sheen,
                     wait_for, write_random)

pytestmark = pytest.mark.guest_only


def test_bulk_data_moves_by_rdma_from_memory_registered_once(make_cluster, rng):
    # One loop, because each new connection registers its own message buffers.
    cluster = make_cluster(osts=1, settings={"client.loops": 1})
    first = write_random(cluster.mnt / "first", MIB, rng)
    assert_holds(cluster.mnt2 / "first", first)

    def counters():
        report = json.loads(sheen("status", "--json", cluster.mnt))
        return report["osts"][0]["counters"], mount_counters(cluster.mnt)

    before = counters()
    data = rng.randbytes(8 * MIB)
    # From an unaligned buffer the kernel cuts writes inside blocks, and such ends are copied.
    with mmap.mmap(-1, len(data)) as aligned, (cluster.mnt / "second").open("wb", 0) as file:
        aligned.write(data)
        assert file.write(aligned) == len(data)
    assert_holds(cluster.mnt2 / "second", data)
    oss, client = ({name: now[name] - then[name] for name in now}
                   for then, now in zip(before, counters()))
    print(f"OSS: {oss}")
    assert oss["oss_bytes_written"] == oss["oss_bytes_read"] == 8 * MIB
    assert oss["net_rdma_reads"] and oss["net_rdma_writes"]
    assert oss["net_bulk_bytes_copied"] == oss["oss_bytes_copied"] == 0
    assert oss["net_registrations"] == client["net_registrations"] == 0

    # siw's own sockets belong to the kernel, so they show no process.
    sockets = run("ss", "--all", "--tcp", "--numeric", "--processes").stdout
    ours = [line for line in sockets.splitlines()
            if any(f"pid={pid}," in line for pid in cluster.running.values())]
    dashboard = urlsplit(sheen("dashboard", cluster.mnt)).netloc
    assert [line.split()[3] for line in ours] == [dashboard]


def test_a_local_cluster_needs_no_root(tmp_path, rng):
    # The build may lie in a home that other users cannot enter.
    shutil.copytree(BIN, tmp_path / "bin")
    home = tmp_path / "home"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    write_random(home / "source", 2 * MIB, rng)
    os.chmod("/dev/fuse", 0o666)

    def as_user(script):
        environment = os.environ | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "HOME": str(home)}
        # 8 MiB is the limit on locked memory that users usually have.
        return run("sh", "-ec", f"ulimit -l 8192; {script}", cwd=home, env=environment,
                   **AS_NOBODY).stdout

    as_user("sheen local up cluster --osts 2 --clients 2")
    assert mounts()[home / "cluster/mnt"] == "fuse.sheen"
    as_user("sheen setstripe -c 2 cluster/mnt; cp source cluster/mnt/copy")
    as_user("cmp source cluster/mnt2/copy; sheen status cluster/mnt")
    assert as_user("sheen getstripe -c cluster/mnt2/copy") == "2\n"
    as_user("sheen local down cluster")
    assert home / "cluster/mnt" not in mounts()


@pytest.fixture
def installed(tmp_path):
    """mount(8) finds Sheen's helpers, this host is called mds1, and fstab is empty."""
    # On a machine with real RDMA, this would format real drives.
    drives = [model.read_text() for model in Path("/sys/class/nvme").glob("*/model")]
    assert drives and all("QEMU" in model for model in drives), "run this in tests/rdma/rdma-vm"
    for name, text in (("hosts", "192.0.2.1 mds1\n"), ("fstab", "")):
        (tmp_path / name).write_text(text)
        run("mount", "--bind", tmp_path / name, f"/etc/{name}")
    run("modprobe", "xfs")
    helpers = [Path("/sbin", name) for name in ("mount.sheen", "umount.sheen")]
    run("ln", "-sf", *(BIN / helper.name for helper in helpers), "/sbin")
    Path("/etc/sheen").mkdir(exist_ok=True)
    yield
    for helper in helpers:
        helper.unlink()
    run("umount", "/etc/hosts", "/etc/fstab")


def test_a_real_cluster_on_nvme_drives(installed, tmp_path, rng):
    mdt, ost0, ost1, scratch = (tmp_path / name for name in ("mdt0", "ost0", "ost1", "scratch"))
    table = {mdt: "/dev/nvme0n1", ost0: "/dev/nvme1n1", ost1: "/dev/nvme2n1",
             scratch: "mds1@o2ib0,mds1@tcp0:/scratch"}
    for point in table:
        point.mkdir()
    mkfs = ["mkfs.sheen", "--fsname=scratch", "--key=/etc/sheen/scratch.key"]

    def unmount_all():
        earlier = supervisor.exits()

        def statuses():
            return [end.status for pid, end in supervisor.exits().items() if pid not in earlier]

        for point in reversed(table):
            run("umount", point)
        assert not table.keys() & mounts().keys()
        wait_for(lambda: len(statuses()) >= len(table), "the daemons to end")
        assert statuses() == [0] * len(table)

    run(*mkfs, "--mgs", "--mdt", table[mdt])
    run("mount", "-t", "sheen", table[mdt], mdt)
    for index, point in enumerate((ost0, ost1)):
        run(*mkfs, "--ost", f"--index={index}", "--mgsnode=mds1@o2ib0", table[point])
        run("mount", "-t", "sheen", table[point], point)
    run("mount", "-t", "sheen", table[scratch], scratch)

    sheen("setstripe", "-c", 2, "-S", "1M", scratch / "file")
    data = write_random(scratch / "file", 4 * MIB, rng)
    assert ost_usage(scratch) == about({0: 2 * MIB, 1: 2 * MIB})
    assert mount_counters(scratch)["net_tcp_connections"] == 0
    assert table[ost0] in refusal(*mkfs, "--mgs", "--mdt", "--reformat", table[ost0])
    unmount_all()
    assert "scratch-OST0001" in refusal(*mkfs, "--mgs", "--mdt", table[ost1])

    Path("/etc/fstab").write_text("".join(
        f"{source} {point} sheen _netdev,log={point}.log 0 0\n" for point, source in table.items()))
    run("mount", "--all")
    assert_holds(scratch / "file", data)
    sheen("status", scratch)
    unmount_all()
