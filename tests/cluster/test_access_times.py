"""Access times follow the rule of relatime, and reach the MDS in the background."""

import os
import time

import pytest
from support import opened, run, wait_for

DAY = 24 * 3600 * 10**9


def fetched_afresh(path):
    """Only a change makes a client that has the attributes fetch them again."""
    os.lchown(path, -1, os.getgid())
    return path.lstat().st_atime_ns


@pytest.mark.parametrize("make, read", [
    (lambda path: path.write_bytes(b"data"), lambda path: path.read_bytes()),
    (os.mkdir, os.listdir),
    (lambda path: path.symlink_to("target"), os.readlink),
], ids=["file", "directory", "symlink"])
def test_the_first_read_after_a_change_sets_it_and_the_second_does_not(dirs, make, read):
    here, there = (each / "name" for each in dirs)
    make(there)
    before = time.time_ns()
    read(here)
    first = here.lstat().st_atime_ns
    assert before <= first <= time.time_ns()
    read(here)
    assert here.lstat().st_atime_ns == first
    wait_for(lambda: fetched_afresh(there) == first, "the time to be reported")


def test_a_read_from_the_kernels_pages_counts_and_an_open_does_not(dirs):
    file = dirs[0] / "file"
    file.write_bytes(b"data")
    file.read_bytes()
    old = time.time_ns() - 2 * DAY
    os.utime(file, ns=(old, old - DAY))
    with opened(file, os.O_RDONLY) as fd:
        assert file.stat().st_atime_ns == old
        assert os.read(fd, 4) == b"data"
    assert file.stat().st_atime_ns > old + DAY


@pytest.mark.tcp_only
def test_a_late_report_does_not_undo_a_time_that_was_set(dirs):
    for name in ("set", "read"):
        (dirs[1] / name).write_bytes(b"data")
        (dirs[0] / name).read_bytes()
    os.utime(dirs[1] / "set", ns=(5, 7))
    read_at = (dirs[0] / "read").stat().st_atime_ns
    wait_for(lambda: fetched_afresh(dirs[1] / "read") == read_at, "the reports")
    assert [fetched_afresh(each / "set") for each in dirs] == [5, 5]


@pytest.mark.tcp_only
@pytest.mark.parametrize("option", ["noatime", "ro"])
def test_some_mounts_leave_it_alone(make_cluster, tmp_path, option):
    cluster = make_cluster(osts=1, clients=1)
    (cluster.mnt / "file").write_bytes(b"data")
    os.utime(cluster.mnt / "file", ns=(5, 7))
    spare = tmp_path / "spare"
    spare.mkdir()
    run("mount.sheen", cluster.source(), spare, "-o", f"{option},key={cluster.key}")
    assert (spare / "file").read_bytes() == b"data"
    assert (spare / "file").stat().st_atime_ns == 5
    run("umount", spare)
