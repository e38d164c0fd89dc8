"""Makes one call at a time on Sheen and on a local file system, and compares the results.

A run is a chain of episodes. Each has a seed and an empty directory of its own, so a failure is
repeated from a few hundred calls.
"""

import contextlib
import itertools
import os
import random
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from model.calls import Call, Reference, Side
from model.shrink import shrink
from model.workload import FAMILIES, Workload
from support import KIB, MIB, assert_same, sheen

EPISODE_CALLS = 500
LAYOUTS = ["", "-c 3 -S 64K", "-E 128K -c 1 -S 64K -E 768K -c 3 -S 128K -E -1 -c -1 -S 64K"]


class Difference(NamedTuple):
    calls: list[Call]  # the last one's results differ
    actual: object
    expected: object


class Mismatch(AssertionError):
    def __init__(self, seed: int, found: Difference, shortest: Difference) -> None:
        super().__init__(seed, found, shortest)
        self.seed, self.found, self.shortest = seed, found, shortest

    def __str__(self) -> str:
        seed, found, shortest = self.seed, self.found, self.shortest
        lines = [f"SHEEN_SEED={seed} differs from a local file system at call {len(found.calls)}:",
                 f"    {found.calls[-1]}", _explain(found.actual, found.expected),
                 f"The shortest known sequence has {len(shortest.calls)} calls:",
                 *(f"    {call}" for call in shortest.calls),
                 _explain(shortest.actual, shortest.expected)]
        return "\n".join(lines)


def _explain(actual: object, expected: object) -> str:
    if isinstance(actual, dict) and isinstance(expected, dict):
        key = next(key for key in expected | actual if expected.get(key) != actual.get(key))
        return f"{_explain(actual.get(key), expected.get(key))}\n  for {key!r}"
    if isinstance(actual, bytes) and isinstance(expected, bytes):
        try:
            assert_same(actual, expected, "  got")
        except AssertionError as error:
            return str(error)
    return f"  got      {actual!r:.300}\n  expected {expected!r:.300}"


def supported_families(local: Path) -> list[str]:
    """The families of calls that the file system of `local` can be the reference for."""
    probes = {"xattrs": [Call(0, 0, "setxattr", (0, "user.a", 1, 0, "")),
                         Call(0, 0, "set_acl", (0, "access", 0o644, 1, 4))],
              "extents": [Call(0, 0, "fallocate", (0, "punch", 0, 1))]}
    with tempfile.TemporaryDirectory(dir=local) as root:
        with contextlib.closing(Reference(Path(root), 1)) as reference:
            reference.perform(Call(0, 0, "open", (0, "probe", "RDWR CREAT", 0o644)))
            return [family for family in FAMILIES
                    if not any(map(reference.perform, probes.get(family, [])))]


class Checker:
    """`views` are one directory of Sheen as each client sees it, and `local` is a local one.

    It needs root. Servers may restart while it runs. Checkers that run at once each need a process,
    or a child of one would hold the other's locks; and mounts, or a rename by one would make the
    other's lookup of a moved directory fail with ESTALE.
    """

    def __init__(self, views: Sequence[Path], local: Path, *,
                 families: Collection[str] | None = None, layouts: Sequence[str] = LAYOUTS,
                 largest: int = 6 * MIB, shrink_seconds: float = 45,
                 sizes: Sequence[int] = (100, 20 * KIB, 20 * KIB, 300 * KIB, 6 * MIB)) -> None:
        self.views, self.local, self.layouts = views, local, layouts
        self.families = supported_families(local) if families is None else families
        self.sizes = [min(size, largest) for size in sizes]  # an episode's files reach one of them
        self.shrink_seconds = shrink_seconds
        # The calls that have matched, by name and by whether they succeeded.
        self.tally: Counter[tuple[str, bool]] = Counter()

    def run(self, seed: int, calls: int) -> None:
        """Raises Mismatch at the first result that differs."""
        for done in range(0, calls, EPISODE_CALLS):
            self._episode(seed, min(EPISODE_CALLS, calls - done))
            seed = random.Random(seed).getrandbits(31)

    def replay(self, seed: int, calls: Iterable[Call]) -> Difference | None:
        """Makes the calls in a new directory that is laid out as that episode's was."""
        with self._sides(seed) as sides:
            return self._compare(calls, *sides)

    def _episode(self, seed: int, count: int) -> None:
        with self._sides(seed) as (side, reference):
            workload = Workload(seed, reference, self.families, self.sizes)
            survey = Call(seed % len(self.views), 0, "survey", (".",))
            calls = itertools.chain(itertools.islice(self._calls(seed, workload), count), [survey])
            found = self._compare(calls, side, reference)
        if found:
            raise Mismatch(seed, found, self._shorten(seed, found))

    def _calls(self, seed: int, workload: Workload) -> Iterator[Call]:
        return workload.calls()

    def _compare(self, calls: Iterable[Call], side: Side,
                 reference: Reference) -> Difference | None:
        made = []
        for call in calls:
            made.append(call)
            expected, actual = reference.perform(call), side.perform(call)
            if expected != actual and not reference.excuses(call, actual, expected):
                return Difference(made, actual, expected)
            self.tally[call.name, not (isinstance(actual, str) and actual.isupper())] += 1
        return None

    def _shorten(self, seed: int, found: Difference) -> Difference:
        shortest = found

        def failing_part(calls: list[Call]) -> list[Call] | None:
            nonlocal shortest
            if again := self.replay(seed, calls):
                shortest = again
            return again.calls if again else None

        # Once a client has died, any call at all fails.
        if found.actual not in ("ENOTCONN", "ECONNABORTED"):
            shrink(found.calls, failing_part, self.shrink_seconds)
        return shortest

    @contextlib.contextmanager
    def _sides(self, seed: int) -> Iterator[tuple[Side, Reference]]:
        """A directory in which calls went wrong may not be removable, and is then left."""
        local = Path(tempfile.mkdtemp(dir=self.local))
        roots = [view / local.name for view in self.views]
        with self._make_sides(roots, local, self.layouts[seed % len(self.layouts)]) as sides:
            try:
                for root in (local, roots[0]):
                    os.chmod(root, 0o777)
                yield sides
            finally:
                for side in sides:
                    side.close()
                shutil.rmtree(local)
                shutil.rmtree(roots[0], ignore_errors=True)

    @contextlib.contextmanager
    def _make_sides(self, roots: list[Path], local: Path,
                    layout: str) -> Iterator[tuple[Side, Reference]]:
        roots[0].mkdir()
        if layout:
            sheen("setstripe", *layout.split(), roots[0])
        yield Side(roots), Reference(local, len(roots))
