"""What one client has done, the next call on another sees."""

import contextlib
import errno
import fcntl
import mmap
import os
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from cluster import mount_counters
from support import (KIB, MIB, PATIENCE, assert_holds, assert_same, fails_with, opened,
                     rename_with, scaled, sheen, together, wait_for)

ROUNDS = scaled(300, guest=20, soak=10000)


def test_a_write_shows_even_if_size_and_time_stay_the_same(dirs):
    first, second = (each / "file" for each in dirs)
    first.write_bytes(bytes(8))
    with opened(first, os.O_WRONLY) as writer, opened(second, os.O_RDONLY) as reader:
        with mmap.mmap(reader, 8, prot=mmap.PROT_READ) as mapped:
            for n in range(ROUNDS // 4):
                os.pwrite(writer, b"%8d" % n, 0)
                os.utime(writer, (1, 1))
                assert mapped[:] == b"%8d" % n


def test_size_and_mode_show_at_once(dirs):
    first, second = (each / "file" for each in dirs)
    with opened(first, os.O_WRONLY | os.O_CREAT) as writer, opened(second, os.O_RDONLY) as reader:
        for n in range(1, ROUNDS):
            os.pwrite(writer, b"x", 3 * n)
            assert os.fstat(reader).st_size == 3 * n + 1
            os.ftruncate(writer, n)
            assert os.fstat(reader).st_size == n
            os.fchmod(writer, 0o600 | n % 64)
            assert os.fstat(reader).st_mode & 0o777 == 0o600 | n % 64


def test_leased_attributes_cost_no_call_and_are_taken_back(dirs):
    first, second = (each / "file" for each in dirs)
    first.write_bytes(b"finished")

    def stat_is_free():
        before = mount_counters(dirs[1].parent)["client_mds_calls"]
        assert os.fstat(reader).st_size == 8
        return mount_counters(dirs[1].parent)["client_mds_calls"] == before

    with opened(second, os.O_RDONLY) as reader:
        wait_for(stat_is_free, "a lease on the attributes")
        first.chmod(0o600)
        assert os.fstat(reader).st_mode & 0o777 == 0o600


@pytest.mark.parametrize("block", [1000, 4 * KIB, 300 * KIB])
@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR], ids=["direct", "paged"])
def test_two_clients_interleave_blocks_of_one_file(dirs, rng, block, flags):
    sheen("setstripe", "-c", "3", "-S", "64K", dirs[0] / "file")
    data = rng.randbytes(block * scaled(200, guest=16))
    # An empty file would be opened around the kernel's pages in any case.
    (dirs[0] / "file").write_bytes(b"?")

    def write(turn):
        with opened(dirs[turn] / "file", flags) as fd:
            for at in range(turn * block, len(data), 2 * block):
                assert os.pwrite(fd, data[at:at + block], at) == block

    together(lambda: write(0), lambda: write(1))
    for each in dirs:
        assert_holds(each / "file", data)


def test_readers_and_writers_of_the_same_pages_neither_hang_nor_go_back(dirs, seed):
    """Each client counts up in slots of its own, which share pages with the other's."""
    slots, size = 64, 500
    (dirs[0] / "file").write_bytes((b"%500d" % 0) * slots)
    finished = [0] * slots
    writing = threading.Semaphore(0)

    def write(turn):
        rng = random.Random(seed + turn)
        try:
            with opened(dirs[turn] / "file", os.O_RDWR) as fd:
                for n in range(1, ROUNDS):
                    slot = rng.randrange(turn, slots, 2)
                    os.pwrite(fd, b"%500d" % n, slot * size)
                    finished[slot] = n
        finally:
            writing.release()

    def read(turn):
        with opened(dirs[turn] / "file", os.O_RDONLY) as fd:
            while not writing.acquire(blocking=False):
                before = list(finished)
                data = os.pread(fd, slots * size, 0)
                for slot, least in enumerate(before):
                    # A read may overlap the next write of the slot, as on a local file system.
                    text = data[slot * size:(slot + 1) * size]
                    assert text == b"%500d" % least or finished_later(slot, least), (slot, text)

    def finished_later(slot, least):
        return wait_for(lambda: finished[slot] > least, f"slot {slot} to pass {least}", 20)

    together(lambda: write(0), lambda: write(1), lambda: read(0), lambda: read(1))
    for each in dirs:
        assert_holds(each / "file", b"".join(b"%500d" % n for n in finished))


def test_two_clients_that_create_one_name_get_one_file(dirs):
    def create(turn):
        for n in range(ROUNDS // 2):
            with opened(dirs[turn] / str(n), os.O_WRONLY | os.O_CREAT) as fd:
                os.pwrite(fd, b"ab"[turn:turn + 1], turn)

    together(lambda: create(0), lambda: create(1))
    for n in range(ROUNDS // 2):
        assert_holds(dirs[0] / str(n), b"ab")


def test_of_four_clients_that_create_one_name_exclusively_one_succeeds(views):
    rounds = scaled(100, guest=6, soak=10_000)
    start = threading.Barrier(len(views), timeout=PATIENCE)

    def create(view):
        won = []
        for n in range(rounds):
            # Every other round, each has just seen that the name is absent.
            assert n % 2 or not (view / str(n)).exists()
            start.wait()
            with contextlib.suppress(FileExistsError), open(view / str(n), "xb") as file:
                file.write(bytes(view))
                won.append(n)
        return won

    winnings = together(*(partial(create, view) for view in views))
    assert sorted(sum(winnings, [])) == list(range(rounds))
    for view, won in zip(views, winnings):
        for n in won:
            assert_holds(views[0] / str(n), bytes(view))


def test_stores_to_a_mapping_show_after_msync_and_survive_a_recall(dirs):
    first, second = (each / "file" for each in dirs)
    first.write_bytes(bytes(MIB))
    with opened(first, os.O_RDWR) as own, opened(second, os.O_RDWR) as other:
        with mmap.mmap(own, MIB) as mapped:
            for n in range(ROUNDS // 10):
                mapped[:8] = b"%8d" % n
                mapped.flush()
                assert os.pread(other, 8, 0) == b"%8d" % n
                mapped[64 * KIB:64 * KIB + 8] = b"%8d" % n
                os.pwrite(other, b"%8d" % n, 32 * KIB)
                assert mapped[32 * KIB:32 * KIB + 8] == b"%8d" % n
                assert mapped[64 * KIB:64 * KIB + 8] == b"%8d" % n


def test_a_new_file_can_be_written_and_mapped_through_one_descriptor(dirs):
    with opened(dirs[0] / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, bytes(8 * KIB))
        with mmap.mmap(fd, 8 * KIB) as mapped:
            mapped[:6] = b"stored"
            assert os.pread(fd, 6, 0) == b"stored"
            os.pwrite(fd, b"written", 6)
            assert mapped[:13] == b"storedwritten"
            with opened(dirs[1] / "file", os.O_WRONLY) as other:
                os.pwrite(other, b"remote", 13)
            assert mapped[:19] == b"storedwrittenremote"


def test_appending_can_be_turned_on_after_the_open(dirs):
    (dirs[0] / "log").write_bytes(b"0")
    with opened(dirs[0] / "log", os.O_RDWR) as late:
        with opened(dirs[1] / "log", os.O_WRONLY | os.O_APPEND) as other:
            fcntl.fcntl(late, fcntl.F_SETFL, os.O_APPEND)
            for n in range(1, ROUNDS):
                for fd, text in ((late, b"aaa"), (other, b"bbb"), (late, b"ccc")):
                    os.write(fd, text)
                assert_same(os.pread(late, MIB, 0), b"0" + b"aaabbbccc" * n)
    assert_holds(dirs[1] / "log", b"0" + b"aaabbbccc" * (ROUNDS - 1))


def test_a_direct_descriptor_can_be_mapped_where_the_kernel_allows(dirs):
    (dirs[0] / "file").write_bytes(b"x" * 4 * KIB)
    kernel = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
    with opened(dirs[0] / "file", os.O_RDWR | os.O_DIRECT) as fd:
        if kernel >= (6, 6):
            assert mmap.mmap(fd, 4 * KIB)[:1] == b"x"
        else:
            with fails_with(errno.ENODEV):
                mmap.mmap(fd, 4 * KIB)


@pytest.mark.tcp_only
def test_a_file_that_is_removed_before_its_maker_hears_of_it_is_made_once(make_cluster):
    """If the maker could not open it, its kernel would start over."""
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_after_create=delay:1500ms")
    with ThreadPoolExecutor() as pool:
        made = pool.submit(os.open, cluster.mnt / "file", os.O_RDWR | os.O_CREAT | os.O_EXCL)
        wait_for((cluster.mnt2 / "file").exists, "the file")
        (cluster.mnt2 / "file").unlink()
    with open(made.result(), "r+b", buffering=0) as file:
        assert os.listdir(cluster.mnt2) == []
        assert file.write(b"bytes") == 5 and os.pread(file.fileno(), 9, 0) == b"bytes"
        assert os.fstat(file.fileno()).st_nlink == 0


@pytest.mark.tcp_only
@pytest.mark.parametrize("named_by", ["mkdir", "lookup", "rename"])
@pytest.mark.parametrize("removal", ["rmdir", "rename"])
def test_a_directory_that_moves_away_from_its_removal_stays_usable(make_cluster, removal, named_by):
    """The kernel would take the directory that it had looked up for the one that is gone."""
    cluster = make_cluster(osts=1)
    skipped = int(named_by == "rename")
    cluster.restart("client1", faults=f"client_before_removal=delay:2s@{skipped}x1")
    here, there = cluster.mounts
    (there / "other").mkdir()
    (there / "third").mkdir()
    if named_by == "rename":
        (there / "old").mkdir()
        (here / "old").rename(here / "doomed")
    else:
        ((here if named_by == "mkdir" else there) / "doomed").mkdir()
    remove = os.rmdir if removal == "rmdir" else (here / "third").rename
    with opened(here / "doomed", os.O_RDONLY) as fd:
        with ThreadPoolExecutor() as pool:
            removed = pool.submit(remove, here / "doomed")
            wait_for(lambda: "client_before_removal" in cluster.log("client1"), "it to begin")
            rename_with("EXCHANGE", there / "other", there / "doomed")
        removed.result()
        assert (here / "other").stat().st_ino == os.fstat(fd).st_ino
        os.mknod(here / "other/by-path")
        os.mknod("by-descriptor", dir_fd=fd)
        assert sorted(os.listdir(fd)) == ["by-descriptor", "by-path"]
    assert sorted(os.listdir(there)) == (["other", "third"] if removal == "rmdir"
                                         else ["doomed", "other"])


@pytest.mark.tcp_only
def test_a_late_stat_does_not_hide_what_was_written_after_a_truncation(make_cluster):
    """The kernel takes the first of two answers, here the one with the truncated size."""
    cluster = make_cluster()
    cluster.restart("client2", faults="client_before_attributes=delay:10ms")
    (cluster.mnt / "file").touch()
    # One that is opened empty is read around the kernel's pages, and its size.
    os.truncate(cluster.mnt / "file", 1)
    with (opened(cluster.mnt / "file", os.O_RDWR) as writer,
          opened(cluster.mnt2 / "file", os.O_RDWR) as reader, ThreadPoolExecutor() as pool):
        for turn in range(3):
            os.pwrite(writer, b"x", 100_000)
            assert os.pread(reader, 1, 100_000) == b"x"
            os.ftruncate(writer, 20_000)
            looked = pool.submit(os.fstat, reader)
            time.sleep(0.002)
            os.pwrite(writer, b"%d" % turn, 20_000)
            assert os.pread(reader, MIB, 20_000) == b"%d" % turn
            looked.result()
