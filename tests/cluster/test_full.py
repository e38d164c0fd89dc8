"""Full targets refuse in time, keep what they accepted, and can always be emptied."""

import contextlib
import errno
import itertools
import mmap
import os
import shutil
import signal

import pytest

from cluster import about, mount_counters
from support import (
    KIB, MIB, assert_holds, assert_same, fails_with, opened, run, scaled, sheen, together, wait_for,
    write_random, write_synced,
)

pytestmark = pytest.mark.tcp_only

BYTES_PER_INODE = 512
# Loop devices are the whole machine's, so only a soak takes one.
FILE_SYSTEMS = ["tmpfs", *(pytest.param(kind, marks=pytest.mark.soak) for kind in ("xfs", "ext4"))]


def fill(path, block):
    """Writes `block` again and again until that is refused. All that was accepted must sync."""
    size = 0
    with opened(path, os.O_CREAT | os.O_WRONLY) as fd:
        with fails_with(errno.ENOSPC):
            while size < 1024 * MIB:
                size += os.write(fd, block[size % len(block):])
        os.fsync(fd)
    return size


def assert_filled(path, block, size):
    assert path.stat().st_size == size
    with path.open("rb") as file:
        for at in range(0, size, len(block)):
            assert_same(file.read(len(block)), block[:size - at], f"{path} from {at}")


def top_up(directory):
    """Takes all that an ordinary write can get."""
    for size in (MIB, 64 * KIB, 4 * KIB):
        fill(directory / f"top{size}", bytes(size))


@contextlib.contextmanager
def frozen(cluster, name):
    os.kill(cluster.pid(name), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(cluster.pid(name), signal.SIGCONT)


def move_to_small_disk(cluster, name, target, size, kind="tmpfs"):
    """Puts a target on a file system of its own, and returns where that is."""
    home, old = cluster.dir / target, cluster.dir / f"{target}.old"
    cluster.stop(name)
    home.rename(old)
    home.mkdir()
    if kind == "tmpfs":
        run("mount", "-t", "tmpfs", "-o", f"size={size}", "none", home)
    else:
        image = cluster.dir / f"{target}.image"
        run("truncate", "-s", 320 * MIB if kind == "xfs" else size + 16 * MIB, image)
        run(f"mkfs.{kind}", "-q", *(["-m0", "-b4096"] if kind == "ext4" else []), image)
        run("mount", "-o", "loop", image, home)
        run("fallocate", "-l", max(shutil.disk_usage(home).free - size, 1), home / "padding")
    run("cp", "-a", f"{old}/.", home)
    cluster.start(name)
    return home


def crowd(disk):
    """A neighbour takes every free byte of a file system."""
    with opened(disk / "neighbour", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as fd:
        for size in (MIB, 4 * KIB):
            with fails_with(errno.ENOSPC):
                while True:
                    os.write(fd, bytes(size))


@pytest.fixture
def block(rng):
    """Its length shares no factor with a stripe, so a misplaced one shows."""
    return rng.randbytes(MIB + 1)


@pytest.fixture
def small(make_cluster):
    return make_cluster(osts=1, ost_size="32M")


class TestFullOsts:
    def test_one_file_fills_two_osts_and_another_node_can_use_their_space_at_once(
            self, make_cluster, block):
        cluster = make_cluster(osts=2, ost_size="256M")
        size = fill(cluster.mnt / "file", block)
        print(f"one file took {size / MIB:.1f} MiB")
        assert size > 480 * MIB
        assert_filled(cluster.mnt2 / "file", block, size)

        (cluster.mnt / "file").unlink()
        with opened(cluster.mnt2 / "again", os.O_CREAT | os.O_WRONLY) as fd:
            for _ in range(16):
                assert os.write(fd, block) == len(block)
        wait_for(lambda: sorted(cluster.used().values()) == about([6 * MIB, 10 * MIB]),
                 "the new file to be on both OSTs, and alone")

    @pytest.mark.parametrize("how", ["logged", "held", "closed", "replaced", "truncated"])
    def test_a_write_waits_for_space_that_is_on_its_way(self, make_cluster, block, how):
        cluster = make_cluster(osts=1, ost_size="16M")
        cluster.restart("mds", faults="mds_before_job=delay:100ms")
        sheen("setstripe", "-i", 0, cluster.mnt)
        home = cluster.mnt / "own"
        home.mkdir()
        (home / "new").touch()
        with opened(cluster.mnt2 / "next", os.O_CREAT | os.O_WRONLY) as fd:
            assert fill(home / "file", block) > 14 * MIB
            logged = mount_counters(cluster.mnt)["client_logged_changes"]
            if how == "logged":
                (home / "file").unlink()
            elif how == "held":
                (cluster.mnt2 / "own/file").unlink()
            elif how == "closed":
                with opened(home / "file", os.O_RDONLY):
                    (cluster.mnt2 / "own/file").unlink()
                    with fails_with(errno.ENOSPC):
                        os.write(fd, bytes(MIB))
            elif how == "replaced":
                (home / "new").rename(home / "file")
            else:
                os.truncate(home / "file", 0)
            for _ in range(14):
                assert os.write(fd, block) == len(block)
        assert_filled(cluster.mnt / "next", block, 14 * len(block))
        if how in ("logged", "replaced"):
            assert mount_counters(cluster.mnt)["client_logged_changes"] == logged + 1

    def test_fallocate_waits_for_it_too(self, small, block):
        fill(small.mnt / "file", block)
        with opened(small.mnt2 / "next", os.O_CREAT | os.O_WRONLY) as fd:
            with fails_with(errno.ENOSPC):
                os.posix_fallocate(fd, 0, 24 * MIB)
            (small.mnt / "file").unlink()
            os.posix_fallocate(fd, 0, 24 * MIB)

    def test_unused_grants_come_back_from_idle_and_departed_clients(self, make_cluster, block):
        cluster = make_cluster(osts=1, clients=3, ost_size="32M")
        for mount in cluster.mounts[1:]:
            write_synced(mount / mount.name, b"asks for a grant")
        cluster.stop("client3")
        assert fill(cluster.mnt / "file", block) > 30 * MIB

    def test_racing_writers_fill_it_and_keep_all_that_was_accepted(self, small, rng):
        blocks = {mount / f"{mount.name}.{size}": rng.randbytes(size)
                  for mount in small.mounts for size in (MIB, 70_001)}
        sizes = together(*(lambda pair=pair: fill(*pair) for pair in blocks.items()))
        assert sum(sizes) > 26 * MIB
        for (path, block), size in zip(blocks.items(), sizes):
            assert_filled(path, block, size)

    @pytest.mark.parametrize("restart", [False, True])
    def test_a_frozen_client_holds_up_one_timeout_and_keeps_its_grant(
            self, make_cluster, rng, block, restart):
        cluster = make_cluster(osts=1, ost_size="32M", settings={"mds.client_timeout": "2s"})
        (cluster.mnt / "file").touch()
        with opened(cluster.mnt2 / "kept", os.O_CREAT | os.O_WRONLY) as fd:
            data = rng.randbytes(MIB)
            os.write(fd, data[:4 * KIB])
            os.fsync(fd)
            # It has nothing of this file that the other client would have to recall.
            with opened(cluster.mnt / "file", os.O_WRONLY) as filler:
                os.write(filler, b"x")
                if restart:
                    cluster.kill("oss0")
                    cluster.start("oss0")
                with frozen(cluster, "client2"):
                    for size in (MIB, 4 * KIB):
                        with fails_with(errno.ENOSPC):
                            while True:
                                os.write(filler, block[:size])
            assert os.write(fd, data[4 * KIB:]) == MIB - 4 * KIB
            os.fsync(fd)
        assert_holds(cluster.mnt / "kept", data)
        assert fill(cluster.mnt / "rest", block) > 4 * MIB

    def test_an_ost_that_is_down_does_not_hold_up_a_full_one(self, make_cluster, rng, block):
        cluster = make_cluster(osts=2, ost_size="16M")
        sheen("setstripe", "-c", 2, cluster.mnt / "wide")
        sheen("setstripe", "-i", 0, cluster.mnt / "narrow")
        write_random(cluster.mnt / "wide", 16 * MIB, rng)
        cluster.kill("oss1")
        (cluster.mnt2 / "wide").unlink()
        assert fill(cluster.mnt / "narrow", block) > 14 * MIB

    def test_new_files_avoid_a_full_ost(self, make_cluster, rng, block):
        cluster = make_cluster(osts=3, ost_size="32M")
        sheen("setstripe", "-i", 1, cluster.mnt / "full")
        fill(cluster.mnt / "full", block)
        before = cluster.used()[1]
        for number in range(5):
            write_random(cluster.mnt2 / str(number), 5 * MIB, rng)
        assert cluster.used()[1] == before

    def test_mapped_stores_overwrite_on_a_full_ost_or_fail_at_msync(self, make_cluster, rng):
        cluster = make_cluster(osts=1, ost_size="64M")
        write_random(cluster.mnt / "dense", 6 * MIB, rng)
        data = rng.randbytes(6 * MIB)
        top_up(cluster.mnt2)
        with opened(cluster.mnt / "dense", os.O_RDWR) as fd, mmap.mmap(fd, 0) as pages:
            pages[:] = data
            pages.flush()
        assert_holds(cluster.mnt2 / "dense", data)

        with opened(cluster.mnt / "sparse", os.O_CREAT | os.O_RDWR) as fd:
            os.ftruncate(fd, 2 * MIB)
        with contextlib.suppress(OSError), opened(cluster.mnt / "sparse", os.O_RDWR) as fd:
            with mmap.mmap(fd, 0) as pages, fails_with(errno.ENOSPC):
                pages[:] = data[:2 * MIB]
                pages.flush()
        assert "their OST is full" in cluster.log("client1")


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
class TestThinOsts:
    def test_it_is_full_when_its_file_system_is(self, make_cluster, block, kind):
        cluster = make_cluster(osts=1)
        move_to_small_disk(cluster, "oss0", "ost0", 128 * MIB, kind)
        size = fill(cluster.mnt / "file", block)
        assert size > 32 * MIB
        assert_filled(cluster.mnt2 / "file", block, size)
        (cluster.mnt2 / "file").unlink()
        assert fill(cluster.mnt / "again", block) > size - 4 * MIB
        sheen("status", cluster.mnt)

    def test_a_neighbour_takes_neither_granted_space_nor_that_for_deletes(
            self, make_cluster, rng, block, kind):
        cluster = make_cluster(osts=1)
        disk = move_to_small_disk(cluster, "oss0", "ost0", 160 * MIB, kind)
        with opened(cluster.mnt / "kept", os.O_CREAT | os.O_WRONLY) as fd:
            data = rng.randbytes(MIB)
            os.write(fd, data[:KIB])
            os.fsync(fd)
            with frozen(cluster, "oss0"):
                assert os.write(fd, data[KIB:]) == MIB - KIB
                crowd(disk)
            os.fsync(fd)
        size = fill(cluster.mnt2 / "file", block)
        crowd(disk)
        cluster.restart("oss0")
        assert_holds(cluster.mnt2 / "kept", data)
        assert_filled(cluster.mnt / "file", block, size)

        os.truncate(cluster.mnt / "kept", KIB)
        (cluster.mnt / "file").unlink()
        write_random(cluster.mnt2 / "again", 4 * MIB, rng)
        sheen("status", cluster.mnt)


def make_names(directory):
    """Makes large inodes until that is refused, and returns their names."""
    made = []
    with fails_with(errno.ENOSPC):
        for number in itertools.count():
            os.symlink(f"{number:04000}", directory / str(number))
            made.append(str(number))
    return made


def assert_refuses_names(directory, file):
    for make in (
        lambda path: path.touch(), os.mkdir, os.mkfifo, lambda path: os.link(file, path),
        lambda path: os.symlink("to", path), lambda _: os.setxattr(file, "user.a", bytes(101)),
    ):
        with fails_with(errno.ENOSPC):
            make(directory / "new")
    with fails_with(errno.EEXIST):
        os.mkdir(file)


@pytest.mark.parametrize("kind", FILE_SYSTEMS)
class TestFullMdt:
    @pytest.fixture
    def cluster(self, make_cluster):
        return make_cluster(osts=1)

    def test_logged_names_land_and_deletes_make_room(self, cluster, kind):
        disk = move_to_small_disk(cluster, "mds", "mdt0", 200 * MIB, kind)
        spare = os.statvfs(cluster.mnt).f_ffree * BYTES_PER_INODE
        run("fallocate", "-l", spare - scaled(3, guest=3, soak=100) * MIB, disk / "neighbour")
        homes = [mount / mount.name for mount in cluster.mounts]
        for _ in range(2):
            for home in homes:
                home.mkdir()
            made = together(*(lambda home=home: make_names(home) for home in homes))
            assert sum(map(len, made)) > 50
            for home, names, other in zip(homes, made, reversed(cluster.mounts)):
                assert sorted(os.listdir(other / home.name)) == sorted(names)
            together(*(lambda home=home: shutil.rmtree(home) for home in homes))
        assert sum(mount_counters(mount)["client_logged_changes"] for mount in cluster.mounts) > 50
        assert "evicting" not in cluster.log("mds")

    def test_it_refuses_new_names_and_nothing_else(self, cluster, rng, kind):
        disk = move_to_small_disk(cluster, "mds", "mdt0", 64 * MIB, kind)
        own, file = cluster.mnt / "own", cluster.mnt / "file"
        own.mkdir()
        for name in ("file", "doomed", "large"):
            write_random(cluster.mnt / name, KIB, rng)
        os.setxattr(file, "user.a", bytes(100))
        os.setxattr(cluster.mnt / "large", "user.a", rng.randbytes(60 * KIB))
        crowd(disk)
        assert_refuses_names(cluster.mnt, file)
        with fails_with(errno.ENOSPC):
            (own / "new").touch()
        assert os.statvfs(cluster.mnt2).f_ffree == 0
        assert "refuses new names" in cluster.log("mds")

        # Each stores the whole inode again: enough for several flushes and a compaction.
        for number in range(400):
            os.chmod(cluster.mnt / "large", 0o600 + number % 8)
        data = write_random(cluster.mnt2 / "file", 5 * MIB, rng)
        os.setxattr(file, "user.a", bytes(50))
        os.removexattr(file, "user.a")
        os.truncate(file, 4 * MIB)
        file.rename(own / "a longer name")
        (cluster.mnt2 / "doomed").unlink()

        cluster.kill("mds")
        crowd(disk)
        cluster.start("mds")
        cluster.restart("client2")
        assert_holds(cluster.mnt2 / "own/a longer name", data[:4 * MIB])
        with fails_with(errno.ENOSPC):
            (cluster.mnt2 / "new").mkdir()
        shutil.rmtree(cluster.mnt2 / "own")
        assert os.listdir(cluster.mnt) == ["large"]

        (disk / "neighbour").unlink()
        (cluster.mnt2 / "new").mkdir()
