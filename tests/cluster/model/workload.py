"""Picks the calls of one episode from its seed.

It looks at the reference, never at Sheen, so that most calls succeed and a seed always gives the
same ones. The calls come in stretches, because what a client caches and logs depends on who else
has been there.
"""

import os
import random
import stat
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from model.calls import LONGEST_WRITE, RECENT_NS, Call, Mode, Reference, Target
from support import KIB

NAMES = ["a", "b", "c", "d", "e", "f \n\udcff"]
USERS = [1001, 1002]
XATTRS = ["user.a", "user.b", "user.c"]
SLOTS_PER_CLIENT = 4
MAX_DEPTH = 5
ATTEMPTS = 20

# How often each call is picked. An episode turns whole families up or off.
FAMILIES: dict[str, dict[str, float]] = {
    "names": {"lstat": 8, "stat": 6, "list": 6, "get": 5, "put": 8, "mkdir": 3, "rmdir": 2,
              "unlink": 4, "rename": 7},
    "links": {"link": 3, "symlink": 2, "readlink": 2, "mksocket": 0.3},
    "attributes": {"chmod": 3, "chown": 2, "utime": 3, "touch": 0.5},
    "data": {"open": 6, "close": 2, "read": 9, "write": 8, "truncate": 2, "read_mapped": 1,
             "seek_end": 1, "fsync": 0.5, "drop_pages": 0.5},
    "rings": {"ring_read": 6, "ring_write": 5, "ring_get": 3},
    "extents": {"fallocate": 2, "copy": 2},
    "xattrs": {"getxattr": 3, "listxattr": 2, "setxattr": 3, "removexattr": 1, "set_acl": 1},
    "locks": {"flock": 3, "lock": 4, "is_locked": 2},
}
# Calls that change nothing, and that a client may answer from its caches.
LOOKS = {"lstat", "stat", "list", "get", "readlink", "read", "read_mapped", "seek_end", "getxattr",
         "listxattr", "is_locked", "ring_read", "ring_get"}
# Where a directory ends is for each file system to say, and the kernel keeps its locks to itself.
FILES_ONLY = {"seek_end", "ring_write", *FAMILIES["locks"]}
# FUSE cannot tell chown(-1, -1) from the loss of setuid before a write.
OWNERS = [(user, group) for user in (-1, 0, *USERS) for group in (-1, 0, *USERS)][1:]


class Workload:
    def __init__(self, seed: int, reference: Reference, families: Collection[str],
                 sizes: Sequence[int]) -> None:
        self.rng = rng = random.Random(seed)
        self.reference = reference
        self.clients = range(len(reference.roots))
        self.weights: dict[str, float] = {}
        for family in families:
            factor = rng.choice([1, 1, 4] if family in ("names", "data") else [0, 1, 1, 3])
            self.weights |= {name: factor * n for name, n in FAMILIES[family].items() if factor}
        self.largest = rng.choice(sizes)
        self.share_of_users = rng.choice([0, 0, 0.3])
        self.client = 0
        self.favourite: int | None = None
        self.found_nothing = self.interrupted = False
        self.focus = "."
        self.directories = 0
        self.looks: deque[Call] = deque(maxlen=12)
        self.paths: deque[str] = deque(maxlen=4)

    def calls(self) -> Iterator[Call]:
        """Endless. The reference must have performed each call before the next is taken."""
        stretches: list[Callable[[], Iterator[Call]]] = [
            self._alone, self._alone, self._watched, self._shared, self._one_file]
        while True:
            self.paths.clear()
            self.interrupted = False
            for call in self.rng.choice(stretches)():
                yield call
                if self.interrupted:
                    break

    def start_over(self) -> None:
        """The reference has been changed by other means."""
        self.interrupted = True
        self.focus = "."

    def any_file(self) -> str | None:
        path = self._path("file")
        return path if os.path.isfile(self.reference.path(path)) else None

    def _alone(self) -> Iterator[Call]:
        """One client in a directory that it has just made; then the others come and look."""
        maker = self.client = self.rng.choice(self.clients)
        self.directories += 1
        self.focus = f"{self._directory('.')}/new{self.directories}".removeprefix("./")
        yield Call(maker, 0, "mkdir", (self.focus, Mode(0o777)))
        for _ in range(self.rng.randrange(3, 50)):
            yield self._pick(maker)
        if self.rng.random() < 0.7:
            yield from self._watched(maker)

    def _watched(self, changer: int | None = None) -> Iterator[Call]:
        """One client changes a directory, while all read it and read it again."""
        if changer is None:
            changer = self.rng.choice(self.clients)
        for _ in range(self.rng.randrange(3, 25)):
            for _ in range(self.rng.randrange(3)):
                yield self._pick(self.rng.choice(self.clients), LOOKS | {"open"})
            yield self._pick(changer)
            yield from self._look_again()

    def _shared(self) -> Iterator[Call]:
        if self.rng.random() < 0.6:
            self.focus = self._directory(".")
        for _ in range(self.rng.randrange(5, 40)):
            yield self._pick(self.rng.choice(self.clients))
            yield from self._look_again()

    def _one_file(self) -> Iterator[Call]:
        """Every client has one file open, and they take turns of a few calls."""
        path = self._path("file")
        for client in self.clients:
            flags = self.rng.choice(["RDWR CREAT", "RDWR CREAT", "RDWR CREAT APPEND"])
            yield Call(client, 0, "open", (client * SLOTS_PER_CLIENT, path, flags, Mode(0o666)))
            if client * SLOTS_PER_CLIENT not in self.reference.slots:
                return
        names = {*FAMILIES["data"], *FAMILIES["extents"], *FAMILIES["locks"], "stat", "utime",
                 "ring_read", "ring_write"}
        for _ in range(self.rng.randrange(2, 12)):
            client = self.rng.choice(self.clients)
            for _ in range(self.rng.randrange(1, 8)):
                yield self._pick(client, names - {"open", "close"}, client * SLOTS_PER_CLIENT)
            yield from self._look_again()

    def _look_again(self) -> Iterator[Call]:
        while self.looks and self.rng.random() < 0.4:
            call = self.rng.choice(self.looks)
            if self._is_comparable(call):
                yield call

    def _pick(self, client: int, among: Collection[str] = (), slot: int | None = None) -> Call:
        self.client, self.favourite = client, slot
        names = [name for name in self.weights if not among or name in among]
        weights = [self.weights[name] for name in names]
        for _ in range(ATTEMPTS):
            name, = self.rng.choices(names, weights)
            user = self.rng.choice(USERS) if self.rng.random() < self.share_of_users else 0
            self.found_nothing = False
            call = Call(client, user, name, ARGUMENTS[name](self))
            if self._is_comparable(call) and (not self.found_nothing or self.rng.random() < 0.2):
                if name in LOOKS:
                    self.looks.append(call)
                return call
        return Call(client, 0, "lstat", (self.focus,))

    def _is_comparable(self, call: Call) -> bool:
        slots = self.reference.slots
        if call.name in ("open", "symlink"):
            target = call.arguments[1]
        else:
            target = call.arguments[0]
        if isinstance(target, int):
            return target in slots and not (call.name in FILES_ONLY and self._is_directory(target))
        # The kernel answers ELOOP if it finds a directory below one that it still believes to be
        # that directory's child, which only a walk from the root would correct.
        return isinstance(target, str) or (
            target[0] in slots and not os.path.isdir(self.reference.path(target)))

    def _is_directory(self, slot: int) -> bool:
        return stat.S_ISDIR(os.fstat(self.reference.slots[slot]).st_mode)

    def _entries(self, directory: str, kind: str) -> list[str]:
        try:
            with os.scandir(self.reference.path(directory)) as listing:
                return sorted(entry.name for entry in listing if KINDS[kind](entry))
        except OSError:
            return []

    def _directory(self, top: str) -> str:
        while top.count("/") < MAX_DEPTH and self.rng.random() < 0.4:
            if not (below := self._entries(top, "directory")):
                break
            top = f"{top}/{self.rng.choice(below)}"
        return top.removeprefix("./")

    def _path(self, kind: str = "any") -> str:
        """Mostly a name of that kind at or below the focus, or one that was just used."""
        rng = self.rng
        chance = rng.random()
        if chance < 0.15 and self.paths:
            return rng.choice(self.paths)
        if not os.path.isdir(self.reference.path(self.focus)):
            self.focus = self._directory(".")
        directory = self._directory("." if chance > 0.97 else self.focus)
        if kind == "free":
            names = sorted(set(NAMES) - set(self._entries(directory, "any")))
        else:
            names = self._entries(directory, kind)
        self.found_nothing |= not names
        path = f"{directory}/{rng.choice(names if names and rng.random() < 0.9 else NAMES)}"
        if rng.random() < 0.03:
            path += rng.choice(["/a", "/b", "/", "/" + "n" * 256])
        path = path.removeprefix("./")
        if names:
            self.paths.append(path)
        return path

    def _name(self, kind: str = "any") -> Target:
        """A path, or at times a name in a directory that the client has open."""
        if self.rng.random() < 0.2:
            slot = self._slot()
            if slot in self.reference.slots and self._is_directory(slot):
                return slot, self.rng.choice(NAMES)
        return self._path(kind)

    def _inode(self, kind: str = "any") -> Target:
        if self.favourite is not None or self.rng.random() < 0.25:
            return self._slot()
        return self.focus if kind != "file" and self.rng.random() < 0.15 else self._name(kind)

    def _any_slot(self) -> int:
        return self.client * SLOTS_PER_CLIENT + self.rng.randrange(SLOTS_PER_CLIENT)

    def _slot(self) -> int:
        """One with something open in it, if the client has any."""
        if self.favourite is not None:
            return self.favourite
        own = [slot for slot in self.reference.slots if slot // SLOTS_PER_CLIENT == self.client]
        return self.rng.choice(own) if own else self._any_slot()

    def _offset(self) -> int:
        """Favours the edges of blocks and stripes, where arithmetic goes wrong."""
        unit = self.rng.choice([1, 4 * KIB, 64 * KIB])
        edge = self.rng.randrange(self.largest // unit + 1) * unit
        return max(0, edge + self.rng.choice([-1, 0, 0, 1]))

    def _length(self) -> int:
        most = self.rng.choice([16, 8 * KIB, 8 * KIB, self.largest // 4])
        return self.rng.randint(1, min(most, self.largest))

    def _data(self) -> tuple[int, int]:
        """A length, and where in the noise the bytes start."""
        return self._length(), self.rng.randrange(LONGEST_WRITE)

    def _mode(self) -> Mode:
        usual = self.rng.choice([0o777, 0o755, 0o666, 0o700, self.rng.randrange(0o1000)])
        return Mode(usual | self.rng.choice([0] * 7 + [stat.S_ISVTX, stat.S_ISGID, stat.S_ISUID]))

    def _opening(self) -> tuple[Any, ...]:
        if self.rng.random() < 0.2:
            path = self.focus if self.rng.random() < 0.5 else self._path("directory")
            return self._any_slot(), path, "RDONLY DIRECTORY", Mode(0)
        chances = {"CREAT": 0.4, "EXCL": 0.1, "TRUNC": 0.1, "APPEND": 0.2, "NOFOLLOW": 0.1}
        flags = [self.rng.choice(["RDONLY", "WRONLY", "RDWR", "RDWR", "RDWR"])]
        flags += [flag for flag, chance in chances.items() if self.rng.random() < chance]
        kind = "free" if "CREAT" in flags and self.rng.random() < 0.6 else "file"
        return self._any_slot(), self._name(kind), " ".join(flags), self._mode()

    def _lock(self, *kinds: str) -> tuple[Any, ...]:
        return self._slot(), self.rng.choice(kinds), self.rng.randrange(8), self.rng.randrange(5)

    def _one_of(self, *choices: Any) -> Any:
        return self.rng.choice(choices)


KINDS: dict[str, Callable[["os.DirEntry[str]"], bool]] = {
    "any": lambda entry: True,
    "file": lambda entry: entry.is_file(follow_symlinks=False),
    "directory": lambda entry: entry.is_dir(follow_symlinks=False),
    "symlink": lambda entry: entry.is_symlink(),
}

ARGUMENTS: dict[str, Callable[[Workload], tuple[Any, ...]]] = {
    "lstat": lambda w: (w._name(w._one_of("any", "any", "free")),),
    "stat": lambda w: (w._inode(),),
    "readlink": lambda w: (w._name("symlink"),),
    "list": lambda w: (w.focus if w.rng.random() < 0.5 else w._inode("directory"),),
    "mkdir": lambda w: (w._name("free"), w._mode()),
    "mksocket": lambda w: (w._name("free"),),
    # No target leads upwards, so no call can leave the episode's directory.
    "symlink": lambda w: (w._one_of(*NAMES, "a/b", "."), w._name("free")),
    "link": lambda w: (w._name("file"), w._path("free")),
    "unlink": lambda w: (w._name(w._one_of("file", "any")),),
    "rmdir": lambda w: (w._name("directory"),),
    "rename": lambda w: (w._path(), w._path(w._one_of("free", "any")),
                         w._one_of("", "", "", "NOREPLACE", "EXCHANGE")),
    "chmod": lambda w: (w._inode(), w._mode()),
    "chown": lambda w: (w._inode(), *w._one_of(*OWNERS)),
    "utime": lambda w: (w._inode(), w.rng.randrange(RECENT_NS), w.rng.randrange(RECENT_NS)),
    "touch": lambda w: (w._inode(),),
    "truncate": lambda w: (w._inode("file"), w._offset()),
    "get": lambda w: (w._name("file"),),
    "put": lambda w: (w._name(w._one_of("free", "file")),
                      w._one_of("CREAT TRUNC", "CREAT APPEND", "CREAT EXCL", "CREAT"), *w._data()),
    "open": Workload._opening,
    "close": lambda w: (w._slot(),),
    "read": lambda w: (w._slot(), w._offset(), w._length()),
    "read_mapped": lambda w: (w._slot(), w._offset(), w._length()),
    "write": lambda w: (w._slot(), w._offset(), *w._data()),
    "ring_read": lambda w: (w._slot(), w._offset(), w._length()),
    "ring_write": lambda w: (w._slot(), w._offset(), *w._data()),
    "ring_get": lambda w: (w._path("file"),),
    "seek_end": lambda w: (w._slot(),),
    "fsync": lambda w: (w._slot(),),
    "drop_pages": lambda w: (w._slot(),),
    "fallocate": lambda w: (w._slot(), w._one_of("extend", "reserve", "punch", "punch"),
                            w._offset(), w._length()),
    "copy": lambda w: (w._slot(), w._offset(), w._one_of(w._slot(), w._any_slot()),
                       w._offset(), w._length()),
    "getxattr": lambda w: (w._inode(), w._one_of(*XATTRS, "system.posix_acl_access")),
    "listxattr": lambda w: (w._inode(),),
    "setxattr": lambda w: (w._inode(), w._one_of(*XATTRS), w.rng.randrange(200),
                           w.rng.randrange(LONGEST_WRITE), w._one_of("", "", "CREATE", "REPLACE")),
    "removexattr": lambda w: (w._inode(), w._one_of(*XATTRS)),
    "set_acl": lambda w: (w._inode(), w._one_of("access", "default"), Mode(w._mode() & 0o777),
                          w._one_of(*USERS), w.rng.randrange(8)),
    "flock": lambda w: (w._slot(), w._one_of("SH", "EX", "UN")),
    "lock": lambda w: w._lock("RDLCK", "WRLCK", "UNLCK"),
    "is_locked": lambda w: w._lock("RDLCK", "WRLCK"),
}
