"""A listing stays right while its directory changes."""

import contextlib
import ctypes
import itertools
import os
from collections import Counter

import pytest

from support import LIBC, scaled

# Long names, so that a listing takes many requests of the kernel's and of the MDS's.
NAMES = [f"{n:05}{'x' * 200}" for n in range(scaled(700, guest=60, soak=20_000))]


class Entry(ctypes.Structure):
    _fields_ = [("inode", ctypes.c_uint64), ("offset", ctypes.c_int64),
                ("size", ctypes.c_ushort), ("type", ctypes.c_ubyte), ("name", ctypes.c_char * 256)]


class Stream(ctypes.c_void_p):
    """The C library's DIR, since Python has no seekdir."""

    def __iter__(self):
        while True:
            ctypes.set_errno(0)
            if not (entry := LIBC.readdir64(self)):
                assert ctypes.get_errno() == 0
                return
            yield entry.contents.name.decode()


LIBC.opendir.restype = Stream
LIBC.readdir64.restype = ctypes.POINTER(Entry)
LIBC.telldir.restype = ctypes.c_long


@contextlib.contextmanager
def listing(directory):
    stream = LIBC.opendir(bytes(directory))
    assert stream, os.strerror(ctypes.get_errno())
    try:
        yield stream
    finally:
        LIBC.closedir(stream)


@pytest.fixture
def filled(dirs):
    for name in NAMES:
        os.mknod(dirs[0] / name)
    return dirs


@pytest.mark.parametrize("lister, changer", [
    pytest.param(0, 0, id="its maker alone", marks=pytest.mark.tcp_only),
    pytest.param(0, 1, id="its maker lists", marks=pytest.mark.tcp_only),
    pytest.param(1, 0, id="its maker changes"),
])
def test_no_name_that_stays_is_missed_or_repeated(filled, rng, lister, changer):
    going = rng.sample(NAMES, len(NAMES) // 4)
    staying, made, seen = {".", "..", *NAMES}, set(), Counter()
    with listing(filled[lister]) as stream:
        for n, name in enumerate(stream):
            seen[name] += 1
            if n % 4 or not going:
                continue
            old, new = going.pop(), f"new{n}"
            staying.remove(old)
            made.add(new)
            if n % 8:
                os.rename(filled[changer] / old, filled[changer] / new)
            else:
                os.unlink(filled[changer] / old)
                os.mknod(filled[changer] / new)
        assert staying <= set(seen) <= {".", "..", *NAMES, *made}
        assert max(seen.values()) == 1

        LIBC.rewinddir(stream)
        assert sorted(stream) == sorted(staying | made)


@pytest.mark.tcp_only
@pytest.mark.parametrize("lister", [0, 1], ids=["maker", "other"])
def test_seekdir_returns_to_its_place_though_the_names_around_it_have_gone(filled, rng, lister):
    with listing(filled[lister]) as stream:
        places, order = [], []
        for name in stream:
            places.append(LIBC.telldir(stream))
            order.append(name)
        marks = rng.sample(range(3, len(order) - 1), 10)
        gone = {order[mark + step] for mark in marks for step in (0, 1)} - {".", ".."}
        for name in gone:
            os.unlink(filled[1 - lister] / name)
        for mark in marks:
            LIBC.seekdir(stream, ctypes.c_long(places[mark]))
            # Whether a name that has gone since opendir is still listed is left open by POSIX.
            rest = (name for name in stream if name not in gone)
            expected = [name for name in order[mark + 1:] if name not in gone][:200]
            assert list(itertools.islice(rest, 200)) == expected
