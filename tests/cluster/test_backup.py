"""sheen backup and sheen restore: the metadata of one moment, over objects that have lived on."""

import contextlib
import os
import select
import shutil
import socket
import stat
import subprocess
import threading
from errno import EIO, ESTALE, EUCLEAN

import pytest

from support import KIB, MIB, assert_holds, fails_with, opened, refusal, run, scaled, sheen
from support import wait_for, write_random, write_synced
from tools_support import mds_nid, report, silent_nid, unchanged
from users import ACCESS, OWNER, TEAM, acl, make_file
from volume_support import make_volume, snapshot

pytestmark = pytest.mark.tcp_only

# A restored MDS waits for one of these.
SETTINGS = {"mds.client_timeout": "1s"}


@pytest.fixture
def cluster(make_cluster):
    return make_cluster(osts=2, clients=2, settings=SETTINGS)


def back_up(cluster, name="backup"):
    path = cluster.dir.with_name(name)
    sheen("backup", cluster.mnt, path)
    return path


def status(cluster):
    return report("status", f"--mgsnode={mds_nid(cluster.dir)}", f"--key={cluster.key}",
                  check=False)


def restore(cluster, backup):
    """With the MDT wholly gone, and the clients still mounted."""
    cluster.kill("mds")
    shutil.rmtree(cluster.dir / "mdt0")
    result = run("sheen", "restore", backup, cluster.dir / "mdt0")
    assert "keys revoked since the backup are valid again" in result.stderr
    cluster.start("mds")
    wait_for(lambda: status(cluster)["mdt"]["state"] == "up", "earlier leases to lapse")


def await_jobs(cluster):
    wait_for(lambda: not status(cluster)["jobs"], "the OSTs to make their cuts")


def fsck(cluster, *flags):
    """The kinds of what it finds, by path."""
    found = {}
    for finding in report("fsck", cluster.mnt, *flags, check=False)["findings"]:
        path = (finding["path"] or "").removeprefix(str(cluster.mnt))
        found.setdefault(path, set()).add(finding["kind"])
    return found


def describe(top):
    found = {}
    for path in top.rglob("*"):
        info = path.lstat()
        found[path.relative_to(top)] = (
            info.st_ino, info.st_mode, info.st_uid, info.st_gid, info.st_nlink, info.st_mtime_ns,
            {name: os.getxattr(path, name) for name in os.listxattr(path, follow_symlinks=False)},
            path.read_bytes() if stat.S_ISREG(info.st_mode) else None,
        )
    return found


def append(path, data):
    with opened(path, os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, data)
        os.fsync(fd)


def read(path, size, offset):
    with opened(path, os.O_RDONLY | os.O_DIRECT) as fd:
        return os.pread(fd, size, offset)


def back_up_through_a_tap(cluster, path, most=None):
    """The tool's exit status, and what the MDS sent. The line is cut after `most` bytes."""
    host, port = mds_nid(cluster.dir).split("@")[0].split(":")
    heard = b""
    with socket.create_server(("127.0.0.1", 0)) as tap:
        tool = subprocess.Popen(["sheen", "backup", path, f"--key={cluster.key}",
                                 f"--mgsnode=127.0.0.1:{tap.getsockname()[1]}@tcp0"])
        with tap.accept()[0] as near, socket.create_connection((host, int(port))) as far, \
                contextlib.suppress(ConnectionError):
            while not most or len(heard) < most:
                source = select.select([near, far], [], [])[0][0]
                if not (data := source.recv(64 * KIB)):
                    break
                heard += data if source is far else b""
                (near if source is far else far).sendall(data)
    return tool.wait(), heard


def test_a_restore_brings_back_names_attributes_and_layouts(cluster, rng):
    top = cluster.mnt
    (top / "dir/sub").mkdir(parents=True)
    sheen("setstripe", "-c", 2, "-S", "64K", top / "dir")
    write_random(top / "dir/striped", MIB + 5, rng)
    make_file(top / "dir/sub/owned", 0o640, OWNER, TEAM)
    os.setxattr(top / "dir/sub/owned", ACCESS, acl("u::6 u:7:4 g::0 m::4 o::0"))
    os.link(top / "dir/striped", top / "again")
    (top / "link").symlink_to("dir")
    for number in range(40):  # so that there are several pages
        (top / f"dir/{number}").touch()
        os.setxattr(top / f"dir/{number}", "user.big", rng.randbytes(60 * KIB))
    write_random(top / "sparse", 200 * KIB, rng)
    os.truncate(top / "sparse", 10)
    os.truncate(top / "sparse", 300 * KIB)
    (cluster.mnt2 / "unsynced").write_bytes(b"written a moment ago")
    backup = back_up(cluster)
    before, layouts = describe(top), sheen("getstripe", "-r", top / "dir")
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert report("restore", "--check", backup)["inodes"] == len(before)

    (top / "dir").rename(top / "moved")
    (top / "later").mkdir()
    for mode in range(0o700, 0o710):
        (top / "again").chmod(mode)
    describe(cluster.mnt2)
    restore(cluster, backup)

    for mount in cluster.mounts:
        assert describe(mount) == before
    assert sheen("getstripe", "-r", top / "dir") == layouts
    append(top / "again", b"more")
    assert (cluster.mnt2 / "dir/striped").read_bytes().endswith(b"more")
    assert fsck(cluster) == {}


def test_a_backup_under_load_is_of_one_moment(cluster, rng):
    names = [f"token{number}" for number in range(scaled(60, guest=0, soak=2000))]
    for side in "left", "right":
        (cluster.mnt / side).mkdir()
        # They put pages between the two directories' entries.
        for number in range(20):
            (cluster.mnt / f"{side}{number}").touch()
            os.setxattr(cluster.mnt / f"{side}{number}", "user.big", bytes(60 * KIB))
    places = dict.fromkeys(names, "left")
    for name in names:
        (cluster.mnt / "left" / name).touch()
    moving, done = threading.Event(), threading.Event()

    def move():
        while not done.is_set():
            name = rng.choice(names)
            old, places[name] = places[name], "left" if places[name] == "right" else "right"
            (cluster.mnt2 / old / name).rename(cluster.mnt2 / places[name] / name)
            moving.set()

    mover = threading.Thread(target=move)
    mover.start()
    try:
        wait_for(moving.is_set, "the first move")
        backup = back_up(cluster)
    finally:
        done.set()
        mover.join()
    restore(cluster, backup)
    assert sorted(path.name for path in cluster.mnt.glob("*/token*")) == sorted(names)
    assert fsck(cluster) == {}


def test_no_number_is_used_twice_whichever_backup_comes_back(cluster, rng):
    write_random(cluster.mnt / "rewritten", 64 * KIB, rng)
    inodes, clients, epochs, contents = [], [], [], []

    def live_a_while():
        (cluster.mnt / "dir").mkdir(exist_ok=True)
        for path in cluster.mnt / f"new{len(epochs)}", cluster.mnt / f"dir/new{len(epochs)}":
            # Its hole would show an object that is used again, and a cut one refuse its write.
            with opened(path, os.O_CREAT | os.O_WRONLY) as fd:
                contents.append(rng.randbytes(100))
                os.pwrite(fd, contents[-1], 100 * len(contents))
                os.fsync(fd)
            assert_holds(cluster.mnt2 / path.relative_to(cluster.mnt),
                         bytes(100 * len(contents)) + contents[-1])
            inodes.append(path.stat().st_ino)
        cluster.restart("mds")
        with opened(cluster.mnt / "rewritten", os.O_WRONLY) as fd:
            os.write(fd, data := rng.randbytes(64 * KIB))
        assert_holds(cluster.mnt2 / "rewritten", data)
        clients.extend(each["id"] for each in report("client", "list", cluster.mnt)["clients"])
        epochs.append(status(cluster)["epoch"])

    older = back_up(cluster, "older")
    live_a_while()
    restore(cluster, older)
    live_a_while()
    newer = back_up(cluster, "newer")
    for backup in newer, older:
        restore(cluster, backup)
        live_a_while()

    for numbers in inodes, clients, epochs:
        assert numbers == sorted(set(numbers))


def test_data_that_has_gone_since_gives_an_error(cluster, rng):
    top = cluster.mnt
    sheen("setstripe", "-c", 2, "-S", "64K", top)
    names = "removed", "emptied", "shortened", "punched", "rewritten", "nibbled"
    data = {name: write_random(top / name, 512 * KIB, rng) for name in names}
    with opened(top / "shortened", os.O_WRONLY):  # so that one lease spans the backup
        backup = back_up(cluster)
        os.truncate(top / "shortened", 100 * KIB)
    (top / "removed").unlink()
    os.truncate(top / "emptied", 0)
    os.truncate(top / "nibbled", 512 * KIB - 1)
    run("fallocate", "-p", "-o", 128 * KIB, "-l", 8 * KIB, top / "punched")
    data["rewritten"] = write_random(top / "rewritten", 512 * KIB, rng)
    wait_for(lambda: status(cluster)["mdt"]["used_files"] == len(names), "the file to be reaped")
    await_jobs(cluster)
    restore(cluster, backup)

    damaged = set(names) - {"rewritten"}
    with fails_with(EIO):
        (top / "emptied").read_bytes()
    scrubbed = report("scrub", top, "--wait", check=False)["findings"]
    assert {(each["kind"], each["path"]) for each in scrubbed} == {
        ("missing-object", str(top / name)) for name in damaged}
    assert {path for path, kinds in fsck(cluster, "--repair").items()
            if "missing-object" in kinds} == {f"/{name}" for name in damaged}
    for name in damaged:
        with fails_with(EIO):
            (cluster.mnt2 / name).read_bytes()
        for copy in ["cp", "--sparse=always", top / name, top.with_name("copy")], \
                    ["tar", "--sparse", "-cf", top.with_name("copy"), top / name]:
            assert run(*copy, check=False).returncode != 0, copy
    assert_holds(top / "rewritten", data["rewritten"])
    assert read(top / "shortened", 100 * KIB, 0) == data["shortened"][:100 * KIB]
    assert read(top / "punched", 376 * KIB, 136 * KIB) == data["punched"][136 * KIB:]

    # A write mends just its own bytes, and a truncation all that it removes.
    for name in "removed", "emptied":
        with opened(top / name, os.O_WRONLY) as fd:
            os.pwrite(fd, b"x" * 4 * KIB, 0)
        assert read(cluster.mnt2 / name, 4 * KIB, 0) == b"x" * 4 * KIB
        with fails_with(EIO):
            read(cluster.mnt2 / name, 4 * KIB, 4 * KIB)
        os.truncate(top / name, 0)
        os.truncate(top / name, 512 * KIB)
        assert_holds(cluster.mnt2 / name, bytes(512 * KIB))


def test_newer_data_is_neither_cut_nor_shown_in_a_hole_and_fsck_saves_it(cluster, rng):
    top = cluster.mnt
    old, more, unlinked = rng.randbytes(5000), rng.randbytes(70 * KIB), rng.randbytes(3000)
    # In the backup the first has a writer, and the second is an orphan.
    with opened(top / "log", os.O_CREAT | os.O_WRONLY) as log, \
            opened(top / "orphan", os.O_CREAT | os.O_WRONLY) as orphan:
        os.write(log, old)
        (top / "orphan").unlink()
        (top / "empty").touch()
        backup = back_up(cluster)
        for fd, data in (log, more), (orphan, unlinked):
            os.write(fd, data)
            os.fsync(fd)
        append(top / "empty", more)
        newer = write_random(top / "newer", 100 * KIB, rng)
        with opened(top / "newer", os.O_RDONLY) as forgotten:
            os.read(forgotten, 10)
            restore(cluster, backup)
            with fails_with(ESTALE):
                os.pread(forgotten, 10, 0)

    for name, data in ("log", old), ("empty", b""):
        assert_holds(cluster.mnt2 / name, data)
        for size in 0, MIB:
            with fails_with(EUCLEAN):
                os.truncate(top / name, size)
        with fails_with(EUCLEAN):
            append(top / name, b"over it")
    assert fsck(cluster, "--repair")["/log"] == {"past-size"}
    assert fsck(cluster) == {}

    for name, data in ("log", old + more), ("empty", more):
        os.truncate(top / name, MIB)
        assert_holds(cluster.mnt2 / name, data.ljust(MIB, b"\0"))
    assert {path.read_bytes() for path in (top / "lost+found").iterdir()} == {unlinked, newer}


def test_a_cut_that_the_backup_had_yet_to_make_spares_later_writes(cluster, rng):
    path = cluster.mnt / "file"
    sheen("setstripe", "-i", 0, "-c", 1, path)
    data = write_random(path, 100 * KIB, rng)
    cluster.stop("oss0")
    punch = subprocess.Popen(["fallocate", "-p", "-o", "8192", "-l", "16384", path])
    wait_for(lambda: status(cluster)["jobs"], "the cut to be stored")
    backup = back_up(cluster)
    cluster.start("oss0")
    assert punch.wait() == 0
    with opened(path, os.O_WRONLY) as fd:
        os.pwrite(fd, b"x" * 8192, 8192)
        os.fsync(fd)
    restore(cluster, backup)
    assert_holds(cluster.mnt2 / "file", data[:8192] + b"x" * 8192 + bytes(8192) + data[24576:])


def test_targets_that_joined_since_come_back_and_no_id_is_given_twice(cluster, rng):
    def replace(index):
        cluster.stop(f"oss{index}")
        wait_for(lambda: index not in serving(), "the MDS to miss the target")
        run("mkfs.sheen", "--ost", f"--fsname={status(cluster)['fsname']}", f"--index={index}",
            "--replace", "--reformat", f"--mgsnode={mds_nid(cluster.dir)}", f"--key={cluster.key}",
            cluster.dir / f"ost{index}")
        cluster.start(f"oss{index}")

    def serving():
        return {ost["index"]: ost["id"] for ost in status(cluster)["osts"] if ost["state"] == "up"}

    backup = back_up(cluster)
    replace(1)
    sheen("setstripe", "-i", 1, "-c", 1, cluster.mnt / "newer")
    data = write_random(cluster.mnt / "newer", 10 * KIB, rng)
    ids = serving()
    for _ in range(2):
        restore(cluster, backup)
        wait_for(lambda: serving() == ids, "the targets to come back under their ids")
        replace(0)
        assert serving()[0] > max(ids.values())
        ids = serving()
    fsck(cluster, "--repair")
    assert [path.read_bytes() for path in (cluster.mnt / "lost+found").iterdir()] == [data]


def test_keys_cross_the_wire_sealed_and_come_back_as_they_were(cluster, tmp_path):
    def works(key):
        result = run("sheen", "key", "list", f"--mgsnode={mds_nid(cluster.dir)}", f"--key={key}",
                     check=False)
        return result.returncode == 0

    earlier, later, user = (tmp_path / name for name in ("earlier", "later", "user"))
    added = report("key", "add", cluster.mnt, earlier, "--role=admin")
    sheen("key", "add", cluster.mnt, user)
    assert "admin" in refusal("sheen", "backup", f"--mgsnode={mds_nid(cluster.dir)}",
                              f"--key={user}", tmp_path / "backup")
    code, heard = back_up_through_a_tap(cluster, tmp_path / "backup")
    assert code == 0
    for key in cluster.key, earlier, user:
        secret = key.read_bytes()[34:66]
        assert secret in (tmp_path / "backup").read_bytes() and secret not in heard

    sheen("key", "revoke", cluster.mnt, added["id"])
    sheen("key", "add", cluster.mnt, later, "--role=admin")
    restore(cluster, tmp_path / "backup")
    assert works(earlier) and not works(later)


def test_a_backup_that_is_cut_off_leaves_the_last_one_and_frees_its_place(cluster, tmp_path):
    for number in range(40):
        (cluster.mnt / str(number)).touch()
        os.setxattr(cluster.mnt / str(number), "user.big", bytes(60 * KIB))
    (tmp_path / "kept").mkdir()
    sheen("backup", cluster.mnt, tmp_path / "kept/backup")
    with unchanged(tmp_path / "kept"):
        for _ in range(6):
            code, heard = back_up_through_a_tap(cluster, tmp_path / "kept/backup", 200 * KIB)
            assert code == 1 and len(heard) >= 200 * KIB


def test_nothing_is_lost_to_a_bad_backup_or_a_wrong_target(cluster, rng, tmp_path):
    write_synced(cluster.mnt / "file", b"data")
    backup = back_up(cluster)
    good, bad, mdt = backup.read_bytes(), tmp_path / "bad", cluster.dir / "mdt0"
    assert "in use" in refusal("sheen", "restore", "--reformat", backup, mdt)
    cluster.down()

    with unchanged(cluster.dir):
        assert "--reformat" in refusal("sheen", "restore", backup, mdt)
        assert "an OST" in refusal("sheen", "restore", "--reformat", backup, cluster.dir / "ost0")
        assert "inside" in refusal("sheen", "restore", "--reformat", backup, tmp_path)
        versions = [good[:size] for size in (0, 8, 20, len(good) // 2, len(good) - 1)]
        for at in [0, 8, 12, len(good) - 1] + rng.sample(range(len(good)), 20):
            versions.append(good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1:])
        for version in versions + [good + b"\0"]:
            bad.write_bytes(version)
            assert str(bad) in refusal("sheen", "restore", "--reformat", bad, mdt)
        refusal("sheen", "restore", "--check", bad)
        refusal("sheen", "restore", bad, cluster.dir / "new")

    (tmp_path / "kept").mkdir()
    kept = shutil.copy(backup, tmp_path / "kept")
    with unchanged(tmp_path / "kept"), silent_nid() as nid:
        refusal("sheen", "backup", f"--mgsnode={nid}", f"--key={cluster.key}", kept)
    assert "regular file" in refusal("sheen", "backup", cluster.mnt, tmp_path / "kept")

    sheen("restore", "--reformat", backup, mdt)
    cluster.up()
    assert_holds(cluster.mnt / "file", b"data")


def test_a_backup_never_replaces_another_kind_of_file(shared_cluster):
    key = shared_cluster.key.read_bytes()
    assert "is not a backup" in refusal("sheen", "backup", shared_cluster.mnt, shared_cluster.key)
    assert shared_cluster.key.read_bytes() == key


def test_a_saved_orphan_gives_errors_for_its_stripe_on_a_lost_ost(cluster, rng):
    backup = back_up(cluster)
    sheen("setstripe", "-o", "0,1", cluster.mnt / "new")
    data = write_random(cluster.mnt / "new", 2 * MIB, rng)
    restore(cluster, backup)
    cluster.stop("oss0")
    run("mkfs.sheen", "--ost", "--fsname=sheen", "--index=0", f"--mgsnode={mds_nid(cluster.dir)}",
        f"--key={cluster.key}", "--reformat", "--replace", cluster.dir / "ost0")
    cluster.start("oss0")
    wait_for(lambda: status(cluster)["healthy"], "every OST")
    run("sheen", "fsck", "--repair", cluster.mnt, check=False)

    [saved] = (cluster.mnt2 / "lost+found").iterdir()
    with opened(saved, os.O_RDONLY | os.O_DIRECT) as fd:
        assert os.pread(fd, KIB, MIB) == data[MIB:MIB + KIB]
        with fails_with(EIO):
            os.pread(fd, KIB, 0)


def test_snapshots_come_back_and_no_volume_gets_a_forgotten_ones_number(cluster, rng):
    volume = make_volume(cluster.mnt / "volume")
    files = {name: write_random(volume / name, 100 * KIB, rng) for name in ("open", "changed")}
    past = snapshot(volume, "past")
    write_synced(volume / "changed", b"new")
    with opened(volume / "open", os.O_RDONLY):
        (volume / "open").unlink()
        backup = back_up(cluster)
    later = write_random(make_volume(cluster.mnt / "later") / "file", 100 * KIB, rng)
    restore(cluster, backup)
    for name, data in files.items():
        assert_holds(past / name, data)
    assert "fsck --repair" in refusal("sheen", "volume", "create", cluster.mnt / "next")
    assert list(fsck(cluster, "--repair").values()) == [{"orphan-object"}]
    assert_holds(next((cluster.mnt / "lost+found").iterdir()), later)
    assert report("volume", "create", cluster.mnt / "next")["number"] == 3
