"""Seeded random calls from three clients, each compared with a local file system."""

import pytest

from model.sequential import Checker
from support import KIB, MIB, scaled

FAMILIES = ["names", "links", "attributes", "data"]


@pytest.mark.seeds(scaled(1, guest=1, soak=20))
def test_random_calls_match_a_local_file_system(views, tmp_path, seed):
    checker = Checker(views[:3], tmp_path, families=FAMILIES,
                      largest=scaled(6 * MIB, guest=300 * KIB))
    checker.run(seed, scaled(5000, guest=200, soak=50_000), scaled(500, guest=200, soak=1000))
    print(sorted(checker.tally.items()))
