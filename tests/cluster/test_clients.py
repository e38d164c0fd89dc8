"""sheen client, and how long the MDS keeps a client that is silent."""

import errno
import fcntl
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import (AS_NOBODY, assert_holds, assert_same, fails_with, opened, refusal, sheen,
                     wait_for, write_synced)

pytestmark = pytest.mark.tcp_only


def clients(*where):
    """By the last part of their mount points."""
    listed = json.loads(sheen("client", "list", "--json", *where))["clients"]
    return {client["name"].rsplit("/", 1)[1]: client for client in listed}


def test_the_list_shows_each_client_and_whether_it_is_there(make_cluster):
    cluster = make_cluster(osts=1)
    direct = ["--mgsnode", cluster.source().split(":/")[0], "--key", cluster.key]
    assert {name: row["state"] for name, row in clients(cluster.mnt).items()} == {
        "mnt": "connected", "mnt2": "connected"}
    assert str(cluster.mnt2) in sheen("client", "list", *direct)

    cluster.kill("client2")
    wait_for(lambda: clients(*direct)["mnt2"]["state"] == "away", "the MDS to notice")
    assert "only root" in refusal("sheen", "client", "list", cluster.mnt, **AS_NOBODY)
    assert "no client 12345678" in refusal("sheen", "client", "evict", cluster.mnt, 12345678)
    refusal("sheen", "client", "evict", cluster.mnt, status=2)


def test_evicting_a_frozen_client_frees_what_it_held_at_once(make_cluster):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "10m"})
    old = clients(cluster.mnt)["mnt2"]["id"]
    fd = os.open(cluster.mnt2 / "file", os.O_RDWR | os.O_CREAT)
    fcntl.flock(fd, fcntl.LOCK_EX)
    os.write(fd, b"old")
    os.fsync(fd)
    # A child would close its copy of the descriptor, and wait for the frozen mount.
    os.set_inheritable(fd, True)
    os.kill(cluster.pid("client2"), signal.SIGSTOP)
    evicting = os.posix_spawnp("sheen", ["sheen", "client", "evict", cluster.mnt, str(old)],
                               os.environ)
    with opened(cluster.mnt / "file", os.O_RDWR) as other:
        fcntl.flock(other, fcntl.LOCK_EX)
        os.write(other, b"new")
    os.kill(cluster.pid("client2"), signal.SIGCONT)
    assert os.waitpid(evicting, 0)[1] == 0

    wait_for(lambda: clients(cluster.mnt).get("mnt2", {}).get("id", old) != old, "it to join again")
    with fails_with(errno.EIO):
        os.pwrite(fd, b"late", 0)
    with fails_with(errno.EIO):
        os.fsync(fd)
    os.close(fd)
    assert_holds(cluster.mnt2 / "file", b"new")


def test_a_silent_client_that_blocks_nobody_outlasts_many_timeouts(make_cluster):
    cluster = make_cluster(osts=1, settings={"mds.client_timeout": "1s"})
    before = clients(cluster.mnt)["mnt2"]["id"]
    os.kill(cluster.pid("client2"), signal.SIGSTOP)
    wait_for(lambda: clients(cluster.mnt)["mnt2"]["silent_seconds"] > 3, "three timeouts")
    os.kill(cluster.pid("client2"), signal.SIGCONT)
    (cluster.mnt2 / "file").touch()
    assert clients(cluster.mnt)["mnt2"]["id"] == before


def test_a_read_that_waits_for_an_evicted_writer_finds_no_zeros(make_cluster):
    """The kernel goes by the size with the lost bytes, and a stat makes it ignore a short read."""
    cluster = make_cluster(osts=1)
    kept = b"k" * 10_000
    write_synced(cluster.mnt / "file", kept)
    direct = ["--mgsnode", cluster.source().split(":/")[0], "--key", cluster.key]
    writer = clients(*direct)["mnt"]["id"]
    os.kill(cluster.pid("oss0"), signal.SIGSTOP)
    with (cluster.mnt / "file").open("ab") as file:
        file.write(b"lost" * 2000)
    with opened(cluster.mnt2 / "file", os.O_RDONLY) as fd, ThreadPoolExecutor(1) as pool:
        os.set_inheritable(fd, True)
        reading = pool.submit(os.read, fd, 99_999)
        with pytest.raises(TimeoutError):
            reading.result(timeout=0.3)
        assert os.fstat(fd).st_size == 18_000
        sheen("client", "evict", *direct, writer)
        cluster.kill("oss0")
        cluster.start("oss0")
        assert_same(reading.result(), kept)
