"""The group of scale.py about policies: a burst buffer, and what a scan costs."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from rig import Cluster, files, require, run, say, say_share, stream, wait_for
from shaped import Site

TURNS = 5
FLASH, DISK = 2, 6
FILES_PER_MIB = 2000
DRAIN = """rules:
  - {name: drain, when: {path: /ckpt, unchanged_for: 1s}, move: {pool: disk, ec: 4+2}}"""
PURGE = "rules: [{name: purge, when: {unused_for: 30d}, purge: true}]"


def set_policy(mount: Path, directory: Path, text: str) -> None:
    (directory / "policy.yaml").write_text(text)
    run("sheen", "policy", "set", mount, directory / "policy.yaml")


def policy_status(mount: Path) -> dict[str, int]:
    found = json.loads(run("sheen", "policy", "status", "--json", mount))
    return {"working": found["working"], "moved": found["rules"][0]["files"]}


def burst_buffer(directory: Path, mib: int) -> None:
    site = Site(directory)
    mount, reader = site.mount_client("client"), site.mount_client("reader")
    site.grow_to(FLASH + DISK, mount)
    site.shape(first=FLASH)
    run("sheen", "pool", "new", mount, "flash", f"0-{FLASH - 1}")
    run("sheen", "pool", "new", mount, "disk", f"{FLASH}-{FLASH + DISK - 1}")
    for name, layout in {"ckpt": "flash -c -1", "flash": "flash -c -1",
                         "disk": "disk --ec 4+2"}.items():
        (mount / name).mkdir()
        run("sheen", "setstripe", "-p", *layout.split(), mount / name)
    set_policy(mount, directory, DRAIN)

    rates: dict[str, list[float]] = {"flash": [], "disk": [], "ckpt": [], "drain": []}
    for turn in range(TURNS):
        for name in ("flash", "disk"):
            rates[name].append(stream("write", mount / name / "file", mib))
            (mount / name / "file").unlink()
        stream("write", mount / f"ckpt/{turn}a", mib)
        wait_for(lambda: policy_status(mount)["working"], "the drain to begin")
        began = time.monotonic()
        rates["ckpt"].append(stream("write", mount / f"ckpt/{turn}b", mib))
        require(policy_status(mount)["moved"] == 2 * turn, "the drain did not run beside it")
        while policy_status(mount)["moved"] < 2 * turn + 2:
            stream("check", reader / f"ckpt/{turn}b", mib)
        rates["drain"].append(2 * mib / (time.monotonic() - began))
        stream("check", reader / f"ckpt/{turn}b", mib)
    require(not run("sheen", "find", mount / "ckpt", "--pool", "flash"), "some are on flash")

    found = {name: median(each) for name, each in rates.items()}
    for name in ("flash", "disk"):
        say(f"tiers_{name}_write", found[name], "MiB/s")
    say_share("tiers_checkpoint_write", found["ckpt"], found["flash"], "MiB/s")
    say("tiers_drain", found["drain"], "MiB/s")


def scan(directory: Path, count: int) -> None:
    cluster = Cluster(directory / "scan")
    (cluster.mnt / "old").mkdir()
    files("create", cluster.mnt / "old", 0, count)
    set_policy(cluster.mnt, directory, PURGE)

    def scan_time() -> float:
        began = time.monotonic()
        run("sheen", "policy", "run", "--dry-run", cluster.mnt)
        return time.monotonic() - began

    def stat_rate() -> float:
        return files("stat", cluster.cold() / "old", 0, count // 200, count)

    say("tiers_scan", count / median(scan_time() for _ in range(TURNS)), "files/s")
    quiet, busy = [], []
    for _ in range(TURNS):
        quiet.append(stat_rate())
        with ThreadPoolExecutor() as pool:
            scanning = pool.submit(scan_time)
            busy.append(stat_rate())
            require(not scanning.done(), "the scan did not run beside them")
    say_share("tiers_stat_beside_scan", median(busy), median(quiet), "files/s")


def tiers(directory: Path, mib: int) -> None:
    burst_buffer(directory, mib)
    scan(directory, FILES_PER_MIB * mib)
