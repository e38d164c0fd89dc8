"""Round after round, one client caches an answer and another changes it: none may be stale."""

import os
import stat
import threading

import pytest

from support import assert_same, opened, scaled, together

ROUNDS = scaled(150, guest=8, soak=10_000)


def number(n):
    return b"%8d" % n


def mode(n):
    return 0o600 | n % 64


def stale_rounds(dirs, look, change, expected, prepare=lambda a, n: None):
    """The rounds in which the second client did not see what the first had changed.

    A client is soon refused leases on what another keeps changing, and then has nothing that could
    be stale. So of every ten rounds two have a new directory each, and eight share a third.
    """
    stale = []
    for n in range(ROUNDS):
        a, b = (view / str(n if n % 10 < 2 else n - n % 10 + 2) for view in dirs)
        a.mkdir(exist_ok=True)
        prepare(a, n)
        before = [look(b, n), look(b, n)]
        assert expected(n) not in before
        change(a, n)
        if (after := look(b, n)) != expected(n):
            stale.append((n, after))
    return stale


def make_file(a, n):
    if not (a / "file").exists():
        os.mknod(a / "file", 0o400)


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR], ids=["direct", "paged"])
def test_bytes_through_an_open_descriptor(dirs, flags):
    a, b = dirs
    (a / "file").write_bytes(number(0))
    with opened(a / "file", flags) as writer, opened(b / "file", os.O_RDONLY) as reader:
        for n in range(1, ROUNDS + 1):
            os.pwrite(writer, number(n), 0)
            assert os.pread(reader, 100, 0) == number(n)


def test_the_size(dirs):
    def size(n):
        return n + 1 if n % 3 == 0 else 5 * n

    def resize(a, n):
        with opened(a / "file", os.O_WRONLY) as fd:
            if n % 3 == 0:
                os.ftruncate(fd, size(n))
            else:
                os.pwrite(fd, b"x", size(n) - 1)

    assert not stale_rounds(dirs, lambda b, n: (b / "file").stat().st_size, resize, size, make_file)


def test_the_mode(dirs):
    assert not stale_rounds(dirs, lambda b, n: stat.S_IMODE((b / "file").stat().st_mode),
                            lambda a, n: (a / "file").chmod(mode(n)), mode, make_file)


def test_a_new_name_after_a_failed_lookup(dirs):
    assert not stale_rounds(dirs, lambda b, n: (b / str(n)).exists(),
                            lambda a, n: os.mknod(a / str(n)), lambda n: True)


def test_a_removed_name(dirs):
    assert not stale_rounds(dirs, lambda b, n: (b / "file").exists(),
                            lambda a, n: (a / "file").unlink(), lambda n: False, make_file)


def test_a_renamed_directory(dirs):
    def prepare(a, n):
        (a / f"old{n}").mkdir()
        os.mknod(a / f"old{n}/file")

    assert not stale_rounds(
        dirs, lambda b, n: [(b / f"{age}{n}/file").exists() for age in ("old", "new")],
        lambda a, n: (a / f"old{n}").rename(a / f"new{n}"), lambda n: [False, True], prepare)


def test_a_listing(dirs):
    def replace(a, n):
        for name in os.listdir(a):
            (a / name).unlink()
        os.mknod(a / str(n))

    assert not stale_rounds(dirs, lambda b, n: os.listdir(b), replace, lambda n: [str(n)])


def test_a_name_that_is_replaced_again_and_again_is_always_there_and_whole(dirs):
    a, b = dirs
    done = threading.Event()
    published = 0

    def publish(n):
        (a / "next").write_bytes(number(n) * 1000)
        (a / "next").rename(a / "latest")

    def keep_publishing():
        nonlocal published
        try:
            for n in range(1, ROUNDS + 1):
                publish(n)
                published = n
        finally:
            done.set()

    def keep_reading():
        while not done.is_set():
            least = published
            data = (b / "latest").read_bytes()
            assert_same(data, number(int(data[:8])) * 1000)
            assert int(data[:8]) >= least

    publish(0)
    together(keep_publishing, keep_reading)
