"""The faults: a seed picks which, when and for how long, but not what they interrupt."""

import contextlib
import os
import random
import re
import signal
import time
from collections.abc import Iterator
from typing import NamedTuple

from chaos.harm import note
from chaos.hosts import HostedCluster
from support import wait_for

KINDS = ["kill", "restart", "freeze", "partition"]
ROLES = ["mds", "oss", "client"]


class Fault(NamedTuple):
    kind: str
    daemon: str
    # Both in client timeouts.
    delay: float
    length: float
    # Of a partition: whom it cuts the daemon off from, and whether packets are lost "to", "from"
    # or "to and from" them.
    peers: list[str]
    way: str

    @property
    def role(self) -> str:
        return self.daemon.rstrip("0123456789")


class Round(NamedTuple):
    faults: list[Fault]  # on different daemons, and overlapping
    recovers: bool  # if not, the next round strikes while the cluster is still recovering


def plan(cluster: HostedCluster, rng: random.Random, each: int) -> Iterator[Round]:
    """Has so many faults of each kind on each role. They take turns at outlasting the timeout."""
    deck = [(kind, role, (turn + first) % period == 0)
            for kind, period in zip(KINDS, [4, 4, 2, 2]) for role in ROLES
            for first in [rng.randrange(period)] for turn in range(each)]
    # It is quick, and finds a client at full speed and not after a timeout of silence.
    deck += [("evict", "client", False)] * 2 * each
    rng.shuffle(deck)
    while deck:
        faults: list[Fault] = []
        for _ in range(min(len(deck), rng.choice([1, 1, 2, 2, 3, 4]))):
            kind, role, long = deck[-1]
            taken = [fault.daemon for fault in faults]
            free = [name for name in cluster.daemons if name.startswith(role) and name not in taken]
            # An administrator needs the MDS.
            if not free or (role == "mds" and "evict" in (fault.kind for fault in faults)) or (
                    kind == "evict" and "mds" in taken):
                break
            deck.pop()
            daemon = rng.choice(free)
            length = rng.uniform(1.2, 1.8) if long else rng.uniform(0.02, 0.4)
            if kind in ("kill", "restart") and not long:
                length *= rng.random() < 0.5
            faults.append(Fault(kind, daemon, rng.uniform(0, 0.4 if faults else 0.25), length,
                                _peers(cluster, rng, daemon, role),
                                rng.choice(["to", "from", "to and from", "to and from"])))
        yield Round(faults, recovers=not deck or rng.random() < 0.7)


def _peers(cluster: HostedCluster, rng: random.Random, daemon: str, role: str) -> list[str]:
    """An MDS that only some clients cannot reach is their fault, and may evict them."""
    everybody = [name for name in cluster.daemons if name != daemon]
    parts = {"mds": [cluster.osses], "oss": [["mds"], cluster.clients],
             "client": [["mds"], cluster.osses]}
    return rng.choice([everybody, everybody, *parts[role]])


def inflict(cluster: HostedCluster, fault: Fault, timeout: float) -> None:
    """Returns once the fault has been mended."""
    time.sleep(fault.delay * timeout)
    if fault.kind == "evict":
        _evict(cluster, fault.daemon)
        return
    with {"partition": _partition, "freeze": _freeze}.get(fault.kind, _outage)(cluster, fault):
        time.sleep(fault.length * timeout)


def _evict(cluster: HostedCluster, client: str) -> None:
    note(cluster, f"having {client} evicted")
    mount = cluster.mounts[cluster.clients.index(client)]

    def succeeds() -> bool:
        """The client may just have been evicted for another reason."""
        ids = re.findall(rf"client (\d+) \(.*:{re.escape(str(mount))}\) joined", cluster.log("mds"))
        try:
            cluster.administer("client evict", ids[-1])
        except AssertionError as error:
            note(cluster, " ".join(str(error).split()))
            return False
        return True

    wait_for(succeeds, f"{client} to be evicted")


@contextlib.contextmanager
def _outage(cluster: HostedCluster, fault: Fault) -> Iterator[None]:
    note(cluster, f"{'killing' if fault.kind == 'kill' else 'stopping'} {fault.daemon}")
    (cluster.kill if fault.kind == "kill" else cluster.stop)(fault.daemon)
    yield
    cluster.start(fault.daemon)
    note(cluster, f"started {fault.daemon}")


@contextlib.contextmanager
def _freeze(cluster: HostedCluster, fault: Fault) -> Iterator[None]:
    note(cluster, f"freezing {fault.daemon}")
    os.kill(cluster.running[fault.daemon], signal.SIGSTOP)
    yield
    os.kill(cluster.running[fault.daemon], signal.SIGCONT)
    note(cluster, f"thawed {fault.daemon}")


@contextlib.contextmanager
def _partition(cluster: HostedCluster, fault: Fault) -> Iterator[None]:
    note(cluster, f"{fault.daemon} loses packets {fault.way} {', '.join(fault.peers)}")
    ends = (fault.peers, [fault.daemon]) if fault.way == "from" else ([fault.daemon], fault.peers)
    with cluster.partition(*ends, both_ways=fault.way == "to and from"):
        yield
    note(cluster, f"{fault.daemon} has its network back")
