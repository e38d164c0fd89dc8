"""What the REST API says, against what the commands say and what was done."""

import os
import signal
import subprocess
import sys

import pytest

from job_load import Job, running
from rails import RailSite
from support import MIB, documented, run, sheen, wait_for, write_synced
from tools_support import report
from users import OWNER, STRANGER
from web import NASTY, NASTY_SHOWN, Web

pytestmark = pytest.mark.tcp_only


def test_a_dead_ost_is_a_problem_with_advice(cluster):
    web = Web(cluster)
    assert web.api("status")["healthy"] and not web.problems()
    cluster.stop("oss2")
    status = web.api("status")
    (problem,) = status["problems"]
    assert not status["healthy"] and problem["severity"] == "critical"
    assert problem["text"] == "sheen-OST0002 is down"
    assert "sheen ost fail MOUNT 2" in problem["advice"]
    assert web.ask("/metrics/ost/2")[0].status == 502
    cluster.start("oss2")
    assert not web.problems()


def test_load_and_the_forecast_follow_a_writer(make_cluster):
    cluster = make_cluster(osts=2, clients=1)
    sheen("pool", "new", cluster.mnt, "busy", "0")
    sheen("pool", "new", cluster.mnt, "idle", "1")
    sheen("setstripe", "-p", "busy", cluster.mnt)
    web, names = Web(cluster), iter(range(10000))

    def forecast_after_more():
        write_synced(cluster.mnt / str(next(names)), MIB // 4 * b"x")
        pools = {pool["name"]: pool for pool in web.api("status")["pools"]}
        return pools if pools["busy"]["seconds_until_full"] else None

    pools = wait_for(forecast_after_more, "a forecast")
    busy, idle = pools["busy"], pools["idle"]
    assert busy["seconds_until_full"] == pytest.approx(
        busy["available_bytes"] / busy["growth_bytes"], rel=0.01, abs=1)
    assert idle["growth_bytes"] == 0 and idle["seconds_until_full"] is None
    assert pools[None]["used_bytes"] == busy["used_bytes"] > 0

    samples = web.api("history")["samples"]
    assert any(sample["written_bytes"] and sample["write_ms"] for sample in samples)
    assert any(sample["operations"] and sample["metadata_ms"] for sample in samples)
    assert not any(sample["read_bytes"] or sample["read_ms"] for sample in samples)
    assert web.api("history", after=samples[1]["time_ms"])["samples"][0] == samples[2]
    assert web.api("history", step=60)["step"] == 60
    assert "1 or 60" in web.api("history", 400, step=2)["error"]
    assert "whole number" in web.api("history", 400, after="-1")["error"]


def test_lists_agree_with_the_commands_and_names_stay_text(make_cluster):
    cluster = make_cluster(osts=1)
    web, volume = Web(cluster), cluster.mnt / NASTY
    sheen("volume", "create", volume, "--size", "1G")
    for uid, limit in ((OWNER, "100M"), (STRANGER, "2M")):
        sheen("setquota", "-u", uid, "-B", limit, volume)
        write_synced(volume / str(uid), MIB * b"x")
        os.chown(volume / str(uid), uid, uid)
    sheen("du", volume)
    volumes = web.api("volumes")
    assert volumes == report("volume", "list", cluster.mnt) | {"next": None}
    assert volumes["volumes"][1]["path"] == f"/{NASTY_SHOWN}"
    assert web.api("volumes", first=1)["volumes"] == volumes["volumes"][1:]
    assert [(quota["id"], quota["bytes"]["used"]) for quota in web.api("quotas")["quotas"]] == \
        [(STRANGER, MIB), (OWNER, MIB)]
    assert web.api("params") == report("param", "list", cluster.mnt)
    assert [client["name"] for client in web.api("clients")["clients"]] == \
        [client["name"] for client in report("client", "list", cluster.mnt)["clients"]]
    with running(Job(NASTY, "write", [cluster.mnt / "file"])):
        wait_for(lambda: any(job["job"] == NASTY_SHOWN and job["written_bytes"]
                             for job in web.api("jobs")["jobs"]), "the job")


def test_long_lists_have_a_bound(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    web = Web(cluster)
    for number in range(101):
        sheen("volume", "create", cluster.mnt / f"v{number}")
    first = web.api("volumes")
    rest = web.api("volumes", first=first["next"])
    assert (len(first["volumes"]), len(rest["volumes"]), rest["next"]) == (100, 2, None)

    sheen("setquota", "-U", "-I", "10", cluster.mnt)
    for uid in [*range(1, 1201), 700, 700, 3]:
        os.mknod(path := cluster.mnt / os.urandom(8).hex())
        os.chown(path, uid, 0)
    quotas = web.api("quotas")
    assert (quotas["total"], len(quotas["quotas"])) == (1200, 100)
    assert [quota["id"] for quota in quotas["quotas"][:3]] == [700, 3, 1]


@pytest.mark.parametrize("flags", ["-c 3", "-N 2 -c 2", "--ec 2+1", "-E 1M -c 1 -E 8M -c 2 -E -1"])
def test_a_layout_is_the_one_that_getstripe_shows(shared_cluster, dirs, flags):
    path = dirs[0] / "below" / NASTY
    path.parent.mkdir()
    sheen("setstripe", *flags.split(), path)
    write_synced(path, 4 * MIB * b"x")
    layout = Web(shared_cluster).api("layout", path=f"/{path.relative_to(shared_cluster.mnt)}")
    assert layout["size"] == 4 * MIB and layout["path"].endswith(NASTY_SHOWN)
    (shown,) = report("getstripe", path)
    assert layout["components"] == shown["components"]


def test_a_path_that_names_no_file_is_refused(shared_cluster, dirs):
    web, here = Web(shared_cluster), dirs[0].relative_to(shared_cluster.mnt)
    write_synced(dirs[0] / "file", b"x")
    (dirs[0] / "link").symlink_to(".")
    run("sync", dirs[0])
    assert web.api("layout", path=f"{here}//file")["size"] == 1
    for path in ("absent", "file/below", "link/file", "../..", 300 * "a"):
        assert "no such file" in web.api("layout", 404, path=f"{here}/{path}")["error"]
    for path, why in ((here, "regular"), (f"{here}/link", "regular"), (f"{here}/file\0", "NUL"),
                      (2100 * "a/", "4096"), ("", "regular")):
        assert why in web.api("layout", 400, path=path)["error"]
    assert "'path'" in web.api("layout", 400)["error"]


def test_the_api_leaves_a_frozen_client_alone(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    web = Web(cluster)
    sheen("volume", "create", cluster.mnt / "volume", "--size", "1G")
    (cluster.mnt / "volume/own").mkdir()
    write_synced(cluster.mnt / "volume/own/file", b"x")
    os.kill(cluster.pid("client1"), signal.SIGSTOP)
    try:
        assert web.api("layout", path="/volume/own/file")["size"] == 1
        for page in ("status", "jobs", "clients", "volumes", "quotas", "params"):
            web.api(page)
    finally:
        os.kill(cluster.pid("client1"), signal.SIGCONT)
    assert "evicting" not in cluster.log("mds")


def test_the_manuals_example_runs(shared_cluster):
    commands = documented("api.md", "sh").replace(
        "--mgsnode mds1@tcp0 --key /etc/sheen/scratch.key", " ".join(shared_cluster.admin_flags()))
    output = run("sh", "-ec", commands.replace("127.0.0.1:7987", Web(shared_cluster).host)).stdout
    assert '"fsname":"sheen"' in output


def test_a_rail_that_loses_its_link_is_a_problem(tmp_path):
    site = RailSite(tmp_path / "site")
    ask = ("import json, sys, urllib.request as r; a = json.load(sys.stdin); print(r.urlopen("
           "r.Request(a['url'] + 'api/v1/status', None, {'Authorization': 'Bearer ' + a['token']})"
           ").read().decode())")
    try:
        access = run(*site.on("client1"), "sheen", "dashboard", "--json", site.mnt).stdout

        def complains():
            text = subprocess.check_output([*site.on("mds"), sys.executable, "-c", ask],
                                           input=access, text=True)
            return f"The rail {site.address('oss', 1)}" in text

        assert not complains()
        run(*site.on("switch"), "ip", "link", "set", "oss-1", "down")
        wait_for(complains, "the rail to be missed")
        run(*site.on("switch"), "ip", "link", "set", "oss-1", "up")
        wait_for(lambda: not complains(), "the rail to be back")
    finally:
        site.unmount()
