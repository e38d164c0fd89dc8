"""peer sheen DIR -- python3 idle.py DIR

Prints, as `workloads` would, how long the cluster took to start, the share of one core that all
its daemons use while nothing is asked of them, and how soon calls go on when a server that was
killed is started again.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

SETTLE_SECONDS, WATCH_SECONDS = 3, 10
# Long enough for every peer to slow its dialing down all the way.
AWAY_SECONDS = 3


def cpu_seconds(pid: int) -> float:
    """Finer than /proc's ticks, and unlike its schedstat it counts threads that have ended."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        sys.exit(f"idle: daemon {pid} is gone; see its log")
    return time.clock_gettime(clock.value)


def pause_after_start(directory: Path, name: str) -> float:
    """From the command that starts it until a call that needs every server has returned."""
    cluster, file = directory / "cluster", directory / "mnt" / f"after-{name}"
    subprocess.run(["sheen", "setstripe", "-c", "-1", "-S", "64K", file], check=True)
    os.kill(int((cluster / "run" / f"{name}.pid").read_text()), signal.SIGKILL)
    call = subprocess.Popen(["dd", "if=/dev/zero", f"of={file}", "bs=1M", "count=1", "conv=fsync",
                             "status=none"])
    time.sleep(AWAY_SECONDS)
    if call.poll() is not None:
        sys.exit(f"idle: a call did not wait for {name}")
    start = time.monotonic()
    with subprocess.Popen(["sheen", "local", "start", cluster, name], stdout=subprocess.DEVNULL):
        if call.wait():
            sys.exit(f"idle: a call failed across the restart of {name}")
        return time.monotonic() - start


def main(directory: Path) -> None:
    start, end = map(float, (directory / "up-times").read_text().replace(",", ".").split())
    print(f"local_up {end - start:.2f} s")

    pids = [int(path.read_text()) for path in directory.glob("cluster/run/*.pid")]
    # The file that `peer` wrote and removed is still being destroyed.
    time.sleep(SETTLE_SECONDS)
    before = sum(map(cpu_seconds, pids))
    time.sleep(WATCH_SECONDS)
    print(f"idle_cpu {100 * (sum(map(cpu_seconds, pids)) - before) / WATCH_SECONDS:.2f} %")
    print(f"mds_pause {pause_after_start(directory, 'mds'):.2f} s")
    print(f"oss_pause {pause_after_start(directory, 'oss0'):.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
