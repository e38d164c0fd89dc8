"""A worker that changes files through one client and audits them through another.

An error is excused only on a client that was stopped or evicted meanwhile. So is the loss of what
was not promised, and nothing else is.
"""

import contextlib
import errno
import os
import random
import shutil
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from chaos.accounts import Account, Value, ends_in_zeros, look, opened_at, read_all, write_all
from chaos.harm import Harm, Mark
from chaos.records import Records
from support import assert_same, opened, wait_for

TOP = "ledger"
TURNS_PER_ACCOUNT = 4
KEPT_ACCOUNTS = 40


class Orphan(NamedTuple):
    """A file that one client has open, and another has removed."""
    fd: int
    data: bytes
    mark: Mark


class Ledger:
    def __init__(self, worker: int, seed: int, harm: Harm) -> None:
        self.worker, self.harm = worker, harm
        self.rng = random.Random(f"{seed} {worker}")
        self.tally: Counter[str] = Counter()
        self.records: dict[str, Records] = {}
        # These are not changed again. A call that failed may yet take effect, so one that met
        # with harm keeps all its possible values.
        self.finished: list[Account] = []
        self.harmed: list[Account] = []
        self._home = f"worker{worker}"
        self._made = 0
        # The accounts in use, each with the mark from before its latest change.
        self._open: list[tuple[Account, Mark]] = []
        self._orphan: Orphan | None = None

    def take_turn(self) -> None:
        self.rng.choices([self._use_account, self._add_records, self._use_orphan, self._look_back],
                         [8, 6, 1, 2])[0]()
        self.tally["turns of the ledgers"] += 1

    def audit(self) -> None:
        """Of everything. Only an eviction can make a reader fail, and then another tries."""
        while self._open:
            if account := self._review(*self._open.pop()):
                self.finished.append(account)
        for account in self.finished + self.harmed:
            while not self._audit_account(account):
                continue
        for records in self.records.values():
            while not self._audit_records(records):
                continue
        while self._orphan:
            self._use_orphan()

    def _pick(self, but: str = "") -> Mark:
        return self.rng.choice(wait_for(
            lambda: [mark for mark in self.harm.marks() if not mark.down and mark.client != but],
            "a client to be mounted"))

    def _attempt(self, mark: Mark, directory: str, calls: Callable[[int], object]) -> int:
        """Returns 0, or the errno of a failure that has an excuse."""
        try:
            with opened(self.harm.mounts[mark.client] / TOP / directory, os.O_RDONLY) as fd:
                calls(fd)
        except OSError as error:
            if error.errno == errno.EINTR or not self.harm.excuses_an_error(mark):
                raise AssertionError(f"{mark.client} came to no harm, yet gave {error}") from error
            self.tally["errors on a harmed client"] += 1
            return error.errno
        return 0

    def _look(self, mark: Mark, directory: str, name: str) -> list[Value]:
        """What the client sees there, or no value if it has an excuse."""
        seen: list[Value] = []
        losses = [each.losses for each in self.harm.marks()]
        self._attempt(mark, directory, lambda parent: seen.append(look(parent, name)))
        # Settling truncates an evicted writer's file, and a read that meets a truncation can find
        # zeros past the end, as docs/semantics.md says. More records may follow those at once.
        if losses != [each.losses for each in self.harm.marks()] and (
                directory == "records" or any(map(ends_in_zeros, seen))):
            return []
        self.tally["audits"] += len(seen)
        return [] if self.harm.excuses_old_bytes(mark) else seen

    def _use_account(self) -> None:
        """Two are in use, so that a fault can find one changed and not yet read."""
        account = self._review(*self._open.pop(0)) if len(self._open) == 2 else None
        if not account:
            self._made += 1
            account = Account(f"account{self._made}", self.rng)
        mark = self._pick()
        if failure := self._attempt(mark, self._home, account.change):
            account.told_of_loss = failure == errno.EIO
            self.harmed.append(account)
            self._audit_account(account)
        else:
            self._open.append((account, mark))

    def _review(self, account: Account, writer: Mark) -> Account | None:
        """Another client must see exactly what was written. Returns the account if it goes on."""
        while not (seen := self._look(self._pick(but=writer.client), self._home, account.name)):
            continue
        harmed = self.harm.excuses_a_loss(writer)
        if not harmed:
            account.promise_all()
        account.check(seen[0])
        account.shared = True
        if harmed or account.turns == TURNS_PER_ACCOUNT:
            (self.harmed if harmed else self.finished).append(account)
            return None
        return account

    def _audit_account(self, account: Account) -> bool:
        if not (seen := self._look(self._pick(), self._home, account.name)):
            return False
        account.check(seen[0])
        return True

    def _look_back(self) -> None:
        if len(self.finished) > KEPT_ACCOUNTS:
            while not self._audit_account(self.finished[0]):
                continue
            name = self.finished.pop(0).name
            self._attempt(self._pick(), self._home, lambda home: shutil.rmtree(name, dir_fd=home))
        if accounts := self.finished + self.harmed:
            self._audit_account(self.rng.choice(accounts))
        if self.records:
            self._audit_records(self.rng.choice(list(self.records.values())[-4:]))

    def _add_records(self) -> None:
        """The workers move on to new files at each harm. In the old ones, a write may have been
        lost that nobody has heard of, and whoever came next would be given its EIO."""
        marks = self.harm.marks()
        if (mark := self.rng.choice(marks)).down:
            return
        locked = self.rng.random() < 0.4
        name = f"{'locked' if locked else 'appended'}{sum(each.events for each in marks)}"
        records = self.records.setdefault(name, Records(name, self.worker, locked))
        self._attempt(mark, "records", lambda parent: records.add(parent, mark, self.rng))

    def _audit_records(self, records: Records) -> bool:
        seen = self._look(mark := self._pick(), "records", records.name)
        # The reader's own records may have gone between two of its reads.
        if not seen or self.harm.excuses_a_loss(mark):
            return False
        assert not isinstance(seen[0], (str, dict))
        records.check(seen[0] or b"", mark.client, self.harm)
        return True

    def _use_orphan(self) -> None:
        if self._orphan:
            (fd, data, mark), self._orphan = self._orphan, None
            self._attempt(mark, self._home, lambda _: assert_same(
                read_all(fd), data, f"a removed file that is open on {mark.client}"))
            with contextlib.suppress(OSError):
                os.close(fd)
            return

        self._made += 1
        name, data = f"orphan{self._made}", self.rng.randbytes(200_000)
        writer, keeper = self._pick(), self._pick()

        def write(home: int) -> None:
            with opened_at(home, name, os.O_WRONLY | os.O_CREAT) as fd:
                write_all(fd, data, 0)
                os.fsync(fd)

        def keep(home: int) -> None:
            self._orphan = Orphan(os.open(name, os.O_RDONLY, dir_fd=home), data, keeper)

        if not self._attempt(writer, self._home, write):
            self._attempt(keeper, self._home, keep)
            self._attempt(writer, self._home, lambda home: os.unlink(name, dir_fd=home))
