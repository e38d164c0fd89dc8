"""A directory with one writer, and all that each name in it may hold after a crash.

Before a call, what it will make of a name is added to that name's possible values. Once
docs/semantics.md promises the call's effect, the earlier values are struck out.
"""

import contextlib
import errno
import faulthandler
import mmap
import os
import random
import stat
import zlib
from collections.abc import Iterator
from typing import Union

from model.calls import NOISE
from support import KIB, LIBC, MIB, check_errno

# A file's bytes, a symlink's text, a directory's names, or None where there is nothing.
Value = Union[bytes, str, dict[str, "Value"], None]

BLOCK = 4 * KIB
LONGEST_FILE = 3 * MIB
RENAME_EXCHANGE = 2


@contextlib.contextmanager
def opened_at(directory: int, name: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Calls start from descriptors, so that none goes on in a mount that was made anew."""
    fd = os.open(name, flags, 0o644, dir_fd=directory)
    try:
        yield fd
    finally:
        os.close(fd)


def read_all(fd: int) -> bytes:
    """A call that fails part of the way is short, and the next one has the error."""
    return b"".join(iter(lambda: os.read(fd, MIB), b""))


def write_all(fd: int, data: bytes, offset: int) -> None:
    while data:
        done = os.pwrite(fd, data, offset)
        data, offset = data[done:], offset + done


def look(directory: int, name: str) -> Value:
    try:
        seen = os.lstat(name, dir_fd=directory)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(seen.st_mode):
        return os.readlink(name, dir_fd=directory)
    with opened_at(directory, name) as fd:
        if stat.S_ISDIR(seen.st_mode):
            return {child: look(fd, child) for child in os.listdir(fd)}
        return read_all(fd)


def ends_in_zeros(value: Value) -> bool:
    if isinstance(value, dict):
        return any(map(ends_in_zeros, value.values()))
    return isinstance(value, bytes) and value.endswith(b"\0")


def describe(value: Value) -> str:
    if isinstance(value, bytes):
        return f"{len(value)} bytes with the sum {zlib.crc32(value):08x}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {describe(value[name])}" for name in sorted(value)) + "}"
    return "nothing" if value is None else f"a link to {value}"


def is_blend(seen: Value, values: list[Value], zeros: bool) -> bool:
    """Whether each part of `seen` is that of one of the values. Writes are not atomic."""
    if isinstance(seen, dict):
        trees = [value if isinstance(value, dict) else {} for value in values]
        return any(trees) and all(is_blend(seen[name], [tree.get(name) for tree in trees], zeros)
                                  for name in seen)
    if not isinstance(seen, bytes):
        return seen in values
    files = [value for value in values if isinstance(value, bytes)]
    shortest = min(len(value or b"") for value in values)
    if not files or not shortest <= len(seen) <= max(map(len, files)):
        return False
    if zeros:
        files.append(files[0][:shortest].ljust(len(seen), b"\0"))
    for start in range(0, len(seen), BLOCK):
        block = seen[start:start + BLOCK]
        sources = [file[start:start + len(block)] for file in files]
        if block not in sources and not all(
                any(source[at:at + 1] == block[at:at + 1] for source in sources)
                for at in range(len(block))):
            return False
    return True


class Account:
    """Names that begin with "draft" are written in place. The others are only ever whole."""

    def __init__(self, name: str, rng: random.Random) -> None:
        self.name, self.rng = name, rng
        self.values: dict[str, list[Value]] = {}
        # Once another client has used the directory, changes to its names are not logged.
        self.shared = False
        # A program that has been given EIO for a lost write may find a hole in its place.
        self.told_of_loss = False
        self.turns = 0
        self._dir = -1

    def change(self, parent: int) -> None:
        if not self.turns:
            os.mkdir(self.name, dir_fd=parent)
        self.turns += 1
        steps = [self._write, self._write, self._store, self._publish_file,
                 self._publish_directory, self._make_or_remove, self._exchange, self._sync_names]
        with opened_at(parent, self.name) as self._dir:
            for step in self.rng.choices(steps, k=self.rng.randint(1, 4)):
                step()

    def promise_all(self) -> None:
        self._promise(*self.values)

    def check(self, seen: Value) -> None:
        found = seen if isinstance(seen, dict) else {}
        for name in sorted({*found, *self.values}):
            value, values = found.get(name), self.values.get(name, [None])
            if value in values or (name.startswith("draft") and len(values) > 1
                                   and is_blend(value, values, self.told_of_loss)):
                continue
            raise AssertionError(f"{self.name}/{name} holds {describe(value)}, and not "
                                 + ", or ".join(map(describe, values)))

    def _latest(self, name: str) -> Value:
        return self.values.get(name, [None])[-1]

    def _expect(self, name: str, value: Value) -> None:
        self.values.setdefault(name, [None]).append(value)

    def _promise(self, *names: str) -> None:
        for name in names:
            del self.values[name][:-1]

    @contextlib.contextmanager
    def _naming(self, changes: dict[str, Value]) -> Iterator[None]:
        """Around one call that changes names."""
        for name, value in changes.items():
            self._expect(name, value)
        yield
        if self.shared:
            self._promise(*changes)

    def _bytes(self) -> bytes:
        most = self.rng.choices([100, 20 * KIB, 300 * KIB, 2 * MIB], [3, 8, 4, 1])[0]
        start = self.rng.randrange(len(NOISE) - most)
        return bytes(NOISE[start:start + self.rng.randint(most // 2, most)])

    def _write(self) -> None:
        name, written = f"draft{self.rng.randrange(2)}", 0
        if self._latest(name) is None:
            self._expect(name, b"")
        access = self.rng.choice([os.O_WRONLY, os.O_RDWR])
        with opened_at(self._dir, name, access | os.O_CREAT) as fd:
            for _ in range(self.rng.randint(1, 4)):
                chance = self.rng.random()
                if chance < 0.15:
                    self._truncate(fd, name)
                else:
                    written += self._overwrite(fd, name)
                if chance > 0.75:
                    os.fsync(fd)
                    self._promise(name)
                    written = 0
        if written > MIB:
            self._promise(name)

    def _overwrite(self, fd: int, name: str) -> int:
        old, data = self._latest(name), self._bytes()
        assert isinstance(old, bytes)
        at = self.rng.choice([len(old), self.rng.randint(0, len(old))])
        at = min(at, LONGEST_FILE - len(data))
        self._expect(name, old[:at] + data + old[at + len(data):])
        write_all(fd, data, at)
        return len(data)

    def _truncate(self, fd: int, name: str) -> None:
        files = [value for value in self.values[name] if isinstance(value, bytes)]
        size = self.rng.randint(0, len(files[-1]) + BLOCK)
        cut: list[Value] = [file[:size].ljust(size, b"\0") for file in files]
        self.values[name] += cut
        os.ftruncate(fd, size)
        self.values[name] = cut

    def _store(self) -> None:
        """In a process of its own, since a store to a dead client's file ends in SIGBUS."""
        name, syncs = f"draft{self.rng.randrange(2)}", self.rng.random() < 0.6
        if not isinstance(old := self._latest(name), bytes) or not old:
            return
        at = self.rng.randrange(len(old))
        data = self._bytes()[:len(old) - at]
        self._expect(name, old[:at] + data + old[at + len(data):])
        if not (child := os.fork()):
            status = errno.EINVAL
            try:
                faulthandler.disable()
                with opened_at(self._dir, name, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapped:
                    mapped[at:at + len(data)] = data
                    if syncs:
                        mapped.flush()
                    # The first close hears of a failed write-back, and mmap ignores its own.
                    os.close(os.dup(fd))
                status = 0
            except OSError as error:
                status = error.errno
            finally:
                os._exit(status)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise OSError(status if status > 0 else errno.EFAULT, f"storing to {name} failed")
        if syncs:
            self._promise(name)

    def _put(self, directory: int, name: str, data: bytes) -> None:
        with opened_at(directory, name, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            write_all(fd, data, 0)

    def _new_name(self, prefix: str) -> str:
        return f"{prefix}.{len(self.values)}"

    def _publish_file(self) -> None:
        draft, data = self._new_name("draft"), self._bytes()
        self._expect(draft, data)
        self._put(self._dir, draft, data)
        if self.rng.random() < 0.2:
            with self._naming({(name := self._new_name("link")): data}):
                os.link(draft, name, src_dir_fd=self._dir, dst_dir_fd=self._dir)
        else:
            with self._naming({draft: None, "checkpoint": data}):
                os.rename(draft, "checkpoint", src_dir_fd=self._dir, dst_dir_fd=self._dir)

    def _publish_directory(self) -> None:
        draft = self._new_name("draft")
        files = {f"shard{n}": self._bytes() for n in range(self.rng.randint(1, 3))}
        self._expect(draft, dict(files))
        os.mkdir(draft, dir_fd=self._dir)
        with opened_at(self._dir, draft) as directory:
            for name, data in files.items():
                self._put(directory, name, data)
        with self._naming({draft: None, (name := self._new_name("set")): dict(files)}):
            os.rename(draft, name, src_dir_fd=self._dir, dst_dir_fd=self._dir)

    def _make_or_remove(self) -> None:
        """Applied twice, either would fail."""
        for name in self.rng.choices(["one", "two"], k=3):
            absent = self._latest(name) is None
            with self._naming({name: {} if absent else None}):
                if absent:
                    os.mkdir(name, dir_fd=self._dir)
                else:
                    os.rmdir(name, dir_fd=self._dir)

    def _exchange(self) -> None:
        """Applied twice, it would undo itself."""
        if not self._latest("left"):
            for name in ("left", "right"):
                with self._naming({name: name}):
                    os.symlink(name, name, dir_fd=self._dir)
            self._sync_names()
        with self._naming({"left": self._latest("right"), "right": self._latest("left")}):
            check_errno(LIBC.renameat2(self._dir, b"left", self._dir, b"right", RENAME_EXCHANGE))

    def _sync_names(self) -> None:
        os.fsync(self._dir)
        self._promise(*(name for name in self.values if not name.startswith("draft")))
