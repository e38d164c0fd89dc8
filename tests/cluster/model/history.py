"""Decides whether a history could have happened in one order.

That is an order of the calls' steps in which each gives its recorded result, and in which a call
that had returned before another began comes first. The search is Wing and Gong's, depth first, and
visits no configuration twice. It counts its steps, so it ends soon on any history.
"""

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from model.calls import Call
from model.rules import LOOKS, RULES, Refused, State
from model.shrink import shrink

MAX_STEPS = 50_000


class Event(NamedTuple):
    """A call, with the ticks of one counter at which it began and ended."""

    began: int
    ended: int
    call: Call
    result: object

    def __str__(self) -> str:
        return f"{self.began:4} to {self.ended:4}  {self.call} = {self.result!r}"

    def changes_nothing(self) -> bool:
        return self.call.name in LOOKS or isinstance(self.result, str)


class Verdict(enum.Enum):
    POSSIBLE = enum.auto()
    IMPOSSIBLE = enum.auto()
    UNDECIDED = enum.auto()


class Place(NamedTuple):
    """How many calls a client has finished, and what the steps of its next have given so far."""

    finished: int
    found: tuple[Any, ...]


def _step(event: Event, place: Place, state: State) -> Place | None:
    """Takes a call's next step, which changes `state`. None if it then ends in another result."""
    steps = RULES[event.call.name](event.call.client, *event.call.arguments)
    try:
        step = next(steps)
        for earlier in place.found:
            step = steps.send(earlier)
        found = step(state)
        steps.send(found)
    except StopIteration as end:
        result = end.value
    except Refused as refusal:
        result = str(refusal)
    else:
        return Place(place.finished, (*place.found, found))
    return Place(place.finished + 1, ()) if result == event.result else None


def _due(lines: list[list[Event]], places: tuple[Place, ...]) -> Iterator[tuple[int, Event]]:
    """The calls that no unfinished call must precede, the one that ended first at the end."""
    unfinished = [(n, line[place.finished]) for n, (line, place) in enumerate(zip(lines, places))
                  if place.finished < len(line)]
    unfinished.sort(key=lambda item: -item[1].ended)
    return (item for item in unfinished if item[1].began < unfinished[-1][1].ended)


def _missed_a_truncation(read: Event, history: Sequence[Event]) -> bool:
    """The kernel ignores a smaller size that an invalidation overtakes, and reads zeros.

    Another client's change causes one, during the read or during the write just before it.
    """
    if read.call.name != "read" or read.result != b"\0":
        return False
    own = [event for event in history
           if event.call.client == read.call.client and event.ended < read.began]
    since = max(own).began if own and max(own).call.name == "write" else read.began
    others = [event for event in history
              if event.call.client != read.call.client and event.began < read.ended]
    return any(event.call.name == "truncate" for event in others) and any(
        event.ended > since and not event.changes_nothing() for event in others)


def judge(history: Sequence[Event], max_steps: int = MAX_STEPS) -> Verdict:
    """The history starts in an empty directory, and each client makes one call at a time."""
    history = [event for event in history if not _missed_a_truncation(event, history)]
    clients = {event.call.client for event in history}
    lines = [sorted(event for event in history if event.call.client == n) for n in sorted(clients)]
    goal = tuple(Place(len(line), ()) for line in lines)
    pending: list[tuple[tuple[Place, ...], State]] = [((Place(0, ()),) * len(lines), {})]
    seen = set()
    while pending:
        places, before = pending.pop()
        if places == goal:
            return Verdict.POSSIBLE
        for n, event in _due(lines, places):
            if (max_steps := max_steps - 1) < 0:
                return Verdict.UNDECIDED
            state = dict(before)
            if place := _step(event, places[n], state):
                moved = (*places[:n], place, *places[n + 1:])
                if (key := (moved, frozenset(state.items()))) not in seen:
                    seen.add(key)
                    pending.append((moved, state))
    return Verdict.IMPOSSIBLE


def shorten(history: Sequence[Event], seconds: float) -> list[Event]:
    """A part of an impossible history that is impossible for the same reason.

    A race does not repeat, so nothing is replayed. Only calls that cannot explain another's result
    are left out: those that changed nothing, and those that began after all the rest had ended.
    """
    def if_impossible(events: list[Event]) -> list[Event] | None:
        return events if judge(events) is Verdict.IMPOSSIBLE else None

    changes = [event for event in history if not event.changes_nothing()]
    looks = [event for event in history if event.changes_nothing()]
    if if_impossible(changes):
        looks = []
    looks = shrink(looks, lambda some: some if if_impossible(changes + some) else None, seconds)
    events = sorted(changes + looks)
    for count in range(1, len(events)):
        if max(event.ended for event in events[:count]) < events[count].began:
            if if_impossible(events[:count]):
                return events[:count]
    return events
