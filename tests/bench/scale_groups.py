"""The groups of scale.py: their sizes, and how long they may take."""

from typing import NamedTuple

TORCH_PREFIX_VARIABLE = "SHEEN_TORCH_PREFIX"


class Group(NamedTuple):
    variable: str  # of make or of the environment; it replaces the full size
    unit: str
    full: int  # the size for which the targets are set
    least: int
    minutes: int


GROUPS = {
    "scaleout": Group("SCALEOUT_MIB", "MiB/OST", 256, 2, 15),
    "delay": Group("DELAY_MIB", "MiB", 2048, 4, 20),
    "many": Group("MANY_FILES", "files", 10_000_000, 500, 180),
    "aged": Group("AGED_MIB", "MiB", 16384, 256, 60),
    "crowd": Group("CROWD_CLIENTS", "clients", 2000, 2, 60),
    "mmap": Group("MMAP_MIB", "MiB", 2048, 1, 15),
    "torch": Group("TORCH_IMPORTS", "imports", 7, 1, 20),
    "tuning": Group("TUNING_MIB", "MiB", 1024, 16, 30),
    "costs": Group("COSTS_MIB", "MiB", 4096, 16, 15),
    "protection": Group("PROTECTION_MIB", "MiB", 1024, 16, 20),
    "rebuild": Group("REBUILD_MIB", "MiB", 1024, 64, 30),
    "stores": Group("STORES_FILES", "files", 50_000, 100, 20),
    "rails": Group("RAILS_MIB", "MiB/rail", 256, 2, 10),
    "tiers": Group("TIERS_MIB", "MiB", 256, 64, 15),
    "fair": Group("FAIR_SECONDS", "s", 10, 1, 20),
    "snapshots": Group("SNAPSHOTS_FILES", "files", 1_000_000, 1000, 40),
}
