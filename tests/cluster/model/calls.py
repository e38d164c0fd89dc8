"""The calls of the sequential checker, each made in the same way on Sheen and on the reference."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ring_support import read_whole, ring_pread, ring_pwrite
from support import LIBC, MIB, check_errno, rename_with

LONGEST_WRITE = 2 * MIB
# Times that the calls set lie before this one, and the clock after it.
RECENT_NS = 1_600_000_000 * 10**9
NOISE = memoryview(random.Random(0).randbytes(2 * LONGEST_WRITE))

# A path from the root, the slot of an open descriptor, or a name in the directory open in a slot.
Target = str | int | tuple[int, str]


class Mode(int):
    def __repr__(self) -> str:
        return oct(self)


class Call(NamedTuple):
    client: int
    user: int
    name: str
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        who = f"client {self.client + 1}" + (f" as {self.user}" if self.user else "")
        return f"{who}: {self.name}({', '.join(map(repr, self.arguments))})"


class Anything:
    """Stands for a part of a result that Sheen need not match."""

    def __eq__(self, other: object) -> bool:
        return True

    def __repr__(self) -> str:
        return "anything"


class Attributes(NamedTuple):
    inode: int
    mode: str
    links: int
    owner: tuple[int, int]
    size: int | None
    mtime: object
    atime: object


class Side:
    """A directory as each client sees it, and the descriptors that the calls have opened in it."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.roots = [f"{root}/" for root in roots]
        self.slots: dict[int, int] = {}
        self._root, self._user = self.roots[0], 0
        self._inodes: dict[int, int] = {}

    def perform(self, call: Call) -> object:
        """The call's result, or the name of its errno."""
        self._root, self._user = self.roots[call.client], call.user
        if call.user:
            _become(call.user)
        try:
            return CALLS[call.name](self, *call.arguments)
        except OSError as error:
            return errno.errorcode[error.errno]
        finally:
            if call.user:
                _become(0)

    def close(self) -> None:
        while self.slots:
            # What a close returns is compared only where it is one of the calls.
            with contextlib.suppress(OSError):
                os.close(self.slots.popitem()[1])

    def fd(self, slot: int) -> int:
        if slot not in self.slots:
            raise OSError(errno.EBADF, "nothing is open in that slot")
        return self.slots[slot]

    def path(self, target: Target) -> str:
        if isinstance(target, str):
            return self._root + target
        assert isinstance(target, tuple)
        return f"/proc/self/fd/{self.fd(target[0])}/{target[1]}"

    def at(self, target: Target) -> str | int:
        if not isinstance(target, int):
            return self.path(target)
        if self._user:
            # The kernel refuses a user by the owner that it last saw, without asking.
            os.fstat(self.fd(target))
        return self.fd(target)

    def doomed(self, target: Target) -> str:
        """The path of a name that is about to be removed or replaced."""
        return self.path(target)

    def inode(self, number: int) -> int:
        """Inodes count from 0 in the order in which they were first seen."""
        return self._inodes.setdefault(number, len(self._inodes))

    def atime(self, seen: os.stat_result) -> object:
        return seen.st_atime_ns

    def ring_read(self, slot: int, offset: int, length: int) -> bytes:
        return ring_pread(Path(self._root).parent, self.fd(slot), length, offset)

    def ring_write(self, slot: int, offset: int, data: memoryview) -> int:
        return ring_pwrite(Path(self._root).parent, self.fd(slot), data, offset)

    def ring_get(self, target: str) -> bytes:
        return read_whole(Path(self._root).parent, f"{Path(self._root).name}/{target}")


class Reference(Side):
    """A directory of a local file system, which stands for the view of every client."""

    def __init__(self, root: Path, clients: int) -> None:
        super().__init__([root] * clients)
        self._keeps_atimes = not os.statvfs(root).f_flag & (os.ST_NOATIME | os.ST_NODIRATIME)
        self._held: dict[int, int] = {}
        self._read_in_part: set[int] = set()

    def close(self) -> None:
        super().close()
        while self._held:
            os.close(self._held.popitem()[1])

    def doomed(self, target: Target) -> str:
        """Holds the inode, since a local file system would give its number to the next file."""
        path = self.path(target)
        with contextlib.suppress(OSError):
            if (number := os.lstat(path).st_ino) not in self._held:
                self._held[number] = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        return path

    def ring_read(self, slot: int, offset: int, length: int) -> bytes:
        return os.pread(self.fd(slot), length, offset)

    def ring_write(self, slot: int, offset: int, data: memoryview) -> int:
        return os.pwrite(self.fd(slot), data, offset)

    def ring_get(self, target: str) -> bytes:
        return _get(self, target)

    def perform(self, call: Call) -> object:
        if call.name in ("read", "read_mapped", "ring_read") and call.arguments[0] in self.slots:
            self._read_in_part.add(os.fstat(self.slots[call.arguments[0]]).st_ino)
        return super().perform(call)

    def excuses(self, call: Call, actual: object, expected: object) -> bool:
        """A kernel that does not know that a directory is removed checks the rights first."""
        return (actual, expected) == ("EACCES", "ENOENT") and any(
            not os.fstat(self.slots[target[0]]).st_nlink for target in call.arguments
            if isinstance(target, tuple) and target[0] in self.slots)

    def atime(self, seen: os.stat_result) -> object:
        """Sheen reports reads in the background, but a time that was set stays until the next.

        The kernel's read-ahead counts as one, and can come after the call that started it.
        """
        stays = self._keeps_atimes and seen.st_ino not in self._read_in_part
        return seen.st_atime_ns if stays and seen.st_atime_ns < RECENT_NS else Anything()


def _become(user: int) -> None:
    """Binds this thread alone. A user's group has the same number."""
    LIBC.setfsgid(user)
    LIBC.setfsuid(user)


def _flags(module: object, prefix: str, words: str) -> int:
    return sum(getattr(module, prefix + word) for word in words.split())


def _attributes(side: Side, seen: os.stat_result) -> Attributes:
    return Attributes(
        side.inode(seen.st_ino),
        stat.filemode(seen.st_mode),
        seen.st_nlink,
        (seen.st_uid, seen.st_gid),
        None if stat.S_ISDIR(seen.st_mode) else seen.st_size,
        seen.st_mtime_ns if seen.st_mtime_ns < RECENT_NS else "recent",
        side.atime(seen),
    )


def _list(side: Side, target: Target) -> object:
    with os.scandir(side.at(target)) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
        return {
            entry.name: (side.inode(entry.inode()), entry.is_dir(follow_symlinks=False),
                         entry.is_symlink())
            for entry in entries
        }


def _rename(side: Side, old: Target, new: Target, how: str) -> None:
    """Within a rename, the kernel cannot follow a directory that another node has moved."""
    paths = side.path(old), side.doomed(new)
    try:
        rename_with(how, *paths)
    except OSError as error:
        if error.errno != errno.ESTALE or not [path for path in paths if os.path.isdir(path)]:
            raise
        rename_with(how, *paths)


def _close(side: Side, slot: int) -> None:
    if slot in side.slots:
        os.close(side.slots.pop(slot))


def _open(side: Side, slot: int, target: Target, flags: str, mode: int) -> None:
    fd = os.open(side.path(target), _flags(os, "O_", flags), mode)
    try:
        _close(side, slot)
    finally:
        side.slots[slot] = fd


def _get(side: Side, target: Target) -> bytes:
    with open(side.path(target), "rb", buffering=0) as file:
        return file.readall()


def _put(side: Side, target: Target, flags: str, length: int, noise: int) -> int:
    fd = os.open(side.path(target), os.O_WRONLY | _flags(os, "O_", flags), 0o666)
    try:
        return os.write(fd, NOISE[noise:noise + length])
    finally:
        os.close(fd)


def _read_mapped(side: Side, slot: int, offset: int, length: int) -> bytes | None:
    seen = os.fstat(side.fd(slot))
    if not stat.S_ISREG(seen.st_mode) or not seen.st_size:
        return None
    with mmap.mmap(side.fd(slot), seen.st_size, mmap.MAP_PRIVATE, mmap.PROT_READ) as mapped:
        return mapped[offset:offset + length]


def _fallocate(side: Side, slot: int, how: str, offset: int, length: int) -> None:
    mode = {"extend": 0, "reserve": 0x01, "punch": 0x03, "zero": 0x10, "zero inside": 0x11}[how]
    check_errno(LIBC.fallocate(side.fd(slot), mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def _copy(side: Side, source: int, start: int, slot: int, offset: int, length: int) -> int:
    """Any one call may copy less than it could, and the kernel stops at the size it last saw.

    It ignores the answer to an fstat if pages are being taken back, as they may be after a write.
    """
    if stat.S_ISREG(os.fstat(side.fd(source)).st_mode):
        os.lseek(side.fd(source), 0, os.SEEK_END)
    done = 0
    while done < length and (
        step := os.copy_file_range(
            side.fd(source), side.fd(slot), length - done, start + done, offset + done)
    ):
        done += step
    return done


def _range_lock(side: Side, command: int, slot: int, kind: str, start: int, length: int) -> bool:
    """Open-file locks: a process's own would have one owner here, and one for each mount there."""
    lock = struct.pack("hhqqi4x", _flags(fcntl, "F_", kind), os.SEEK_SET, start, length, 0)
    return bool(struct.unpack_from("h", fcntl.fcntl(side.fd(slot), command, lock))[0]
                != fcntl.F_UNLCK)


def _set_acl(side: Side, target: Target, which: str, mode: int, user: int, rights: int) -> None:
    no_id = 0xFFFFFFFF
    entries = [(0x01, mode >> 6, no_id), (0x02, rights, user), (0x04, mode >> 3 & 7, no_id),
               (0x10, rights | mode >> 3 & 7, no_id), (0x20, mode & 7, no_id)]
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(side.at(target), f"system.posix_acl_{which}", value)


def _survey(side: Side, top: str) -> dict[str, object]:
    """All that can be seen of a tree."""
    found: dict[str, object] = {}
    for name in sorted(os.listdir(side.path(top))):
        path = f"{top}/{name}"
        seen = os.lstat(side.path(path))
        found[path] = _attributes(side, seen)
        if stat.S_ISDIR(seen.st_mode):
            found |= _survey(side, path)
        elif stat.S_ISLNK(seen.st_mode):
            found[f"target of {path}"] = os.readlink(side.path(path))
        elif stat.S_ISREG(seen.st_mode):
            found[f"bytes of {path}"] = _get(side, path)
    return found


CALLS: dict[str, Callable[..., object]] = {
    "stat": lambda side, target: _attributes(side, os.stat(side.at(target))),
    "lstat": lambda side, target: _attributes(side, os.lstat(side.path(target))),
    "readlink": lambda side, target: os.readlink(side.path(target)),
    "list": _list,
    "survey": _survey,
    "mkdir": lambda side, target, mode: os.mkdir(side.path(target), mode),
    "mksocket": lambda side, target: os.mknod(side.path(target), stat.S_IFSOCK | 0o644),
    "symlink": lambda side, text, target: os.symlink(text, side.path(target)),
    "link": lambda side, old, new: os.link(side.path(old), side.path(new), follow_symlinks=False),
    "unlink": lambda side, target: os.unlink(side.doomed(target)),
    "rmdir": lambda side, target: os.rmdir(side.doomed(target)),
    "rename": _rename,
    "chmod": lambda side, target, mode: os.chmod(side.at(target), mode),
    "chown": lambda side, target, user, group: os.chown(side.at(target), user, group),
    "utime": lambda side, target, atime, mtime: os.utime(side.at(target), ns=(atime, mtime)),
    "touch": lambda side, target: os.utime(side.at(target)),
    "truncate": lambda side, target, size: os.truncate(side.at(target), size),
    "get": _get,
    "put": _put,
    "open": _open,
    "close": _close,
    "read": lambda side, slot, offset, length: os.pread(side.fd(slot), length, offset),
    "read_mapped": _read_mapped,
    "write": lambda side, slot, offset, length, noise: os.pwrite(
        side.fd(slot), NOISE[noise:noise + length], offset),
    "ring_read": lambda side, *arguments: side.ring_read(*arguments),
    "ring_write": lambda side, slot, offset, length, noise: side.ring_write(
        slot, offset, NOISE[noise:noise + length]),
    "ring_get": lambda side, target: side.ring_get(target),
    "seek_end": lambda side, slot: os.lseek(side.fd(slot), 0, os.SEEK_END),
    "fsync": lambda side, slot: os.fsync(side.fd(slot)),
    "drop_pages": lambda side, slot: os.posix_fadvise(side.fd(slot), 0, 0, os.POSIX_FADV_DONTNEED),
    "fallocate": _fallocate,
    "copy": _copy,
    "getxattr": lambda side, target, key: os.getxattr(side.at(target), key),
    "listxattr": lambda side, target: sorted(
        key for key in os.listxattr(side.at(target)) if not key.startswith("security.")),
    "setxattr": lambda side, target, key, length, noise, how: os.setxattr(
        side.at(target), key, NOISE[noise:noise + length], _flags(os, "XATTR_", how)),
    "removexattr": lambda side, target, key: os.removexattr(side.at(target), key),
    "set_acl": _set_acl,
    "flock": lambda side, slot, kind: fcntl.flock(
        side.fd(slot), _flags(fcntl, "LOCK_", kind) | fcntl.LOCK_NB),
    "lock": lambda side, *lock: _range_lock(side, fcntl.F_OFD_SETLK, *lock),
    "is_locked": lambda side, *lock: _range_lock(side, fcntl.F_OFD_GETLK, *lock),
}
