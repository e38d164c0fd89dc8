"""Settings that the MDS keeps: sheen param."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from support import MIB, refusal, run, sheen, wait_for, write_synced
from tools_support import HandMade, report

pytestmark = pytest.mark.tcp_only

# Clients hear of a change with a renewal, and these come four to a timeout.
PROMPT = {"mds.client_timeout": "2s"}


def await_change(cluster, daemon, name, times=1):
    wait_for(lambda: cluster.log(daemon).count(f"{name} has changed") == times,
             f"{daemon} to take {name}")


def test_a_live_setting_changes_what_a_running_client_does_until_it_is_reset(make_cluster):
    cluster = make_cluster(osts=1, settings=PROMPT)

    def served():
        return report("status", cluster.mnt)["osts"][0]["counters"]["oss_bytes_read"]

    @contextlib.contextmanager
    def having_read_8_mib(name):
        write_synced(cluster.mnt / name, 48 * MIB * b"x")
        with open(cluster.mnt2 / name, "rb", 0) as file:
            for _ in range(8):
                file.read(MIB)
            yield

    assert sheen("param", "set", cluster.mnt, "client.read_ahead=0") == ""
    await_change(cluster, "client2", "client.read_ahead")
    with having_read_8_mib("first"):
        without = served()
    sheen("param", "reset", cluster.mnt, "client.read_ahead")
    await_change(cluster, "client2", "client.read_ahead", 2)
    with having_read_8_mib("second"):
        wait_for(lambda: served() - without > without + 2 * MIB, "it to read ahead")


def test_a_live_setting_starts_a_rebuild_that_was_waiting(make_cluster):
    cluster = make_cluster(osts=3, clients=1)
    sheen("setstripe", "-N", "2", cluster.mnt / "file")
    write_synced(cluster.mnt / "file", MIB * b"x")

    def osts():
        return report("getstripe", cluster.mnt / "file")[0]["components"][0]["osts"]

    cluster.stop(f"oss{(gone := osts()[0])}")
    sheen("param", "set", cluster.mnt, "mds.rebuild_delay=0")
    wait_for(lambda: gone not in osts(), "the copy to be rebuilt")


def test_each_daemon_hears_of_its_own_settings_and_they_outlast_a_crash(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings=PROMPT | {"oss.rebuild_share": 30})
    said = sheen("param", "set", cluster.mnt, "oss.rebuild_share=50", "net.timeout=12s",
                 "client.cache_size=64M")
    assert said == "client.cache_size takes effect as each daemon that reads it next starts\n"
    for daemon in ("mds", "oss0", "client1"):
        await_change(cluster, daemon, "net.timeout")
    await_change(cluster, "oss0", "oss.rebuild_share")
    assert "client.cache_size changes when this daemon next starts" in cluster.log("client1")
    assert "oss.rebuild_share" not in cluster.log("client1") + cluster.log("mds")

    cluster.kill("mds")
    cluster.start("mds")
    assert sheen("param", "get", cluster.mnt, "net.timeout", "oss.re*") == \
        "net.timeout=12s\noss.rebuild_share=50\n"
    assert "param set" in sheen("audit", cluster.mnt)
    assert [param["name"] for param in report("param", "list", cluster.mnt)["params"]
            if param["set"]] == ["net.timeout", "oss.rebuild_share", "client.cache_size"]


def test_a_kept_setting_applies_at_the_start_and_loses_to_a_mount_option(tmp_path):
    made = HandMade(tmp_path)
    made.start_mds()
    made.start_oss()

    def loops(name, *options):
        _, pid = made.mount(made.source, name, *options)
        rings = sum(fd.resolve().name == "anon_inode:[io_uring]"
                    for fd in Path(f"/proc/{pid}/fd").iterdir())
        run("umount.sheen", tmp_path / name)
        return rings

    before = loops("first")
    sheen("param", "set", f"--mgsnode={made.nid}", f"--key={made.key}", "client.loops=5")
    assert loops("second") == before + 3
    assert loops("third", "client.loops=3") == before + 1
    assert loops("fourth", "client.loops?=3") == before + 3


def test_a_size_that_a_host_cannot_give_does_not_keep_its_daemons_down(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings=PROMPT)
    admin = cluster.admin_flags()
    cluster.stop("client1")
    sheen("param", "set", *admin, "client.cache_size=1T")
    cluster.start("client1")
    write_synced(cluster.mnt / "file", b"x")
    wait_for(lambda: "cache_size from the MDS is left out" in cluster.log("client1"), "a warning")


def test_a_shorter_timeout_does_not_cut_short_the_leases_given_before(make_hosted_cluster):
    cluster = make_hosted_cluster(osts=1, clients=2, settings={"mds.client_timeout": "5s"})
    write_synced(cluster.mnt / "file", b"old")
    cluster.administer("param set", "mds.client_timeout=1s")
    with ThreadPoolExecutor() as pool, open(cluster.mnt2 / "file", "rb", 0) as file:
        assert file.read() == b"old"
        with cluster.partition(["client2"], ["mds"]):
            cluster.restart("mds")
            write_synced(cluster.mnt / "file", b"new")
            reading = pool.submit(os.pread, file.fileno(), 3, 0)
            # Long enough for a cache to answer.
            wait([reading], timeout=0.5)
        assert reading.result() == b"new"


def test_a_mistake_changes_nothing(shared_cluster):
    before = report("param", "list", shared_cluster.mnt)
    for wrong, why in [
        ("client.read_ahed=1M", "client has loops"),
        ("nothing=1", "nothing"),
        ("client.read_ahead=lots", "is not a size"),
        ("oss.rebuild_share=101", "100"),
        ("net.listen=127.0.0.1@tcp0", "belongs to each host"),
        ("debug.faults=mds_before_commit=crash", "belongs to each host"),
        ("log.level=debug", "named twice"),
        ("web.listen=7987", "HOST:PORT"),
        ("web.certificate=mds.crt", "starts with /"),
        ("web.listen=" + 600 * "a", "511"),
    ]:
        assert why in refusal("sheen", "param", "set", shared_cluster.mnt, "log.level=error", wrong)
    assert "NAME=VALUE" in refusal("sheen", "param", "set", shared_cluster.mnt, "log.level",
                                   status=2)
    assert "sheen param list" in refusal("sheen", "param", "get", shared_cluster.mnt, "absent.*")
    assert report("param", "list", shared_cluster.mnt) == before
