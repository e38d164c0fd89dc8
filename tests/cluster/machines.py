"""Hosts that are as separate as an administrator would find them, and the manual to run there."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

import supervisor
from site_support import Site
from support import BIN, ROOT, Result, run

MANUAL = ROOT / "docs/cluster-setup.md"
CLUSTER_FILE = "etc/sheen/cluster.yaml"

# Gives a process a root of its own, with this machine's programs in it, and keeps it there.
_BOOT = """
hostname "$1"; root=$2; shift 2
mount -n --bind "$root" "$root"; cd "$root"
for shared in "$@"; do mount -n --mkdir --bind "$shared" ".$shared"; done
mount -n --mkdir -t tmpfs none run; mkdir -p run/mount
mount -n --mkdir -t tmpfs none dev; cp -a /dev/{null,zero,urandom,fuse} dev; mkdir -p dev/disk/by-id
mkdir -p old; pivot_root . old; umount -n -l /old
echo booted; exec sleep infinity
"""
# Stands in for the real one: scp -p FILE... HOST:DIRECTORY
_SCP = """#!/bin/bash
to=${{*: -1}}
exec cp "${{@:1:$#-1}}" "{hosts}/${{to%%:*}}${{to#*:}}"
"""


class Machines:
    """Each has its own name, network, mounts, /etc, /run and drives."""

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.network = Site(directory)
        self._first: dict[str, subprocess.Popen[str]] = {}
        self._loops: list[str] = []

    def add(self, *hosts: str) -> None:
        for host in hosts:
            self.network.add_host(host)
            self._install(self.disk(host))
            shared = ["/usr", "/proc", "/sys", BIN.parent, supervisor.STATE]
            first = subprocess.Popen(
                ["nsenter", f"--net={self.dir / host}.net", "unshare", "--mount", "--uts",
                 "bash", "-ec", _BOOT, "boot", host, str(self.disk(host)), *map(str, shared)],
                stdout=subprocess.PIPE, text=True)
            self._first[host] = first
            assert first.stdout and first.stdout.readline() == "booted\n"
        names = "".join(f"{at} {host}\n" for host, at in self.network.addresses.items())
        for host in self._first:
            (self.disk(host) / "etc/hosts").write_text(names)

    def close(self) -> None:
        for first in self._first.values():
            first.kill()
            first.communicate()
        # One that is still in use goes as soon as it is let go.
        for loop in self._loops:
            run("losetup", "--detach", loop)
        run("ip", "link", "delete", self.network.bridge)

    def disk(self, host: str) -> Path:
        """The host's own files, without its mounts."""
        return self.dir / "hosts" / host

    def path(self, host: str, path: str) -> Path:
        """As the host sees it."""
        return Path(f"/proc/{self._first[host].pid}/root/{path}")

    def plug_drive(self, host: str, name: str) -> Path:
        image = self.dir / f"{name}.image"
        run("truncate", "--size=1G", image)
        self._loops.append(run("losetup", "--find", "--show", image).stdout.strip())
        node = self.path(host, f"dev/disk/by-id/{name}")
        run("cp", "-a", self._loops[-1], node)
        return node

    def run(self, host: str, command: str, **options: Any) -> Result:
        return run("nsenter", f"--target={self._first[host].pid}", "--net", "--mount", "--uts",
                   "env", f"PATH={BIN}:/sbin:/usr/sbin:/usr/bin", "bash", "-ec", command, **options)

    def report(self, host: str, command: str) -> dict[str, Any]:
        """What a command says with --json, which must agree with its exit status."""
        result = self.run(host, f"{command} --json", check=False)
        report: dict[str, Any] = json.loads(result.stdout)
        assert result.returncode == (0 if report["ok"] else 1), result
        return report

    def follow(self, heading: str) -> str:
        """Does what that section of the manual says, and returns the last command's output."""
        text = MANUAL.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        file = self.disk("mds1") / CLUSTER_FILE
        steps = re.findall(r"^```(yaml|diff)\n(.*?)^```|^    ([\w,]+)# ([^\n]*)", text, re.M | re.S)
        assert steps, f"nothing to do under '{heading}'"
        output = ""
        for language, block, hosts, command in steps:
            if language:
                file.write_text(block if language == "yaml" else _patched(file.read_text(), block))
            for host in hosts.split(",") if hosts else []:
                output = self.run(host, command).stdout
                print(f"{host}# {command}\n{output}")
        return output

    def _install(self, root: Path) -> None:
        for directory in ("etc/sheen", "sbin", "tmp"):
            (root / directory).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        run("cp", "-a", "/etc/ld.so.cache", "/etc/alternatives", root / "etc")
        for helper in ("mount.sheen", "umount.sheen"):
            (root / "sbin" / helper).symlink_to(BIN / helper)
        (root / "sbin/scp").write_text(_SCP.format(hosts=shlex.quote(str(root.parent))))
        (root / "sbin/scp").chmod(0o755)


def _patched(text: str, diff: str) -> str:
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert text.count(old) == 1, f"the manual's file has no {old!r}"
    return text.replace(old, new)
