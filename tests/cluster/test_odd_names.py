"""Names with newlines, spaces and bytes that are not UTF-8, in calls and in the tools' output."""

import json
import os
import re

import pytest
from support import mounts, refusal, run, sheen
from tools_support import report

pytestmark = pytest.mark.tcp_only

# Each name, and how every tool shows it.
SHOWN = {
    b"new\nline": r"new\nline",
    b" two  spaces ": " two  spaces ",
    b"\xff\xc0\xaf\xed\xa0\x80": r"\xff\xc0\xaf\xed\xa0\x80",
    b"\x1b[2J\t\r\x7f": r"\x1b[2J\t\x0d\x7f",
    b'"quoted", \\n #%s': r'"quoted", \\n #%s',
    "é雪🙂".encode(): "é雪🙂",
    "\u0085\u2028\u2029\uffff".encode(): r"\xc2\x85\xe2\x80\xa8\xe2\x80\xa9\xef\xbf\xbf",
}
NAMES = [os.fsdecode(name) for name in SHOWN]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_every_call_takes_the_name(dirs, name):
    a, b = (each / name for each in dirs)
    a.mkdir()
    (b / name).write_bytes(b"data")
    os.link(a / name, a / f"{name}1")
    os.symlink(name, a / f"{name}2")
    os.mkfifo(a / f"{name}3")
    os.rename(b / f"{name}1", b / f"{name}4")
    os.truncate(b / f"{name}2", 2)
    os.setxattr(a / name, f"user.{name}", b"value")

    assert sorted(os.listdir(b)) == [name, f"{name}2", f"{name}3", f"{name}4"]
    assert os.readlink(b / f"{name}2") == name
    assert (a / f"{name}4").read_bytes() == b"da"
    assert os.listxattr(b / name) == [f"user.{name}"]
    assert os.getxattr(b / name, f"user.{name}") == b"value"
    os.removexattr(b / name, f"user.{name}")
    for each in os.listdir(a):
        (b / each).unlink()
    a.rmdir()
    assert os.listdir(dirs[1]) == []


def test_the_layout_tools_show_each_name_on_one_line(dirs):
    a, b = dirs
    shown = list(SHOWN.values())
    sheen("setstripe", "-c", 2, *NAMES, cwd=a)
    entries = sheen("getstripe", *NAMES, cwd=b).split("\n\n")[:-1]
    assert [entry.splitlines()[0] for entry in entries] == shown
    assert [entry["path"] for entry in report("getstripe", *NAMES, cwd=b)] == shown
    yaml = sheen("getstripe", "-y", *NAMES, cwd=b)
    assert [json.loads(path) for path in re.findall("^path: (.*)", yaml, re.MULTILINE)] == shown
    walked = report("getstripe", "-r", ".", cwd=b)
    assert {entry["path"] for entry in walked} == {".", *(f"./{name}" for name in shown)}


@pytest.mark.parametrize("command", ["getstripe", "setstripe -c 1", "df", "status", "counters"])
def test_an_error_shows_the_name_on_one_line(dirs, command):
    line = refusal("sheen", *command.split(), "/".join([*NAMES, "absent"]), cwd=dirs[0])
    assert "/".join(SHOWN.values()) in line and "No such file" in line


def test_an_error_about_a_long_path_keeps_its_cause(dirs):
    absent = "/".join([os.fsdecode(b"\xff" * 200)] * 15)
    assert "No such file" in refusal("sheen", "getstripe", absent, cwd=dirs[0])


def test_a_cluster_runs_under_such_a_name(tmp_path):
    directory, shown = tmp_path / "".join(NAMES), f"{tmp_path}/{''.join(SHOWN.values())}"
    mnt = directory / "mnt"
    assert f"Mounted on {shown}/mnt\n" in sheen("local", "up", directory, "--osts", 1)
    try:
        assert f" {shown}/mnt[OST:0]\n" in sheen("df", mnt)
        assert [entry["mount"] for entry in report("df", mnt)] == [f"{shown}/mnt"]
        assert f" {shown}/mnt[OST:0]\n" in run("sheen", "df", check=False).stdout
        assert report("status", mnt)["healthy"]
        assert report("counters", mnt)["client_mds_calls"] > 0
        failed = run("sheen", "status", "--json", directory, check=False)
        assert json.loads(failed.stdout)["error"].startswith(shown)
        log = (directory / "log" / "client1.log").read_bytes().decode()
        assert f"mounted on {shown}/mnt\n" in log
    finally:
        sheen("local", "down", directory)
    assert not [mount for mount in mounts() if mount.is_relative_to(tmp_path)]
