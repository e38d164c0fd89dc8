"""sheen up, down and doctor on one machine, with directories for targets."""

import json
import os
import pty
import re
import shutil
import socket

import pytest

from support import (MIB, ROOT, assert_holds, mounts, refusal, run, sheen, wait_for, write_random,
                     write_synced)

pytestmark = pytest.mark.tcp_only

FILE = """\
fsname: scratch
key: {dir}/key
mds:
  host: one
  nids: 127.0.0.1:7001@tcp0
  directory: {dir}/mdt
  mount: {dir}/srv/mdt0
osts:
  - {{host: one, index: 0, directory: {dir}/ost0, mount: {dir}/srv/ost0, pools: [flash, all]}}
  - {{host: two, index: 1, directory: {dir}/ost1, mount: {dir}/srv/ost1, pools: all, size: 1G}}
clients:
  - {{hosts: ["tw?"], mount: {dir}/mnt, options: ro}}
  - {{hosts: "*", mount: {dir}/mnt}}
settings:
  web: {{listen: ""}}
  client: {{connect_timeout: 30s}}
"""


class Cluster:
    def __init__(self, directory):
        self.dir = directory
        self.file = directory / "cluster.yaml"
        self.file.write_text(FILE.format(dir=directory))
        for name in ("mdt", "ost0", "ost1"):
            (directory / name).mkdir()

    def edit(self, old, new):
        assert old in self.file.read_text()
        self.file.write_text(self.file.read_text().replace(old, new))

    def report(self, command, *flags, host="one"):
        result = run("sheen", command, self.file, "--host", host, "--json", *flags, check=False)
        report = json.loads(result.stdout)
        assert result.returncode == len(result.stderr.splitlines()) == (0 if report["ok"] else 1)
        return report

    def does(self, *flags, host="one"):
        report = self.report("up", *flags, host=host)
        assert report["ok"], report
        return [f"{each['action']} {each['name']}" for each in report["actions"]]

    def fails(self, command, *flags, host="one"):
        checks = self.report(command, *flags, host=host)["checks"]
        return {each["name"]: f"{each['found']}; {each['mend']}"
                for each in checks if each["result"] == "failed"}

    def warnings(self, command, name="mounts"):
        return " ".join(each["found"] for each in self.report(command)["checks"]
                        if (each["result"], each["name"]) == ("warning", name))

    def down(self, *flags, host="one"):
        sheen("down", self.file, "--host", host, *flags)

    def mounted(self):
        return {point.name for point in mounts() if point.is_relative_to(self.dir)}

    def is_blank(self, *names):
        return not any(os.listdir(self.dir / name) for name in names)


@pytest.fixture
def site(tmp_path):
    site = Cluster(tmp_path)
    yield site
    for host in ("two", "one"):
        site.down(host=host)
    assert not site.mounted()


def test_it_does_what_the_dry_run_showed_and_then_nothing(site, rng):
    plan = ["format scratch-MDT0000", "mount scratch-MDT0000", "format scratch-OST0000",
            "mount scratch-OST0000", "mount client"]
    assert site.does("--dry-run", "--format") == plan
    assert "--format" in site.fails("up")["scratch-MDT0000"]
    assert site.is_blank("mdt", "ost0") and not (site.dir / "key").exists() and not site.mounted()

    assert site.does("--format") == plan + 2 * ["pool scratch-OST0000"]
    assert site.does("--format", host="TWO.example") == [
        "format scratch-OST0001", "mount scratch-OST0001", "pool scratch-OST0001"]
    pools = json.loads(sheen("pool", "list", site.dir / "mnt", "--json"))["pools"]
    assert {pool["name"]: pool["osts"] for pool in pools} == {"flash": [0], "all": [0, 1]}
    data = write_random(site.dir / "mnt/file", MIB, rng)

    def state():
        status = json.loads(sheen("status", site.dir / "mnt", "--json"))
        return status["epoch"], [ost["nids"] for ost in status["osts"]], site.mounted()

    before = state()
    assert site.does() == site.does("--format") == site.does("--format", "--replace", 0) == []
    assert state() == before
    assert site.report("doctor")["ok"]

    with (site.dir / "mnt/file").open("rb"):
        assert "busy" in site.fails("down")["client"]
        assert state() == before
        site.down("--servers")
        assert site.mounted() == {"mnt", "ost1"}
        assert site.does() == ["mount scratch-MDT0000", "mount scratch-OST0000"]

    # The first entry that fits a host counts.
    run("umount.sheen", site.dir / "mnt")
    assert site.does(host="two") == ["mount client"]
    assert os.statvfs(site.dir / "mnt").f_flag & os.ST_RDONLY
    assert_holds(site.dir / "mnt/file", data)


@pytest.mark.parametrize("answer, formats", [("\n", False), ("yesterday\n", False), ("y\n", True)])
def test_at_a_terminal_it_asks(site, answer, formats):
    master, terminal = pty.openpty()
    os.write(master, answer.encode())
    result = run("sheen", "up", site.file, "--host=one", stdin=terminal, check=False)
    os.close(master)
    os.close(terminal)
    assert f"Would format {site.dir}/ost0 as scratch-OST0000" in result.stdout
    assert (result.returncode == 0) == formats != site.is_blank("mdt", "ost0")


def test_a_target_that_has_vanished_is_not_made_anew(site):
    site.does("--format")
    site.edit("index: 1", "index: 7")
    site.edit("index: 0", "index: 1")
    site.edit("index: 7", "index: 0")
    found = site.fails("up", "--format", "--replace=0", host="two")
    assert "is running" in found["scratch-OST0000"]
    assert "has scratch-OST0000 mounted" in site.fails("up", "--format")["scratch-OST0001"]
    site.edit("one, index: 1", "one, index: 0")
    site.edit("two, index: 0", "two, index: 1")
    site.down()
    assert "only the MDS knows" in site.fails("doctor", host="two")["scratch-OST0001"]

    for name in ("mdt", "key"):
        (site.dir / name).rename(site.dir / f"{name}.away")
        (site.dir / "mdt").mkdir(exist_ok=True)
        assert "sheen restore" in site.fails("up", "--format", "--dry-run")["scratch-MDT0000"]
    assert "OST0000 shows" in site.fails("up", "--format")["scratch-MDT0000"]
    assert site.is_blank("mdt", "ost1")
    for name in ("mdt", "key"):
        (site.dir / f"{name}.away").rename(site.dir / name)

    shutil.rmtree(site.dir / "ost0")
    assert "mount its disk" in site.fails("up", "--format")["scratch-OST0000"]
    assert site.mounted() == {"mdt0", "mnt"}
    (site.dir / "ost0").mkdir()
    assert "--replace 0" in site.fails("up", "--format")["scratch-OST0000"]
    assert "--format" in site.fails("up", "--replace=0")["scratch-OST0000"]
    assert "no OST 1" in refusal("sheen", "up", site.file, "--host=one", "--format", "--replace=1")
    assert site.is_blank("ost0")
    (site.dir / "ost0/mine").touch()
    assert "other files" in site.fails("up", "--format", "--replace=0")["scratch-OST0000"]
    (site.dir / "ost0/mine").unlink()
    assert "format scratch-OST0000" in site.does("--format", "--replace=0")


def test_a_taken_port_and_a_wrong_key_are_named(site):
    with socket.create_server(("127.0.0.1", 7001)):
        assert "ss -ltnp" in site.fails("up", "--format")["port"]
    assert site.is_blank("mdt")

    site.does("--format")
    run("mkfs.sheen", "--mgs", "--mdt", "--fsname=a", f"--key={site.dir}/wrong", site.dir / "a")
    site.edit("size: 1G", f"options: key={site.dir}/wrong")
    for command in (["doctor"], ["up", "--format"]):
        assert "refuses the key" in site.fails(*command, host="two")["mds"]
    assert site.is_blank("ost1")


def test_where_the_file_and_the_mounts_differ_it_warns(site):
    (site.dir / "mnt").mkdir()
    (site.dir / "mnt/local").touch()
    assert "hides" in site.warnings("doctor")
    site.does("--format")
    assert not site.warnings("doctor")
    assert "web.listen is empty" in site.warnings("doctor", "dashboard")
    for old, new, words in [('"*",', '"*", subdir: team,', "/scratch/team"),
                            ('"*",', '"*", options: ro,', "not read-only"),
                            ("host: one, index", "host: six, index", "ost0 is mounted")]:
        site.edit(old, new)
        assert words in site.warnings("up") and words in site.warnings("doctor")
        site.edit(new, old)
    site.edit("host: one, index", "host: six, index")
    assert "ost0 is mounted" in site.warnings("down")
    site.edit("host: six, index", "host: one, index")


def test_a_short_name_that_fits_two_hosts_is_refused(site):
    site.edit("host: one, index", "host: two.rack1, index")
    site.edit("host: two, index", "host: two.rack2, index")
    site.edit('"*"', '"*.gpu"')
    assert "two.rack1 or two.rack2" in site.report("up", "--format", host="two")["error"]
    assert "no part" in site.report("up", "--format", host="three")["error"]
    assert site.is_blank("ost0", "ost1")
    site.edit("two.rack1", "one")


def test_sheen_param_wins_over_the_files_settings(site):
    site.edit("  client: {", "  mds: {drain_failing: 1}\n  client: {")
    site.edit("srv/mdt0\n", f"srv/mdt0\n  options: log={site.dir}/mds.log\n")
    site.does("--format")
    sheen("param", "set", site.dir / "mnt", "mds.drain_failing=2")
    wait_for(lambda: "drain_failing has changed" in (site.dir / "mds.log").read_text(), "the MDS")


def test_down_fails_for_as_long_as_a_client_has_writes(site):
    site.does("--format")
    write_synced(site.dir / "mnt/file", b"first")
    run("umount.sheen", site.dir / "srv/ost0")
    with (site.dir / "mnt/file").open("ab") as file:
        file.write(b" and second")
    for _ in range(2):
        assert "still has writes" in site.fails("down")["client"]
        assert site.mounted() == {"mdt0"}
    site.does()
    wait_for(lambda: (site.dir / "mnt/file").read_bytes() == b"first and second", "the write")


def test_a_daemon_that_crashes_comes_back(site, rng):
    pid_file = site.dir / "oss.pid"
    site.edit("pools: [flash, all]", f"options: [pidfile={pid_file}]")
    site.does("--format")
    pid = pid_file.read_text()
    run("kill", "-KILL", pid.strip())
    wait_for(lambda: pid_file.read_text() not in ("", pid), "a new server")
    assert_holds(site.dir / "mnt/file", write_random(site.dir / "mnt/file", MIB, rng))


GOOD = "fsname: a\nmds: {host: m, device: /dev/a}\n"
OST = "osts:\n- {host: o, index: 0, device: /dev/b}\n"
MISTAKES = [
    ("", 1, "fsname"),
    ("fsname: a\n", 1, "mds"),
    ("- a\n", 1, "key: value"),
    ("fsname: a b\n", 1, "a b"),
    (GOOD + "fsname: b\n", 3, "line 1"),
    (GOOD + "ost: []\n", 3, "osts"),
    (GOOD + "key:\n", 3, "no value"),
    (GOOD + "key: etc/key\n", 3, "full path"),
    (GOOD + 'key: "/a\\nb"\n', 3, "line break"),
    (GOOD + "---\n" + GOOD, 3, "second document"),
    (GOOD + "osts:\n\t- {}\n", 4, "tab"),
    (GOOD + "key:\u00a0/etc/key\n", 3, "no-break space"),
    (GOOD + "osts:\n  host: o\n", 4, "list"),
    (GOOD + "osts:\n- host: o\n  device: /dev/b\n", 4, "index"),
    (GOOD + "osts:\n- {host: o, index: 65536}\n", 4, "65535"),
    (GOOD + "osts:\n- {host: o, size: 1.5T}\n", 4, "1.5T"),
    (GOOD + "osts:\n- {host: o, index: 1, device: /a, directory: /b}\n", 4, "either"),
    (GOOD + "osts:\n- {host: o, index: 1, directory: /a, mount: /a/}\n", 4, "another 'mount:'"),
    (GOOD + OST + "- {host: p, index: 0, device: /dev/c}\n", 5, "line 4"),
    (GOOD + OST + "- {host: o, index: 1, device: /dev/b}\n", 5, "line 4"),
    (GOOD + "standbys: [{host: s, directory: /a}]\n", 3, "database"),
    (GOOD + "clients:\n- hosts: *gpu\n", 4, "quotes"),
    (GOOD + "clients:\n- hosts: gpu[01-16]\n", 4, "gpu0[1-9]"),
    (GOOD + "clients:\n- {hosts: a, options: foreground}\n", 4, "foreground"),
    (GOOD + "clients:\n- {hosts: a, options: client.loops=many}\n", 4, "many"),
    (GOOD + "settings:\n  client:\n    cache: 4G\n", 5, "cache_size"),
    (GOOD + "settings:\n  client:\n    loops: 1\n    loops: 2\n", 6, "duplicate"),
    (GOOD + "osts: " + "[" * 100000, 3, "expected"),
]


def test_a_mistake_is_refused_with_its_line(tmp_path):
    file = tmp_path / "cluster.yaml"
    for text, line, words in MISTAKES:
        file.write_text(text)
        said = refusal("sheen", "up", "--dry-run", "--host=m", file)
        assert f"{file}, line {line}: " in said and words in said, text[:200]
    file.write_text(GOOD + "#" * MIB)
    assert "larger than 1M" in refusal("sheen", "doctor", file)
    file.write_text(GOOD)
    assert "--host" in refusal("sheen", "up", "--host=stranger", file)


def test_the_example_is_read_with_all_its_options_and_as_windows_saves_it(tmp_path):
    text = (ROOT / "tools/sheen/cluster.example.yaml").read_text()
    full = re.sub(r"(?m)^( *)# ", r"\1", text[text.index("fsname:"):])
    file = tmp_path / "cluster.yaml"
    for variant in (text, full, "\ufeff" + full.replace("\n", "\r\n")):
        file.write_text(variant)
        assert "/srv/scratch/ost1 was not mounted" in sheen("down", "--host=oss1", file)
