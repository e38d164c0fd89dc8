"""A cluster of real daemons, made by `sheen local up`."""

import contextlib
import json
import os
import re
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

import supervisor
from support import IN_GUEST, KIB, NET, run, sheen, wait_for

Settings = Mapping[str, object]

STORE = os.environ.get("SHEEN_TEST_STORE", "rocksdb")
BASE_SETTINGS: dict[str, object] = {"client.loops": 2}
if IN_GUEST:
    # RDMA pins the pools, and the emulated CPU can keep a daemon silent for seconds.
    BASE_SETTINGS |= {
        "client.cache_size": "32M",
        "oss.buffer_size": "32M",
        "net.timeout": "30s",
        "net.rail_timeout": "20s",
        "mds.client_timeout": "20s",
        "client.connect_timeout": "60s",
    }


def write_settings(path: Path, settings: Settings) -> None:
    """Writes {"section.key": value} as a settings file."""
    sections: dict[str, str] = {}
    for name, value in settings.items():
        section, key = name.split(".")
        sections[section] = sections.get(section, "") + f"  {key}: {json.dumps(value)}\n"
    path.write_text("".join(f"{section}:\n{keys}" for section, keys in sections.items()))


def ost_usage(mount: Path) -> dict[int, int]:
    """The bytes that `sheen df` shows as used, by OST index."""
    rows = re.findall(r"^\S+ +\d+ +(\d+) .*\[OST:(\d+)\]", sheen("df", mount), re.MULTILINE)
    return {int(index): int(used) * KIB for used, index in rows}


def about(usage: object) -> object:
    """Equals the usage of so much data. Two writes that meet inside a block each take a block."""
    return pytest.approx(usage, rel=0.01)


def mount_counters(mount: Path) -> dict[str, int]:
    return dict(json.loads(sheen("counters", "--json", mount)))


@contextlib.contextmanager
def counting(mount: Path) -> Iterator[dict[str, int]]:
    """Once the body has ended, has what the mount's counters have risen by."""
    before, risen = mount_counters(mount), dict[str, int]()
    yield risen
    risen |= {name: value - before[name] for name, value in mount_counters(mount).items()}


def used_inodes(mount: Path) -> int:
    """Those that the MDS has made durable. Asking takes no lease from anybody."""
    space = os.statvfs(mount)
    return space.f_files - space.f_ffree


class Cluster:
    """Daemons are named as in the cluster's run/ folder: mds, oss0, ..., client1, ..., mds2, db

    A daemon may end only through stop, kill, wait_for_crash or down; otherwise the test fails.
    """

    def __init__(
        self,
        directory: Path,
        osts: int = 4,
        clients: int = 2,
        ost_size: str | None = None,
        settings: Settings | None = None,
        store: str = STORE,
        ha: bool = False,
        cache: str | None = None,
    ) -> None:
        self.dir = directory
        self.mounts = [directory / f"mnt{n if n > 1 else ''}" for n in range(1, clients + 1)]
        self.mnt = directory / "mnt"
        self.mnt2 = directory / "mnt2"
        self.key = directory / "admin.key"
        self.osses = [f"oss{n}" for n in range(osts)]
        self.clients = [f"client{n}" for n in range(1, clients + 1)]
        # Changes apply to the daemons that are started afterwards.
        self.settings = {**BASE_SETTINGS, **(settings or {})}
        self.running: dict[str, int] = {}
        self._flags = ["--osts", osts, "--clients", clients, "--net", NET]
        self._flags += ["--ha"] if ha else ["--store", store]
        self._extras = ["db", "mds2"] if ha else ["db"] if store == "postgresql" else []
        if ost_size:
            self._flags += ["--ost-size", ost_size]
        if cache:
            self._flags += ["--cache", cache]

    def up(self) -> None:
        """Formats the cluster if it is new, and starts whatever is not running."""
        self._local("up", *([] if self.key.exists() else self._flags))
        self._adopt("mds", *self._extras, *self.osses, *self.clients)

    def down(self) -> None:
        """Stops every daemon, each of which must have been running and must end cleanly."""
        self.check()
        if NET == "rdma":
            self._check_verbs_alone()
        stopping, self.running = self.running, {}
        self._local("down")
        for name, pid in stopping.items():
            self._expect_exit(name, pid, 0)

    def start(self, name: str, faults: str = "") -> None:
        """Starts one daemon, with the fault points of common/fault.h armed in it alone."""
        self._local("start", name, faults=faults)
        self._adopt(name)

    def add_ost(self, index: int, *flags: str) -> None:
        """One more, made as on a real cluster. It serves until the test ends."""
        target, point = self.dir / f"added{index}", self.dir / f"added{index}.mnt"
        target.mkdir()
        point.mkdir()
        run("mkfs.sheen", "--ost", "--fsname=sheen", f"--index={index}", f"--domain=added{index}",
            *self.admin_flags(), *flags, target)
        run("mount.sheen", target, point, "-o", f"log={self.dir}/log/added{index}.log")

    def admin_flags(self) -> list[str]:
        return [f"--mgsnode={self.source().rsplit(':/', 1)[0]}", f"--key={self.key}"]

    def administer(self, command: str, *arguments: object, check: bool = True) -> str:
        """Runs a `sheen` command with no mount."""
        return sheen(*command.split(), *self.admin_flags(), *arguments, check=check)

    def stop(self, name: str) -> None:
        os.kill(self.running[name], signal.SIGINT if name == "db" else signal.SIGTERM)
        self._expect_exit(name, self.running.pop(name), 0)

    def kill(self, name: str) -> None:
        os.kill(self.running[name], signal.SIGKILL)
        self.wait_for_crash(name)

    def restart(self, name: str, faults: str = "") -> None:
        self.stop(name)
        self.start(name, faults)

    def wait_for_crash(self, name: str) -> None:
        """Waits until a daemon has died of SIGKILL, as it does at a "crash" fault point."""
        self._expect_exit(name, self.running.pop(name), -signal.SIGKILL)

    def wait_for_exit(self, name: str, status: int) -> None:
        """Waits until a daemon has ended by itself."""
        self._expect_exit(name, self.running.pop(name), status)

    def pid(self, name: str) -> int:
        return int((self.dir / "run" / f"{name}.pid").read_text())

    def log(self, name: str) -> str:
        return (self.dir / "log" / f"{name}.log").read_text(errors="replace")

    def source(self) -> str:
        """What a client mounts: NID:/fsname."""
        return run("findmnt", "-n", "-o", "SOURCE", "--mountpoint", self.mnt).stdout.strip()

    def used(self) -> dict[int, int]:
        return ost_usage(self.mnt)

    def dead(self) -> dict[str, int]:
        """The statuses of daemons that have ended unasked."""
        exits = supervisor.exits()
        return {name: exits[pid].status for name, pid in self.running.items() if pid in exits}

    def check(self) -> None:
        assert not self.dead(), f"daemons ended unexpectedly, with these statuses: {self.dead()}"

    def _check_verbs_alone(self) -> None:
        """Every connection has a client or the MDS at one end."""
        mounted = [mount for name, mount in zip(self.clients, self.mounts) if name in self.running]
        reports = [mount_counters(mount) for mount in mounted]
        if mounted and "mds" in self.running:
            status = run("sheen", "status", "--json", mounted[0], check=False)
            reports.append(json.loads(status.stdout)["counters"])
        for counters in reports:
            assert counters["net_verbs_connections"] > 0
            assert counters["net_tcp_connections"] == 0

    def _local(self, verb: str, *arguments: object, faults: str = "") -> None:
        config = self.dir.with_suffix(".yaml")
        write_settings(config, self.settings | ({"debug.faults": faults} if faults else {}))
        sheen("local", verb, self.dir, *arguments, env=os.environ | {"SHEEN_CONFIG": str(config)})

    def _adopt(self, *names: str) -> None:
        self.running |= {name: self.pid(name) for name in names}

    def _expect_exit(self, name: str, pid: int, status: int) -> None:
        wait_for(lambda: pid in supervisor.exits(), f"{name} to end")
        actual = supervisor.exits()[pid].status
        assert actual == status, f"{name} ended with status {actual}, not {status}"
