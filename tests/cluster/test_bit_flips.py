"""After a clean stop, one flipped bit gives right bytes, EIO or a refusal to open.

Each flip is made in a fresh copy of the same targets. Where they open, scrub must name every file
that cannot be read, or a directory above it.
"""

import errno
import json
import os
import re
import shutil
import signal
from collections import Counter

import pytest

import supervisor
from flips import LOG_HEADER, find_stored, flip, log_headers
from support import (KIB, MIB, assert_holds, assert_same, fails_with, run, scaled, wait_for,
                     write_random)

pytestmark = pytest.mark.tcp_only

STORES = ["ost0/index", "mdt0/store"]
TABLE_FOOTER = 53


class Specimen:
    """A stopped cluster with half its records in tables and half in logs, and a copy of it."""

    def __init__(self, cluster, rng):
        self.cluster = cluster
        self.files = {}
        self.populate("old", 150, rng)
        cluster.up()
        self.populate("new", 20, rng)
        self.copy = cluster.dir.with_name("copy")
        self.copy.mkdir()
        run("cp", "-a", "--sparse=always", cluster.dir / "mdt0", cluster.dir / "ost0", self.copy)

    def populate(self, top, count, rng):
        for number in range(count):
            name = f"{top}/{number % 3}/{number}"
            size = [rng.randrange(5 * KIB, 20 * KIB), 100, 100][number % 3] if number else MIB
            (self.cluster.mnt / name).parent.mkdir(parents=True, exist_ok=True)
            self.files[name] = write_random(self.cluster.mnt / name, size, rng)
        self.cluster.down()

    def reset(self):
        for target in ("mdt0", "ost0"):
            shutil.rmtree(self.cluster.dir / target)
            run("cp", "-a", "--sparse=always", self.copy / target, self.cluster.dir)

    def opens(self):
        """Starts the daemons, or else shows that one refused to, and why."""
        earlier = supervisor.exits()
        for log in (self.cluster.dir / "log").iterdir():
            log.unlink()
        try:
            self.cluster.up()
        except AssertionError as refusal:
            logs = "".join(log.read_text() for log in (self.cluster.dir / "log").iterdir())
            assert re.search("damaged|cannot open the store", f"{refusal}{logs}")
            run("sheen", "local", "down", self.cluster.dir)
            assert all(end.status >= 0 or end.status == -signal.SIGTERM
                       for pid, end in supervisor.exits().items() if pid not in earlier)
            return False
        return True

    def unreadable(self):
        """The files and directories that give EIO. All others must be as they were made."""
        directories = {}
        for name in self.files:
            while name:
                name, child = os.path.split(name)
                directories.setdefault(name, set()).add(child)
        failed = set()
        for name, expected in (directories | self.files).items():
            try:
                if name in self.files:
                    assert_same((self.cluster.mnt / name).read_bytes(), expected, name)
                else:
                    assert set(os.listdir(self.cluster.mnt / name)) == expected
            except OSError as error:
                assert error.errno == errno.EIO
                failed.add(name)
        return failed

    def scrubbed(self):
        """The paths that scrub names, from the root."""
        result = run("sheen", "scrub", self.cluster.mnt, "--wait", "--json", check=False)
        assert result.stdout, result.stderr
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == bool(findings)
        return {each["path"].removeprefix(f"{self.cluster.mnt}/")
                for each in findings if each["path"]}

    def outcome(self, path, at, bit, damaged=None):
        print(f"bit {bit} of byte {at} of {path}")
        self.reset()
        flip(self.cluster.dir / path, at, bit)
        if not self.opens():
            assert not damaged
            return "refused to open"
        failed, named = self.unreadable(), self.scrubbed()
        if damaged:
            assert failed == named == {damaged}
        for name in failed:
            assert any(f"/{name}/".startswith(f"/{each}/") or not each for each in named), name
        assert named <= failed or path.parts[0] == "mdt0"
        self.cluster.down()
        return "EIO, named by scrub" if failed else "right bytes"

    def stored(self, store, pattern):
        return [path.relative_to(self.copy) for path in sorted((self.copy / store).glob(pattern))
                if path.stat().st_size]


@pytest.fixture
def specimen(make_cluster, rng):
    return Specimen(make_cluster(osts=1, clients=1, ost_size="16M"), rng)


def pick_in_extent(specimen, rng):
    name = rng.choice([name for name, data in specimen.files.items() if len(data) > 4 * KIB])
    data = specimen.files[name]
    # Bytes that lie in one block of the file lie together on the disk.
    offset = rng.randrange(len(data) // 32) * 32
    path, at = find_stored(data[offset:offset + 32], specimen.copy / "ost0")
    return path.relative_to(specimen.copy), at + rng.randrange(32), rng.randrange(8), name


def pick_in_index(specimen, rng, store, pattern):
    """A quarter go for the few bytes that frame the rest, which chance would seldom hit."""
    paths = specimen.stored(store, pattern)
    [path] = rng.choices(paths, [(specimen.copy / path).stat().st_size for path in paths])
    size = (specimen.copy / path).stat().st_size
    if rng.random() < 0.75:
        at = rng.randrange(size)
    elif path.suffix == ".sst":
        at = size - 1 - rng.randrange(TABLE_FOOTER)
    else:
        at = rng.choice(log_headers(specimen.copy / path)) + rng.randrange(4, LOG_HEADER)
    return path, at, rng.randrange(8)


@pytest.mark.seeds(1)
def test_no_flipped_bit_gives_wrong_bytes(specimen, rng, capsys):
    tally = Counter()
    for _ in range(scaled(1, guest=1, soak=100)):
        tally["extents", specimen.outcome(*pick_in_extent(specimen, rng))] += 1
    patterns = ["*.sst", "*.log", "MANIFEST-*", "*.sst", "*.sst"]
    for number in range(scaled(6, guest=6, soak=100)):
        store, pattern = STORES[number % 2], patterns[number // 2 % len(patterns)]
        outcome = specimen.outcome(*pick_in_index(specimen, rng, store, pattern))
        tally[f"{store}/{pattern}", outcome] += 1
    if scaled(False, guest=False, soak=True):
        with capsys.disabled():
            for (place, outcome), count in sorted(tally.items()):
                print(f"\n{count:4} {place}: {outcome}", end="")


@pytest.mark.seeds(1)
def test_damage_in_an_index_fails_only_what_it_concerns(specimen, rng):
    cluster = specimen.cluster
    # RocksDB skips the rest of a log, with no word, at a record that seems to be recycled.
    [log] = specimen.stored(STORES[0], "*.log")
    last_byte_of_header = log_headers(specimen.copy / log)[3] + LOG_HEADER - 1
    assert specimen.outcome(log, last_byte_of_header, 2) == "refused to open"

    specimen.reset()
    flip(*find_stored(specimen.files["old/1/76"], cluster.dir / STORES[0]), 0)
    table = max((cluster.dir / STORES[0]).glob("*.sst"), key=lambda path: path.stat().st_size)
    flip(table, table.stat().st_size * 3 // 4, 0)
    cluster.up()
    failed = specimen.unreadable()
    assert "old/1/76" in failed and len(failed) < len(specimen.files) * 2 // 3
    assert specimen.scrubbed() == failed

    # Enough restarts to have RocksDB compact its tables, which it could not do.
    for number in range(3):
        data = write_random(cluster.mnt / f"later{number}", 10 * KIB, rng)
        cluster.restart("oss0")
    large = min(name for name in failed if len(specimen.files[name]) > 4 * KIB)
    with fails_with(errno.EIO), (cluster.mnt / large).open("r+b", buffering=0) as file:
        file.write(data)
        os.fsync(file.fileno())
    for name in failed:
        os.truncate(cluster.mnt / name, 1)
        os.unlink(cluster.mnt / name)
    wait_for(lambda: not json.loads(run("sheen", "status", "--json", cluster.mnt).stdout)["jobs"],
             "the damaged files to be destroyed")
    data = write_random(cluster.mnt / "last", 10 * KIB, rng)
    cluster.restart("client1")
    assert_holds(cluster.mnt / "last", data)
    assert specimen.scrubbed() == set()
    assert "out of service" not in cluster.log("oss0")
