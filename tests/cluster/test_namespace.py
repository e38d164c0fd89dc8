"""Names: what each call does, what it refuses, and that the other client agrees."""

import errno
import os
import shutil
import stat
import threading
from functools import partial

import pytest

from support import (KIB, MIB, PATIENCE, assert_holds, assert_same, fails_with, opened,
                     rename_with, scaled, together, write_random)


def test_a_tree_is_made_and_removed_from_either_client(dirs):
    a, b = dirs
    (a / "x/y").mkdir(parents=True)
    (b / "x/y/file").write_text("text")
    assert (a / "x/y/file").read_text() == "text"
    assert (a / "x/y/file").stat().st_ino == (b / "x/y/file").stat().st_ino
    (a / "x/y/file").unlink()
    (b / "x/y").rmdir()
    assert os.listdir(a / "x") == []


REFUSALS = {
    "mkdir of a taken name": (errno.EEXIST, lambda d: os.mkdir(d / "file")),
    "mkdir under nothing": (errno.ENOENT, lambda d: os.mkdir(d / "absent/new")),
    "mkdir under a file": (errno.ENOTDIR, lambda d: os.mkdir(d / "file/new")),
    "exclusive create": (errno.EEXIST, lambda d: open(d / "file", "x")),
    "open of nothing": (errno.ENOENT, lambda d: open(d / "absent")),
    "writing a directory": (errno.EISDIR, lambda d: open(d / "empty", "w")),
    "unlink of nothing": (errno.ENOENT, lambda d: os.unlink(d / "absent")),
    "unlink of a directory": (errno.EISDIR, lambda d: os.unlink(d / "empty")),
    "rmdir of a file": (errno.ENOTDIR, lambda d: os.rmdir(d / "file")),
    "rmdir of a full directory": (errno.ENOTEMPTY, lambda d: os.rmdir(d / "full")),
    "rename of nothing": (errno.ENOENT, lambda d: os.rename(d / "absent", d / "new")),
    "file over directory": (errno.EISDIR, lambda d: os.rename(d / "file", d / "empty")),
    "directory over file": (errno.ENOTDIR, lambda d: os.rename(d / "empty", d / "file")),
    "over a full directory": (errno.ENOTEMPTY, lambda d: os.rename(d / "empty", d / "full")),
    "directory into itself": (errno.EINVAL, lambda d: os.rename(d / "full", d / "full/sub/new")),
    "no-replace rename": (
        errno.EEXIST, lambda d: rename_with("NOREPLACE", d / "full", d / "empty")),
    "exchange with nothing": (
        errno.ENOENT, lambda d: rename_with("EXCHANGE", d / "file", d / "absent")),
    "link to a directory": (errno.EPERM, lambda d: os.link(d / "empty", d / "new")),
    "link onto a taken name": (errno.EEXIST, lambda d: os.link(d / "file", d / "empty")),
    "symlink onto a taken name": (errno.EEXIST, lambda d: os.symlink("x", d / "file")),
    "readlink of a file": (errno.EINVAL, lambda d: os.readlink(d / "file")),
    "create of a long name": (errno.ENAMETOOLONG, lambda d: open(d / ("n" * 256), "w")),
    "lookup of a long name": (errno.ENAMETOOLONG, lambda d: os.stat(d / ("n" * 256))),
}


@pytest.mark.tcp_only
@pytest.mark.parametrize("case", REFUSALS)
def test_a_refused_call_gives_its_errno_and_changes_nothing(dirs, case):
    a, b = dirs
    (a / "empty").mkdir()
    (a / "full/sub").mkdir(parents=True)
    (a / "file").touch()
    code, call = REFUSALS[case]
    for view in (b, a):
        with fails_with(code):
            call(view)
    names = sorted(str(path.relative_to(b)) for path in b.rglob("*"))
    assert names == ["empty", "file", "full", "full/sub"]


def test_rename_replaces_the_target_and_keeps_the_inode(dirs):
    a, b = dirs
    (a / "old").write_text("new contents")
    (a / "target").write_text("replaced")
    assert (b / "target").read_text() == "replaced"
    inode = (a / "old").stat().st_ino
    (a / "old").rename(a / "target")
    assert os.listdir(b) == ["target"]
    assert (b / "target").stat().st_ino == inode
    assert (b / "target").read_text() == "new contents"


def test_exchange_swaps_a_file_and_a_directory(dirs):
    a, b = dirs
    (a / "one").write_text("file")
    (a / "sub/two").mkdir(parents=True)
    rename_with("EXCHANGE", a / "one", a / "sub/two")
    assert (b / "one").is_dir()
    assert (b / "sub/two").read_text() == "file"
    assert (b.stat().st_nlink, (b / "sub").stat().st_nlink) == (4, 2)


def test_a_moved_directory_takes_its_contents_and_its_link(dirs):
    a, b = dirs
    (a / "from/moved").mkdir(parents=True)
    (a / "to").mkdir()
    (a / "from/moved/file").write_text("inside")
    (a / "from/moved").rename(a / "to/moved")
    assert (b / "to/moved/file").read_text() == "inside"
    assert ((b / "from").stat().st_nlink, (b / "to").stat().st_nlink) == (2, 3)


def test_a_file_lives_until_its_last_link_goes(dirs):
    a, b = dirs
    (a / "first").write_text("shared")
    os.link(a / "first", a / "second")
    assert (b / "first").stat().st_nlink == 2
    (b / "first").rename(b / "second")
    assert sorted(os.listdir(a)) == ["first", "second"]
    (b / "first").unlink()
    assert (a / "second").stat().st_nlink == 1
    assert (a / "second").read_text() == "shared"


@pytest.mark.parametrize("remover", [0, 1], ids=["here", "elsewhere"])
def test_an_open_file_outlives_its_name(dirs, rng, remover):
    data = write_random(dirs[0] / "file", MIB, rng)
    with opened(dirs[0] / "file", os.O_RDWR) as fd:
        (dirs[remover] / "file").unlink()
        assert os.listdir(dirs[0]) == []
        assert os.fstat(fd).st_nlink == 0
        os.pwrite(fd, b"more", MIB)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_same(os.pread(fd, 2 * MIB, 0), data + b"more")


@pytest.mark.parametrize("how", ["unlinked", "replaced"])
def test_a_file_that_only_another_client_has_open_outlives_its_name(dirs, rng, how):
    """That client has read nothing yet, and the one that removes the file has made it."""
    a, b = dirs
    data = rng.randbytes(100 * KIB)
    (a / "file").write_bytes(data)
    with opened(b / "file", os.O_RDONLY) as reader, opened(b / "file", os.O_WRONLY) as writer:
        if how == "unlinked":
            (a / "file").unlink()
        else:
            (a / "next").write_bytes(b"next")
            (a / "next").rename(a / "file")
            assert_holds(b / "file", b"next")
        assert os.fstat(reader).st_nlink == 0
        os.pwrite(writer, b"more", len(data))
        os.fsync(writer)
        assert_same(os.pread(reader, MIB, 0), data + b"more")
        os.ftruncate(writer, 10)
        assert os.pread(reader, MIB, 0) == data[:10]


@pytest.mark.parametrize("flag", ["", pytest.param("EXCHANGE", marks=pytest.mark.tcp_only)])
def test_clients_that_move_directories_into_each_other_make_no_loop(views, flag):
    """Each of a ring of directories is moved below the next at once. The last move must fail."""
    ring = range(3)
    for n in range(scaled(25, guest=2, soak=3000)):
        for k in ring:
            (views[n % 4] / f"{n}/{k}/inner/place").mkdir(parents=True)
        start = threading.Barrier(len(ring), timeout=PATIENCE)

        def move(k):
            # Through a descriptor the target is found even if it has been moved meanwhile.
            with opened(views[k] / f"{n}/{(k + 1) % len(ring)}/inner", os.O_DIRECTORY) as inner:
                start.wait()
                try:
                    rename_with(flag, views[k] / f"{n}/{k}", f"/proc/self/fd/{inner}/place")
                except OSError as error:
                    assert error.errno == errno.EINVAL
                    return False
                return True

        assert sum(together(*(partial(move, k) for k in ring))) == len(ring) - 1
        reached = [name for _, names, _ in os.walk(views[3] / str(n)) for name in names]
        assert reached.count("inner") == len(ring)


def test_symlinks_keep_any_target(dirs):
    a, b = dirs
    (a / "file").write_text("pointed at")
    targets = ["file", "../nowhere", "/absolute", "\udcff\n", "long/" * 818]
    for n, target in enumerate(targets):
        os.symlink(target, a / f"link{n}")
        assert os.readlink(b / f"link{n}") == target
        assert (b / f"link{n}").lstat().st_size == len(os.fsencode(target))
    assert (b / "link0").read_text() == "pointed at"
    os.symlink("loop", a / "loop")
    with fails_with(errno.ELOOP):
        (b / "loop").stat()


def test_special_files_keep_their_type_and_device(dirs):
    a, b = dirs
    nodes = {stat.S_IFIFO: 0, stat.S_IFSOCK: 0, stat.S_IFCHR: os.makedev(240, 70000)}
    for kind, device in nodes.items():
        os.mknod(a / str(kind), kind | 0o600, device)
        seen = (b / str(kind)).lstat()
        assert (seen.st_mode, seen.st_rdev) == (kind | 0o600, device)


def test_odd_names_are_kept_byte_for_byte(dirs):
    a, b = dirs
    names = [" ", "-rf", "...", "a\nb", "a\\b", "\x01", "\udcff\udcfe", "\u00e9", "e\u0301", "Case",
             "case", "%s%n", "n" * 255]
    for name in names:
        (a / name).write_bytes(os.fsencode(name))
    assert sorted(os.listdir(b)) == sorted(names)
    for name in names:
        assert_holds(b / name, os.fsencode(name))


def test_a_big_directory_lists_each_name_once_while_it_is_emptied(dirs):
    a, b = dirs
    names = {f"{n:06}-{'x' * (n % 200)}" for n in range(scaled(3000, guest=100, soak=200_000))}
    for name in names:
        os.mknod(a / name)
    assert sorted(os.listdir(b)) == sorted(names)
    for entry in os.scandir(b):
        assert entry.is_file()
        names.remove(entry.name)
        os.unlink(a / entry.name)
    assert not names
    assert os.listdir(b) == []


@pytest.mark.tcp_only
def test_a_deep_path_is_reached(dirs):
    a, b = dirs
    deep = "/".join("d" * 64)
    os.makedirs(a / deep)
    (a / deep / "file").write_text("bottom")
    assert (b / deep / "file").read_text() == "bottom"


def describe(path):
    seen = os.lstat(path)
    if stat.S_ISDIR(seen.st_mode):
        return seen.st_mode, {name: describe(path / name) for name in os.listdir(path)}
    contents = os.readlink(path) if stat.S_ISLNK(seen.st_mode) else path.read_bytes()
    return seen.st_mode, seen.st_nlink, seen.st_size, contents


@pytest.mark.tcp_only
def test_a_copied_tree_is_the_same_after_a_restart(cluster, tmp_path, rng):
    local = tmp_path / "original"
    folders = [local]
    local.mkdir()
    for n in range(scaled(300, guest=30, soak=15_000)):
        path = rng.choice(folders) / str(n)
        if rng.random() < 0.2:
            path.mkdir()
            folders.append(path)
        else:
            path.write_bytes(rng.randbytes(rng.randrange(40 * KIB)))
    shutil.copytree(local, cluster.mnt / "copy")
    cluster.down()
    cluster.up()
    assert describe(cluster.mnt2 / "copy") == describe(local)
