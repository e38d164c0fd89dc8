"""Each limit of names, links and extended attributes: at it a call works, and past it fails."""

import errno
import os

import pytest
from support import KIB, fails_with, opened
from users import ACCESS, DEFAULT, acl

pytestmark = pytest.mark.tcp_only

MAX_NAME, MAX_PATH, MAX_LINKS, MAX_ACL_ENTRIES = 255, 4095, 1000, 511
XATTR_ROOM, XATTR_OVERHEAD = 64 * KIB, 16

MAKERS = {
    "create": lambda path: path.touch(),
    "mkdir": os.mkdir,
    "mknod": os.mkfifo,
    "symlink": lambda path: os.symlink("file", path),
    "link": lambda path: os.link(path.with_name("file"), path),
    "rename": lambda path: os.rename(path.with_name("file"), path),
}


@pytest.fixture
def files(dirs):
    (dirs[0] / "file").touch()
    return [each / "file" for each in dirs]


@pytest.mark.parametrize("maker", MAKERS)
def test_a_name_has_255_bytes(dirs, files, maker):
    a, b = dirs
    for view in dirs:
        with fails_with(errno.ENAMETOOLONG):
            MAKERS[maker](view / ("n" * (MAX_NAME + 1)))
    MAKERS[maker](a / ("n" * MAX_NAME))
    assert set(os.listdir(b)) - {"file"} == {"n" * MAX_NAME}


@pytest.mark.parametrize("name", ["n" * (MAX_NAME + 1), "é" * 128, "n" * 2000], ids=len)
def test_a_longer_name_is_not_merely_absent(dirs, name):
    for view in dirs:
        os.listdir(view)
        for call in os.stat, os.unlink, os.rmdir, lambda path: os.rename(path, view / "new"):
            with fails_with(errno.ENAMETOOLONG):
                call(view / name)


def test_a_path_has_4095_bytes_and_a_tree_may_be_deeper(dirs, monkeypatch):
    a, b = dirs
    parents = "/".join(["d" * MAX_NAME] * 15)
    longest = f"{parents}/{'f' * (MAX_PATH - len(parents) - 1)}"
    monkeypatch.chdir(a)
    os.makedirs(longest)
    monkeypatch.chdir(b)
    with fails_with(errno.ENAMETOOLONG):
        os.stat(longest + "/")
    with opened(longest, os.O_RDONLY) as deep:
        os.mkdir("deeper", dir_fd=deep)
        assert os.listdir(deep) == ["deeper"]
        os.rmdir("deeper", dir_fd=deep)
    os.removedirs(longest)
    monkeypatch.undo()


def test_a_symlink_has_4095_bytes_and_a_path_follows_40(dirs, files):
    a, b = dirs
    with fails_with(errno.ENAMETOOLONG):
        os.symlink("t" * (MAX_PATH + 1), a / "long")
    os.symlink("t" * MAX_PATH, a / "long")
    assert os.readlink(b / "long") == "t" * MAX_PATH
    assert (b / "long").lstat().st_size == MAX_PATH

    for n in range(1, 42):
        os.symlink(str(n - 1) if n > 1 else "file", a / str(n))
    assert (b / "40").stat().st_ino == files[0].stat().st_ino
    with fails_with(errno.ELOOP):
        (b / "41").stat()


def test_a_file_has_1000_links(dirs, files):
    a, b = dirs
    for n in range(1, MAX_LINKS):
        os.link(a / "file", a / str(n))
    with fails_with(errno.EMLINK):
        os.link(b / "file", b / "more")
    assert (b / "file").stat().st_nlink == MAX_LINKS
    os.rename(b / "1", b / "renamed")
    (a / "2").unlink()
    os.link(b / "file", b / "more")


def test_an_attributes_name_has_255_bytes(files):
    name = "user.".ljust(MAX_NAME, "n")
    os.setxattr(files[0], name, b"x")
    with fails_with(errno.ERANGE):
        os.setxattr(files[0], name + "n", b"x")
    assert os.listxattr(files[1]) == [name]


def test_attributes_have_64_kib_together(files, rng):
    a, b = files
    largest = rng.randbytes(XATTR_ROOM - XATTR_OVERHEAD - len("user.x"))
    with fails_with(errno.E2BIG):
        os.setxattr(a, "user.x", bytes(64 * KIB + 1))
    os.setxattr(a, "user.x", bytes(len(largest)))
    os.setxattr(a, "user.x", largest)
    for name, value in ("user.x", largest + b"x"), ("user.y", b""):
        with fails_with(errno.ENOSPC):
            os.setxattr(b, name, value)
    assert (os.listxattr(b), os.getxattr(b, "user.x")) == (["user.x"], largest)
    os.removexattr(a, "user.x")
    os.setxattr(b, "user.y", largest)


def acl_of(entries):
    users = " ".join(f"u:{5000 + n}:7" for n in range(entries - 4))
    return acl(f"u::7 {users} g::5 m::7 o::5")


def test_an_acl_has_511_entries_and_the_fullest_inode_can_be_listed(dirs):
    a, b = dirs
    names = [f"user.{n}".ljust(MAX_NAME) for n in range(XATTR_ROOM // (MAX_NAME + XATTR_OVERHEAD))]
    for name in names:
        os.setxattr(a, name, b"")
    with fails_with(errno.ENOSPC):
        os.setxattr(a, "user.".ljust(MAX_NAME), b"")
    for name in ACCESS, DEFAULT:
        with fails_with(errno.E2BIG):
            os.setxattr(a, name, acl_of(MAX_ACL_ENTRIES + 1))
        os.setxattr(a, name, acl_of(MAX_ACL_ENTRIES))
    assert sorted(os.listxattr(b)) == sorted([*names, ACCESS, DEFAULT])
    (b / "child").mkdir()
    assert os.getxattr(a / "child", ACCESS) == acl_of(MAX_ACL_ENTRIES)


def test_a_directory_of_the_fullest_inodes_can_be_listed(dirs):
    """Together they are larger than a message."""
    a, b = dirs
    names = {str(n) for n in range(80)}
    for name in names:
        (a / name).touch()
        os.setxattr(a / name, "user.x", name.encode().ljust(63 * KIB))
    assert {entry.name for entry in os.scandir(b) if entry.stat().st_nlink} == names
    assert {os.getxattr(b / name, "user.x").decode().strip() for name in names} == names
