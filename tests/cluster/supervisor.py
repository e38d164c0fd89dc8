"""The first process of the tests' PID namespace, and what the tests may ask of it.

Daemons leave their parents, so only this process learns how they end; it writes that down. It also
ends a test that hangs. A caller stuck in a FUSE request can be freed only from outside, by killing
the daemon that owes it an answer.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

STATE = Path(os.environ["SHEEN_TEST_STATE"])
REPORTS = STATE / "sanitizer"
# All that the leak checker writes of a program that is killed during the check.
_KILLED_IN_LEAK_CHECK = re.compile(r"(==\d+==Unable to get registers from thread \d+\.\n)*")
_EXITS = STATE / "exits"
_DEADLINE = STATE / "deadline"
# What a test that ran out of time is given to clean up, before it is interrupted again.
_GRACE_SECONDS = 60


class Exit(NamedTuple):
    status: int  # negative: ended by that signal
    program: str


def exits() -> dict[int, Exit]:
    """How each orphan has ended so far, by process id."""
    rows = (line.split(" ", 2) for line in _EXITS.read_text().split("\n")[:-1])
    return {int(pid): Exit(int(status), program) for pid, status, program in rows}


def take_reports() -> list[str]:
    """What the sanitizers have found since the last call."""
    reports = []
    for path in REPORTS.iterdir():
        reports.append(path.read_text(errors="replace"))
        path.unlink()
    return [report for report in reports if not _KILLED_IN_LEAK_CHECK.fullmatch(report)]


def set_deadline(seconds: float) -> None:
    """After so long pytest gets SIGALRM, and all that it started is killed."""
    draft = _DEADLINE.with_suffix(f".{os.getpid()}")
    draft.write_text(str(time.monotonic() + seconds))
    draft.replace(_DEADLINE)


def kill_started(spare: set[int]) -> None:
    """Kills what the tests have started, which is all else in this namespace.

    A client's guard is left to end by itself, since its daemon may not die without it. A database
    server that is spared keeps its children.
    """
    assert 1 in (os.getpid(), os.getppid()), "not in the tests' own PID namespace"
    present = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    for pid in present - spare - {1, os.getpid()}:
        with contextlib.suppress(ProcessLookupError, FileNotFoundError):
            head, _, tail = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")
            parent = int(tail.split()[1])
            serves = head.endswith(b"(postgres") and parent in spare
            if not serves and not head.endswith(b"(sheen-guard"):
                os.kill(pid, signal.SIGKILL)


def _reap(runner: int) -> int | None:
    """Records the children that have ended. Returns the runner's status if it is among them."""
    while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        pid = ended.si_pid
        status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        if pid == runner:
            return status if status >= 0 else 128 - status
        program = Path(f"/proc/{pid}/comm").read_text().strip()
        # Recorded before it is reaped, so that whoever sees it gone finds the record.
        with _EXITS.open("a") as record:
            record.write(f"{pid} {status} {program}\n")
        os.waitpid(pid, 0)
    return None


def main(command: list[str]) -> int:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    # The tests' mounts stay out of the machine's utab.
    subprocess.run(["mount", "--mkdir", "-n", "-t", "tmpfs", "none", "/run/mount"], check=True)
    _EXITS.touch()
    REPORTS.mkdir()
    REPORTS.chmod(0o1777)
    for variable in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):
        options = f"log_path={REPORTS}/report:print_stacktrace=1"
        os.environ[variable] = f"{options}:{os.environ.get(variable, '')}"
    set_deadline(600)

    runner = subprocess.Popen(command)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
    while (status := _reap(runner.pid)) is None:
        if time.monotonic() > float(_DEADLINE.read_text()):
            set_deadline(_GRACE_SECONDS)
            os.kill(runner.pid, signal.SIGALRM)
            kill_started(spare={runner.pid})
        signal.sigtimedwait({signal.SIGCHLD}, 1)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
