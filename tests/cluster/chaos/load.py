"""Runs the ledgers and the model checker, each in a process of its own.

The test's own process touches no mount meanwhile, so it can always mend what it has broken.
"""

import faulthandler
import multiprocessing
import random
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from chaos.harm import Harm, Mark, note
from chaos.ledger import TOP, Ledger
from cluster import Cluster
from model.sequential import LAYOUTS, Checker, supported_families
from model.volumes import CHANCES, VolumeChecker
from support import MIB, sheen, wait_for

LEDGERS = 5
CHECKED_CLIENTS = 2
EPISODE_CALLS = 150

_context = multiprocessing.get_context("fork")
# An episode's process inherits it, since a cluster cannot be pickled.
_make_checker: list[Callable[[list[Path]], Checker]] = []


def prepare(cluster: Cluster, layouts: list[str] = LAYOUTS) -> Harm:
    """Makes the directories of the loads."""
    note(cluster, "preparing")
    homes = ["model", "records", *(f"worker{worker}" for worker in range(LEDGERS))]
    for number, home in enumerate(homes):
        (cluster.mnt / TOP / home).mkdir(parents=True)
        if layout := layouts[number % len(layouts)]:
            sheen("setstripe", *layout.split(), cluster.mnt / TOP / home)
        # It is then nobody's own, and durable.
        assert not any((cluster.mnt2 / TOP / home).iterdir())
    return Harm(cluster.dir, dict(zip(cluster.clients, cluster.mounts)))


def _episode(views: list[Path], seed: int) -> tuple[Counter[tuple[str, bool]], str]:
    """The calls that matched, and what ended them early."""
    checker = _make_checker[0](views)
    try:
        checker.run(seed, EPISODE_CALLS)
    except (AssertionError, OSError):
        return checker.tally, traceback.format_exc()
    return checker.tally, ""


class Load:
    def __init__(self, cluster: Cluster, local: Path, seed: int, layouts: list[str],
                 volumes: bool = False) -> None:
        """With `volumes` each episode of the model has one, and takes and restores snapshots."""
        self.tally: Counter[str] = Counter()
        self._cluster, self._local, self._seed = cluster, local, seed
        self._layouts, self._volumes = layouts, volumes
        self.harm = prepare(cluster, layouts)
        self._turns = _context.RawArray("q", LEDGERS)
        self._stopping = _context.RawValue("b")
        self._workers = [self._start(self._check_model)]
        self._workers += [self._start(self._keep_ledger, worker) for worker in range(LEDGERS)]

    def await_progress(self) -> None:
        """Until every ledger has begun a turn and ended it. Raises what any load has found."""
        before = list(self._turns)

        def has_moved() -> bool:
            self._cluster.check()
            for pipe in self._workers:
                if pipe.poll():
                    raise AssertionError(pipe.recv())
            return all(now > then + 1 for now, then in zip(self._turns, before))

        wait_for(has_moved, "the ledgers to go on")

    def stop(self) -> None:
        self._stopping.value = True
        self._collect(self._workers)

    def audit(self) -> None:
        """After `stop`, has each ledger check all that it was promised."""
        for pipe in self._workers[1:]:
            pipe.send("audit")
        self._collect(self._workers[1:])

    def _collect(self, pipes: list[Connection]) -> None:
        for pipe in pipes:
            wait_for(pipe.poll, "a load to finish")
            answer = pipe.recv()
            assert isinstance(answer, Counter), answer
            self.tally += answer

    def _start(self, work: Callable[..., None], *arguments: int) -> Connection:
        ours, theirs = _context.Pipe()

        def report_failure() -> None:
            try:
                work(theirs, *arguments)
            except Exception:
                note(self._cluster, "a load has failed")
                theirs.send(traceback.format_exc())

        _context.Process(target=report_failure).start()
        theirs.close()
        return ours

    def _keep_ledger(self, pipe: Connection, worker: int) -> None:
        ledger = Ledger(worker, self._seed, self.harm)
        while not self._stopping.value:
            ledger.take_turn()
            self._turns[worker] += 1
            # Some faults should find a client idle, with its last writes still on their way.
            time.sleep(ledger.rng.choice([0, 0, 0.01, 0.03]))
        pipe.send(Counter())
        pipe.recv()
        ledger.audit()
        pipe.send(ledger.tally)

    def _check_model(self, pipe: Connection) -> None:
        """An episode counts up to its first difference, which needs an excuse."""
        rng, tally = random.Random(self._seed), Counter[str]()
        kind: Callable[..., Checker] = Checker
        if self._volumes:
            kind = partial(VolumeChecker, administer=self._cluster.administer, top=f"{TOP}/model")
        _make_checker[:] = [partial(kind, local=self._local, layouts=self._layouts, largest=MIB,
                                    families=supported_families(self._local), shrink_seconds=0)]
        while not self._stopping.value:
            marks = wait_for(self._enough_clients, "clients to be mounted")
            marks = rng.sample(marks, CHECKED_CLIENTS)
            views = [self.harm.mounts[mark.client] / TOP / "model" for mark in marks]
            # A process that has mapped a file dies of SIGBUS with the file's client.
            with ProcessPoolExecutor(1, _context, faulthandler.disable) as pool:
                episode = pool.submit(_episode, views, rng.getrandbits(31))
                death = episode.exception()
            matched, failure = (Counter(), repr(death)) if death else episode.result()
            tally["calls that matched the model"] += matched.total()
            tally.update({f"of them {name}": matched[name, True] for name in CHANCES})
            assert not failure or any(map(self.harm.excuses_an_error, marks)), (
                f"on {' and '.join(mark.client for mark in marks)}, which came to no harm: "
                f"{failure}")
        pipe.send(tally)

    def _enough_clients(self) -> list[Mark]:
        marks = [mark for mark in self.harm.marks() if not mark.down]
        return marks if len(marks) >= CHECKED_CLIENTS else []
