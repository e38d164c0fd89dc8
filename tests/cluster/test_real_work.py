"""Real programs on the mount, and clients that keep getting in each other's way."""

import errno
import os
import random
import shutil
import time
from collections import Counter
from functools import partial

import pytest

from support import KIB, MIB, ROOT, SOAK, opened, rename_with, run, scaled, together

pytestmark = pytest.mark.tcp_only

SECONDS = scaled(4, guest=0, soak=600)
# The tests run under make, whose variables and jobs are not this build's.
CLEAN_ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return run("git", "-C", directory, *identity, *arguments, env=CLEAN_ENVIRONMENT).stdout


def test_sheen_is_cloned_and_built_on_the_mount_and_checked_from_another_client(dirs, tmp_path):
    a, b = (view / "sheen" for view in dirs)
    # A repository of the tree as it is, which need not be one itself.
    origin = tmp_path / "origin"
    origin.mkdir()
    for name in ("client-fuse", "common", "docs", "libsheen", "lnet", "mds", "oss", "proto",
                 "tools"):
        shutil.copytree(ROOT / name, origin / name)
    for name in ("Makefile", ".gitignore"):
        shutil.copy(ROOT / name, origin)
    git(origin, "init")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "The source")

    git(tmp_path, "clone", "--no-local", origin, a)
    goals = ["all"] if SOAK else ["CFLAGS=-O0", "build/lib/libcommon.a"]
    run("make", "-j4", "-C", a, *goals, env=CLEAN_ENVIRONMENT)
    git(b, "fsck", "--full", "--strict")
    assert git(b, "status", "--porcelain") == ""
    run("make", "--question", "-C", b, *goals, env=CLEAN_ENVIRONMENT)
    assert "fiber_spawn" in run("nm", b / "build/lib/libcommon.a").stdout
    if SOAK:
        assert "sheen" in run(b / "build/bin/sheen", "--version").stdout.lower()

    (b / "Makefile").write_text("changed")
    git(b, "commit", "-am", "A change")
    git(b, "gc", "--prune=now")
    git(a, "fsck", "--full", "--strict")
    assert git(a, "show", "HEAD:Makefile") == "changed"


def write(path, other, rng):
    with opened(path, os.O_CREAT | rng.choice([os.O_RDWR, os.O_WRONLY | os.O_APPEND])) as fd:
        os.pwrite(fd, bytes(rng.randrange(20 * KIB)), rng.randrange(20 * KIB))
        if rng.random() < 0.1:
            os.fsync(fd)


def read(path, other, rng):
    with opened(path, os.O_RDONLY) as fd:
        os.read(fd, MIB)


def list_with_attributes(path, other, rng):
    with os.scandir(path.parent) as entries:
        for entry in entries:
            entry.stat()


def fill_directory(path, other, rng):
    path.mkdir()
    (path / "0").write_bytes(b"new")


CHORES = [
    write, read, list_with_attributes, fill_directory,
    lambda path, other, rng: os.unlink(path),
    lambda path, other, rng: os.rmdir(path),
    lambda path, other, rng: os.link(path, other),
    lambda path, other, rng: rename_with(rng.choice(["", "NOREPLACE", "EXCHANGE"]), path, other),
    lambda path, other, rng: os.truncate(path, rng.randrange(20 * KIB)),
    lambda path, other, rng: os.chmod(rng.choice([path, path.parent]), rng.randrange(0o1000)),
    lambda path, other, rng: os.setxattr(path, "user.key", b"value"),
]
# What these calls can meet on a local file system too.
REFUSALS = {errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.EPERM,
            errno.EINVAL}
# The kernel's own answers when it cannot follow a directory that another node has moved.
LOST_TRACK = {errno.ESTALE, errno.ELOOP}


def names_and_sizes(view):
    """Renames make the tree hundreds deep, and a whole path costs a request for each step."""
    return {(os.path.relpath(parent, view), name): os.stat(name, dir_fd=fd).st_size
            for parent, directories, files, fd in os.fwalk(view) for name in directories + files}


@pytest.mark.timeout(SECONDS + 120)
def test_two_clients_that_work_in_one_directory_never_deadlock(cluster, seed):
    """A call that hangs runs the test out of time, or is freed by an eviction, which is logged."""
    views = [mount / "work" for mount in cluster.mounts]
    views[0].mkdir()
    end = time.monotonic() + SECONDS

    def work(worker):
        rng, view, done = random.Random(seed + worker), views[worker % 2], Counter()
        while time.monotonic() < end:
            paths = [view / rng.choice(["", "", str(rng.randrange(6))]) / str(rng.randrange(6))
                     for _ in range(2)]
            try:
                rng.choice(CHORES)(*paths, rng)
                done["succeeded"] += 1
            except OSError as error:
                if error.errno not in REFUSALS | LOST_TRACK:
                    raise
                done["refused"] += 1
            # Leases come back after a quiet second, and must then be recalled again.
            if SOAK and (quiet := 1.5 - time.monotonic() % 10) > 0:
                time.sleep(quiet)
        return done

    tallies = together(*(partial(work, worker) for worker in range(4)))
    print(tallies)
    assert all(done["succeeded"] for done in tallies)
    assert "evict" not in cluster.log("mds")
    assert names_and_sizes(views[0]) == names_and_sizes(views[1])
