"""Seeded faults on every daemon, under the model checker and under ledgers of promised bytes."""

import json
import random
import re
import shutil
from functools import partial

import pytest

from chaos import faults
from chaos.harm import note
from chaos.ledger import TOP, Ledger
from chaos.load import Load, prepare
from chaos.records import record
from model.sequential import LAYOUTS
from model.volumes import CHANCES, drop_snapshots
from protection import CODED, MIRRORED
from quotas import assert_all_adds_up
from support import SOAK, rename_with, run, scaled, sheen, together, wait_for

pytestmark = pytest.mark.tcp_only

TIMEOUT = 1
SETTINGS = {"mds.client_timeout": f"{TIMEOUT}s", "net.timeout": "600ms",
            "client.connect_timeout": "60s", "client.cache_size": "64M"}
# For even seeds: messages overtake each other, and more faults fall between a commit and its reply.
JITTER = {"debug.faults": "net_send=jitter:2ms+net_receive=jitter:2ms"
                          "+mds_after_commit=jitter:10ms+oss_after_commit=jitter:10ms"}


# Short enough for outages to start rebuilds, and for pauses to start folds.
UPKEEP = {"mds.rebuild_delay": "1s", "mds.fold_delay": "200ms", "client.slow_time": "300ms",
          "oss.rebuild_share": 100}
KINDS = {"plain": LAYOUTS, "mirrored": MIRRORED, "coded": CODED, "snapshots": CODED + MIRRORED}


def lose_a_target(cluster, rng):
    def is_protected():
        return '"degraded_files": 0' in cluster.administer("status", "--json", check=False)

    wait_for(is_protected, "every file to have its protection")
    index = rng.randrange(len(cluster.osses))
    note(cluster, f"destroying oss{index}")
    cluster.kill(f"oss{index}")
    run("rm", "-r", cluster.dir / f"ost{index}")
    assert json.loads(cluster.administer("ost fail", index, "--wait", "--json"))["lost_files"] == 0


def delete_volumes(cluster):
    """Those of episodes that a fault has ended still have their files."""
    for each in json.loads(cluster.administer("volume list", "--json"))["volumes"][1:]:
        drop_snapshots(cluster.administer, each["path"])
        assert_all_adds_up(root := cluster.mnt / each["path"][1:])
        shutil.rmtree(root, ignore_errors=True)
        cluster.administer("volume delete", each["path"])


def assert_all_space_comes_back(cluster):
    shutil.rmtree(cluster.mnt / TOP)
    cluster.administer("snapshot schedule", "/", "--off")
    drop_snapshots(cluster.administer, "/")
    wait_for(lambda: not any(cluster.used().values()), "all space to come back")


@pytest.mark.timeout(scaled(240, guest=240, soak=900))
@pytest.mark.seeds(scaled(1, guest=1, soak=10))
@pytest.mark.parametrize("kind", scaled(["plain", "snapshots"], guest=["plain"],
                                        soak=["plain", "mirrored", "coded", "snapshots"]))
def test_faults_lose_nothing_that_was_promised(make_hosted_cluster, tmp_path, seed, tally, kind):
    cluster = make_hosted_cluster(osts=3 if kind == "plain" else 5, clients=3,
                                  settings=SETTINGS | UPKEEP | ({} if seed % 2 else JITTER))
    # Limits that nobody reaches, so that allowances are granted and ended throughout.
    sheen("project", "-p", 1, "-s", cluster.mnt)
    cluster.administer("setquota", "-p", 1, "-B", "8G", "-I", 20000)
    if kind == "snapshots":
        cluster.administer("snapshot schedule", "/", "--every", "1s", "--keep", 2)
    load = Load(cluster, tmp_path, seed, KINDS[kind], volumes=kind == "snapshots")
    load.await_progress()
    struck, marks = set(), load.harm.marks()
    for each in faults.plan(cluster, random.Random(seed), scaled(1, guest=1, soak=9)):
        together(*(partial(faults.inflict, cluster, fault, TIMEOUT) for fault in each.faults))
        for fault in each.faults:
            tally[f"faults: {fault.kind} {fault.role}"] += 1
            tally["faults"] += 1
            struck.add(fault.daemon)
            tally["faults that outlasted the timeout"] += fault.length > 1
        if each.recovers:
            load.await_progress()
            for mark in marks:
                # A crowded machine can keep a client silent for a timeout, so this is no failure.
                if mark.client not in struck and load.harm.excuses_a_loss(mark):
                    note(cluster, f"{mark.client} was evicted with no fault of its own")
                    tally["evictions with no fault on that client"] += 1
            struck, marks = set(), load.harm.marks()
            note(cluster, "the loads go on")
    load.stop()

    # What was promised must be on the disks, and not just in somebody's memory.
    for name in cluster.daemons:
        note(cluster, f"killing {name}")
        cluster.kill(name)
    cluster.up()
    for name in cluster.daemons:
        note(cluster, f"started {name}")
    if kind != "plain":
        lose_a_target(cluster, random.Random(seed))
    load.audit()
    delete_volumes(cluster)
    assert_all_adds_up(cluster.mnt)
    report = json.loads(cluster.administer("fsck", "--json"))
    assert report["clean"] and report["inodes"] and report["objects"], report
    tally["inodes that fsck found clean"] += report["inodes"]

    if kind == "snapshots":
        assert_all_space_comes_back(cluster)
        assert not SOAK or all(load.tally[f"of them {name}"] for name in CHANCES)

    tally.update(load.tally)
    reasons = re.findall(r"evicting client .*: (.*)", cluster.log("mds"))
    tally.update(f"evictions: {reason}" for reason in reasons)
    assert load.tally["audits"] and load.tally["calls that matched the model"]


@pytest.mark.timeout(240)
def test_the_ledger_catches_each_planted_fault(make_cluster, tmp_path):
    cluster = make_cluster(osts=1)
    ledger, top = Ledger(0, 1, prepare(cluster)), cluster.mnt / TOP
    cluster.stop("mds")
    shutil.copytree(cluster.dir / "mdt0", tmp_path / "earlier")
    cluster.start("mds")

    def find(name):
        return next((path for path in top.glob("*/**/*")
                     if path.name == name and path.lstat().st_size), None)

    def is_caught(words):
        with pytest.raises(AssertionError, match=words):
            ledger.audit()

    while not all(map(find, ["draft0", "checkpoint", "left", "appended0", "locked0"])):
        for _ in range(10):
            ledger.take_turn()
    ledger.audit()
    for name, words, tamper in [
        ("draft0", "draft0 holds", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
        ("checkpoint", "checkpoint holds", lambda data: data[:-1]),
        ("appended0", "twice", lambda data: data + record(0, 0)),
        ("appended0", "wrong bytes", lambda data: data + bytes(100)),
        ("locked0", "has lost", lambda data: data[len(record(0, 0)):]),
    ]:
        data = (path := find(name)).read_bytes()
        path.write_bytes(tamper(data))
        is_caught(words)
        path.write_bytes(data)

    left = find("left")
    rename_with("EXCHANGE", left, left.with_name("right"))
    is_caught("left holds a link")
    rename_with("EXCHANGE", left, left.with_name("right"))
    (top / "worker0").rename(top / "elsewhere")
    is_caught("came to no harm")
    (top / "elsewhere").rename(top / "worker0")
    ledger.audit()

    # A disk that forgets what it had flushed.
    for name in (*cluster.clients, "mds"):
        cluster.kill(name)
    shutil.rmtree(cluster.dir / "mdt0")
    (tmp_path / "earlier").rename(cluster.dir / "mdt0")
    cluster.up()
    is_caught("holds nothing")
