"""Every fault point of common/fault.h, as an error and as a crash, in each program that has it."""

import itertools
import os
import re
import signal
import stat
from functools import partial

import pytest

from failures import assert_out_of_service, in_background
from promises import Load
from support import ROOT, SOAK, run, sheen, wait_for

DECLARED = (ROOT / "common/fault.h").read_text()
POINTS = {name: programs.split()
          for name, programs in re.findall(r'\bX\((\w+),[\s\\]*"([a-z ]*)",', DECLARED)}
ACTIONS = ("error", "crash")
DAEMONS = {"mds": ("mds", "sheen-mds"), "oss": ("oss1", "sheen-oss"),
           "client": ("client1", "mount.sheen")}
# The points that a load passes again and again, and how many passes may go by. The rest act at
# their first pass.
MOST_SKIPPED = {r"net_.*": 60, r"mds_.*_commit": 25, r"oss_.*_(write|flush|commit)": 6}

pytestmark = pytest.mark.tcp_only


def points_in(*wanted):
    return [(program, name) for name, programs in POINTS.items() for program in programs
            if program in wanted]


@pytest.fixture
def hits(tmp_path, monkeypatch):
    """A file with a line of "PROGRAM POINT" for each point that has acted."""
    trace = tmp_path / "trace"
    trace.touch()
    monkeypatch.setenv("SHEEN_FAULT_TRACE", str(trace))
    return trace


def test_no_point_is_left_out():
    assert len(POINTS) == len(re.findall(r"^\tX\(", DECLARED, re.MULTILINE))
    assert {program for programs in POINTS.values() for program in programs} == {*DAEMONS, "mkfs"}
    tests = "".join(path.read_text() for path in (ROOT / "tests/cluster").glob("test_*.py"))
    assert not [name for name, programs in POINTS.items()
                if not programs and f"{name}=" not in tests]


def renew_ost(cluster, index):
    """Only a new OST writes its label, and has to grow."""
    run("mkfs.sheen", "--ost", "--fsname=sheen", f"--index={index}", f"--key={cluster.key}",
        f"--mgsnode={cluster.source().rpartition(':/')[0]}", "--reformat", "--replace",
        cluster.dir / f"ost{index}")


def start_armed(cluster, name, faults, hits):
    """False if the point acted while the daemon was starting, and it gave up."""
    try:
        cluster.start(name, faults)
    except AssertionError:
        if not hits.read_text():
            raise
        return False
    return True


def recover(cluster, name, point, action):
    """Checks what the fault has done to the daemon, and does what an administrator would."""
    if action == "crash":
        cluster.wait_for_crash(name)
    elif point.startswith("net_") or point == "mds_before_job":
        return
    else:
        assert_out_of_service(cluster, name)
        if name in cluster.running:
            cluster.stop(name)
    cluster.start(name)


@pytest.mark.seeds(10 if SOAK else 1)
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("program, point", points_in(*DAEMONS))
def test_a_fault_in_a_daemon_breaks_no_promise(make_cluster, hits, seed, rng, program, point,
                                               action):
    name, executable = DAEMONS[program]
    rng.seed(f"{seed} {program} {point} {action}")
    most = next((most for rule, most in MOST_SKIPPED.items() if re.fullmatch(rule, point)), 0)
    faults = f"{point}={action}@{rng.randint(most // 3, most)}x1"
    print(faults)
    cluster = make_cluster(osts=2, settings={"client.loops": 1})
    # One directory goes by calls to the MDS, and the other by the client's log.
    loads = [Load("shared", seed), Load("own", seed)]
    (cluster.mnt2 / "shared").mkdir()
    sheen("setstripe", "-c", 2, "-S", "64K", cluster.mnt2 / "shared")

    if program != "oss":
        loads[0].run_more(cluster.mnt, 2)
    if program == "client":
        cluster.kill(name)
    else:
        cluster.stop(name)
    if program == "oss":
        renew_ost(cluster, 1)
    started = start_armed(cluster, name, faults, hits)
    if not started:
        cluster.start(name)

    running = [in_background(partial(load.run, cluster.mnt, hits.read_text)) for load in loads]
    wait_for(lambda: hits.read_text() or all(each.done() for each in running), "the fault")
    assert hits.read_text() == f"{executable} {point}\n", [each.result() for each in running]
    loses_mount = started and (program, action) == ("client", "crash")
    if loses_mount:
        assert all(isinstance(each.exception(), OSError | None) for each in running)
    if started:
        recover(cluster, name, point, action)

    for load, outcome in zip(loads, running):
        if not loses_mount:
            outcome.result()
            load.run_more(cluster.mnt, 2)
        load.check(cluster.mnt2)
    sheen("fsck", cluster.mnt2)


def mkfs(cluster, target, faults=""):
    flags = ["--mgs", "--mdt"] if target == "mdt0" else [
        "--ost", "--index=0", "--mgsnode=127.0.0.1:1@tcp0", "--thin=no", "--size=16M"]
    return run("mkfs.sheen", *flags, "--fsname=sheen", f"--key={cluster.key}", "--reformat",
               cluster.dir / target, env=os.environ | {"SHEEN_FAULTS": faults}, check=not faults)


def assert_serves(cluster, seed):
    load = Load("own", seed)
    cluster.up()
    load.run_more(cluster.mnt, 2)
    load.check(cluster.mnt)
    sheen("fsck", cluster.mnt)
    cluster.down()


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("program, point", points_in("mkfs"))
def test_an_interrupted_format_leaves_a_whole_target_or_none(make_cluster, hits, seed, program,
                                                             point, action):
    """The point acts at each of its passes in turn."""
    cluster = make_cluster(osts=1, clients=1)
    cluster.down()
    for target, other in (("mdt0", "ost0"), ("ost0", "mdt0")):
        for skip in itertools.count():
            (cluster.dir / target / "label").unlink(missing_ok=True)
            if target == "mdt0":
                cluster.key.unlink(missing_ok=True)
            before = hits.read_text()
            result = mkfs(cluster, target, f"{point}={action}@{skip}x1")
            if hits.read_text() == before:
                assert result.returncode == 0, result.stderr
                break
            if action == "crash":
                assert result.returncode == -signal.SIGKILL
            else:
                assert result.returncode == 1 and "Input/output error" in result.stderr
            if (cluster.dir / target / "label").exists() and cluster.key.exists():
                mkfs(cluster, other)
                assert_serves(cluster, seed)
            elif target == "mdt0" and cluster.key.exists():
                assert stat.S_IMODE(cluster.key.stat().st_mode) == 0o600
                mkfs(cluster, other)
    assert f"mkfs.sheen {point}\n" in hits.read_text()
