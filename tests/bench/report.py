"""Turns the runs of a benchmark into a table: which results count, medians, and ratios."""

import operator
from dataclasses import dataclass
from fnmatch import fnmatch
from statistics import median

from scale_groups import GROUPS

SHEEN = "sheen"
MIN_PEERS = 3
# About one flush for each fsync, or it did not reach the disk.
MIN_FLUSHES = 0.8

# Sheen's goal, as a ratio to the best peer of the same run. For CPU it is how many times less.
TARGETS = {
    "ckpt_write_on_disk": 1.7,
    "ckpt_write_cpu": 2.5,
    "seq_read": 2.5,
    "seq_read_cpu": 2.5,
    "rand_read_qd1": 2.5,
    "rand_read_qd16": 3.0,
    "shared_write_2clients": 1.6,
    "write_fsync": 1.5,
    "small_create": 3.0,
    "small_read_cold": 2.0,
    "small_read_epoch2": 1.5,
    "small_stat_cold": 1.5,
    "small_list_cold": 1.5,
    "small_unlink": 2.0,
    "empty_create": 2.0,
    "state_save": 2.0,
    "state_load": 2.0,
    "train_resnet50": 2.5,
}
# Rows of Sheen alone, by pattern, and the bound of each.
LIMITS = {
    "local_up": ("<", 3),
    "idle_cpu": ("<", 1),
    "mds_pause": ("<", 2),
    "oss_pause": ("<", 2),
    "scaleout_*_share": (">=", 90),
    "delay_*_share": (">=", 80),
    "many_*_share": (">=", 70),
    "many_mds_restart": ("<", 5),
    "many_mds_memory": ("<", 1024),
    "many_client_memory": ("<", 512),
    "aged_*_share": (">=", 70),
    "crowd_evictions": ("<=", 0),
    "crowd_*_memory": ("<=", 1024),
    "mmap_touch_share": (">=", 50),
    "torch_import_ratio": ("<=", 2),
    "protection_coded_*_share": (">=", 60),
    "protection_degraded_read_share": (">=", 50),
    "protection_coded_space": ("<=", 1.3),
    "rebuild_speedup": (">=", 1.7),
    "rebuild_user_*_share": (">=", 70),
    "stores_failover_pause": ("<", 10),
    "ring_latency": ("<", 100),
    "ring_latency_share": ("<=", 75),
    "ring_*_gain": (">=", 3),
    "ring_seq_read_cpu_share": ("<=", 70),
    "train_cosmoflow_busy": (">=", 95),
    "rails_*_gain": (">=", 1.8),
    "rails_cut_pause": ("<", 2),
    "fair_*_share": (">=", 40),
    "fair_cap_*_error": ("<=", 10),
    "fair_stat_*_ratio": ("<=", 5),
}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}
# A delay of 1 ms each way. If messages took turns at it, no more than 2 reads would overlap.
MIN_ROUND_TRIP, MIN_OVERLAP = 2, 4


@dataclass
class Run:
    system: str  # "moosefs-fsync" is another setting of the peer "moosefs"
    round: int
    output: str  # lines of "name value unit"
    failure: str = ""  # why it did not finish; the rows that it reached still count

    def rows(self) -> dict[str, tuple[float, str]]:
        lines = (line.split(maxsplit=2) for line in self.output.splitlines())
        return {words[0]: (float(words[1]), words[2]) for words in lines if len(words) == 3}

    def objection(self, row: str) -> str:
        """Why the result in this row does not count, if it does not."""
        values = {name: value for name, (value, _) in self.rows().items()}
        if row.startswith("shared_write") and values.get(f"{row}_lost") != 0:
            return "data was lost" if f"{row}_lost" in values else "it was not read back"
        if row == "write_fsync" and values.get("write_fsync_flushes", 0) < MIN_FLUSHES:
            return "fsync did not reach the disk"
        if fnmatch(row, "delay_*_share"):
            if values.get("delay_round_trip", 0) < MIN_ROUND_TRIP:
                return "messages were not delayed"
            if values.get("delay_overlap", 0) < MIN_OVERLAP:
                return "delayed messages waited for each other"
        if row.startswith("crowd_") and "crowd_leave" not in values:
            return "the crowd did not finish"
        return ""

    def is_small(self, group: str) -> bool:
        """Whether it ran a group of scale.py below the size for which the targets are set."""
        size = self.rows().get(f"{group}_size")
        return size is not None and size[0] < GROUPS[group].full


@dataclass
class Figure:
    value: float
    counts: bool

    def __str__(self) -> str:
        text = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return text if self.counts else f"({text})"


def figures(runs: list[Run], row: str) -> dict[str, Figure]:
    """Each system's median, of the runs that count if it has any."""
    found = {}
    for system in {run.system for run in runs}:
        reached = [run for run in runs if run.system == system and row in run.rows()]
        counted = [run for run in reached if not run.objection(row)]
        if reached:
            value = median(run.rows()[row][0] for run in counted or reached)
            # One round with an eviction is one too many, finished or not.
            if row == "crowd_evictions":
                value = max(run.rows()[row][0] for run in reached)
            found[system] = Figure(value, bool(counted))
    return found


def ratio(runs: list[Run], row: str) -> float | None:
    """How many times better Sheen is than the best peer, if enough of them were measured."""
    peers = figures(runs, row)
    ours = peers.pop(SHEEN, None)
    values = [figure.value for figure in peers.values() if figure.counts]
    measured = {system.split("-")[0] for system in peers}
    if not (ours and ours.counts and values and len(measured) >= MIN_PEERS):
        return None
    over, under = (min(values), ours.value) if row.endswith("_cpu") else (ours.value, max(values))
    return over / under if under else None


def verdict(runs: list[Run], row: str) -> list[str]:
    """The columns for ratio, target and whether that is met."""
    for pattern, (sign, bound) in LIMITS.items():
        if fnmatch(row, pattern):
            if not (ours := figures(runs, row).get(SHEEN)):
                break
            word = "met" if COMPARISONS[sign](ours.value, bound) else "missed"
            if any(run.is_small(row.split("_")[0]) for run in runs):
                word = f"({word})"
            return ["", f"{sign} {bound}", word if ours.counts else ""]
    if row not in TARGETS:
        return ["", "", ""]
    times = ratio(runs, row)
    if times is None:
        return ["-", f"{TARGETS[row]}x", ""]
    return [f"{times:.2f}x", f"{TARGETS[row]}x", "met" if times >= TARGETS[row] else "missed"]


def render(runs: list[Run]) -> str:
    systems = list(dict.fromkeys(run.system for run in runs))
    units = {row: unit for run in runs for row, (_, unit) in run.rows().items()}
    table = [["median", *systems, "ratio", "target", ""]]
    notes = [f"{run.system} did not finish round {run.round}: {run.failure}"
             for run in runs if run.failure]
    for row, unit in units.items():
        if row.endswith(("_lost", "_flushes")):
            continue
        found = figures(runs, row)
        cells = [str(found.get(system, "-")) for system in systems]
        table.append([f"{row} {unit}", *cells, *verdict(runs, row)])
        notes += [f"{run.system}'s {row} of round {run.round} does not count: {run.objection(row)}"
                  for run in runs if row in run.rows() and run.objection(row)]
    if any(row in TARGETS and ratio(runs, row) is None for row in units):
        notes.append(f"A ratio needs {MIN_PEERS} measured peers, and results that count.")
    notes += [f"{name} ran below {group.variable}={group.full}, so its verdicts do not count."
              for name, group in GROUPS.items() if any(run.is_small(name) for run in runs)]

    widths = [max(map(len, column)) for column in zip(*table)]
    lines = ["  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]).rstrip()
             for cells in table]
    return "\n".join([*lines, "", *notes]).rstrip()
