"""Protected files while targets are away, slow, damaged or lost, and how they are mended."""

import errno
import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import mount_counters
from flips import flip_bit_of
from protection import (assert_sound, assert_stored, await_protection, await_state, components,
                        counter, delete_target, lose_target, make, osts_of, overwrite, states_of,
                        status)
from site_support import Site
from support import (KIB, MIB, assert_holds, assert_same, fails_with, opened, refusal, run,
                     scaled, sheen, wait_for, write_random)
from tools_support import report

tcp_only = pytest.mark.tcp_only
LAYOUTS = ["-N2 -S 64K", "--ec 2+1 -S 64K"]


@pytest.mark.parametrize("layout", [pytest.param(LAYOUTS[0], marks=tcp_only), LAYOUTS[1]])
def test_a_target_that_was_away_catches_up_on_just_what_it_missed(cluster, rng, layout):
    size = scaled(8 * MIB, guest=2 * MIB)
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, size, rng)
    first, second = osts_of(path)[:2]
    cluster.stop(f"oss{first}")
    data = overwrite(path, data, 10_000, rng.randbytes(50_000))
    os.truncate(path, size - MIB)
    data = overwrite(path, data[:-MIB], size - 512 * KIB, rng.randbytes(256 * KIB))
    assert states_of(path) == {"current", "stale"}
    assert_holds(cluster.mnt2 / "file", data)

    cluster.start(f"oss{first}")
    await_protection(cluster)
    assert 0 < counter(cluster, "oss_bytes_mended") < 400 * KIB
    assert states_of(path) == {"current"} and status(cluster)["healthy"]
    assert_sound(cluster)
    cluster.stop(f"oss{second}")
    assert_stored(cluster, {path: data})


@tcp_only
def test_a_write_that_lands_after_its_target_has_caught_up_stays_cut(make_cluster, rng):
    cluster = make_cluster(osts=2, settings={"net.timeout": "600ms"})
    cluster.restart("oss0", faults="oss_before_write=delay:5sx1")
    await_state(cluster, 0, "up")
    path = make(cluster.mnt / "file", "-N2")
    with ThreadPoolExecutor() as pool:
        written = pool.submit(write_random, path, 100 * KIB, rng)
        wait_for(lambda: "oss_before_write acts" in cluster.log("oss0"), "the write to stall")
        os.kill(cluster.pid("oss0"), signal.SIGSTOP)
        try:
            written.result()
            os.truncate(path, 0)
        finally:
            os.kill(cluster.pid("oss0"), signal.SIGCONT)
    await_protection(cluster)
    wait_for(lambda: counter(cluster, "oss_bytes_written") == 200 * KIB, "the write to end")
    assert_sound(cluster)
    os.truncate(path, 100 * KIB)
    cluster.stop("oss1")
    assert_stored(cluster, {path: bytes(100 * KIB)})


@tcp_only
@pytest.mark.timeout(scaled(240, guest=0, soak=3600))
def test_twelve_targets_lose_two_under_fio_and_then_two_more(make_cluster, tmp_path, rng, seed):
    cluster = make_cluster(osts=12, settings={"mds.rebuild_delay": "1s",
                                              "oss.rebuild_share": scaled(100, guest=0, soak=20)})
    make(cluster.mnt, "--ec 8+2")
    files = {(path := cluster.mnt / f"file{size}"): write_random(path, size, rng)
             for size in (0, 5000, 3 * MIB, 21 * MIB)}
    fio = ["fio", "--thread", "--disk_util=0", "--fallocate=none", f"--randseed={seed}",
           f"--size={scaled(24 * MIB, guest=0, soak=512 * MIB)}", "--create_on_open=1",
           "--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0", "--end_fsync=1"]
    jobs = ["--name=stream", "--rw=write", "--bs=1M", "--name=random", "--rw=randwrite", "--bs=64k"]
    stop = tmp_path / "stop"
    load = subprocess.Popen(
        ["sh", "-ec", 'while "$@" >/dev/null; do [ ! -e stop ] || exit 0; done; exit 1', "sh", *fio,
         "--direct=1", f"--directory={cluster.mnt}", *jobs], cwd=tmp_path)
    wait_for(lambda: (cluster.mnt2 / "random.0.0").exists(), "fio to begin")

    lost = osts_of(cluster.mnt / f"file{21 * MIB}")[:4]
    for index in lost[:2]:
        delete_target(cluster, index)
    wait_for(lambda: not set(lost[:2]) & set(osts_of(cluster.mnt / f"file{21 * MIB}")),
             "the rebuild", scaled(60, guest=0, soak=1800))
    stop.touch()
    assert load.wait() == 0
    await_protection(cluster)

    def read_all():
        assert_stored(cluster, files)
        run(*fio, "--verify_only", f"--directory={cluster.mnt2}", *jobs, cwd=tmp_path)

    for index in lost[2:]:
        delete_target(cluster, index)
    read_all()
    cluster.down()
    cluster.up()
    read_all()
    files[cluster.mnt / "new"] = write_random(cluster.mnt / "new", 9 * MIB, rng)
    assert_stored(cluster, files)


@tcp_only
def test_six_servers_of_two_targets_lose_two_whole_servers(tmp_path, rng):
    site, hosts = Site(tmp_path), [f"oss{number}" for number in range(6)]
    for host in ("mds", "client", "reader", *hosts):
        site.add_host(host)
    site.mount("mds", site.format("mds", "mdt0", "--mgs", "--mdt"))
    for number, host in enumerate(hosts):
        targets = [site.format_ost(host, index) for index in (2 * number, 2 * number + 1)]
        site.on(host, "sheen-oss", "--background", f"--key={site.key}",
                f"--log={tmp_path / host}.log", f"--pid-file={tmp_path / host}.pid", *targets)
    mnt = site.mount_client("client")
    assert "needs 7 failure domains, and the file system has 6" in refusal(
        "sheen", "setstripe", "--ec", "5+2", mnt)
    make(mnt, "--ec 4+2 -S 128K")
    files = {name: write_random(mnt / name, rng.randrange(4 * MIB), rng) for name in "abcdef"}
    assert all(len({index // 2 for index in osts_of(mnt / name)}) == 6 for name in files)

    for host in rng.sample(hosts, 2):
        os.kill(site.pid(host), signal.SIGKILL)
    files["a"] = overwrite(mnt / "a", files["a"], 1000, rng.randbytes(MIB))
    files["new"] = write_random(mnt / "new", 3 * MIB, rng)
    other = site.mount_client("reader")
    for name, data in files.items():
        assert_holds(other / name, data)
    site.unmount("reader", "client")


@tcp_only
@pytest.mark.parametrize("layout", LAYOUTS)
def test_with_too_much_gone_a_read_waits_until_it_is_declared_lost(cluster, rng, layout):
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, MIB, rng)
    first, second = osts_of(path)[:2]
    with ThreadPoolExecutor() as pool:
        for index in (first, second):
            cluster.stop(f"oss{index}")
        read = pool.submit((cluster.mnt2 / "file").read_bytes)
        wait_for(lambda: mount_counters(cluster.mnt2)["client_failed_fetches"] > 20, "many tries")
        assert not read.done()
        cluster.start(f"oss{second}")
        assert_same(read.result(), data)

        cluster.restart("client2")
        cluster.stop(f"oss{second}")
        read = pool.submit((cluster.mnt2 / "file").read_bytes)
        assert "targets that are needed are down" in refusal(
            "sheen", "ost", "fail", cluster.mnt, first, "--wait")
        assert not read.done()
        assert report("ost", "fail", cluster.mnt, second, "--wait")["lost_files"] == 1
        with fails_with(errno.EIO):
            read.result()
    found = json.loads(run("sheen", "fsck", "--json", cluster.mnt, check=False).stdout)
    assert {(each["kind"], each["path"]) for each in found["findings"]} == {
        ("missing-object", str(path))}
    assert sheen("find", cluster.mnt, "--lost") == f"{path}\n"
    assert "taken out of the file system" in refusal("sheen", "local", "start", cluster.dir,
                                                     f"oss{first}")


@tcp_only
def test_the_status_counts_files_that_have_lost_data_until_they_are_removed(cluster, rng):
    layouts = {"plain": "-i 0", "wide": "-c -1 -S 64K", "elsewhere": "-i 1", "copied": "-N2 -i 0"}
    for name, layout in layouts.items():
        write_random(make(cluster.mnt / name, layout), 2 * MIB, rng)
    make(cluster.mnt / "empty", "-i 0")
    assert "lost:" not in sheen("status", cluster.mnt)
    lose_target(cluster, 0)
    assert "lost: 2 files have lost data" in sheen("status", cluster.mnt)

    cluster.restart("mds")
    for left, name in ((2, "plain"), (1, "wide"), (0, "elsewhere")):
        wait_for(lambda left=left: status(cluster)["rebuild"]["lost_files"] == left, "the count")
        (cluster.mnt / name).unlink()


@tcp_only
def test_a_failed_target_is_done_with_once_the_files_in_the_way_are_removed(make_cluster, rng):
    cluster = make_cluster(osts=3)
    write_random(make(cluster.mnt / "file", "-N3"), 2 * MIB, rng)
    delete_target(cluster, 1)
    assert "too few failure domains" in refusal("sheen", "ost", "fail", cluster.mnt, 1, "--wait")
    assert len(status(cluster)["stopped"]) == 1
    (cluster.mnt / "file").unlink()
    wait_for(lambda: not status(cluster)["stopped"], "the target to be done with")


@tcp_only
def test_a_file_that_has_lost_data_stays_and_one_that_had_none_there_can_move(cluster, rng):
    lost = make(cluster.mnt / "lost", "--ec 2+1 -i 0")
    write_random(lost, 8 * MIB, rng)
    kept, *gone = osts_of(lost)
    empty = make(cluster.mnt / "empty", f"-i {gone[0]}")
    for index in gone:
        delete_target(cluster, index)
        sheen("ost", "fail", cluster.mnt, index)
    wait_for(lambda: status(cluster)["rebuild"]["lost_files"] == 1, "the count")
    assert "cannot be read" in refusal("sheen", "migrate", "-c", 1, lost)
    assert " 1 files still depend" in refusal("sheen", "ost", "drain", cluster.mnt, kept, "--wait")
    sheen("migrate", "-c", 1, empty)
    assert_stored(cluster, {empty: write_random(empty, MIB, rng)})


@tcp_only
def test_the_last_current_copy_is_waited_for_and_never_passed_over(cluster, rng):
    path = make(cluster.mnt / "file", "-N2")
    data = write_random(path, MIB, rng)
    first, second = osts_of(path)
    cluster.stop(f"oss{first}")
    data = overwrite(path, data, 0, b"only on the second")
    cluster.stop(f"oss{second}")
    cluster.start(f"oss{first}")
    with ThreadPoolExecutor() as pool:
        write = pool.submit(overwrite, path, data, 100, b"later")
        time.sleep(2)
        assert not write.done()
        cluster.start(f"oss{second}")
        data = write.result()
    await_protection(cluster)
    lose_target(cluster, second)
    assert_stored(cluster, {path: data})


@tcp_only
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("finder", ["reader", "scrub"])
def test_damage_is_read_around_and_repaired(cluster, rng, layout, finder):
    """Two shards are damaged, in different blocks of one call."""
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, MIB, rng)
    first, second = osts_of(path)[:2]
    cluster.down()
    flip_bit_of(data[100:132], cluster.dir / f"ost{first}")
    at = 8 * KIB + (64 * KIB if "--ec" in layout else 0)
    flip_bit_of(data[at:at + 32], cluster.dir / f"ost{second}")
    cluster.up()
    if finder == "reader":
        assert_holds(cluster.mnt2 / "file", data)
        wait_for(lambda: counter(cluster, "oss_bytes_mended") == 8 * KIB, "both to be repaired")
    else:
        found = report("scrub", cluster.mnt, "--wait")
        assert [each["repaired"] for each in found["findings"]] == [True, True]
    await_protection(cluster)
    assert report("scrub", cluster.mnt, "--wait")["findings"] == []
    cluster.stop(f"oss{second}")
    assert_stored(cluster, {path: data})


@tcp_only
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_slow_target_is_read_around(make_cluster, rng, layout):
    cluster = make_cluster(osts=3, settings={"client.slow_time": "200ms"})
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, 4 * MIB, rng)
    slow = f"oss{osts_of(path)[0]}"
    cluster.restart(slow, faults="oss_before_read=delay:1h")
    assert_stored(cluster, {path: data})
    assert "is slow" in cluster.log("client2")
    cluster.kill(slow)


@tcp_only
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("survivor", [0, 1])
def test_a_writer_that_dies_between_shards_leaves_one_answer(cluster, rng, layout, survivor):
    """It overwrites, and fills a row in a hole. Then a target is lost."""
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, 256 * KIB, rng)
    os.truncate(path, MIB)
    osts = osts_of(path)
    cluster.restart(f"oss{osts[survivor]}", faults="oss_before_write=delay:1h")
    written = counter(cluster, "oss_bytes_written")
    with ThreadPoolExecutor() as pool, open(cluster.mnt2 / "file", "r+b", buffering=0) as file:
        for offset in (0, 512 * KIB):
            pool.submit(os.pwrite, file.fileno(), rng.randbytes(128 * KIB), offset)
        wait_for(lambda: counter(cluster, "oss_bytes_written") >= written + 256 * KIB,
                 "the others to have it")
        cluster.kill("client2")
        with fails_with(errno.ENOTCONN, errno.ECONNABORTED):
            file.close()
    cluster.kill(f"oss{osts[survivor]}")
    cluster.start(f"oss{osts[survivor]}")
    cluster.start("client2")

    seen = path.read_bytes()
    assert seen[128 * KIB:256 * KIB] == data[128 * KIB:]
    await_protection(cluster)
    for each in (osts[survivor], osts[1 - survivor]):
        cluster.stop(f"oss{each}")
        assert_stored(cluster, {path: seen})
        cluster.start(f"oss{each}")
    lose_target(cluster, osts[1 - survivor])
    assert_stored(cluster, {path: seen})
    assert_sound(cluster)


@tcp_only
def test_a_rebuild_shows_its_progress_puts_the_weakest_first_and_outlasts_restarts(make_cluster,
                                                                                   rng):
    cluster = make_cluster(osts=4)
    files = {}
    for number in range(120):
        # The files that are left with one copy come last.
        path = make(cluster.mnt / f"file{number}", f"-N{3 if number < 110 else 2} -i 0")
        files[path] = write_random(path, 20_000, rng)
    for index in (1, 2, 3):
        cluster.restart(f"oss{index}", faults="oss_before_write=delay:400ms")
    delete_target(cluster, 0)
    assert report("ost", "fail", cluster.mnt, 0)["state"] == "removed"

    wait_for(lambda: status(cluster)["rebuild"]["seconds_left"], "an estimate")
    assert all(0 not in osts_of(path) for path in list(files)[110:])
    text = run("sheen", "status", cluster.mnt, check=False)
    assert text.returncode == 1 and "being rebuilt" in text.stderr and " left\n" in text.stdout
    for name in ("mds", *cluster.osses):
        cluster.kill(name)
        cluster.start(name)
    wait_for(lambda: status(cluster)["healthy"], "the search and the rebuild to end")
    assert all(len(set(osts_of(path)) - {0}) == components(path)[0]["copies"] for path in files)
    assert_sound(cluster)
    cluster.stop("oss1")
    assert_stored(cluster, files)


@tcp_only
def test_a_target_that_returns_after_the_rebuild_is_cleared(make_cluster, rng):
    cluster = make_cluster(osts=3, settings={"mds.rebuild_delay": "0"})
    kept, removed = (make(cluster.mnt / name, "-N2 -i 0") for name in ("kept", "removed"))
    data = write_random(kept, MIB, rng)
    write_random(removed, MIB, rng)
    with opened(cluster.mnt2 / "kept", os.O_RDONLY) as fd:
        cluster.stop("oss0")
        removed.unlink()
        wait_for(lambda: 0 not in osts_of(kept), "the rebuild")
        data = overwrite(kept, data, 0, b"newer")
        wait_for(lambda: not status(cluster)["jobs"], "its destroys to be set aside")
        cluster.start("oss0")
        await_state(cluster, 0, "up")
        wait_for(lambda: not cluster.used()[0], "what it held to be destroyed")
        assert_same(os.pread(fd, MIB, 0), data)
    assert_sound(cluster)


@tcp_only
def test_files_made_without_a_domain_are_completed_when_one_joins(make_cluster, rng):
    cluster = make_cluster(osts=3)
    make(cluster.mnt, "--ec 2+1 -S 64K")
    files = {cluster.mnt / "old": write_random(cluster.mnt / "old", MIB, rng)}
    delete_target(cluster, 1)
    assert "too few failure domains" in refusal("sheen", "ost", "fail", cluster.mnt, 1, "--wait")
    files[cluster.mnt / "new"] = write_random(cluster.mnt / "new", MIB + 1, rng)
    assert None in osts_of(cluster.mnt / "new") and "lost" in states_of(cluster.mnt / "old")
    assert status(cluster)["rebuild"]["degraded_files"] == 2

    cluster.add_ost(3)
    await_protection(cluster)
    cluster.stop("oss0")
    assert_stored(cluster, files)

    delete_target(cluster, 2)
    sheen("ost", "fail", cluster.mnt, 0)
    assert "2 files have lost data" in run("sheen", "ost", "fail", cluster.mnt, 2, "--wait",
                                           check=False).stderr
    with fails_with(errno.EIO):
        write_random(cluster.mnt / "impossible", KIB, rng)


@tcp_only
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_restored_backup_does_not_trust_a_shard_that_fell_behind(make_cluster, tmp_path, rng,
                                                                   layout):
    cluster = make_cluster(settings={"mds.client_timeout": "1s"})
    path = make(cluster.mnt / "file", layout)
    data = write_random(path, MIB, rng)
    first, second = osts_of(path)[:2]
    sheen("backup", cluster.mnt, tmp_path / "backup")
    cluster.stop(f"oss{first}")
    data = overwrite(path, data, 1000, rng.randbytes(5000))
    data = overwrite(path, data, MIB, rng.randbytes(512 * KIB))
    cluster.down()
    run("rm", "-r", cluster.dir / "mdt0")
    sheen("restore", tmp_path / "backup", cluster.dir / "mdt0")
    cluster.up()
    assert_holds(path, data[:MIB])
    sheen("fsck", "--repair", cluster.mnt)
    assert_holds(path, data)
    await_protection(cluster)
    cluster.stop(f"oss{second}")
    assert_stored(cluster, {path: data})
