"""What the tests of the command-line tools share."""

import contextlib
import hashlib
import json
import os
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import mounts, run, sheen


class HandMade:
    """A file system named scratch, put together by hand."""

    nid = "127.0.0.1:7001@tcp0"
    source = f"{nid}:/scratch"

    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.key = directory / "keys/scratch.key"
        common = ["mkfs.sheen", "--fsname=scratch", f"--key={self.key}"]
        self.mdt = [*common, "--mgs", "--mdt"]
        self.ost = [*common, "--ost", "--index=0", f"--mgsnode={self.nid}"]

    def mount(self, source: Path | str, name: str, *options: str) -> tuple[Path, int]:
        """Returns the mount point, and the process id of its daemon."""
        point = self.dir / name
        point.mkdir(exist_ok=True)
        options = (f"key={self.key}", f"log={point}.log", f"pidfile={point}.pid", *options)
        run("mount.sheen", source, point, "-o", ",".join(options))
        return point, int(Path(f"{point}.pid").read_text())

    def start_mds(self, *options: str) -> tuple[Path, int]:
        run(*self.mdt, self.dir / "mdt")
        return self.mount(self.dir / "mdt", "mds", f"net.listen={self.nid}", *options)

    def start_oss(self, *options: str) -> tuple[Path, int]:
        run(*self.ost, self.dir / "ost")
        return self.mount(self.dir / "ost", "oss", *options)


def report(*arguments: object, **options: Any) -> Any:
    return json.loads(sheen(*arguments, "--json", **options))


def _contents(directory: Path) -> dict[Path, object]:
    found: dict[Path, object] = {}
    mounted = mounts()
    for parent, children, names in os.walk(directory):
        paths = [Path(parent, name) for name in children + names]
        children[:] = [name for name in children if Path(parent, name) not in mounted]
        for path in paths:
            if path in mounted:
                found[path] = mounted[path]
            else:
                found[path] = path.is_file() and hashlib.sha1(path.read_bytes()).hexdigest()
    return found


@contextlib.contextmanager
def unchanged(directory: Path) -> Iterator[None]:
    """The body must leave every name, byte and mount under `directory` as it was."""
    before = _contents(directory)
    yield
    assert _contents(directory) == before


@contextlib.contextmanager
def silent_nid() -> Iterator[str]:
    """A loopback NID that refuses connections, and is held so that no other program has it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}@tcp0"


def mds_nid(directory: Path) -> str:
    """Of the local cluster in `directory`."""
    return str(json.loads((directory / "cluster.json").read_text())["mds"])


def is_running(pid: int) -> bool:
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
