"""The audit log: every change of a name or a setting, once, with who made it."""

import contextlib
import errno
import json
import os
import subprocess
import time
from datetime import datetime

import pytest

from support import KIB, fails_with, opened, refusal, rename_with, run, sheen, wait_for
from tools_support import report
from users import OWNER, TEAM

pytestmark = pytest.mark.tcp_only


def events(cluster, *flags):
    """After what the first client has in its log."""
    with opened(cluster.mnt, os.O_RDONLY) as fd:
        os.fsync(fd)
    return [json.loads(line) for line in sheen("audit", "--json", cluster.mnt, *flags).splitlines()]


def briefly(found):
    return [" ".join(filter(None, (each[key] for key in ("action", "detail", "path", "new_path"))))
            for each in found]


def test_each_change_is_there_with_its_path_of_the_time(cluster):
    top, began = cluster.mnt, time.time()
    (top / "a/b").mkdir(parents=True)
    (top / "a/b/file").write_bytes(b"bytes are no concern of it")
    ino = (top / "a/b/file").stat().st_ino
    (top / "a/b/file").chmod(0o4700)
    os.utime(top / "a/b/file")
    (top / "a/link").symlink_to("b")
    os.mkfifo(top / "a/fifo")
    os.link(top / "a/b/file", top / "second")
    os.chown(top / "a/b", OWNER, TEAM)
    os.setxattr(top / "a", "user.note", b"a secret")
    os.removexattr(top / "a", "user.note")
    sheen("setstripe", "-E", "1M", "-N2", "-E", "-1", "--ec", "2+1", top)
    sheen("setstripe", "-d", top)
    sheen("migrate", "-o", "1,2", top / "second")
    (top / "a").rename(top / "z")
    rename_with("EXCHANGE", top / "z/link", top / "z/fifo")
    (top / "z/link").rename(top / "second")
    with fails_with(errno.ENOTEMPTY):
        (top / "z").rmdir()
    (top / "z/b/file").unlink()
    (top / "z/b").rmdir()

    found = events(cluster)
    assert briefly(found) == [
        "mkdir /a", "mkdir /a/b", "create /a/b/file", "chmod 4700 /a/b/file", "symlink /a/link",
        "mknod /a/fifo", "link /second", f"chown {OWNER}:{TEAM} /a/b", "setxattr user.note /a",
        "removexattr user.note /a", "setstripe -E 1M -c 1 -S 1M -N 2 -E -1 --ec 2+1 -S 1M /",
        "setstripe -d /", "migrate -c 2 -S 1M -o 1,2 /a/b/file", "rename /a /z",
        "exchange /z/link /z/fifo", "unlink /second", "rename /z/link /second", "unlink /z/b/file",
        "rmdir /z/b"]
    assert [each["number"] for each in found] == list(range(len(found)))
    assert found[2]["inode"] == found[-2]["inode"] == ino
    for each in found:
        at = datetime.fromisoformat(each["time"].replace("Z", "+00:00")).timestamp()
        assert began - 1 < at < time.time() + 1
    assert briefly(events(cluster, "--from", 17)) == briefly(found[17:])


def test_it_says_who_and_from_where_and_names_stay_text(cluster):
    run("env", "SLURM_JOB_ID=77", "chmod", "777", cluster.mnt)
    run("mkdir", "-p", cluster.mnt2 / "theirs/a\nb\x1b[0m\udcff", user=OWNER, group=TEAM)
    assert os.listdir(cluster.mnt / "theirs")
    ours, *theirs = events(cluster)
    listed = report("client", "list", cluster.mnt)["clients"]
    clients = {each["id"]: each["name"] for each in listed}
    assert (ours["uid"], ours["job"], clients[ours["client"]]) == (0, "77", ours["mount"])
    assert ours["mount"].endswith("/mnt") and ours["nid"].startswith("127.0.0.1")
    assert ours["key"] in sheen("key", "list", cluster.mnt)
    for each in theirs:
        assert (each["uid"], each["gid"]) == (OWNER, TEAM) and each["mount"].endswith("/mnt2")
    assert theirs[-1]["path"] == r"/theirs/a\nb\x1b[0m\xff"
    assert sheen("audit", cluster.mnt).splitlines()[2].endswith(r" mkdir /theirs/a\nb\x1b[0m\xff")

    refusal("sheen", "audit", cluster.mnt, user=OWNER)
    key = cluster.dir / "client.key"
    sheen("key", "add", cluster.mnt, "--role", "client", key)
    assert "admin key" in refusal("sheen", "audit", cluster.admin_flags()[0], "--key", key)


def test_what_administrators_change_is_there(cluster):
    sheen("pool", "new", cluster.mnt, "flash", "0,1,3")
    sheen("ost", "drain", cluster.mnt, 2, "--wait")
    sheen("ost", "drain", cluster.mnt, 2, "--stop")
    sheen("key", "add", cluster.mnt, "--role", "client", "--read-only", cluster.dir / "client.key")
    key = events(cluster)[-1]["detail"].split()[0]
    sheen("key", "revoke", cluster.mnt, key)
    sheen("fsck", cluster.mnt)
    sheen("fsck", "--repair", cluster.mnt)
    second = report("client", "list", cluster.mnt)["clients"][-1]
    sheen("client", "evict", cluster.mnt, second["id"])
    found = events(cluster)
    assert briefly(found) == [
        "pool new flash 0-1,3", "ost drain 2", "ost drain 2 --stop",
        f"key add {key} client --read-only", f"key revoke {key}", "fsck --repair",
        f"client evict {second['id']} {second['name']}"]
    assert {each["client"] for each in found} == {None}


@pytest.mark.parametrize("fault", ["mds_before_commit", "mds_after_commit"])
def test_a_follower_gets_each_change_once_through_a_crash(cluster, tmp_path, fault):
    def followed():
        lines = (tmp_path / "followed").read_text().split("\n")[:-1]
        return [json.loads(line)["path"] for line in lines]

    (cluster.mnt / "dir").mkdir()
    assert len(events(cluster)) == 1
    cluster.restart("mds", f"{fault}=crash@12")
    names = [f"{parent}/{number}" for number in range(700) for parent in ("/dir", "")
             if parent or number % 20 == 0]
    with (tmp_path / "followed").open("w") as out, contextlib.ExitStack() as stack:
        follower = subprocess.Popen(["sheen", "audit", "--follow", "--json", cluster.mnt],
                                    stdout=out, stderr=subprocess.DEVNULL)
        stack.callback(follower.wait)
        stack.callback(follower.kill)
        wait_for(followed, "the follower to start")
        maker = subprocess.Popen(["mkdir", *(f"{cluster.mnt}{name}" for name in names)])
        cluster.wait_for_crash("mds")
        cluster.start("mds")
        assert maker.wait() == 0
        wait_for(lambda: len(followed()) > len(names), "the follower to have it all")
    assert followed() == ["/dir", *names] == [each["path"] for each in events(cluster)]
    for start in (255, 256, 257, 600):
        assert [each["path"] for each in events(cluster, "--from", start)] == names[start - 1:]


def test_a_path_whose_start_is_not_in_memory_is_completed(cluster):
    deep = cluster.mnt / "a/b/c"
    deep.mkdir(parents=True)
    with opened(deep, os.O_RDONLY) as fd:
        os.fsync(fd)
        cluster.restart("mds")
        os.mkdir("d", dir_fd=fd)
        os.fsync(fd)
    assert briefly(events(cluster))[-1] == "mkdir /a/b/c/d"


def test_it_keeps_to_its_size_and_says_what_it_has_dropped(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.audit_size": "16K"})
    for number in range(600):
        (cluster.mnt / f"{number:0100}").touch()
    wait_for(lambda: len(events(cluster)) < 16 * KIB / 100, "the oldest to be dropped")
    kept = events(cluster)
    assert len(kept) > 40 and [each["number"] for each in kept] == list(range(600))[-len(kept):]
    assert "from 5 to " in run("sheen", "audit", "--from", 5, cluster.mnt).stderr

    cluster.settings["mds.audit_size"] = "0"
    cluster.restart("mds")
    (cluster.mnt / "unseen").touch()
    wait_for(lambda: not events(cluster), "all to be dropped")
    assert "from 5 to 599 " in run("sheen", "audit", "--from", 5, cluster.mnt).stderr
