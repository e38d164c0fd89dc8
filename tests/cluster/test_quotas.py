"""Limits on users, groups and projects, as administrators and users meet them."""

import contextlib
import itertools
import json
import mmap
import os
import signal
import threading
from errno import EDQUOT, EPERM, EXDEV
from functools import partial

import pytest

from cluster import counting
from quotas import assert_all_adds_up, quota, used
from ring_support import ring_pwrite
from support import (KIB, MIB, fails_with, opened, refusal, rename_with, run, sheen, together,
                     wait_for, write_synced)
from tools_support import report
from users import MEMBER, OWNER, STRANGER, TEAM, as_user

pytestmark = pytest.mark.tcp_only

NEW = os.O_RDWR | os.O_CREAT
AS_OWNER = {"user": OWNER, "group": OWNER, "extra_groups": [TEAM]}
NUMBERS = itertools.count(5000)


@pytest.fixture
def project(views):
    """The number of a new project, which the views are in. Its limits go afterwards."""
    number = next(NUMBERS)
    views[0].chmod(0o777)
    sheen("project", "-p", number, "-s", views[0])
    yield number
    sheen("setquota", "-p", number, "-d", views[0])


@pytest.fixture
def user(views):
    """A new user, whose group has the same number."""
    number = next(NUMBERS)
    views[0].chmod(0o777)
    yield number
    for flag in "-u", "-g":
        sheen("setquota", flag, number, "-d", views[0])


def fill(path, piece=MIB):
    """Writes until EDQUOT, and tells how much was accepted. All of that must be kept."""
    done = 0
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        with fails_with(EDQUOT):
            while done < 500 * MIB:
                done += os.write(fd, bytes(piece))
        os.fsync(fd)
    return done


def fill_with_files(directory):
    made = 0
    with fails_with(EDQUOT):
        directory.mkdir()
        for made in range(1, 5000):
            (directory / f"{made}").touch()
    return made


@pytest.mark.parametrize("shared_file", [False, True])
def test_four_writers_are_stopped_at_the_limit(views, project, tally, shared_file):
    sheen("setquota", "-p", project, "-B", "100M", views[0])

    def write_strides(number):
        done = 0
        with opened(views[number] / "all", NEW) as fd, fails_with(EDQUOT):
            for stride in range(100):
                done += os.pwrite(fd, bytes(MIB), (4 * stride + number) * MIB)
        return done

    accepted = sum(together(*(
        partial(write_strides, number) if shared_file else partial(fill, view / f"{number}")
        for number, view in enumerate(views))))
    tally[f"KiB that a quota of 102400 let into {'one file' if shared_file else 'four'}"] += (
        accepted // KIB)
    assert 90 * MIB <= accepted <= 105 * MIB
    assert used("-p", project, views[3])[0] == accepted


def test_a_limit_on_files_is_exact_in_logs_and_at_the_mds(views, project):
    sheen("setquota", "-p", project, "-I", 600, views[0])
    with counting(views[0]) as risen:
        made = together(*(partial(fill_with_files, view / f"{number}")
                          for number, view in enumerate(views)))
    assert risen["client_logged_changes"] >= made[0] - 1
    assert sum(made) == 599 and used("-p", project, views[1]) == (0, 600)
    for make in os.mkdir, os.mkfifo, partial(os.symlink, "target"):
        with fails_with(EDQUOT):
            make(views[1] / "more")

    # The removal is still in its client's log.
    most = made.index(max(made))
    (views[most] / f"{most}" / "1").unlink()
    (views[most - 1] / "more").mkdir()
    os.link(views[0] / f"{most}" / "2", views[0] / "links-are-free")


def test_a_new_limit_binds_clients_that_hold_leases(dirs, project):
    (dirs[1] / "own").mkdir()
    with opened(dirs[1] / "own" / "file", NEW) as fd:
        os.write(fd, bytes(MIB))
        sheen("setquota", "-p", project, "-B", "1088K", "-I", 3, dirs[0])
        assert os.write(fd, bytes(MIB)) == 64 * KIB
        with fails_with(EDQUOT):
            os.write(fd, b"x")
        with fails_with(EDQUOT):
            (dirs[1] / "own" / "second").touch()
        assert os.pwrite(fd, b"over what is there" * 1000, 100) == 18000

        sheen("setquota", "-p", project, "-B", "1G", dirs[0])
        assert os.write(fd, bytes(MIB)) == MIB
        sheen("setquota", "-p", project, "-B", "1M", dirs[0])
        with fails_with(EDQUOT):
            os.write(fd, b"x")
        os.fsync(fd)


def test_removing_and_truncating_make_room_at_once(dirs, project):
    sheen("setquota", "-p", project, "-B", "4M", dirs[0])
    (dirs[0] / "own").mkdir()
    for turn in range(2):
        assert fill(dirs[0] / "own" / "file") == 4 * MIB
        (dirs[0] / "own" / "file").unlink()
        assert fill(dirs[1] / "file", 100_000) == 4 * MIB
        os.truncate(dirs[1] / "file", 0) if turn else (dirs[0] / "file").unlink()

    with opened(dirs[0] / "hidden", NEW) as fd:
        os.unlink(dirs[0] / "hidden")
        os.write(fd, bytes(3 * MIB))
        assert fill(dirs[1] / "file") == MIB
    assert fill(dirs[1] / "file") == 3 * MIB


def test_every_way_of_writing_is_refused_in_time(dirs, project):
    sheen("setquota", "-p", project, "-B", "2M", dirs[0])
    with opened(dirs[0] / "file", NEW) as fd, opened(dirs[0] / "sparse", NEW) as sparse:
        with fails_with(EDQUOT):
            os.posix_fallocate(fd, 0, 3 * MIB)
        assert os.fstat(fd).st_size == 0
        os.posix_fallocate(fd, 0, 2 * MIB)
        assert ring_pwrite(dirs[0], fd, bytes(2 * MIB), 0) == 2 * MIB
        with fails_with(EDQUOT):
            ring_pwrite(dirs[0], fd, bytes(MIB), 2 * MIB)
        with fails_with(EDQUOT):
            os.copy_file_range(fd, sparse, MIB, 0, 0)
        os.ftruncate(sparse, 100 * MIB)
        with fails_with(EDQUOT):
            os.pwrite(sparse, b"x", MIB)
    with opened(dirs[1] / "file", os.O_RDWR) as fd, mmap.mmap(fd, MIB) as pages:
        pages[:5] = b"fits!"
        pages.flush()
    assert (dirs[0] / "file").read_bytes()[:5] == b"fits!"
    with contextlib.suppress(OSError), opened(dirs[1] / "sparse", os.O_RDWR) as fd:
        with mmap.mmap(fd, MIB) as pages:
            pages[:5] = b"fails"
            with fails_with(EDQUOT):
                pages.flush()
    assert used("-p", project, dirs[0]) == (2 * MIB, 3)


def test_at_the_limit_a_sparse_file_keeps_all_but_what_goes_into_its_holes(dirs, project):
    with opened(dirs[0] / "sparse", NEW) as fd:
        for at in (0, 12 * KIB):
            os.pwrite(fd, b"." * 8 * KIB, at)
    sheen("setquota", "-p", project, "-B", "16K", dirs[0])
    with contextlib.suppress(OSError), opened(dirs[1] / "sparse", os.O_RDWR) as fd:
        assert os.pwrite(fd, b"w" * 12 * KIB, 0) == 8 * KIB
        with mmap.mmap(fd, 0) as pages:
            pages[4 * KIB:] = b"m" * 16 * KIB
            with fails_with(EDQUOT):
                pages.flush()
    assert (dirs[0] / "sparse").read_bytes() == b"".join(
        page * 4 * KIB for page in (b"w", b"m", b"\0", b"m", b"m"))


def test_the_padding_of_a_coded_row_is_paid_for_when_the_file_takes_it_in(dirs, project):
    sheen("setstripe", "--ec", "3+1", "-S", "64K", dirs[0] / "file")
    write_synced(dirs[0] / "file", bytes(130 * KIB))
    sheen("setquota", "-p", project, "-B", "140K", dirs[0])
    with opened(dirs[0] / "file", os.O_RDWR) as fd:
        for grow in (lambda: os.ftruncate(fd, 192 * KIB), lambda: os.pwrite(fd, b"x", 191 * KIB)):
            with fails_with(EDQUOT):
                grow()
    assert used("-p", project, dirs[0])[0] == 132 * KIB


def test_users_and_groups_are_bound_but_root_is_not(dirs, user):
    sheen("setquota", "-u", user, "-B", "2M", "-I", 2, dirs[0])
    with as_user(user):
        assert fill(dirs[0] / "file") == 2 * MIB
        (dirs[1] / "second").touch()
        with fails_with(EDQUOT):
            (dirs[0] / "third").touch()
    with (dirs[0] / "file").open("ab") as file:
        file.write(bytes(MIB))
    write_synced(dirs[0] / "gift", bytes(MIB))
    os.chown(dirs[1] / "gift", user, 0)
    assert used("-u", user, dirs[0]) == (4 * MIB, 3)
    assert used("-g", user, dirs[0]) == (3 * MIB, 2)

    sheen("setquota", "-g", user, "-B", "4M", dirs[0])
    with as_user(STRANGER, user):
        (dirs[0] / "own").mkdir()
        for name, size in ("small", MIB), ("large", 8 * KIB):
            (dirs[0] / "own" / name).write_bytes(bytes(size))
        os.chown(dirs[0] / "own" / "small", -1, user)
        with fails_with(EDQUOT):
            os.chown(dirs[0] / "own" / "large", -1, user)
    (dirs[0] / "team").mkdir()
    os.chown(dirs[0] / "team", STRANGER, user)
    (dirs[0] / "team").chmod(0o2777)
    with as_user(STRANGER):
        assert fill(dirs[1] / "team" / "file") == 0


def test_a_soft_limit_binds_once_its_grace_time_is_over(dirs, user):
    sheen("setquota", "-t", "-u", "-b", 1, "-i", "1d2h", dirs[0])
    try:
        assert sheen("quota", "-t", "-u", dirs[0]) == (
            "Block grace time: 1s; Inode grace time: 1d2h\n")
        sheen("setquota", "-u", user, "-b", "1M", "-i", 1, dirs[0])
        with as_user(user):
            (dirs[0] / "other").touch()
            fd = os.open(dirs[0] / "file", NEW)
        with open(fd, "wb", buffering=0):
            os.write(fd, bytes(2 * MIB))
            assert 0 <= quota("-u", user, dirs[1])["bytes"]["grace_left"] <= 1
            wait_for(lambda: quota("-u", user, dirs[1])["bytes"]["grace_left"] == 0, "the end")
            with fails_with(EDQUOT):
                os.write(fd, b"x")
            row = sheen("quota", "-q", "-u", user, dirs[0]).split()
            assert row[1:8] == ["2048*", "1024", "0", "expired", "2*", "1", "0"]
            assert row[8].startswith(("1d1h59m", "1d2h"))

            os.ftruncate(fd, MIB)
            assert quota("-u", user, dirs[1])["bytes"]["grace_left"] is None
            assert os.pwrite(fd, bytes(MIB), MIB) == MIB
    finally:
        sheen("setquota", "-t", "-u", "-b", "1w", "-i", "1w", dirs[0])


def test_projects_are_inherited_and_cannot_be_left(views, project):
    top, outside = views[0], views[0] / "outside"
    for name in "inside", "outside", "outside/dir":
        (top / name).mkdir()
        (top / name).chmod(0o777)
    (outside / "dir" / "old").write_bytes(bytes(8 * KIB))
    (outside / "link").symlink_to(top)
    sheen("project", "-C", "-r", outside)
    assert sheen("project", top).split() in (
        [f"{project}", "P", f"{top}/inside", "0", "-", f"{outside}"],
        ["0", "-", f"{outside}", f"{project}", "P", f"{top}/inside"])
    strays = run("sheen", "project", "-c", "-r", top, check=False)
    assert strays.returncode == 1 and f"{outside}/link - project identifier" in strays.stdout

    for view in views[:2]:
        with as_user(OWNER):
            (view / "inside" / "mine").write_bytes(bytes(KIB))
            (view / "outside" / "mine").write_bytes(bytes(KIB))
            for move in os.rename, os.link:
                with fails_with(EXDEV):
                    move(view / "outside" / "mine", view / "inside" / "new")
            with fails_with(EXDEV):
                rename_with("EXCHANGE", view / "inside" / "mine", view / "outside" / "mine")
            with fails_with(EPERM):
                os.setxattr(view / "inside" / "mine", "system.sheen.project", b"")
    assert "only root" in refusal("sheen", "project", "-C", top / "inside/mine", **AS_OWNER)
    os.rename(top / "inside" / "mine", outside / "moved")
    run("mv", outside / "mine", top / "inside" / "copied")
    assert used("-p", project, views[2]) == (8 * KIB, 4)

    sheen("setquota", "-p", project, "-B", "12K", top)
    assert "has no room" in refusal("sheen", "project", "-p", project, outside / "dir" / "old")
    sheen("setquota", "-p", project, "-B", "16K", top)
    sheen("project", "-p", project, "-r", outside)
    assert sheen("project", "-c", "-r", views[3]) == ""
    assert used("-p", project, views[2]) == (16 * KIB, 8)


def test_a_log_keeps_projects_apart_too(dirs, project):
    (dirs[0] / "plain").mkdir()
    sheen("project", "-C", dirs[0] / "plain")
    for name in "plain/own", "own":
        (dirs[0] / name).mkdir()
        (dirs[0] / name / "file").touch()
    with counting(dirs[0]) as risen, fails_with(EXDEV):
        os.rename(dirs[0] / "plain/own/file", dirs[0] / "own/new")
    assert not risen["client_logged_changes"]
    assert os.listdir(dirs[1] / "own") == ["file"]


def test_df_shows_the_limit_of_a_project(dirs, project, shared_cluster):
    sheen("setquota", "-p", project, "-B", "10M", "-I", 100, dirs[0])
    write_synced(dirs[0] / "file", bytes(MIB))
    space = os.statvfs(dirs[1])
    assert [space.f_frsize * blocks for blocks in (space.f_blocks, space.f_bavail)] == [
        10 * MIB, 9 * MIB]
    assert (space.f_files, space.f_ffree) == (100, 98)
    assert report("df", dirs[1])[0]["summary"]["total_bytes"] == 10 * MIB
    assert os.statvfs(shared_cluster.mnt).f_blocks > space.f_blocks


def test_users_see_their_own_and_set_nothing(dirs, project, shared_cluster):
    own = report("quota", dirs[0], **AS_OWNER)["quotas"]
    assert [(each["kind"], each["id"]) for each in own] == [
        ("user", OWNER), ("group", OWNER), ("group", TEAM), ("project", project)]
    for words in ("-u", MEMBER), ("-g", MEMBER), ("-p", project + 1), ("-a", "-u"), ("-u", 0):
        assert "only root" in refusal("sheen", "quota", *words, dirs[0], **AS_OWNER)
    assert "only root" in refusal("sheen", "setquota", "-u", OWNER, "-B", 0, dirs[0], **AS_OWNER)

    for words in (["-u", 0, "-B", "1M"], ["-u", "no such user", "-B", "1M"], ["-B", "1M"],
                  ["-u", OWNER], ["-u", OWNER, "-B", "-1"], ["-u", 1, "-g", 1, "-I", 1],
                  ["-t", "-u", "-b", "1d1w"], ["-t", "-u", "-b", 0], ["-u", 1, "-d", "-B", 1]):
        refusal("sheen", "setquota", *words, dirs[0], status=2)
    assert "above the hard limit" in refusal("sheen", "setquota", "-p", project, "-b", "2M", "-B",
                                             "1M", dirs[0])
    assert "not on a Sheen mount" in refusal("sheen", "quota", "/")

    sheen("setquota", "-p", project, "-b", "1M", "-B", "2M", dirs[0])
    sheen("setquota", "-p", project, "-I", 9, *shared_cluster.admin_flags())
    events = [json.loads(line) for line in sheen("audit", "--json", dirs[0]).splitlines()[-3:]]
    assert [(event["action"], event["detail"]) for event in events] == [
        ("project", f"-p {project} -s"), ("setquota", f"-p {project} -b 1M -B 2M -i 0 -I 0"),
        ("setquota", f"-p {project} -b 1M -B 2M -i 0 -I 9")]


def test_limits_hold_through_restarts_and_evictions(make_cluster):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "1s"})
    cluster.mnt.chmod(0o777)
    sheen("setquota", "-U", "-B", "8M", cluster.mnt)
    sheen("setquota", "-u", MEMBER, "-B", "9M", cluster.mnt)

    def is_refused_though_the_ost_is_late(size):
        """What the first client has accepted cannot be committed for a second."""
        timer = threading.Timer(1, os.kill, (cluster.running["oss0"], signal.SIGCONT))
        timer.start()
        with as_user(OWNER), opened(cluster.mnt2 / "other", NEW) as fd, fails_with(EDQUOT):
            os.posix_fallocate(fd, 0, size)
        timer.join()

    def write_while_the_ost_is_stopped(name):
        os.kill(cluster.running["oss0"], signal.SIGSTOP)
        with as_user(OWNER):
            (cluster.mnt / name).write_bytes(bytes(MIB))

    with as_user(OWNER):
        write_synced(cluster.mnt / "first", bytes(4 * MIB))
    write_while_the_ost_is_stopped("second")
    is_refused_though_the_ost_is_late(4 * MIB)
    # The restarted MDS knows nothing of what was spent.
    write_while_the_ost_is_stopped("unknown")
    cluster.kill("mds")
    cluster.start("mds")
    is_refused_though_the_ost_is_late(3 * MIB)

    # A client that dies takes its allowance with it.
    with as_user(MEMBER):
        write_synced(cluster.mnt2 / "third", bytes(MIB))
    cluster.kill("client2")
    with as_user(MEMBER):
        assert fill(cluster.mnt / "fourth") == 8 * MIB
    assert "evicting client" in cluster.log("mds")
    cluster.start("client2")

    assert quota("-u", OWNER, cluster.mnt2)["default"]
    sheen("setquota", "-u", MEMBER, "-d", cluster.mnt)
    assert quota("-u", MEMBER, cluster.mnt2)["bytes"]["hard"] == 8 * MIB
    assert_all_adds_up(cluster.mnt2)
