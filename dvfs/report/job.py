"""The tables about ranks, GPUs, nodes and the host, for the terminal and the page alike."""

from dvfs.attribution.parts import PART_NAMES
from dvfs.report.tables import Summary, Table
from dvfs.report.text import change, changes, quantity

NOT_MEASURED = "not measured"
PARTS = ("gpu", "cpu", "memory", "other")


def _joules(value: float | None) -> str:
    return NOT_MEASURED if value is None else quantity(value, "J")


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"


def job_line(summary: Summary) -> str | None:
    job = summary.get("job")
    if job is None or (job["rank_count"] <= 1 and job["gpu_count"] <= 1):
        return None
    counts = (_count(job[f"{x.lower()}_count"], x) for x in ("rank", "GPU", "node"))
    return f"The job has {', '.join(counts)}."


def parts_table(summary: Summary) -> Table:
    """Each function's energy in all of its calls, where more than the GPU was measured."""
    job = summary["job"]
    parts = PARTS if job["gpu_count"] else PARTS[1:]
    header = ("energy by part", *(PART_NAMES[part] for part in parts))
    if all(job["energy_j"][part] is None for part in PARTS[1:]):
        return Table(header, [])
    rows = [("whole launch", *(_joules(job["energy_j"][part]) for part in parts))]
    for row in summary.get("functions", []) if "time_s" in summary else []:
        each_j = (row.get("energy_j" if p == "gpu" else f"{p}_energy_j") for p in parts)
        cells = ("" if j is None else quantity(j * row["calls"], "J") for j in each_j)
        rows.append((row["function"], *cells))
    return Table(header, rows)


def imbalance_table(summary: Summary) -> Table:
    rows = [
        (row["function"], change(row["imbalance"]), str(row["slowest_rank"]))
        for row in summary["job"]["imbalance"]
    ]
    return Table(("load imbalance", "slowest against mean", "slowest rank"), rows)


def gpus_table(summary: Summary) -> Table:
    gpus = summary["job"]["gpus"]
    rows = [
        (row["host"], str(row["gpu"]), " ".join(map(str, row["ranks"])), _joules(row["energy_j"]))
        for row in gpus
    ]
    return Table(("node", "GPU", "ranks", "energy"), rows if len(rows) > 1 else [], left=3)


def ranks_table(summary: Summary) -> Table:
    rows = [
        (
            *(str(row["rank"]), row["host"], " ".join(map(str, row["gpus"]))),
            *(quantity(row["time_s"], "s"), quantity(row["region_s"], "s"), _joules(row["gpu_j"])),
        )
        for row in summary["job"]["ranks"]
    ]
    header = ("rank", "node", "GPUs", "time", "in regions", "GPU energy")
    return Table(header, rows if len(rows) > 1 else [], left=3)


def nodes_table(summary: Summary) -> Table:
    rows = [
        (row["host"], quantity(row["time_s"], "s"), *(_joules(row[f"{p}_j"]) for p in PARTS))
        for row in summary["job"]["nodes"]
    ]
    return Table(("node", "time", *(PART_NAMES[p] for p in PARTS)), rows if len(rows) > 1 else [])


def discrepancy_table(summary: Summary) -> Table:
    rows = [
        (
            *(PART_NAMES[row["part"]], row["sensor"], row["other_sensor"]),
            *(_joules(row["energy_j"]), _joules(row["other_energy_j"]), change(row["discrepancy"])),
        )
        for row in summary["job"]["discrepancies"]
    ]
    return Table(("part", "sensor", "second sensor", "energy", "second", "discrepancy"), rows, 3)


def srun_line(summary: Summary) -> str | None:
    srun = summary.get("srun")
    if srun is None:
        return None
    time, energy = changes(srun, ("time", "energy"))
    return f"Through Slurm alone: srun {srun['option']} (time {time}, energy {energy})"
