"""The log that dm-log-writes keeps, and the drive as a power cut would have left it.

The log is a sector with a count, and then entries: a sector that describes each, and its data.
Entries come in the order in which they became durable. A write with FUA is logged as it completes,
and so is a mark. Any other write is held back, and logged just before the flush that covers it.

So any prefix that ends outside such a run of writes is a state that the drive was in. And just
before that flush completed, any of the run's writes could have reached the medium, in part too.
"""

import os
import random
import struct
from pathlib import Path
from typing import NamedTuple

from support import KIB, opened

MAGIC, VERSION = 0x6A736677736872, 1
SUPER, HEADER = struct.Struct("<QQQI"), struct.Struct("<QQQQ")
FLUSH, FUA, DISCARD, MARK, METADATA = (1 << bit for bit in range(5))
# What a drive writes whole. XFS counts on more for its own metadata, which is not torn here.
ATOM = 4 * KIB


class Entry(NamedTuple):
    flags: int
    offset: int  # on the drive
    size: int
    position: int  # of its data in the log
    mark: str

    @property
    def is_cached(self) -> bool:
        return not self.flags & (FLUSH | FUA | MARK)


class Cut(NamedTuple):
    """Keeps so many entries. With a `luck`, that seeds which of the unflushed writes survive."""

    kept: int
    luck: int | None = None


class WriteLog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: list[Entry] = []
        with opened(path, os.O_RDONLY) as log:
            magic, version, count, sector = SUPER.unpack(os.pread(log, SUPER.size, 0))
            assert (magic, version) == (MAGIC, VERSION), f"{path} is not a log of writes"
            position = sector
            for _ in range(count):
                header = os.pread(log, sector, position)
                first, sectors, flags, length = HEADER.unpack_from(header)
                assert not flags & DISCARD, "nothing here should discard"
                mark = header[HEADER.size:][:length].decode() if flags & MARK else ""
                position += sector
                self.entries.append(Entry(flags, first * sector, sectors * sector, position, mark))
                position += sectors * sector
        assert self.entries[-1].mark == "dm-log-writes-end", f"{path} was too small for the log"

    def find(self, mark: str, start: int = 0) -> int:
        return [entry.mark for entry in self.entries].index(mark, start)

    def count(self, mark: str, cut: Cut) -> int:
        return sum(entry.mark == mark for entry in self.entries[:cut.kept])

    def moments(self, start: int, end: int) -> list[int]:
        """The prefixes just before the drive next changes, when the most has been promised."""
        return [kept for kept in range(start, end)
                if self.entries[kept].size and not self.entries[kept - 1].is_cached]

    def unflushed(self, kept: int) -> list[Entry]:
        end = kept
        while self.entries[end].is_cached:
            end += 1
        return self.entries[kept:end]

    def replay(self, cut: Cut, image: Path) -> None:
        """`image` is the drive as it was when logging began."""
        writes = self.entries[:cut.kept]
        if cut.luck is not None:
            writes += _survivors(self.unflushed(cut.kept), random.Random(cut.luck))
        with opened(self.path, os.O_RDONLY) as log, opened(image, os.O_WRONLY) as drive:
            for write in writes:
                data = os.pread(log, write.size, write.position)
                assert os.pwrite(drive, data, write.offset) == write.size


def _survivors(writes: list[Entry], rng: random.Random) -> list[Entry]:
    """Each write is lost, kept or torn. They land in any order."""
    pieces = []
    for write in writes:
        fate = rng.choice(("lost", "kept") if write.flags & METADATA else ("lost", "kept", "torn"))
        if fate == "kept":
            pieces.append(write)
        elif fate == "torn":
            pieces += [write._replace(offset=write.offset + at, position=write.position + at,
                                      size=min(ATOM, write.size - at))
                       for at in range(0, write.size, ATOM) if rng.random() < 0.5]
    rng.shuffle(pieces)
    return pieces
