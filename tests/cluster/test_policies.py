"""Policies: what is refused, and which files are moved when."""

import os
import threading
import time

import pytest

from policies import (await_scan, make_tiers, policy_file, policy_status, pools_of, run_policy,
                      set_policy)
from protection import assert_sound, assert_stored, await_state, components, make, osts_of
from support import (KIB, MIB, assert_holds, documented, opened, refusal, run, sheen, together,
                     wait_for, write_random, write_synced)
from tools_support import report

pytestmark = pytest.mark.tcp_only

DRAIN = """\
rules:
  - name: drain
    when: {path: /ckpt, unchanged_for: 1s}
    move: {pool: disk, ec: 2+1}
"""


@pytest.fixture
def tiers(make_cluster):
    cluster = make_cluster(osts=5, settings={"mds.client_timeout": "2s"})
    (make_tiers(cluster, "0-1", "2-4").mnt / "ckpt").mkdir()
    return cluster


def rule(body):
    return "rules:\n  - name: good\n    move: {pool: disk}\n  - name: bad\n" + "".join(
        f"    {line}\n" for line in body.split("; "))


# Each text, the line that its error must name, and words that it must hold.
MISTAKES = [
    ("", 1, "empty"),
    ("# nothing\n", 1, "policy clear"),
    ("- rules\n", 1, "expected"),
    ("rules: []\n", 1, "empty"),
    ("rules: " + 30000 * "[", 1, "'key: value'"),
    ("spill: {flash: disk}\n---\nspill: {disk: flash}\n", 2, "second document"),
    ("spill:\n  flash: disk\n  disk: flash\n", 2, "back into itself"),
    ("spill:\n  flash: disk\n  flash: disk\n", 3, "duplicate"),
    ("spill:\n  flash: tape\n", 2, "no pool 'tape'"),
    ("spill: {flash: disk}\n# \x1b[2J\n", 2, "control characters"),
    ("spill: {flash: disk}\ngrace: 0s\n", 2, "from 1s"),
    (rule("purge: true"), 4, "needs a condition"),
    (rule("when: {}; purge: true"), 4, "needs a condition"),
    (rule("when: {path: /}; purge: true"), 4, "needs a condition"),
    (rule("when: {unused_for: 30}; purge: true"), 5, "30d"),
    (rule("when: {unused_for: 99999999999999999999d}; purge: true"), 5, "100y"),
    (rule("when: {unused_for: 1d}; purge: false"), 6, "only 'true'"),
    (rule("when: {unused_for: 1d, path: []}; purge: true"), 5, "empty"),
    (rule("when: {unused_for: 1d, path: }; purge: true"), 5, "'path'"),
    (rule("when: {unused_for: 1d, pth: /tmp}; purge: true"), 5, "'pth' is not known"),
    (rule("when: {unused_for: 1d}; when: {path: /tmp}; purge: true"), 6, "duplicate"),
    (rule("when: {unused_for: 1d}; unless: {path: /a/../b}; purge: true"), 6, "plain path"),
    (rule("when: {unused_for: 1d, path: /a}; unless: {path: /ab/c}; purge: true"), 4, "outside"),
    (rule("when: {unused_for: 1d}; unless: {name: *.pt}; purge: true"), 6, "quotes"),
    (rule("when: {unused_for: 1d}; unless: {name: !keep x}; purge: true"), 6, "quotes"),
    (rule("when: {unused_for: 1d}; unless:;   path:;     /a;     /b; purge: true"), 8, "'- '"),
    (rule('when: {unused_for: 1d}; unless: {name: "*.{a,b}"}; purge: true'), 6, "braces"),
    (rule("when: {unused_for: 1d}; purge: true; move: {pool: disk}"), 4, "either"),
    (rule('when: {"\\e[2J": 1}'), 5, "'\\x1b[2J'"),
    (rule("when: {fuller_than: 80%}; move: {pool: disk}"), 4, "'pool'"),
    (rule("when: {pool: flash, fuller_than: 50%, down_to: 60%}; move: {pool: disk}"), 4, "above"),
    (rule("move: {ec: 2+1}"), 5, "needs a 'pool'"),
    (rule("move: {pool: disk, ec: 4+2}"), 5, "6 failure domains"),
    (rule("move: {pool: disk, stripe_size: 100K}"), 5, "64K"),
    (rule("move: {pool: disk}").replace("bad", "good"), 4, "earlier rule"),
]


def test_a_policy_with_a_mistake_is_refused_with_its_line_and_the_old_one_stays(tiers):
    assert "no policy" in refusal("sheen", "policy", "run", tiers.mnt)
    set_policy(tiers, DRAIN)
    as_mounted = rule(f"when: {{unused_for: 1d}}; unless: {{path: {tiers.mnt}/keep}}; purge: true")
    for text, line, words in *MISTAKES, (as_mounted, 4, "mount point"):
        path = policy_file(tiers, text)
        said = refusal("sheen", "policy", "set", tiers.mnt, path)
        assert f"{path}, line {line}: " in said and words in said, text[:200]
    assert "policy names disk" in refusal("sheen", "pool", "destroy", tiers.mnt, "disk")
    tiers.kill("mds")
    tiers.start("mds")
    assert sheen("policy", "show", tiers.mnt) == DRAIN

    assert "line" not in sheen("policy", "run", "--dry-run", tiers.mnt, "--file", policy_file(
        tiers, rule("when: {unused_for: 1d, path: /h/*/t}; unless: {path: /h/a}; purge: true")))
    set_policy(tiers, "\ufeff" + DRAIN.replace("\n", "\r\n"))
    set_policy(tiers, documented("policies.md", "yaml").replace("8+2", "2+1"))
    sheen("policy", "clear", tiers.mnt)
    tiers.restart("mds")
    assert sheen("policy", "show", tiers.mnt) == ""
    changes = [line.split()[5] for line in sheen("audit", tiers.mnt).splitlines()
               if " policy " in line]
    assert changes == ["set", "set", "set", "clear"]


def test_a_dry_run_lists_what_the_conditions_select_and_changes_nothing(tiers):
    sizes = {"ckpt/a.pt": 9000, "ckpt/deep/b.pt": 9000, "ckpt/small.pt": 10, "ckpt/c.txt": 9000,
             "ckpt/large.pt": 90000, "ckpt/keep/d.pt": 9000, "ckpts/e.pt": 9000,
             "home/x/ckpt/f.pt": 9000, "home/x/y/ckpt/g.pt": 9000, "ckpt/theirs.pt": 9000,
             "ckpt/new.pt": 9000, "ckpt/two\nlines\x1b[2J.pt": 9000, "ckpt/there.pt": 9000}
    make(tiers.mnt / "ckpt/there.pt", "-p disk")
    for name, size in sizes.items():
        (tiers.mnt / name).parent.mkdir(parents=True, exist_ok=True)
        write_synced(tiers.mnt / name, bytes(size))
        if "new" not in name:
            os.utime(tiers.mnt / name, (0, time.time() - 7200))
    os.chown(tiers.mnt / "ckpt/theirs.pt", 7, 7)
    text = """rules:
      - name: some
        when: {path: [/ckpt/, /home/*/ckpt], name: "*.pt", larger_than: 1K, smaller_than: 64K,
               unchanged_for: 1h, gid: [0, 7]}
        unless: {path: /ckpt/keep, uid: 7}
        move: {pool: disk}"""
    chosen = ["/ckpt/a.pt", "/ckpt/deep/b.pt", "/home/x/ckpt/f.pt", "/ckpt/two\\nlines\\x1b[2J.pt"]
    trial = ["--dry-run", "--file", policy_file(tiers, text)]
    assert run_policy(tiers, *trial) == dict.fromkeys(chosen, "would move")
    lines = sheen("policy", "run", tiers.mnt, *trial).splitlines()
    assert sorted(lines[:-1]) == sorted(f"some: would move {path} -> disk" for path in chosen)

    def on_disk():
        found = sheen("find", tiers.mnt, "--pool", "disk", "--type", "f").splitlines()
        return {path.removeprefix(str(tiers.mnt)) for path in found} - {"/ckpt/there.pt"}

    assert not on_disk()
    set_policy(tiers, text)
    sheen("policy", "run", tiers.mnt)
    wait_for(lambda: on_disk() == set(chosen), "the same files to be moved")


def test_checkpoints_land_on_flash_and_end_up_coded_on_a_slow_pool_under_a_reader(tiers, rng):
    for index in (2, 3, 4):
        tiers.restart(f"oss{index}", faults="oss_before_write=delay:100ms")
    set_policy(tiers, DRAIN)
    await_scan(tiers)
    scanned = policy_status(tiers)["scanned_at"]
    files = {tiers.mnt / f"ckpt/step{step}": rng.randbytes(6 * MIB + step) for step in range(3)}
    seen, done = {}, threading.Event()

    def save(path, data):
        """It is durable with no byte on the slow pool. `make bench ONLY=tiers` has the rates."""
        with opened(path.with_suffix(".tmp"), os.O_WRONLY | os.O_CREAT) as fd:
            assert os.write(fd, data) == len(data)
            os.fsync(fd)
            assert sorted(osts_of(path.with_suffix(".tmp"))) == [0, 1]
        path.with_suffix(".tmp").rename(path)

    def train():
        try:
            for path, data in files.items():
                save(path, data)
                wait_for(lambda: pools_of(path) == ["disk"] or policy_status(tiers)["working"],
                         "the drain to begin")
            wait_for(lambda: all(pools_of(path) == ["disk"] for path in files), "the drain")
        finally:
            done.set()

    def read():
        """Around the kernel's pages, and through descriptors that stay open."""
        fds, last = {}, False
        while not last:
            last = done.wait(0.02)
            for path, data in files.items():
                there = tiers.mnt2 / "ckpt" / path.name
                if path not in fds and there.exists():
                    fds[path] = os.open(there, os.O_RDONLY | os.O_DIRECT)
                if path in fds:
                    assert os.pread(fds[path], 7 * MIB, 0) == data
                    seen.setdefault(path, set()).update(pools_of(there))
        for fd in fds.values():
            os.close(fd)

    together(train, read)
    assert set.union(*seen.values()) == {"flash", "disk"} and len(seen) == 3
    for path in files:
        assert sorted(osts_of(path)) == [2, 3, 4] and "2+1" in sheen("getstripe", path)
    assert policy_status(tiers)["scanned_at"] == scanned
    tiers.stop("oss2")
    assert_stored(tiers, files)
    tiers.start("oss2")
    assert_sound(tiers)
    assert [tiers.used()[index] for index in (0, 1)] == [0, 0]


def test_a_file_drains_once_it_is_closed_and_even_if_the_mds_restarts_first(tiers, rng):
    set_policy(tiers, DRAIN)
    await_scan(tiers)
    with opened(tiers.mnt / "ckpt/open", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"data")
        os.fsync(fd)
        write_random(tiers.mnt / "ckpt/closed", 100 * KIB, rng)
        wait_for(lambda: pools_of(tiers.mnt2 / "ckpt/closed") == ["disk"], "the later one")
        assert run_policy(tiers) == {"/ckpt/open": "spared"}
        scanned = policy_status(tiers)["scanned_at"]
        tiers.kill("mds")
    tiers.start("mds")
    wait_for(lambda: pools_of(tiers.mnt2 / "ckpt/open") == ["disk"], "the drain")
    wait_for(lambda: not policy_status(tiers)["queued"], "the queue to be empty")
    assert policy_status(tiers)["scanned_at"] == scanned
    assert "policy migrate --ec 2+1 -S 1M -p disk /ckpt/open\n" in sheen("audit", tiers.mnt)


def moves(cluster):
    return {each["name"]: each["files"] for each in policy_status(cluster)["rules"]}


def test_a_cold_file_goes_down_and_comes_back_up_with_its_protection_when_it_is_read(tiers, rng):
    set_policy(tiers, """
        rest: 1s
        rules:
          - {name: down, when: {pool: flash, unused_for: 2s}, move: {pool: disk}}
          - {name: up, when: {pool: disk, read_within: 1h}, move: {pool: flash}}""")
    data = write_random(make(tiers.mnt / "read", "-p flash -N2"), 100 * KIB, rng)
    write_random(tiers.mnt / "unread", 100 * KIB, rng)
    wait_for(lambda: moves(tiers) == {"down": 2, "up": 0}, "both to go down")
    assert_holds(tiers.mnt2 / "read", data)
    wait_for(lambda: moves(tiers)["up"] == 1, "one to come back")
    assert sheen("find", tiers.mnt, "--read", "-1h") == f"{tiers.mnt}/read\n"
    wait_for(lambda: moves(tiers)["down"] == 3, "it to go down again")
    wait_for(lambda: not policy_status(tiers)["queued"], "the queue to be empty")
    assert run_policy(tiers) == {} and moves(tiers) == {"down": 3, "up": 1}
    assert len(components(tiers.mnt / "read")[0]["shards"]) == 2
    assert sheen("find", tiers.mnt, "--type", "f", "--used", "-1s") == ""
    assert len(sheen("find", tiers.mnt, "--type", "f", "--used", "-1h").split()) == 2


def test_rules_that_contradict_each_other_move_a_file_once(tiers, rng):
    write_random(tiers.mnt / "file", KIB, rng)
    set_policy(tiers, """
        rules:
          - {name: down, when: {pool: flash}, move: {pool: disk}}
          - {name: up, when: {pool: disk}, move: {pool: flash}}""")
    wait_for(lambda: moves(tiers)["down"], "the move")
    wait_for(lambda: not policy_status(tiers)["queued"], "the queue to be empty")
    assert run_policy(tiers) == {} and moves(tiers) == {"down": 1, "up": 0}


def test_a_full_pool_gives_up_its_coldest_files_and_no_more(make_cluster, rng):
    cluster = make_tiers(make_cluster(osts=3, ost_size="64M"), "0", "1-2")
    files = {cluster.mnt / str(number): rng.randbytes(4 * MIB) for number in range(10)}
    for path, data in files.items():
        write_synced(path, data)
    for name in "01":
        assert_holds(cluster.mnt2 / name, files[cluster.mnt / name])
    flash = wait_for(lambda: [pool for pool in report("pool", "list", cluster.mnt)["pools"]
                              if pool["used_bytes"] >= 40 * MIB], "the space to be known")[0]
    size = flash["used_bytes"] + flash["available_bytes"]
    text = f"""rules:
      - name: room
        when: {{pool: flash, fuller_than: {3500 * MIB // size}%, down_to: {2600 * MIB // size}%}}
        move: {{pool: disk}}"""
    higher = text.replace(f"than: {3500 * MIB // size}", "than: 95")
    assert run_policy(cluster, "--dry-run", "--file", policy_file(cluster, higher)) == {}

    def trial():
        return list(run_policy(cluster, "--dry-run", "--file", policy_file(cluster, text)))

    wait_for(lambda: trial() == ["/2", "/3", "/4", "/5"], "the MDS to know of space and reads")
    set_policy(cluster, text)
    wait_for(lambda: moves(cluster)["room"] >= 4, "the moves")
    assert run_policy(cluster) == {}
    assert [path.name for path in files if pools_of(path) == ["disk"]] == list("2345")
    assert_stored(cluster, files)


def test_a_pool_is_no_fuller_for_an_ost_that_is_away_or_for_what_a_purge_cannot_free(make_cluster):
    cluster = make_cluster(osts=2, ost_size="64M", settings={"mds.client_timeout": "2s"})
    write_synced(make_tiers(cluster, "0", "1").mnt / "file", bytes(8 * MIB))

    def purge(percent):
        set_policy(cluster, f"""
            grace: 1s
            rules:
              - name: room
                when: {{pool: flash, fuller_than: {percent}%, unchanged_for: 1s}}
                purge: true""")

    def has_taken_it():
        run_policy(cluster)
        return not sheen("find", cluster.mnt, "--type", "f")

    def spares_it(seconds):
        deadline = time.monotonic() + seconds
        return wait_for(lambda: has_taken_it() or time.monotonic() > deadline, "runs") and (
            not has_taken_it())

    purge(80)
    cluster.stop("oss0")
    await_state(cluster, 0, "down")
    assert spares_it(4)
    cluster.start("oss0")
    sheen("snapshot", "create", cluster.mnt, "past")
    purge(2)
    assert spares_it(2)
    sheen("snapshot", "delete", cluster.mnt, "past")
    wait_for(has_taken_it, "the file to be purged")


def test_a_move_that_cannot_keep_the_protection_fails_and_is_reported(tiers, rng):
    write_random(make(tiers.mnt / "coded", "-p disk --ec 2+1"), KIB, rng)
    set_policy(tiers, "rules: [{name: up, move: {pool: flash}}]")
    result = run("sheen", "policy", "run", tiers.mnt, check=False)
    assert result.returncode == 1
    assert "up: failed /coded -> flash: the layout needs 3 failure domains" in result.stdout
    assert "last: the layout needs 3" in sheen("policy", "status", tiers.mnt)
    assert pools_of(tiers.mnt / "coded") == ["disk"]
