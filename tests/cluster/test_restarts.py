"""A server that goes away is a pause; a client that goes away blocks others for one timeout."""

import contextlib
import errno
import json
import mmap
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support import (
    KIB, MIB, assert_holds, fails_with, opened, run, scaled, sheen, wait_for, write_random,
    write_synced,
)

TIMEOUT = scaled(2, guest=8)
IMPATIENT = {"mds.client_timeout": f"{TIMEOUT}s"}


def in_background(step):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(step)
    pool.shutdown(wait=False)
    return future


def oss_file_sizes(cluster):
    """Of the indexes' write-ahead logs, which grow with each commit."""
    return [path.stat().st_size for path in sorted(cluster.dir.glob("ost*/*/*.log"))]


def jobs_waiting(cluster):
    return "jobs waiting 1" in run("sheen", "status", cluster.mnt, check=False).stdout


def healthy(cluster):
    return run("sheen", "status", cluster.mnt, check=False).returncode == 0


@pytest.mark.parametrize("name", ["mds", "oss1"])
def test_a_stream_goes_on_through_a_killed_server(cluster, rng, name):
    sheen("setstripe", "-c", "4", cluster.mnt)
    data = rng.randbytes(scaled(32, guest=8) * MIB)
    # In a process of its own, for starting a command here would close, and so sync, the file.
    writer = subprocess.Popen(["dd", f"of={cluster.mnt / 'file'}", "bs=1M", "conv=fsync"],
                              stdin=subprocess.PIPE)
    writer.stdin.write(data[:len(data) // 2])
    cluster.kill(name)
    rest = in_background(lambda: writer.communicate(data[len(data) // 2:]))
    wait_for(lambda: "waiting for" in cluster.log("client1"), "the client to notice")
    assert not rest.done()
    cluster.start(name)
    rest.result()
    assert writer.returncode == 0
    assert_holds(cluster.mnt2 / "file", data)


def test_all_that_was_synced_survives_every_daemon_being_killed(cluster, rng):
    files = {f"file{size}": write_random(cluster.mnt / f"file{size}", size, rng)
             for size in (1, 100 * KIB, 5 * MIB)}
    for name in list(cluster.running):
        cluster.kill(name)
    cluster.up()
    for name, data in files.items():
        assert_holds(cluster.mnt2 / name, data)


@pytest.mark.tcp_only
def test_closing_a_large_file_and_renaming_a_small_one_make_them_durable(cluster, rng):
    large, small = rng.randbytes(2 * MIB), rng.randbytes(5000)
    (cluster.mnt / "large").write_bytes(large)
    (cluster.mnt / "next").write_bytes(small)
    (cluster.mnt / "next").rename(cluster.mnt / "small")
    cluster.kill("client1")
    cluster.start("client1")
    assert_holds(cluster.mnt2 / "large", large)
    assert_holds(cluster.mnt2 / "small", small)


@pytest.mark.parametrize("point", ["mds_before_commit", "mds_after_commit"])
@pytest.mark.parametrize("commits", scaled([6, 7, 8, 9], guest=[7]))
def test_each_change_happens_once_across_a_crash(make_cluster, point, commits):
    """Done twice, any of these calls would fail."""
    cluster = make_cluster(osts=1, clients=1)
    cluster.restart("mds", faults=f"{point}=crash@{commits}")

    def change():
        for n in range(10):
            (cluster.mnt / "made").mkdir()
            (cluster.mnt / "made").rename(cluster.mnt / str(n))

    changes = in_background(change)
    cluster.wait_for_crash("mds")
    cluster.start("mds")
    changes.result()
    assert sorted(os.listdir(cluster.mnt)) == [str(n) for n in range(10)]
    assert cluster.mnt.stat().st_nlink == 12


def test_leases_and_unlinked_open_files_outlive_the_mds(cluster, rng):
    hidden = write_random(cluster.mnt / "hidden", MIB, rng)
    (cluster.mnt / "file").write_bytes(b"old")
    with opened(cluster.mnt2 / "file", os.O_RDONLY) as reader:
        with opened(cluster.mnt2 / "hidden", os.O_RDONLY) as kept:
            assert os.pread(reader, 3, 0) == b"old"
            (cluster.mnt / "hidden").unlink()
            cluster.kill("mds")
            cluster.start("mds")
            with opened(cluster.mnt / "file", os.O_WRONLY) as writer:
                os.write(writer, b"new")
            assert os.pread(reader, 3, 0) == b"new"
            assert os.pread(kept, MIB, 0) == hidden
    wait_for(lambda: sum(cluster.used().values()) < MIB, "the unlinked file to be destroyed")


@pytest.mark.tcp_only
def test_a_destroy_waits_for_its_ost_across_a_restart_of_the_mds(cluster, rng):
    sheen("setstripe", "-c", "4", cluster.mnt)
    write_random(cluster.mnt / "file", 4 * MIB, rng)
    cluster.stop("oss2")
    (cluster.mnt / "file").unlink()
    wait_for(lambda: jobs_waiting(cluster), "the job")
    cluster.kill("mds")
    cluster.start("mds")
    cluster.start("oss2")
    wait_for(lambda: healthy(cluster) and not any(cluster.used().values()), "the space")


@pytest.mark.tcp_only
def test_what_a_dead_writer_never_committed_stays_out_of_the_file(make_cluster, rng):
    cluster = make_cluster(settings=IMPATIENT)
    kept = write_random(cluster.mnt / "file", 100 * KIB, rng)
    fd = os.open(cluster.mnt / "file", os.O_WRONLY)
    cluster.kill("mds")
    written = oss_file_sizes(cluster)
    os.pwrite(fd, rng.randbytes(100 * KIB), len(kept))
    wait_for(lambda: oss_file_sizes(cluster) != written, "the OST to index the bytes")
    cluster.kill("client1")
    with fails_with(errno.ENOTCONN, errno.ECONNABORTED):
        os.close(fd)
    cluster.start("mds")

    os.truncate(cluster.mnt2 / "file", 300 * KIB)
    assert_holds(cluster.mnt2 / "file", kept + bytes(200 * KIB))
    assert "evicting client" in cluster.log("mds")


def test_a_frozen_client_is_evicted_and_comes_back_with_no_stale_cache(make_cluster):
    cluster = make_cluster(settings=IMPATIENT)
    with opened(cluster.mnt / "file", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, b"old")
        os.fsync(fd)
        assert os.pread(fd, 3, 0) == b"old"
        os.kill(cluster.pid("client1"), signal.SIGSTOP)
        with opened(cluster.mnt2 / "file", os.O_WRONLY) as other:
            os.write(other, b"new")
        assert "evicting client" in cluster.log("mds")
        os.kill(cluster.pid("client1"), signal.SIGCONT)
        assert os.pread(fd, 3, 0) == b"new"
        os.pwrite(fd, b"N", 0)
    assert_holds(cluster.mnt2 / "file", b"New")


def test_an_evicted_client_cannot_overwrite_and_reports_its_loss(make_cluster):
    cluster = make_cluster(osts=1, settings=IMPATIENT)
    with opened(cluster.mnt / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"one")
        os.fsync(fd)
        os.kill(cluster.pid("oss0"), signal.SIGSTOP)
        os.pwrite(fd, b"late write", 0)
        os.kill(cluster.pid("client1"), signal.SIGSTOP)
        os.kill(cluster.pid("oss0"), signal.SIGCONT)
        with opened(cluster.mnt2 / "file", os.O_WRONLY) as other:
            os.write(other, b"two")
        os.kill(cluster.pid("client1"), signal.SIGCONT)
        with fails_with(errno.EIO):
            os.fsync(fd)
    os.truncate(cluster.mnt2 / "file", 10)
    assert_holds(cluster.mnt2 / "file", b"two" + bytes(7))


@pytest.mark.tcp_only
@pytest.mark.parametrize("connected", [False, True], ids=["new to the OST", "has read it"])
def test_a_page_stored_to_before_an_eviction_overwrites_nothing(make_cluster, connected):
    cluster = make_cluster(osts=1, settings=IMPATIENT)
    with opened(cluster.mnt2 / "file", os.O_WRONLY | os.O_CREAT) as other:
        if connected:
            os.write(other, bytes(mmap.PAGESIZE))
        os.ftruncate(other, mmap.PAGESIZE)
        with opened(cluster.mnt / "file", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
            mapped[:4] = b"lost"
            os.kill(cluster.pid("client1"), signal.SIGSTOP)
            os.pwrite(other, b"kept", 8)
            os.fsync(other)
            os.kill(cluster.pid("client1"), signal.SIGCONT)
            wait_for(lambda: "stores to inode" in cluster.log("client1"), "the loss")
            with fails_with(errno.EIO):
                os.fsync(fd)
            # The kernel and the mount may each tell of it once.
            with contextlib.suppress(OSError):
                os.fsync(fd)
            assert os.pread(fd, 12, 0) == bytes(8) + b"kept"
            os.fsync(fd)
    assert (cluster.mnt2 / "file").read_bytes()[:12] == bytes(8) + b"kept"


@pytest.mark.tcp_only
def test_a_lost_ost_gives_errors_and_never_zeros(make_cluster, rng):
    cluster = make_cluster(osts=1)
    write_random(cluster.mnt / "file", 100 * KIB, rng)
    cluster.stop("oss0")
    nid = cluster.source().rpartition(":/")[0]
    run("mkfs.sheen", "--ost", "--fsname=sheen", "--index=0", f"--mgsnode={nid}",
        f"--key={cluster.key}", "--reformat", "--replace", cluster.dir / "ost0")
    cluster.start("oss0")
    with fails_with(errno.EIO):
        (cluster.mnt2 / "file").read_bytes()
    data = write_random(cluster.mnt / "new", 100 * KIB, rng)
    assert_holds(cluster.mnt2 / "new", data)


@pytest.mark.tcp_only
def test_writes_wait_for_an_ost_whose_disk_failed(make_cluster, rng):
    cluster = make_cluster(osts=1)
    cluster.restart("oss0", faults="oss_before_write=error@1")
    write_random(cluster.mnt / "granted", 100 * KIB, rng)
    data = rng.randbytes(100 * KIB)
    (cluster.mnt / "file").write_bytes(data)
    wait_for(lambda: "waiting for sheen-OST0000" in cluster.log("client1"), "the write to fail")
    cluster.kill("oss0")
    cluster.start("oss0")
    assert_holds(cluster.mnt2 / "file", data)


@pytest.mark.tcp_only
def test_a_lost_write_is_neither_published_nor_read_as_zeros(make_cluster, rng):
    cluster = make_cluster(osts=1)
    cluster.restart("client1", faults="client_damage_write=error@1x3")
    good = write_random(cluster.mnt / "checkpoint", 100 * KIB, rng)
    (cluster.mnt / "next").write_bytes(rng.randbytes(100 * KIB))
    assert_holds(cluster.mnt2 / "next", b"")
    with fails_with(errno.EIO):
        (cluster.mnt / "next").rename(cluster.mnt / "checkpoint")
    assert_holds(cluster.mnt2 / "checkpoint", good)


@pytest.mark.tcp_only
def test_fsync_covers_what_another_client_wrote(make_cluster, rng):
    cluster = make_cluster(osts=1)
    cluster.restart("oss0", faults="oss_before_write=delay:1s@1x1")
    write_random(cluster.mnt / "granted", 100 * KIB, rng)
    data = rng.randbytes(100 * KIB)
    (cluster.mnt / "file").write_bytes(data)
    with opened(cluster.mnt2 / "file", os.O_RDONLY) as fd:
        os.fsync(fd)
    cluster.kill("client1")
    cluster.start("client1")
    assert_holds(cluster.mnt2 / "file", data)


def test_a_client_that_was_cut_off_has_a_timeout_to_come_back(make_cluster):
    cluster = make_cluster(osts=1, settings=IMPATIENT)
    with opened(cluster.mnt / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"kept")
        os.kill(cluster.pid("client1"), signal.SIGSTOP)
        # The passing of the timeout is the condition.
        time.sleep(TIMEOUT + 0.5)
        reading = in_background((cluster.mnt2 / "file").read_bytes)
        time.sleep(0.1)
        os.kill(cluster.pid("client1"), signal.SIGCONT)
        assert reading.result() == b"kept"
    assert "evicting" not in cluster.log("mds")


@pytest.mark.tcp_only
def test_truncations_that_wait_for_one_ost_leave_the_others_usable(make_cluster, rng):
    cluster = make_cluster(osts=2, clients=1, settings={"net.credits": 4})
    for name, index in (*((f"stuck{n}", 0) for n in range(6)), ("free", 1)):
        sheen("setstripe", "-i", index, cluster.mnt / name)
        write_random(cluster.mnt / name, 8 * KIB, rng)
    cluster.kill("oss0")
    stuck = [in_background(partial(os.truncate, cluster.mnt / f"stuck{n}", 1)) for n in range(6)]
    wait_for(lambda: jobs_waiting(cluster), "a cut to wait")
    with opened(cluster.mnt / "free", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"more")
        os.fsync(fd)
    cluster.start("oss0")
    for each in stuck:
        each.result()
    assert [(cluster.mnt / f"stuck{n}").stat().st_size for n in range(6)] == [1] * 6


@contextlib.contextmanager
def frozen(cluster, name):
    os.kill(cluster.pid(name), signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(cluster.pid(name), signal.SIGCONT)


def recalls(cluster):
    status = run("sheen", "status", "--json", cluster.mnt2, check=False)
    return json.loads(status.stdout)["counters"]["mds_recalls"]


@pytest.mark.tcp_only
@pytest.mark.parametrize("fault", ["cut off in a recall", "frozen in recovery"])
def test_an_mds_that_was_away_does_not_blame_its_clients(make_hosted_cluster, fault):
    timeout = 4
    cluster = make_hosted_cluster(
        osts=1, clients=2, settings={"mds.client_timeout": f"{timeout}s", "net.timeout": "1s"})
    assert not os.listdir(cluster.mnt)
    before = recalls(cluster)
    with contextlib.ExitStack() as mds_away:
        with frozen(cluster, "client1"):
            making = in_background((cluster.mnt2 / "new").mkdir)
            wait_for(lambda: recalls(cluster) > before, "the recall")
            if fault == "cut off in a recall":
                mds_away.enter_context(cluster.partition(["mds"], cluster.daemons[1:]))
            else:
                cluster.kill("mds")
                cluster.start("mds")
                mds_away.enter_context(frozen(cluster, "mds"))
        # The passing of the timeout is the condition.
        time.sleep(timeout + 0.3)
    making.result()
    assert "evicting" not in cluster.log("mds")


@pytest.mark.tcp_only
def test_a_client_that_is_stopped_delivers_a_write_that_was_under_way(make_cluster):
    cluster = make_cluster(osts=1, settings={"client.loops": 1})
    fd = os.open(cluster.mnt / "file", os.O_WRONLY | os.O_CREAT)
    # With no space granted yet, the write waits for the OST.
    writer = subprocess.Popen(["dd", "status=none"], stdin=subprocess.PIPE, stdout=fd)
    os.close(fd)
    cluster.kill("oss0")
    writer.stdin.write(b"accepted")
    writer.stdin.close()
    wait_for(lambda: "waiting for sheen-OST0000" in cluster.log("client1"), "the write to wait")
    os.kill(cluster.pid("client1"), signal.SIGTERM)
    cluster.start("oss0")
    cluster.wait_for_exit("client1", 0)
    writer.wait()
    assert_holds(cluster.mnt2 / "file", b"accepted")


def evict(cluster, name):
    """Returns once the client has learnt of it."""
    mount = cluster.mounts[cluster.clients.index(name)]
    clients = json.loads(sheen("client", "list", "--json", mount))["clients"]
    sheen("client", "evict", mount,
          next(client["id"] for client in clients if client["name"].endswith(f":{mount}")))
    wait_for(lambda: "evicted this client" in cluster.log(name), "the client to notice")


@pytest.mark.tcp_only
def test_a_lost_write_fails_the_rename_of_its_own_directory_and_of_no_other(make_cluster):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "4s"})
    (cluster.mnt / "run/shards").mkdir(parents=True)
    write_synced(cluster.mnt / "run/shards/file", b"old")
    cluster.kill("oss0")
    with opened(cluster.mnt / "run/shards/file", os.O_WRONLY) as fd:
        os.write(fd, b"lost")
    evict(cluster, "client1")
    cluster.start("oss0")

    # That makes the client forget the directories above the file.
    (cluster.mnt2 / "run").rename(cluster.mnt2 / "moved")
    assert not (cluster.mnt / "run").exists()
    (cluster.mnt / "other").mkdir()
    (cluster.mnt / "other").rename(cluster.mnt / "published")
    with fails_with(errno.EIO):
        (cluster.mnt / "moved").rename(cluster.mnt / "checkpoint")
