"""What a client has seen of a directory costs no request again, until another client changes it."""

import errno
import os
import stat
import time

import pytest
from cluster import mount_counters, used_inodes
from support import KIB, fails_with, opened, scaled, wait_for

REQUESTS = ("client_mds_calls", "client_read_calls", "client_write_calls")


def requests(mount):
    counters = mount_counters(mount)
    return sum(counters[name] for name in REQUESTS)


def requests_made(mount, step):
    """Counts from a moment at which no access time is left to report."""
    def settled():
        before = requests(mount)
        time.sleep(scaled(0.5, guest=2))
        return requests(mount) == before

    wait_for(settled, "the client to fall silent")
    before = requests(mount)
    step()
    return requests(mount) - before


def read_tree(top):
    found = {}
    for parent, _, names in os.walk(top):
        assert not os.path.exists(f"{parent}/__init__.py")
        for name in names:
            with open(f"{parent}/{name}", "rb", buffering=0) as file:
                found[name] = (os.lstat(file.name).st_size, file.read())
    return found


def make_samples(directory, count, rng):
    samples = {f"sample{n}": rng.randbytes(rng.randrange(1, 16 * KIB)) for n in range(count)}
    (directory / "set" / "part").mkdir(parents=True)
    for name, data in samples.items():
        (directory / "set" / "part" / name).write_bytes(data)
    return {name: (len(data), data) for name, data in samples.items()}


def with_samples(cluster, count, rng):
    """The maker is restarted, so that the files have no writer."""
    expected = make_samples(cluster.mnt, count, rng)
    cluster.restart("client1")
    return expected


@pytest.mark.timeout(600)
@pytest.mark.parametrize("maker", ["gone", pytest.param("mounted", marks=pytest.mark.tcp_only)])
def test_a_second_pass_over_unchanged_files_sends_nothing(make_cluster, rng, maker):
    """Even if the kernel has dropped its pages."""
    cluster = make_cluster(osts=2)
    count = scaled(300, guest=20, soak=10_000)
    expected = make_samples(cluster.mnt, count, rng)
    if maker == "gone":
        cluster.restart("client1")
    top = cluster.mnt2 / "set"
    assert read_tree(top) == expected
    for sample in (top / "part").iterdir():
        with opened(sample, os.O_RDONLY) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    second = {}
    assert requests_made(cluster.mnt2, lambda: second.update(read_tree(top))) == 0
    assert second == expected


@pytest.mark.tcp_only
def test_a_change_takes_back_just_its_own_name(cluster, rng):
    expected = with_samples(cluster, 100, rng)
    part = cluster.mnt2 / "set" / "part"
    read_tree(part)
    (cluster.mnt / "set/part/sample7").write_bytes(b"new")
    (cluster.mnt / "set/part/sample8").unlink()
    del expected["sample8"]
    expected["sample7"] = (3, b"new")
    seen = {}
    assert 0 < requests_made(cluster.mnt2, lambda: seen.update(read_tree(part))) < 30
    assert seen == expected


def append(path):
    with path.open("ab") as file:
        file.write(b"more")


CHANGES = {
    "write": (append, lambda fd, data: os.pread(fd, 32 * KIB, 0) == data + b"more"),
    "truncate": (lambda path: os.truncate(path, 0), lambda fd, _: os.pread(fd, 9, 0) == b""),
    "chmod": (lambda path: path.chmod(0o600),
              lambda fd, _: stat.S_IMODE(os.fstat(fd).st_mode) == 0o600),
    "link": (lambda path: os.link(path, path.parent.parent / "link"),
             lambda fd, _: os.fstat(fd).st_nlink == 2),
    "unlink": (lambda path: path.unlink(), lambda fd, _: os.fstat(fd).st_nlink == 0),
}


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.tcp_only)])
def test_a_file_that_its_directory_covers_is_recalled_like_any_other(make_cluster, rng, restart):
    cluster = make_cluster(osts=1)
    expected = with_samples(cluster, 2 * len(CHANGES), rng)
    read_tree(cluster.mnt2 / "set")
    assert not (cluster.mnt2 / "set/part/late").exists()
    if restart:
        cluster.kill("mds")
        cluster.start("mds")
    for n, (what, (change, shows)) in enumerate(2 * list(CHANGES.items())):
        changer = cluster.mnt if n < len(CHANGES) else cluster.mnt2
        (changer / "set/link").unlink(missing_ok=True)
        with opened(cluster.mnt2 / f"set/part/sample{n}", os.O_RDONLY) as fd:
            change(changer / f"set/part/sample{n}")
            assert shows(fd, expected[f"sample{n}"][1]), f"{what} by {changer.name}"
    (cluster.mnt / "set/part/late").touch()
    assert (cluster.mnt2 / "set/part/late").exists()


@pytest.mark.tcp_only
def test_a_covered_file_that_is_open_outlives_its_name(make_cluster, rng):
    cluster = make_cluster(osts=1)
    expected = with_samples(cluster, 2, rng)
    with opened(cluster.mnt2 / "set/part/sample0", os.O_RDONLY) as fd:
        used = used_inodes(cluster.mnt)
        (cluster.mnt / "set/part/sample0").unlink()
        (cluster.mnt / "set/part/sample1").unlink()

        def destroyed():
            return used - used_inodes(cluster.mnt)

        assert wait_for(destroyed, "the closed file to be destroyed") == 1
        assert os.pread(fd, 16 * KIB, 0) == expected["sample0"][1]
    wait_for(lambda: destroyed() == 2, "the other to follow it")


@pytest.mark.tcp_only
def test_what_is_remembered_is_bounded_and_stays_right(make_cluster, rng):
    cluster = make_cluster(osts=1, settings={"client.cached_names": 10})
    expected = with_samples(cluster, 30, rng)
    part = cluster.mnt2 / "set/part"

    def miss(count):
        for n in range(count):
            with fails_with(errno.ENOENT):
                (part / f"absent{n}").stat()

    miss(5)
    assert requests_made(cluster.mnt2, lambda: miss(5)) == 0
    miss(50)
    assert requests_made(cluster.mnt2, lambda: miss(50)) == 50
    assert sorted(os.listdir(part)) == sorted(os.listdir(part)) == sorted(expected)


@pytest.mark.parametrize("destination", ["todo", "done"])
def test_a_directory_that_another_node_moved_can_be_moved_on(dirs, destination):
    for name in ("todo/job/part", "running", "done"):
        (dirs[0] / name).mkdir(parents=True)
    assert (dirs[1] / "todo/job/part").is_dir()
    (dirs[0] / "todo/job").rename(dirs[0] / "running/job")

    def moved():
        """The first call may beat the removal of the kernel's old entry; see semantics.md."""
        try:
            (dirs[1] / "running/job").rename(dirs[1] / destination / "next")
        except OSError as error:
            assert error.errno == errno.ESTALE
            return False
        return True

    wait_for(moved, "the rename to work with no other call")
    assert (dirs[0] / destination / "next/part").is_dir()
