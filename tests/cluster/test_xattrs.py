"""Extended attributes."""

import ctypes
import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import mount_counters
from support import fails_with, opened, run, scaled, wait_for
from users import CAPABILITY, OWNER, STRANGER, as_user, make_file

pytestmark = pytest.mark.tcp_only

ROUNDS = scaled(100, guest=10, soak=10000)


@pytest.fixture
def files(dirs):
    make_file(dirs[0] / "file", 0o644)
    return [each / "file" for each in dirs]


def everything(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path)}


@pytest.mark.parametrize("name", ["file", "."])
def test_each_namespace_keeps_any_bytes(dirs, files, name):
    a, b = (each / name for each in dirs)
    given = {"user.empty": b"", "trusted.all": bytes(range(256)), "security.sheen": b"\0"}
    for key, value in given.items():
        os.setxattr(a, key, value)
    assert everything(b) == given

    os.setxattr(b, "user.empty", b"no longer")
    os.removexattr(b, "trusted.all")
    assert everything(a) == {"user.empty": b"no longer", "security.sheen": b"\0"}


def test_create_and_replace_are_honoured(files):
    a, b = files
    with fails_with(errno.ENODATA):
        os.setxattr(a, "user.x", b"1", os.XATTR_REPLACE)
    os.setxattr(a, "user.x", b"2", os.XATTR_CREATE)
    with fails_with(errno.EEXIST):
        os.setxattr(b, "user.x", b"3", os.XATTR_CREATE)
    assert os.getxattr(a, "user.x") == b"2"
    os.setxattr(b, "user.x", b"4", os.XATTR_REPLACE)
    assert os.getxattr(a, "user.x") == b"4"
    os.removexattr(a, "user.x")
    for path in files:
        with fails_with(errno.ENODATA):
            os.removexattr(path, "user.x")


def test_one_of_two_clients_wins_a_create(files):
    def create(path, name):
        try:
            os.setxattr(path, name, bytes(path), os.XATTR_CREATE)
        except FileExistsError:
            return None
        return bytes(path)

    with ThreadPoolExecutor(2) as pool:
        for name in (f"user.{n}" for n in range(30)):
            winners = [value for value in pool.map(create, files, [name] * 2) if value]
            assert winners == [os.getxattr(files[0], name)]


@pytest.mark.parametrize("name, code", [
    ("plain", errno.EOPNOTSUPP), ("system.x", errno.EOPNOTSUPP), ("User.x", errno.EOPNOTSUPP),
    ("user.", errno.EINVAL), ("trusted.", errno.EINVAL)])
def test_a_name_outside_the_namespaces_is_refused(files, name, code):
    for call, *value in (os.setxattr, b"x"), (os.getxattr,), (os.removexattr,):
        with fails_with(code):
            call(files[0], name, *value)
    assert os.listxattr(files[1]) == []


def test_a_size_can_be_asked_and_a_short_buffer_is_refused(files):
    libc, path = ctypes.CDLL(None, use_errno=True), bytes(files[1])
    buffer = ctypes.create_string_buffer(16)
    os.setxattr(files[0], "user.x", b"12345")
    calls = {5: lambda room: libc.getxattr(path, b"user.x", buffer, ctypes.c_size_t(room)),
             7: lambda room: libc.listxattr(path, buffer, ctypes.c_size_t(room))}
    for size, call in calls.items():
        assert call(0) == call(size) == size
        assert (call(size - 1), ctypes.get_errno()) == (-1, errno.ERANGE)


def test_users_see_no_trusted_name_and_need_the_files_permission(files):
    a, b = files
    for name in "trusted.a", "user.b", "trusted.c", "security.d":
        os.setxattr(a, name, b"x")
    with as_user(OWNER):
        assert sorted(os.listxattr(b)) == ["security.d", "user.b"]
        os.setxattr(b, "user.b", b"y")
        with fails_with(errno.ENODATA):
            os.getxattr(b, "trusted.a")
        with fails_with(errno.EPERM):
            os.setxattr(b, "trusted.a", b"y")
    with as_user(STRANGER):
        assert os.getxattr(a, "user.b") == b"y"
        with fails_with(errno.EACCES):
            os.removexattr(a, "user.b")
    assert len(os.listxattr(b)) == 4


def test_symlinks_and_special_files_take_trusted_names_only(dirs):
    a, b = dirs
    (a / "link").symlink_to("nowhere")
    os.mkfifo(a / "fifo")
    for name in "link", "fifo":
        os.setxattr(a / name, "trusted.x", b"kept", follow_symlinks=False)
        assert os.getxattr(b / name, "trusted.x", follow_symlinks=False) == b"kept"
        with fails_with(errno.EPERM):
            os.setxattr(a / name, "user.x", b"", follow_symlinks=False)


def test_a_change_moves_the_change_time_alone(files):
    a, b = files
    for change in lambda: os.setxattr(a, "user.x", b"1"), lambda: os.removexattr(a, "user.x"):
        before = b.stat()
        change()
        assert b.stat().st_mtime_ns == before.st_mtime_ns
        assert b.stat().st_ctime_ns > before.st_ctime_ns


def test_attributes_follow_the_inode_and_are_copied(dirs, files):
    a, b = dirs
    os.setxattr(a / "file", "user.x", b"kept")
    os.link(a / "file", a / "link")
    (a / "file").rename(a / "moved")
    run("cp", "-a", b / "link", b / "copy")
    assert everything(b / "moved") == everything(a / "copy") == {"user.x": b"kept"}
    with opened(b / "copy", os.O_RDONLY) as fd:
        (a / "copy").unlink()
        os.setxattr(fd, "user.y", b"unlinked")
        assert everything(fd) == {"user.x": b"kept", "user.y": b"unlinked"}


def test_an_open_descriptor_sees_each_change_of_another_client(files):
    with opened(files[1], os.O_RDONLY) as fd:
        for n in range(ROUNDS):
            os.setxattr(files[0], f"user.{n % 2}", b"%d" % n)
            assert everything(fd) == {f"user.{n % 2}": b"%d" % n}
            os.removexattr(files[0], f"user.{n % 2}")
            assert os.listxattr(fd) == []


def calls_made(mount, work):
    before = mount_counters(mount)["client_mds_calls"]
    work()
    return mount_counters(mount)["client_mds_calls"] - before


def test_leased_attributes_cost_no_call_and_are_taken_back(shared_cluster, files):
    os.setxattr(files[0], "user.x", b"old")
    with opened(files[1], os.O_RDONLY) as fd:
        def read():
            for _ in range(100):
                assert everything(fd) == {"user.x": b"old"}
                with fails_with(errno.ENODATA):
                    os.getxattr(fd, "user.absent")

        wait_for(lambda: calls_made(shared_cluster.mnt2, read) < 20, "the lease")
        os.setxattr(files[0], "user.absent", b"new")
        assert os.getxattr(fd, "user.absent") == b"new"


def test_writers_that_share_a_file_need_no_call_to_find_no_capability(shared_cluster, files):
    with opened(files[0], os.O_WRONLY) as first, opened(files[1], os.O_WRONLY) as second:
        def ask():
            os.pwrite(first, b"x", 0)
            os.pwrite(second, b"x", 1 << 20)
            for _ in range(100):
                with fails_with(errno.ENODATA):
                    os.getxattr(first, CAPABILITY)

        wait_for(lambda: calls_made(shared_cluster.mnt, ask) < 20, "a range for each writer")


def test_a_change_waits_for_the_mds_and_outlives_it(make_cluster):
    cluster = make_cluster(osts=1)
    make_file(cluster.mnt / "file", 0o644)
    with opened(cluster.mnt / "file", os.O_RDONLY) as fd, ThreadPoolExecutor(1) as pool:
        os.fsync(fd)
        cluster.kill("mds")
        setting = pool.submit(os.setxattr, fd, "user.x", b"durable", os.XATTR_CREATE)
        cluster.start("mds")
        setting.result()
    cluster.kill("mds")
    cluster.start("mds")
    assert everything(cluster.mnt2 / "file") == {"user.x": b"durable"}
