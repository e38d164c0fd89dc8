"""sheen du, and the totals and accounts behind it."""

import os
import shutil
import signal

import pytest

from model.sequential import Checker
from quotas import accounts, assert_all_adds_up, du, quota, walk
from stores import field, mdt_key, records
from support import KIB, MIB, opened, refusal, run, sheen, wait_for, write_synced
from tools_support import report
from users import OWNER

pytestmark = pytest.mark.tcp_only

TOTALS_BYTES, TOTALS_PARENT = 2, 6


def figures(path):
    return tuple(du(path)[path].values())


def make_tree(top):
    for name in "a/b/c", "d":
        (top / name).mkdir(parents=True)
        (top / name / "file").write_bytes(bytes(5000))
    os.chown(top / "d/file", OWNER, OWNER)
    sheen("project", "-p", 7, "-r", top / "a")


def test_it_is_right_as_soon_as_another_client_has_changed_anything(dirs):
    here, there = dirs
    (here / "a/b").mkdir(parents=True)
    (here / "c").mkdir()
    assert figures(there) == (0, 0, 0, 4)
    with opened(here / "a/b/file", os.O_WRONLY | os.O_CREAT) as fd:
        for turn in range(1, 4):
            os.write(fd, bytes(8 * KIB))
            assert figures(there) == (turn * 8 * KIB, turn * 8 * KIB, 1, 4)
        os.ftruncate(fd, MIB)
        assert figures(there / "a") == (24 * KIB, MIB, 1, 2)
    os.rename(here / "a/b/file", here / "c/file")
    assert figures(there) == (24 * KIB, MIB, 1, 4) and figures(there / "a") == (0, 0, 0, 2)

    # Each ends up under what was below it.
    os.rename(here / "c", here / "a/b/c")
    os.rename(here / "a/b", here / "b")
    os.rename(here / "a", here / "b/c/a")
    assert figures(there / "b") == (24 * KIB, MIB, 1, 3)
    assert figures(there / "b/c/a") == (0, 0, 0, 1)

    os.link(here / "b/c/file", here / "b/c/a/link")
    assert figures(there) == figures(there / "b/c/a")[:3] + (4,) == (24 * KIB, MIB, 1, 4)
    assert sheen("du", there, there / "b/c/file") == f"24\t{there}\n24\t{there}/b/c/file\n"
    assert [sheen("du", flag, there).split()[0] for flag in ("-b", "--inodes")] == [f"{MIB}", "5"]
    shutil.rmtree(here / "b")
    assert figures(there) == (0, 0, 0, 1)


def test_bad_paths_are_named_and_the_others_are_shown(dirs):
    (dirs[0] / "private").mkdir(0o711)
    assert "Permission denied" in refusal("sheen", "du", dirs[0] / "private", user=OWNER)
    assert "not on a Sheen mount" in refusal("sheen", "du", "/")
    result = run("sheen", "du", dirs[0] / "absent", dirs[0], check=False)
    assert (result.returncode, result.stdout) == (1, f"0\t{dirs[0]}\n")
    assert "absent: No such file" in result.stderr


def test_random_calls_and_a_crash_leave_all_adding_up(make_cluster, tmp_path, seed):
    cluster = make_cluster(osts=2, settings={"mds.cached_inodes": 64})
    deep = cluster.mnt.joinpath(*"d" * 100)
    deep.mkdir(parents=True)
    write_synced(deep / "file", b"x")
    # More users than one page of a list holds.
    for number in range(1, 300):
        os.mkfifo(deep / f"{number}")
        os.chown(deep / f"{number}", number, 0)
    (cluster.mnt / "model").mkdir()
    Checker([mount / "model" for mount in cluster.mounts], tmp_path, largest=MIB).run(seed, 300)
    os.rename(deep.parents[50], cluster.mnt / "half")
    cluster.kill("mds")
    cluster.start("mds")
    assert_all_adds_up(cluster.mnt2)
    assert report("fsck", cluster.mnt)["clean"]

    # It neither waits long for a silent client nor evicts it.
    (cluster.mnt / "late").write_bytes(b"x")
    os.kill(cluster.running["client1"], signal.SIGSTOP)
    try:
        assert not report("du", cluster.mnt2)[0]["current"]
    finally:
        os.kill(cluster.running["client1"], signal.SIGCONT)
    wait_for(lambda: report("du", cluster.mnt2)[0]["current"], "the client to answer")
    assert "evicting" not in cluster.log("mds")


def test_fsck_mends_accounts_and_totals_and_an_old_store_is_counted(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    mnt, store = cluster.mnt, cluster.dir / "mdt0" / "store"
    make_tree(mnt)
    right = walk(mnt)
    assert du(*right[0]) == right[0]
    a, b, c, d = (path.stat().st_ino for path in (mnt / "a", mnt / "a/b", mnt / "a/b/c", mnt / "d"))
    cluster.down()
    with records(store) as mdt:
        del mdt[mdt_key(0, "Q") + (1 << 32 | OWNER).to_bytes(8, "big")]
        mdt[mdt_key(c, "u")] += field(TOTALS_BYTES, 1)
        mdt[mdt_key(a, "u")] += field(TOTALS_PARENT, b)
        mdt[mdt_key(d, "u")] = b"\xff"
    cluster.up()
    assert "fsck --repair" in refusal("sheen", "du", mnt / "d")
    # This change goes up into a ring.
    write_synced(mnt / "a/b/c/new", b"x")
    assert "fsck --repair" in refusal("sheen", "du", mnt)

    found = report("fsck", mnt, check=False)["findings"]
    assert {each["kind"] for each in found} == {"account"}
    assert {each["path"].removeprefix(str(mnt)).strip("/") for each in found} == {
        "", "a", "a/b", "a/b/c", "d"}
    assert any(f"user {OWNER} is off by -8192 bytes" in each["detail"] for each in found)
    assert all(each["repaired"] for each in report("fsck", mnt, "--repair")["findings"])
    assert report("fsck", mnt)["findings"] == []
    assert_all_adds_up(mnt)

    cluster.down()
    with records(store) as mdt:
        for key in [key for key in mdt if key[8:9] in (b"Q", b"U", b"u")]:
            del mdt[key]
    cluster.up()
    assert_all_adds_up(mnt)


def test_a_backup_keeps_limits_and_totals_but_no_unlinked_file(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.client_timeout": "1s"})
    mnt, backup = cluster.mnt, cluster.dir.with_name("backup")
    make_tree(mnt)
    sheen("setquota", "-p", 7, "-B", "1M", mnt)
    before = accounts(mnt)
    with opened(mnt / "a/unlinked", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, bytes(64 * KIB))
        os.unlink(mnt / "a/unlinked")
        assert accounts(mnt) != before
        sheen("backup", mnt, backup)
    cluster.down()
    shutil.rmtree(cluster.dir / "mdt0")
    sheen("restore", backup, cluster.dir / "mdt0")
    cluster.up()
    assert quota("-p", 7, mnt)["bytes"]["hard"] == MIB
    assert_all_adds_up(mnt)
    assert accounts(mnt) == before
