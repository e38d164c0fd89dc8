"""A seeded load in which every step ends with a promise, and what a crash may leave of it.

A step returns only once all that it did is durable. So after a crash a directory must be as the
last finished step left it, but for what the next one was allowed to have begun. Most steps fail, or
leave something else, if they are applied twice.
"""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from support import KIB, MIB, opened

# By path. An xattr is there as "PATH@".
Files = dict[str, bytes]
XATTR = "user.note"


@dataclass
class Step:
    what: str
    act: Callable[[Path], None]
    after: Files
    # What may be found half written, and its bytes when it is whole.
    writes: Files = field(default_factory=dict)


def _write(path: Path, data: bytes, flags: int, sync: bool, offset: int = 0) -> None:
    with opened(path, os.O_WRONLY | flags) as fd:
        os.lseek(fd, offset, os.SEEK_SET)
        while data:
            data = data[os.write(fd, data):]
        if sync:
            os.fsync(fd)


def _create(path: Path, data: bytes, sync: bool = False) -> None:
    _write(path, data, os.O_CREAT | os.O_EXCL, sync)


def _sync(path: Path) -> None:
    with opened(path, os.O_RDONLY) as fd:
        os.fsync(fd)


class _Planner:
    def __init__(self, seed: str) -> None:
        self.rng = random.Random(seed)
        self.files: Files = {}
        self.number = 0

    def new_name(self) -> str:
        self.number += 1
        return f"n{self.number}"

    def old_name(self) -> str:
        return self.rng.choice([name for name in self.files if name.isalnum()])

    def data(self, least: int = 5 * KIB, most: int = 200 * KIB) -> bytes:
        return self.rng.randbytes(self.rng.randint(least, most))

    def without(self, name: str) -> Files:
        return {key: data for key, data in self.files.items() if key not in (name, f"{name}@")}

    def writing(self, what: str, act: Callable[[Path], None], name: str, data: bytes) -> Step:
        return Step(f"{what} {name}", act, self.files | {name: data}, {name: data})

    def create(self, least: int = 100 * KIB, most: int = 200 * KIB) -> Step:
        name, data = self.new_name(), self.data(least, most)
        return self.writing("fsync of", lambda at: _create(at / name, data, True), name, data)

    def create_tiny(self) -> Step:
        return self.create(1, 4 * KIB)

    def close_large(self) -> Step:
        name, data = self.new_name(), self.data(MIB + 1, MIB + 100 * KIB)
        return self.writing("close of", lambda at: _create(at / name, data), name, data)

    def append(self) -> Step:
        name, data = self.old_name(), self.data(1, 20 * KIB)
        return self.writing("append to", lambda at: _write(at / name, data, os.O_APPEND, True),
                            name, self.files[name] + data)

    def overwrite(self) -> Step:
        name, data = self.old_name(), self.data()
        old = self.files[name]
        start = self.rng.randint(0, len(old))
        return self.writing("overwrite of", lambda at: _write(at / name, data, 0, True, start),
                            name, old[:start] + data + old[start + len(data):])

    def truncate(self) -> Step:
        name = self.old_name()
        size = self.rng.randint(0, len(self.files[name]) * 3 // 2)

        def act(at: Path) -> None:
            os.truncate(at / name, size)
            _sync(at / name)

        data = self.files[name][:size].ljust(size, b"\0")
        return Step(f"truncation of {name}", act, self.files | {name: data})

    def publish(self) -> Step:
        name, draft, data = self.old_name(), self.new_name(), self.data()

        def act(at: Path) -> None:
            _create(at / draft, data)
            (at / draft).rename(at / name)
            _sync(at)

        return Step(f"rename to {name}", act, self.without(name) | {name: data}, {draft: data})

    def publish_directory(self) -> Step:
        name, draft = self.new_name(), self.new_name()
        parts = {"small": self.data(1, 4 * KIB), "large": self.data()}

        def act(at: Path) -> None:
            (at / draft).mkdir()
            for part, data in parts.items():
                _create(at / draft / part, data)
            (at / draft).rename(at / name)
            _sync(at)

        def under(parent: str) -> Files:
            return {f"{parent}/{part}": data for part, data in parts.items()}

        return Step(f"rename to {name}/", act, self.files | under(name), under(draft))

    def annotate(self) -> Step:
        name, data = self.old_name(), self.data(1, 60 * KIB)

        def act(at: Path) -> None:
            os.setxattr(at / name, XATTR, data)
            _sync(at / name)

        return Step(f"xattr of {name}", act, self.files | {f"{name}@": data})

    def remove(self) -> Step:
        name = self.old_name()

        def act(at: Path) -> None:
            (at / name).unlink()
            _sync(at)

        return Step(f"unlink of {name}", act, self.without(name))


# So many steps are one of each kind.
ROUND = 10


def plan(seed: str, count: int) -> list[Step]:
    """The first steps for a seed are the same whatever the count."""
    planner = _Planner(seed)
    steps: list[Step] = []
    while len(steps) < count:
        first: list[Callable[[], Step]] = [planner.create, planner.create_tiny]
        others = [planner.close_large, planner.append, planner.overwrite, planner.truncate,
                  planner.publish, planner.publish_directory, planner.annotate, planner.remove]
        planner.rng.shuffle(others)
        for kind in first + others:
            steps.append(kind())
            planner.files = steps[-1].after
    return steps[:count]


def _read(directory: Path) -> Files:
    found = {}
    for path in directory.rglob("*") if directory.exists() else ():
        name = str(path.relative_to(directory))
        if path.is_file():
            found[name] = path.read_bytes()
        if XATTR in os.listxattr(path):
            found[f"{name}@"] = os.getxattr(path, XATTR)
    return found


def _is_between(old: bytes, found: bytes, new: bytes) -> bool:
    if not len(old) <= len(found) <= len(new):
        return False
    kept = len(old)
    return found[kept:] == new[kept:len(found)] and (
        found[:kept] in (old, new[:kept])
        or all(byte in (was, will) for byte, was, will in zip(found, old, new)))


def check(directory: Path, steps: list[Step], done: int) -> None:
    """The first `done` steps had returned, and the next may have begun."""
    found = _read(directory)
    promised = steps[done - 1].after if done else {}
    begun = steps[done] if done < len(steps) else Step("nothing", _sync, promised)
    if found == begun.after:
        return

    def is_right(name: str) -> bool:
        if name in found and name in begun.writes:
            return _is_between(promised.get(name, b""), found[name], begun.writes[name])
        return found.get(name) == promised.get(name)

    def size(files: Files, name: str) -> str:
        return f"{len(files[name])} bytes" if name in files else "absent"

    wrong = [f"{name} is {size(found, name)}, and differs from the promise: {size(promised, name)}"
             for name in sorted(found.keys() | promised.keys()) if not is_right(name)]
    assert not wrong, f"{directory} after {done} steps, during {begun.what}: {'; '.join(wrong)}"


class Load:
    """A plan that is run bit by bit, in a directory of this name."""

    def __init__(self, name: str, seed: int, most: int = 6 * ROUND) -> None:
        self.name, self.done = name, 0
        self.steps = plan(f"{seed} {name}", most)

    def run(self, mount: Path, is_enough: Callable[[], object]) -> None:
        (mount / self.name).mkdir(exist_ok=True)
        for step in self.steps[self.done:]:
            if is_enough():
                return
            step.act(mount / self.name)
            self.done += 1

    def run_more(self, mount: Path, count: int) -> None:
        end = self.done + count
        self.run(mount, lambda: self.done == end)

    def check(self, mount: Path) -> None:
        check(mount / self.name, self.steps, self.done)
