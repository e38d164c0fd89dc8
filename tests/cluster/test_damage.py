"""Damage on a disk or on the way gives the right bytes or an error, never wrong bytes."""

import errno
import os

import pytest

from cluster import mount_counters
from flips import flip_bit_of
from support import KIB, MIB, assert_holds, assert_same, fails_with, opened, write_random

BLOCK = 4 * KIB


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(osts=1)


def test_a_flipped_bit_on_disk_fails_its_block_until_that_is_rewritten(cluster, rng):
    data = write_random(cluster.mnt / "file", MIB, rng)
    other = write_random(cluster.mnt / "other", MIB, rng)
    block = rng.randrange(MIB // BLOCK) * BLOCK
    at = block + rng.randrange(BLOCK - 32)
    cluster.down()
    flip_bit_of(data[at:at + 32], cluster.dir / "ost0")
    cluster.up()

    with fails_with(errno.EIO):
        (cluster.mnt2 / "file").read_bytes()
    failed = []
    with opened(cluster.mnt2 / "file", os.O_RDONLY | os.O_DIRECT) as fd:
        for offset in range(0, MIB, BLOCK):
            try:
                assert_same(os.pread(fd, BLOCK, offset), data[offset:offset + BLOCK])
            except OSError as error:
                assert error.errno == errno.EIO
                failed.append(offset)
    assert failed == [block]
    assert "checksum" in cluster.log("oss0") + cluster.log("client2")
    assert_holds(cluster.mnt2 / "other", other)

    with opened(cluster.mnt / "file", os.O_WRONLY) as fd:
        os.pwrite(fd, data[block:block + BLOCK], block)
    assert_holds(cluster.mnt2 / "file", data)


def test_a_reply_damaged_once_is_fetched_again(cluster, rng):
    data = write_random(cluster.mnt / "file", MIB, rng)
    cluster.restart("oss0", faults="oss_damage_reply=errorx1")
    assert_holds(cluster.mnt2 / "file", data)
    assert mount_counters(cluster.mnt2)["checksum_errors"] > 0


def test_replies_that_stay_damaged_fail_the_read(cluster, rng):
    data = write_random(cluster.mnt / "file", BLOCK, rng)
    cluster.restart("oss0", faults="oss_damage_reply=error")
    with fails_with(errno.EIO):
        (cluster.mnt2 / "file").read_bytes()
    cluster.restart("oss0")
    assert_holds(cluster.mnt2 / "file", data)


def test_a_write_that_stays_damaged_fails_and_is_not_stored(cluster, rng):
    data = write_random(cluster.mnt2 / "file", MIB, rng)
    cluster.restart("client1", faults="client_damage_write=error")
    with fails_with(errno.EIO), opened(cluster.mnt / "file", os.O_WRONLY) as fd:
        os.write(fd, rng.randbytes(BLOCK))
        os.fsync(fd)
    cluster.restart("client2")
    for mount in cluster.mounts:
        assert_holds(mount / "file", data)


def test_a_write_damaged_once_is_sent_again(cluster, rng):
    cluster.restart("client1", faults="client_damage_write=errorx1")
    data = write_random(cluster.mnt / "file", BLOCK, rng)
    assert_holds(cluster.mnt2 / "file", data)
    assert mount_counters(cluster.mnt)["client_write_calls"] == 2
