"""Modes, owners, times and statfs."""

import os
import socket
import stat
import time

import pytest
from support import AS_NOBODY, MIB, NOBODY, opened, refusal, run, write_synced

LONG_AGO = (1_000_000_000_123_456_789, 1_100_000_000_987_654_321)


def test_new_names_take_the_mode_less_the_umask(dirs):
    a, b = dirs
    os.close(os.open(a / "file", os.O_CREAT, 0o666))
    os.mkdir(a / "dir", 0o1777)
    assert (b / "file").stat().st_mode == stat.S_IFREG | 0o644
    assert (b / "dir").stat().st_mode == stat.S_IFDIR | 0o1755


def test_mode_owner_and_times_are_set_one_at_a_time(dirs):
    a, b = dirs
    (a / "file").touch()
    os.utime(a / "file", ns=LONG_AGO)
    os.chown(a / "file", 1234, -1)
    os.chown(b / "file", -1, 4_000_000_000)
    os.chmod(a / "file", 0o4751)
    for view in dirs:
        seen = (view / "file").stat()
        assert (seen.st_uid, seen.st_gid) == (1234, 4_000_000_000)
        assert stat.S_IMODE(seen.st_mode) == 0o4751
        assert (seen.st_atime_ns, seen.st_mtime_ns) == LONG_AGO


def test_times_before_1970_and_after_2038_are_kept(dirs):
    a, b = dirs
    times = (-86_400_000_000_001, 5_000_000_000_000_000_001)
    (a / "file").touch()
    os.utime(a / "file", ns=times)
    seen = (b / "file").stat()
    assert (seen.st_atime_ns, seen.st_mtime_ns) == times


@pytest.mark.tcp_only
@pytest.mark.parametrize("seconds", [-(1 << 40), -1, 0, 1 << 32, 1 << 40])
def test_every_kind_of_inode_keeps_any_time_to_the_nanosecond(dirs, seconds):
    a, b = dirs
    times = (seconds * 10**9 + 1, seconds * 10**9 + 999_999_999)
    (a / "file").touch()
    (a / "dir").mkdir()
    (a / "link").symlink_to("file")
    os.mkfifo(a / "fifo")
    for name in "file", "dir", "link", "fifo":
        os.utime(a / name, ns=times, follow_symlinks=False)
        for view in dirs:
            seen = (view / name).lstat()
            assert (seen.st_atime_ns, seen.st_mtime_ns) == times


@pytest.mark.tcp_only
def test_a_write_replaces_a_time_in_the_future(dirs):
    a, b = dirs
    with opened(a / "file", os.O_CREAT | os.O_WRONLY) as fd:
        os.utime(b / "file", (1 << 40, 1 << 40))
        os.write(fd, b"x")
        for view in dirs:
            assert (view / "file").stat().st_mtime <= time.time()


@pytest.mark.tcp_only
def test_a_change_to_the_inode_moves_the_change_time_alone(dirs):
    a, b = dirs
    (a / "file").touch()
    changes = [
        lambda: (a / "file").chmod(0o644),
        lambda: os.chown(a / "file", -1, -1),
        lambda: os.link(a / "file", a / "link"),
        lambda: (a / "link").rename(a / "moved"),
        lambda: (a / "moved").unlink(),
    ]
    for change in changes:
        before = (b / "file").stat()
        change()
        after = (b / "file").stat()
        assert after.st_ctime_ns > before.st_ctime_ns
        assert after.st_mtime_ns == before.st_mtime_ns


@pytest.mark.tcp_only
def test_special_files_work(dirs):
    a, b = dirs
    os.mkfifo(a / "fifo")
    with opened(b / "fifo", os.O_RDWR) as fd:
        os.write(fd, b"piped")
        assert os.read(fd, 10) == b"piped"
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        with opened(a, os.O_RDONLY) as directory:
            # A socket's path is short.
            server.bind(f"/proc/self/fd/{directory}/socket")
            server.listen()
            client.connect(f"/proc/self/fd/{directory}/socket")
    assert (b / "socket").stat().st_mode == stat.S_IFSOCK | 0o755
    largest = os.makedev(4095, (1 << 20) - 1)
    os.mknod(a / "device", stat.S_IFBLK | 0o600, largest)
    assert (b / "device").stat().st_rdev == largest


def test_a_time_set_after_buffered_writes_stays(dirs):
    """`cp -p`, tar and rsync set the time before they close."""
    a, b = dirs
    with opened(a / "file", os.O_CREAT | os.O_WRONLY) as fd:
        os.write(fd, b"buffered")
        os.utime(fd, ns=LONG_AGO)
        os.fsync(fd)
    for view in dirs:
        assert (view / "file").stat().st_mtime_ns == LONG_AGO[1]


def test_changes_move_the_modification_time(dirs):
    a, b = dirs
    start = time.time() - 1
    changes = [
        (".", lambda: (a / "file").touch()),
        ("file", lambda: write_synced(a / "file", b"data")),
        ("file", lambda: os.truncate(a / "file", 1)),
        (".", lambda: (a / "file").rename(a / "other")),
        (".", lambda: (a / "other").unlink()),
    ]
    for name, change in changes:
        os.utime(a / name, ns=LONG_AGO)
        before = (b / name).stat()
        change()
        after = (b / name).stat()
        assert after.st_mtime > start
        assert after.st_ctime_ns > before.st_ctime_ns


def test_permissions_bind_other_users(dirs):
    a, b = dirs
    (a / "secret").write_text("hidden")
    (a / "secret").chmod(0o600)
    assert "Permission denied" in refusal("cat", b / "secret", **AS_NOBODY)
    assert "Permission denied" in refusal("touch", b / "new", **AS_NOBODY)
    assert "not permitted" in refusal("chmod", "644", b / "secret", **AS_NOBODY)

    (a / "secret").chmod(0o644)
    a.chmod(0o1777)
    assert run("cat", b / "secret", **AS_NOBODY).stdout == "hidden"
    assert "not permitted" in refusal("rm", "-f", b / "secret", **AS_NOBODY)
    run("touch", b / "new", **AS_NOBODY)
    assert ((a / "new").stat().st_uid, (a / "new").stat().st_gid) == (NOBODY, NOBODY)


def test_a_setgid_directory_passes_on_its_group(dirs):
    a, b = dirs
    os.chown(a, -1, 4321)
    a.chmod(0o2755)
    (b / "file").touch()
    (b / "dir").mkdir()
    assert (a / "file").stat().st_gid == (a / "dir").stat().st_gid == 4321
    assert (a / "dir").stat().st_mode & stat.S_ISGID


def test_a_write_by_another_user_clears_setuid(dirs):
    a, b = dirs
    (a / "program").touch()
    (a / "program").chmod(0o6777)
    run("tee", "-a", b / "program", input="x", **AS_NOBODY)
    assert stat.S_IMODE((a / "program").stat().st_mode) == 0o777


def test_stat_counts_the_blocks_of_a_written_file(dirs):
    """tar and cp take a file with too few blocks for a sparse one."""
    a, b = dirs
    write_synced(a / "file", b"x" * MIB)
    assert MIB <= (b / "file").stat().st_blocks * 512 < 2 * MIB


def test_statfs_describes_the_file_system(dirs):
    seen = os.statvfs(dirs[0])
    assert seen.f_namemax == 255
    assert 0 < seen.f_bavail <= seen.f_bfree <= seen.f_blocks
    assert 0 < seen.f_ffree < seen.f_files
