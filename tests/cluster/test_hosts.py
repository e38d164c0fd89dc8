"""Clusters put together with mkfs.sheen and mount.sheen, as on separate machines."""

import os
import signal

import pytest

from cluster import about, ost_usage
from site_support import Site, assert_ends_cleanly
from support import MIB, assert_holds, run, sheen, write_random

pytestmark = pytest.mark.tcp_only


@pytest.fixture
def site(tmp_path):
    """Has a running MDS and a host for a client."""
    site = Site(tmp_path)
    for host in ("mds", "client1"):
        site.add_host(host)
    site.mount("mds", site.format("mds", "mdt0", "--mgs", "--mdt"))
    yield site
    site.unmount("mds")
    run("ip", "link", "delete", site.bridge)


def test_every_daemon_on_a_host_of_its_own(site, rng):
    servers = [f"oss{index}" for index in range(4)]
    for index, host in enumerate(servers):
        site.add_host(host)
        site.mount(host, site.format_ost(host, index))
    site.add_host("client2")
    a, b = site.mount_client("client1"), site.mount_client("client2")

    sheen("setstripe", "-c", 4, "-S", "1M", a / "file")
    data = write_random(a / "file", 16 * MIB, rng)
    assert_holds(b / "file", data)
    assert ost_usage(b) == about(dict.fromkeys(range(4), 4 * MIB))
    site.on("client1", "sheen", "ping", f"{site.addresses['mds']}@tcp0")
    site.on("client1", "sheen", "status", a)

    # An OST comes back at another address, as when its drive is moved to another machine.
    site.unmount(servers[0])
    servers[0] = "spare"
    site.add_host("spare")
    site.mount("spare", site.dir / "ost0")
    data = write_random(b / "file", 16 * MIB, rng)
    assert_holds(a / "file", data)

    for host in ("client1", "client2", *servers):
        site.unmount(host)


def test_one_process_serves_several_targets(site, rng):
    site.add_host("oss")
    targets = [site.format_ost("oss", index) for index in range(3)]

    def serve():
        site.on("oss", "sheen-oss", "--background", "--key", site.key, "--log",
                site.dir / "oss.log", "--pid-file", site.dir / "oss.pid", *targets)
        return site.pid("oss")

    def stop(pid):
        os.kill(pid, signal.SIGTERM)
        assert_ends_cleanly(pid)

    server = serve()
    mount = site.mount_client("client1")
    sheen("setstripe", "-c", 3, "-S", "1M", mount / "file")
    data = write_random(mount / "file", 12 * MIB, rng)
    assert ost_usage(mount) == about(dict.fromkeys(range(3), 4 * MIB))

    site.unmount("client1")
    stop(server)
    server = serve()
    assert_holds(site.mount_client("client1") / "file", data)
    site.unmount("client1")
    stop(server)
