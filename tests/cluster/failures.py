"""For the tests of failing disks and fault points."""

import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from cluster import Cluster
from support import LIBC, check_errno, run, wait_for

CLONE_FILES = 0x400


def ost_state(cluster: Cluster, name: str) -> str:
    """As `sheen status` shows the OST of this OSS; it must exit with 1 unless that is up."""
    status = run("sheen", "status", "--json", cluster.mounts[-1], check=False)
    (state,) = (ost["state"] for ost in json.loads(status.stdout)["osts"]
                if f"oss{ost['index']}" == name and ost["state"] != "replaced")
    assert state == "up" or status.returncode == 1
    return str(state)


def assert_out_of_service(cluster: Cluster, name: str) -> None:
    """An MDS ends, since its memory is ahead of its disk. An OSS may have other targets."""
    if name == "mds":
        cluster.wait_for_exit(name, 1)
        status = run("sheen", "status", "--mgsnode", cluster.source().rpartition(":/")[0],
                     "--key", cluster.key, check=False)
        assert status.returncode == 1 and "MDS" in status.stderr
    else:
        wait_for(lambda: ost_state(cluster, name) == "failed", "the OST to show as failed")
    assert "is out of service" in cluster.log(name)


def in_background(step: Callable[[], None]) -> Future[None]:
    """A test that fails does not wait for it, as it may be stuck in a mount.

    It has descriptors of its own. Or a command that the test runs would inherit its files, and wait
    in closing them for the very server that the command is to bring back.
    """
    pool = ThreadPoolExecutor(1, initializer=lambda: check_errno(LIBC.unshare(CLONE_FILES)))
    future = pool.submit(step)
    pool.shutdown(wait=False)
    return future
