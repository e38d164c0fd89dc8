"""The dashboard, in Chromium."""

import os
import re

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from job_load import Job, running
from support import MIB, sheen, wait_for, write_synced
from users import OWNER
from web import NASTY, NASTY_SHOWN, Web

pytestmark = pytest.mark.tcp_only


class Page:
    def __init__(self, driver):
        self.driver = driver

    def text(self, selector):
        """What can be seen of all that match."""
        return self.driver.execute_script(
            "return [...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
            ".map((e) => e.innerText ?? e.textContent).join('\\n')", selector)

    def count(self, selector):
        return len(self.driver.find_elements("css selector", selector))

    def await_text(self, selector, pattern):
        return wait_for(lambda: re.search(pattern, self.text(selector), re.DOTALL),
                        f"{selector} to show {pattern}")

    def enter(self, selector, text):
        field = self.driver.find_element("css selector", selector)
        field.clear()
        field.send_keys(text + "\n")

    def console(self):
        return [entry["message"] for entry in self.driver.get_log("browser")]


@pytest.fixture
def page(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
                 "--disable-background-networking", "--disable-component-update",
                 "--window-size=1400,1400", f"--user-data-dir={tmp_path}/chromium"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
    # The browser's own first page may have had something to say.
    driver.get("about:blank")
    driver.get_log("browser")
    yield Page(driver)
    driver.quit()


def furnish(cluster):
    """Files of 4 MiB in a code, in a volume with a quota."""
    volume = cluster.mnt / "vision"
    sheen("pool", "new", cluster.mnt, "flash", "0-1")
    sheen("volume", "create", volume, "--size", "1G", "--ec", "2+1")
    sheen("setquota", "-u", OWNER, "-B", "64M", volume)
    for number in range(12):
        write_synced(volume / f"shard{number}", os.urandom(4 * MIB))
        os.chown(volume / f"shard{number}", OWNER, OWNER)
    sheen("setstripe", "-c", "2", "-p", "flash", cluster.mnt)
    write_synced(cluster.mnt / "samples", os.urandom(16 * MIB))


@pytest.mark.timeout(240)
def test_it_shows_traffic_a_killed_oss_and_its_rebuild(make_cluster, page):
    cluster = make_cluster(osts=4)
    furnish(cluster)
    # So that the rebuild lasts long enough to be seen.
    for oss in cluster.osses[:3]:
        cluster.restart(oss, "oss_slow_disk=delay:100ms")
    page.driver.get(sheen("dashboard", cluster.mnt).strip())
    page.await_text("#health", "Healthy")
    assert "token" not in page.driver.current_url
    page.await_text("#volumes", r"/vision\s+48 MiB of 1 GiB")
    page.await_text("#quotas", rf"user {OWNER}\s+1\s+48 MiB of 64 MiB")
    page.await_text("#targets", "(● 127.0.0.1:.*){5}")
    page.enter("#path", "/vision/shard0")
    page.await_text("#stripes", r"2\+1 code")
    assert (page.count("#stripes rect.first"), page.count("#stripes rect.second")) == (4, 2)

    with running(Job("train-4117", "read", [cluster.mnt2 / "samples"]),
                 Job("checkpoint-4120", "write", [cluster.mnt / "checkpoint"])):
        page.await_text("#throughput", r"read [\d.]+ MiB/s.*written [\d.]+ MiB/s")
        page.await_text("#operations", r"reads [1-9]")
        page.await_text("#latency", r"read [\d.]+ .?s")
        page.await_text("#jobs", r"train-4117\s+0\s+0\s+[\d.]+ MiB/s")
        page.await_text("#pools", r"flash.*(in \d+|in decades|not growing)")
        assert page.count("#throughput path[d*='L']") == 2

        cluster.kill("oss3")
        page.await_text("#problems", "sheen-OST0003 is down.*sheen ost fail MOUNT 3")
        assert re.match(r"sheen-OST0003\s+down", page.text("#targets tbody tr"))
        sheen("ost", "fail", cluster.mnt, "3")
        page.await_text("#rebuild", r"Running: .* [1-9][\d.]* MiB left in \d+ file")
    page.await_text("#health", "Healthy")
    wait_for(lambda: not page.text("#rebuild"), "the rebuild to end")
    assert not page.console()


def test_names_stay_text_and_the_token_is_asked_for(make_cluster, page):
    cluster = make_cluster(osts=1, clients=1, settings={"web.listen": "127.0.0.1:7953"})
    web, markup = Web(cluster), NASTY.split("\\")[0]
    sheen("volume", "create", cluster.mnt / NASTY)
    write_synced(cluster.mnt / markup, b"x")
    page.driver.get(web.url)
    page.await_text("#login", "sheen dashboard --token")
    page.enter("#token", web.token)
    page.await_text("#volumes", re.escape(NASTY_SHOWN))
    with running(Job(NASTY, "write", [cluster.mnt / "file"])):
        page.await_text("#jobs", re.escape(NASTY_SHOWN))
    page.enter("#path", markup)
    page.await_text("#stripes", re.escape(f"{markup} has 1 B"))
    page.driver.find_element("css selector", "#range option[value='86400']").click()
    page.enter("#filter", "mdt")
    page.await_text("#targets tbody", r"^sheen-MDT0000(?!.*OST0)")
    assert page.count("main img") == 0 and not page.console()
    assert page.driver.execute_script(
        "return performance.getEntriesByType('resource').every((e) => e.name.startsWith("
        "location.origin))")

    page.enter("#path", "absent")
    page.await_text("#stripes", "no such file")
    cluster.stop("mds")
    page.await_text("#contact", "The MDS does not answer")
    cluster.start("mds")
    page.await_text("#health", "Healthy")
    sheen("dashboard", "--new-token", cluster.mnt)
    page.await_text("#login", "refused")
    assert not page.text("main")
