"""What involves the kernel's pages and sizes: mappings, programs, and direct and synced I/O."""

import ctypes
import errno
import fcntl
import mmap
import os
import re
import shutil
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import mount_counters
from support import (KIB, MIB, assert_holds, assert_same, fails_with, opened, run, scaled, sheen,
                     write_random)

PAGE = mmap.PAGESIZE
ROUNDS = scaled(150, guest=10, soak=10000)
KERNEL = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])


@pytest.fixture(params=scaled(["plain"], guest=["plain"], soak=["plain", "-N2", "--ec 2+1"]))
def files(dirs, request):
    """Two pages of dots, as each client sees them."""
    if request.param != "plain":
        sheen("setstripe", *request.param.split(), dirs[0])
    (dirs[0] / "file").write_bytes(b"." * 2 * PAGE)
    return dirs[0] / "file", dirs[1] / "file"


@pytest.mark.parametrize("client", [0, 1], ids=["same-client", "other-client"])
def test_a_store_and_a_write_to_one_page_both_last(files, client):
    with opened(files[0], os.O_RDWR) as own, opened(files[client], os.O_WRONLY) as other:
        with mmap.mmap(own, 0) as mapped:
            for n in range(ROUNDS // 5):
                mapped[:8] = b"%8d" % n
                os.pwrite(other, b"%8d" % n, 8)
                mapped.flush()
                assert_holds(files[1], (b"%8d" % n * 2).ljust(2 * PAGE, b"."))


@pytest.mark.parametrize("layout", ["-c 2", "-N2", "--ec 2+1 -S 64K"])
def test_stores_of_zeros_last_beside_another_nodes_write(dirs, rng, layout):
    """With no lease to write, the mount finds the stores by comparing pages with the file."""
    sheen("setstripe", *layout.split(), dirs[0] / "file")
    data = bytearray(write_random(dirs[0] / "file", 256 * KIB, rng))
    with opened(dirs[1] / "file", os.O_RDWR) as own, opened(dirs[0] / "file", os.O_WRONLY) as other:
        with mmap.mmap(own, 0) as mapped:
            for at in (0, 130 * KIB):
                mapped[at:at + 100] = data[at:at + 100] = bytes(100)
                data[at + 200:at + 205] = b"other"
                os.pwrite(other, b"other", at + 200)
                mapped.flush()
    assert_holds(dirs[0] / "file", data)


STORER = """
import mmap, sys, time
path, at, rounds, syncs = sys.argv[1], *map(int, sys.argv[2:])
with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    for n in range(rounds):
        mapped[at + 4 * n:at + 4 * n + 4] = b"%4d" % n
        if syncs:
            mapped.flush()
        else:
            time.sleep(0.001)
"""


@pytest.mark.tcp_only
@pytest.mark.parametrize("syncs, flags", [(False, os.O_RDWR), (True, os.O_WRONLY)],
                         ids=["unsynced-paged", "synced-direct"])
def test_mappings_and_writers_on_two_clients_share_a_page(files, syncs, flags):
    rounds = PAGE // 16
    # Older kernels let a page go while it is being written back; see docs/semantics.md.
    syncs = syncs and KERNEL >= (6, 16)

    def store(turn):
        run(sys.executable, "-c", STORER, files[turn], turn * 4 * rounds, rounds, int(syncs))

    def write(turn):
        with opened(files[turn], flags) as fd:
            for n in range(rounds):
                os.pwrite(fd, b"%4d" % n, (2 + turn) * 4 * rounds + 4 * n)

    with ThreadPoolExecutor(4) as pool:
        for step in [pool.submit(step, turn) for step in (store, write) for turn in range(2)]:
            step.result()
    # The kernel may drop a page that a paged write has filled before it tells of that write.
    parts = 4 if flags == os.O_WRONLY else 2
    expected = b"".join(b"%4d" % n for n in range(rounds)) * parts
    for file in files:
        assert_same(file.read_bytes()[:len(expected)], expected)


def copy_into(path):
    with opened(path.with_name("source"), os.O_RDONLY) as source, opened(path, os.O_WRONLY) as fd:
        assert os.copy_file_range(source, fd, 3, 0, 8) == 3


def write_into(path):
    with opened(path, os.O_WRONLY) as fd:
        assert os.pwrite(fd, b"new", 8) == 3


def punch_into(path):
    run("fallocate", "--punch-hole", "--offset", 8, "--length", 3, path)


@pytest.mark.tcp_only
def test_a_write_back_does_not_undo_a_change_that_it_overtook(make_cluster):
    """The page is stored to after the kernel has flushed it for the change, which comes late."""
    cluster = make_cluster(osts=1)
    cluster.restart("client1",
                    faults="client_before_change=delay:200ms+client_before_stores=delay:400ms")
    (cluster.mnt2 / "source").write_bytes(b"new")
    found = {}
    for change in (write_into, copy_into, punch_into):
        name = change.__name__
        (cluster.mnt2 / name).write_bytes(b"." * 12)
        with (opened(cluster.mnt / name, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
              ThreadPoolExecutor() as pool):
            os.pwrite(fd, b".", 0)
            changed = pool.submit(change, cluster.mnt / name)
            time.sleep(0.1)
            mapped[:1] = b"s"
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            changed.result()
            mapped.flush()
        found[name] = (cluster.mnt2 / name).read_bytes()
    assert found == {"write_into": b"s.......new.", "copy_into": b"s.......new.",
                     "punch_into": b"s.......\0\0\0."}


@pytest.mark.tcp_only
def test_a_write_back_does_not_undo_an_append_that_a_stat_has_seen(make_cluster):
    """The kernel then has the new size, and a page with zeros where the append went."""
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_before_change=delay:50ms"
                    "+client_after_write=delay:400ms+client_before_attributes=delay:20ms")
    (cluster.mnt2 / "file").write_bytes(b"....")
    with (opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
          opened(cluster.mnt / "file", os.O_WRONLY | os.O_APPEND) as appender,
          ThreadPoolExecutor() as pool):
        appended = pool.submit(os.write, appender, b"new")
        time.sleep(0.01)
        mapped[:1] = b"s"
        time.sleep(0.1)
        looked = pool.submit(run, "stat", "--cached=never", cluster.mnt / "file")
        while not looked.done():
            mapped[:1] = b"s"
            time.sleep(0.001)
        assert (looked.result().returncode, appended.result()) == (0, 3)
        mapped.flush()
    assert_holds(cluster.mnt2 / "file", b"s...new")


def store(mapped, offset, data):
    """Unlike an assignment, it lets other threads run while it waits for the page."""
    ctypes.memmove(ctypes.addressof(ctypes.c_char.from_buffer(mapped, offset)), data, len(data))


def refresh_attributes(fd):
    """Unlike a child that runs stat, it closes nothing, and so waits for no write-back."""
    empty_path, force_sync, size = 0x1000, 0x2000, 0x200
    result = ctypes.create_string_buffer(256)
    assert ctypes.CDLL(None).statx(fd, b"", empty_path | force_sync, size, result) == 0


@pytest.mark.tcp_only
def test_a_second_write_back_does_not_undo_an_append_that_met_the_first(make_cluster):
    """The first ends at the old size, and keeps the page from being dropped for the append."""
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_before_change=delay:200ms"
                    "+client_before_stores=delay:600ms+client_after_write=delay:200ms")
    for n in range(3):
        (cluster.mnt2 / f"{n}").write_bytes(b"....")
        with (opened(cluster.mnt / f"{n}", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
              opened(cluster.mnt / f"{n}", os.O_WRONLY | os.O_APPEND) as appender,
              ThreadPoolExecutor() as pool):
            os.pwrite(fd, b".", 0)
            appended = pool.submit(os.write, appender, b"new")
            time.sleep(0.1)
            mapped[:1] = b"s"
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            stored = pool.submit(store, mapped, 1, b"t")
            time.sleep(0.15)
            refresh_attributes(fd)
            stored.result()
            assert appended.result() == 3
            mapped.flush()
        assert_holds(cluster.mnt2 / f"{n}", b"st..new")


def store_beside_a_misplaced_append(fd, mapped, elsewhere):
    """A descriptor that was not opened to append writes to the page, at the size from before."""
    with opened(elsewhere, os.O_WRONLY | os.O_APPEND) as other:
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os.write(other, b"one")
        mapped[:1] = b"s"
        os.write(fd, b"two")
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        mapped.flush()


def test_a_write_back_does_not_bring_an_append_that_the_kernel_misplaced(dirs):
    (dirs[0] / "file").write_bytes(b"....")
    with opened(dirs[0] / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        store_beside_a_misplaced_append(fd, mapped, dirs[1] / "file")
    assert_holds(dirs[1] / "file", b"s...onetwo")


@pytest.mark.old_kernel
def test_a_write_back_that_outlives_its_page_does_not_bring_a_misplaced_append(make_cluster):
    """Before Linux 6.16 a page can be dropped while its write-back is on its way."""
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_before_stale_drop=delay:200ms"
                    "+client_before_write_back=delay:600ms")
    (cluster.mnt2 / "file").write_bytes(b"....")
    with opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        store_beside_a_misplaced_append(fd, mapped, cluster.mnt2 / "file")
    assert_holds(cluster.mnt2 / "file", b"s...onetwo")


@pytest.mark.tcp_only
@pytest.mark.parametrize("refill", ["read", "write"])
def test_a_store_lasts_that_repeats_what_a_dropped_page_held(dirs, refill):
    (dirs[0] / "file").write_bytes(b"....")
    with opened(dirs[0] / "file", os.O_RDWR) as fd:
        with mmap.mmap(fd, 0) as mapped:
            store_beside_a_misplaced_append(fd, mapped, dirs[1] / "file")
        assert os.fstat(fd).st_size == 10
        with opened(dirs[0] / "file", os.O_RDWR if refill == "write" else os.O_WRONLY) as writer:
            os.pwrite(writer, b"x" * PAGE, 0)
        with mmap.mmap(fd, 0) as mapped:
            mapped[:10] = b"s...two\0\0\0"
            mapped.flush()
    assert_holds(dirs[1] / "file", b"s...two\0\0\0".ljust(PAGE, b"x"))


@pytest.mark.tcp_only
def test_a_store_lasts_that_takes_back_a_write_to_a_stale_page(make_cluster):
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_before_stale_drop=delay:500ms")
    (cluster.mnt2 / "file").write_bytes(b"." * PAGE)
    with (opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
          opened(cluster.mnt2 / "file", os.O_WRONLY) as other):
        mapped[100:101] = b"s"
        os.pwrite(other, b"o", 200)
        time.sleep(0.1)
        os.pwrite(fd, b"x" * PAGE, 0)
        assert mapped[:1] == b"x"
        mapped[:1] = b"."
        mapped.flush()
    assert_holds(cluster.mnt2 / "file", b".".ljust(PAGE, b"x"))


@pytest.mark.tcp_only
def test_a_write_back_that_goes_past_the_end_does_not_undo_an_append(make_cluster):
    """The kernel keeps its size after a short read, if a write, even a failed one, overtook it."""
    cluster = make_cluster(osts=1)
    cluster.restart("oss0", faults="oss_before_read=delay:300ms")
    cluster.restart("client1", faults="client_before_stores=delay:400ms")
    (cluster.mnt2 / "file").write_bytes(b"." * PAGE)
    with (opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
          opened(cluster.mnt / "file", os.O_WRONLY) as writer,
          opened(cluster.mnt / "file", os.O_WRONLY | os.O_APPEND) as appender,
          opened(cluster.mnt2 / "file", os.O_WRONLY) as other, ThreadPoolExecutor() as pool):
        os.ftruncate(other, 4)
        os.pwrite(writer, b".", 0)
        stored = pool.submit(store, mapped, 0, b"s")
        time.sleep(0.1)
        assert ctypes.CDLL(None).pwrite(writer, None, 1, ctypes.c_long(PAGE)) == -1
        stored.result()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(0.1)
        assert os.write(appender, b"new") == 3
        mapped.flush()
    assert_holds(cluster.mnt2 / "file", b"s...new")


@pytest.mark.tcp_only
def test_a_store_lasts_in_a_part_that_a_copy_has_finished(make_cluster):
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_after_write=delay:300ms")
    (cluster.mnt2 / "source").write_bytes(b"n" * 6 * MIB)
    (cluster.mnt2 / "file").write_bytes(b"." * 6 * MIB)
    with (opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped,
          opened(cluster.mnt / "source", os.O_RDONLY) as source, ThreadPoolExecutor() as pool):
        assert mapped[:1] == b"."
        copied = pool.submit(os.copy_file_range, source, fd, 6 * MIB, 0, 0)
        while mapped[MIB:MIB + 1] != b"n" and not copied.done():
            time.sleep(0.01)
        mapped[:1] = b"s"
        mapped.flush()
        assert copied.result() == 6 * MIB
    assert_holds(cluster.mnt2 / "file", b"s".ljust(6 * MIB, b"n"))


@pytest.mark.tcp_only
def test_a_truncation_follows_a_killed_copy_into_a_file_with_pages(make_cluster):
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_after_write=delay:300ms")
    (cluster.mnt2 / "source").write_bytes(b"n" * 6 * MIB)
    (cluster.mnt2 / "file").write_bytes(b".")
    copy = ("import os; "
            "os.copy_file_range(os.open('source', 0), os.open('file', os.O_WRONLY), 1 << 30)")
    with opened(cluster.mnt / "file", os.O_RDWR) as fd:
        assert os.read(fd, 1) == b"."
        with subprocess.Popen([sys.executable, "-c", copy], cwd=cluster.mnt) as copier:
            while (cluster.mnt2 / "file").stat().st_size == 1 and copier.poll() is None:
                time.sleep(0.01)
            copier.kill()
        subprocess.run(["truncate", "--size=2", cluster.mnt / "file"], check=True, timeout=30)
    assert_holds(cluster.mnt2 / "file", b"nn")


def test_a_store_does_not_undo_a_truncation_or_a_punch_elsewhere(files):
    with opened(files[0], os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        mapped[:1] = mapped[PAGE:PAGE + 1] = b"s"
        os.truncate(files[1], 10)
        mapped.flush()
        assert_holds(files[1], b"s" + b"." * 9)
        mapped[1:2] = b"t"
        run("fallocate", "--punch-hole", "--offset", 5, "--length", 5, files[1])
        mapped.flush()
        assert_holds(files[1], b"st..." + bytes(5))


@pytest.mark.tcp_only
def test_stores_show_after_munmap(files, rng):
    data = rng.randbytes(3 * MIB + 5)
    with opened(files[0], os.O_RDWR) as fd, opened(files[1], os.O_RDONLY) as reader:
        os.ftruncate(fd, len(data))
        assert os.pread(reader, 1, 0) == b"."
        with mmap.mmap(fd, 0) as mapped:
            mapped[:] = data
        assert_same(os.pread(reader, 4 * MIB, 0), data)


@pytest.mark.parametrize("flags", [os.O_RDONLY, os.O_RDWR | os.O_DIRECT], ids=["paged", "direct"])
def test_a_private_mapping_keeps_its_stores_and_follows_the_rest(files, flags):
    with opened(files[0], flags) as fd, mmap.mmap(fd, 0, access=mmap.ACCESS_COPY) as mapped:
        mapped[:4] = b"mine"
        assert mapped[PAGE:PAGE + 1] == b"."
        assert_holds(files[1], b"." * 2 * PAGE)
        with opened(files[1], os.O_WRONLY) as other:
            os.write(other, b"x" * 2 * PAGE)
        assert mapped[PAGE:] == b"x" * PAGE
        assert mapped[:5] == b"mine."


@pytest.mark.tcp_only
def test_a_direct_read_sees_a_store_on_its_own_client(files):
    """On the guest's kernel it does not always; see docs/semantics.md."""
    with opened(files[0], os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
        with opened(files[0], os.O_RDONLY | os.O_DIRECT) as direct:
            mapped[:6] = b"stored"
            assert os.pread(direct, 7, 0) == b"stored."


def test_a_program_that_another_client_rewrites_runs_as_the_new_one(dirs):
    for name, output in (("echo", "a/b\n"), ("basename", "b\n"), ("dirname", "a\n")):
        shutil.copy(shutil.which(name), dirs[0] / "program")
        assert run(dirs[1] / "program", "a/b").stdout == output


@pytest.mark.tcp_only
def test_a_running_program_outlives_its_replacement_by_another_client(dirs):
    shutil.copy(shutil.which("cat"), dirs[0] / "program")
    with subprocess.Popen([dirs[1] / "program"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as running:
        with fails_with(errno.ETXTBSY):
            os.open(dirs[1] / "program", os.O_WRONLY)
        shutil.copy(shutil.which("echo"), dirs[0] / "next")
        # This takes the running program's pages, so it has to read them again.
        run("fallocate", "--keep-size", "--length", MIB, dirs[0] / "program")
        (dirs[0] / "next").rename(dirs[0] / "program")
        assert run(dirs[1] / "program", "new").stdout == "new\n"
        assert running.communicate(b"old")[0] == b"old"
    assert running.returncode == 0


def test_a_read_that_races_writes_sees_all_that_ended_before_it(files):
    """Writes to the start keep taking the reader's pages, which makes the kernel ignore sizes."""
    size = 2 * PAGE
    done = threading.Event()

    def disturb(file):
        with opened(file, os.O_WRONLY) as fd:
            while not done.is_set():
                os.pwrite(fd, b".", 0)

    with opened(files[0], os.O_WRONLY) as writer, opened(files[1], os.O_RDONLY) as reader:
        with ThreadPoolExecutor(2) as pool:
            disturbers = [pool.submit(disturb, file) for file in files]
            try:
                for n in range(scaled(100, guest=10, soak=1000)):
                    os.pwrite(writer, b"%8d" % n, size)
                    assert os.pread(reader, 100, size) == b"%8d" % n
                    size += 8
            finally:
                done.set()
            for disturber in disturbers:
                disturber.result()


@pytest.mark.tcp_only
def test_a_copying_loop_reaches_an_end_that_another_client_moved(files, dirs):
    with opened(files[1], os.O_RDONLY) as source:
        with opened(files[0], os.O_WRONLY) as writer:
            os.pwrite(writer, b"more", 2 * PAGE)
        with opened(dirs[1] / "copy", os.O_CREAT | os.O_WRONLY) as copy:
            while os.copy_file_range(source, copy, MIB):
                pass
    assert_holds(dirs[0] / "copy", b"." * 2 * PAGE + b"more")


@pytest.mark.tcp_only
def test_direct_io_works_at_any_alignment(dirs, rng):
    sheen("setstripe", "-c", 3, "-S", "64K", dirs[0] / "file")
    model = bytearray()
    with (opened(dirs[0] / "file", os.O_RDWR | os.O_DIRECT) as a,
          opened(dirs[1] / "file", os.O_RDWR | os.O_DIRECT) as b):
        for _ in range(ROUNDS // 5):
            at = rng.randrange(len(model) + 1)
            data = rng.randbytes(rng.randrange(1, rng.choice([100, 200 * KIB, 2 * MIB])))
            assert os.pwrite(rng.choice([a, b]), data, at) == len(data)
            model[at:at + len(data)] = data
            at = rng.randrange(len(model))
            assert_same(os.pread(rng.choice([a, b]), MIB, at), model[at:at + MIB])


@pytest.mark.tcp_only
def test_synced_writes_outlive_their_client(make_cluster, rng):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "2s"})
    data = write_random(cluster.mnt / "source", PAGE, rng)
    ways = [os.O_WRONLY | os.O_SYNC, os.O_RDWR | os.O_DSYNC, os.O_WRONLY | os.O_APPEND | os.O_DSYNC]
    for name in range(len(ways) + 2):
        write_random(cluster.mnt / str(name), 1, rng)

    def assert_sent(call):
        """Buffered, it would go out only after the timer's delay."""
        before = mount_counters(cluster.mnt)["client_write_calls"]
        assert call() == PAGE
        assert mount_counters(cluster.mnt)["client_write_calls"] > before

    for name, flags in enumerate(ways):
        with opened(cluster.mnt / str(name), flags) as fd:
            assert_sent(lambda: os.pwrite(fd, data, 1))
    with opened(cluster.mnt / "3", os.O_WRONLY) as fd:
        assert_sent(lambda: os.pwritev(fd, [data], 1, os.RWF_DSYNC))
    with opened(cluster.mnt / "4", os.O_WRONLY | os.O_SYNC) as fd:
        with opened(cluster.mnt / "source", os.O_RDONLY) as source:
            assert_sent(lambda: os.copy_file_range(source, fd, PAGE, 0, 1))
    cluster.kill("client1")
    for name in range(len(ways) + 2):
        assert_same((cluster.mnt2 / str(name)).read_bytes()[1:], data)


def write_asynchronously(fd, data, offset):
    """The result of one write by Linux's own asynchronous I/O."""
    libaio = ctypes.CDLL("libaio.so.1")
    context, event = ctypes.c_void_p(), ctypes.create_string_buffer(32)
    memory = ctypes.create_string_buffer(data, len(data))
    request = ctypes.create_string_buffer(
        struct.pack("16xHxxIQQq16x", 1, fd, ctypes.addressof(memory), len(data), offset))
    one = ctypes.c_long(1)
    assert libaio.io_setup(1, ctypes.byref(context)) == 0
    assert libaio.io_submit(context, one, ctypes.byref(ctypes.pointer(request))) == 1
    assert libaio.io_getevents(context, one, one, event, None) == 1
    assert libaio.io_destroy(context) == 0
    return struct.unpack_from("q", event, 16)[0]


@pytest.mark.tcp_only
def test_a_failed_asynchronous_write_keeps_what_another_client_added(make_cluster, rng):
    """After such a write the kernel truncates the file to the size that it knows."""
    cluster = make_cluster(osts=1)
    cluster.restart("client2", faults="client_damage_write=error")
    (cluster.mnt / "file").touch()
    with opened(cluster.mnt2 / "file", os.O_WRONLY | os.O_DIRECT) as fd:
        data = write_random(cluster.mnt / "file", 2 * PAGE, rng)
        assert write_asynchronously(fd, bytes(PAGE), 2 * PAGE) == -errno.EIO
    assert_holds(cluster.mnt / "file", data)


@pytest.mark.tcp_only
def test_many_writers_on_two_clients_fill_one_file_at_any_alignment(dirs, rng):
    sheen("setstripe", "-E", "128K", "-c", 1, "-S", "64K", "-E", -1, "-c", 4, "-S", "64K",
          dirs[0] / "file")
    (dirs[0] / "file").write_bytes(b"?")
    data = rng.randbytes(scaled(2 * MIB, guest=MIB, soak=64 * MIB))
    edges = sorted({0, len(data), *(rng.randrange(len(data)) for _ in range(2 * ROUNDS))})
    pieces = list(zip(edges, edges[1:]))
    rng.shuffle(pieces)
    ways = [(each / "file", flags) for each in dirs
            for flags in (os.O_WRONLY, os.O_RDWR, os.O_RDWR | os.O_DIRECT)]

    def write(turn):
        with opened(*ways[turn]) as fd:
            for start, end in pieces[turn::len(ways)]:
                assert os.pwrite(fd, data[start:end], start) == end - start
            os.fsync(fd)

    with ThreadPoolExecutor(len(ways)) as pool:
        list(pool.map(write, range(len(ways))))
    for each in dirs:
        assert_holds(each / "file", data)
        assert (each / "file").stat().st_blocks * 512 == len(data)


def test_a_write_does_not_hide_that_another_node_shrank_the_file(files):
    with opened(files[0], os.O_RDWR) as own, opened(files[1], os.O_WRONLY) as other:
        for _ in range(ROUNDS // 5):
            os.ftruncate(other, 4 * PAGE)
            assert os.pread(own, PAGE, 3 * PAGE) == bytes(PAGE)
            os.ftruncate(other, PAGE)
            os.pwrite(own, b"new", 0)
            assert os.lseek(own, 0, os.SEEK_END) == PAGE
