"""What racing calls may return: their steps, on a file system in memory.

Linux makes less atomic than a whole call, and so do these rules. A call looks up each name of its
paths in a step of its own, and then acts on what it found, which may have lost its name since. A
read first takes the size and then the bytes, and a `stat` or a listing is no snapshot, so each call
here looks at one byte, one attribute or one name.

FUSE adds one thing. A local rename looks at its two names under a lock. On a mount the kernel looks
them up in turn, and may answer from what it found without asking the file system. For an exchange
it may take the second name from an entry that was right when the call began.
"""

from collections.abc import Callable, Generator
from typing import Any

ROOT = 0

# Keys are ("entry", directory, name), ("mode", inode), ("bytes", inode) and ("open", client).
# An inode is named by the mode that it was made with, which no other call of a history uses.
State = dict[tuple[Any, ...], Any]
# A step sees the state at one instant, may change it, and gives something back to its call.
Step = Callable[[State], Any]
Steps = Generator[Step, Any, Any]


class Refused(Exception):
    """Ends a call with the errno of that name."""


def _links(state: State, inode: int) -> int:
    return sum(key[0] == "entry" and value == inode for key, value in state.items())


def _need_alive(state: State, inode: int) -> None:
    if inode != ROOT and not _links(state, inode):
        raise Refused("ENOENT")


def _need_empty(state: State, inode: int) -> None:
    if any(key[:2] == ("entry", inode) for key in state):
        raise Refused("ENOTEMPTY")


def _need(found: Any, refusal: str = "ENOENT") -> Any:
    if found is None:
        raise Refused(refusal)
    return found


def _find_parent(path: str) -> Steps:
    """Gives the key of the path's entry."""
    *directories, name = path.split("/")
    parent = ROOT
    for directory in directories:
        parent = _need((yield lambda state: state.get(("entry", parent, directory))))
    return "entry", parent, name


def _find(path: str) -> Steps:
    key = yield from _find_parent(path)
    return _need((yield lambda state: state.get(key)))


def _add(state: State, key: tuple[Any, ...], inode: int) -> None:
    _need_alive(state, key[1])
    if key in state:
        raise Refused("EEXIST")
    state[key] = inode
    state.setdefault(("mode", inode), inode)
    state.setdefault(("bytes", inode), b"")


def _make(client: int, path: str, mode: int) -> Steps:
    key = yield from _find_parent(path)
    yield lambda state: _add(state, key, mode)


def _open(client: int, path: str, mode: int | None) -> Steps:
    key = yield from _find_parent(path)

    def act(state: State) -> None:
        if mode and key not in state:
            _add(state, key, mode)
        state["open", client] = _need(state.get(key))

    yield act


def _close(client: int) -> Steps:
    yield lambda state: state.pop(("open", client), None)


def _remove(client: int, path: str) -> Steps:
    key = yield from _find_parent(path)

    def act(state: State) -> None:
        _need_empty(state, _need(state.get(key)))
        del state[key]

    yield act


def _link(client: int, old: str, new: str) -> Steps:
    inode = yield from _find(old)
    key = yield from _find_parent(new)

    def act(state: State) -> None:
        if key not in state:
            _need_alive(state, inode)
        _add(state, key, inode)

    yield act


def _may_rename(source: int | None, target: int | None, how: str) -> bool:
    """False if there is nothing to do."""
    _need(source)
    if how == "EXCHANGE":
        _need(target)
    if how == "NOREPLACE" and target is not None:
        raise Refused("EEXIST")
    return source != target


def _rename(client: int, old: str, new: str, how: str) -> Steps:
    source = yield from _find_parent(old)
    target = yield from _find_parent(new)
    kept = (yield lambda state: state.get(target)) if how == "EXCHANGE" else None
    found = _need((yield lambda state: state.get(source)))

    def act(state: State) -> None:
        _need_alive(state, target[1])
        if not _may_rename(state.get(source), state.get(target), how):
            return
        if how == "EXCHANGE":
            state[source], state[target] = state[target], state[source]
            return
        if target in state:
            _need_empty(state, state[target])
        state[target] = state.pop(source)

    if found != kept and _may_rename(found, (yield lambda state: state.get(target)), how):
        yield act


def _mode(client: int, path: str) -> Steps:
    inode = yield from _find(path)
    return (yield lambda state: state["mode", inode])


def _chmod(client: int, path: str, mode: int) -> Steps:
    inode = yield from _find(path)
    yield lambda state: state.update({("mode", inode): mode})


def _listed(client: int, path: str) -> Steps:
    key = yield from _find_parent(path)
    return (yield lambda state: key in state)


def _open_file(state: State, client: int) -> Any:
    return _need(state.get(("open", client)), "EBADF")


def _bytes(state: State, client: int) -> bytes:
    return bytes(state["bytes", _open_file(state, client)])


def _change_bytes(client: int, change: Callable[[bytes], object]) -> Steps:
    yield lambda state: state.update(
        {("bytes", _open_file(state, client)): change(_bytes(state, client))})


def _read(client: int, offset: int) -> Steps:
    if offset >= (yield lambda state: len(_bytes(state, client))):
        return b""
    # A truncation in between leaves a zero in the page that is being copied.
    return (yield lambda state: _bytes(state, client)[offset:offset + 1] or b"\0")


def _look(step: Step) -> Steps:
    return (yield step)


RULES: dict[str, Callable[..., Steps]] = {
    "create": _make,
    "mkdir": _make,
    "open": _open,
    "close": _close,
    "unlink": _remove,
    "rmdir": _remove,
    "link": _link,
    "rename": _rename,
    "mode": _mode,
    "chmod": _chmod,
    "listed": _listed,
    "read": _read,
    "write": lambda client, offset, byte: _change_bytes(
        client, lambda old: old[:offset].ljust(offset, b"\0") + byte + old[offset + 1:]),
    "append": lambda client, byte: _change_bytes(client, lambda old: old + byte),
    "truncate": lambda client, size: _change_bytes(
        client, lambda old: old[:size].ljust(size, b"\0")),
    "size": lambda client: _look(lambda state: len(_bytes(state, client))),
    "links": lambda client: _look(lambda state: _links(state, _open_file(state, client))),
}
# The calls that change nothing.
LOOKS = {"mode", "listed", "read", "size", "links"}
