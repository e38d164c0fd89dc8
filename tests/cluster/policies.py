"""What the tests of policies and of spilling share."""

from pathlib import Path
from typing import Any

from cluster import Cluster
from protection import components
from support import sheen, wait_for
from tools_support import report


def policy_file(cluster: Cluster, text: str) -> Path:
    path = cluster.dir.with_suffix(".policy")
    path.write_text(text)
    return path


def set_policy(cluster: Cluster, text: str) -> None:
    sheen("policy", "set", *cluster.admin_flags(), policy_file(cluster, text))


def policy_status(cluster: Cluster) -> Any:
    return report("policy", "status", *cluster.admin_flags())


def await_scan(cluster: Cluster) -> None:
    """Setting a policy starts one."""
    wait_for(lambda: bool(policy_status(cluster)["scanned_at"]), "the first scan")


def run_policy(cluster: Cluster, *flags: object) -> dict[str, str]:
    """The outcome for each path."""
    deeds = report("policy", "run", *cluster.admin_flags(), *flags)
    return {deed["path"]: deed["outcome"] for deed in deeds}


def pools_of(path: Path) -> list[str]:
    """Of the components that have objects."""
    return [each.get("pool") for each in components(path) if each["object"]]


def make_tiers(cluster: Cluster, flash: str, disk: str) -> Cluster:
    """New files go to flash."""
    sheen("pool", "new", cluster.mnt, "flash", flash)
    sheen("pool", "new", cluster.mnt, "disk", disk)
    sheen("setstripe", "-p", "flash", "-c", "-1", cluster.mnt)
    return cluster
