"""The sequential checker with a volume for each episode, and snapshots among its calls.

The reference takes a snapshot by copying its tree, and restores one by copying it back.
"""

import contextlib
import json
import os
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from model.calls import CALLS, Anything, Call, Reference, Side
from model.sequential import Checker
from model.workload import Workload
from support import run, wait_for

# Runs `sheen` with those words and arguments as an administrator, and gives what it printed. While
# servers are away it may raise AssertionError, whether the command has taken effect or not.
Administer = Callable[..., str]

CHANCES = {"snapshot": 0.02, "survey_snapshot": 0.02, "restore": 0.008, "drop_snapshot": 0.008,
           "migrate": 0.015}


def insist(administer: Administer, *command: object, done: str = "\0") -> str:
    """Repeats a command until it succeeds, or its error shows that an earlier try did."""
    def attempt() -> list[str]:
        try:
            return [administer(*command)]
        except AssertionError as error:
            if done in str(error):
                return [""]
            assert any(words in str(error) for words in (
                "no answer", "canceled", "cannot finish", "do not end")), error
            return []

    return wait_for(attempt, f"{command} to succeed")[0]


def drop_snapshots(administer: Administer, volume: str) -> None:
    for each in json.loads(insist(administer, "snapshot list", volume, "--json"))["snapshots"]:
        insist(administer, "snapshot delete", volume, each["name"], done="no snapshot")


def _survey_elsewhere(roots: Sequence[Path], client: int) -> object:
    other = Side(roots)
    other.atime = lambda seen: Anything()  # type: ignore[assignment]
    return other.perform(Call(client, 0, "survey", (".",)))


class VolumeSide(Side):
    def __init__(self, roots: Sequence[Path], volume: str, administer: Administer) -> None:
        super().__init__(roots)
        self._volume, self._administer = volume, administer

    def snapshot(self, name: str) -> None:
        insist(self._administer, "snapshot create", self._volume, name, done="exists")

    def drop_snapshot(self, name: str) -> None:
        insist(self._administer, "snapshot delete", self._volume, name, done="no snapshot")

    def restore(self, name: str) -> None:
        self.close()
        insist(self._administer, "snapshot restore", self._volume, name)
        self._inodes.clear()

    def survey_snapshot(self, name: str) -> object:
        return _survey_elsewhere([Path(self._root, ".snap", name)], 0)

    def migrate(self, path: str, layout: str) -> None:
        """It may fail while OSTs are away, and changes nothing that can be seen in any case."""
        run("sheen", "migrate", *layout.split(), self.path(path), check=False)


class VolumeReference(Reference):
    def __init__(self, root: Path, clients: int) -> None:
        super().__init__(root, clients)
        self._tree, self._shelf = root, root.with_suffix(".snap")
        self._shelf.mkdir()

    def atime(self, seen: os.stat_result) -> object:
        return Anything()

    def snapshot(self, name: str) -> None:
        run("cp", "-a", self._tree, self._shelf / name)

    def drop_snapshot(self, name: str) -> None:
        shutil.rmtree(self._shelf / name)

    def restore(self, name: str) -> None:
        self.close()
        shutil.rmtree(self._tree)
        run("cp", "-a", self._shelf / name, self._tree)
        self._inodes.clear()

    def survey_snapshot(self, name: str) -> object:
        return _survey_elsewhere([self._shelf / name], 0)

    def migrate(self, path: str, layout: str) -> None:
        pass


def _method(name: str) -> Callable[..., object]:
    return lambda side, *arguments: getattr(side, name)(*arguments)


CALLS.update({name: _method(name) for name in CHANCES})


class VolumeChecker(Checker):
    """`top` is the path of the `views` from the root of the file system."""

    def __init__(self, views: Sequence[Path], local: Path, administer: Administer, top: str = "",
                 **options: Any) -> None:
        super().__init__(views, local, **options)
        self._administer, self._top = administer, top

    def _calls(self, seed: int, workload: Workload) -> Iterator[Call]:
        rng, taken = random.Random(seed), list[str]()
        for number, call in enumerate(workload.calls()):
            yield call
            client = rng.randrange(len(self.views))
            for name in (name for name, chance in CHANCES.items() if rng.random() < chance):
                if name == "snapshot":
                    taken.append(f"s{number}")
                    yield Call(client, 0, name, (taken[-1],))
                elif name == "migrate":
                    if (path := workload.any_file()):
                        yield Call(client, 0, name, (path, rng.choice(self.layouts) or "-c 1"))
                elif taken:
                    yield Call(client, 0, name, (chosen := rng.choice(taken),))
                    if name == "drop_snapshot":
                        taken.remove(chosen)
                    if name == "restore":
                        yield Call(client, 0, "survey", (".",))
                        # The workload's stretch may rely on what was open.
                        workload.start_over()

    @contextlib.contextmanager
    def _make_sides(self, roots: list[Path], local: Path,
                    layout: str) -> Iterator[tuple[Side, Reference]]:
        volume = f"{self._top}/{local.name}"
        insist(self._administer, "volume create", volume, *layout.split(), done="exists")
        try:
            yield (VolumeSide(roots, volume, self._administer), VolumeReference(local, len(roots)))
        finally:
            shutil.rmtree(local.with_suffix(".snap"), ignore_errors=True)
            drop_snapshots(self._administer, volume)
