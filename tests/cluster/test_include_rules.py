"""scripts/check-includes, which `make lint` runs on the tree."""

import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.tcp_only

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check-includes"
FORBIDDEN = {
    "common/a.c": '"proto/ops.h"',
    "lnet/a.h": '"mds/mds.h"',
    "mds/web/a.c": '"oss/format.h"',
    "mds/a.c": '"mds/../oss/format.h"',
    "oss/a.c": "<mds/mds.h>",
    "client-fuse/core/a.c": '"client-fuse/ops/channel.h"',
    "client-fuse/core/b.c": "<fuse_lowlevel.h>",
    "libsheen/a.c": '"lnet/key.h"',
    "tools/a.c": '"mds/main.c"',
}
ALLOWED = {"mds/b.c": '"proto/mds.pb-c.h"', "client-fuse/ops/a.c": "<fuse_lowlevel.h>"}


def test_it_names_just_the_includes_that_cross_a_border(tmp_path):
    for name, header in (FORBIDDEN | ALLOWED).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#include {header}\n")
    result = subprocess.run([SCRIPT, tmp_path], capture_output=True, text=True)
    assert result.returncode == 1
    assert {line.split(":")[0] for line in result.stdout.splitlines()} == set(FORBIDDEN)
