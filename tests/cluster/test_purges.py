"""A purge takes old files, and never one that is open or was lately read in any way."""

import contextlib
import json
import mmap
import os

import pytest

from policies import policy_status, run_policy, set_policy
from protection import assert_sound
from ring_support import read_whole
from support import KIB, MIB, opened, run, sheen, wait_for, write_synced
from tools_support import report

pytestmark = pytest.mark.tcp_only

SETTINGS = {"mds.client_timeout": "2s"}
PURGE = """
    grace: 2s
    rules:
      - name: scratch
        when: {path: /tmp, unchanged_for: 1s}
        unless: {name: "*.keep"}
        purge: true
"""


def names(cluster):
    """Asks the MDS, so that no client looks any of them up."""
    found = sheen("find", cluster.mnt / "tmp", "--mindepth", 1).splitlines()
    return {path.removeprefix(f"{cluster.mnt}/tmp/") for path in found}


def purge_until(cluster, left, meanwhile=lambda: None):
    def step():
        meanwhile()
        sheen("policy", "run", cluster.mnt)
        assert names(cluster) >= left
        return names(cluster) == left

    wait_for(step, "the others to be purged")


def test_it_takes_only_the_names_that_match_and_follows_no_link(make_cluster):
    cluster = make_cluster(osts=1, settings=SETTINGS)
    tmp, home = cluster.mnt / "tmp", cluster.mnt / "home"
    for directory in (tmp, tmp / "deep", home):
        directory.mkdir()
    for path in (tmp / "deep/old", tmp / "odd\n\x1b[2J", tmp / "a.keep", home / "file"):
        write_synced(path, 100 * KIB * b"x")
        os.utime(path, (0, 0))
    (tmp / "to-directory").symlink_to("../home")
    (tmp / "to-file").symlink_to("../home/file")
    os.link(home / "file", tmp / "hard")
    os.link(home / "file", tmp / "deep/hard")
    os.link(tmp / "a.keep", tmp / "kept-too")
    assert "old" in os.listdir(cluster.mnt2 / "tmp/deep")
    before = names(cluster)

    set_policy(cluster, PURGE.replace("2s", "1h"))
    assert policy_status(cluster)["purges_from"] and run_policy(cluster) == {}
    assert names(cluster) == before

    set_policy(cluster, "    interval: 1s" + PURGE)
    wait_for(lambda: names(cluster) == {"deep", "a.keep", "kept-too", "to-directory", "to-file"},
             "a scan to purge them")
    assert os.listdir(cluster.mnt2 / "tmp/deep") == []
    assert (home / "file").stat().st_nlink == 1 and len((home / "file").read_bytes()) == 100 * KIB
    events = map(json.loads, sheen("audit", "--json", cluster.mnt).splitlines())
    assert {(each["path"], each["job"]) for each in events if each["action"] == "purge"} == {
        (path, "scratch")
        for path in ("/tmp/deep/old", "/tmp/odd\\n\\x1b[2J", "/tmp/hard", "/tmp/deep/hard")}
    wait_for(lambda: cluster.used()[0] == 200 * KIB, "the space to come back")
    assert_sound(cluster)


def test_it_spares_what_is_open_or_read_from_any_cache_or_mount(make_cluster, tmp_path):
    cluster = make_cluster(osts=1, settings=SETTINGS, cache="64M")
    tmp, there, spare = cluster.mnt / "tmp", cluster.mnt2 / "tmp", tmp_path / "spare"
    kept = {"open", "open-to-write", "mapped", "cached", "on-disk", "by-ring", "read-only"}
    tmp.mkdir()
    spare.mkdir()
    for name in [*kept, "unused"]:
        write_synced(tmp / name, MIB * b"x")
    key = tmp_path / "read-only.key"
    sheen("key", "add", cluster.mnt, "--role", "client", "--read-only", key)
    run("mount.sheen", cluster.source(), spare, "-o", f"key={key}")
    sheen("prefetch", there / "on-disk")
    cluster.restart("client2")

    def read():
        (there / "cached").read_bytes()
        (spare / "tmp/read-only").read_bytes()
        with opened(there / "on-disk", os.O_RDONLY | os.O_DIRECT) as fd:
            os.read(fd, MIB)
        read_whole(there, "by-ring")

    # This sets the access times, which then stay for a day, and fills the kernel's pages.
    read()
    with contextlib.ExitStack() as stack:
        stack.enter_context(opened(there / "open", os.O_RDONLY))
        stack.enter_context(opened(tmp / "open-to-write", os.O_WRONLY))
        with opened(there / "mapped", os.O_RDONLY) as fd:
            stack.enter_context(mmap.mmap(fd, 0, prot=mmap.PROT_READ))
        # With a long grace, so that a busy machine does not make a file cold between two reads.
        set_policy(cluster, PURGE.replace("2s", "4s"))
        purge_until(cluster, kept, read)
        assert run_policy(cluster, "--dry-run") == {"/tmp/open-to-write": "would purge"}

        cluster.kill("mds")
        cluster.start("mds")

        # Others are listed too while their reports are on the way.
        def only_the_unread_is_due():
            read()
            outcomes = run_policy(cluster)
            assert names(cluster) == kept
            return outcomes == {"/tmp/open-to-write": "spared"}

        wait_for(only_the_unread_is_due, "the reads to be reported")
    run("umount", spare)


def test_it_spares_a_file_whose_read_has_yet_to_be_reported(make_cluster):
    cluster = make_cluster(osts=1, settings=SETTINGS)
    (cluster.mnt / "tmp").mkdir()
    for name in ("read", "unused"):
        write_synced(cluster.mnt / "tmp" / name, b"data")
    cluster.restart("client2", faults="client_before_use=error")
    set_policy(cluster, PURGE.replace("2s", "1s"))
    wait_for(lambda: (cluster.mnt2 / "tmp/read").read_bytes()
             and "client_before_use" in cluster.log("client2"), "a report to be held back")
    purge_until(cluster, {"read"})
    wait_for(lambda: run_policy(cluster) == {"/tmp/read": "spared"}, "it to be due")
    cluster.restart("mds")
    assert run_policy(cluster) == {"/tmp/read": "spared"}

    # It takes what it knew with it, so for a while nothing is purged.
    cluster.kill("client2")
    sheen("client", "evict", cluster.mnt, max(
        each["id"] for each in report("client", "list", cluster.mnt)["clients"]))
    assert "spared /tmp/read: reads have not been watched" in sheen("policy", "run", cluster.mnt)
