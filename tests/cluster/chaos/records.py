"""Files to which every worker adds records, and which of its own each worker must find there.

A record that is there twice was applied twice. In a file whose writers find its end under a lock,
one that is missing was overwritten by somebody who held the lock at the same time.
"""

import fcntl
import os
import random
import struct
import zlib

from chaos.accounts import opened_at, write_all
from chaos.harm import Harm, Mark
from model.calls import NOISE

HEADER = struct.Struct("<II")


def record(worker: int, number: int) -> bytes:
    start = (worker * 100_003 + number * 7919) % (len(NOISE) // 2)
    return HEADER.pack(worker, number) + NOISE[start:start + start % 3000]


class Records:
    def __init__(self, name: str, worker: int, locked: bool) -> None:
        self.name, self.worker, self.locked = name, worker, locked
        self.promised: set[int] = set()
        # Those that are there unless this client has lost them.
        self._accepted: dict[int, Mark] = {}
        self._count = 0

    def add(self, parent: int, mark: Mark, rng: random.Random) -> None:
        numbers = range(self._count, self._count + rng.randint(1, 3))
        self._count = numbers.stop
        flags = os.O_WRONLY | os.O_CREAT | (0 if self.locked else os.O_APPEND)
        with opened_at(parent, self.name, flags) as fd:
            # The two kinds of lock do not exclude each other, so the name says which a file has.
            if self.locked and zlib.crc32(self.name.encode()) % 2:
                fcntl.flock(fd, fcntl.LOCK_EX)
            elif self.locked:
                fcntl.lockf(fd, fcntl.LOCK_EX)
            for number in numbers:
                end = os.fstat(fd).st_size if self.locked else 0
                write_all(fd, record(self.worker, number), end)
                self._accepted[number] = mark
            if self.locked or rng.random() < 0.4:
                os.fsync(fd)
                self.promised.update(numbers)

    def check(self, data: bytes, reader: str, harm: Harm) -> None:
        own = self._parse(data)
        assert own == sorted(set(own)), f"{self.name} has records twice or out of order: {own}"
        owed = {number for number, mark in self._accepted.items()
                if number not in own and not harm.excuses_a_loss(mark)}
        missing = (self.promised | owed) - set(own)
        assert not missing, f"{self.name} has lost the records {sorted(missing)}"
        # What another client has read is on the OSTs, and committed.
        self.promised.update(number for number in own if number in self._accepted
                             and self._accepted[number].client != reader)

    def _parse(self, data: bytes) -> list[int]:
        own, at = [], 0
        while at < len(data):
            worker, number = HEADER.unpack(data[at:at + HEADER.size].ljust(HEADER.size))
            whole = record(worker, number)
            assert data.startswith(whole, at), (
                f"{self.name} has wrong bytes in the record at {at} of {len(data)}: "
                f"{data[at:at + 24].hex()}")
            at += len(whole)
            if worker == self.worker:
                own.append(number)
        return own
