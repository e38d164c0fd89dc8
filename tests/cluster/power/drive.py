"""What the guest and this machine agree on."""

from pathlib import Path
from typing import NamedTuple

from support import GIB, MIB

# An XFS each, by where it is mounted in the cluster's directory. The first holds the MDT. They
# share one drive, and so one log, which puts all their writes in one order. On XFS a sync of the
# index also flushes the data files beside it, so the first OST has them apart, and only its own
# flush can save its data.
PARTITIONS = (".", "ost0", "ost0/index", "ost1")
PARTITION_SIZE = GIB

# Where the load runs, each with a thread of its own. The first is striped, and older than the
# mount, so its changes are calls to the MDS. The others are the client's own, and use its log.
DIRECTORIES = ("striped", "own1", "own2")
GROWTH = b"grow" * 2 * MIB


class Phase(NamedTuple):
    """So many steps in each directory, after these servers are killed and started with faults."""

    steps: int
    restarts: dict[str, str]
    # Whether the MDT's store is meanwhile driven to begin a new log and write a table.
    churns: bool = False
    # Whether it ends by writing GROWTH to the first OST. A write to space that was used before
    # changes nothing in XFS, and is saved by any partition's flush. This needs new space.
    grows: bool = False


def halves(phases: list[Phase]) -> list[int]:
    """After so many steps in all, the load pauses in each phase for a snapshot of the root."""
    return [sum(each.steps for each in phases[:n]) + phase.steps // 2
            for n, phase in enumerate(phases)]


class Order(NamedTuple):
    """The client's name is the host's and its mount point, and must be the same in both places."""

    host: str
    cluster: Path
    seed: int
    phases: list[Phase]
