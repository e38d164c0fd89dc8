"""sheen scrub names what is damaged, keeps to its rate, and goes on after a restart."""

import json
import os
import subprocess
import time

import pytest

from flips import flip_bit_of
from support import KIB, MIB, refusal, run, sheen, wait_for, write_random
from tools_support import report

pytestmark = pytest.mark.tcp_only


def scrub(mount, *flags):
    result = run("sheen", "scrub", mount, "--json", *flags, check=False)
    found = json.loads(result.stdout)
    assert result.returncode == bool(found["findings"]), result.stderr
    return found


def named(found):
    return {(each["kind"], each["path"] or each["target"]) for each in found["findings"]}


def test_damage_is_listed_by_its_present_path_until_it_is_gone(make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.client_timeout": "2s"})
    mnt = cluster.mnt
    (mnt / "dir").mkdir()
    data = {name: write_random(mnt / name, 3 * MIB, rng) for name in ("dir/a\nb", "kept", "sound")}
    with (mnt / "sparse").open("wb") as file:
        file.seek(1 << 60)
        file.write(b"x")
    assert scrub(mnt, "--status")["state"] == "never run"
    assert 9 * MIB <= scrub(mnt, "--wait")["bytes"] <= 10 * MIB
    cluster.down()
    at = 2 * MIB + 12 * KIB
    for name in ("dir/a\nb", "kept"):
        flip_bit_of(data[name][at + 100:at + 132], cluster.dir / "ost0")
    cluster.up()

    result = run("sheen", "scrub", mnt, "--wait", check=False)
    assert result.returncode == 1 and "2 problems remain" in result.stdout
    assert f"damaged-data: {mnt}/dir/a\\nb: sheen-OST0000: cannot be read at byte {at}\n" in (
        result.stdout)
    os.unlink(mnt / "dir/a\nb")
    os.rename(mnt / "kept", mnt / "dir/moved")
    damaged = {("damaged-data", f"{mnt}/dir/moved")}
    assert named(scrub(mnt, "--status")) == damaged

    cluster.stop("oss0")
    assert named(scrub(mnt, "--wait")) == damaged | {("unchecked", "sheen-OST0000")}
    cluster.start("oss0")
    (mnt / "dir/moved").write_bytes(data["kept"])
    assert named(scrub(mnt, "--wait")) == set()


def test_a_pass_keeps_to_its_rate_and_goes_on_after_a_restart(make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.scrub_rate": "256K"})
    mnt = cluster.mnt
    sheen("setstripe", "-c", 1, mnt / "file")
    write_random(mnt / "file", 24 * MIB, rng)
    assert "--stop" in refusal("sheen", "scrub", mnt, "--stop", "--wait", status=2)

    began = time.monotonic()
    sheen("scrub", mnt)
    wait_for(lambda: scrub(mnt, "--status")["bytes"] >= 320 * KIB, "the scrub to get on")
    assert time.monotonic() - began >= 1
    with subprocess.Popen(["sheen", "scrub", mnt, "--wait", "--rate", "128K", "--json"],
                          stdout=subprocess.PIPE) as waiter:
        wait_for(lambda: scrub(mnt, "--status")["rate"] == 128 * KIB, "the new rate")
        cluster.restart("mds")
        assert 320 * KIB <= scrub(mnt, "--status")["bytes"] < 24 * MIB
        sheen("scrub", mnt, "--status", "--rate", "1G")
        ended = json.loads(waiter.communicate()[0])
    assert (ended["state"], ended["pass"], ended["bytes"]) == ("finished", 1, 24 * MIB)

    sheen("scrub", mnt, "--rate", "64K")
    assert report("scrub", mnt, "--stop")["state"] == "stopped"


def test_passes_start_by_themselves(make_cluster):
    cluster = make_cluster(osts=1, clients=1, settings={"mds.scrub_interval": "100ms"})
    wait_for(lambda: scrub(cluster.mnt, "--status")["pass"] >= 2, "two passes")
