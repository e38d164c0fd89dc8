"""mkfs.sheen, mount.sheen and umount.sheen."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from support import MIB, assert_holds, mounts, opened, refusal, run, sheen, wait_for, write_synced
from tools_support import HandMade, is_running, mds_nid, report, silent_nid, unchanged

WITH_EMPTY_DEV = ["unshare", "--mount", "sh", "-ec", 'mount -nt tmpfs none /dev; exec "$@"', "-"]


@pytest.fixture
def site(tmp_path):
    return HandMade(tmp_path)


@pytest.fixture
def spare(tmp_path):
    """An empty directory away from running daemons, whose files change by themselves."""
    (tmp_path / "spare").mkdir()
    return tmp_path / "spare"


@pytest.mark.tcp_only
class TestMkfs:
    def test_the_key_is_made_once_and_kept_private(self, site):
        run(*site.mdt, site.dir / "mdt")
        assert site.key.stat().st_mode & 0o777 == 0o600
        with unchanged(site.key.parent):
            run(*site.mdt, "--reformat", site.dir / "mdt")

    def test_what_holds_anything_is_erased_only_on_request(self, site, spare):
        (spare / "sub").mkdir()
        (site.dir / "outside").write_text("mine")
        (spare / "link").symlink_to(site.dir)
        with unchanged(site.dir):
            assert "other files; pass --reformat" in refusal(*site.mdt, spare)
        run(*site.mdt, "--reformat", spare)
        assert not (spare / "sub").exists() and (site.dir / "outside").exists()
        with unchanged(site.dir):
            assert "holds scratch-MDT0000; pass --reformat" in refusal(*site.ost, spare)

    def test_reformat_spares_what_is_in_use_or_mounted_or_the_key(self, site, spare):
        _, pid = site.start_mds()
        assert f"process {pid}" in refusal(*site.mdt, "--reformat", site.dir / "mdt")
        with unchanged(site.key.parent):
            assert "key" in refusal(*site.mdt, "--reformat", site.key.parent)
        run("mount", "--mkdir", "-t", "tmpfs", "none", spare / "inner")
        (spare / "file").touch()
        with unchanged(spare):
            assert "inner is mounted" in refusal(*site.mdt, "--reformat", spare)

    def test_a_bad_path_key_or_size_changes_nothing(self, site, spare):
        run(*site.mdt, site.dir / "mdt")
        (spare / "file").write_text("not a key")
        with unchanged(site.dir):
            assert "neither" in refusal(*site.ost, spare / "file")
            assert "absent" in refusal(*site.ost, spare / "absent/ost")
            assert "no device" in refusal(*WITH_EMPTY_DEV, *site.ost, "/dev/nvme9n1")
            for key in (spare / "file", spare / "absent.key"):
                assert key.name in refusal(*site.ost, f"--key={key}",
                                           "--reformat", site.dir / "mdt")
            assert "--size" in refusal(*site.ost, "--thin=no", "--size=999T", "--reformat", spare)

    def test_a_running_mds_is_asked_before_an_ost_is_made(self, site, spare):
        site.start_mds()
        site.start_oss()
        run(*site.mdt, f"--key={site.dir}/other.key", site.dir / "other")
        with unchanged(spare):
            assert "--replace" in refusal(*site.ost, spare)
            assert "running" in refusal(*site.ost, "--replace", spare)
            assert "other" in refusal(*site.ost, "--index=1", "--fsname=other", spare)
            assert "key" in refusal(*site.ost, "--index=1", f"--key={site.dir}/other.key", spare)

    def test_a_lost_ost_is_replaced(self, site, spare):
        site.start_mds()
        old, _ = site.start_oss()
        run("umount.sheen", old)
        run(*site.ost, "--replace", spare)
        site.mount(spare, "new")
        status = report("status", "--mgsnode", site.nid, "--key", site.key, check=False)
        assert [(ost["index"], ost["state"]) for ost in status["osts"]] == [
            (0, "replaced"), (0, "up")]

    def test_a_directory_is_thin_unless_told(self, site):
        run(*site.mdt, site.dir / "mdt")
        for name, flags, is_thin in [("thin", [], True), ("full", ["--thin=no"], False)]:
            run(*site.ost, "--size=128M", *flags, site.dir / name)
            taken = int(run("du", "-sB1", site.dir / name).stdout.split()[0])
            assert (taken < 128 * MIB) == is_thin


@pytest.mark.tcp_only
class TestMount:
    def test_unmounting_in_order_ends_each_daemon_and_keeps_buffered_data(self, site):
        mounted = [site.start_mds(), site.start_oss(), site.mount(site.source, "client")]
        assert Path("/run/mount/utab").read_text().count(str(site.dir)) >= len(mounted)
        (site.dir / "client/file").write_text("small")
        for point, pid in reversed(mounted):
            run("umount.sheen", point)
            assert point not in mounts() and not is_running(pid)
        assert str(site.dir) not in Path("/run/mount/utab").read_text()

        site.mount(site.dir / "mdt", "mds", f"net.listen={site.nid}")
        site.mount(site.dir / "ost", "oss")
        assert_holds(site.mount(site.source, "client")[0] / "file", b"small")

    def test_a_target_is_served_in_place(self, site):
        run(*site.mdt, site.dir / "mdt")
        point, pid = site.mount(site.dir / "mdt", "mdt", f"net.listen={site.nid}")
        assert point not in mounts()
        sheen("ping", site.nid)
        run("umount.sheen", point)
        assert not is_running(pid)
        assert "not a Sheen mount" in refusal("umount.sheen", point)

    def test_a_server_in_the_foreground_ends_with_its_mount(self, site, spare):
        run(*site.mdt, site.dir / "mdt")
        serving = subprocess.Popen(["mount.sheen", site.dir / "mdt", spare, "-o",
                                    f"foreground,net.listen={site.nid}"])
        wait_for(lambda: run("sheen", "ping", site.nid, check=False).returncode == 0, "the MDS")
        run("umount.sheen", spare)
        assert serving.wait() == 0

    def test_mounts_whose_daemons_were_killed_come_off(self, site):
        for point, pid in [site.start_mds(), site.mount(site.source, "client")]:
            os.kill(pid, signal.SIGKILL)
            run("umount.sheen", point)
            assert point not in mounts()

    def test_nothing_is_mounted_twice(self, site, spare):
        mds, pid = site.start_mds()
        client, _ = site.mount(site.source, "client")
        before = Path("/proc/self/mounts").read_text()
        for source in (site.source, site.dir / "mdt"):
            for point in (mds, client):
                assert "unmount it first" in refusal("mount.sheen", source, point)
        assert f"process {pid}" in refusal("mount.sheen", site.dir / "mdt", spare)
        assert Path("/proc/self/mounts").read_text() == before

    def test_a_server_that_cannot_start_leaves_no_mount(self, site, spare):
        site.start_mds()
        run(*site.mdt, site.dir / "second")
        with unchanged(spare):
            assert "7001" in refusal("mount.sheen", site.dir / "second", spare, "-o",
                                     f"net.listen={site.nid}")
            assert "not a target" in refusal("mount.sheen", site.key.parent, spare)
            assert "No such file" in refusal("mount.sheen", site.dir / "absent", spare)
        assert spare not in mounts() and str(spare) not in Path("/run/mount/utab").read_text()

    def test_a_client_that_cannot_join_says_why(self, site, spare):
        site.start_mds()
        run(*site.mdt, f"--key={site.dir}/other.key", site.dir / "other")

        def attempt(source, option="defaults", point=spare):
            return refusal("mount.sheen", source, point, f"-okey={site.key}", "-o", option)

        assert "key" in attempt(site.source, f"key={site.dir}/other.key")
        assert "absent.key" in attempt(site.source, "key=absent.key")
        assert "absent.yaml" in attempt(site.source, "config=absent.yaml")
        assert "scratch" in attempt(f"{site.nid}:/other")
        assert "subdirectory" in attempt(f"{site.source}/absent")
        assert "does not exist" in attempt(site.source, point=spare / "absent")
        with silent_nid() as nid:
            assert nid in attempt(f"{nid}:/scratch", "client.connect_timeout=200ms")
        assert spare not in mounts() and str(spare) not in Path("/run/mount/utab").read_text()

    def test_a_busy_client_stays_mounted(self, site):
        site.start_mds()
        client, _ = site.mount(site.source, "client")
        with opened(client, os.O_RDONLY):
            assert "busy" in refusal("umount.sheen", client)
        run("umount.sheen", client)

    def test_options_of_fstab_and_mount_are_understood(self, shared_cluster, dirs, spare, tmp_path):
        write_synced(dirs[0] / "file", b"data")
        key = tmp_path / "with,comma.key"
        run("cp", "-p", shared_cluster.key, key)
        with silent_nid() as nid:
            source = f"{nid}:{mds_nid(shared_cluster.dir)}:/sheen/{dirs[0].name}"
            mount = ["mount.sheen", source, spare, "-o", f'key="{key}",defaults,_netdev,noauto']
            run(*mount, "-f")
            assert spare not in mounts()
            run(*mount, "-s", "-o", "nofail,x-systemd.after=a.b,unheard_of,ro,nosuid,relatime")
        shown, options = run("findmnt", "-no", "SOURCE,VFS-OPTIONS", spare).stdout.split()
        assert shown == source
        assert {"ro", "nosuid", "nodev"} & set(options.split(",")) == {"ro", "nosuid"}
        assert_holds(spare / "file", b"data")
        run("umount.sheen", spare)


@pytest.fixture
def device(tmp_path):
    """A blank loop device."""
    run("modprobe", "-a", "loop", "xfs")
    run("truncate", "--size=320M", tmp_path / "image")
    path = run("losetup", "--find", "--show", tmp_path / "image").stdout.strip()
    yield Path(path)
    run("losetup", "--detach", path)


@pytest.mark.guest_only
def test_a_device_that_holds_anything_is_named_and_left_alone(site, device, spare):
    def start_of_device():
        with device.open("rb") as file:
            return file.read(4 * MIB)

    for prepare, words in [(lambda: write_synced(device, b"mine"), "unknown kind"),
                           (lambda: run("mkfs.xfs", "-qf", device), "xfs"),
                           (lambda: run(*site.mdt, "--reformat", device), "scratch-MDT0000")]:
        prepare()
        before = start_of_device()
        assert words in refusal(*site.mdt, device)
        assert "--size" in refusal(*site.ost, "--reformat", "--size=1T", device)
        if "MDT" not in words:
            assert "not a target" in refusal("mount.sheen", device, spare)
        assert start_of_device() == before

    assert "absent.key" in refusal("mount.sheen", device, spare, "-o", "key=absent.key")
    assert spare not in mounts()

    site.key.unlink()
    run("sheen", "key", "recover", device, site.key)
    point, _ = site.mount(device, "mds", f"net.listen={site.nid}")
    assert "recovered" in sheen("key", "list", "--mgsnode", site.nid, "--key", site.key)
    run("umount.sheen", point)
