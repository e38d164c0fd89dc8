"""sheen local: up, start and down, also when things have gone wrong."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from support import BIN, assert_holds, mounts, opened, refusal, run, sheen, wait_for, write_synced
from tools_support import is_running, mds_nid, report, unchanged

pytestmark = pytest.mark.tcp_only


def pids(directory):
    return {path.stem: int(path.read_text()) for path in directory.glob("run/*.pid")}


def hold_mds_port(directory):
    port = int(mds_nid(directory).split(":")[1].split("@")[0])
    return socket.create_server(("127.0.0.1", port))


@pytest.fixture
def up(tmp_path):
    """The directory of a running cluster that the test may mistreat."""
    directory = tmp_path / "cluster"
    sheen("local", "up", directory, "--osts", 2)
    write_synced(directory / "mnt/file", b"kept")
    return directory


def test_up_makes_the_documented_tree_and_down_ends_every_daemon(tmp_path):
    directory = tmp_path / "new/parents/cluster"
    sheen("local", "up", directory)
    assert set(os.listdir(directory)) == {
        "admin.key", "cluster.json", "log", "run", "mnt", "mdt0", "ost0", "ost1", "ost2", "ost3"}
    running = pids(directory)
    assert set(running) == {"mds", "oss0", "oss1", "oss2", "oss3", "client1"}
    assert mounts()[directory / "mnt"] == "fuse.sheen"
    assert len({ost["domain"] for ost in report("status", directory / "mnt")["osts"]}) == 4

    for _ in range(2):
        assert run("sheen", "local", "down", directory).stderr == ""
        assert directory / "mnt" not in mounts() and not pids(directory)
        assert not any(map(is_running, running.values()))


def test_clusters_with_odd_names_start_side_by_side_and_can_be_moved(tmp_path):
    names = ["with space", 'a,b="c', "-x@tcp0:", "line\nbreak"]
    starting = [subprocess.Popen(["sheen", "local", "up", "--osts=1", "--", name], cwd=tmp_path)
                for name in names]
    assert [each.wait() for each in starting] == [0] * len(names)
    for n, name in enumerate(names):
        (tmp_path / name / "mnt/file").write_text(name)
        sheen("local", "down", tmp_path / name)
        (tmp_path / name).rename(tmp_path / str(n))
        sheen("local", "up", tmp_path / str(n))
        assert (tmp_path / f"{n}/mnt/file").read_text() == name


def test_two_ups_of_one_directory_take_turns(tmp_path):
    starting = [subprocess.Popen(["sheen", "local", "up", tmp_path / "c"]) for _ in range(2)]
    assert [each.wait() for each in starting] == [0, 0]
    assert report("status", tmp_path / "c/mnt")["clients"] == 1


def test_up_and_start_leave_running_daemons_alone(up):
    before = pids(up)
    os.kill(before.pop("oss1"), signal.SIGKILL)
    sheen("local", "up", up)
    assert "already running" in sheen("local", "start", up, "mds")
    assert before.items() < pids(up).items()
    sheen("status", up / "mnt")


@pytest.mark.parametrize("name", ["mds", "oss0", "client1"])
def test_start_right_after_a_signal_waits_for_the_dying_daemon(up, name):
    for how in (signal.SIGKILL, signal.SIGTERM):
        old = pids(up)[name]
        os.kill(old, how)
        sheen("local", "start", up, name)
        assert pids(up)[name] != old
        sheen("status", up / "mnt")
        assert_holds(up / "mnt/file", b"kept")
    assert run("findmnt", "-n", "--mountpoint", up / "mnt").stdout.count("\n") == 1


def test_a_dead_mount_is_cleared_even_while_a_file_is_open_in_it(up):
    with opened(up / "mnt/file", os.O_RDONLY) as fd:
        held = subprocess.Popen(["sleep", "600"], pass_fds=[fd])
    os.kill(pids(up)["client1"], signal.SIGKILL)
    sheen("local", "up", up)
    assert_holds(up / "mnt/file", b"kept")
    held.kill()
    held.wait()


def test_the_first_flags_stay_and_others_are_refused(up):
    sheen("local", "down", up)
    for flags, words in [("--osts=3", "--osts 2"), ("--clients=2", "--clients 1"),
                         ("--net=rdma", "--net tcp"), ("--ost-size=1G", "no --ost-size")]:
        with unchanged(up):
            assert words in refusal("sheen", "local", "up", up, flags)
    sheen("local", "up", up, "--clients", 1)
    assert len(report("status", up / "mnt")["osts"]) == 2


def test_what_is_not_a_cluster_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with unchanged(tmp_path):
        assert "other files" in refusal("sheen", "local", "up", tmp_path)
        assert "Not a directory" in refusal("sheen", "local", "up", tmp_path / "notes")
        assert "no cluster" in refusal("sheen", "local", "down", tmp_path)
        assert "no cluster" in refusal("sheen", "local", "start", tmp_path / "absent", "mds")
    for text, words in [("{", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "newer")]:
        (tmp_path / "cluster.json").write_text(text)
        with unchanged(tmp_path):
            assert words in refusal("sheen", "local", "up", tmp_path)


def test_start_names_the_daemons_that_there_are(up):
    assert "oss0" in refusal("sheen", "local", "start", up, "oss2", status=2)


def test_a_missing_target_is_never_formatted_again(up, tmp_path):
    sheen("local", "down", up)
    (up / "ost1").rename(tmp_path / "ost1")
    assert "skipping oss1" in run("sheen", "local", "up", up).stderr
    assert "missing" in refusal("sheen", "local", "start", up, "oss1")
    assert not (up / "ost1").exists()
    assert "OST0001" in refusal("sheen", "status", up / "mnt")
    (tmp_path / "ost1").rename(up / "ost1")
    sheen("local", "start", up, "oss1")
    sheen("status", up / "mnt")

    sheen("local", "down", up)
    shutil.rmtree(up / "mdt0")
    with unchanged(up):
        assert "mdt0 is missing" in refusal("sheen", "local", "up", up)


def test_an_interrupted_format_is_done_again(tmp_path):
    # A copy of sheen finds this mkfs.sheen, which never finishes, beside itself.
    shutil.copy(BIN / "sheen", tmp_path)
    (tmp_path / "mkfs.sheen").write_text(
        '#!/bin/sh\nfor last; do :; done; mkdir "$last"; touch "$last/half"; exec sleep 600\n')
    (tmp_path / "mkfs.sheen").chmod(0o755)
    directory = tmp_path / "cluster"
    first = subprocess.Popen([tmp_path / "sheen", "local", "up", directory, "--osts=3"])
    wait_for(lambda: len(list(directory.glob("*/half"))) == 4, "the format to begin")
    first.kill()
    first.wait()

    sheen("local", "up", directory, "--osts=1")
    assert not list(directory.glob("*t[0-9]/half")) and not (directory / "ost2").exists()
    sheen("status", directory / "mnt")


def test_a_failed_up_stops_what_it_started(up):
    sheen("local", "down", up)
    (up / "mnt").rmdir()
    (up / "mnt").touch()
    assert "client1" in refusal("sheen", "local", "up", up)
    assert run("pgrep", "-f", up, check=False).stdout == ""
    (up / "mnt").unlink()
    sheen("local", "up", up)


def test_a_taken_port_is_given_up_only_if_nothing_knows_it(up):
    before = mds_nid(up)
    mds = pids(up)["mds"]
    os.kill(mds, signal.SIGTERM)
    wait_for(lambda: not is_running(mds), "the MDS to end")
    with hold_mds_port(up):
        assert "port" in refusal("sheen", "local", "start", up, "mds")
        sheen("local", "down", up)
        (up.parent / "quick.yaml").write_text("mds:\n  client_timeout: 1s\n")
        sheen("local", "up", up, env=os.environ | {"SHEEN_CONFIG": str(up.parent / "quick.yaml")})
    assert mds_nid(up) != before
    assert_holds(up / "mnt/file", b"kept")


def test_a_stale_pid_file_gets_nobody_signalled(up, tmp_path):
    other = tmp_path / "other"
    sheen("local", "up", other, "--osts", 2)
    sheen("local", "down", up)
    for verb in ("down", "up"):
        shutil.copytree(other / "run", up / "run", dirs_exist_ok=True)
        sheen("local", verb, up)
    assert_holds(up / "mnt/file", b"kept")
    assert all(map(is_running, pids(other).values()))
    sheen("status", other / "mnt")


def test_down_in_another_pid_namespace_trusts_no_process_id(up):
    elsewhere = ["unshare", "--pid", "--fork", "--mount-proc"]
    assert "container" in refusal(*elsewhere, "sheen", "local", "down", up)
    sheen("status", up / "mnt")


def test_down_needs_no_pid_files(up):
    running = pids(up)
    shutil.rmtree(up / "run")
    sheen("local", "down", up)
    wait_for(lambda: not any(map(is_running, running.values())), "the daemons to end")


def test_down_refuses_a_busy_mount_and_stops_nothing(up):
    with opened(up / "mnt/file", os.O_RDONLY):
        assert f"{up}/mnt is busy" in refusal("sheen", "local", "down", up)
    sheen("status", up / "mnt")


def test_down_delivers_buffered_writes(up):
    for n in range(20):
        (up / f"mnt/{n}").write_text(str(n))
    sheen("local", "down", up)
    sheen("local", "up", up)
    assert [(up / f"mnt/{n}").read_text() for n in range(20)] == [str(n) for n in range(20)]


@pytest.mark.parametrize("how, victims", [
    (signal.SIGKILL, "mds oss0 oss1"), (signal.SIGKILL, "mds oss0 oss1 client1"),
    (signal.SIGSTOP, "mds oss0 client1"),
])
def test_down_ends_a_cluster_whose_daemons_are_dead_or_stopped(up, how, victims):
    running = pids(up)
    (up / "mnt/buffered").write_text("data")
    for name in victims.split():
        os.kill(running[name], how)
    began = time.monotonic()
    sheen("local", "down", up)
    assert time.monotonic() - began < 30
    assert up / "mnt" not in mounts()
    wait_for(lambda: not any(map(is_running, running.values())), "the daemons to end")


def test_a_wrong_settings_file_leaves_nothing_behind(tmp_path):
    (tmp_path / "bad.yaml").write_text(json.dumps({"client": {"speed": 9}}))
    environment = os.environ | {"SHEEN_CONFIG": str(tmp_path / "bad.yaml")}
    with unchanged(tmp_path):
        assert "bad.yaml" in refusal("sheen", "local", "up", tmp_path / "cluster", env=environment)


def test_start_waits_for_an_mds_that_does_not_answer_its_first_connection(make_cluster):
    cluster = make_cluster(osts=1, clients=1)
    for name in ("client1", "oss0", "mds"):
        cluster.stop(name)
    cluster.start("mds", faults="net_send=delay:6sx1")
    assert "net_send acts" in cluster.log("mds")


def test_it_waits_for_a_database_that_has_yet_to_show_its_name(make_cluster, tmp_path):
    """For a moment after exec, /proc shows no command line. A script makes that moment long."""
    cluster = make_cluster(osts=1, clients=1, store="postgresql")
    server = os.readlink(f"/proc/{cluster.running['db']}/exe")
    cluster.down()
    shutil.copy(server, tmp_path)
    (tmp_path / "slow").write_text(f'#!/bin/sh\nsleep 0.3\nexec {tmp_path}/postgres "$@"\n')
    (tmp_path / "slow").chmod(0o755)
    run("mount", "--bind", tmp_path / "slow", server)
    try:
        cluster.up()
    finally:
        run("umount", "--lazy", server)
    assert report("status", cluster.mnt)["healthy"]
