"""A device that really fails: a loop device whose sparse file can get no more pages.

Writes to its new blocks fail while XFS lives on, which leaves the page cache calling clean what
the device never got.
"""

import errno
import os
from functools import partial

import pytest

from failures import assert_out_of_service, in_background
from promises import ROUND, Load
from support import GIB, MIB, fails_with, opened, run, sheen, wait_for

pytestmark = pytest.mark.tcp_only


class Device:
    def __init__(self, home, place):
        """Moves what is in the directory `place` onto a new device, and mounts that there."""
        self.place, self.image, self.filler = place, home / "image", home / "filler"
        run("mount", "--mkdir", "-t", "tmpfs", "-o", "size=160M,huge=never", "none", home)
        with self.image.open("wb") as file:
            file.truncate(GIB)
        run("mkfs.xfs", "-q", self.image)
        old = place.rename(home.with_name("old"))
        self.mount()
        run("cp", "--archive", f"{old}/.", place)

    def mount(self):
        run("mount", "--mkdir", "-t", "xfs", "-o", "loop", self.image, self.place)

    def fail(self):
        with opened(self.filler, os.O_WRONLY | os.O_CREAT) as fd, fails_with(errno.ENOSPC):
            while True:
                os.write(fd, bytes(MIB))

    def heal(self):
        self.filler.unlink()

    def evict_pages(self):
        for path in self.place.rglob("*"):
            with opened(path, os.O_RDONLY) as fd:
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)

    def forget_cache(self):
        run("umount", self.place)
        self.mount()


@pytest.mark.parametrize("cache", ["kept", "evicted"])
@pytest.mark.parametrize("place", ["mdt0", "ost0", "ost0/index"])
def test_a_failed_device_ends_service_and_loses_no_promise(make_cluster, tmp_path, seed, place,
                                                           cache):
    name = "mds" if place == "mdt0" else "oss0"
    cluster = make_cluster(osts=1)
    cluster.stop(name)
    device = Device(tmp_path / "device", cluster.dir / place)
    cluster.start(name)
    load = Load("work", seed)
    load.run_more(cluster.mnt, ROUND // 2)

    def has_failed():
        return "out of service" in cluster.log(name)

    device.fail()
    running = in_background(partial(load.run, cluster.mnt, has_failed))
    wait_for(lambda: has_failed() or running.done(), "a write to fail")
    device.heal()
    assert_out_of_service(cluster, name)
    if name in cluster.running:
        cluster.stop(name)
    if cache == "evicted":
        device.evict_pages()
    cluster.start(name)
    running.result()

    load.run_more(cluster.mnt, 2)
    cluster.kill(name)
    device.forget_cache()
    cluster.start(name)
    load.check(cluster.mnt2)
    sheen("fsck", cluster.mnt2)
