"""Who may do what, and what a file loses when it is written or given away: all as on ext4."""

import ctypes
import errno
import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import fails_with, opened, run, scaled
from users import (ACCESS, CAPABILITY, DEFAULT, MEMBER, NET_RAW, OWNER, STRANGER, TEAM, acl,
                   as_user, make_file, mode_of, rights)

ROOT, INSIDER, OUTSIDER = (0,), (MEMBER, 7, TEAM), (STRANGER, 7)


@pytest.fixture
def files(dirs):
    make_file(dirs[0] / "file", 0o666)
    return [each / "file" for each in dirs]


def through(flags, call):
    def change(path):
        with opened(path, flags) as fd:
            call(fd)
    return change


# The kernel leaves a different share of the work to the daemon in each.
CHANGES = {
    "direct": through(os.O_WRONLY, lambda fd: os.write(fd, b"x")),
    "paged": through(os.O_RDWR, lambda fd: os.write(fd, b"x")),
    "truncate": lambda path: os.truncate(path, 2),
    "reopen": through(os.O_WRONLY | os.O_TRUNC, lambda fd: os.write(fd, b"data")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_changing_the_bytes_clears_setuid_and_setgid(files, change):
    a, b = files
    for user, before, after in [(ROOT, 0o6777, 0o6777), (INSIDER, 0o6777, 0o777),
                                (INSIDER, 0o6666, 0o2666), (OUTSIDER, 0o2666, 0o666)]:
        a.chmod(before)
        with as_user(*user):
            CHANGES[change](b)
        assert (mode_of(a), mode_of(b)) == (after, after), (user, oct(before))


@pytest.mark.parametrize("change", CHANGES)
def test_changing_the_bytes_removes_the_capability(files, change):
    a, b = files
    for user in ROOT, OUTSIDER:
        os.setxattr(a, CAPABILITY, NET_RAW)
        assert os.listxattr(b) == [CAPABILITY]
        with as_user(*user):
            CHANGES[change](b)
        assert os.listxattr(a) == os.listxattr(b) == []


@pytest.mark.tcp_only
class TestPrivileges:
    @pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR], ids=["direct", "paged"])
    def test_a_write_takes_what_another_client_gave_after_the_open(self, files, flags):
        a, b = files
        with opened(b, flags) as fd:
            os.write(fd, b"x")
            a.chmod(0o4777)
            with as_user(*OUTSIDER):
                os.write(fd, b"x")
            assert mode_of(a) == 0o777
            for change in os.write, lambda *_: os.ftruncate(fd, 1):
                os.write(fd, b"x")
                os.setxattr(a, CAPABILITY, NET_RAW)
                change(fd, b"x")
                assert os.listxattr(a) == []

    def test_allocating_is_writing(self, files):
        a, b = files
        a.chmod(0o6777)
        os.setxattr(a, CAPABILITY, NET_RAW)
        with as_user(*OUTSIDER), opened(b, os.O_RDWR) as fd:
            os.posix_fallocate(fd, 0, 100)
        assert (mode_of(a), os.listxattr(a)) == (0o777, [])

    def test_writing_pages_back_takes_nothing(self, files):
        a, b = files
        with opened(a, os.O_RDWR) as fd, mmap.mmap(fd, 4) as mapped:
            mapped[:] = b"code"
            os.setxattr(fd, CAPABILITY, NET_RAW)
            mapped.flush()
        assert (b.read_bytes(), os.listxattr(b)) == (b"code", [CAPABILITY])

    @pytest.mark.parametrize("user, ids, before, after", [
        (ROOT, (MEMBER, -1), 0o6755, 0o755),
        (ROOT, (-1, -1), 0o6755, 0o755),
        (ROOT, (-1, 7), 0o6644, 0o2644),
        ((OWNER, 7, TEAM), (-1, 7), 0o2644, 0o2644),
        ((OWNER, 7), (-1, 7), 0o2644, 0o644),
        ((OWNER,), (-1, -1), 0o6755, 0o755),
    ])
    def test_chown_takes_privileges_from_a_file(self, files, user, ids, before, after):
        a, b = files
        a.chmod(before)
        os.setxattr(a, CAPABILITY, NET_RAW)
        with as_user(*user):
            os.chown(b, *ids)
        assert (mode_of(a), os.listxattr(a)) == (after, [])

    def test_chown_takes_nothing_from_a_directory(self, dirs):
        a, b = dirs
        a.chmod(0o6755)
        os.setxattr(a, CAPABILITY, NET_RAW)
        os.chown(b, OWNER, TEAM)
        os.chown(b, -1, -1)
        assert (mode_of(a), os.listxattr(a)) == (0o6755, [CAPABILITY])

    def test_a_stranger_cannot_clear_setuid_with_an_empty_chown(self, files):
        a, b = files
        with as_user(STRANGER):
            os.chown(b, -1, -1)
        a.chmod(0o4755)
        with as_user(STRANGER), fails_with(errno.EPERM):
            os.chown(b, -1, -1)
        assert mode_of(a) == 0o4755

    def test_only_the_group_may_make_a_file_setgid(self, dirs, files):
        a, b = dirs
        os.chown(a, 0, TEAM)
        a.chmod(0o2777)
        for groups, mode in ([TEAM], 0o2755), ([], 0o755):
            with as_user(OWNER, *groups):
                (b / "file").chmod(0o2755)
                os.close(os.open(b / f"new{mode}", os.O_CREAT, 0o2755))
            assert mode_of(a / "file") == mode_of(a / f"new{mode}") == mode
            assert (a / f"new{mode}").stat().st_gid == TEAM


@pytest.mark.tcp_only
class TestOwners:
    def test_a_supplementary_group_counts(self, files):
        a, b = files
        a.chmod(0o624)
        assert [rights(b, *INSIDER), rights(b, *OUTSIDER)] == ["w", "r"]
        os.chown(a, -1, 7)
        assert rights(b, *OUTSIDER) == "w"

    def test_a_sticky_directory_goes_by_the_present_owners(self, dirs, files):
        a, b = dirs
        a.chmod(0o1777)
        make_file(a / "mine", 0o644, STRANGER)
        with as_user(STRANGER):
            for call in (lambda: os.unlink(b / "file"), lambda: os.rename(b / "file", b / "new"),
                         lambda: os.rename(b / "mine", b / "file")):
                with fails_with(errno.EPERM):
                    call()
        os.chown(a / "file", STRANGER, -1)
        os.chown(a / "mine", OWNER, -1)
        with as_user(STRANGER):
            (b / "file").unlink()
            with fails_with(errno.EPERM):
                (b / "mine").unlink()
        os.chown(a, STRANGER, -1)
        with as_user(STRANGER):
            (b / "mine").unlink()

    @pytest.mark.parametrize("call", [
        lambda fd: os.chmod(fd, 0o4777), lambda fd: os.chown(fd, -1, OWNER),
        lambda fd: os.utime(fd, (1, 1)), lambda fd: os.setxattr(fd, ACCESS, acl("u::7 g::7 o::7")),
    ], ids=["chmod", "chgrp", "utime", "acl"])
    def test_a_former_owners_descriptor_changes_nothing(self, files, call):
        a, b = files
        with opened(b, os.O_RDONLY) as fd:
            os.chown(a, 0, 0)
            before = a.stat()
            with as_user(OWNER), fails_with(errno.EPERM):
                call(fd)
        assert a.stat() == before

    def test_a_new_owner_is_let_in_at_once(self, files):
        a, b = files
        for uid in STRANGER, MEMBER, OWNER:
            b.stat()
            os.chown(a, uid, -1)
            with as_user(uid):
                b.chmod(uid % 8)
            assert mode_of(a) == uid % 8

    def test_a_capability_stands_in_for_the_owner(self, files):
        run("setpriv", f"--reuid={STRANGER}", "--inh-caps=+fowner", "--ambient-caps=+fowner",
            "chmod", "600", files[1])
        assert mode_of(files[0]) == 0o600

    @pytest.mark.parametrize("entry, allowed", [
        (f"u:{STRANGER}:6 g::0 m::6 o::0", True), (f"u:{STRANGER}:4 g::6 m::6 o::6", False),
        (f"g::0 g:{STRANGER}:6 m::6 o::0", True), (f"g::0 g:{STRANGER}:6 m::4 o::6", False),
    ], ids=["user", "barred-user", "group", "masked-group"])
    def test_the_loser_of_a_race_to_create_is_bound_by_the_acl(self, dirs, rng, entry, allowed):
        a, b = dirs
        a.chmod(0o777)
        os.setxattr(a, DEFAULT, acl(f"u::6 {entry}"))
        last_took = 0.0

        def create(path, uid, delay):
            # These two change the calling thread alone.
            libc = ctypes.CDLL(None)
            libc.setfsgid(uid)
            libc.setfsuid(uid)
            began = time.monotonic()
            time.sleep(delay)
            try:
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o666))
            except PermissionError:
                return False, time.monotonic() - began
            return True, time.monotonic() - began

        with ThreadPoolExecutor(1) as stranger, ThreadPoolExecutor(1) as root:
            for name in map(str, range(scaled(60, guest=5, soak=2000))):
                # Root starts anywhere within the other's call, so at times after its lookup.
                rival = root.submit(create, a / name, 0, rng.uniform(0, last_took / 2))
                succeeded, last_took = stranger.submit(create, b / name, STRANGER, 0).result()
                assert rival.result()[0]
                assert succeeded == (allowed or (a / name).stat().st_uid == STRANGER)
