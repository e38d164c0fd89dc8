"""What `make install` and `make uninstall` leave behind."""

import os
import re
import shlex

import pytest

from support import BIN, MIB, ROOT, documented, refusal, run, write_random

pytestmark = pytest.mark.tcp_only


def install(argument, **variables):
    run(ROOT / "scripts/install", argument, env=os.environ | {"DESTDIR": ""} | variables)


def test_a_staged_install_points_at_its_final_place_and_is_removed_whole(tmp_path):
    def files():
        return {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")
                if not path.is_dir()}

    install(BIN, PREFIX="/usr", DESTDIR=str(tmp_path))
    programs = {f"usr/bin/{name}" for name in os.listdir(BIN)}
    assert files() > programs | {"sbin/mount.sheen", "sbin/umount.sheen"} | {
        "usr/lib/libsheen.so.1", "usr/lib/libsheen.so", "usr/include/sheen.h",
        "usr/lib/pkgconfig/sheen.pc", "usr/share/man/man1/sheen.1"}
    assert os.readlink(tmp_path / "sbin/mount.sheen") == "/usr/bin/mount.sheen"
    assert '"/usr/bin/sheen" up' in (tmp_path / "usr/lib/systemd/system/sheen.service").read_text()

    not_ours = {"etc/sheen/scratch.key", "usr/share/sheen/data"}
    for path in not_ours:
        (tmp_path / path).touch()
    install("--remove", PREFIX="/usr", DESTDIR=str(tmp_path))
    assert files() == not_ours


def test_a_relative_prefix_is_refused(tmp_path):
    assert "starts with /" in refusal(ROOT / "scripts/install", BIN, cwd=tmp_path,
                                      env=os.environ | {"PREFIX": "~/sheen"})
    assert not os.listdir(tmp_path)


def test_installed_programs_find_each_other_off_the_path(tmp_path):
    install(BIN, PREFIX=str(tmp_path / "my prefix"))
    local = [tmp_path / "my prefix/bin/sheen", "local"]
    bare = os.environ | {"PATH": "/usr/bin:/bin"}
    run(*local, "up", tmp_path / "cluster", "--osts", 1, env=bare)
    for name in ("mds", "oss0", "client1"):
        pid = int((tmp_path / f"cluster/run/{name}.pid").read_text())
        assert os.readlink(f"/proc/{pid}/exe").startswith(f"{tmp_path}/my prefix/bin/")
    run(*local, "down", tmp_path / "cluster", env=bare)


def test_the_manual_s_program_builds_by_pkg_config_and_runs(tmp_path, dirs, rng):
    prefix = tmp_path / "prefix"
    install(BIN, PREFIX=str(prefix))
    found = os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
                          "LD_LIBRARY_PATH": f"{prefix}/lib"}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "sheen", env=found).stdout)
    (tmp_path / "total.c").write_text(documented("libsheen.md", "c"))
    run("cc", "-Wall", "-Werror", "-o", tmp_path / "total", tmp_path / "total.c", *flags)
    data = write_random(dirs[0] / "file", 9 * MIB + 5, rng)
    printed = run(tmp_path / "total", dirs[1], dirs[1] / "file", env=found).stdout
    assert printed == f"{len(data)} bytes add up to {sum(data)}\n"

    declared = set(re.findall(r"\b(sheen_\w+)\(", (prefix / "include/sheen.h").read_text()))
    exported = run("nm", "-D", "--defined-only", prefix / "lib/libsheen.so.1").stdout
    assert set(re.findall(r" T (\w+)@@SHEEN_1", exported)) == declared
