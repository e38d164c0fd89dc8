"""Seeded random calls from three clients, each compared with a local file system."""

from concurrent.futures import ProcessPoolExecutor

import pytest

from model.sequential import Checker, Mismatch
from model.shrink import shrink
from support import KIB, MIB, scaled

# A soak makes 20 x 2 x 25,000 = 1,000,000 calls.
SEEDS = scaled(1, guest=1, soak=20)
CHECKERS = scaled(2, guest=1)
CALLS = scaled(3000, guest=150, soak=25_000)


def check(views, local, seed):
    checker = Checker(views, local, largest=scaled(6 * MIB, guest=100 * KIB))
    checker.run(seed, CALLS)
    return checker.tally


@pytest.mark.seeds(SEEDS)
def test_random_calls_match_a_local_file_system(views, tmp_path, seed):
    with ProcessPoolExecutor(CHECKERS) as pool:
        runs = [pool.submit(check, views[:3], tmp_path, seed + (n << 31)) for n in range(CHECKERS)]
        for tally in (run.result() for run in runs):
            succeeded = sum(count for (_, success), count in tally.items() if success)
            assert tally.total() >= CALLS
            assert succeeded > CALLS // 4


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
