"""A cluster whose OSSs each have a network namespace, behind a link that can be slowed."""

import os
import signal
from pathlib import Path

from rig import run, status, wait_for

LINK_BYTES = 20_000_000


class Site:
    def __init__(self, directory: Path, number: int = 0) -> None:
        """Sites that run at once each need a number, from 0 to 3."""
        self._dir, self._number, self._key = directory, number, directory / "key"
        self._hosts: list[list[str]] = []
        self._switch, self._mds = f"switch{number}", self._address(1)
        (directory / "log").mkdir(parents=True, exist_ok=True)
        run("ip", "link", "add", self._switch, "up", "type", "bridge")
        run("ip", "address", "add", f"{self._mds}/26", "dev", self._switch)
        self._serve("mdt", ["--mgs", "--mdt"])

    def mount_client(self, name: str) -> Path:
        return self._mount(name, f"{self._mds}@tcp0:/sheen")

    def grow_to(self, count: int, mount: Path) -> None:
        for index in range(len(self._hosts), count):
            self._add_host(index)
            self._serve(f"ost{index}", ["--ost", f"--index={index}", f"--domain=host{index}",
                                        f"--mgsnode={self._mds}@tcp0"], *self._hosts[index])
        wait_for(lambda: [ost["state"] for ost in status(mount)["osts"]] == count * ["up"],
                 f"{count} OSTs")

    def shape(self, first: int = 0) -> None:
        # A queue shapes only what leaves, so each end has one.
        shape = ["root", "tbf", "rate", f"{8 * LINK_BYTES}bit", "burst", "128k", "latency", "50ms"]
        for index, on_host in enumerate(self._hosts[first:], first):
            run("tc", "qdisc", "replace", "dev", self._port(index), *shape)
            run(*on_host, "tc", "qdisc", "replace", "dev", "eth0", *shape)

    def kill(self, index: int) -> None:
        os.kill(int((self._dir / f"ost{index}.pid").read_text()), signal.SIGKILL)

    def _address(self, host: int) -> str:
        return f"198.51.100.{64 * self._number + host}"

    def _port(self, index: int) -> str:
        return f"port{self._number}x{index}"

    def _add_host(self, index: int) -> None:
        namespace = self._dir / f"oss{index}.net"
        on_host = ["nsenter", f"--net={namespace}"]
        namespace.touch()
        run("unshare", f"--net={namespace}", "ip", "link", "set", "lo", "up")
        run("ip", "link", "add", self._port(index), "up", "master", self._switch, "type", "veth",
            "peer", "name", "eth0", "netns", namespace)
        run(*on_host, "ip", "address", "add", f"{self._address(index + 2)}/26", "dev", "eth0")
        run(*on_host, "ip", "link", "set", "eth0", "up")
        self._hosts.append(on_host)

    def _mount(self, name: str, source: object, *on_host: str) -> Path:
        point = self._dir / f"{name}.mnt"
        point.mkdir()
        options = f"key={self._key},log={self._dir}/log/{name}.log,pidfile={self._dir}/{name}.pid"
        if name == "mdt":
            options += f",net.listen={self._mds}@tcp0"
        run(*on_host, "mount.sheen", source, point, "-o", options)
        return point

    def _serve(self, name: str, flags: list[str], *on_host: str) -> None:
        target = self._dir / name
        target.mkdir()
        run(*on_host, "mkfs.sheen", "--fsname=sheen", f"--key={self._key}", *flags, target)
        self._mount(name, target, *on_host)
