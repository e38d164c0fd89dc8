"""What an earlier commit stored opens whole, and its daemons work with today's."""

import contextlib
import errno
import fcntl
import os
import shutil
import threading
from pathlib import Path

import pytest

from cluster import counting
from key_support import add_key, mounted
from model.sequential import Checker
from policies import await_scan, pools_of, set_policy
from protection import (CODED, MIRRORED, assert_sound, await_protection, await_state, components,
                        lose_target, make, overwrite, states_of, status)
from quotas import assert_all_adds_up
from ring_support import ring_pread
from support import (BIN, KIB, MIB, ROOT, assert_holds, assert_same, fails_with, opened, refusal,
                     run, sheen, together, wait_for, write_random, write_synced)
from tools_support import report
from users import OWNER, TEAM, acl, make_file
from volume_support import all_of, make_volume, snapshot

# Each release is added here, and none is ever taken out.
PINNED = ["e471a50c3c3fe3d1669c282bccafa93c3103a2f4"]

pytestmark = [pytest.mark.soak, pytest.mark.tcp_only]

POLICY = """spill:
  flash: disk
rules:
  - name: drain
    when: {path: /checkpoints, unchanged_for: 1s}
    move: {pool: disk, ec: 2+1}
"""
SETTINGS = {"mds.client_timeout": "5s", "mds.fold_delay": "1h"}


@pytest.fixture(params=PINNED, ids=lambda commit: commit[:7])
def earlier(request):
    return Path(run(ROOT / "scripts/earlier-build", request.param).stdout.strip()) / "bin"


@contextlib.contextmanager
def using(programs):
    """The commands of the body, and the daemons that they start, are those in that directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(programs), prepend=":")
        yield


def versions(cluster):
    return {name: Path(os.readlink(f"/proc/{pid}/exe")).parent
            for name, pid in cluster.running.items() if name != "db"}


def store_files(top, rng):
    """Returns those that are protected."""
    (top / "dir/sub").mkdir(parents=True)
    sheen("setstripe", "-c", 2, "-S", "64K", top / "dir")
    write_random(top / "dir/striped", MIB + 5, rng)
    write_random(top / "tiny", 10, rng)
    write_random(top / "grown", 20 * MIB, rng)
    write_random(top / os.fsdecode(b"odd \xff\n<name>"), 5000, rng)
    make_file(top / "dir/sub/owned", 0o2750, OWNER, TEAM)
    os.setxattr(top / "dir/sub/owned", "system.posix_acl_access", acl("u::6 u:7:4 g::0 m::4 o::0"))
    os.setxattr(top / "dir/sub", "system.posix_acl_default", acl("u::7 u:7:5 g::5 m::5 o::0"))
    os.setxattr(top / "tiny", "user.big", rng.randbytes(60 * KIB))
    os.link(top / "dir/striped", top / "again")
    (top / "link").symlink_to("dir")
    os.mkfifo(top / "fifo")
    write_random(top / "sparse", 900 * KIB, rng)
    os.truncate(top / "sparse", 500 * KIB)
    os.truncate(top / "sparse", 3 * MIB)
    run("fallocate", "-p", "-o", 128 * KIB, "-l", 70 * KIB, top / "sparse")
    protected = [make(top / f"safe{n}", layout) for n, layout in enumerate(MIRRORED + CODED)]
    for path in protected:
        # In a coded file the second write lies in the overlay.
        overwrite(path, write_random(path, 2 * MIB + 7, rng), 900 * KIB, rng.randbytes(5000))
    shutil.copy(top / "grown", top / "migrated")
    sheen("migrate", "--ec", "3+1", top / "migrated")
    return protected


def store_everything(cluster, rng):
    top = cluster.mnt
    sheen("pool", "new", top, "flash", "0-1")
    sheen("pool", "new", top, "disk", "2-6")
    write_random(make(top / "rebuilt", "-N2 -i 5"), MIB, rng)
    lose_target(cluster, 5)
    protected = store_files(top, rng)
    sheen("ost", "drain", top, 6, "--wait")

    sheen("project", "-p", 7, "-s", "-r", top / "dir")
    sheen("setquota", "-p", 7, "-b", "8M", "-B", "10M", "-I", 1000, top)
    sheen("setquota", "-U", "-B", "1G", top)
    sheen("setquota", "-g", TEAM, "-i", 50, top)
    sheen("setquota", "-t", "-p", "-b", "3d", top)

    team = make_volume(top / "team", "--size", "500M", "--share", 200)
    store_files(team, rng)
    snapshot(team, "first")
    overwrite(team / "dir/striped", b"", 100 * KIB, b"changed")
    (team / "grown").unlink()
    snapshot(team, "second")
    sheen("snapshot", "restore", team, "first")
    sheen("snapshot", "schedule", team, "--every", "24h", "--keep", 5)

    rules = cluster.dir.with_name("rules.yaml")
    rules.write_text("rules:\n  - job: 4711\n    weight: 400\n  - user: 1001\n    bandwidth: 5M\n")
    sheen("rules", "set", top, rules)
    (top / "checkpoints").mkdir()
    sheen("setstripe", "-p", "flash", top / "checkpoints")
    set_policy(cluster, POLICY)
    await_scan(cluster)

    add_key(cluster, cluster.dir.with_name("team.key"), "--volume", team, "--name", "team")
    sheen("key", "revoke", top, add_key(cluster, cluster.dir.with_name("revoked.key")))
    # A file whose writer is evicted counts as changed, and so would not come from the cache.
    cluster.restart("client1")
    sheen("prefetch", top / "grown")
    return protected


def describe(cluster, top):
    """All that is kept, as the commands on PATH report it."""
    trees = [top, *(top / "team/.snap").iterdir()]
    keys = report("key", "list", top)["keys"]
    return {
        "trees": {tree.name: all_of(tree) for tree in trees[1:]} | {"": all_of(top)},
        "inodes": {path: path.lstat().st_ino for path in top.rglob("*")},
        "layouts": sorted(report("getstripe", "-r", top), key=lambda each: each["path"]),
        "projects": sorted(sheen("project", "-r", top / "dir").splitlines()),
        "quotas": [report("quota", *flags.split(), top)
                   for flags in ("-p 7", f"-g {TEAM}", "-U", "-t -p")],
        "du": report("du", top, top / "dir", top / "team"),
        "pools": [
            (pool["name"], pool["osts"]) for pool in report("pool", "list", top)["pools"]],
        "volumes": report("volume", "list", top),
        "snapshots": report("snapshot", "list", top / "team"),
        "rules": sheen("rules", "show", top),
        "policy": sheen("policy", "show", top),
        "keys": [(key["id"], key["role"], key["name"], key["revoked"]) for key in keys],
        "osts": [(ost["index"], ost["id"], ost["state"]) for ost in status(cluster)["osts"]],
    }


def assert_within(old, new, where="everything"):
    """A report may gain fields."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_within(value, new[key], f"{where}: {key}")
    elif isinstance(old, list):
        assert len(old) == len(new), where
        for number, value in enumerate(old):
            assert_within(value, new[number], f"{where}: {number}")
    else:
        assert old == new, where


def assert_unchanged(cluster, before):
    after = describe(cluster, cluster.mnt)
    assert after["trees"] == before["trees"]
    assert_within(before, after)
    # The first client has a disk cache.
    assert all_of(cluster.mnt2) == before["trees"][""]


def test_a_commit_that_the_checkout_lacks_is_an_error(tmp_path):
    assert "lacks commit" in refusal(ROOT / "scripts/earlier-build", 40 * "0",
                                     env=os.environ | {"XDG_CACHE_HOME": str(tmp_path)})


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("store", ["rocksdb", "postgresql"])
def test_all_that_was_stored_opens_whole_and_goes_on_working(
        make_cluster, earlier, store, ending, rng):
    with using(earlier):
        cluster = make_cluster(osts=7, store=store, cache="64M", settings=SETTINGS)
        top = cluster.mnt
        protected = store_everything(cluster, rng)
        await_protection(cluster)
        assert set(versions(cluster).values()) == {earlier}
        before, events = describe(cluster, top), sheen("audit", "--json", top).splitlines()
        backup = cluster.dir.with_name("backup")
        sheen("backup", top, backup)
        for name in [*cluster.clients, *cluster.osses, "mds"]:
            getattr(cluster, ending)(name)

    for name in ["mds", *cluster.osses, *cluster.clients]:
        cluster.start(name)
    assert set(versions(cluster).values()) == {BIN}
    with counting(top) as risen:
        (top / "grown").read_bytes()
    assert risen["client_disk_hit_bytes"] >= 20 * MIB
    assert_unchanged(cluster, before)
    assert sheen("audit", "--json", top).splitlines()[:len(events)] == events
    assert_all_adds_up(top / "team")
    assert_sound(cluster)
    assert report("scrub", top, "--wait")["findings"] == []

    if store == "rocksdb":
        cluster.stop("mds")
        sheen("restore", "--reformat", backup, cluster.dir / "mdt0")
        cluster.start("mds")
        wait_for(lambda: report("status", *cluster.admin_flags(), check=False)["healthy"],
                 "earlier leases to lapse")
        assert_unchanged(cluster, before)

    with mounted(cluster, cluster.dir.with_name("team.key")) as tenant:
        assert all_of(tenant) == all_of(top / "team")
    assert "revoked" in refusal("sheen", "ping", "--key", cluster.dir.with_name("revoked.key"),
                                status(cluster)["mdt"]["nids"])
    with fails_with(errno.EDQUOT):
        write_synced(top / "dir/too-much", bytes(12 * MIB))
    write_random(top / "checkpoints/step1", MIB, rng)
    wait_for(lambda: pools_of(top / "checkpoints/step1") == ["disk"], "the policy to move it")
    sheen("snapshot", "restore", top / "team", "second")
    assert not (top / "team/grown").exists()

    contents = {path: path.read_bytes() for path in protected}
    lose_target(cluster, 0)
    cluster.restart("client2")
    for path, data in contents.items():
        assert_holds(cluster.mnt2 / path.name, data)


def test_work_that_was_left_undone_is_finished(make_cluster, earlier, rng):
    with using(earlier):
        cluster = make_cluster(osts=3, settings=SETTINGS)
        top = cluster.mnt
        data = write_random(make(top / "mirrored", "-N3"), MIB, rng)
        write_random(make(top / "removed", "-c 3 -S 64K"), 30 * MIB, rng)
        cluster.kill("oss1")
        await_state(cluster, 1, "down")
        data = overwrite(top / "mirrored", data, 5000, rng.randbytes(100 * KIB))
        (top / "removed").unlink()
        wait_for(lambda: status(cluster)["jobs"], "a deletion to wait for its OST")
        assert states_of(top / "mirrored") != {"current"}
        for name in [*cluster.clients, "oss0", "oss2", "mds"]:
            cluster.kill(name)

    cluster.up()
    await_protection(cluster)
    wait_for(lambda: states_of(top / "mirrored") == {"current"}, "the copy to catch up")
    assert_sound(cluster)
    assert sum(cluster.used().values()) < 4 * MIB
    assert sorted(components(top / "mirrored")[0]["osts"]) == [0, 1, 2]
    cluster.stop("oss0")
    cluster.stop("oss2")
    assert_holds(cluster.mnt2 / "mirrored", data)


@pytest.mark.parametrize("new", [["client1"], ["mds", "oss0", "oss1", "oss2", "client1"],
                                 ["mds", "oss0"], ["oss0", "oss1", "oss2"]], ids="+".join)
def test_old_and_new_daemons_work_together(make_cluster, earlier, new, tmp_path, seed, rng):
    with using(earlier):
        cluster = make_cluster(osts=3, clients=3)
    for name in new:
        cluster.restart(name)
    assert {name for name, programs in versions(cluster).items() if programs == BIN} == set(new)

    sheen("setstripe", "-E", "128K", "-N2", "-S", "64K", "-E", -1, "--ec", "2+1", cluster.mnt)
    (tmp_path / "local").mkdir()
    Checker(cluster.mounts, tmp_path / "local").run(seed, 1000)
    data = write_random(cluster.mnt / "large", 9 * MIB, rng)
    with opened(cluster.mnt2 / "large", os.O_RDONLY) as fd:
        assert_same(ring_pread(cluster.mnt2, fd, len(data), 0), data)
    for programs in earlier, BIN:
        with using(programs):
            assert report("status", cluster.mnt)["healthy"]
            assert report("df", cluster.mnt2)
            assert_sound(cluster)


def test_an_old_mds_names_a_call_that_it_lacks_and_ignores_what_that_stored(make_cluster, earlier):
    with using(earlier):
        cluster = make_cluster(osts=1, clients=1)
    change = ["param", "set", *cluster.admin_flags(), "client.read_ahead=64M"]
    assert "upgrade it" in refusal("sheen", *change)
    cluster.restart("mds")
    sheen(*change)
    with using(earlier):
        cluster.restart("mds")
    assert_sound(cluster)
    cluster.restart("mds")
    assert cluster.administer("param get", "client.read_ahead") == "client.read_ahead=64M\n"


def test_servers_are_upgraded_in_turn_and_taken_back_under_load(make_cluster, earlier, rng):
    with using(earlier):
        cluster = make_cluster(osts=3)
    sheen("setstripe", "-c", 3, "-S", "64K", cluster.mnt)
    written, done = [], threading.Event()

    def write():
        while not done.is_set():
            data = write_random(cluster.mnt / f"file{len(written)}", 200 * KIB, rng)
            assert_holds(cluster.mnt2 / f"file{len(written)}", data)
            written.append(hash(data))

    def upgrade():
        try:
            for programs in BIN, earlier:
                for name in ["mds", *cluster.osses]:
                    with using(programs):
                        cluster.restart(name)
                    assert versions(cluster)[name] == programs
                    count = len(written)
                    wait_for(lambda: len(written) > count + 2, "the load to go on")
        finally:
            done.set()

    with opened(cluster.mnt / "lock", os.O_CREAT | os.O_RDWR) as held, \
            opened(cluster.mnt2 / "lock", os.O_RDWR) as other:
        fcntl.flock(held, fcntl.LOCK_EX)
        together(write, upgrade)
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    cluster.restart("client2")
    assert [hash((cluster.mnt2 / f"file{n}").read_bytes()) for n in range(len(written))] == written
    assert_sound(cluster)
