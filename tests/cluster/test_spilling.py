"""A pool that is full spills over, in the middle of a file too."""

import errno
import mmap
import os
import random
import time
from concurrent.futures import ProcessPoolExecutor, wait

import pytest

from cluster import mount_counters
from policies import make_tiers, policy_status, pools_of, set_policy
from protection import assert_sound, assert_stored, components, make, overwrite, status
from support import (KIB, MIB, assert_holds, fails_with, opened, sheen, together, wait_for,
                     write_random)

pytestmark = pytest.mark.tcp_only


@pytest.fixture
def tiers(make_cluster):
    """Three small OSTs, and three large ones."""
    cluster = make_cluster(osts=3, ost_size="16M", settings={"mds.client_timeout": "3s"})
    for index in (3, 4, 5):
        cluster.add_ost(index)
    wait_for(lambda: len(cluster.used()) == 6, "the OSTs to join")
    set_policy(make_tiers(cluster, "0-2", "3-5"), "spill: {flash: disk}")
    return cluster


def write_in_pieces(path, data, piece, flags=0):
    """No write may be short."""
    with opened(path, os.O_WRONLY | os.O_CREAT | flags) as fd:
        for at in range(0, len(data), piece):
            assert os.write(fd, data[at:at + piece]) == len(data[at:at + piece])


@pytest.mark.parametrize("layout, flags", [
    ("-c -1", os.O_APPEND), ("-N2", 0), ("--ec 2+1 -S 256K", 0),
    ("-E 1M -c 1 -E 60M -c 2 -E -1 -p disk", 0)])
def test_a_file_that_outgrows_its_pool_goes_on_in_the_other(tiers, rng, layout, flags):
    path = make(tiers.mnt / "file", "-p flash " + layout)
    data = rng.randbytes(64 * MIB)
    write_in_pieces(path, data[:2 * MIB], MIB)
    with (tiers.mnt2 / "file").open("rb", buffering=0) as reader:
        assert reader.read(MIB) == data[:MIB]
        with opened(path, os.O_WRONLY | flags) as fd:
            for at in range(2 * MIB, len(data), 777_777):
                assert os.pwrite(fd, data[at:at + 777_777], at) == len(data[at:at + 777_777])
        assert reader.readall() == data[MIB:]
    pools = pools_of(path)
    assert pools[0] == "flash" and pools[-1] == "disk"
    assert sum(tiers.used()[index] for index in (0, 1, 2)) > 8 * MIB
    assert len({len(each.get("shards", [])) for each in components(path)}) == 1
    assert path.stat().st_blocks * 512 == pytest.approx(len(data), rel=0.02)
    assert_stored(tiers, {path: data})
    assert_sound(tiers)


@pytest.mark.parametrize("layout", ["-c -1", "--ec 2+1 -S 256K"])
def test_an_overwrite_in_a_full_pool_takes_the_rest_of_the_file_along(tiers, rng, layout):
    def on_flash():
        return sum(tiers.used()[index] for index in (0, 1, 2))

    path = make(tiers.mnt / "file", "-p flash " + layout)
    data = write_random(path, 9 * MIB + 5, rng)
    for index in (0, 1, 2):
        with fails_with(errno.ENOSPC):
            write_in_pieces(make(tiers.mnt / f"filler{index}", f"-i {index}"), bytes(16 * MIB),
                            128 * KIB)
    before = on_flash()
    data = overwrite(path, data, 3 * MIB + 100 * KIB, rng.randbytes(4 * MIB))
    assert pools_of(path) == ["flash", "disk"]
    assert_stored(tiers, {path: data})
    assert_sound(tiers)
    assert on_flash() < before - 2 * MIB

    os.truncate(path, MIB)
    os.truncate(path, len(data))
    assert_holds(tiers.mnt2 / "file", data[:MIB].ljust(len(data), b"\0"))


def test_many_files_spill_and_new_ones_return_once_there_is_room(tiers, rng):
    files = {tiers.mnt / str(number): rng.randbytes(2 * MIB + number) for number in range(36)}
    paths = list(files)
    together(*[lambda mount=mount, own=paths[turn::4]: [
        write_in_pieces(mount / path.name, files[path], MIB) for path in own]
        for turn, mount in enumerate(2 * tiers.mounts)])
    assert {pools_of(path)[0] for path in files} == {"flash", "disk"}
    assert_stored(tiers, files)
    assert_sound(tiers)

    sheen("policy", "clear", tiers.mnt)
    with fails_with(errno.ENOSPC):
        write_random(tiers.mnt / "refused", 32 * MIB, rng)
    set_policy(tiers, "spill: {flash: disk}")
    for path in [tiers.mnt / "refused", *files]:
        path.unlink()
    wait_for(lambda: write_random(tiers.mnt / "new", KIB, rng)
             and (pools_of(tiers.mnt / "new") == ["flash"] or (tiers.mnt / "new").unlink()),
             "flash to be used again")


def test_two_nodes_that_share_a_file_both_go_on(tiers, rng):
    data = rng.randbytes(64 * MIB)
    (tiers.mnt / "shared").touch()

    def write(mount, start):
        with opened(mount / "shared", os.O_WRONLY) as fd:
            for at in range(start, start + 32 * MIB, MIB):
                assert os.pwrite(fd, data[at:at + MIB], at) == MIB

    together(lambda: write(tiers.mnt, 0), lambda: write(tiers.mnt2, 32 * MIB))
    assert "disk" in pools_of(tiers.mnt / "shared")
    assert_holds(tiers.mnt / "shared", data)
    assert_stored(tiers, {tiers.mnt / "shared": data})
    assert_sound(tiers)


def test_stores_to_a_mapping_spill_too(tiers, rng):
    data = rng.randbytes(24 * MIB)
    path = make(tiers.mnt / "file", "-p flash -c 1")
    with opened(path, os.O_RDWR) as fd:
        os.ftruncate(fd, len(data))
        with mmap.mmap(fd, 0) as mapping:
            mapping[:] = data
            mapping.flush()
    assert pools_of(path)[-1] == "disk"
    assert_stored(tiers, {path: data})
    assert_sound(tiers)


def test_a_crash_of_the_mds_in_the_middle_of_a_spill_is_a_pause(tiers, rng):
    data = rng.randbytes(24 * MIB)
    path = make(tiers.mnt / "file", "-p flash -c 1")
    tiers.restart("mds", faults="mds_before_spill=crash")

    def restart():
        tiers.wait_for_crash("mds")
        tiers.start("mds")

    together(lambda: write_in_pieces(path, data, 333_333), restart)
    assert pools_of(path) == ["flash", "disk"]
    assert_stored(tiers, {path: data})
    assert_sound(tiers)


def test_a_spill_waits_for_the_other_pool_to_come_back(make_cluster, rng):
    cluster = make_tiers(make_cluster(osts=2, ost_size="16M"), "0", "1")
    set_policy(cluster, "spill: {flash: disk}")
    data = rng.randbytes(18 * MIB)
    cluster.stop("oss1")

    def come_back():
        before = wait_for(lambda: cluster.mnt.joinpath("file").exists() and cluster.used()[0] >
                          12 * MIB and mount_counters(cluster.mnt), "the first pool to fill")
        wait_for(lambda: mount_counters(cluster.mnt)["client_mds_calls"] >
                 before["client_mds_calls"] + 40, "the client to keep asking")
        cluster.start("oss1")

    together(lambda: write_in_pieces(cluster.mnt / "file", data, MIB), come_back)
    assert pools_of(cluster.mnt / "file") == ["flash", "disk"]
    assert_holds(cluster.mnt2 / "file", data)


def churn(mounts, names, seed, deadline):
    """Returns what each file should hold."""
    rng, files = random.Random(seed), dict.fromkeys(names, b"")
    for name in names:
        (mounts[0] / name).touch()
    while time.monotonic() < deadline:
        name, action = rng.choice(names), rng.random()
        path, data = rng.choice(mounts) / name, files[name]
        if action < 0.1:
            path.unlink()
            path.touch()
            files[name] = b""
        elif action < 0.2:
            size = rng.randrange(12 * MIB)
            os.truncate(path, size)
            files[name] = data[:size].ljust(size, b"\0")
        elif action < 0.4:
            assert_holds(path, data)
        elif action < 0.45:
            time.sleep(1.5)
        else:
            files[name] = overwrite(path, data, rng.randrange(10 * MIB),
                                    rng.randbytes(rng.randrange(1, 5 * MIB)))
    return files


@pytest.mark.soak
@pytest.mark.parametrize("layout", ["-c 2 -S 256K", "-N2", "--ec 2+1 -S 128K"])
def test_files_keep_their_bytes_while_they_spill_and_move_and_the_mds_dies(tiers, rng, layout):
    sheen("setstripe", "-p", "flash", *layout.split(), tiers.mnt)
    set_policy(tiers, """
        spill: {flash: disk}
        rest: 1s
        rules:
          - {name: up, when: {read_within: 2s}, move: {pool: flash}}
          - {name: down, when: {unchanged_for: 1s, unused_for: 1s}, move: {pool: disk}}""")
    deadline, spills = time.monotonic() + 40, 0
    # In processes, since a command started here would wait for the MDS to close their files.
    with ProcessPoolExecutor(4) as pool:
        loads = [pool.submit(churn, tiers.mounts, [f"{turn}{name}" for name in "abcd"],
                             rng.random(), deadline) for turn in range(4)]
        while wait(loads, timeout=5).not_done:
            spills += status(tiers)["counters"]["mds_spills"]
            tiers.kill("mds")
            tiers.start("mds")
    files = {tiers.mnt / name: data for load in loads for name, data in load.result().items()}
    assert spills and all(rule["files"] for rule in policy_status(tiers)["rules"])
    assert_stored(tiers, files)
    sheen("policy", "clear", tiers.mnt)
    wait_for(lambda: not policy_status(tiers)["queued"], "the moves to end")
    assert_sound(tiers)
