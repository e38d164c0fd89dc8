"""The mount option restart."""

import contextlib
import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest

from support import (AS_NOBODY, BIN, MIB, NOBODY, assert_holds, fails_with, mounts, opened, refusal,
                     run, wait_for, write_random)
from tools_support import HandMade, is_running

pytestmark = pytest.mark.tcp_only


@pytest.fixture
def site(tmp_path):
    return HandMade(tmp_path)


def daemon_of(point):
    return int(Path(f"{point}.pid").read_text() or 0)


def keeper_of(point):
    keeper = int(run("ps", "-o", "ppid=", daemon_of(point)).stdout)
    assert Path(f"/proc/{keeper}/comm").read_text() == "sheen-keeper\n"
    return keeper


def logged(point, words):
    return [line for line in Path(f"{point}.log").read_text().splitlines() if words in line]


def crash(point, how=signal.SIGKILL):
    """Returns once the next daemon is up."""
    before, old = len(logged(point, "runs again")), daemon_of(point)
    os.kill(old, how)
    wait_for(lambda: len(logged(point, "runs again")) > before, f"a new daemon for {point.name}")
    assert daemon_of(point) != old and is_running(daemon_of(point))


def take_port():
    with contextlib.suppress(OSError):
        return socket.create_server(("127.0.0.1", 7001))


def start_all(site):
    mds, _ = site.start_mds("restart")
    oss, _ = site.start_oss("restart")
    return mds, oss, site.mount(site.source, "mnt", "restart")[0]


def test_each_kind_comes_back_with_its_data_and_options_until_it_is_unmounted(site, rng):
    mds, _ = site.start_mds("restart")
    oss, _ = site.start_oss("restart")
    mnt, _ = site.mount(site.source, "mnt", "restart", "noexec")
    for point in (oss, mds, mnt, mnt):
        data = write_random(mnt / "file", MIB, rng)
        crash(point)
        assert_holds(mnt / "file", data)
    assert os.statvfs(mnt).f_flag & os.ST_NOEXEC
    for table in ("/proc/self/mounts", "/run/mount/utab"):
        assert Path(table).read_text().count(f"{mnt} ") == 1

    with opened(mnt / "file", os.O_RDONLY):
        assert "busy" in refusal("umount.sheen", mnt)
    crash(mnt)

    for point in (mnt, oss, mds):
        keeper = keeper_of(point)
        run("umount.sheen", point)
        assert not is_running(keeper) and not is_running(daemon_of(point))
        assert point not in mounts()


@pytest.mark.parametrize("whom", [daemon_of, keeper_of])
def test_sigterm_ends_it_for_good(site, whom):
    for point in reversed(start_all(site)):
        keeper, daemon = keeper_of(point), daemon_of(point)
        os.kill(whom(point), signal.SIGTERM)
        wait_for(lambda: not is_running(keeper), "the keeper to end")
        assert daemon_of(point) == daemon and not is_running(daemon)
    assert site.dir / "mnt" not in mounts()


def test_a_server_that_umount_has_to_kill_stays_dead(site):
    site.start_mds()
    oss, daemon = site.start_oss("restart", "debug.faults=oss_before_flush=delay:10m")
    keeper = keeper_of(oss)
    mnt, _ = site.mount(site.source, "mnt")
    run("timeout", 1, "dd", "if=/dev/urandom", f"of={mnt}/file", "bs=1M", "count=1", "conv=fsync",
        check=False)
    run("umount.sheen", "-f", oss)
    assert not is_running(keeper) and not is_running(daemon) and oss not in mounts()
    assert daemon_of(oss) == daemon and not logged(oss, "starting it again")


def test_an_mds_that_stops_to_protect_its_data_stays_stopped(site):
    mds, _ = site.start_mds("restart", "debug.faults=mds_before_commit=error@20")
    keeper = keeper_of(mds)
    mnt, _ = site.mount(site.source, "mnt")

    def has_ended():
        run("timeout", 1, "sh", "-c", f"sync $(mktemp -d -p {mnt})", check=False)
        return not is_running(keeper)

    wait_for(has_ended, "the MDS and its keeper to end")
    assert len(logged(mds, "out of service")) == len(logged(mds, "serving")) == 1


def test_the_pauses_double_while_it_cannot_start(site):
    mds, daemon = site.start_mds("restart")
    keeper = keeper_of(mds)
    os.kill(keeper, signal.SIGSTOP)
    os.kill(daemon, signal.SIGKILL)
    with wait_for(take_port, "the dead MDS's port"):
        os.kill(keeper, signal.SIGCONT)
        wait_for(lambda: len(logged(mds, "in use")) >= 3, "three tries")
    wait_for(lambda: logged(mds, "runs again"), "the MDS to start")

    lines = logged(mds, f"the daemon of {mds}")
    pauses = [int(re.search(r"in (\d+) ms$", line)[1]) for line in lines[:4]]
    times = [datetime.fromisoformat(line.split()[0]).timestamp() for line in lines]
    assert pauses == [100, 200, 400, 800]
    assert all(times[n + 1] - times[n] >= pause / 1000 for n, pause in enumerate(pauses))


@pytest.mark.parametrize("then", ["the MDS returns", "umount", "umount without the helper"])
def test_a_dead_mount_covers_its_point_while_the_mds_is_away(site, then):
    mds, _, mnt = start_all(site)
    (mnt / "kept").mkdir()
    run("sync", mnt / "kept")
    keeper = keeper_of(mnt)
    run("umount.sheen", mds)
    os.kill(daemon_of(mnt), signal.SIGKILL)
    wait_for(lambda: logged(mnt, "cannot start the daemon"), "a try")
    with fails_with(errno.ENOTCONN):
        (mnt / "stray").mkdir()

    if then != "the MDS returns":
        run(*(["umount.sheen"] if then == "umount" else ["umount", "-ci"]), mnt)
    site.mount(site.dir / "mdt", "mds", f"net.listen={site.nid}")
    if then == "the MDS returns":
        wait_for(lambda: logged(mnt, "runs again"), "the client")
        assert os.listdir(mnt) == ["kept"]
    else:
        wait_for(lambda: not is_running(keeper), "the keeper to end")
        assert mnt not in mounts() and not os.listdir(mnt)


def test_nothing_lands_on_the_local_disk_while_a_client_cannot_start(site):
    site.start_mds()
    (config := site.dir / "client.yaml").touch()
    mnt, _ = site.mount(site.source, "mnt", "restart", f"config={config}")
    config.write_text("mistake:")
    os.kill(daemon_of(mnt), signal.SIGKILL)
    wait_for(lambda: logged(mnt, "cannot start the daemon"), "a try")
    assert mnt not in mounts()
    with fails_with(errno.EPERM):
        (mnt / "stray").touch()
    config.write_text("")
    wait_for(lambda: logged(mnt, "runs again"), "the client")
    (mnt / "file").touch()
    run("umount.sheen", mnt)
    mnt.rmdir()


def test_umount_wins_at_any_moment_after_a_crash(site, rng):
    site.start_mds()
    run(*site.ost, site.dir / "ost")
    for source, name in 6 * [(site.dir / "ost", "oss"), (site.source, "mnt")]:
        point, daemon = site.mount(source, name, "restart")
        keeper = keeper_of(point)
        os.kill(daemon, signal.SIGKILL)
        run("sleep", rng.uniform(0.08, 0.2))
        run("umount.sheen", point)
        assert not is_running(keeper) and point not in mounts()
        assert run("pgrep", "-f", f"sheen-oss.*{point}", check=False).returncode == 1


def test_a_client_that_is_killed_as_its_mount_appears_ends(site, rng):
    """It is then waiting for its own first answer, and only its guard can end that wait."""
    site.start_mds()
    point = site.dir / "mnt"
    point.mkdir()
    command = [BIN / "mount.sheen", site.source, point, f"-noforeground,key={site.key}"]
    for _ in range(40):
        daemon = subprocess.Popen(command)
        while point not in mounts():
            assert daemon.poll() is None
        time.sleep(rng.uniform(0, 0.002))
        daemon.kill()
        assert daemon.wait(timeout=30) == -signal.SIGKILL
        run("umount", "--lazy", "--no-canonicalize", "--internal-only", point)


def test_relative_paths_and_an_upgrade_under_it_and_no_root(site):
    """The programs are replaced, and the directory that it was started in is removed."""
    programs, start, mdt = site.dir / "bin", site.dir / "start", site.dir / "mdt"
    shutil.copytree(BIN, programs)
    start.mkdir()
    os.chown(site.dir, NOBODY, NOBODY)
    as_user = AS_NOBODY | {"env": os.environ | {"PATH": "/usr/bin"}}
    run(programs / "mkfs.sheen", *site.mdt[1:], mdt, **as_user)
    run("../bin/mount.sheen", "../mdt", "../mdt", "-o",
        f"restart,log=../mdt.log,pidfile=../mdt.pid,net.listen={site.nid}", cwd=start, **as_user)
    keeper = keeper_of(mdt)
    start.rmdir()
    shutil.rmtree(programs)
    shutil.copytree(BIN, programs)
    crash(mdt)
    assert os.readlink(f"/proc/{daemon_of(mdt)}/exe") == str(programs / "sheen-mds")
    run(programs / "umount.sheen", mdt, **as_user)
    assert not is_running(keeper) and not is_running(daemon_of(mdt))


def test_a_first_start_that_fails_is_reported_and_not_tried_again(site):
    run(*site.mdt, site.dir / "mdt")
    point = site.dir / "mds"
    point.mkdir()
    mount = ["mount.sheen", site.dir / "mdt", point, f"-orestart,net.listen={site.nid}"]
    with wait_for(take_port, "the port"):
        assert "in use" in refusal(*mount)
    assert "foreground" in refusal(*mount, "-oforeground", status=2)
    assert "read-only" in refusal(*mount, "-oro", status=2)
    run(*mount, "-f")
    assert point not in mounts() and run("pgrep", "-f", point, check=False).returncode == 1
