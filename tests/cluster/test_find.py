"""sheen find: the MDS searches a tree, with the rights of the user who asks."""

import fcntl
import os
import shutil
import struct
import time
from errno import EINVAL, ENOTTY

import pytest

from support import KIB, MIB, fails_with, opened, refusal, run, scaled, sheen, wait_for
from support import write_random
from tools_support import mds_nid, report
from users import ACCESS, MEMBER, OWNER, STRANGER, TEAM, acl, make_file

pytestmark = pytest.mark.tcp_only

MESSAGE_SIZE = 16380
IOCTL_FIND = 3 << 30 | MESSAGE_SIZE << 16 | 0xE5 << 8 | 1


def found(top, *tests, program=("sheen", "find"), **options):
    """The paths below `top`, sorted; "" is `top` itself."""
    paths = run(*program, top, *tests, "-print0", check=False, **options).stdout.split("\0")
    return sorted(path.removeprefix(str(top)).lstrip("/") for path in paths[:-1])


def walked(top, *tests, **options):
    return found(top, *tests, program=["find"], **options)


def ask(directory, query, size=None):
    """The packed reply to a packed FindQuery."""
    message = bytearray(struct.pack("I", size or len(query)) + query).ljust(MESSAGE_SIZE, b"\0")
    with opened(directory, os.O_RDONLY) as fd:
        fcntl.ioctl(fd, IOCTL_FIND, message)
    return bytes(message[4:4 + struct.unpack_from("I", message)[0]])


def test_it_agrees_with_a_walk(dirs):
    here, there = dirs
    (here / "sub/empty").mkdir(parents=True)
    for name, size, days in ("a.txt", 0, 0), ("sub/b.txt", 100, 1.5), ("sub/c.bin", 5000, 3.5):
        (here / name).write_bytes(bytes(size))
        os.utime(here / name, (time.time() - days * 86400,) * 2)
    os.chown(here / "sub/b.txt", OWNER, TEAM)
    os.link(here / "a.txt", here / "sub/again")
    os.mkfifo(here / "pipe")
    (here / "link").symlink_to("sub")

    for tests in (
        "", "-name *.txt", "! -name *.txt", f"-name {here.name}", "-type d", "-type l", "-type p",
        f"-uid {OWNER}", f"! -gid {TEAM}", "-user root -type f", "-mtime 1", "-mtime +1",
        "-mtime -1", "-atime +0", "-ctime -1", "-type f -links +1", "-maxdepth 0", "-maxdepth 1",
        "-mindepth 2",
    ):
        assert found(there, *tests.split()) == walked(there, *tests.split()) != [], tests
    assert found(there, "-t", "f", "--size", "+100") == ["sub/c.bin"]
    assert found(there, "--size=100") == ["sub/b.txt"]
    assert found(there, "--type", "f", "-s", "-4K", "--mtime", "+12h") == ["sub/b.txt"]
    assert sheen("find", "sub/", ".", "-n", "b.*", cwd=there) == "sub/b.txt\n./sub/b.txt\n"


def test_it_sees_what_another_node_has_yet_to_send(dirs):
    for round in range(20):
        (dirs[0] / str(round)).mkdir()
        with opened(dirs[0] / f"{round}/file", os.O_CREAT | os.O_WRONLY) as fd:
            os.write(fd, bytes(1000 + round))
            assert found(dirs[round % 2], "-type", "f", "-size", 1000 + round) == [f"{round}/file"]


def test_a_wide_tree_comes_in_pages_with_each_name_once(make_cluster, rng):
    top = make_cluster(osts=1, clients=1).mnt / "top"
    top.mkdir()
    directories, names = [("", os.open(top, os.O_RDONLY))], [""]
    for number in range(scaled(4500, guest=0, soak=200_000)):
        (path, fd), name = rng.choice(directories[:1] * 20 + directories), f"{number:x<40}"
        names.append(path + name)
        if number % 500 > 4 or len(directories) > 500:
            os.mknod(name, dir_fd=fd)
        else:
            os.mkdir(name, dir_fd=fd)
            directories.append((f"{path}{name}/", os.open(name, os.O_RDONLY, dir_fd=fd)))
    for _, fd in directories:
        os.close(fd)
    assert found(top) == sorted(names)
    assert found(top, "-name", "4499x*") == [names[4500]]


def test_a_tree_may_be_deeper_than_one_query_goes(make_cluster):
    mount = make_cluster(osts=1, clients=1).mnt
    for name, levels in ("d", 150), ("n" * 255, 40):
        fd, paths = os.open(mount, os.O_RDONLY), []
        for level in range(levels):
            os.mkdir(name, dir_fd=fd)
            fd, outer = os.open(name, os.O_RDONLY, dir_fd=fd), fd
            os.close(outer)
            os.mknod("file", dir_fd=fd)
            paths += ["/".join([name] * level), "/".join([name] * level + ["file"])]
        os.close(fd)
        assert found(mount / name) == sorted(paths)
        assert found(mount / name, "-mindepth", levels // 2, "-maxdepth", levels - 3) == sorted(
            path for path in paths if levels // 2 <= path.count("/") + 1 <= levels - 3
        )


def test_a_user_sees_only_what_a_walk_would_reach(dirs, tmp_path):
    modes = {"open": 0o755, "own": 0o700, "team": 0o750, "unlisted": 0o711, "unsearched": 0o744,
             "let_in": 0o700, "shut_out": 0o755, "not_team": 0o705}
    for name, mode in modes.items():
        (dirs[0] / name / "inner").mkdir(parents=True)
        make_file(dirs[0] / name / "inner/file", 0o600)
        os.chown(dirs[0] / name, OWNER, TEAM)
        (dirs[0] / name).chmod(mode)
    os.setxattr(dirs[0] / "let_in", ACCESS, acl(f"u::7 u:{STRANGER}:5 g::0 m::5 o::0"))
    os.setxattr(dirs[0] / "shut_out", ACCESS, acl(f"u::7 u:{STRANGER}:0 g::5 m::5 o::5"))
    program = shutil.copy(shutil.which("sheen"), tmp_path), "find"

    for uid, groups, reached in (
        (0, [], modes),
        (OWNER, [], modes),
        (MEMBER, [TEAM], ["open", "team", "shut_out"]),
        (STRANGER, [], ["open", "let_in", "not_team"]),
    ):
        user = {"user": uid, "group": uid, "extra_groups": groups}
        files = found(dirs[1], "-type", "f", program=program, **user)
        assert files == sorted(f"{name}/inner/file" for name in reached)
        assert files == walked(dirs[1], "-type", "f", **user)

    result = run(*program, dirs[1], **user)
    assert f"not searching {dirs[1]}/own: Permission denied" in result.stderr
    assert "Permission denied" in refusal(*program, dirs[1] / "own", **user)
    powerless = "setpriv", "--bounding-set=-dac_override,-dac_read_search", *program
    assert "own/inner" not in found(dirs[1], program=powerless)


def test_a_mount_of_a_subdirectory_shows_nothing_outside(shared_cluster, dirs, tmp_path):
    (dirs[0] / "inside").mkdir()
    (dirs[0] / "inside/file").touch()
    os.link(dirs[0] / "inside/file", dirs[0] / "outside")
    mount = tmp_path / "part"
    mount.mkdir()
    run("mount.sheen", f"{shared_cluster.source()}/{dirs[0].name}/inside", mount,
        "-o", f"key={shared_cluster.key}")
    assert found(mount) == ["", "file"]
    run("umount.sheen", mount)


def test_root_is_nobody_through_a_key_that_squashes_it(shared_cluster, dirs, tmp_path):
    for name, mode in ("open", 0o755), ("roots", 0o770):
        (dirs[0] / name).mkdir(mode)
        (dirs[0] / name / "file").touch()
    sheen("key", "add", shared_cluster.mnt, tmp_path / "key", "--root-squash", "--read-only")
    mount = tmp_path / "squashed"
    mount.mkdir()
    run("mount.sheen", shared_cluster.source(), mount, "-o", f"key={tmp_path}/key")
    assert found(mount / dirs[0].name, extra_groups=[0]) == ["", "open", "open/file", "roots"]
    run("umount.sheen", mount)


def test_layouts_are_searched(dirs, rng):
    here, there = dirs
    sheen("setstripe", "-o", "1", here / "one")
    sheen("setstripe", "-o", "2,3", "-S", "128K", here / "two")
    for name, size in ("short", KIB), ("grown", 2 * MIB):
        sheen("setstripe", "-E", "1M", "-o", "0", "-E", "-1", "-c", "4", here / name)
        write_random(here / name, size, rng)

    assert found(there, "--ost", 1) == ["grown", "one"]
    assert found(there, "--ost", "3,1") == ["grown", "one", "two"]
    assert found(there, "--ost", 3, "-O", "any-OST0001_UUID") == ["grown", "one", "two"]
    assert found(there, "!", "--ost", 1) == ["short", "two"]
    assert found(there, "--stripe-count", 1) == ["one", "short"]
    assert found(there, "--stripe-count", "+2") == ["grown"]
    assert found(there, "--stripe-size", "128K") == ["two"]
    assert found(there, "--pool", "flash") == []
    assert found(there, "!", "--pool", "flash") == ["grown", "one", "short", "two"]
    assert "lacks" in refusal("sheen", "find", there, "--ost", 9)


def test_the_files_of_a_lost_target_are_listed_before_and_after_it_is_replaced(make_cluster, rng):
    cluster = make_cluster(osts=2, clients=1)
    for index in 0, 1:
        sheen("setstripe", "-i", index, "-c", 1, cluster.mnt / f"on{index}")
        write_random(cluster.mnt / f"on{index}", KIB, rng)
    cluster.stop("oss1")
    assert found(cluster.mnt, "--ost", 1) == ["on1"]
    assert found(cluster.mnt, "--lost") == []

    mds = f"--mgsnode={mds_nid(cluster.dir)}", f"--key={cluster.key}"
    wait_for(lambda: report("status", *mds, check=False)["osts"][1]["state"] != "up",
             "the MDS to miss the target")
    fsname = cluster.source().rpartition("/")[2]
    run("mkfs.sheen", "--ost", f"--fsname={fsname}", "--index=1", "--replace", "--reformat",
        *mds, cluster.dir / "ost1")
    cluster.start("oss1")
    wait_for(lambda: found(cluster.mnt, "--lost") == ["on1"], "the new target to join")
    sheen("setstripe", "-i", 1, "-c", 1, cluster.mnt / "new")
    assert found(cluster.mnt, "--ost", 1) == ["new", "on1"]


def test_odd_names_are_printed_safely(dirs):
    name = b"a\nb\x1b[2J\xff"
    make_file(dirs[0] / os.fsdecode(name), 0o640)
    safe = f"{dirs[1]}/a\\nb\\x1b[2J\\xff"
    status = (dirs[1] / os.fsdecode(name)).stat()

    assert sheen("find", dirs[1], "-type", "f") == safe + "\n"
    assert found(dirs[1], "-type", "f") == [name.decode(errors="replace")]
    assert report("find", dirs[1], "-type", "f") == [
        {"path": safe, "type": "file", "inode": status.st_ino, "mode": 0o640, "uid": OWNER,
         "gid": TEAM, "size": 4, "mtime": int(status.st_mtime)}
    ]
    assert report("find", dirs[1], "-type", "s") == []


def test_wrong_usage_and_wrong_places_are_refused(dirs, tmp_path):
    for words in "--type x", "--size big", "--ost 1,", "--mtime 1x", "!", "! -0", "--user no:one":
        refusal("sheen", "find", dirs[0], *words.split(), status=2)
    refusal("sheen", "find", status=2)
    assert "not on a Sheen mount" in refusal("sheen", "find", tmp_path)
    assert "missing" in refusal("sheen", "find", dirs[0] / "missing")


def test_a_malformed_query_is_refused_and_a_stale_position_is_passed_over(dirs):
    (dirs[0] / "file").touch()
    down_to_9 = b"\x18\x09"
    with fails_with(EINVAL):
        ask(dirs[0], b"\xff" * 10)
    with fails_with(EINVAL):
        ask(dirs[0], down_to_9, size=MESSAGE_SIZE)
    with fails_with(EINVAL):
        ask(dirs[0], b"\x0a\x02\x08\x63")  # a test of field 99
    with fails_with(ENOTTY):
        ask(dirs[0] / "file", down_to_9)
    assert b"file" in ask(dirs[0], down_to_9 + (b"\x29" + struct.pack("<Q", 3)) * 500)
    assert ask(dirs[0], down_to_9 + b"\x29" + b"\xff" * 8) == b""
