"""sheen fsck finds each kind of damage, mends it without losing a byte, and cries no wolf."""

import errno
import json
import os
import shutil
import threading

import pytest

from model.sequential import Checker
from stores import entry_key, field, mdt_key, records
from support import (KIB, MIB, assert_holds, assert_same, fails_with, opened, run, scaled, sheen,
                     together, wait_for, write_random)
from tools_support import report

pytestmark = pytest.mark.tcp_only

ROOT = 1
NLINK, SIZE, ENTRY_TYPE, OBJECTS = 10, 12, 3, 3


def check(mount, *flags, status=1):
    """The findings, as (kind, path from the root or else target, repaired)."""
    result = run("sheen", "fsck", mount, "--json", *flags, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    print(result.stdout)
    return {(each["kind"], (each["path"] or each["target"] or "").removeprefix(str(mount)),
             each["repaired"]) for each in json.loads(result.stdout)["findings"]}


def assert_clean(mount):
    assert check(mount, status=0) == set()


def test_a_file_system_in_use_has_no_findings(make_cluster, tmp_path, seed, rng):
    cluster = make_cluster(osts=2, settings={"mds.cached_inodes": 64})
    done = threading.Event()
    (cluster.mnt / "still").mkdir()
    for number in range(1100):
        (cluster.mnt / "still" / f"{number}").write_bytes(b"x" * (number % 50 == 0))
    (cluster.mnt / "model").mkdir()

    def model():
        try:
            Checker([mount / "model" for mount in cluster.mounts], tmp_path, largest=2 * MIB).run(
                seed, scaled(300, guest=100, soak=30_000))
        finally:
            done.set()

    def churn():
        data = rng.randbytes(100 * KIB)
        with opened(cluster.mnt / "growing", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
            while not done.wait(0.03):
                os.write(fd, data[:1000])
                (cluster.mnt2 / "new").write_bytes(data)
                os.replace(cluster.mnt2 / "new", cluster.mnt2 / "old")

    def watch(*command):
        while True:
            assert report(*command, cluster.mnt)["findings"] == []
            if done.wait(0.3):
                return

    with opened(cluster.mnt / "unlinked", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, bytes(MIB))
        os.unlink(cluster.mnt / "unlinked")
        together(model, churn, lambda: watch("fsck"), lambda: watch("fsck", "--repair"),
                 lambda: watch("scrub", "--wait"))
    assert report("fsck", cluster.mnt)["inodes"] > 1100
    assert not (cluster.mnt / "lost+found").exists()


def test_damaged_names_and_counts_are_found_and_mended(make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1)
    mnt, store = cluster.mnt, cluster.dir / "mdt0" / "store"
    for name in ("dir", "gone", "ring", "ring/inner"):
        (mnt / name).mkdir()
    files = ["unlisted", "inodeless", "miscounted", "mistyped", "linked", "dir/file", "gone/child",
             "ring/inner/file"]
    data = {name: write_random(mnt / name, 5000, rng) for name in files}
    ino = {str(path.relative_to(mnt)): path.stat().st_ino for path in mnt.rglob("*")}
    cluster.down()
    with records(store) as mdt:
        old = dict(mdt)
    cluster.up()
    os.link(mnt / "linked", mnt / "second")
    os.rename(mnt / "ring/inner", mnt / "inner")
    os.rename(mnt / "ring", mnt / "inner/ring")
    cluster.down()

    with records(store) as mdt:
        del mdt[entry_key(mdt, ROOT, "unlisted")]
        del mdt[mdt_key(ino["inodeless"], "i")]
        del mdt[mdt_key(ino["gone"], "i")]
        mdt[mdt_key(ino["miscounted"], "i")] += field(NLINK, 7)
        mdt[mdt_key(ino["dir"], "i")] += field(SIZE, 0)
        mdt[entry_key(mdt, ROOT, "mistyped")] += field(ENTRY_TYPE, 0o120000)
        del mdt[entry_key(mdt, ROOT, "inner")]
        for key in (mdt_key(ino["linked"], "i"), mdt_key(ino["ring/inner"], "i"),
                    entry_key(old, ino["ring"], "inner")):
            mdt[key] = old[key]
    with records(cluster.dir / "ost0" / "index") as index:
        index[b"s"] += field(OBJECTS, 99)
    cluster.up()

    found = check(mnt)
    assert found == check(mnt)
    assert {(kind, path) for kind, path, _ in found} == {
        ("missing-entry", "/unlisted"), ("bad-entry", "/inodeless"), ("bad-entry", "/gone"),
        ("bad-entry", ""), ("link-count", "/miscounted"), ("link-count", "/dir"),
        ("link-count", "/"), ("link-count", ""), ("bad-entry", "/mistyped"),
        ("bad-entry", "/second"), ("nameless", ""), ("orphan-object", "sheen-OST0000"),
        ("account", ""), ("account", "/"), ("account", "sheen-OST0000")}
    assert f"missing-entry: {mnt}/unlisted: " in run("sheen", "fsck", mnt, check=False).stdout
    assert not (mnt / "unlisted").exists() and (mnt / "miscounted").stat().st_nlink == 7

    assert all(repaired for _, _, repaired in check(mnt, "--repair", status=0))
    assert_clean(mnt)
    for name in ("unlisted", "miscounted", "mistyped", "linked", "dir/file"):
        assert_holds(mnt / name, data[name])
    assert (mnt / "miscounted").stat().st_nlink == 1 and (mnt / "second").stat().st_nlink == 2
    assert (mnt / "lost+found").stat().st_mode & 0o777 == 0o700
    saved = {path.read_bytes() for path in (mnt / "lost+found").rglob("*") if path.is_file()}
    assert saved == {data[name] for name in ("inodeless", "gone/child", "ring/inner/file")}

    for path in mnt.iterdir():
        (shutil.rmtree if path.is_dir() else os.unlink)(path)
    wait_for(lambda: cluster.used() == {0: 0}, "the space to be free")
    assert_clean(mnt)


def test_metadata_older_than_the_data_loses_no_byte(make_cluster, tmp_path, rng):
    cluster = make_cluster(clients=1)
    mnt, mdt = cluster.mnt, cluster.dir / "mdt0"
    sheen("setstripe", "-c", 3, "-S", "64K", mnt / "appended")
    appended = write_random(mnt / "appended", 100 * KIB, rng)
    write_random(mnt / "removed", 5000, rng)
    write_random(mnt / "filled", 10, rng)
    os.truncate(mnt / "filled", MIB)
    cluster.down()
    shutil.copytree(mdt, tmp_path / "old")
    cluster.up()
    more = rng.randbytes(300 * KIB + 1)
    with (mnt / "appended").open("ab") as file:
        file.write(more)
    with (mnt / "filled").open("r+b") as file:
        file.write(more)
    made = write_random(mnt / "made", 9 * MIB + 5, rng)
    os.unlink(mnt / "removed")
    wait_for(lambda: report("fsck", mnt)["inodes"] == 4 and not report("status", mnt)["jobs"],
             "the removed file to be destroyed")
    cluster.down()
    shutil.rmtree(mdt)
    shutil.copytree(tmp_path / "old", mdt)
    cluster.up()

    found = {(kind, path) for kind, path, _ in check(mnt)}
    assert {kind for kind, _ in found} >= {"orphan-object"}
    assert {each for each in found if each[0] != "orphan-object"} == {
        ("past-size", "/appended"), ("missing-object", "/removed"), ("block-count", "/filled")}
    assert (mnt / "appended").stat().st_size == len(appended)

    # With a target away, a file made of the other stripes would hide the one that it has.
    cluster.stop("oss3")
    found = check(mnt, "--repair")
    assert ("unchecked", "sheen-OST0003", False) in found
    assert not (mnt / "lost+found").exists()
    cluster.start("oss3")

    check(mnt, "--repair")
    assert check(mnt) == {("missing-object", "/removed", False)}
    assert_holds(mnt / "appended", appended + more)
    assert_holds(mnt / "filled", more.ljust(MIB, b"\0"))
    parts = sorted((mnt / "lost+found").iterdir(), key=lambda path: int(path.name.split("-")[1]))
    assert_same(b"".join(part.read_bytes() for part in parts), made)
    with fails_with(errno.EIO):
        (mnt / "removed").read_bytes()
    os.unlink(mnt / "removed")
    assert_clean(mnt)
