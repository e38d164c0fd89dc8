"""Clients race while messages overtake each other, and some one order must explain the results."""

import pytest

from model.calls import Call
from model.history import Event, Verdict, judge
from model.racing import Impossible, check_races
from support import scaled

pytestmark = pytest.mark.tcp_only

ROUNDS = scaled(30, guest=0, soak=300)
# A point logs its first act, and a client has no log file until it has mounted.
JITTER = "net_send=jitter:2ms@30+net_receive=jitter:2ms@30"


@pytest.mark.seeds(scaled(1, guest=0, soak=10))
def test_racing_calls_could_have_happened_in_one_order(make_cluster, seed):
    cluster = make_cluster(osts=2, clients=3, settings={"debug.faults": JITTER})
    tally = check_races(cluster.mounts, seed, ROUNDS)
    print(dict(tally))
    assert tally["overlaps"] > ROUNDS
    assert tally["undecided"] <= ROUNDS // 10
    for daemon in ("mds", *cluster.clients):
        assert "net_send acts" in cluster.log(daemon) and "net_receive acts" in cluster.log(daemon)


@pytest.mark.seeds(1)
def test_the_rules_allow_what_a_local_file_system_does(tmp_path, seed):
    assert check_races([tmp_path] * 3, seed, 4 * ROUNDS)["undecided"] <= ROUNDS // 10


@pytest.mark.seeds(1)
def test_a_history_with_dropped_recalls_is_rejected(make_cluster, seed):
    broken = make_cluster(osts=1, clients=3, settings={"debug.faults": "mds_drop_recall=error"})
    with pytest.raises(Impossible, match=r"SHEEN_SEED=\d+: no order") as caught:
        check_races(broken.mounts, seed, 200)
    assert judge(caught.value.shortest) is Verdict.IMPOSSIBLE


def history(*rows):
    """Each row is: began, ended, client, result, the call's name and its arguments."""
    return [Event(began, ended, Call(client, 0, name, tuple(arguments)), result)
            for began, ended, client, result, name, *arguments in rows]


MADE = (0, 1, 0, None, "create", "a", 0o1)
OPENED = [(0, 1, 0, None, "open", "a", 0o1), (2, 3, 1, None, "open", "a", None),
          (4, 5, 2, None, "open", "a", None), (6, 7, 0, None, "write", 0, b"A")]
IMPOSSIBLE = {
    "a stale absence": [MADE, (2, 3, 1, "ENOENT", "mode", "a")],
    "a stale listing": [MADE, (2, 3, 0, None, "unlink", "a"), (4, 5, 1, True, "listed", "a")],
    "two exclusive creators": [(0, 3, 0, None, "create", "a", 0o1),
                               (1, 2, 1, None, "create", "a", 0o4)],
    "a gap in a replacement": [MADE, (2, 3, 0, None, "create", "b", 0o4),
                               (4, 7, 0, None, "rename", "b", "a", ""),
                               (5, 6, 1, "ENOENT", "mode", "a")],
    "an exchange after a move": [MADE, (2, 3, 0, None, "rename", "a", "b", ""),
                                 (4, 5, 1, None, "rename", "b", "a", "EXCHANGE")],
    "new bytes, then old": [*OPENED, (8, 13, 0, None, "write", 0, b"B"),
                            (9, 10, 1, b"B", "read", 0), (11, 12, 2, b"A", "read", 0)],
    "a stale end of file": [*OPENED, (8, 9, 1, b"", "read", 0)],
    "a lost append": [*OPENED, (8, 11, 1, None, "append", b"B"), (9, 10, 2, None, "append", b"C"),
                      (12, 13, 0, 2, "size")],
}
POSSIBLE = {
    "old bytes, then new": [*OPENED, (8, 13, 0, None, "write", 0, b"B"),
                            (9, 10, 1, b"A", "read", 0), (11, 12, 2, b"B", "read", 0)],
    "an exchange that finds one file twice": [MADE, (2, 5, 0, None, "rename", "a", "b", ""),
                                              (3, 4, 1, None, "rename", "b", "a", "EXCHANGE")],
    "a chmod after its name has gone": [
        MADE, (2, 9, 1, None, "chmod", "a", 0o4), (3, 4, 0, None, "rename", "a", "b", ""),
        (5, 6, 0, 0o1, "mode", "b"), (10, 11, 0, 0o4, "mode", "b")],
}


@pytest.mark.parametrize("case", IMPOSSIBLE | POSSIBLE)
def test_the_verdict_on(case):
    verdict = judge(history(*(IMPOSSIBLE | POSSIBLE)[case]))
    assert verdict is (Verdict.POSSIBLE if case in POSSIBLE else Verdict.IMPOSSIBLE)


def test_a_search_that_would_take_too_long_gives_up():
    """Twelve appends at once have 479,001,600 orders, and none of them leaves 13 bytes."""
    opens = [(2 * n, 2 * n + 1, n, None, "open", "a", 0o1) for n in range(12)]
    appends = [(30 + n, 50 + n, n, None, "append", bytes([n])) for n in range(12)]
    assert judge(history(*opens, *appends, (70, 71, 0, 13, "size"))) is Verdict.UNDECIDED
