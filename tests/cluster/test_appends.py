"""O_APPEND is atomic across nodes."""

import os
import random
import threading
from functools import partial

import pytest

from support import KIB, PATIENCE, assert_same, opened, scaled, sheen, together

# From each of four clients.
RECORDS = scaled(250, guest=12, soak=10_000)


def records(seed, writer):
    """Lines of every length up to a few pages, and some longer than a stripe."""
    rng = random.Random(seed + writer)
    for n in range(RECORDS):
        length = rng.randrange(70 * KIB if rng.random() < 0.01 else rng.choice([50, 5 * KIB]))
        yield b"%d %d %s\n" % (writer, n, rng.randbytes(length // 2).hex().encode())


@pytest.mark.parametrize(
    "reopening", [False, pytest.param(True, marks=pytest.mark.tcp_only)], ids=["open", "reopened"])
def test_four_clients_append_and_no_record_is_lost_or_torn(views, seed, reopening):
    sheen("setstripe", "-c", "3", "-S", "64K", views[0] / "log")
    start = threading.Barrier(len(views), timeout=PATIENCE)

    def append(writer):
        with opened(views[writer] / "log", os.O_WRONLY | os.O_APPEND) as fd:
            for n, record in enumerate(records(seed, writer)):
                # Or one of them could finish under a single lease, before the others start.
                if n % 5 == 0:
                    start.wait()
                if reopening:
                    with opened(views[writer] / "log", os.O_RDWR | os.O_APPEND) as again:
                        assert os.write(again, record) == len(record)
                else:
                    assert os.write(fd, record) == len(record)

    together(*(partial(append, writer) for writer in range(len(views))))
    log = (views[0] / "log").read_bytes()
    lines = log.splitlines(keepends=True)
    assert len(lines) == len(views) * RECORDS
    for writer, view in enumerate(views):
        own = b"".join(line for line in lines if line.startswith(b"%d " % writer))
        assert_same(own, b"".join(records(seed, writer)), f"the records of client {writer + 1}")
        assert_same((view / "log").read_bytes(), log, view)
