"""Finding bits in the files of a stopped target, and flipping them."""

import os
from pathlib import Path

from support import MIB

LOG_BLOCK = 32 * 1024
LOG_HEADER = 7


def flip(path: Path, at: int, bit: int) -> None:
    with path.open("r+b") as file:
        [byte] = os.pread(file.fileno(), 1, at)
        os.pwrite(file.fileno(), bytes([byte ^ 1 << bit]), at)


def find_stored(sample: bytes, target: Path) -> tuple[Path, int]:
    """Where a target's files hold `sample`."""
    for path in target.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                if (at := file.read(64 * MIB).find(sample)) >= 0:
                    return path, at
    raise AssertionError(f"the data is in no file of {target}")


def flip_bit_of(sample: bytes, target: Path) -> None:
    flip(*find_stored(sample, target), 4)


def log_headers(path: Path) -> list[int]:
    """Where the records of a RocksDB log or manifest start: a checksum, a length and a type."""
    log, at, found = path.read_bytes(), 0, []
    while at + LOG_HEADER <= len(log):
        if (room := LOG_BLOCK - at % LOG_BLOCK) < LOG_HEADER:
            at += room
        else:
            found.append(at)
            at += LOG_HEADER + int.from_bytes(log[at + 4:at + 6], "little")
    return found
