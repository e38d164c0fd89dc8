"""Seeded random calls from three clients, each compared with a local file system."""

from concurrent.futures import ProcessPoolExecutor

import pytest

from cluster import mount_counters
from model.sequential import LAYOUTS, Checker, Mismatch
from model.shrink import shrink
from model.volumes import CHANCES, VolumeChecker
from protection import assert_sound
from support import KIB, MIB, scaled, wait_for


def check(views, local, seed, calls):
    checker = Checker(views, local, largest=scaled(6 * MIB, guest=100 * KIB))
    checker.run(seed, calls)
    assert checker.tally.total() >= calls
    assert sum(count for (_, succeeded), count in checker.tally.items() if succeeded) > calls // 4


@pytest.mark.seeds(1)
def test_random_calls_match_a_local_file_system(views, tmp_path, seed):
    check(views[:3], tmp_path, seed, scaled(5000, guest=150))


@pytest.mark.tcp_only
@pytest.mark.seeds(1)
def test_rings_mounts_and_disk_caches_agree(make_cluster, tmp_path, seed):
    cluster = make_cluster(clients=3, cache="16M")
    checker = Checker(cluster.mounts, tmp_path, families=["names", "data", "extents", "rings"],
                      layouts=[*LAYOUTS, "-N2 -c 2 -S 64K", "--ec 2+1 -S 64K"])
    checker.run(seed, scaled(4000, guest=0, soak=25_000))
    for name in ("ring_read", "ring_write", "ring_get", "read", "write"):
        assert checker.tally[name, True] > 10, name
    assert sum(mount_counters(mount)["client_disk_hit_bytes"] for mount in cluster.mounts)


@pytest.mark.seeds(1)
def test_snapshots_restores_and_migrations_match_copies_of_a_local_tree(cluster, tmp_path, seed):
    checker = VolumeChecker(cluster.mounts, tmp_path, cluster.administer,
                            largest=scaled(MIB, guest=100 * KIB), shrink_seconds=0,
                            layouts=[*LAYOUTS, "-N2 -c 2 -S 64K", "--ec 2+1 -S 64K"])
    checker.run(seed, scaled(2000, guest=150, soak=20_000))
    for name in scaled(CHANCES, guest=[]):
        assert checker.tally[name, True], name
    wait_for(lambda: not any(cluster.used().values()), "all space to come back")
    assert_sound(cluster)


@pytest.mark.soak
@pytest.mark.seeds(20)
def test_50_000_random_calls_match(make_cluster, tmp_path, seed):
    """Two checkers share the servers and the calls. Each waits for most of its time."""
    mounts = make_cluster(clients=6).mounts
    with ProcessPoolExecutor(2) as pool:
        for run in [pool.submit(check, mounts[n::2], tmp_path, seed + ((n + 1) << 31), 25_000)
                    for n in range(2)]:
            run.result()


@pytest.mark.tcp_only
@pytest.mark.seeds(1)
def test_a_recall_that_is_dropped_on_purpose_is_caught(make_cluster, views, tmp_path, seed):
    broken = make_cluster(osts=1, clients=3, settings={"debug.faults": "mds_drop_recall=error"})
    with pytest.raises(Mismatch) as caught:
        Checker(broken.mounts, tmp_path, layouts=[""], shrink_seconds=1).run(seed, 5000)
    mismatch = caught.value
    print(mismatch)
    assert "mds_drop_recall acts" in broken.log("mds")
    assert f"SHEEN_SEED={mismatch.seed} " in str(mismatch)
    assert all(str(call) in str(mismatch) for call in mismatch.shortest.calls)
    # It is the recall that was missed: where none is dropped, the same calls pass.
    sound = Checker(views[:3], tmp_path, layouts=[""])
    assert sound.replay(mismatch.seed, mismatch.shortest.calls) is None


@pytest.mark.tcp_only
def test_shrinking_keeps_what_is_needed_and_stops_in_time():
    def failing_part(items):
        return items[:items.index(700) + 1] if {3, 141, 700} <= set(items) else None

    assert shrink(list(range(1000)), failing_part, seconds=60) == [3, 141, 700]
    assert shrink(list(range(1000)), failing_part, seconds=0) == list(range(1000))
