"""A copy-on-write view of this machine to install things in. Its real files never change."""

import subprocess
from pathlib import Path
from typing import Any

from support import BIN, ROOT, Result, run

_BOOT = """
hostname node1; cd "$1"; shift
mount -n --mkdir -t tmpfs none layers; mkdir layers/{upper,work}
mount -n --mkdir -t overlay -o lowerdir=/,upperdir=layers/upper,workdir=layers/work none root
mount -n --mkdir --bind data root/data; cd root
mount -n --bind /proc proc; mount -n --bind /sys sys
mount -n -t tmpfs none run; mkdir run/{mount,lock}
mount -n -t tmpfs none dev; cp -a /dev/{null,zero,urandom,fuse,fd,stdin,stdout,stderr} dev
mkdir old; pivot_root . old; umount -n -l /old
for hidden in "$@"; do mount -n --mkdir -t tmpfs none "$hidden"; done
echo 127.0.0.1 localhost node1 >/etc/hosts; [[ ! -e /etc/sheen ]] || mv /etc/sheen /run/
# Container images leave manuals out.
rm -f /etc/dpkg/dpkg.cfg.d/*
echo booted; exec sleep infinity
"""
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Overlay:
    """It has no checkout and no build. Its /data is `data`, on a real file system."""

    def __init__(self, directory: Path) -> None:
        self.data = directory / "data"
        self.data.mkdir()
        self._first = subprocess.Popen(
            ["unshare", "--mount", "--uts", "bash", "-ec", _BOOT, "boot", directory,
             BIN.parent, ROOT], stdout=subprocess.PIPE, text=True)
        assert self._first.stdout and self._first.stdout.readline() == "booted\n"

    def close(self) -> None:
        self._first.kill()
        self._first.communicate()

    def path(self, path: str) -> Path:
        return Path(f"/proc/{self._first.pid}/root/{path}")

    def run(self, script: str, **options: Any) -> Result:
        """With none of the tests' environment."""
        return run("nsenter", f"--target={self._first.pid}", "--mount", "--uts", "env", "-i",
                   f"PATH={_PATH}", "LANG=C.UTF-8", "bash", "-eo", "pipefail", "-c", script,
                   **options)
