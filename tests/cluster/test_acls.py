"""POSIX ACLs. The kernel enforces and caches them; Sheen stores, inherits and takes them back."""

import errno
import os
import stat

import pytest
from support import fails_with, opened, run, scaled
from users import (ACCESS, DEFAULT, MEMBER, OWNER, STRANGER, TEAM, acl, as_user, make_file, mode_of,
                   rights)

ROUNDS = scaled(60, guest=6, soak=10000)


def for_stranger(permissions):
    """They all stand for the mode 0660."""
    return acl(f"u::6 u:{STRANGER}:{permissions} g::4 m::6 o::0")


@pytest.fixture
def files(dirs):
    make_file(dirs[0] / "file", 0o640)
    return [each / "file" for each in dirs]


@pytest.mark.parametrize("written", [False, True], ids=["leased", "being-written"])
def test_each_change_binds_another_client_at_once(files, written):
    """While a file is being written, no other client has a lease that could be recalled."""
    a, b = files
    with opened(a, os.O_WRONLY) as writer, opened(b, os.O_RDONLY) as reader:
        for n in range(ROUNDS):
            if written:
                os.pwrite(writer, b"x", n)
            permissions, expected = [(6, "rw"), (0, ""), (4, "r")][n % 3]
            os.setxattr(writer, ACCESS, for_stranger(permissions))
            assert os.getxattr(reader, ACCESS) == for_stranger(permissions)
            assert rights(b, STRANGER) == expected
            assert os.getxattr(reader, ACCESS) == for_stranger(permissions)
        os.removexattr(writer, ACCESS)
        with fails_with(errno.ENODATA):
            os.getxattr(reader, ACCESS)
        os.setxattr(writer, ACCESS, for_stranger(2))
        assert os.getxattr(reader, ACCESS) == for_stranger(2)


def test_a_default_takes_the_place_of_the_umask(dirs):
    a, b = dirs
    default = acl(f"u::7 u:{STRANGER}:7 g::5 m::7 o::1")
    os.setxattr(a, DEFAULT, default)
    os.close(os.open(b / "file", os.O_CREAT, 0o666))
    os.mkfifo(b / "fifo", 0o640)
    os.mkdir(b / "dir", 0o1772)
    os.symlink("file", b / "link")

    assert [mode_of(a / name) for name in ("file", "fifo", "dir")] == [0o660, 0o640, 0o1770]
    assert os.getxattr(a / "file", ACCESS) == acl(f"u::6 u:{STRANGER}:7 g::5 m::6 o::0")
    assert os.getxattr(a / "fifo", ACCESS) == acl(f"u::6 u:{STRANGER}:7 g::5 m::4 o::0")
    assert os.getxattr(a / "dir", DEFAULT) == default
    assert os.listxattr(a / "file") == [ACCESS]
    assert os.listxattr(a / "link", follow_symlinks=False) == []
    assert (a / "link").lstat().st_mode == stat.S_IFLNK | 0o777
    assert rights(a / "file", STRANGER) == "rw"

    os.removexattr(a, DEFAULT)
    (b / "later").touch()
    assert (mode_of(a / "later"), os.listxattr(a / "later")) == (0o644, [])


@pytest.mark.tcp_only
class TestRules:
    def test_named_entries_grant_and_deny_within_the_mask(self, files):
        a, b = files
        os.setxattr(a, ACCESS, acl(f"u::6 u:{MEMBER}:0 g::4 g:77:2 m::6 o::4"))
        assert mode_of(b) == 0o664
        assert [rights(b, MEMBER, TEAM), rights(b, STRANGER), rights(b, STRANGER, 77),
                rights(b, STRANGER, 77, TEAM)] == ["", "r", "w", "rw"]

    def test_chmod_sets_the_mask_and_leaves_the_group(self, files):
        a, b = files
        os.setxattr(a, ACCESS, for_stranger(6))
        assert rights(b, STRANGER) == "rw"
        a.chmod(0o541)
        for path in files:
            assert os.getxattr(path, ACCESS) == acl(f"u::5 u:{STRANGER}:6 g::4 m::4 o::1")
            assert rights(path, STRANGER) == "r"

    def test_an_acl_that_says_no_more_than_a_mode_is_not_kept(self, files):
        a, b = files
        a.chmod(0o4640)
        os.setxattr(a, ACCESS, for_stranger(6))
        os.setxattr(a, ACCESS, acl("u::7 g::5 o::1"))
        assert (mode_of(b), os.listxattr(b)) == (0o4751, [])

    def test_removing_an_acl_leaves_the_mode_and_may_be_repeated(self, dirs, files):
        a, b = files
        os.setxattr(a, ACCESS, for_stranger(6))
        for path in a, a, b:
            os.removexattr(path, ACCESS)
        os.removexattr(dirs[1], DEFAULT)
        assert (mode_of(b), os.listxattr(b)) == (0o660, [])

    def test_a_default_with_no_mask_gives_only_a_mode(self, dirs):
        a, b = dirs
        os.setxattr(a, DEFAULT, acl("u::7 g::7 o::4"))
        (a / "dir").mkdir()
        (a / "dir" / "file").touch()
        assert (mode_of(b / "dir"), os.listxattr(b / "dir")) == (0o774, [DEFAULT])
        assert (mode_of(b / "dir" / "file"), os.listxattr(b / "dir" / "file")) == (0o664, [])

    def test_a_new_tree_inherits_and_changes_its_acls_before_others_look(self, dirs):
        a, b = (each / "top" for each in dirs)
        a.mkdir()
        (a / "before").touch()
        os.setxattr(a, DEFAULT, acl(f"u::7 u:{STRANGER}:7 g::0 m::7 o::0"))
        (a / "sub").mkdir()
        (a / "sub" / "after").touch()
        (a / "sub" / "after").chmod(0o440)
        for top in a, b:
            assert os.listxattr(top / "before") == []
            assert os.getxattr(top / "sub" / "after", ACCESS) == acl(
                f"u::4 u:{STRANGER}:7 g::0 m::4 o::0")
            assert rights(top / "sub" / "after", STRANGER) == "r"

    def test_a_directorys_acl_bars_the_way_at_once(self, dirs, files):
        files[0].chmod(0o644)
        for permissions, expected in (5, "r"), (4, ""), (1, "r"):
            os.setxattr(dirs[0], ACCESS, acl(f"u::7 u:{STRANGER}:{permissions} g::5 m::5 o::5"))
            assert rights(files[1], STRANGER) == expected

    @pytest.mark.parametrize("groups, mode", [([], 0o660), ([TEAM], 0o2660)])
    def test_an_owner_outside_the_group_loses_setgid(self, files, groups, mode):
        files[0].chmod(0o2640)
        with as_user(OWNER, *groups):
            os.setxattr(files[1], ACCESS, for_stranger(6))
        assert mode_of(files[0]) == mode

    def test_a_bad_acl_or_a_strangers_changes_nothing(self, files):
        a, b = files
        for bad in "u::6 o::0", "g::4 u::6 o::0", "u::6 u:5:4 g::4 o::0", "u::8 g::4 o::0":
            with fails_with(errno.EINVAL):
                os.setxattr(a, ACCESS, acl(bad))
        with fails_with(errno.EACCES):
            os.setxattr(a, DEFAULT, for_stranger(6))
        with as_user(STRANGER), fails_with(errno.EPERM):
            os.setxattr(a, ACCESS, for_stranger(6))
        assert (mode_of(b), os.listxattr(b)) == (0o640, [])

    def test_the_usual_tools_work(self, dirs, files):
        a, b = dirs
        run("setfacl", "-m", f"u:{STRANGER}:rw", a / "file")
        run("cp", "-p", b / "file", b / "copy")
        assert run("getfacl", "-cnp", a / "copy").stdout.split() == [
            "user::rw-", f"user:{STRANGER}:rw-", "group::r--", "mask::rw-", "other::---"]
        assert run("ls", "-l", a / "copy").stdout.startswith("-rw-rw----+")
