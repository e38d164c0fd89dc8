"""Snapshots of volumes. test_model.py and test_chaos.py mix them with everything else."""

import errno
import mmap
import os
import shutil
import signal
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import about, counting, used_inodes
from protection import (assert_sound, assert_stored, await_protection, await_state, lose_target,
                        osts_of, overwrite, states_of, status)
from support import (AS_NOBODY, KIB, MIB, assert_holds, assert_same, fails_with, opened, refusal,
                     run, scaled, sheen, wait_for, write_random, write_synced)
from tools_support import report
from volume_support import all_of, listed, make_volume, snapshot, stored

tcp_only = pytest.mark.tcp_only
SIZE = scaled(4 * MIB, guest=512 * KIB)


@pytest.fixture
def volumes(shared_cluster, dirs):
    """One new volume, on two clients."""
    yield make_volume(dirs[0] / "volume"), dirs[1] / "volume"
    for name in listed(dirs[0] / "volume"):
        sheen("snapshot", "delete", dirs[0] / "volume", name)
    shutil.rmtree(dirs[0] / "volume", ignore_errors=True)
    sheen("volume", "delete", dirs[0] / "volume")


def fill(volume, rng):
    (volume / "dir/below").mkdir(parents=True)
    for name in ("written", "cut", "removed", "moved", "same", "dir/below/deep"):
        write_random(volume / name, 100 * KIB, rng)
    (volume / "empty").touch()
    os.symlink("same", volume / "link")
    os.link(volume / "same", volume / "dir/twin")
    os.setxattr(volume / "same", "user.note", b"before")


def change(volume, rng):
    overwrite(volume / "written", b"", 5000, rng.randbytes(9000))
    os.truncate(volume / "cut", 10)
    (volume / "removed").unlink()
    (volume / "moved").rename(volume / "dir/moved")
    (volume / "moved").write_text("another")
    (volume / "empty").write_text("no longer")
    shutil.rmtree(volume / "dir/below")
    (volume / "dir/twin").unlink()
    os.chown(volume / "same", 7, 8)
    os.setxattr(volume / "same", "user.note", b"after")
    (volume / "new").mkdir()
    (volume / "dir").rename(volume / "new/dir")


def test_a_snapshot_stays_as_the_volume_was(volumes, rng):
    here, there = volumes
    fill(here, rng)
    assert os.listdir(there / ".snap") == [] and not (there / ".snap/one").exists()
    before = all_of(here)
    snapshot(here, "one")
    assert all_of(there / ".snap/one") == before
    change(there, rng)
    after = all_of(here)
    snapshot(there, "two")
    shutil.rmtree(here / "new")
    for each in volumes:
        assert all_of(each / ".snap/one") == before != after == all_of(each / ".snap/two")
        assert sorted(os.listdir(each / ".snap")) == ["one", "two"]
        assert ".snap" not in os.listdir(each)
    assert (here / ".snap/one/same").samefile(here / ".snap/one/dir/twin")
    assert not (here / ".snap/one/same").samefile(here / "same")
    assert (here / ".snap/one/dir/../../two/empty").read_text() == "no longer"


def test_nothing_in_a_snapshot_can_be_changed(volumes):
    here = volumes[0]
    (here / "dir").mkdir()
    (here / "file").write_text("kept")
    past = snapshot(here, "past")
    file = past / "file"
    for attempt in (lambda: file.write_text("x"), lambda: os.truncate(file, 0), file.unlink,
                    lambda: file.chmod(0), lambda: os.utime(file), (past / "new").touch,
                    (past / "dir").rmdir, lambda: file.rename(past / "other"),
                    lambda: os.setxattr(file, "user.a", b""), past.rmdir,
                    (here / ".snap/mine").mkdir, lambda: (here / ".snap").chmod(0),
                    lambda: os.link(here / "file", past / "twin")):
        with fails_with(errno.EROFS):
            attempt()
    for attempt in (lambda: os.link(file, here / "twin"), lambda: file.rename(here / "out")):
        with fails_with(errno.EXDEV):
            attempt()
    for attempt in ((here / ".snap").rmdir, lambda: (here / ".snap").rename(here / "shelf"),
                    lambda: (here / "dir").rename(here / ".snap")):
        with fails_with(errno.EROFS):
            attempt()
    assert "Read-only" in refusal("sheen", "migrate", "-c", 2, file)
    with opened(file, os.O_RDONLY) as fd:
        os.fsync(fd)
    assert file.read_text() == "kept"


def test_a_snapshot_keeps_the_permissions_of_its_time(volumes):
    here = volumes[0]
    (here / "secret").write_text("mine")
    (here / "secret").chmod(0o600)
    past = snapshot(here, "past")
    (here / "secret").chmod(0o644)
    assert "denied" in run("cat", past / "secret", check=False, **AS_NOBODY).stderr
    assert "admin" in refusal("sheen", "snapshot", "delete", here, "past", **AS_NOBODY)


def test_what_is_only_in_clients_memory_is_in_the_snapshot(volumes, rng):
    here, there = volumes
    (here / "own").mkdir()
    data = rng.randbytes(8 * KIB)
    with opened(there / "open", os.O_RDWR | os.O_CREAT) as fd:
        os.write(fd, data)
        with mmap.mmap(fd, len(data)) as mapped:
            mapped[:4] = b"sync"
            mapped.flush()
            os.write(fd, data)
            for number in range(50):
                (here / f"own/{number}").write_text(str(number))
            past = snapshot(here, "past")
            (here / "own/0").write_text("later")
            os.pwrite(fd, b"later", 0)
            mapped[4096:4101] = b"later"
    assert_holds(past / "open", b"sync" + data[4:] + data)
    assert [(past / f"own/{n}").read_text() for n in range(50)] == list(map(str, range(50)))
    assert (there / "own/0").read_text() == "later"
    assert (here / "open").read_bytes()[4096:4101] == b"later"


def test_a_snapshot_is_one_moment_on_every_node(volumes):
    """The second node copies the first one's counter, having heard of it by other means."""
    stopping = threading.Event()

    def count():
        with opened(volumes[0] / "first", os.O_WRONLY | os.O_CREAT) as first, \
                opened(volumes[1] / "second", os.O_WRONLY | os.O_CREAT) as second:
            for number in range(1 << 30):
                for fd in (first, second):
                    os.pwrite(fd, b"%10d" % number, 0)
                started.set()
                if stopping.is_set():
                    return

    started = threading.Event()
    with ThreadPoolExecutor() as pool:
        counter = pool.submit(count)
        try:
            wait_for(started.is_set, "the counting to start")
            pasts = [snapshot(volumes[0], f"s{n}") for n in range(scaled(25, guest=4))]
        finally:
            stopping.set()
        counter.result()
    seen = [[int((past / name).read_text()) for name in ("first", "second")] for past in pasts]
    assert all(first - second in (0, 1) for first, second in seen), seen
    assert seen == sorted(seen) and seen[0] < seen[-1]


def test_a_large_directory_lists_whole_while_it_is_emptied(volumes):
    here, there = volumes
    names = {f"{number}" for number in range(scaled(3000, guest=200))}
    (here / "many").mkdir()
    for name in names:
        (here / "many" / name).touch()
    snapshot(here, "past")
    with ThreadPoolExecutor() as pool:
        removal = pool.submit(shutil.rmtree, here / "many")
        assert sorted(os.listdir(there / ".snap/past/many")) == sorted(names)
        removal.result()
    assert sorted(os.listdir(here / ".snap/past/many")) == sorted(names)


def test_a_restore_brings_all_back_and_keeps_what_it_replaces(volumes, rng):
    here, there = volumes
    fill(here, rng)
    before, number = all_of(there), (here / "removed").stat().st_ino
    snapshot(here, "good")
    change(here, rng)
    after = all_of(there)
    replaced = report("snapshot", "restore", here, "good")["replaced"]
    assert listed(here) == ["good", replaced]
    assert all_of(there) == all_of(here) == all_of(here / ".snap/good") == before
    assert all_of(there / ".snap" / replaced) == after
    assert (there / "removed").stat().st_ino == number

    change(there, rng)
    assert all_of(here / ".snap/good") == before
    assert "before-restore-" in sheen("snapshot", "restore", here, replaced)
    assert all_of(there) == after


def test_descriptors_follow_a_restore(volumes):
    here, there = volumes
    (here / "dir").mkdir()
    for name in ("changed", "removed", "dir/inner"):
        (here / name).write_text("old")
    snapshot(here, "good")
    (here / "new").write_text("new")
    with opened(there / "changed", os.O_RDWR) as changed, opened(there / "new", os.O_RDWR) as new, \
            opened(there / "removed", os.O_RDWR) as removed, opened(there / "dir", os.O_RDONLY):
        for fd in (changed, removed):
            os.pwrite(fd, b"newer", 0)
            assert os.pread(fd, 9, 0) == b"newer"
        (there / "removed").unlink()
        shutil.rmtree(there / "dir")
        sheen("snapshot", "restore", here, "good")
        assert os.pread(changed, 9, 0) == os.pread(removed, 9, 0) == b"old"
        assert os.pread(new, 9, 0) == b"new" and not os.fstat(new).st_nlink
        assert (there / "dir/inner").read_text() == "old"
        os.pwrite(removed, b"again", 0)
    assert (here / "removed").read_text() == (there / "removed").read_text() == "again"


def test_a_deleted_snapshot_is_gone_on_every_node(volumes):
    here, there = volumes
    (here / "file").write_text("old")
    snapshot(here, "past")
    with opened(there / ".snap/past/file", os.O_RDONLY) as fd:
        assert os.read(fd, 9) == b"old"
        sheen("snapshot", "delete", here, "past")
        assert not (there / ".snap/past").exists()
        with fails_with(errno.ESTALE):
            os.pread(fd, 9, 0)
    (here / "file").write_text("new")
    snapshot(here, "past")
    assert (there / ".snap/past/file").read_text() == "new"


def test_mistakes_are_refused_and_names_stay_text(volumes):
    here = volumes[0]
    (here / "dir").mkdir()
    odd = "a\x1b[2J\n$(b) \udcff"
    assert snapshot(here, odd).is_dir()
    assert "\x1b" not in sheen("snapshot", "list", here)
    assert "exists" in refusal("sheen", "snapshot", "create", here, odd)
    sheen("snapshot", "delete", here, odd)
    for name in ("", ".", "..", "a/b", "n" * 256):
        assert "a snapshot's name" in refusal("sheen", "snapshot", "create", here, name)
    for verb in ("delete", "restore"):
        assert "no snapshot 'none'" in refusal("sheen", "snapshot", verb, here, "none")
    for path in (here / "dir", snapshot(here, "n" * 255)):
        assert "not a volume" in refusal("sheen", "snapshot", "create", path, "x")
    assert "--keep" in refusal("sheen", "snapshot", "schedule", here, "--every", "1h", status=2)
    assert listed(here) == ["n" * 255]


@tcp_only
def test_a_schedule_keeps_so_many_and_outlasts_a_restart(cluster):
    volume = make_volume(cluster.mnt / "volume")
    snapshot(volume, "mine")
    sheen("snapshot", "schedule", volume, "--every", "1s", "--keep", 2)
    first = wait_for(lambda: listed(volume)[1:], "a scheduled snapshot")[0]
    cluster.restart("mds")
    wait_for(lambda: first not in listed(volume), "the first to be deleted")
    sheen("snapshot", "schedule", volume, "--off")
    names = listed(volume)
    assert names[0] == "mine" and [name[:5] for name in names[1:]] == ["auto-"] * 2
    assert sorted(os.listdir(cluster.mnt2 / "volume/.snap")) == sorted(names)
    assert report("snapshot", "list", volume)["schedule"] is None


@pytest.mark.parametrize("layout, width", [("-c 3 -S 64K", 1), ("-N2", 2),
                                           ("--ec 2+1 -S 64K", 1.5)])
def test_only_changes_take_room_and_all_comes_back(cluster, rng, layout, width):
    volume = make_volume(cluster.mnt / "volume", *layout.split())
    inodes = used_inodes(cluster.mnt)
    old = write_random(volume / "file", SIZE, rng)
    gone = write_random(volume / "gone", SIZE, rng)
    one = snapshot(volume, "one")
    assert stored(cluster) == about(2 * SIZE * width)
    (volume / "gone").unlink()
    new = overwrite(volume / "file", old, SIZE, rng.randbytes(SIZE // 4))
    two = snapshot(volume, "two")
    newest = overwrite(volume / "file", new, 0, rng.randbytes(4 * KIB))
    assert stored(cluster) == pytest.approx(2.25 * SIZE * width, abs=64 * KIB)
    assert_stored(cluster, {one / "file": old, one / "gone": gone, two / "file": new,
                            volume / "file": newest})
    assert_sound(cluster)

    sheen("snapshot", "delete", volume, "one")
    wait_for(lambda: stored(cluster) < 1.5 * SIZE * width, "the removed file's room to come back")
    assert_stored(cluster, {two / "file": new, volume / "file": newest})
    (volume / "file").unlink()
    sheen("snapshot", "delete", volume, "two")
    wait_for(lambda: not stored(cluster), "all room to come back")
    wait_for(lambda: used_inodes(cluster.mnt) == inodes, "all inodes to come back")
    assert_sound(cluster)


@tcp_only
def test_taking_one_calls_each_client_once_however_many_files_it_holds(cluster):
    volume = make_volume(cluster.mnt / "volume")
    (volume / "own").mkdir()
    for number in range(500):
        (volume / f"own/{number}").write_text("x")
    before = status(cluster)["counters"]["mds_recalls"]
    with counting(cluster.mnt2) as bystander:
        snapshot(volume, "past")
    assert status(cluster)["counters"]["mds_recalls"] - before == 1
    assert not bystander["client_mds_calls"]


@tcp_only
@pytest.mark.parametrize("layout", ["-N2 -c 2 -S 64K", "--ec 2+1 -S 64K"])
def test_what_only_a_snapshot_has_is_rebuilt_under_its_reader(make_cluster, rng, layout):
    cluster = make_cluster(osts=5)
    volume = make_volume(cluster.mnt / "volume", *layout.split())
    files = {name: write_random(volume / name, SIZE, rng) for name in ("gone", "changed", "same")}
    past = snapshot(volume, "past")
    (volume / "gone").unlink()
    new = overwrite(volume / "changed", files["changed"], 70 * KIB, rng.randbytes(MIB))
    with opened(cluster.mnt2 / "volume/.snap/past/gone", os.O_RDONLY | os.O_DIRECT) as fd:
        assert os.pread(fd, 4 * KIB, 0) == files["gone"][:4 * KIB]
        for index in osts_of(past / "gone")[:2]:
            lose_target(cluster, index)
        assert_same(os.pread(fd, MIB, SIZE - MIB), files["gone"][-MIB:])
    assert_stored(cluster, {past / name: data for name, data in files.items()}
                  | {volume / "changed": new})
    assert states_of(past / "gone") == {"current"}
    assert_sound(cluster)


@tcp_only
def test_a_drain_and_a_migration_move_what_snapshots_read(cluster, rng):
    volume = make_volume(cluster.mnt / "volume", "-c", 1, "-i", 0)
    files = {name: write_random(volume / name, SIZE, rng) for name in ("gone", "same")}
    snapshot(volume, "past")
    (volume / "gone").unlink()
    past = cluster.mnt2 / "volume/.snap/past"
    with opened(past / "gone", os.O_RDONLY | os.O_DIRECT) as gone, \
            opened(past / "same", os.O_RDONLY | os.O_DIRECT) as same:
        assert os.pread(gone, 1, 0) and os.pread(same, 1, 0)
        sheen("migrate", "-N2", "-i", 1, volume / "same")
        sheen("ost", "drain", cluster.mnt, 0, "--wait")
        wait_for(lambda: not cluster.used()[0], "the OST to be empty")
        assert_same(os.pread(gone, MIB, SIZE - MIB), files["gone"][-MIB:])
        assert_same(os.pread(same, MIB, SIZE - MIB), files["same"][-MIB:])
    assert stored(cluster) == about(3 * SIZE)


@tcp_only
def test_a_mirrored_file_is_written_after_a_snapshot_while_a_copy_is_away(cluster, rng):
    volume = make_volume(cluster.mnt / "volume", "-N2")
    old = write_random(volume / "file", SIZE, rng)
    past = snapshot(volume, "past")
    away, other = osts_of(volume / "file")
    cluster.stop(f"oss{away}")
    new = overwrite(volume / "file", old, 0, b"new")
    cluster.start(f"oss{away}")
    await_state(cluster, away, "up")
    await_protection(cluster)
    lose_target(cluster, other)
    assert_stored(cluster, {past / "file": old, volume / "file": new})
    assert_sound(cluster)


@tcp_only
def test_checks_name_a_snapshots_lost_file_by_its_path(cluster, rng):
    volume = make_volume(cluster.mnt / "volume", "-c", 1, "-i", 3)
    write_random(volume / "gone", 64 * KIB, rng)
    past = snapshot(volume, "past")
    (volume / "gone").unlink()
    wait_for(lambda: not status(cluster)["jobs"], "the removal to end")
    cluster.restart("client1")
    cluster.kill("oss3")
    run("sheen", "ost", "fail", cluster.mnt, 3, "--wait", check=False)
    with fails_with(errno.EIO):
        (past / "gone").read_bytes()
    for check in (["fsck"], ["scrub", "--wait"]):
        assert "/volume/.snap/past/gone" in run("sheen", *check, cluster.mnt, check=False).stdout


@tcp_only
def test_a_restore_that_the_mds_dies_in_is_finished_before_anybody_looks(cluster, rng):
    volume = make_volume(cluster.mnt / "volume")
    fill(volume, rng)
    before = all_of(volume)
    snapshot(volume, "good")
    change(volume, rng)
    after = all_of(volume)
    cluster.restart("mds", faults="mds_while_restoring=delay:1h")
    with ThreadPoolExecutor() as pool:
        restore = pool.submit(refusal, "sheen", "snapshot", "restore", volume, "good")
        wait_for(lambda: "mds_while_restoring acts" in cluster.log("mds"), "the restore to begin")
        assert report("volume", "list", cluster.mnt)["volumes"][1]["restoring"]
        (cluster.mnt / "outside").write_text("is served meanwhile")
        seen = pool.submit(all_of, cluster.mnt2 / "volume")
        cluster.kill("mds")
        assert "may still be done" in restore.result()
        cluster.start("mds")
        assert seen.result() == before
    assert all_of(volume) == before and all_of(volume / ".snap" / listed(volume)[1]) == after
    assert_sound(cluster)


@tcp_only
def test_a_dead_writer_delays_a_snapshot_by_one_timeout(make_cluster, rng):
    cluster = make_cluster(settings={"mds.client_timeout": "1s"})
    volume = make_volume(cluster.mnt / "volume", "-N2")
    write_synced(cluster.mnt2 / "volume/file", b"synced")
    os.kill(cluster.running["client2"], signal.SIGSTOP)
    past = snapshot(volume, "past")
    os.kill(cluster.running["client2"], signal.SIGCONT)
    assert "evicting" in cluster.log("mds")
    write_synced(volume / "file", b"later")
    assert (past / "file").read_text() == "synced"


@tcp_only
def test_the_root_has_snapshots_too_which_leave_other_volumes_out(cluster):
    (cluster.mnt / "file").write_text("old")
    snapshot(cluster.mnt, "alone")
    (cluster.mnt / "file").write_text("new")
    make_volume(cluster.mnt / "volume")
    assert os.listdir(snapshot(cluster.mnt, "with")) == ["file"]
    assert "other volumes" in refusal("sheen", "snapshot", "restore", cluster.mnt, "alone")
    sheen("volume", "delete", cluster.mnt / "volume")
    assert "other volumes" in refusal("sheen", "snapshot", "restore", cluster.mnt, "with")
    cluster.administer("snapshot restore", "/", "alone")
    assert (cluster.mnt2 / "file").read_text() == "old"
    assert stat.S_ISDIR((cluster.mnt2 / ".snap").stat().st_mode)
    assert_sound(cluster)
