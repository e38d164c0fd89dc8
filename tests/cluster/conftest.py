"""Fixtures of the cluster tests, and the checks that follow every test.

Start the tests with tests/cluster/run. Each runs over TCP and again over verbs in the RDMA guest,
unless it is marked tcp_only, guest_only or soak.
"""

import os
import random
import re
import shutil
import signal
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

if "SHEEN_TEST_STATE" not in os.environ:
    raise pytest.UsageError("a stuck mount could hang this machine; use tests/cluster/run")

import supervisor
from chaos.hosts import HostedCluster
from cluster import BASE_SETTINGS, Cluster, write_settings
from support import BIN, IN_GUEST, SOAK, mounts, run, scaled

TEST_SECONDS = scaled(120, guest=400, soak=3600)
CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE}
LOG_LINES = 40

_outcomes: dict[str, str] = {}
_shared: list[Cluster] = []
_tally: Counter[str] = Counter()


@pytest.fixture
def make_cluster(tmp_path: Path) -> Iterator[Callable[..., Cluster]]:
    """Starts clusters of this test's own; takes the arguments of Cluster after its directory."""
    made: list[Cluster] = []

    def make(**options: Any) -> Cluster:
        made.append(Cluster(tmp_path / f"cluster{len(made)}", **options))
        made[-1].up()
        return made[-1]

    yield make
    for each in made:
        each.down()


@pytest.fixture
def make_hosted_cluster(tmp_path: Path) -> Iterator[Callable[..., HostedCluster]]:
    """The same for clusters that can be partitioned. For tests that are marked tcp_only."""
    made: list[HostedCluster] = []

    def make(**options: Any) -> HostedCluster:
        made.append(HostedCluster(tmp_path / f"hosted{len(made)}", **options))
        made[-1].up()
        return made[-1]

    yield make
    for each in made:
        each.down()


@pytest.fixture
def cluster(make_cluster: Callable[..., Cluster]) -> Cluster:
    """A new cluster with four OSTs and two clients."""
    return make_cluster()


@pytest.fixture
def shared_cluster(_stop_shared: None) -> Iterator[Cluster]:
    """Has four clients and is kept from test to test, which is fast. Leave its daemons alone."""
    if not _shared:
        _shared.append(Cluster(_new_directory() / "shared", clients=4))
        _shared[0].up()
    yield _shared[0]
    _shared[0].check()


@pytest.fixture
def views(shared_cluster: Cluster) -> Iterator[list[Path]]:
    """One new directory of the shared cluster, as each of its four clients sees it."""
    first = Path(tempfile.mkdtemp(dir=shared_cluster.mnt))
    first.chmod(0o755)
    yield [mount / first.name for mount in shared_cluster.mounts]
    shutil.rmtree(first)


@pytest.fixture
def dirs(views: list[Path]) -> tuple[Path, Path]:
    """The first two of the views."""
    return views[0], views[1]


@pytest.fixture
def seed(request: pytest.FixtureRequest) -> int:
    """New in every run, unless SHEEN_SEED repeats one or pytest_generate_tests has chosen it."""
    chosen = getattr(request, "param", random.SystemRandom().getrandbits(31))
    value = int(os.environ.get("SHEEN_SEED") or chosen)
    print(f"SHEEN_SEED={value}")
    return value


@pytest.fixture
def rng(seed: int) -> random.Random:
    return random.Random(seed)


@pytest.fixture
def tally() -> Counter[str]:
    """Counts of what the tests have done, which add up and are printed as the run ends."""
    return _tally


@pytest.fixture(autouse=True)
def tmp_path(request: pytest.FixtureRequest) -> Iterator[Path]:
    """A directory that all users can reach. After the test, nothing that it started is left.

    Every *.log under it is printed, which pytest shows if the test failed.
    """
    directory = _new_directory()
    earlier = supervisor.exits()
    yield directory
    try:
        _check_for_crashes(earlier)
    finally:
        leftovers = [directory]
        _print_logs(directory)
        if _shared and "shared_cluster" in request.fixturenames:
            _print_logs(_shared[0].dir)
        if _shared and (_outcomes[request.node.nodeid] == "failed" or _shared[0].dead()):
            leftovers.append(_shared.pop().dir)
        supervisor.kill_started(spare={pid for each in _shared for pid in each.running.values()})
        for leftover in leftovers:
            _remove(leftover)


@pytest.fixture(scope="session")
def _stop_shared() -> Iterator[None]:
    yield
    for each in _shared:
        earlier = supervisor.exits()
        try:
            each.down()
        finally:
            _print_logs(each.dir)
            _check_for_crashes(earlier)


def _new_directory() -> Path:
    directory = Path(tempfile.mkdtemp(dir=supervisor.STATE, prefix="t"))
    directory.chmod(0o755)
    return directory


def _remove(directory: Path) -> None:
    for mount in reversed(mounts()):
        if mount.is_relative_to(directory):
            run("umount", "--lazy", "--no-canonicalize", "--internal-only", mount, check=False)
    shutil.rmtree(directory, ignore_errors=True)


def _check_for_crashes(earlier: dict[int, supervisor.Exit]) -> None:
    """Covers every program that the test ran, in a Cluster or not."""
    problems = [
        f"{end.program} died of {signal.Signals(-end.status).name}"
        for pid, end in supervisor.exits().items()
        if pid not in earlier and -end.status in CRASH_SIGNALS
    ]
    problems += supervisor.take_reports()
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)


def _print_logs(directory: Path) -> None:
    mounted = mounts()
    for parent, children, names in os.walk(directory):
        children[:] = [name for name in children if Path(parent, name) not in mounted]
        for log in sorted(Path(parent, name) for name in names if name.endswith(".log")):
            # RocksDB's write-ahead logs have numbers for names.
            if not log.stem.isdigit():
                lines = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
                print(f"---- {log.relative_to(directory)}", *lines, sep="\n")


def pytest_configure() -> None:
    os.environ["PATH"] = f"{BIN}:{os.environ['PATH']}"
    os.environ["SHEEN_LIBRARY"] = str(BIN.parent / "lib/libsheen.so.1")
    os.environ["SHEEN_CONFIG"] = str(supervisor.STATE / "sheen.yaml")
    write_settings(Path(os.environ["SHEEN_CONFIG"]), BASE_SETTINGS)
    os.umask(0o022)
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("out of time; its daemons were killed"))


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A seeded test runs for each of SHEEN_SEEDS, or else for those that its `seeds` mark names."""
    if "seed" not in metafunc.fixturenames or os.environ.get("SHEEN_SEED"):
        return
    if wanted := os.environ.get("SHEEN_SEEDS"):
        ends = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", wanted)
        if not ends or not (seeds := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            pytest.exit(f"cannot read the seeds '{wanted}'; write FIRST-LAST, as in 1-20", 4)
    elif marker := metafunc.definition.get_closest_marker("seeds"):
        seeds = range(1, marker.args[0] + 1)
    else:
        return
    metafunc.parametrize("seed", seeds, indirect=True, ids="seed{}".format)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    left_out = {"tcp_only" if IN_GUEST else "guest_only", *([] if SOAK else ["soak"])}
    dropped = [item for item in items if any(map(item.get_closest_marker, left_out))]
    ours, shares = os.environ.get("SHEEN_TEST_SHARE", "1/1").split("/")
    kept = [item for at, item in enumerate(item for item in items if item not in dropped)
            if str(at % int(shares) + 1) in ours.split(",")
            or IN_GUEST and any(map(item.get_closest_marker, ("guest_only", "old_kernel")))]
    dropped = [item for item in items if item not in kept]
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    marker = item.get_closest_marker("timeout")
    supervisor.set_deadline(marker.args[0] if marker else TEST_SECONDS)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"in CI every test must run: {report.longrepr}"
    if _outcomes.get(item.nodeid, "passed") == "passed":
        _outcomes[item.nodeid] = report.outcome


def pytest_runtest_logfinish(nodeid: str) -> None:
    """Adds the case to the tally of scripts/test at once, so that it counts if pytest is killed."""
    if results := os.environ.get("SHEEN_TEST_RESULTS"):
        with open(results, "a") as file:
            file.write(f"{_outcomes[nodeid]} {nodeid}\n")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    for what, count in sorted(_tally.items()):
        terminalreporter.write_line(f"{count:>9,} {what}")
