"""Fair service: shares with no set-up, weights, caps, the file of rules, and `sheen top`.

A fault point or a cap sets every rate that is compared here, far below what the machine can do.
"""

import json
import os
import pty
import subprocess
import time
from statistics import median

import pytest

from job_load import Job, rates, running
from support import MIB, assert_holds, documented, refusal, sheen, wait_for
from support import write_random, write_synced
from tools_support import report
from users import OWNER, STRANGER, as_user

# Caps reach a client with its next renewal, and these come four to a timeout.
PROMPT = {"mds.client_timeout": "2s"}
RENEWAL = 0.6
tcp_only = pytest.mark.tcp_only


def set_rules(cluster, *rules):
    path = cluster.dir / "rules.yaml"
    path.write_text(json.dumps({"rules": rules}))
    sheen("rules", "set", cluster.mnt, path)


def make_sparse(paths, size=1024 * MIB):
    """An OST serves their holes as it does data."""
    for path in paths:
        write_synced(path, b"x")
        os.truncate(path, size)
    return paths


def on_one_ost(make_cluster, faults, clients=1, **settings):
    cluster = make_cluster(osts=1, clients=clients, settings=settings)
    sheen("setstripe", "-c", "1", cluster.mnt)
    cluster.restart("oss0", faults)
    return cluster


def top(cluster):
    return report("top", cluster.mnt)["jobs"]


@tcp_only
@pytest.mark.parametrize("load, faults", [("buffered", "oss_slow_disk=delay:10ms"),
                                          ("read", "oss_before_read=delay:300ms")])
def test_one_reader_gets_its_share_of_a_slow_ost_beside_64(make_cluster, load, faults):
    cluster = on_one_ost(make_cluster, faults)
    paths = make_sparse([cluster.mnt / str(number) for number in range(65)])
    with running(Job("many", load, paths[1:])) as (many,), \
            running(Job("one", load, paths[:1])) as (one,):
        # What the 64 began while they were alone is served first.
        one.await_progress(32 * MIB)
        others, own = rates([many, one], 4)
    assert 0.4 <= own / (own + others) <= 0.65


@tcp_only
def test_one_writer_gets_its_share_of_a_slow_ost_beside_many(make_cluster):
    """They are users with no jobs."""
    cluster = on_one_ost(make_cluster, "oss_slow_disk=delay:10ms")
    cluster.mnt.chmod(0o777)
    paths = [cluster.mnt / str(number) for number in range(17)]
    with running(Job(None, "write", paths[1:], OWNER),
                 Job(None, "write", paths[:1], STRANGER)) as jobs:
        others, own = rates(jobs, 2, settling=1)
    assert 0.4 <= own / (own + others) <= 0.65


@pytest.mark.soak
@pytest.mark.parametrize("load", ["read", "write"])
def test_more_threads_than_the_mount_has_buffers_leave_another_job_its_share(make_cluster, load):
    cluster = on_one_ost(make_cluster, "oss_slow_disk=delay:10ms")
    paths = make_sparse([cluster.mnt / str(number) for number in range(301)])
    with running(Job("many", load, paths[1:]), Job("one", load, paths[:1])) as jobs:
        others, own = rates(jobs, 6, settling=6)
    assert own / (own + others) >= 0.4


def test_writes_that_wait_for_their_turn_outside_a_full_pool_arrive_whole(make_cluster, rng):
    cluster = on_one_ost(make_cluster, "oss_slow_disk=delay:5ms", clients=2,
                         **{"oss.buffer_size": "32M", "oss.fair_depth": "4M"})
    with running(Job("many", "write", [cluster.mnt2 / str(number) for number in range(4)])):
        data = write_random(cluster.mnt / "file", 40 * MIB + 5, rng)
        assert_holds(cluster.mnt2 / "file", data)


@tcp_only
def test_a_weight_is_shared_by_all_the_jobs_that_its_rule_matches(make_cluster):
    cluster = on_one_ost(make_cluster, "oss_slow_disk=delay:5ms", clients=2,
                         **{"oss.fair_depth": "4M"})
    set_rules(cluster, {"user": 0, "weight": 100}, {"job": "urgent", "weight": 300})
    # An OST has the rules from the heartbeat with which it starts.
    cluster.restart("oss0", "oss_slow_disk=delay:5ms")
    make_sparse([cluster.mnt / name for name in "abc"])
    with running(Job("urgent", "read", [cluster.mnt / "a"]), Job("b", "read", [cluster.mnt / "b"]),
                 Job("c", "read", [cluster.mnt2 / "c"])) as jobs:
        found = rates(jobs, 2)
    assert [rate / sum(found) for rate in found] == pytest.approx([0.75, 0.125, 0.125], abs=0.06)


@tcp_only
def test_caps_hold_across_four_clients_and_change_while_jobs_run(make_cluster):
    cluster = make_cluster(clients=4, settings=PROMPT)
    sheen("setstripe", "-c", "-1", cluster.mnt)
    for number in range(4):
        write_synced(cluster.mnt / str(number), bytes(16 * MIB))
    cluster.mnt.chmod(0o777)
    set_rules(cluster, {"job": "data", "bandwidth": "24M"}, {"user": OWNER, "operations": 400})
    time.sleep(RENEWAL)
    data = [Job("data", load, [mount / str(number)]) for number, (mount, load)
            in enumerate(zip(cluster.mounts, ("read", "buffered", "ring", "write")))]
    names = [Job(None, "create", [mount / f"names{number}"], OWNER)
             for number, mount in enumerate(cluster.mounts)]
    with running(*data, *names) as jobs:
        found = rates(jobs, 3)
        assert sum(found[:4]) == pytest.approx(24 * MIB, rel=0.1)
        assert sum(found[4:]) == pytest.approx(400, rel=0.1)
        assert all(job["capped"] for job in top(cluster) if job["job"] == "data")

        set_rules(cluster, {"volume": str(cluster.mnt), "operations": 200})
        for job in data:
            job.__exit__()
        assert sum(rates(names, 2, settling=RENEWAL)) == pytest.approx(200, rel=0.1)


@tcp_only
def test_a_capped_writer_holds_up_neither_a_recall_nor_its_neighbours(make_cluster, rng):
    cluster = make_cluster(osts=1, settings=PROMPT)
    with running(Job("slow", "write", [cluster.mnt / "file"])) as (job,):
        set_rules(cluster, {"job": "slow", "bandwidth": "64K"})
        wait_for(lambda: rates([job], 0.3, settling=0) == [0], "the cap to stop the job")
        # Its next write waits for 16 s.
        start, accepted = time.monotonic(), job.done()
        assert_holds(cluster.mnt2 / "file", b"w" * min(accepted, 32 * MIB))
        write_random(cluster.mnt / "other", 4 * MIB, rng)
        cluster.restart("mds")
        write_random(cluster.mnt2 / "other", MIB, rng)
        assert job.done() == accepted
        sheen("rules", "clear", cluster.mnt)
        job.await_progress(accepted + 8 * MIB)

        set_rules(cluster, {"job": "slow", "bandwidth": "64K"})
        wait_for(lambda: rates([job], 0.3, settling=0) == [0], "the cap to stop the job again")
    # Neither killing the job nor unmounting waits for the cap.
    cluster.stop("client1")
    assert time.monotonic() - start < 12
    assert "evict" not in cluster.log("mds")


@tcp_only
def test_a_stat_does_not_wait_for_the_commits_of_another_users_storm(make_cluster):
    commit = 0.1
    cluster = make_cluster(osts=1, clients=1, settings={"net.credits": 8, "client.loops": 1})
    paths = [cluster.mnt / str(number) for number in range(32)]
    (cluster.mnt / "quiet").mkdir()
    for path in paths:
        path.touch()
    for number in range(9):
        (cluster.mnt / f"quiet/{number}").mkdir()
    cluster.stop("client1")
    cluster.restart("mds", f"mds_before_commit=delay:{int(commit * 1000)}ms")
    cluster.start("client1")
    times = []
    with running(Job("storm", "label", paths)), as_user(STRANGER):
        for number in range(9):
            start = time.monotonic()
            assert not (cluster.mnt / f"quiet/{number}/absent").exists()
            times.append(time.monotonic() - start)
    assert median(times) < commit / 4


MISTAKES = {
    "": (1, "rules:"),
    "rule:\n": (1, "rules:"),
    "rules:\n  user: 1\n": (2, "a list"),
    "rules:\n  - user: 1\n    weight: 5\n  - weight: 5\n": (4, "nobody"),
    "rules:\n  - user: 1\n": (2, "does nothing"),
    "rules:\n  - user: 1\n    wieght: 5\n": (3, "expected job"),
    "rules:\n  - user: 1\n    weight: 0\n": (3, "1 to 10000"),
    "rules:\n  - user: 1\n    weight: 5\n    user: 2\n": (4, "twice"),
    "rules:\n  - user: 1\n    bandwidth: 1K\n": (3, "64K"),
    "rules:\n  - user: 1\n    operations: -1\n": (3, "operations"),
    "rules:\n  - user: no such\n    weight: 5\n": (2, "no user"),
    "rules:\n  - job:\n    weight: 5\n": (2, "no value"),
    "rules:\n  - job: [a, b]\n": (2, "one value"),
    'rules:\n  - job: "\\e[2J"\n    weight: 5\n': (2, "printable"),
    f"rules:\n  - job: {'j' * 64}\n    weight: 5\n": (2, "63 bytes"),
    "rules:\n  - volume: 40000\n": (2, "its number"),
    "rules:\n  - volume: /\n": (2, "not on a Sheen mount"),
    "rules:\n  - volume: MOUNT/folder\n": (2, "top of a volume"),
    "rules:\n  - {job: a, weight: 1}\n  - {job: a, operations: 1}\n": (3, "rule 1"),
    "rules:\n  - &a {job: a, weight: 1}\n  - *a\n": (3, "aliases"),
    'rules:\n  - job: "a\n    weight: 5\n': (2, "YAML"),
    "rules: []\n---\nrules: []\n": (2, "nothing after"),
    "rules:\n" + "".join(f"  - {{user: {n}, weight: 1}}\n" for n in range(1025)): (1026, "1024"),
}


@tcp_only
def test_rules_are_taken_whole_or_refused_with_a_line_and_outlast_a_crash(make_cluster, tmp_path):
    cluster, path = make_cluster(osts=1, clients=1), tmp_path / "rules.yaml"
    (cluster.mnt / "folder").mkdir()
    set_rules(cluster, {"job": 'a "b": \\é', "user": "root", "weight": 7, "bandwidth": "1G"},
              {"volume": str(cluster.mnt), "operations": 90000})
    expected = report("rules", "show", cluster.mnt)
    unset = dict.fromkeys(("job", "user", "volume", "weight", "bandwidth", "operations"))
    assert expected["rules"] == [
        unset | {"job": 'a "b": \\\\é', "user": 0, "weight": 7, "bandwidth": 1024 * MIB},
        unset | {"volume": 0, "operations": 90000}]

    for text, (line, words) in MISTAKES.items():
        path.write_text(text.replace("MOUNT", str(cluster.mnt)))
        message = refusal("sheen", "rules", "set", cluster.mnt, path)
        assert f"{path}, line {line}: " in message and words in message, text[:80]
    path.write_text(documented("fairness.md", "yaml").replace("alice", "root")
                    .replace("/scratch/vision", str(cluster.mnt)))
    assert len(report("rules", "set", "--dry-run", cluster.mnt, path)["rules"]) == 3
    cluster.kill("mds")
    cluster.start("mds")
    assert report("rules", "show", cluster.mnt) == expected

    path.write_text(sheen("rules", "show", cluster.mnt))
    assert report("rules", "set", cluster.mnt, path) == expected
    set_rules(cluster, {"volume": 0, "operations": 90000})
    events = map(json.loads, sheen("audit", "--json", cluster.mnt).splitlines())
    assert [(event["action"], event["detail"].split(",")[-1]) for event in events
            if event["action"].startswith("rule")] == [
        ("rule add", " bandwidth 1G"), ("rule add", "volume 0: operations 90000"),
        ("rule remove", " bandwidth 1G")]

    sheen("key", "add", cluster.mnt, tmp_path / "client.key")
    as_client = [cluster.admin_flags()[0], f"--key={tmp_path}/client.key"]
    for command in (["top"], ["rules", "show"], ["rules", "clear"]):
        assert "admin key" in refusal("sheen", *command, *as_client)


@tcp_only
def test_top_shows_each_jobs_work_under_its_own_name_as_text(make_cluster):
    cluster = on_one_ost(make_cluster, "oss_slow_disk=delay:20ms", clients=2)
    make_sparse([cluster.mnt / "in", cluster.mnt / "lent", cluster.mnt / "out"])
    odd, shown = "\033[2J\nroot \udcff", "\\x1b[2J\\nroot \\xff"
    work = {"kernel": "read_bytes", "ring": "read_bytes", "behind": "written_bytes",
            "log": "operations", shown: "operations"}

    def all_at_work():
        jobs = {job["job"]: job for job in top(cluster)}
        return all(jobs.get(name, {}).get(field) for name, field in work.items()) and jobs

    set_rules(cluster, {"volume": 0, "operations": 500})
    cluster.restart("client1")
    with running(Job("kernel", "buffered", [cluster.mnt / "in"]),
                 Job("ring", "ring", [cluster.mnt / "lent"]),
                 Job("behind", "write", [cluster.mnt / "out"]),
                 Job("log", "create", [cluster.mnt / "names"]),
                 Job(odd, "look", [cluster.mnt2 / "out"])):
        jobs = wait_for(all_at_work, "every job to be shown")
        assert not any(jobs[name]["written_bytes"] for name in work if name != "behind")
        assert not jobs["behind"]["read_bytes"] and jobs["behind"]["queued_ms"] > 0
        assert not jobs.get(None, {}).get("read_bytes")
        assert f" {shown}\n" in sheen("top", cluster.mnt)

        ours, theirs = pty.openpty()
        subprocess.run(["sheen", "top", "--count=2", "--interval=100ms", cluster.mnt],
                       stdout=theirs, check=True)
        screens = b""
        while screens.count(shown.encode()) < 2:
            screens += os.read(ours, MIB)
        os.close(ours)
        os.close(theirs)
        assert screens.count(b"\033") == 2 * screens.count(b"\033[H\033[2J") == 4
