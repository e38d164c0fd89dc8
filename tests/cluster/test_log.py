"""A client changes what it has made without waiting for the MDS, and nobody can tell."""

import errno
import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import mount_counters, used_inodes
from support import KIB, assert_holds, fails_with, opened, scaled, sheen, wait_for


def work_in(top, count):
    """Makes every kind of change that can be logged, and returns how many it made."""
    (top / "sub").mkdir()
    for n in range(count):
        os.mknod(top / f"file{n}", 0o644)
        (top / f"file{n}").rename(top / "sub" / f"file{n % 7}")
        (top / f"link{n}").symlink_to(f"target{n}")
        (top / f"dir{n}").mkdir()
        (top / f"dir{n}").chmod(0o700 + n % 8)
        os.utime(top / "sub" / f"file{n % 7}", ns=(n, 2 * n))
        if n % 2:
            (top / f"link{n}").unlink()
            (top / f"dir{n}").rmdir()
    return 1 + 6 * count + count // 2 * 2


def describe(top):
    fields = ("st_ino", "st_mode", "st_nlink", "st_size", "st_mtime_ns", "st_ctime_ns")
    return {
        path.relative_to(top): [getattr(path.lstat(), field) for field in fields]
        for path in [top, *top.rglob("*")]
    }


def sync_directory(path):
    with opened(path, os.O_RDONLY | os.O_DIRECTORY) as fd:
        os.fsync(fd)


def test_changes_in_a_new_directory_are_logged_and_look_alike_everywhere(make_cluster):
    cluster = make_cluster(osts=1)
    (cluster.mnt / "top").mkdir()
    changes = work_in(cluster.mnt / "top", scaled(200, guest=8))
    assert mount_counters(cluster.mnt)["client_logged_changes"] == changes
    own = describe(cluster.mnt / "top")
    assert describe(cluster.mnt2 / "top") == own

    (cluster.mnt / "top/late").touch()
    assert (cluster.mnt2 / "top/late").exists()
    assert mount_counters(cluster.mnt)["client_logged_changes"] == changes


@pytest.mark.tcp_only
@pytest.mark.parametrize("kind", ["file", "directory"])
def test_a_change_to_an_inode_that_has_lost_its_name_lands(make_cluster, kind):
    """It is closed and forgotten before the entry that removes it has left."""
    cluster = make_cluster(osts=1)
    top = cluster.mnt / "top"
    top.mkdir()
    make, remove = (os.mknod, os.unlink) if kind == "file" else (os.mkdir, os.rmdir)
    for n in range(10):
        make(top / "brief")
        with opened(top / "brief", os.O_RDONLY) as fd:
            remove(top / "brief")
            os.fchmod(fd, 0o700)
        os.mknod(top / str(n))
        sync_directory(top)
    assert "evict" not in cluster.log("mds")
    assert sorted(os.listdir(cluster.mnt2 / "top")) == [str(n) for n in range(10)]


@pytest.mark.tcp_only
@pytest.mark.seeds(scaled(1, guest=1, soak=5))
def test_every_entry_lands_whatever_is_done_to_short_lived_inodes(make_cluster, rng):
    cluster = make_cluster(osts=1)
    (cluster.mnt / "top").mkdir()
    name, other = cluster.mnt / "top/a", cluster.mnt / "top/b"
    steps = [lambda fd: os.fchmod(fd, rng.randrange(0o7777)),
             lambda fd: os.fchown(fd, rng.randrange(3), -1),
             lambda fd: os.utime(fd),
             lambda fd: os.write(fd, b"bytes"),
             lambda fd: os.ftruncate(fd, 3),
             lambda fd: os.remove(name) if name.is_file() else os.rmdir(name),
             lambda fd: os.rename(name, other),
             lambda fd: os.rename(other, name)]
    refusals = {errno.ENOENT, errno.EBADF, errno.EINVAL, errno.EISDIR, errno.ENOTDIR}
    for _ in range(scaled(500, guest=0, soak=20_000)):
        if not name.exists():
            rng.choice([os.mknod, os.mkdir])(name)
        with opened(name, os.O_RDONLY if name.is_dir() else os.O_RDWR) as fd:
            for step in rng.choices(steps, k=4):
                try:
                    step(fd)
                except OSError as error:
                    assert error.errno in refusals
    sync_directory(name.parent)
    assert "evict" not in cluster.log("mds")
    assert describe(cluster.mnt / "top") == describe(cluster.mnt2 / "top")


@pytest.mark.tcp_only
def test_more_inodes_than_one_reservation_have_distinct_numbers(make_cluster):
    cluster = make_cluster(osts=1)
    count = 17_000
    (cluster.mnt / "top").mkdir()
    with opened(cluster.mnt / "top", os.O_RDONLY) as fd:
        for n in range(count):
            os.mknod(str(n), stat.S_IFIFO, dir_fd=fd)
    assert len({entry.inode() for entry in os.scandir(cluster.mnt2 / "top")}) == count


@pytest.mark.tcp_only
@pytest.mark.parametrize("point", ["mds_before_commit", "mds_after_commit"])
@pytest.mark.parametrize("commits", [6, 8, 11])
def test_each_entry_lands_once_across_a_crash_of_the_mds(make_cluster, point, commits):
    cluster = make_cluster(osts=1)
    cluster.restart("mds", faults=f"{point}=crash@{commits}")

    def work():
        (cluster.mnt / "top").mkdir()
        for n in range(12):
            (cluster.mnt / f"top/{n}").mkdir()
            work_in(cluster.mnt / f"top/{n}", 10)
            sync_directory(cluster.mnt / "top")
        return describe(cluster.mnt / "top")

    with ThreadPoolExecutor(1) as pool:
        own = pool.submit(work)
        cluster.wait_for_crash("mds")
        cluster.start("mds")
        assert own.result() == describe(cluster.mnt2 / "top")
    assert "evicting" not in cluster.log("mds")


@pytest.mark.tcp_only
@pytest.mark.parametrize("how", ["fsync of the file", "fsync of the directory", "unmount", "time"])
def test_a_logged_name_becomes_durable_by(make_cluster, how):
    cluster = make_cluster(osts=1)
    (cluster.mnt / "top").mkdir()
    (cluster.mnt / "top/first").mkdir()
    sync_directory(cluster.mnt / "top")
    before = used_inodes(cluster.mnt2)
    with opened(cluster.mnt / "top/file", os.O_WRONLY | os.O_CREAT) as fd:
        if how == "fsync of the file":
            os.fsync(fd)
    if how == "fsync of the directory":
        sync_directory(cluster.mnt / "top")
    if how == "time":
        wait_for(lambda: used_inodes(cluster.mnt2) > before, "the log to land")
    (cluster.stop if how == "unmount" else cluster.kill)("client1")
    cluster.kill("mds")
    cluster.up()
    assert sorted(os.listdir(cluster.mnt / "top")) == ["file", "first"]


@pytest.mark.tcp_only
@pytest.mark.parametrize("publish", ["rename", "link", "rename of the directory"])
def test_a_published_name_never_lands_before_its_bytes(make_cluster, rng, publish):
    cluster = make_cluster(osts=1)
    cluster.restart("oss0", faults="oss_before_write=delay:300ms")
    old, new = cluster.mnt / "top/old", cluster.mnt / "top/new"
    old.mkdir(parents=True)
    (old / "first").write_bytes(b"this one earns a grant of space")
    data = rng.randbytes(200 * KIB)
    (old / "file").write_bytes(data)
    if publish == "rename of the directory":
        old.rename(new)
    else:
        new.mkdir()
        (os.link if publish == "link" else os.rename)(old / "file", new / "file")
    sync_directory(new)
    cluster.kill("client1")
    cluster.start("client1")
    assert_holds(cluster.mnt2 / "top/new/file", data)


@pytest.mark.tcp_only
def test_changes_lost_to_an_eviction_are_reported_and_forgotten(make_cluster):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "4s"})
    top = cluster.mnt / "top"
    (top / "kept").mkdir(parents=True)
    with opened(top, os.O_RDONLY | os.O_DIRECTORY) as fd:
        os.fsync(fd)
        cluster.kill("mds")
        os.mkdir("lost", dir_fd=fd)
        os.fchmod(fd, 0o700)
        os.kill(cluster.pid("client1"), signal.SIGSTOP)
        cluster.start("mds")
        assert os.listdir(cluster.mnt2 / "top") == ["kept"]
        os.kill(cluster.pid("client1"), signal.SIGCONT)
        with fails_with(errno.EIO):
            os.fsync(fd)
        os.fsync(fd)
    assert "the last 2 changes" in cluster.log("client1")
    assert describe(top) == describe(cluster.mnt2 / "top")
    (top / "again/deeper").mkdir(parents=True)
    assert (cluster.mnt2 / "top/again/deeper").is_dir()


@pytest.mark.tcp_only
@pytest.mark.parametrize("waiting", [True, False], ids=["already waiting", "later"])
def test_a_directory_that_lost_changes_is_not_published(make_cluster, waiting):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "4s"})
    for name in ("other", "draft/kept"):
        (cluster.mnt / name).mkdir(parents=True)
    with opened(cluster.mnt / "draft", os.O_RDONLY) as fd, ThreadPoolExecutor(1) as pool:
        def publish():
            with fails_with(errno.EIO):
                (cluster.mnt / "draft").rename(cluster.mnt / "final")

        os.fsync(fd)
        assert not (cluster.mnt / "final").exists() and (cluster.mnt / "draft").exists()
        cluster.kill("mds")
        os.mkdir("lost", dir_fd=fd)
        if waiting:
            publishing = pool.submit(publish)
            with pytest.raises(TimeoutError):
                publishing.result(timeout=0.3)
        os.kill(cluster.pid("client1"), signal.SIGSTOP)
        cluster.start("mds")
        assert os.listdir(cluster.mnt2 / "draft") == ["kept"]
        os.kill(cluster.pid("client1"), signal.SIGCONT)
        if waiting:
            publishing.result()
        else:
            (cluster.mnt / "other").rename(cluster.mnt / "elsewhere")
            publish()
    assert not (cluster.mnt2 / "final").exists()


@pytest.mark.tcp_only
def test_a_client_whose_log_is_behind_makes_its_callers_wait(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.client_timeout": "5m"})
    (cluster.mnt / "top/first").mkdir(parents=True)
    with opened(cluster.mnt / "top", os.O_RDONLY) as fd, ThreadPoolExecutor(1) as pool:
        cluster.kill("mds")
        made = []

        def make():
            while len(made) < 6000:
                os.mkdir(str(len(made)), dir_fd=fd)
                made.append(None)

        making = pool.submit(make)
        wait_for(lambda: made, "changes with no MDS")
        with pytest.raises(TimeoutError):
            making.result(timeout=1.5)
        assert len(made) <= 4096
        cluster.start("mds")
        making.result()
    assert len(os.listdir(cluster.mnt / "top")) == 6001


@pytest.mark.tcp_only
def test_a_logged_file_has_the_default_layout_of_when_it_was_made(cluster):
    (cluster.mnt / "top").mkdir()
    for count in (2, 3, 1, 4):
        sheen("setstripe", "-c", count, cluster.mnt2)
        (cluster.mnt / f"top/{count}").touch()
    for count in (2, 3, 1, 4):
        assert sheen("getstripe", "-c", cluster.mnt / f"top/{count}").strip() == str(count)
