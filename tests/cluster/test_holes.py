"""Holes and the blocks around them: fallocate, SEEK_DATA and SEEK_HOLE, st_blocks, and copying."""

import ctypes
import errno
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import about, mount_counters
from support import (AS_NOBODY, GIB, KIB, MIB, assert_holds, assert_same, fails_with, opened, run,
                     scaled, sheen, wait_for, write_random)

BLOCK, STRIPE = 4 * KIB, 64 * KIB
KEEP_SIZE, PUNCH_HOLE, COLLAPSE_RANGE, ZERO_RANGE, INSERT_RANGE = 1, 2, 8, 16, 32
PUNCH = PUNCH_HOLE | KEEP_SIZE
LIBC = ctypes.CDLL(None, use_errno=True)


def fallocate(fd, mode, offset, length):
    if LIBC.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def stored(file):
    return os.stat(file).st_blocks * 512


def data_runs(fd):
    runs, end = [], 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            assert error.errno == errno.ENXIO
            return runs
        end = os.lseek(fd, start, os.SEEK_HOLE)
        runs.append((start, end))


@pytest.fixture
def fds(dirs):
    """An empty file whose layout widens, open on each client."""
    sheen("setstripe", "-E", 2 * STRIPE, "-c", 1, "-S", STRIPE, "-E", -1, "-c", 3, "-S", STRIPE,
          dirs[0] / "file")
    with opened(dirs[0] / "file", os.O_RDWR) as a, opened(dirs[1] / "file", os.O_RDWR) as b:
        yield a, b


def test_random_changes_on_two_clients_leave_the_right_bytes_holes_and_blocks(fds, rng):
    span = 12 * STRIPE
    model = bytearray()  # only holes are zero
    os.ftruncate(fds[0], 1)
    model.append(0)

    def grow(size):
        model.extend(bytes(max(0, size - len(model))))

    for _ in range(scaled(150, guest=15, soak=5000)):
        fd, start = rng.choice(fds), rng.randrange(span)
        length = 1 + rng.randrange(rng.choice([100, 3 * BLOCK, 5 * STRIPE]))
        if rng.random() < 0.3:
            start, length = start - start % BLOCK, length + -length % BLOCK
        end = start + length
        action = rng.choice(["write"] * 5 + [
            "truncate", 0, KEEP_SIZE, PUNCH, PUNCH, ZERO_RANGE, ZERO_RANGE | KEEP_SIZE])
        if action == "write":
            grow(end)
            model[start:end] = rng.randbytes(length).replace(b"\0", b"\1")
            os.pwrite(fd, model[start:end], start)
        elif action == "truncate":
            os.ftruncate(fd, start)
            grow(start)
            del model[start:]
        else:
            fallocate(fd, action, start, length)
            if not action & KEEP_SIZE:
                grow(end)
            if action & (PUNCH_HOLE | ZERO_RANGE):
                model[start:end] = bytes(len(model[start:end]))
        if rng.random() < 0.5:
            continue

        blocks = [at for at in range(0, len(model), BLOCK) if model[at:at + BLOCK].strip(b"\0")]
        runs = data_runs(rng.choice(fds))
        assert [at for run in runs for at in range(*run, BLOCK)] == blocks
        os.fsync(rng.choice(fds))
        for fd in fds:
            assert stored(fd) == len(blocks) * BLOCK
            assert_same(os.pread(fd, 2 * span, 0), model)


@pytest.mark.tcp_only
def test_seeking_at_the_edges(fds):
    a, b = fds
    far = (1 << 62) + 5 * BLOCK
    for whence in (os.SEEK_DATA, os.SEEK_HOLE):
        with fails_with(errno.ENXIO):
            os.lseek(b, 0, whence)
    os.pwrite(a, b"near", BLOCK)
    os.pwrite(a, b"far", far)
    assert data_runs(b) == [(BLOCK, 2 * BLOCK), (far, far + 3)]
    assert os.lseek(b, BLOCK + 9, os.SEEK_DATA) == BLOCK + 9
    assert os.lseek(b, 9, os.SEEK_HOLE) == 9
    for whence in (os.SEEK_DATA, os.SEEK_HOLE):
        for offset in (-1, far + 3, (1 << 63) - 1):
            with fails_with(errno.ENXIO):
                os.lseek(b, offset, whence)

    fallocate(b, PUNCH, 2 * BLOCK, (1 << 63) - 1 - 2 * BLOCK)
    assert data_runs(a) == [(BLOCK, 2 * BLOCK)]
    assert (os.fstat(a).st_size, stored(a)) == (far + 3, BLOCK)


@pytest.mark.tcp_only
def test_a_hole_is_found_after_a_long_run_of_data(fds):
    a, b = fds
    os.pwrite(a, b"x" * 20 * MIB, 0)
    assert data_runs(b) == [(0, 20 * MIB)]
    fallocate(a, PUNCH, 19 * MIB, BLOCK)
    assert data_runs(b) == [(0, 19 * MIB), (19 * MIB + BLOCK, 20 * MIB)]


def test_a_store_to_a_mapping_counts_as_data_on_its_own_client(dirs):
    (dirs[0] / "file").write_bytes(b"x")
    with opened(dirs[0] / "file", os.O_RDWR) as fd:
        os.ftruncate(fd, MIB)
        with mmap.mmap(fd, MIB) as mapped:
            mapped[STRIPE] = 1
            assert os.lseek(fd, BLOCK, os.SEEK_DATA) == STRIPE


@pytest.mark.tcp_only
def test_fallocate_refuses_what_it_cannot_do(fds, dirs):
    a, b = fds
    os.write(a, b"x" * STRIPE)
    for mode in (COLLAPSE_RANGE, INSERT_RANGE, PUNCH_HOLE):
        with fails_with(errno.EOPNOTSUPP):
            fallocate(a, mode, 0, BLOCK)
    for mode in (0, KEEP_SIZE, ZERO_RANGE):
        with fails_with(errno.ENOSPC):
            fallocate(a, mode, 0, 1 << 60)
    with fails_with(errno.EFBIG):
        fallocate(a, 0, (1 << 63) - 1, 1)
    with fails_with(errno.EINVAL):
        fallocate(a, 0, 0, 0)
    assert_holds(dirs[1] / "file", b"x" * STRIPE)


@pytest.mark.tcp_only
@pytest.mark.parametrize("command", [
    "fallocate -l 9000 file", "fallocate -p -l 10 file", "cp source file"])
def test_a_change_by_another_user_sets_the_time_and_clears_setuid(dirs, command):
    for name in ("source", "file"):
        (dirs[0] / name).write_bytes(b"x" * 100)
    (dirs[0] / "file").chmod(0o4777)
    os.utime(dirs[0] / "file", (1, 1))
    assert (dirs[1] / "file").stat().st_mtime == 1
    run(*command.split(), cwd=dirs[0], **AS_NOBODY)
    for each in dirs:
        assert (each / "file").stat().st_mode & 0o7777 == 0o777
        assert (each / "file").stat().st_mtime > 1


@pytest.mark.tcp_only
def test_buffered_data_shows_as_blocks_and_stat_needs_no_ost(make_cluster, rng):
    cluster = make_cluster(osts=1)
    write_random(cluster.mnt / "earlier", BLOCK, rng)
    with opened(cluster.mnt / "file", os.O_CREAT | os.O_WRONLY) as fd:
        os.ftruncate(fd, GIB)
        assert stored(cluster.mnt2 / "file") == 0
        cluster.stop("oss0")
        for at in range(0, 3 * BLOCK, 512):
            os.pwrite(fd, b"x" * 512, at)
        assert stored(fd) == 3 * BLOCK
        assert 0 < stored(cluster.mnt2 / "file") <= 3 * BLOCK
        assert stored(cluster.mnt2 / "earlier") == BLOCK
        cluster.start("oss0")
        os.fsync(fd)
        assert stored(cluster.mnt2 / "file") == 3 * BLOCK

        os.pwrite(fd, b"y" * 3 * BLOCK, 0)
        assert stored(fd) >= 3 * BLOCK
        os.fsync(fd)
        assert stored(fd) == 3 * BLOCK


@pytest.mark.tcp_only
def test_a_punch_outlives_the_mds_and_frees_its_space(cluster, rng):
    sheen("setstripe", "-c", 4, "-S", STRIPE, cluster.mnt / "file")
    data = write_random(cluster.mnt / "file", 4 * MIB, rng)
    cluster.restart("mds", faults="mds_before_job=crash")
    with opened(cluster.mnt / "file", os.O_WRONLY) as fd, ThreadPoolExecutor(1) as pool:
        punch = pool.submit(fallocate, fd, PUNCH, MIB, 2 * MIB)
        cluster.wait_for_crash("mds")
        cluster.start("mds")
        punch.result()
    assert sum(cluster.used().values()) == about(2 * MIB)
    for mount in cluster.mounts:
        assert stored(mount / "file") == 2 * MIB
        assert_holds(mount / "file", data[:MIB] + bytes(2 * MIB) + data[3 * MIB:])


@pytest.mark.tcp_only
def test_what_a_dead_client_left_in_a_file_is_counted(make_cluster):
    cluster = make_cluster(osts=2, settings={"mds.client_timeout": "2s"})
    path = cluster.mnt / "file"
    sheen("setstripe", "-c", 2, "-i", 0, "-S", STRIPE, path)
    with opened(path, os.O_WRONLY) as fd:
        os.pwrite(fd, b"x", 0)
        os.pwrite(fd, b"x", STRIPE)
        os.ftruncate(fd, MIB)
    cluster.stop("oss1")
    fd = os.open(path, os.O_WRONLY)
    # One write reaches its OST, and the other keeps both from being committed.
    for at in (STRIPE + BLOCK, BLOCK):
        os.pwrite(fd, b"y" * BLOCK, at)
    wait_for(lambda: cluster.used()[0] == 2 * BLOCK, "the second write to be stored")
    cluster.kill("client1")
    with fails_with(errno.ENOTCONN, errno.ECONNABORTED):
        os.close(fd)
    cluster.start("oss1")
    with opened(cluster.mnt2 / "file", os.O_RDONLY) as fd:
        assert data_runs(fd) == [(0, 2 * BLOCK), (STRIPE, STRIPE + BLOCK)]
        assert stored(fd) == 3 * BLOCK


def test_a_copy_has_what_another_client_just_wrote(dirs, rng):
    a, b = dirs
    data = rng.randbytes(scaled(3 * MIB, guest=MIB) + 17)
    (a / "to").write_bytes(b"." * 3 * BLOCK)
    with (opened(a / "from", os.O_CREAT | os.O_WRONLY) as writer,
          opened(b / "to", os.O_RDWR) as to):
        os.write(writer, data)
        assert os.pread(to, MIB, 0) == b"." * 3 * BLOCK
        with opened(b / "from", os.O_RDONLY) as source:
            assert os.copy_file_range(source, to, GIB, 5, 100) == len(data) - 5
            for each in dirs:
                assert_holds(each / "to", b"." * 100 + data[5:])

            os.ftruncate(writer, 10)
            os.pwrite(writer, b"new", 0)
            assert os.copy_file_range(source, to, GIB, 0, 0) == 10
            assert os.copy_file_range(source, to, GIB, 10, 0) == 0
            assert os.pread(to, 11, 0) == b"new" + data[3:10] + b"."


@pytest.mark.tcp_only
def test_a_file_is_copied_within_itself(fds, rng):
    a, b = fds
    data = rng.randbytes(3 * STRIPE)
    os.write(a, data)
    assert os.copy_file_range(a, a, len(data), 0, len(data) + 1) == len(data)
    assert_same(os.pread(b, MIB, 0), data + b"\0" + data)
    with fails_with(errno.EINVAL):
        os.copy_file_range(a, a, 10, 0, 5)


@pytest.mark.tcp_only
def test_cp_keeps_a_sparse_file_sparse(dirs):
    with opened(dirs[0] / "from", os.O_CREAT | os.O_WRONLY) as fd:
        os.ftruncate(fd, 100 * GIB)
        os.pwrite(fd, b"x" * BLOCK, 50 * GIB)
        run("cp", dirs[1] / "from", dirs[1] / "to")
    with opened(dirs[0] / "to", os.O_RDONLY) as fd:
        assert data_runs(fd) == [(50 * GIB, 50 * GIB + BLOCK)]
        assert os.pread(fd, BLOCK, 50 * GIB) == b"x" * BLOCK
        assert (os.fstat(fd).st_size, stored(fd)) == (100 * GIB, BLOCK)


@pytest.mark.tcp_only
def test_an_absent_ost_slows_writers_and_does_not_stop_them(make_cluster, rng):
    cluster = make_cluster(osts=2, clients=1)
    paths = [cluster.mnt / name for name in ("late", "other")]
    for index, path in enumerate(paths):
        sheen("setstripe", "-c", 1, "-i", index, path)
        write_random(path, BLOCK, rng)

    def is_slowed():
        before = mount_counters(cluster.mnt)["client_slowed_writes"]
        write_random(paths[1], BLOCK, rng)
        return mount_counters(cluster.mnt)["client_slowed_writes"] > before

    cluster.stop("oss0")
    with opened(paths[0], os.O_WRONLY) as fd:
        os.write(fd, b"late")
        wait_for(is_slowed, "writes to be slowed")
        cluster.start("oss0")
        os.fsync(fd)
    wait_for(lambda: not is_slowed(), "writes to go at full speed")
