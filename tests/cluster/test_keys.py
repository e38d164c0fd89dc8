"""Keys as administrators and users meet them. tests/unit/test_client_keys.c has lying clients."""

import contextlib
import errno
import fcntl
import os
import select
import shutil
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import STORE, mount_counters
from key_support import add_key, mounted
from support import (MIB, NOBODY, PATIENCE, assert_holds, fails_with, opened, refusal, run, sheen,
                     wait_for, write_random, write_synced)
from tools_support import mds_nid, report
from users import (ACCESS, CAPABILITY, MEMBER, NET_RAW, OWNER, STRANGER, TEAM, acl, as_user,
                   make_file, mode_of, rights)

tcp_only = pytest.mark.tcp_only
GONE = (errno.ENOTCONN, errno.EIO)


def by_key(cluster, key):
    return ["--mgsnode", mds_nid(cluster.dir), "--key", key]


def listed(*where):
    return {key["name"]: key for key in report("key", "list", *where)["keys"]}


def secret_of(key):
    """It follows the file's header, the record's format and the key's id."""
    return key.read_bytes()[34:66]


@contextlib.contextmanager
def recorded(cluster):
    """A NID that relays one connection to the cluster's MDS, and the bytes that pass."""
    host, port = mds_nid(cluster.dir).split("@")[0].split(":")
    passed = bytearray()

    def relay():
        with listener.accept()[0] as near, socket.create_connection((host, port)) as far:
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(MIB):
                passed.extend(data)
                (far if ready is near else near).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE)
        pool.submit(relay)
        yield f"127.0.0.1:{listener.getsockname()[1]}@tcp0", passed


@pytest.fixture
def squashed(shared_cluster, dirs, tmp_path):
    """A directory of root's, through a mount with the admin key and one that squashes root."""
    key = add_key(shared_cluster, tmp_path / "squash.key", "--root-squash")
    with mounted(shared_cluster, key) as point:
        yield dirs[0], point / dirs[0].name


@tcp_only
def test_a_key_is_private_listed_and_held_to_its_role(shared_cluster, tmp_path):
    cluster = shared_cluster
    client = add_key(cluster, tmp_path / "c.key", "--name=nodes", "--read-only", "--root-squash")
    server = add_key(cluster, tmp_path / "s.key", "--name=disks", "--role=server")
    assert mode_of(client) == 0o600
    assert mode_of(cluster.dir / "mdt0") == 0o700
    assert "exists" in refusal("sheen", "key", "add", cluster.mnt, client)
    assert "client" in refusal("sheen", "key", "add", cluster.mnt, "x", "--role=admin",
                               "--read-only", status=2)
    refusal("sheen", "key", "add", cluster.mnt, client / "x", "--name=unwritten")

    with mounted(cluster, client) as point:
        keys = listed(cluster.mnt)
        assert "admin key" in refusal("sheen", "key", "list", point)
    assert keys["unwritten"]["revoked"]
    assert (keys["mkfs"]["role"], keys["mkfs"]["osts"]) == ("admin", 4)
    assert keys["nodes"].items() >= {"role": "client", "read_only": True, "root_squash": True,
                                     "clients": 1, "revoked": None}.items()
    assert f"{keys['disks']['id']} server" in sheen("key", "list", cluster.mnt)

    for key in client, server:
        assert "admin" in refusal("sheen", "key", "add", *by_key(cluster, key), tmp_path / "x")
    assert "server key" in refusal("mount.sheen", cluster.source(), tmp_path, f"-okey={server}")
    ost = ["mkfs.sheen", "--ost", "--fsname=sheen", "--index=9", tmp_path / "ost"]
    assert "client key" in refusal(*ost, *by_key(cluster, client))
    run(*ost, *by_key(cluster, server))
    assert "client key" in refusal("sheen-oss", "--key", client, tmp_path / "ost")
    assert "admin" in refusal("mkfs.sheen", "--mgs", "--mdt", "--fsname=x", f"--key={client}",
                              tmp_path / "mdt")
    assert "last admin" in refusal("sheen", "key", "revoke", cluster.mnt, cluster.key, "--force")
    assert "no key" in refusal("sheen", "key", "revoke", cluster.mnt, "0" * 16)

    server.chmod(0o640)
    assert "chmod 600" in run("sheen", "ping", "--key", server, mds_nid(cluster.dir)).stderr


@tcp_only
def test_a_new_secret_does_not_cross_the_wire(shared_cluster, tmp_path):
    key = tmp_path / "new.key"
    with recorded(shared_cluster) as (nid, passed):
        sheen("key", "add", key, "--name=tapped", "--mgsnode", nid, "--key", shared_cluster.key)
    assert b"tapped" in passed
    assert secret_of(key) not in passed and secret_of(shared_cluster.key) not in passed
    sheen("ping", "--key", key, mds_nid(shared_cluster.dir))


@tcp_only
def test_a_read_only_key_reads_and_changes_nothing(shared_cluster, dirs, tmp_path, rng):
    data = write_random(dirs[0] / "file", 2 * MIB, rng)
    with mounted(shared_cluster, add_key(shared_cluster, tmp_path / "k", "--read-only")) as point:
        file = point / dirs[0].name / "file"
        assert os.statvfs(point).f_flag & os.ST_RDONLY
        assert_holds(file, data)
        # The second time round the kernel lets everything through.
        for _ in range(2):
            for change in (file.unlink, file.touch, lambda: file.open("a"),
                           lambda: file.chmod(0), (point / "new").mkdir):
                with fails_with(errno.EROFS):
                    change()
            run("mount", "-i", "-o", "remount,rw", point)
        data = write_random(dirs[0] / "file", MIB, rng)
        assert_holds(file, data)


@tcp_only
def test_squashed_root_has_the_rights_of_nobody(squashed):
    full, limited = squashed
    cases = [(0o600, 0, 0, ""), (0o660, OWNER, 0, ""), (0o644, 0, 0, "r"), (0o602, OWNER, 0, "w"),
             (0o640, OWNER, NOBODY, "r"), (0o606, 0, NOBODY, ""), (0o600, NOBODY, 0, "rw")]
    for number, (mode, uid, gid, expected) in enumerate(cases):
        make_file(full / str(number), mode, uid, gid)
        assert rights(limited / str(number), 0) == expected
        assert rights(full / str(number), NOBODY) == expected
    assert rights(limited / "1", STRANGER, 0) == ""
    assert rights(limited / "1", OWNER) == "rw"

    make_file(full / "shared", 0o660)
    assert rights(limited / "shared", MEMBER, TEAM) == "rw"
    os.setxattr(full / "shared", ACCESS, acl(f"u::6 u:0:6 u:{NOBODY}:4 g::0 m::6 o::0"))
    assert rights(limited / "shared", 0) == "r"

    (full / "private").mkdir(0o700)
    os.chown(full / "private", OWNER, TEAM)
    make_file(full / "private/file", 0o666)
    with as_user(OWNER):
        assert (limited / "private/file").read_bytes() == b"data"
    for reach in (limited / "private/file").stat, lambda: os.listdir(limited / "private"):
        with fails_with(errno.EACCES):
            reach()

    shutil.copy("/bin/true", full / "program")
    (full / "program").chmod(0o711)
    run(limited / "program")
    (full / "program").chmod(0o744)
    with fails_with(errno.EACCES):
        run(limited / "program")


@tcp_only
@pytest.mark.parametrize("owner", [0, OWNER])
def test_squashed_root_changes_nothing_of_others(squashed, owner):
    full, limited = squashed
    for name, mode in ("closed", 0o755), ("sticky", 0o1777):
        (full / name).mkdir()
        (full / name).chmod(mode)
        os.chown(full / name, owner, owner)
        make_file(full / name / "file", 0o640, owner, owner)
    for name in "user.a", "trusted.a":
        os.setxattr(full / "closed/file", name, b"x")
    file, sticky, mine = limited / "closed/file", limited / "sticky/file", limited / "sticky/mine"
    mine.touch()
    before = (full / "closed/file").stat()

    for change in (file.unlink, (limited / "closed/new").touch, (limited / "closed/new").mkdir,
                   lambda: (limited / "closed/new").symlink_to("x"), lambda: os.truncate(file, 0),
                   lambda: file.rename(mine), lambda: mine.rename(file), lambda: os.utime(file),
                   lambda: os.setxattr(file, "user.a", b"y"), lambda: os.getxattr(file, "user.a"),
                   lambda: os.removexattr(file, "user.a"),
                   lambda: os.link(mine, limited / "closed/new")):
        with fails_with(errno.EACCES):
            change()
    for change in (lambda: file.chmod(0o666), lambda: os.chown(file, NOBODY, -1),
                   lambda: os.chown(file, -1, NOBODY), lambda: os.utime(file, (1, 1)),
                   lambda: os.setxattr(file, ACCESS, acl("u::6 g::6 o::6")), sticky.unlink,
                   lambda: mine.rename(sticky), lambda: os.link(file, limited / "sticky/link"),
                   lambda: os.chown(mine, owner, -1), lambda: os.chown(mine, -1, owner),
                   lambda: os.setxattr(mine, CAPABILITY, NET_RAW),
                   lambda: os.setxattr(mine, "trusted.a", b"y"),
                   lambda: os.mknod(limited / "sticky/disk", stat.S_IFBLK, os.makedev(7, 0))):
        with fails_with(errno.EPERM):
            change()
    with fails_with(errno.ENODATA):
        os.getxattr(file, "trusted.a")
    assert os.listxattr(file) == ["user.a"]
    refusal("sheen", "setstripe", "-c", 2, limited / "closed")
    assert (full / "closed/file").stat() == before


@tcp_only
def test_squashed_root_works_as_nobody(squashed, rng):
    full, limited = squashed
    full.chmod(0o777)
    (limited / "dir/sub").mkdir(parents=True)
    data = write_random(limited / "dir/sub/file", 2 * MIB, rng)
    (limited / "dir/sub").rename(limited / "moved")
    file = limited / "moved/file"
    file.chmod(0o4600)
    os.utime(file, (1, 1))
    os.setxattr(file, "user.a", b"x")
    os.link(file, limited / "link")
    with file.open("ab") as end:
        end.write(b"more")
    made = (full / "link").stat()
    assert (made.st_uid, made.st_gid, mode_of(full / "link")) == (NOBODY, NOBODY, 0o600)
    assert_holds(full / "link", data + b"more")

    with opened(limited / "sealed", os.O_CREAT | os.O_WRONLY, 0) as fd:
        os.write(fd, b"abc")
        os.ftruncate(fd, 2)
    assert (full / "sealed").read_bytes() == b"ab"

    (full / "group").mkdir()
    (full / "group").chmod(0o2777)
    with opened(limited / "group/program", os.O_CREAT, 0o2755) as fd:
        assert (os.fstat(fd).st_gid, mode_of(fd)) == (0, 0o755)
        os.fchmod(fd, 0o2755)
        assert mode_of(fd) == 0o755
    shutil.rmtree(limited / "moved")
    assert not (full / "moved").exists()


def test_revoking_a_key_fails_its_calls_and_frees_what_it_held(make_cluster, tmp_path, rng):
    cluster = make_cluster(osts=1, clients=1, settings={"log.level": "debug"})
    key = add_key(cluster, tmp_path / "nodes.key", "--name=nodes")
    with mounted(cluster, key) as point, ThreadPoolExecutor() as pool:
        data = write_random(point / "file", MIB, rng)
        held, wanted = (os.open(point / name, os.O_RDWR | os.O_CREAT) for name in ("file", "lock"))
        fcntl.flock(held, fcntl.LOCK_EX)
        with opened(cluster.mnt / "lock", os.O_RDWR) as other:
            fcntl.flock(other, fcntl.LOCK_EX)
            waiting = pool.submit(fcntl.flock, wanted, fcntl.LOCK_EX)
            result = report("key", "revoke", cluster.mnt, listed(cluster.mnt)["nodes"]["id"])
            assert result["evicted_clients"] == 1
            with fails_with(*GONE):
                waiting.result()
        wait_for(lambda: "revoked" in point.with_suffix(".mnt.log").read_text(), "the client")
        for call in (lambda: os.pread(held, 1, 0), lambda: os.pwrite(held, b"x", 0),
                     lambda: os.listdir(point), (point / "new").mkdir):
            with fails_with(*GONE):
                call()
        for fd in held, wanted:
            with contextlib.suppress(OSError):
                os.close(fd)
        with opened(cluster.mnt / "file", os.O_RDWR) as fd:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert_holds(cluster.mnt / "file", data)

    cluster.kill("mds")
    cluster.start("mds")
    assert "revoked" in refusal("mount.sheen", cluster.source(), point, f"-okey={key}")
    for log in tmp_path.glob("**/*.log"):
        if not log.stem.isdigit():
            for secret in map(secret_of, (key, cluster.key)):
                assert secret not in log.read_bytes() and secret.hex() not in log.read_text()


@tcp_only
def test_revoking_a_key_ends_a_wait_for_an_ost(make_cluster, tmp_path):
    cluster = make_cluster(osts=1, clients=1)
    key = add_key(cluster, tmp_path / "nodes.key")
    with mounted(cluster, key) as point, ThreadPoolExecutor() as pool:
        write_synced(point / "first", b"kept")
        fd = os.open(point / "file", os.O_WRONLY | os.O_CREAT)
        cluster.stop("oss0")
        syncing = pool.submit(lambda: (os.write(fd, b"lost"), os.fsync(fd)))
        wait_for(lambda: "waiting for" in point.with_suffix(".mnt.log").read_text(), "a wait")
        sheen("key", "revoke", cluster.mnt, key)
        with fails_with(*GONE):
            syncing.result()
        with contextlib.suppress(OSError):
            os.close(fd)
    cluster.start("oss0")
    assert (cluster.mnt / "first").read_bytes() == b"kept"
    assert (cluster.mnt / "file").read_bytes() == b""


@tcp_only
def test_tickets_expire_unnoticed_even_while_the_mds_is_away(make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1,
                           settings={"mds.ticket_lifetime": "1s", "client.loops": 1})
    data = write_random(cluster.mnt / "file", MIB, rng)
    connections = mount_counters(cluster.mnt)["net_tcp_connections"]
    # Only time makes a ticket expire.
    time.sleep(1.1)
    write_synced(cluster.mnt / "second", data)
    assert mount_counters(cluster.mnt)["net_tcp_connections"] == connections

    with opened(cluster.mnt / "file", os.O_RDWR) as fd, ThreadPoolExecutor() as pool:
        os.pwrite(fd, data, 0)
        os.fsync(fd)
        cluster.kill("mds")
        time.sleep(1.1)
        writing = pool.submit(lambda: (os.pwrite(fd, data, MIB), os.fsync(fd)))
        wait_for(lambda: "waiting for the MDS" in cluster.log("client1"), "the client to wait")
        cluster.start("mds")
        writing.result()
    cluster.restart("client1")
    assert_holds(cluster.mnt / "file", 2 * data)


@tcp_only
def test_the_first_admin_key_is_replaced_under_load(make_cluster, tmp_path, rng):
    cluster = make_cluster(osts=1, clients=1)
    admin = add_key(cluster, tmp_path / "admin.key", "--role=admin")
    server = add_key(cluster, tmp_path / "server.key", "--role=server", "--name=disks")
    old = shutil.copy(cluster.key, tmp_path / "old.key")
    with mounted(cluster, admin) as point, ThreadPoolExecutor() as pool:
        data = write_random(point / "before", MIB, rng)
        assert "--force" in refusal("sheen", "key", "revoke", point, old)
        cluster.stop("client1")
        sheen("key", "revoke", *by_key(cluster, old), old, "--force")
        wait_for(lambda: "serves nobody" in cluster.log("oss0"), "the OST to stop serving")
        writing = pool.submit(write_synced, point / "during", data)
        server.rename(cluster.key)
        writing.result()
        assert listed(point)["disks"]["osts"] == 1
        assert "revoked" in refusal("sheen", "key", "list", *by_key(cluster, old))

        # Any key that could have had the issuer's secret takes every ticket with it.
        spare = report("key", "add", point, tmp_path / "spare.key", "--role=server")["id"]
        sheen("key", "revoke", point, spare)
        write_synced(point / "after", data)
    shutil.copy(admin, cluster.key)
    cluster.start("client1")
    for name in "before", "during", "after":
        assert_holds(cluster.mnt / name, data)


@tcp_only
def test_whoever_holds_the_mdt_replaces_a_lost_admin_key(make_cluster, tmp_path):
    cluster = make_cluster(osts=1, clients=1)
    write_synced(cluster.mnt / "file", b"kept")
    recover = ["sheen", "key", "recover", cluster.dir / "mdt0", cluster.key]
    lost = cluster.key.rename(tmp_path / "lost.key")
    assert "stop" in refusal(*recover)
    cluster.down()
    assert "OST" in refusal(*recover[:3], cluster.dir / "ost0", cluster.key)
    assert not cluster.key.exists()
    if STORE == "postgresql":
        cluster.start("db")
    run(*recover)
    assert mode_of(cluster.key) == 0o600

    cluster.up()
    assert (cluster.mnt / "file").read_bytes() == b"kept"
    keys = listed(cluster.mnt)
    assert (keys["recovered"]["role"], keys["recovered"]["osts"]) == ("admin", 1)
    sheen("key", "revoke", cluster.mnt, keys["mkfs"]["id"])
    assert "revoked" in refusal("sheen", "ping", "--key", lost, mds_nid(cluster.dir))
