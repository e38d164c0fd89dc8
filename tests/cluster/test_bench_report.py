"""The rules by which `make bench` turns runs into ratios."""

import pytest

from report import Run, ratio, render, verdict

pytestmark = pytest.mark.tcp_only


def runs_of(row, **values):
    return [Run(system.replace("_", "-"), 1, f"{row} {value} unit\n")
            for system, value in values.items()]


def test_the_median_is_compared_with_the_best_peer():
    runs = runs_of("seq_read", sheen=10, a=100, b=200, c=50)
    runs += runs_of("seq_read", sheen=600) + runs_of("seq_read", sheen=9000)
    assert ratio(runs, "seq_read") == 3


def test_less_cpu_is_better():
    assert ratio(runs_of("seq_read_cpu", sheen=1, a=4, b=2, c=8), "seq_read_cpu") == 2


def test_two_settings_of_one_peer_do_not_make_a_third_peer():
    runs = runs_of("seq_read", sheen=600, a=100, a_fsync=200, b=50)
    runs.append(Run("c", 1, "", "no end"))
    assert ratio(runs, "seq_read") is None
    assert "c did not finish round 1: no end" in render(runs)


@pytest.mark.parametrize("row, check, good, bad", [
    ("shared_write_2clients", "shared_write_2clients_lost", 0, 3),
    ("write_fsync", "write_fsync_flushes", 0.98, 0.01),
])
def test_a_result_that_cheats_does_not_count(row, check, good, bad):
    def run(system, value, proof):
        return Run(system, 1, f"{row} {value} unit\n{check} {proof} unit\n")

    peers = [run("a", 900, bad), run("b", 200, good), run("c", 100, good)]
    assert ratio([run("sheen", 400, good), *peers], row) == 2
    assert ratio([run("sheen", 400, bad), *peers], row) is None
    assert "(900)" in render(peers)


def verdict_of(row, *outputs):
    return verdict([Run("sheen", 1, output) for output in outputs], row)[-1]


@pytest.mark.parametrize("row, good, bad", [
    ("scaleout_read_16_share", 90, 89.9),
    ("many_client_memory", 511, 512),
    ("torch_import_ratio", 2, 2.1),
])
def test_a_row_of_sheen_alone_is_held_to_its_bound(row, good, bad):
    assert verdict_of(row, f"{row} {good} unit") == "met"
    assert verdict_of(row, f"{row} {bad} unit") == "missed"


@pytest.mark.parametrize("size, word", [(2048, "met"), (8, "(met)")])
def test_a_verdict_below_the_full_size_is_in_brackets(size, word):
    assert verdict_of("mmap_touch_share", f"mmap_size {size} MiB\nmmap_touch_share 99 %") == word


@pytest.mark.parametrize("trip, overlap, word", [(2.2, 14, "met"), (0.1, 14, ""), (2.2, 2, "")])
def test_a_delay_counts_only_if_it_is_latency(trip, overlap, word):
    output = f"delay_round_trip {trip} ms\ndelay_overlap {overlap} reads\ndelay_read_share 99 %"
    assert verdict_of("delay_read_share", output) == word


def test_a_crowd_must_finish_and_lose_nobody_in_any_round():
    calm, evicting = (f"crowd_leave 1 s\ncrowd_evictions {count} clients" for count in (0, 1))
    assert verdict_of("crowd_evictions", calm, calm, calm) == "met"
    assert verdict_of("crowd_evictions", calm, calm, evicting) == "missed"
    assert verdict_of("crowd_evictions", "crowd_evictions 0 clients") == ""
