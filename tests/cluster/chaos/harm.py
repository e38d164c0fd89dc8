"""Tells from the logs, never from the clock, which clients have been stopped or evicted.

Each of these events is logged before anybody can see what comes of it. So a load takes a mark
before its calls, and asks afterwards whether the client has come to harm since.
"""

import re
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from cluster import Cluster

JOURNAL = "chaos"


def note(cluster: Cluster, text: str) -> None:
    """Adds a line to the test's own log, which lies with those of the daemons."""
    now = time.time()
    with (cluster.dir / "log" / f"{JOURNAL}.log").open("a") as journal:
        journal.write(f"{time.strftime('%T', time.gmtime(now))}.{int(now % 1 * 1000):03} {text}\n")


class Mark(NamedTuple):
    client: str
    down: bool
    events: int
    losses: int  # those of the events that were no clean stop or start
    oustings: int  # those of the losses that were evictions by an administrator


class Harm:
    def __init__(self, directory: Path, mounts: dict[str, Path]) -> None:
        self.mounts = mounts
        self._logs = directory / "log"
        self._offsets = dict.fromkeys([JOURNAL, "mds", *mounts], 0)
        self._by_mount = {str(mount): client for client, mount in mounts.items()}
        self._down: set[str] = set()
        self._ousted: set[str] = set()  # and has yet to join again
        self._oustings: Counter[str] = Counter()
        self._events: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()

    def marks(self) -> list[Mark]:
        """One for each client."""
        for log in self._offsets:
            for line in self._new_lines(log):
                self._take(log, line)
        return [Mark(client, client in self._down | self._ousted, self._events[client],
                     self._losses[client], self._oustings[client]) for client in self.mounts]

    def excuses_an_error(self, mark: Mark) -> bool:
        return mark.down or mark not in self.marks()

    def excuses_a_loss(self, mark: Mark) -> bool:
        """A client that is stopped cleanly first delivers all that it has accepted."""
        self.marks()
        return mark.down or mark.losses != self._losses[mark.client]

    def excuses_old_bytes(self, mark: Mark) -> bool:
        """An administrator's eviction does not wait until the client's leases have lapsed."""
        self.marks()
        return mark.oustings != self._oustings[mark.client]

    def _new_lines(self, log: str) -> list[str]:
        with (self._logs / f"{log}.log").open("rb") as file:
            file.seek(self._offsets[log])
            whole, newline, _ = file.read().rpartition(b"\n")
        self._offsets[log] += len(whole) + len(newline)
        return whole.decode(errors="replace").splitlines()

    def _take(self, log: str, line: str) -> None:
        if found := re.search(r"(killing|stopping|started) (client\d+)$", line):
            self._count(found[2], lost=found[1] == "killing")
            (self._down.discard if found[1] == "started" else self._down.add)(found[2])
        elif found := re.search(r"evicting client \d+ \([^:]*:(.*)\): (.*)", line):
            self._count(client := self._by_mount[found[1]], lost=True)
            if "administrator" in found[2]:
                self._ousted.add(client)
                self._oustings[client] += 1
        elif found := re.search(r"client \d+ \([^:]*:(.*)\) joined", line):
            self._ousted.discard(self._by_mount[found[1]])
        # Until it has learnt of its eviction, a client takes calls that will fail.
        elif "the MDS evicted this client" in line:
            self._count(log, lost=True)

    def _count(self, client: str, lost: bool) -> None:
        self._events[client] += 1
        self._losses[client] += lost
