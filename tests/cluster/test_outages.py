"""Networks that lose packets, hosts that boot late, and servers that move."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import supervisor
from site_support import Site, assert_ends_cleanly
from support import (MIB, PATIENCE, assert_holds, opened, run, scaled, sheen, wait_for,
                     write_random, write_synced)


def dropped_packets(site, host):
    words = site.on(host, "tc", "-s", "qdisc", "show", "dev", "eth0").split()
    return int(words[words.index("(dropped") + 1].rstrip(","))


@pytest.fixture
def site(tmp_path):
    """Has an MDT and an OST that have met, and are stopped."""
    site = Site(tmp_path)
    for host in ("mds", "oss", "client1", "client2"):
        site.add_host(host)
    site.mount("mds", site.format("mds", "mdt0", "--mgs", "--mdt"))
    site.mount("oss", site.format_ost("oss", 0))
    site.unmount("oss")
    site.unmount("mds")
    yield site
    run("ip", "link", "delete", site.bridge)


def start_servers(site):
    site.mount("mds", site.dir / "mdt0")
    site.mount("oss", site.dir / "ost0")


@pytest.mark.tcp_only
def test_hosts_may_boot_in_any_order(site):
    mount = site.mount_client("client1", "bg,client.connect_timeout=100ms")
    early = subprocess.Popen(["sh", "-c", 'echo early >"$0/file" && sync "$0/file"', mount])
    site.mount("oss", site.dir / "ost0")
    assert early.poll() is None
    site.mount("mds", site.dir / "mdt0")
    assert early.wait(PATIENCE) == 0
    assert_holds(site.mount_client("client2") / "file", b"early\n")
    site.unmount("client1", "client2", "oss", "mds")


@pytest.mark.tcp_only
def test_a_mount_that_still_waits_for_its_mds_can_be_left_and_unmounted(site):
    mount = site.mount_client("client1", "bg,client.connect_timeout=100ms")
    assert run("timeout", 0.5, "ls", mount, check=False).returncode == 124
    site.unmount("client1")


@pytest.mark.tcp_only
def test_a_change_that_was_killed_before_it_began_holds_up_no_other(site):
    mount = site.mount_client("client1", "bg,client.connect_timeout=100ms")
    # Not chmod(1), which would wait in its stat.
    code = "import os, signal, sys; signal.alarm(1); os.chmod(sys.argv[1], 0o700)"
    assert run(sys.executable, "-c", code, mount, check=False).returncode == -signal.SIGALRM
    start_servers(site)
    run("mkdir", mount / "later", timeout=PATIENCE)
    site.unmount("client1", "oss", "mds")


@pytest.mark.tcp_only
def test_a_mount_that_was_detached_while_it_waited_leaves_the_next_alone(site):
    options = "bg,client.connect_timeout=100ms"
    mount = site.mount_client("client1", options)
    old, keeping = site.pid("client1"), os.open(mount, os.O_PATH)
    run("umount.sheen", "-l", mount)
    (site.dir / "client1.pid").unlink()
    site.mount_client("client1", options)
    start_servers(site)
    wait_for(lambda: (site.dir / "client1.log").read_text().count("the MDS has come") == 2,
             "both to join")
    write_synced(mount / "file", b"kept")
    os.close(keeping)
    assert_ends_cleanly(old)
    assert_holds(mount / "file", b"kept")
    site.unmount("client1", "oss", "mds")


@pytest.mark.tcp_only
def test_mounting_again_spares_a_daemon_that_still_has_writes(site):
    site.mount("mds", site.dir / "mdt0", "mds.client_timeout=10m")
    site.mount("oss", site.dir / "ost0")
    mount = site.mount_client("client1", "client.connect_timeout=1m")
    old = site.pid("client1")
    with opened(mount / "file", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"synced, ")
        os.fsync(fd)
        site.unmount("oss")
        os.write(fd, b"buffered")
    run("umount.sheen", "-l", mount)
    (site.dir / "client1.pid").unlink()

    # The new mount is the first to reach the MDS.
    os.kill(old, signal.SIGSTOP)
    site.unmount("mds")
    site.mount_client("client1", "bg,client.connect_timeout=100ms")
    site.mount("mds", site.dir / "mdt0", "mds.client_timeout=10m")
    wait_for(lambda: "the MDS has come" in (site.dir / "client1.log").read_text(), "it to join")
    os.kill(old, signal.SIGCONT)
    site.mount("oss", site.dir / "ost0")
    assert_ends_cleanly(old)
    assert_holds(mount / "file", b"synced, buffered")
    site.unmount("client1", "oss", "mds")


@pytest.mark.tcp_only
def test_the_mds_may_move_to_another_address(site, rng):
    hosts = site.dir / "hosts"
    hosts.write_text(f"{site.addresses['mds']} meta\n")
    run("mount", "-n", "--bind", hosts, "/etc/hosts")
    try:
        site.mount("mds", site.dir / "mdt0")
        site.mount("oss", site.dir / "ost0", "mgsnode=meta@tcp0")
        mount = site.mount("client1", "meta@tcp0:/scratch")
        data = write_random(mount / "file", MIB, rng)

        site.unmount("mds")
        site.add_host("spare")
        hosts.write_text(f"{site.addresses['spare']} meta\n")
        site.mount("spare", site.dir / "mdt0")
        (mount / "file").rename(mount / "moved")
        os.truncate(mount / "moved", 1000)
        assert_holds(site.mount("client2", "meta@tcp0:/scratch") / "moved", data[:1000])
        site.unmount("client1", "client2", "oss", "spare")
    finally:
        run("umount", "-n", "/etc/hosts")


@pytest.mark.tcp_only
def test_lost_packets_are_a_pause(site, rng):
    start_servers(site)
    mount = site.mount_client("client1")
    for host in ("client1", "oss"):
        site.on(host, "tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "40mbit",
                "burst", "8k", "limit", "8k")
    data = write_random(mount / "file", 2 * MIB, rng)
    assert_holds(site.mount_client("client2") / "file", data)
    assert dropped_packets(site, "client1") and dropped_packets(site, "oss")
    site.unmount("client1", "client2", "oss", "mds")


@pytest.mark.tcp_only
def test_a_node_that_lost_power_replaces_its_old_self_at_once(site):
    site.mount("mds", site.dir / "mdt0", "mds.client_timeout=10m")
    site.mount("oss", site.dir / "ost0")
    write_synced(site.mount_client("client1") / "file", b"before")

    # Its connections end with no word to the other side.
    site.on("client1", "ip", "link", "set", "eth0", "down")
    pid = site.pid("client1")
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: pid in supervisor.exits(), "the client to die")
    run("umount.sheen", "-l", site.dir / "client1.mnt")
    site.reboot_host("client1")

    write_synced(site.mount_client("client1") / "file", b"after")
    assert "mounted again" in (site.dir / "mds.log").read_text()
    site.unmount("client1", "oss", "mds")


def test_connections_that_keep_dropping_are_a_pause(make_cluster, rng):
    cluster = make_cluster(osts=1, settings={"client.rpc_size": "64K"})
    cluster.restart("oss0", faults="net_send=error@20x3")
    cluster.restart("client1", faults="net_receive=error@12x3")
    data = write_random(cluster.mnt / "file", scaled(8, guest=2) * MIB, rng)
    assert_holds(cluster.mnt2 / "file", data)
    assert all("fault point" in cluster.log(name) for name in ("oss0", "client1"))


@pytest.mark.guest_only
@pytest.mark.soak
def test_lost_rdma_packets_are_a_pause(tmp_path, rng):
    """Two more software devices on one veth pair, routed so that each reaches the other over it."""
    provider = "siw" if Path("/sys/module/siw").exists() else "rxe"
    run("sh", "-ec", f"""
        sysctl -q net.core.netdev_max_backlog=65536 net.ipv4.conf.all.rp_filter=0 \\
            net.ipv4.conf.default.rp_filter=0 net.ipv4.conf.all.accept_local=1
        ip link add lossy1 type veth peer name lossy2
        ip rule add pref 3 lookup local && ip rule delete pref 0
        ip rule add pref 2 to 198.51.100.0/24 lookup 100
        for n in 1 2; do
            ip address add 198.51.100.$n/32 dev lossy$n && ip link set lossy$n up
            ip rule add pref 1 iif lossy$n to 198.51.100.$n lookup local
            rdma link add lossy$n type {provider} netdev lossy$n
        done
        ip route add 198.51.100.1 dev lossy2 src 198.51.100.2 table 100
        ip route add 198.51.100.2 dev lossy1 src 198.51.100.1 table 100
    """)
    site, nid = Site(tmp_path), "198.51.100.1@o2ib0"
    site.on = lambda _, *command: run(*command).stdout
    site.mount("mds", site.format("mds", "mdt0", "--mgs", "--mdt"), f"net.listen={nid}")
    site.mount("oss", site.format("oss", "ost0", "--ost", "--index=0", f"--mgsnode={nid}"))
    writer, reader = (site.mount(host, f"{nid}:/scratch") for host in ("client1", "client2"))
    for link in ("lossy1", "lossy2"):
        run("tc", "qdisc", "add", "dev", link, "root", "tbf", "rate", "4mbit", "burst", "64k",
            "limit", "100k")
    data = write_random(writer / "file", 2 * MIB, rng)
    assert_holds(reader / "file", data)
    report = run("tc", "-s", "qdisc", "show", "dev", "lossy1").stdout
    print(report, sheen("counters", writer))
    assert "(dropped 0," not in report
    site.unmount("client1", "client2", "oss", "mds")
