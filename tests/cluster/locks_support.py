"""Processes that take file locks when a test tells them to."""

import ctypes
import fcntl
import multiprocessing
import os
import signal
import struct
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import pytest

from support import PATIENCE, wait_for
from tools_support import report

KINDS = ["flock", "posix", "ofd"]
READ, WRITE, UNLOCK = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK

_FLOCK = struct.Struct("hhqqi4x")
_OPERATIONS = {READ: fcntl.LOCK_SH, WRITE: fcntl.LOCK_EX, UNLOCK: fcntl.LOCK_UN}
_COMMANDS = {
    ("posix", False): fcntl.F_SETLK,
    ("posix", True): fcntl.F_SETLKW,
    ("ofd", False): fcntl.F_OFD_SETLK,
    ("ofd", True): fcntl.F_OFD_SETLKW,
}
# Python's own wrappers start a call again after a signal.
_libc = ctypes.CDLL(None, use_errno=True)


def lock(fd: int, kind: str, mode: int, start: int = 0, length: int = 0, wait: bool = False) -> int:
    """One system call. Gives 0 or its errno."""
    if kind == "flock":
        failed = _libc.flock(fd, _OPERATIONS[mode] | (0 if wait else fcntl.LOCK_NB))
    else:
        wanted = ctypes.create_string_buffer(_FLOCK.pack(mode, os.SEEK_SET, start, length, 0))
        failed = _libc.fcntl(fd, _COMMANDS[kind, wait], wanted)
    return ctypes.get_errno() if failed else 0


def obstacle(fd: int, kind: str, mode: int, start: int = 0, length: int = 0) -> Any:
    """The mode, start, length and pid of a lock that is in the way, or None."""
    command = fcntl.F_GETLK if kind == "posix" else fcntl.F_OFD_GETLK
    answer = fcntl.fcntl(fd, command, _FLOCK.pack(mode, os.SEEK_SET, start, length, 0))
    mode, _, start, length, pid = _FLOCK.unpack(answer)
    return None if mode == UNLOCK else (mode, start, length, pid)


def listed(path: Path, state: str | None = None) -> list[dict[str, Any]]:
    return [row for row in report("locks", path)["locks"] if state in (None, row["state"])]


def await_waiters(path: Path, count: int) -> None:
    wait_for(lambda: len(listed(path, "waits")) == count, f"{count} to wait for {path}")


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGUSR1, lambda *_: None)
    pipe.send((None, None))
    while True:
        step, arguments, options = pipe.recv()
        try:
            pipe.send((step(*arguments, **options), None))
        except Exception as error:
            pipe.send((None, error))


class Process:
    """Runs functions that have a global name. It catches SIGUSR1, which interrupts its calls."""

    def __init__(self) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=[theirs])
        self._process.start()
        theirs.close()
        self.pid = self._process.pid or 0
        self.result()

    def begin(self, step: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        self._pipe.send((step, arguments, options))

    def is_done(self) -> bool:
        return self._pipe.poll()

    def result(self) -> Any:
        assert self._pipe.poll(PATIENCE), f"process {self.pid} is still in its call"
        value, error = self._pipe.recv()
        if error:
            raise error
        return value

    def call(self, step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self.begin(step, *arguments, **options)
        return self.result()

    def open(self, path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> int:
        return int(self.call(os.open, path, flags, 0o644))

    def take(self, path: Path, kind: str, mode: int, start: int = 0, length: int = 0) -> int:
        """Opens the file and takes a lock that must be free. Gives the descriptor."""
        fd = self.open(path)
        assert self.call(lock, fd, kind, mode, start, length) == 0
        return fd

    def queue(self, path: Path, kind: str, mode: int, start: int = 0, length: int = 0) -> int:
        """The same for a lock that it has to wait for. Returns once it waits."""
        fd = self.open(path)
        self.begin(lock, fd, kind, mode, start, length, wait=True)
        wait_for(lambda: self.pid in [row["pid"] for row in listed(path, "waits")], "it to wait")
        return fd

    def interrupt(self) -> None:
        os.kill(self.pid, signal.SIGUSR1)

    def kill(self) -> None:
        self._process.kill()
        self._process.join(PATIENCE)
        assert self._process.exitcode is not None, f"process {self.pid} cannot be killed"


@pytest.fixture(name="start")
def start_fixture() -> Iterator[Callable[[], Process]]:
    """Starts a Process. Name it after the cluster's fixture, so that they end before it does."""
    started: list[Process] = []

    def start() -> Process:
        started.append(Process())
        return started[-1]

    yield start
    for each in started:
        each.kill()
