"""Metrics, and Debian's Prometheus with the rules and the Grafana dashboard that we ship."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from job_load import Job, running
from support import MIB, assert_holds, run, sheen, wait_for, write_random, write_synced
from tools_support import HandMade
from web import NASTY, NASTY_SHOWN, ROOT, Web

pytestmark = pytest.mark.tcp_only

SHIPPED = ROOT / "packaging/prometheus"
# These need an NVMe drive or PostgreSQL.
RARE = {"sheen_drive_critical_warning", "sheen_drive_temperature_celsius", "sheen_drive_wear_ratio",
        "sheen_drive_spare_ratio", "sheen_drive_media_errors_total", "sheen_mds_standbys"}


def daemon_pages(web):
    return [target["labels"]["__metrics_path__"] for target in web.api("/metrics/targets")]


def as_job(name, *command):
    run(*command, env=os.environ | {"SLURM_JOB_ID": name})


def test_every_page_passes_promtool_and_counts_what_was_done(cluster, rng):
    web = Web(cluster)
    sheen("volume", "create", cluster.mnt / "volume", "--size", "1G")
    sheen("setstripe", "-c", "4", cluster.mnt)
    assert_holds(cluster.mnt2 / "file", write_random(cluster.mnt / "file", 8 * MIB, rng))
    as_job(NASTY, "dd", "if=/dev/zero", f"of={cluster.mnt}/job", "bs=1M", "count=4", "conv=fsync")
    wait_for(lambda: web.total("target_written_bytes_total") == 12 * MIB
             and web.total("target_read_bytes_total") == 8 * MIB
             and web.total("job_written_bytes_total") > 11.99 * MIB, "the servers' reports")
    assert web.total("job_written_bytes_total", job_id=NASTY_SHOWN) == pytest.approx(4 * MIB, abs=9)
    assert web.total("rail_received_bytes_total", target="sheen-OST0001") > 3 * MIB

    paths = daemon_pages(web)
    assert [path.split("/")[2] for path in paths] == 4 * ["ost"] + 2 * ["client"]
    assert web.total("oss_bytes_written_total", paths[0]) == 3 * MIB
    reader, writer = sorted(paths[4:], key=lambda path: web.total("client_write_calls_total", path))
    assert web.total("client_request_seconds_count", writer, op="fsync") >= 2
    assert web.total("client_request_seconds_count", reader, op="write") == 0
    for name, path, op in (("mds_call", "/metrics", "mount"), ("oss_call", paths[0], "write"),
                           ("client_request", reader, "read")):
        buckets = [value for labels, value in web.samples(f"{name}_seconds_bucket", path)
                   if labels["op"] == op]
        assert buckets == sorted(buckets)
        assert buckets[-1] == web.total(f"{name}_seconds_count", path, op=op) > 0

    pages = [web.page(path) for path in ("/metrics", *paths)]
    for page in pages:
        run("promtool", "check", "metrics", input=page)
    offered = RARE | set(re.findall(r"^(sheen_\w+)", "".join(pages), re.MULTILINE))
    for user in (*SHIPPED.iterdir(), ROOT / "packaging/grafana/sheen.json"):
        assert set(re.findall(r"\bsheen_\w+", user.read_text())) <= offered
    manual = (ROOT / "docs/monitoring.md").read_text()
    counters = json.loads(sheen("counters", "--json", cluster.mnt))
    named = {re.sub(r"^sheen_|_(bucket|sum|count)$", "", name) for name in offered}
    assert not {name for name in named
                if f"`{name}`" not in manual and name.removesuffix("_total") not in counters}


def test_the_series_of_jobs_are_bounded(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"web.job_series": 3})
    web = Web(cluster)
    for job in range(10):
        as_job(f"job{job}", "dd", "if=/dev/zero", f"of={cluster.mnt}/{job}", "bs=1M", "count=1",
               "conv=fsync")
    wait_for(lambda: web.total("job_written_bytes_total") > 9.99 * MIB, "all ten to be counted")
    assert len(web.samples("job_written_bytes_total")) == 3 + 1
    assert web.total("job_written_bytes_total", uid="others") > 6.99 * MIB
    sheen("param", "set", cluster.mnt, "web.job_series=0")
    wait_for(lambda: len(web.samples("job_written_bytes_total")) == 1, "the series to go")


def test_a_frozen_daemon_fails_its_own_page_alone_and_is_not_evicted(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.client_timeout": "60s"})
    web = Web(cluster)
    ost, client = daemon_pages(web)
    os.kill(cluster.pid("client1"), signal.SIGSTOP)
    try:
        assert [web.ask(path)[0].status for path in (client, ost, "/metrics")] == [502, 200, 200]
    finally:
        os.kill(cluster.pid("client1"), signal.SIGCONT)
    assert web.page(client) and web.total("mds_evictions_total") == 0


@contextlib.contextmanager
def prometheus(directory, web):
    """With the files that we ship, in which only the address and the times are changed."""
    (directory / "sheen.token").write_text(web.token + "\n")
    for file in SHIPPED.iterdir():
        text = file.read_text().replace("127.0.0.1:7987", web.host)
        (directory / file.name).write_text(re.sub(r"(interval|for): \d+s", r"\1: 1s", text))
    run("promtool", "check", "config", directory / "prometheus.yml")

    def ask(path, **query):
        url = f"http://127.0.0.1:9090/api/v1/{path}?{urlencode(query)}"
        with build_opener(ProxyHandler({})).open(url) as response:
            return json.load(response)["data"]

    def is_ready():
        with contextlib.suppress(OSError):
            return ask("query", query="1")

    with subprocess.Popen(["prometheus", f"--config.file={directory}/prometheus.yml",
                           f"--storage.tsdb.path={directory}/data", "--log.level=warn",
                           "--web.listen-address=127.0.0.1:9090"]) as server:
        try:
            wait_for(is_ready, "Prometheus to start")
            yield ask
        finally:
            server.terminate()


def test_prometheus_scrapes_every_daemon_and_a_killed_oss_fires_its_alert(cluster, tmp_path):
    run("promtool", "check", "rules", "--lint-fatal", SHIPPED / "sheen.rules.yml")
    panels = json.loads((ROOT / "packaging/grafana/sheen.json").read_text())["panels"]
    queries = [target["expr"].replace("$mds", ".*").replace("$__rate_interval", "1m")
               for panel in panels for target in panel["targets"]]
    with prometheus(tmp_path, Web(cluster)) as ask:
        def values(query):
            return [float(series["value"][1]) for series in ask("query", query=query)["result"]]

        def firing():
            return [(alert["labels"]["alertname"], alert["annotations"]["summary"])
                    for alert in ask("alerts")["alerts"] if alert["state"] == "firing"]

        write_synced(cluster.mnt / "file", MIB * b"x")
        wait_for(lambda: values("up") == (1 + 4 + 2) * [1], "every page to be scraped")
        with running(Job(NASTY, "read", [cluster.mnt2 / "file"]),
                     Job(None, "call", [cluster.mnt / "new"])):
            wait_for(lambda: all(values(query) or "temperature" in query for query in queries),
                     "each of Grafana's panels to have data")
        assert NASTY_SHOWN in ask("label/job_id/values")
        assert not firing()

        cluster.kill("oss1")
        assert wait_for(firing, "an alert") == [("SheenTargetDown", "sheen-OST0001 is not up")]
        cluster.start("oss1")
        wait_for(lambda: not firing(), "the alert to end")


def test_a_daemon_with_no_log_file_logs_to_syslog(tmp_path):
    made, dev = HandMade(tmp_path), tmp_path / "dev"
    run(*made.mdt, tmp_path / "mdt")
    dev.mkdir()
    (dev / "null").touch()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.bind(str(dev / "log"))
        log.settimeout(30)
        script = ('mount --bind /dev/null "$1/null" && mount --rbind "$1" /dev && shift && "$@"')
        run("unshare", "--mount", "sh", "-c", script, "sh", dev, "mount.sheen", tmp_path / "mdt",
            tmp_path / "mdt", "-o", f"pidfile={tmp_path}/pid,net.listen={made.nid}")
        pid = int((tmp_path / "pid").read_text())
        try:
            # The facility is daemon, and the level info.
            assert re.match(rf"<30>.* sheen-mds\[{pid}\]: \w+", log.recv(4096).decode())
        finally:
            os.kill(pid, signal.SIGTERM)
        while b"stopping" not in log.recv(4096):
            continue
