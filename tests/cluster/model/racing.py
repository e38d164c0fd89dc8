"""Has all clients make calls at once on a few names, and judges the history of each round.

A round has a new directory. Its maker works there alone, the others read what is there, all race,
and then each looks at the outcome. The seed fixes the calls, though not their order.
"""

import contextlib
import errno
import itertools
import os
import random
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from model.calls import Call, Mode
from model.history import Event, Verdict, judge, shorten
from model.rules import LOOKS
from support import PATIENCE, opened, rename_with, together

FILES = ["a", "b", "c", "d/a", "e/a"]
DIRECTORIES = ["d", "e"]
RACING_CALLS = 10
MOST_REPEATS = 10
SHORTEN_SECONDS = 20
# Each round takes one mix of calls.
MIXES = [
    {"create": 3, "unlink": 3, "rename": 5, "link": 2, "mode": 6, "listed": 3, "chmod": 2},
    {"create": 3, "unlink": 3, "rename": 2, "mkdir": 3, "rmdir": 3, "move": 3, "mode": 4,
     "listed": 3},
    {"open": 1, "read": 8, "write": 5, "append": 3, "truncate": 1, "size": 4},
    {"open": 4, "read": 4, "write": 3, "size": 2, "links": 3, "unlink": 2, "rename": 2, "link": 2},
]


class Impossible(AssertionError):
    def __init__(self, seed: int, history: list[Event]) -> None:
        self.shortest = shorten(history, SHORTEN_SECONDS)
        super().__init__("\n".join([
            f"SHEEN_SEED={seed}: no order of {len(history)} calls explains their results.",
            f"The shortest known sequence has {len(self.shortest)} calls:",
            *map(str, self.shortest)]))


def _removes_directory(call: Call) -> bool:
    return call.name == "rmdir" or (call.name == "rename" and call.arguments[1] in DIRECTORIES
                                    and not call.arguments[2])


class Racer:
    """One client, which has at most one file open."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # One descriptor, and one that appends.
        self.fds: list[int] = []

    def perform(self, call: Call) -> object:
        """Repeats the removal of a directory that others replaced twice while it was under way."""
        for _ in range(MOST_REPEATS):
            try:
                return CALLS[call.name](self, *call.arguments)
            except OSError as error:
                if error.errno != errno.ESTALE or not _removes_directory(call):
                    return errno.errorcode[error.errno]
        return "ESTALE"

    def fd(self, appending: bool = False) -> int:
        if not self.fds:
            raise OSError(errno.EBADF, "nothing is open")
        if appending and len(self.fds) == 1:
            self.fds.append(os.open(f"/proc/self/fd/{self.fds[0]}", os.O_WRONLY | os.O_APPEND))
        return self.fds[appending]

    def close(self) -> None:
        with contextlib.ExitStack() as even_if_one_fails:
            while self.fds:
                even_if_one_fails.callback(os.close, self.fds.pop())

    def open(self, path: str, mode: int | None) -> None:
        fd = os.open(self.root / path, os.O_RDWR | (os.O_CREAT if mode else 0), mode or 0)
        try:
            self.close()
        finally:
            self.fds = [fd]

    def create(self, path: str, mode: int) -> None:
        os.close(os.open(self.root / path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))

    def listed(self, path: str) -> bool:
        with opened((self.root / path).parent, os.O_RDONLY | os.O_DIRECTORY) as fd:
            return os.path.basename(path) in os.listdir(fd)


CALLS: dict[str, Callable[..., object]] = {
    "create": Racer.create,
    "mkdir": lambda racer, path, mode: os.mkdir(racer.root / path, mode),
    "open": Racer.open,
    "close": Racer.close,
    "unlink": lambda racer, path: os.unlink(racer.root / path),
    "rmdir": lambda racer, path: os.rmdir(racer.root / path),
    "link": lambda racer, old, new: os.link(racer.root / old, racer.root / new),
    "rename": lambda racer, old, new, how: rename_with(how, racer.root / old, racer.root / new),
    "mode": lambda racer, path: Mode(os.stat(racer.root / path).st_mode & 0o777),
    "chmod": lambda racer, path, mode: os.chmod(racer.root / path, mode),
    "listed": Racer.listed,
    "read": lambda racer, offset: os.pread(racer.fd(), 1, offset),
    "write": lambda racer, offset, byte: os.pwrite(racer.fd(), byte, offset) - 1 or None,
    "append": lambda racer, byte: os.write(racer.fd(appending=True), byte) - 1 or None,
    "truncate": lambda racer, size: os.ftruncate(racer.fd(), size),
    "size": lambda racer: os.fstat(racer.fd()).st_size,
    "links": lambda racer: os.fstat(racer.fd()).st_nlink,
}


class Script:
    """Picks the calls of one round. No mode and no byte is used twice, so each names its call."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.mix = rng.choice(MIXES)
        self.files = (["a", "d/a", "e/a"] if "mkdir" in self.mix
                      else FILES[:1] if "append" in self.mix else FILES[:rng.randint(2, 4)])
        # They pass the usual umask, and root needs no rights.
        self.modes = (Mode(mode) for mode in range(1, 0o1000) if not mode & 0o022)
        self.bytes = (bytes([byte]) for byte in itertools.count(ord("A")))

    def opening(self, maker: int, clients: range) -> Iterator[Call]:
        yield Call(maker, 0, "mkdir", ("d", next(self.modes)))
        yield Call(maker, 0, "open", ("a", next(self.modes)))
        yield from self.some(maker, self.rng.randrange(6))
        for client in clients:
            if "open" in self.mix and client != maker:
                yield Call(client, 0, "open", ("a", None))
            if self.rng.random() < 0.6:
                yield from self.looks(client)

    def looks(self, client: int) -> Iterator[Call]:
        if "open" in self.mix:
            yield Call(client, 0, "size", ())
            yield from (Call(client, 0, "read", (offset,)) for offset in range(5))
        if "append" not in self.mix:
            yield from (Call(client, 0, name, (path,))
                        for path in self.files for name in ("mode", "listed"))

    def some(self, client: int, count: int) -> list[Call]:
        names = self.rng.choices(list(self.mix), list(self.mix.values()), k=count)
        return [Call(client, 0, "rename" if name == "move" else name, self._arguments(name))
                for name in names]

    def _arguments(self, name: str) -> tuple[Any, ...]:
        rng = self.rng
        file, directory, offset = rng.choice(self.files), rng.choice(DIRECTORIES), rng.randrange(5)
        how = rng.choice(["", "", "NOREPLACE", "EXCHANGE"])
        choices: dict[str, Callable[[], tuple[Any, ...]]] = {
            "create": lambda: (file, next(self.modes)),
            "mkdir": lambda: (directory, next(self.modes)),
            "open": lambda: (file, rng.choice([None, next(self.modes)])),
            "rmdir": lambda: (directory,),
            "link": lambda: tuple(rng.sample(self.files, 2)),
            "rename": lambda: (*rng.sample(self.files, 2), how),
            "move": lambda: (*rng.sample(DIRECTORIES, 2), how),
            "chmod": lambda: (file, next(self.modes)),
            "write": lambda: (offset, next(self.bytes)),
            "append": lambda: (next(self.bytes),),
            **dict.fromkeys(["unlink", "mode", "listed"], lambda: (file,)),
            **dict.fromkeys(["read", "truncate"], lambda: (offset,)),
            **dict.fromkeys(["size", "links"], lambda: ()),
        }
        return choices[name]()


def record(views: Sequence[Path], seed: int) -> list[Event]:
    """Runs one round."""
    rng = random.Random(seed)
    script, clients = Script(rng), range(len(views))
    maker = rng.choice(clients)
    root = Path(tempfile.mkdtemp(dir=views[maker]))
    racers = [Racer(view / root.name) for view in views]
    history: list[Event] = []
    clock = itertools.count()
    start = threading.Barrier(len(views), timeout=PATIENCE)

    def make(calls: Sequence[Call]) -> None:
        for call in calls:
            began = next(clock)
            result = racers[call.client].perform(call)
            history.append(Event(began, next(clock), call, result))

    def race(calls: Sequence[Call]) -> None:
        start.wait()
        make(calls)

    try:
        make(list(script.opening(maker, clients)))
        together(*[partial(race, script.some(client, RACING_CALLS)) for client in clients])
        make([call for client in clients for call in script.looks(client)])
    finally:
        make([Call(client, 0, "close", ()) for client in clients])
        shutil.rmtree(root, ignore_errors=True)
    return sorted(history)


def check_races(views: Sequence[Path], seed: int, rounds: int) -> Counter[str]:
    """Raises Impossible. Counts the calls, the changes that overlapped, and the rounds given up."""
    tally: Counter[str] = Counter()
    for _ in range(rounds):
        history = record(views, seed)
        verdict = judge(history)
        if verdict is Verdict.IMPOSSIBLE:
            raise Impossible(seed, history)
        tally["undecided"] += verdict is Verdict.UNDECIDED
        tally["calls"] += len(history)
        tally["overlaps"] += sum(event.call.name not in LOOKS and event.ended > event.began + 1
                                 for event in history)
        seed = random.Random(seed).getrandbits(31)
    return tally
