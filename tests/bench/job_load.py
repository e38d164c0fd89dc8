"""A job that keeps a mount busy and shows how far it has got. Tests use it too.

It is a process of its own, since a mount takes a job's name from the environment.
"""

import contextlib
import itertools
import mmap
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

MIB = 1 << 20
PATIENCE = 60

Steps = Iterator[int]


def reading(path: Path, flags: int = os.O_DIRECT) -> Steps:
    fd, block = os.open(path, os.O_RDONLY | flags), mmap.mmap(-1, MIB)
    while True:
        for offset in range(0, os.fstat(fd).st_size, MIB):
            yield os.preadv(fd, [block], offset)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)


def writing(path: Path) -> Steps:
    fd, block = os.open(path, os.O_WRONLY | os.O_CREAT), b"w" * MIB
    for number in itertools.count():
        yield os.pwrite(fd, block, number % 32 * MIB)


def through_ring(path: Path, room: int = 16) -> Steps:
    from sheen._library import READ, Io, Ring, check

    ring, fd = Ring(os.fsencode(path.parent), room), os.open(path, os.O_RDONLY)
    file, (buffer, _) = ring.add_file(fd), ring.add_buffer(room * MIB)
    free = list(range(room))
    for offset in itertools.cycle(range(0, os.fstat(fd).st_size, MIB)):
        io = Io(READ, file, offset, MIB, buffer, free[-1] * MIB)
        io.user_data = free.pop()
        ring.submit([io])
        while not free:
            for slot, result in ring.reap():
                free.append(slot)
                yield check(result)


def creating(path: Path) -> Steps:
    """In a directory of its own, and so through the client's log."""
    path.mkdir()
    fd = os.open(path, os.O_RDONLY)
    for number in itertools.count():
        os.mknod(str(number), dir_fd=fd)
        yield 1


def creating_beside(path: Path) -> Steps:
    """In the root, which nobody owns, and so by a call for each."""
    for number in itertools.count():
        os.mknod(f"{path}.{number}")
        yield 1


def labelling(path: Path) -> Steps:
    """Each is a call that waits for a commit, and those of different files run at once."""
    fd = os.open(path, os.O_RDONLY)
    for number in itertools.count():
        os.setxattr(fd, "user.count", b"%d" % number)
        yield 1


def looking(path: Path) -> Steps:
    """It never opens anything. Each is a call while another client writes the file."""
    while True:
        os.stat(path)
        yield 1


LOADS: dict[str, Callable[[Path], Steps]] = {
    "read": reading, "buffered": lambda path: reading(path, 0), "write": writing,
    "ring": through_ring, "create": creating, "call": creating_beside, "label": labelling,
    "look": looking,
}


class Job:
    """One thread for each path. A context manager, which ends by killing the process."""

    def __init__(self, name: str | None, load: str, paths: Sequence[Path], uid: int = 0) -> None:
        fd = os.memfd_create("progress")
        os.ftruncate(fd, 8 * len(paths))
        self._done = memoryview(mmap.mmap(fd, 0)).cast("Q")
        variables = {key: value for key, value in os.environ.items() if key != "SLURM_JOB_ID"}
        variables["PYTHONPATH"] = str(Path(__file__).resolve().parents[2] / "libsheen/python")
        self._process = subprocess.Popen(
            [sys.executable, "-B", __file__, load, str(fd), str(uid), *map(str, paths)],
            env=variables | ({"SLURM_JOB_ID": name} if name else {}), pass_fds=[fd])
        os.close(fd)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def done(self) -> int:
        """Bytes, or files."""
        assert self._process.poll() is None, "a job has failed"
        return sum(self._done)

    def await_progress(self, amount: int = 1) -> None:
        deadline = time.monotonic() + PATIENCE
        while self.done() < amount:
            assert time.monotonic() < deadline, "a job makes no progress"
            time.sleep(0.01)


@contextlib.contextmanager
def running(*jobs: Job) -> Iterator[tuple[Job, ...]]:
    """Once each has got going."""
    with contextlib.ExitStack() as stack:
        for job in jobs:
            stack.enter_context(job)
        for job in jobs:
            job.await_progress()
        yield jobs


def rates(jobs: Sequence[Job], seconds: float, settling: float = 0.5) -> list[float]:
    """What each does in a second."""
    time.sleep(settling)
    start, before = time.monotonic(), [job.done() for job in jobs]
    time.sleep(seconds)
    after, spent = [job.done() for job in jobs], time.monotonic() - start
    return [(end - begin) / spent for begin, end in zip(before, after)]


def main(load: str, fd: str, uid: str, *paths: str) -> None:
    done = memoryview(mmap.mmap(int(fd), 0)).cast("Q")

    def work(index: int) -> None:
        for amount in LOADS[load](Path(paths[index])):
            done[index] += amount

    def fail(failure: threading.ExceptHookArgs) -> None:
        print(failure.exc_value, file=sys.stderr, flush=True)
        os._exit(1)

    threading.excepthook = fail
    os.setuid(int(uid))
    for index in range(1, len(paths)):
        threading.Thread(target=work, args=(index,), daemon=True).start()
    work(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
