"""Volumes and their keys. tests/unit/test_client_tenants.c has tenants who forge requests."""

import errno
import fcntl
import os
import shutil

import pytest

from key_support import add_key, mounted
from protection import assert_sound, assert_stored, components
from quotas import assert_all_adds_up
from support import (AS_NOBODY, KIB, MIB, assert_holds, fails_with, refusal, run, sheen, wait_for,
                     write_random, write_synced)
from tools_support import report
from volume_support import make_volume, snapshot, stored

tcp_only = pytest.mark.tcp_only


def volumes_of(mount):
    return {each["path"]: each for each in report("volume", "list", mount)["volumes"]}


def test_a_volume_is_a_directory_with_a_default_of_its_own(cluster, rng):
    sheen("pool", "new", cluster.mnt, "flash", "2-3")
    sheen("setstripe", "-c", 3, cluster.mnt)
    (cluster.mnt / "teams").mkdir()
    assert not (cluster.mnt2 / "teams/a").exists()
    mirrored = make_volume(cluster.mnt / "teams/a", "-N2", "-p", "flash")
    plain = make_volume(cluster.mnt2 / "teams/b")
    sheen("setstripe", "-c", 1, cluster.mnt)
    assert not stored(cluster) and sorted(os.listdir(cluster.mnt2 / "teams")) == ["a", "b"]

    (mirrored / "own").mkdir()
    data = write_random(mirrored / "own/file", MIB, rng)
    assert sorted(components(mirrored / "own/file")[0]["osts"]) == [2, 3]
    (plain / "file").write_text("x")
    assert len(components(plain / "file")[0]["osts"]) == 3
    sheen("setstripe", "-c", 2, mirrored)
    (mirrored / "own/later").write_text("x")
    assert sheen("getstripe", "-c", mirrored / "own/later").strip() == "2"

    (cluster.mnt / "teams").rename(cluster.mnt / "groups")
    (cluster.mnt / "groups/a").rename(cluster.mnt / "a")
    cluster.restart("mds")
    assert list(volumes_of(cluster.mnt)) == ["/", "/a", "/groups/b"]
    assert_stored(cluster, {cluster.mnt / "a/own/file": data})
    assert_sound(cluster)


def test_a_size_binds_root_and_is_what_df_shows(cluster, tmp_path):
    volume = make_volume(cluster.mnt / "volume", "--size", "4M", "-N2")
    (cluster.mnt / "outside").write_bytes(bytes(5 * MIB))
    with mounted(cluster, add_key(cluster, tmp_path / "key", "--volume", volume)) as point:
        with fails_with(errno.EDQUOT):
            (point / "file").write_bytes(bytes(5 * MIB))
        assert report("du", point)[0]["bytes"] == (volume / "file").stat().st_size == 4 * MIB
        past = snapshot(volume, "full")
        for path in (point, volume, past):
            assert shutil.disk_usage(path) == (4 * MIB, 4 * MIB, 0)
        for path in (past, past.parent):
            assert "snapshot" in refusal("sheen", "du", path)

        (point / "file").unlink()
        sheen("volume", "set", volume, "--size", "6M", "--share", 300)
        write_synced(point / "other", bytes(6 * MIB))
        sheen("snapshot", "restore", volume, "full")
        assert_all_adds_up(volume)
        assert report("du", cluster.mnt)[0]["bytes"] == 9 * MIB
        with fails_with(errno.EDQUOT):
            (point / "other").write_bytes(bytes(3 * MIB))
    cluster.restart("mds")
    assert volumes_of(cluster.mnt)["/volume"]["size"] == 6 * MIB
    assert report("rules", "show", cluster.mnt)["shares"] == [{"volume": 1, "weight": 300}]
    assert_sound(cluster)


def test_names_do_not_cross_volumes(cluster):
    one, other = (make_volume(cluster.mnt / name) for name in ("one", "other"))
    for volume in (one, other):
        (volume / "own").mkdir()
    (one / "own/file").write_text("moved")
    for target in (other / "own/file", other / "file", cluster.mnt / "file"):
        for change in (os.rename, os.link):
            with fails_with(errno.EXDEV):
                change(one / "own/file", target)
    with fails_with(errno.EXDEV):
        one.rename(other / "inner")
    run("mv", one / "own", other / "moved")
    assert (other / "moved/file").read_text() == "moved"
    (cluster.mnt / "dir").mkdir()
    for attempt in (one.rmdir, lambda: (cluster.mnt / "dir").rename(one)):
        with fails_with(errno.EBUSY):
            attempt()


def test_a_tenants_key_mounts_its_volume_and_nothing_else(cluster, tmp_path, rng):
    ours, theirs = (make_volume(cluster.mnt / name, "--ec", "2+1") for name in ("ours", "theirs"))
    (theirs / "secret").write_text("theirs")
    key = add_key(cluster, tmp_path / "ours.key", "--volume", ours)
    assert "volume=1" in sheen("key", "list", cluster.mnt)
    with mounted(cluster, key) as point:
        (point / "sub").mkdir()
        data = write_random(point / "sub/file", 3 * MIB, rng)
        snapshot(ours, "past")
        (point / "sub/file").write_text("new")
        sheen("migrate", "-c", 2, point / "sub/file")
        assert os.listdir(point) == ["sub"]
        assert_holds(point / ".snap/past/sub/file", data)
        assert (point / "sub/file").read_text() == (ours / "sub/file").read_text() == "new"
        assert sheen("find", point, "--type", "f").split() == [f"{point}/sub/file"]
        assert report("find", point / ".snap/past", "--maxdepth", 0)[0]["inode"] == (
            point / ".snap/past").stat().st_ino
        assert sheen("find", point / ".snap/past", "--size", "+1M").split() == [
            f"{point}/.snap/past/sub/file"]
        assert "filesystem_summary" in sheen("df", point)
        for command in (["snapshot", "create", point, "mine"], ["volume", "list", point]):
            assert "admin" in refusal("sheen", *command)
    for subdir in ("/theirs", "/../theirs"):
        refusal("mount.sheen", cluster.source() + subdir, tmp_path / "ours.mnt", "-o", f"key={key}")
    with mounted(cluster, add_key(cluster, tmp_path / "sub.key", "--volume", ours), "/sub") as sub:
        assert os.listdir(sub) == ["file"]


@tcp_only
def test_a_tenant_that_has_read_a_deleted_snapshot_comes_back_after_a_restart(cluster, tmp_path):
    volume = make_volume(cluster.mnt / "volume")
    (volume / "file").write_text("old")
    snapshot(volume, "past")
    with mounted(cluster, add_key(cluster, tmp_path / "key", "--volume", volume)) as point:
        with (point / ".snap/past/file").open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            sheen("snapshot", "delete", volume, "past")
            wait_for(lambda: not report("snapshot", "list", volume)["being_freed"], "it to go")
            cluster.restart("mds")
            (point / "file").write_text("new")
    assert (volume / "file").read_text() == "new"


@tcp_only
def test_a_volume_is_deleted_only_when_nothing_is_left(cluster, tmp_path, rng):
    volume = make_volume(cluster.mnt / "volume")
    key = add_key(cluster, tmp_path / "tenant.key", "--volume", volume)
    write_random(volume / "file", 64 * KIB, rng)
    snapshot(volume, "past")
    (volume / "file").unlink()
    assert "has snapshots" in refusal("sheen", "volume", "delete", volume)
    (cluster.mnt2 / "volume/dir").mkdir()
    sheen("snapshot", "delete", volume, "past")
    assert "not empty" in refusal("sheen", "volume", "delete", volume)
    shutil.rmtree(volume / "dir")
    sheen("volume", "delete", volume)
    assert os.listdir(cluster.mnt2) == [] and list(volumes_of(cluster.mnt)) == ["/"]
    wait_for(lambda: not stored(cluster), "its room to come back")

    assert report("volume", "create", volume)["number"] == 2
    (tmp_path / "point").mkdir()
    assert "was deleted" in refusal("mount.sheen", cluster.source(), tmp_path / "point", "-o",
                                    f"key={key}")
    assert_sound(cluster)


@tcp_only
def test_mistakes_are_refused_and_names_stay_text(cluster, tmp_path):
    mnt = cluster.mnt
    volume = make_volume(mnt / "a\x1b[2J\nb")
    assert "\x1b" not in sheen("volume", "list", mnt)
    (mnt / "dir").mkdir()
    for words, *arguments in [
        ("exists", mnt / "dir"), ("exists", mnt / ".snap"), ("in another", volume / "inner"),
        ("snapshot", mnt / ".snap/inner"), ("No such file", mnt / "none/new"),
        ("pool", mnt / "new", "-p", "none-such"), ("domains", mnt / "new", "--ec", "8+2"),
        ("not on a Sheen", tmp_path / "new"), ("name", mnt / ("n" * 256)),
    ]:
        assert words in refusal("sheen", "volume", "create", *arguments)
    assert "--size" in refusal("sheen", "volume", "create", mnt / "new", "--size", "x", status=2)
    assert "admin" in refusal("sheen", "volume", "create", mnt / "new", **AS_NOBODY)
    assert "not a volume" in refusal("sheen", "volume", "delete", mnt / "dir")
    assert "cannot be deleted" in refusal("sheen", "volume", "delete", mnt)
    for words, where in (("not a volume", mnt / "dir"), ("whole file system", mnt)):
        assert words in refusal("sheen", "key", "add", mnt, tmp_path / "key", "--volume", where)
    assert len(volumes_of(mnt)) == 2 and not (tmp_path / "key").exists()
