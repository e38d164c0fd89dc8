"""sheen locks"""

import os
import socket

import pytest

from locks_support import READ, WRITE, listed, start_fixture  # noqa: F401
from support import refusal, run, sheen
from tools_support import report

pytestmark = pytest.mark.tcp_only


def test_holders_and_then_waiters_are_listed(shared_cluster, dirs, start):
    near, far = (directory / "file" for directory in dirs)
    first, second, third = start(), start(), start()
    first.take(near, "posix", WRITE, 0, 100)
    second.take(far, "flock", READ)
    third.queue(far, "ofd", READ, 50)
    one, two = (f"{socket.gethostname()}:{mount}" for mount in shared_cluster.mounts[:2])

    assert [line.split() for line in sheen("locks", near).splitlines()] == [
        ["STATE", "KIND", "MODE", "START", "END", "PID", "CLIENT"],
        ["holds", "posix", "write", "0", "99", str(first.pid), one],
        ["holds", "flock", "read", "0", "EOF", str(second.pid), two],
        ["waits", "ofd", "read", "50", "EOF", str(third.pid), two],
    ]
    rows = listed(far)
    ids = [row.pop("client_id") for row in rows]
    assert ids[0] != ids[1] == ids[2]
    assert rows[0] == {"state": "holds", "kind": "posix", "mode": "write", "start": 0, "end": 99,
                       "pid": first.pid, "client": one}
    assert (rows[2]["state"], rows[2]["end"]) == ("waits", None)


def test_a_file_with_no_locks_gives_an_empty_list_and_a_missing_one_an_error(dirs):
    (dirs[0] / "file").touch()
    assert report("locks", dirs[1] / "file") == {"path": str(dirs[1] / "file"), "locks": []}
    assert len(sheen("locks", dirs[1]).splitlines()) == 1
    assert "No such file" in refusal("sheen", "locks", dirs[1] / "missing")


def test_odd_bytes_in_the_names_of_files_and_clients_are_escaped(shared_cluster, tmp_path, start):
    mount = tmp_path / os.fsdecode(b"m\n\xff t")
    mount.mkdir()
    path = mount / os.fsdecode(b"f\t\xfe")
    run("mount.sheen", shared_cluster.source(), mount, "-o", f"key={shared_cluster.key}")
    holder = start()
    holder.take(path, "flock", WRITE)

    answer = report("locks", path)
    assert answer["path"] == f"{tmp_path}/m\\n\\xff t/f\\t\\xfe"
    assert answer["locks"][0]["client"].endswith("/m\\n\\xff t")
    assert sheen("locks", path).splitlines()[1].endswith("/m\\n\\xff t")
    holder.kill()
    path.unlink()
    run("umount.sheen", mount)
