"""Wherever the power is cut, the stores open and hold all that was acknowledged. See power/."""

import contextlib
import json
import os
import socket
import subprocess

import pytest

import promises
from cluster import Cluster
from power.drive import DIRECTORIES, GROWTH, PARTITION_SIZE, PARTITIONS, Order, Phase, halves
from power.write_log import Cut, WriteLog
from promises import ROUND
from support import GIB, KIB, ROOT, SOAK, assert_holds, run, sheen, write_synced

CUTS = 200 if SOAK else 8
RESTART_ALL = {"mds": "", "oss0": "", "oss1": ""}
# A store that opens turns its log into a table, and four tables start a compaction.
SOUND = [Phase(ROUND, {})]
if SOAK:
    SOUND += [Phase(2 * ROUND, RESTART_ALL, churns=n % 2 == 1) for n in range(5)]
UNSOUND = [
    Phase(ROUND // 2, {"oss0": "oss_skip_flush=error"}, grows=True),
    Phase(ROUND // 2, {"oss0": "kv_skip_sync=error"}),
    Phase(ROUND // 2, {"oss0": "", "mds": "kv_skip_sync=error"}),
]

pytestmark = pytest.mark.tcp_only


@contextlib.contextmanager
def mounted(image, directory):
    with contextlib.ExitStack() as mounts:
        for number, place in enumerate(PARTITIONS):
            options = f"loop,nouuid,offset={number * PARTITION_SIZE},sizelimit={PARTITION_SIZE}"
            run("mount", "--mkdir", "-t", "xfs", "-o", options, image, directory / place)
            mounts.callback(run, "umount", "--lazy", directory / place)
        yield


def make_file_systems(image):
    with image.open("wb") as file:
        file.truncate(len(PARTITIONS) * PARTITION_SIZE)
    for number in range(len(PARTITIONS)):
        device = run("losetup", "--find", "--show", f"--offset={number * PARTITION_SIZE}",
                     f"--sizelimit={PARTITION_SIZE}", image).stdout.strip()
        try:
            run("mkfs.xfs", "-q", device)
        finally:
            run("losetup", "--detach", device)


class Recording:
    def __init__(self, directory, seed, phases):
        self.base, self.image = directory / "base.img", directory / "drive.img"
        self.home = directory / "cluster"
        total = sum(phase.steps for phase in phases)
        self.plans = {name: promises.plan(f"{seed} {name}", total) for name in DIRECTORIES}
        self.halves = halves(phases)
        self.format(directory / "new")
        self.log = self.record(directory / "writes.img",
                               Order(socket.gethostname(), self.home, seed, phases))

    def format(self, scratch):
        cluster = Cluster(scratch, osts=2, clients=1)
        cluster.up()
        (cluster.mnt / DIRECTORIES[0]).mkdir()
        sheen("setstripe", "-c", 2, "-S", "64K", cluster.mnt / DIRECTORIES[0])
        cluster.down()
        make_file_systems(self.image)
        with mounted(self.image, self.home):
            run("cp", "--archive", f"{scratch}/.", self.home)
        run("cp", "--sparse=always", self.image, self.base)

    def record(self, log, order):
        with log.open("wb") as file:
            file.truncate(4 * GIB)
        # Flushes that overtook each other would be logged as if the first had covered nothing.
        in_order = {"RDMA_VM_CPUS": "1", "RDMA_VM_BOOT_ARGS": "preempt=none"}
        subprocess.run(
            [ROOT / "tests/rdma/rdma-vm", "--drive", self.image, "--drive", log, "--timeout",
             "1500" if SOAK else "500", "--", "env", "--chdir=tests/cluster", "/usr/bin/python3",
             "-m", "power.record", json.dumps(order, default=str)],
            cwd=ROOT, env=os.environ | in_order, check=True)
        return WriteLog(log)

    def span(self, first, last):
        """The entries from the beginning of one phase to the end of another."""
        return (self.log.find(f"phase {first}") + 1,
                self.log.find("over", self.log.find(f"phase {last}")) + 1)

    @contextlib.contextmanager
    def cluster_after(self, cut):
        self.image.unlink()
        run("cp", self.base, self.image)
        self.log.replay(cut, self.image)
        cluster = Cluster(self.home, osts=2, clients=1)
        with mounted(self.image, self.home):
            try:
                cluster.up()
                yield cluster
            except (AssertionError, OSError):
                for name in cluster.running:
                    print(f"---- {name}", *cluster.log(name).splitlines()[-10:], sep="\n")
                raise
            finally:
                cluster.down()

    def check_promises(self, cluster, cut):
        for name, steps in self.plans.items():
            promises.check(cluster.mnt / name, steps, self.log.count(f"done {name}", cut))
            for half in self.halves[:self.log.count("done snapshot", cut)]:
                promises.check(cluster.mnt / f".snap/{half}" / name, steps[:half], half)
        if self.log.count("done growing", cut):
            assert_holds(cluster.mnt / "growth", GROWTH)

    def check(self, cut):
        print(cut)
        with self.cluster_after(cut) as cluster:
            assert len(cluster.running) == 4, "a target has lost its label"
            # First, since a block that is wrongly taken for free would show only then.
            sheen("setstripe", "-c", 2, "-S", "64K", cluster.mnt / "later")
            later = bytes(range(256)) * 2 * KIB
            write_synced(cluster.mnt / "later", later)
            self.check_promises(cluster, cut)
            assert_holds(cluster.mnt / "later", later)
            sheen("fsck", cluster.mnt)

    def finds_loss(self, cut):
        try:
            with self.cluster_after(cut) as cluster:
                self.check_promises(cluster, cut)
        except (AssertionError, OSError) as loss:
            print(f"{cut} loses, as it should: {loss}")
            return True
        return False


def choose_cuts(log, start, end, rng):
    """Half of them keep only what was flushed, and half some of the unflushed writes too.

    Up to a fifth fall close to where a store turns to a new log, which chance would mostly miss.
    """
    moments = log.moments(start, end)
    turns = [at for at in range(start, end) if log.entries[at].mark == "new log"]
    print(f"{end - start} entries, {len(moments)} moments, new logs at {turns}")

    def choose(among, count):
        close = [kept for kept in among if any(-20 <= kept - turn <= 60 for turn in turns)]
        chosen = rng.sample(close, min(len(close), count // 5))
        return chosen + rng.sample(sorted({*among} - {*chosen}), count - len(chosen))

    before_flushes = [kept for kept in moments if log.unflushed(kept)]
    return ([Cut(kept) for kept in choose(moments, CUTS // 2 - 1)] + [Cut(end)]
            + [Cut(kept, rng.getrandbits(31)) for kept in choose(before_flushes, CUTS // 2)])


@pytest.mark.timeout(3600 if SOAK else 800)
def test_no_cut_loses_a_promise_unless_a_flush_is_left_out(tmp_path, seed, rng):
    if (support := run(ROOT / "tests/rdma/supported", check=False)).returncode:
        pytest.skip(support.stderr)
    recording = Recording(tmp_path, seed, SOUND + UNSOUND)
    log = recording.log
    for cut in choose_cuts(log, *recording.span(0, len(SOUND) - 1), rng):
        recording.check(cut)

    for number, phase in enumerate(UNSOUND, len(SOUND)):
        start, end = recording.span(number, number)
        recording.check(Cut(start))
        promised = [at + 1 for at in range(start, end) if log.entries[at].mark.startswith("done")]
        assert any(recording.finds_loss(Cut(kept)) for kept in reversed(promised)), (
            f"no cut shows a loss with {phase.restarts}")
