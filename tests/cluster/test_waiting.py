"""What ends a wait for an absent server, and what does not."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import supervisor
from support import (MIB, PATIENCE, assert_holds, mounts, run, sheen, wait_for, write_random,
                     write_synced)

PRELUDE = """
import fcntl, mmap, os, signal, sys
os.chdir(sys.argv[1])
def pause():
    print("ready", flush=True)
    sys.stdin.readline()
"""


class Program:
    """Runs up to its pause(), and on from there at go()."""

    def __init__(self, directory, code):
        self.process = subprocess.Popen([sys.executable, "-c", PRELUDE + code, directory],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout.readline() == "ready\n"

    def go(self):
        self.process.stdin.close()
        return self

    def await_stuck(self):
        """On a request that outlasts many looks, and so not one that the mount answers itself."""
        task = Path(f"/proc/{self.process.pid}")
        seen = []

        def stuck():
            assert self.process.poll() is None, "it did not wait"
            seen.append((task / "status").read_text().split("voluntary_ctxt_switches")[1])
            return (seen[-4:] == [seen[-1]] * 4 and len(seen) > 7
                    and "pipe" not in (task / "wchan").read_text()
                    and "R (running)" not in (task / "status").read_text())

        wait_for(stuck, "the program to wait for its mount")

    def end(self, number=None):
        if number:
            self.process.send_signal(number)
        status = self.process.wait(PATIENCE)
        self.process.stdout.close()
        return status


# Each has a file of its own, `f`, of 2 MiB that its client has not read.
WAITS_FOR_AN_OST = [
    "fd = os.open('f', os.O_RDONLY); pause(); os.read(fd, 4096)",
    "fd = os.open('f', os.O_RDONLY | os.O_DIRECT); pause(); os.readv(fd, [mmap.mmap(-1, 4096)])",
    "m = mmap.mmap(os.open('f', os.O_RDONLY), 0, prot=mmap.PROT_READ); pause(); m[0]",
    "fd = os.open('f', os.O_WRONLY); pause(); os.write(fd, b'x'); os.fsync(fd)",
    "fd = os.open('f', os.O_WRONLY | os.O_DIRECT | os.O_SYNC); pause(); os.write(fd, b'x')",
    "fd = os.open('f', os.O_WRONLY); pause(); os.write(fd, bytes(2 << 20)); os.close(fd)",
    "fd = os.open('f', os.O_RDWR); pause(); os.ftruncate(fd, 1)",
]
WAITS_FOR_THE_MDS = [
    "pause(); os.mkdir('new')",
    "pause(); os.rename('f', 'g')",
    "pause(); os.listdir('.')",
    "pause(); os.statvfs('.')",
    "fd = os.open('f', os.O_RDWR); pause(); os.write(fd, b'x')",
    "fd = os.open('f', os.O_RDWR); pause(); fcntl.flock(fd, fcntl.LOCK_EX)",
    "fd = os.open('f', os.O_RDWR); fcntl.lockf(fd, fcntl.LOCK_EX); pause(); os.fchmod(fd, 0o600)",
]


@pytest.mark.parametrize("server, codes, number", [
    pytest.param("oss0", WAITS_FOR_AN_OST, signal.SIGKILL, id="ost-kill"),
    pytest.param("mds", WAITS_FOR_THE_MDS, signal.SIGTERM, id="mds-term",
                 marks=pytest.mark.tcp_only),
])
def test_a_fatal_signal_ends_any_wait(make_cluster, rng, server, codes, number):
    cluster = make_cluster(osts=1)
    for index in range(len(codes)):
        (cluster.mnt2 / str(index)).mkdir()
        write_random(cluster.mnt2 / str(index) / "f", 2 * MIB, rng)
    programs = [Program(cluster.mnt / str(index), code) for index, code in enumerate(codes)]
    cluster.kill(server)

    for program in programs:
        program.go()
    for program in programs:
        program.await_stuck()
    assert [program.end(number) for program in programs] == [-number] * len(codes)

    # Nothing is left locked, and both clients agree on what became of each call.
    cluster.start(server)
    for index in range(len(codes)):
        here, there = cluster.mnt / str(index), cluster.mnt2 / str(index)
        (here / "after").touch()
        name = "f" if (here / "f").exists() else "g"
        with (here / name).open("r+b") as file:
            file.write(b"later")
        run("flock", there / name, "true")
        assert sorted(os.listdir(here)) == sorted(os.listdir(there))
        assert (there / name).read_bytes().startswith(b"later")
        assert_holds(here / name, (there / name).read_bytes())


@pytest.mark.tcp_only
def test_a_signal_that_dumps_core_ends_the_close_at_exit_too(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    program = Program(cluster.mnt, """
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
fd = os.open('f', os.O_WRONLY | os.O_CREAT)
os.write(fd, bytes(2 << 20)); os.fsync(fd); pause(); os.write(fd, bytes(2 << 20)); os.fsync(fd)""")
    cluster.kill("oss0")
    program.go().await_stuck()
    assert program.end(signal.SIGQUIT) == -signal.SIGQUIT
    cluster.start("oss0")


@pytest.mark.tcp_only
def test_a_wait_for_a_lock_ends_with_a_thread_that_saw_no_signal(make_cluster, rng):
    cluster = make_cluster(osts=1, settings={"client.loops": 1})
    write_random(cluster.mnt2 / "f", 2 * MIB, rng)
    holder = Program(cluster.mnt, """
fd = os.open('lock', os.O_RDWR | os.O_CREAT)
fcntl.flock(fd, fcntl.LOCK_EX); pause(); os.close(fd)""")
    # The kernel wakes only the main thread for a signal that dumps core.
    waiter = Program(cluster.mnt, """
import resource, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
lock, fd = os.open('lock', os.O_RDWR), os.open('f', os.O_RDONLY | os.O_DIRECT)
threading.Thread(target=fcntl.flock, args=(lock, fcntl.LOCK_EX)).start()
pause(); os.readv(fd, [mmap.mmap(-1, 4096)])""")
    cluster.kill("oss0")
    waiter.go().await_stuck()
    assert waiter.end(signal.SIGQUIT) == -signal.SIGQUIT
    cluster.start("oss0")
    assert holder.go().end() == 0
    run("flock", cluster.mnt2 / "lock", "true", timeout=PATIENCE)


@pytest.mark.tcp_only
@pytest.mark.parametrize("call", ["os.ftruncate(fd, 0)", "os.pwrite(fd, b'OLD', 0)"])
def test_a_killed_call_never_lands_on_top_of_a_later_one(make_cluster, call):
    cluster = make_cluster(osts=1)
    write_synced(cluster.mnt2 / "f", b"first")
    first = Program(cluster.mnt, f"fd = os.open('f', os.O_RDWR); pause(); {call}")
    second = Program(cluster.mnt, "fd = os.open('f', os.O_RDWR); pause(); os.write(fd, b'second')")
    cluster.kill("mds")
    first.go().await_stuck()
    first.end(signal.SIGKILL)
    second.go().await_stuck()
    cluster.start("mds")
    assert second.end() == 0
    for mount in cluster.mounts:
        assert_holds(mount / "f", b"second")


@pytest.mark.tcp_only
@pytest.mark.parametrize("server", ["mds", "oss0"])
def test_a_caught_signal_lets_a_job_finish_saving(make_cluster, server):
    cluster = make_cluster(osts=1)
    # Through libc, since Python would repeat a call that gave EINTR.
    program = Program(cluster.mnt, """
import ctypes
caught = []
signal.signal(signal.SIGTERM, lambda *_: caught.append(True))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
fd = os.open('f', os.O_WRONLY | os.O_CREAT)
libc = ctypes.CDLL(None)
pause()
assert (libc.write(fd, b'saved', 5), libc.fsync(fd)) == (5, 0)
assert caught""")
    cluster.kill(server)
    program.go().await_stuck()
    for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGWINCH):
        program.process.send_signal(number)
    program.await_stuck()
    cluster.start(server)
    assert program.end() == 0
    assert_holds(cluster.mnt2 / "f", b"saved")


@pytest.mark.tcp_only
def test_umount_works_while_every_server_is_away(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.client_timeout": "1s"})
    cluster.kill("mds")
    cluster.kill("oss0")
    wait_for(lambda: run("timeout", 1, "stat", cluster.mnt, check=False).returncode,
             "the client's lease to lapse")

    client = cluster.running.pop("client1")
    run("umount", cluster.mnt, timeout=PATIENCE)
    assert cluster.mnt not in mounts()
    assert wait_for(lambda: supervisor.exits().get(client), "the client to end").status == 0


@pytest.mark.tcp_only
def test_a_client_that_is_killed_while_it_takes_pages_back_dies(make_cluster, rng):
    cluster = make_cluster(osts=1)
    write_random(cluster.mnt2 / "f", 8 * MIB, rng)
    reader = "fd = os.open('f', os.O_RDONLY); pause()\nwhile True: os.pread(fd, 8 << 20, 0)"
    writer = Program(cluster.mnt2, """
fd = os.open('f', os.O_WRONLY); pause()
while True: os.pwrite(fd, bytes(4 << 20), 0)""").go()

    for _ in range(5):
        programs = [Program(cluster.mnt, reader).go() for _ in range(2)]
        before = sheen("counters", cluster.mnt)
        wait_for(lambda: sheen("counters", cluster.mnt) != before, "reads")
        cluster.kill("client1")
        for program in programs:
            with contextlib.suppress(ProcessLookupError):
                program.end(signal.SIGKILL)
        cluster.start("client1")
    writer.end(signal.SIGKILL)
