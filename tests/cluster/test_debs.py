"""The Debian packages and `make install`, each in an overlay that has no checkout."""

import contextlib
import os
import re
import shutil
from pathlib import Path

import pytest

import supervisor
from overlay import Overlay
from support import BIN, MIB, ROOT, assert_holds, documented, run, sheen, wait_for, write_random
from tools_support import unchanged

pytestmark = pytest.mark.tcp_only

PACKAGES = "libsheen-dev libsheen1 python3-sheen sheen-client sheen-server"
SET_UP = """
mkdir -p /data/{mdt,ost0,ost1} /srv/{mdt,ost0,ost1} /scratch /other
mkfs.sheen --mgs --mdt --fsname=scratch /data/mdt
mount -t sheen /data/mdt /srv/mdt
for n in 0 1; do
    mkfs.sheen --ost --fsname=scratch --index=$n --domain=$n --mgsnode=node1@tcp0 /data/ost$n
    mount -t sheen /data/ost$n /srv/ost$n
done
for point in /scratch /other; do mount -t sheen node1@tcp0:/scratch $point; done
sheen setstripe -c 2 -S 1M /scratch
"""
CHECKPOINT = """
import numpy, sheen
assert sheen.is_direct("/scratch")
sheen.save({"weights": numpy.arange(1 << 20)}, "/scratch/model")
print(sheen.__file__, sheen.load("/other/model")["weights"].sum())
"""
CLUSTER = """\
fsname: scratch
mds: {host: node1, directory: /data/mdt}
osts: [{host: node1, index: 0, directory: /data/ost, options: pidfile=/run/oss.pid}]
clients: [{hosts: node1, options: pidfile=/run/client.pid}]
"""


@pytest.fixture(scope="module")
def debs():
    directory = supervisor.STATE / "debs"
    run(ROOT / "packaging/make-debs", BIN, directory)
    assert " ".join(sorted(deb.name.split("_")[0] for deb in directory.iterdir())) == PACKAGES
    return directory


@pytest.fixture
def bare(tmp_path):
    with contextlib.closing(Overlay(tmp_path)) as overlay:
        assert overlay.run(f"ls -A {ROOT}").stdout == ""
        assert overlay.run("command -v sheen", check=False).returncode, "uninstall Sheen first"
        yield overlay


@pytest.fixture
def host(bare, debs):
    shutil.copytree(debs, bare.path("debs"))
    bare.run("dpkg --install /debs/*.deb")
    return bare


def do_the_main_job(host, prefix, rng):
    host.run(SET_UP)
    servers = host.run("pgrep --ns $$ --nslist mnt '^sheen-(mds|oss)'; true").stdout.split()
    assert set(host.run("readlink " + " ".join(f"/proc/{pid}/exe" for pid in servers))
               .stdout.split()) == {f"{prefix}/bin/sheen-mds", f"{prefix}/bin/sheen-oss"}
    data = write_random(host.path("scratch/file"), 5 * MIB + 3, rng)
    assert_holds(host.path("other/file"), data)
    assert host.run("sheen getstripe -c /other/file").stdout == "2\n"

    host.path("total.c").write_text(documented("libsheen.md", "c"))
    total = "cc -o /total /total.c $(pkg-config --cflags --libs sheen); /total /other /other/file"
    assert host.run(total).stdout == f"{len(data)} bytes add up to {sum(data)}\n"
    module, weights = host.run("/usr/bin/python3 -", input=CHECKPOINT).stdout.split()
    assert module.startswith(f"{prefix}/lib/") and int(weights) == sum(range(1 << 20))
    host.run("sheen status /scratch; umount /scratch /other /srv/{ost0,ost1,mdt}")


def run_unit(host, key):
    """What systemd would run."""
    unit = host.path("usr/lib/systemd/system/sheen.service").read_text()
    host.run(re.search(rf"^{key}=-?(.*)", unit, re.M)[1])


def test_lintian_finds_no_error(debs):
    run("lintian", "--fail-on", "error", *debs.iterdir())


def test_the_installed_packages_do_the_main_job(host, rng):
    do_the_main_job(host, "/usr", rng)


def test_the_unit_s_daemons_outlast_crashes_and_their_data_outlasts_a_purge(host, rng):
    verified = host.run("systemd-analyze verify sheen.service")
    assert "sheen" not in verified.stdout + verified.stderr
    assert host.run("systemctl is-enabled sheen", check=False).stdout == "disabled\n"
    host.path("etc/sheen/cluster.yaml").write_text(CLUSTER)
    host.run("mkdir /data/{mdt,ost}; sheen up --format; sheen down; systemctl enable sheen")
    run_unit(host, "ExecStart")
    data = write_random(host.path("scratch/file"), MIB, rng)

    def pid(name):
        return host.path(f"run/{name}.pid").read_text().strip()

    daemons = {name: pid(name) for name in ("oss", "client")}
    host.run("dpkg --install /debs/*.deb")
    assert host.run("systemctl is-enabled sheen").stdout == "enabled\n"
    for name, old in daemons.items():
        assert os.readlink(f"/proc/{old}/exe").endswith("(deleted)")
        host.run(f"kill -KILL {old}")
        wait_for(lambda: pid(name) not in ("", old), f"a new {name}")
        assert_holds(host.path("scratch/file"), data)
    run_unit(host, "ExecStop")

    with unchanged(host.data), unchanged(host.path("etc/sheen")):
        host.run(f"dpkg --purge {PACKAGES}")
    left = host.run("find /usr /etc -xdev -iname '*sheen*' -not -path '/etc/systemd/*'").stdout
    assert left == "/etc/sheen\n"
    host.run("dpkg --install /debs/*.deb")
    run_unit(host, "ExecStart")
    assert_holds(host.path("scratch/file"), data)
    run_unit(host, "ExecStop")


def test_the_client_package_alone_mounts_and_names_what_it_lacks(bare, debs, make_cluster, rng):
    cluster = make_cluster(osts=1, clients=1)
    data = write_random(cluster.mnt / "file", MIB, rng)
    shutil.copytree(debs, bare.path("debs"))
    bare.run("apt-get --yes --no-install-recommends install /debs/sheen-client_*.deb")
    shutil.copy(cluster.key, bare.path("etc/sheen/sheen.key"))
    bare.run(f"mount --mkdir -t sheen {cluster.source()} /scratch")
    assert_holds(bare.path("scratch/file"), data)
    bare.run("umount /scratch")
    said = bare.run("sheen local up /data/demo", check=False).stderr
    assert "cannot find mkfs.sheen" in said


def test_each_command_has_a_manual_page_and_completes(host):
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +\S", sheen("--help"), re.M)
    pages = [*os.listdir(BIN), *(f"sheen-{command.replace(' ', '-')}" for command in commands)]
    assert len(host.run(f"man --where {' '.join(pages)}").stdout.split()) == len(pages)
    shown = host.run("man --warnings sheen-up")
    assert re.search(r"--dry-run\s+show what would be done", shown.stdout) and not shown.stderr

    def offers(line):
        return host.run(f"""
            COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            source /usr/share/bash-completion/completions/$COMP_WORDS
            _sheen $COMP_WORDS "${{COMP_WORDS[-1]}}"; echo "${{COMPREPLY[@]}}"
            """).stdout.split()

    assert offers("sheen sets") == ["setstripe"]
    assert offers("sheen ost ''") == ["drain", "fail"]
    assert offers("sheen ost drain /scratch 1 --w") == ["--wait"]
    assert offers("mkfs.sheen --fs") == ["--fsname"]
    assert offers("sheen df /scr") == []


def test_the_example_settings_are_accepted_and_are_the_defaults(host):
    text = host.path("usr/share/sheen/sheen.example.yaml").read_text()
    full = re.sub(r"(?m)^  # ", "  ", text)
    reference = (ROOT / "docs/settings.md").read_text()
    defaults = dict(re.findall(r"^\| `(\S+)` \| \w+ \| `(\S+)`", reference, re.M))
    shown = {f"{section}.{key}": value
             for section, keys in re.findall(r"^(\w+):\n((?:  .*\n)+)", full, re.M)
             for key, value in re.findall(r"  (\w+): (.*)", keys)}
    assert shown and shown.items() <= defaults.items()

    host.run("mkfs.sheen --mgs --mdt --fsname=scratch /data/mdt")
    check = "mount -f -t sheen node1@tcp0:/scratch /mnt"
    for variant, status in (text, 0), (full, 0), (full.replace("read_ahead", "readahead"), 1):
        host.path("etc/sheen/sheen.yaml").write_text(variant)
        assert host.run(check, check=False).returncode == status


def test_make_install_has_the_files_of_the_packages(debs, tmp_path):
    def files(top):
        return {path.name.removesuffix(".gz") for path in top.rglob("*") if not path.is_dir()}

    for deb in debs.iterdir():
        run("dpkg-deb", "--extract", deb, tmp_path / "packed")
    run(ROOT / "scripts/install", BIN,
        env=os.environ | {"PREFIX": "/usr", "DESTDIR": str(tmp_path / "staged")})
    assert files(tmp_path / "packed") == files(tmp_path / "staged") | {"changelog", "copyright"}
    for path in [*ROOT.glob("packaging/prometheus/*"), *ROOT.glob("packaging/grafana/*")]:
        assert_holds(tmp_path / "packed/usr/share/sheen" / Path(*path.parts[-2:]),
                     path.read_bytes())


@pytest.mark.soak
def test_a_fresh_clone_installs_packs_and_uninstalls(bare, rng):
    run("git", "-c", "safe.directory=*", "clone", "--no-local", ROOT, bare.data / "clone")
    bare.run("cd /data/clone; make install; make deb")
    run("lintian", "--fail-on", "error", *bare.data.glob("clone/build/*.deb"))
    away = (bare.data / "clone").rename(bare.data.with_name("away"))
    do_the_main_job(bare, "/usr/local", rng)
    away.rename(bare.data / "clone")
    verified = bare.run("systemd-analyze verify sheen.service")
    assert "sheen" not in verified.stdout + verified.stderr
    bare.run("make -C /data/clone uninstall")
    assert bare.run("find /usr /etc -xdev -iname '*sheen*'").stdout == "/etc/sheen\n"
