"""Reaches into the RocksDB store of a stopped target, to do what no daemon would."""

import contextlib
import ctypes
import ctypes.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_LIBRARY = ctypes.CDLL(ctypes.util.find_library("rocksdb"))


def _call(name: str, *arguments: Any) -> ctypes.c_void_p:
    function = getattr(_LIBRARY, f"rocksdb_{name}")
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*arguments))


def _checked(name: str, *arguments: Any) -> ctypes.c_void_p:
    status = ctypes.c_char_p()
    result = _call(name, *arguments, ctypes.byref(status))
    assert status.value is None, status.value
    return result


def _sized(data: bytes) -> tuple[bytes, ctypes.c_size_t]:
    return data, ctypes.c_size_t(len(data))


def _read_all(db: ctypes.c_void_p) -> dict[bytes, bytes]:
    def part(name: str) -> bytes:
        size = ctypes.c_size_t()
        return ctypes.string_at(_call(name, cursor, ctypes.byref(size)), size.value)

    options = _call("readoptions_create")
    cursor = _call("create_iterator", db, options)
    found = {}
    _call("iter_seek_to_first", cursor)
    while (_call("iter_valid", cursor).value or 0) & 0xFF:
        found[part("iter_key")] = part("iter_value")
        _call("iter_next", cursor)
    _call("iter_destroy", cursor)
    _call("readoptions_destroy", options)
    return found


@contextlib.contextmanager
def records(store: Path) -> Iterator[dict[bytes, bytes]]:
    """Every record. What the body changes is written back."""
    options, writing = _call("options_create"), _call("writeoptions_create")
    _call("options_set_compression", options, 0)
    db = _checked("open", options, bytes(store))
    try:
        before = _read_all(db)
        after = dict(before)
        yield after
        for key in before.keys() - after.keys():
            _checked("delete", db, writing, *_sized(key))
        for key, value in after.items() - before.items():
            _checked("put", db, writing, *_sized(key), *_sized(value))
    finally:
        _call("close", db)
        _call("writeoptions_destroy", writing)
        _call("options_destroy", options)


def field(number: int, value: int) -> bytes:
    """A protobuf field that holds a number. Appended to a record, it overrides the one there."""
    encoded = bytearray()
    for rest in (number << 3, value):
        while rest > 0x7F:
            encoded.append(rest & 0x7F | 0x80)
            rest >>= 7
        encoded.append(rest)
    return bytes(encoded)


def mdt_key(ino: int, tag: str) -> bytes:
    """As in mds/keys.h."""
    return ino.to_bytes(8, "big") + tag.encode()


def entry_key(mdt: dict[bytes, bytes], directory: int, name: str) -> bytes:
    prefix = mdt_key(directory, "n")
    [key] = [key for key in mdt if key[:9] == prefix and key[17:] == name.encode()]
    return key
