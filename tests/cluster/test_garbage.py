"""What is not Sheen's protocol ends its own connection, and nothing else."""

import contextlib
import os
import re
import socket

import pytest

from support import MIB, PATIENCE, assert_holds, run, scaled, write_random

pytestmark = pytest.mark.tcp_only


def address_of(cluster, name):
    if name == "mds":
        return "127.0.0.1", int(re.search(r":(\d+)@", cluster.source())[1])
    listening = run("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").stdout
    return "127.0.0.1", int(re.search(rf":(\d+) .*pid={cluster.pid(name)},", listening)[1])


def wait_for_hang_up(connection):
    with contextlib.suppress(ConnectionError):
        while connection.recv(MIB):
            pass


@pytest.mark.parametrize("name", ["mds", "oss0"])
def test_a_server_hangs_up_on_garbage_and_serves_on(make_cluster, rng, name):
    cluster = make_cluster(osts=1)
    address = address_of(cluster, name)
    messages = [b"GET / HTTP/1.0\r\n\r\n".ljust(4096), bytes(4096), b"\xff" * MIB]
    messages += [rng.randbytes(4096) for _ in range(scaled(100, guest=0, soak=10_000))]
    for message in messages:
        with socket.create_connection(address, PATIENCE) as connection:
            with contextlib.suppress(ConnectionError):
                connection.sendall(message)
            wait_for_hang_up(connection)
        with socket.create_connection(address, PATIENCE) as connection:
            connection.sendall(message[:rng.randrange(32)])

    data = write_random(cluster.mnt / "file", MIB, rng)
    assert_holds(cluster.mnt2 / "file", data)


def test_silent_connections_keep_nobody_out_and_are_dropped(make_cluster, rng):
    cluster = make_cluster(osts=1, settings={"net.timeout": "3s"})
    with contextlib.ExitStack() as stack:
        addresses = [address_of(cluster, name) for name in ("mds", "oss0")] * 50
        silent = [stack.enter_context(socket.create_connection(to, PATIENCE)) for to in addresses]
        data = write_random(cluster.mnt / "file", MIB, rng)
        assert_holds(cluster.mnt2 / "file", data)
        for connection in silent:
            wait_for_hang_up(connection)


@pytest.mark.timeout(30)
def test_a_users_layout_cannot_make_the_mount_send_garbage(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    # A field 0, spelled in two bytes.
    with contextlib.suppress(OSError):
        os.setxattr(cluster.mnt, "system.sheen.layout", b"\x80\x00\x00")
    (cluster.mnt / "alive").mkdir()
    assert "waiting for the MDS" not in cluster.log("client1")
