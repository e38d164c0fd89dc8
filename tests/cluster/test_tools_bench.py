"""sheen bench: what it measures, whom it names, and that it leaves nothing behind."""

import json
import os
import re
import signal
import subprocess

import pytest

from cluster import mount_counters
from support import MIB, refusal, run, sheen, wait_for, write_synced
from tools_support import unchanged

pytestmark = pytest.mark.tcp_only

SMALL = ["--size", "2M", "--files", "20"]
DATA = ["write_bytes_per_second", "read_bytes_per_second", "small_read_us"]


def bench(path, *flags):
    """The report, which must agree with the exit status and with the one line on stderr."""
    result = run("sheen", "bench", "--json", *SMALL, *flags, path, check=False)
    found = json.loads(result.stdout)
    assert result.returncode == (0 if found["ok"] else 1)
    assert result.stderr == ("" if found["ok"] else f"sheen: {found['error']}\n")
    return found


def states(found):
    return [ost["state"] for ost in found["osts"]]


def test_it_measures_everything_and_leaves_the_files_alone(dirs):
    here = dirs[0]
    (here / "precious").write_bytes(b"data")
    with unchanged(here):
        before = mount_counters(here)["client_read_calls"]
        found = bench(here)
        read_calls = mount_counters(here)["client_read_calls"] - before

    assert found["mdt"]["state"] == "ok" and found["mdt"]["round_trip_us"] > 0
    assert [ost["index"] for ost in found["osts"]] == [0, 1, 2, 3]
    for ost in found["osts"]:
        assert all(ost[key] > 0 for key in ["round_trip_us", "network_bytes_per_second", *DATA])
        assert ost["written_bytes"] == 2 * MIB
        assert ost["small_read_calls"] == ost["small_reads"] > 0
    assert read_calls >= sum(ost["small_reads"] + 2 for ost in found["osts"])

    routes = {(row["directory"], row["call"]): row["through"] for row in found["metadata"]}
    assert routes["owned", "create"] == routes["owned", "remove"] == "log"
    assert routes["shared", "create"] == routes["shared", "remove"] == "mds"
    assert routes["owned", "stat"] == "cache" and ("shared", "stat") in routes
    assert all(row["per_second"] > 0 and row["files"] == 20 for row in found["metadata"])


def test_time_and_the_choice_of_osts_limit_the_work(dirs):
    found = bench(dirs[0], "--ost", "2", "--size", "1T", "--files", "10000000", "--time", "20ms")
    assert found["ok"] and [ost["name"] for ost in found["osts"]] == ["sheen-OST0002"]
    assert 0 < found["osts"][0]["written_bytes"] < 1024 * MIB
    assert "has no OST 9" in refusal("sheen", "bench", "--ost", "1,9", dirs[0])


@pytest.mark.parametrize(
    "number, files, awaited",
    [(signal.SIGINT, 10**7, "*/owned/10"), (signal.SIGTERM, 1, "*/sheen-OST0000")],
)
def test_a_signal_ends_it_with_nothing_left(dirs, number, files, awaited):
    here = dirs[0]
    command = ["env", "--default-signal", "sheen", "bench", "-o0", "--time=1m", "--size=1G"]
    command += [f"--files={files}", here]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as child:
        wait_for(lambda: list(here.glob(awaited)), awaited)
        os.killpg(child.pid, number)
        assert child.communicate()[1] == b""
    assert child.returncode == -number
    assert os.listdir(dirs[1]) == []


def test_a_slow_ost_is_named_and_no_other(make_cluster):
    cluster = make_cluster(osts=3, clients=1)
    # Whatever the root's default is, each file must lie on the OST that is measured.
    sheen("setstripe", "-c", "-1", cluster.mnt)
    cluster.restart("oss1", faults="oss_before_write=delay:400ms")
    result = run("sheen", "bench", *SMALL, "--size", "1M", cluster.mnt, check=False)
    assert result.returncode == 1 and "sheen-OST0001 is slow" in result.stderr
    assert re.findall(r"^(\S+) is slow: writes take", result.stdout, re.M) == ["sheen-OST0001"]
    assert re.search(r"^sheen-OST0001 +slow ", result.stdout, re.M)
    assert re.search(r"^shared +create +20 +\d+ +mds$", result.stdout, re.M)


def test_servers_that_are_down_or_stuck_are_named_and_not_waited_for(make_cluster):
    cluster = make_cluster(osts=3, clients=1)
    cluster.stop("oss0")
    cluster.restart("oss1", faults="oss_before_write=delay:5m")
    found = bench(cluster.mnt, "--timeout", "1s")
    assert states(found) == ["down", "stalled", "ok"]
    assert "sheen-OST0000 is down, sheen-OST0001 is stalled" in found["error"]
    assert [found["osts"][1][key] for key in DATA] == [None] * 3
    assert all(found["osts"][2][key] > 0 for key in DATA)
    assert os.listdir(cluster.mnt) == []

    cluster.kill("oss1")
    cluster.start("oss0")
    cluster.start("oss1")
    cluster.stop("mds")
    assert "the MDS does not answer" in bench(cluster.mnt, "--timeout", "1s")["error"]
    cluster.start("mds")


def test_it_spares_full_osts_and_explains_a_read_only_mount(make_cluster, tmp_path):
    cluster = make_cluster(osts=2, clients=1, ost_size="16M")
    sheen("setstripe", "-i", "0", cluster.mnt / "filler")
    write_synced(cluster.mnt / "filler", bytes(10 * MIB))
    found = bench(cluster.mnt, "--size", "16M")
    full, other = found["osts"]
    assert states(found) == ["full", "ok"] and "make room" in full["error"]
    assert full["written_bytes"] == 0 and full["round_trip_us"] > 0
    assert 0 < other["written_bytes"] <= 4 * MIB

    spare = tmp_path / "spare"
    spare.mkdir()
    run("mount.sheen", cluster.source(), spare, "-o", f"ro,key={cluster.key}")
    found = bench(spare)
    run("umount", spare)
    assert "is read-only" in found["error"] and found["metadata"] == []
    assert found["osts"][1]["round_trip_us"] > 0 and found["osts"][1]["written_bytes"] == 0


def test_bad_input_gets_one_line(dirs, tmp_path):
    for flag in ["--size=4K", "--size=big", "--time=0", "--time=1.5s", "--files=0", "--timeout=x"]:
        assert flag.split("=")[0] in refusal("sheen", "bench", flag, dirs[0], status=2)
    assert "3-1" in refusal("sheen", "bench", "--ost=3-1", dirs[0], status=2)
    assert "mount point" in refusal("sheen", "bench", status=2)
    assert "not on a Sheen mount" in refusal("sheen", "bench", tmp_path)
    assert "No such file" in refusal("sheen", "bench", dirs[0] / "file")
    (dirs[0] / "file").touch()
    assert "not a directory" in refusal("sheen", "bench", dirs[0] / "file")
