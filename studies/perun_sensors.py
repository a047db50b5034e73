"""Counters against power sensors, the parts that do not compute, and what monitoring costs."""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.express as px
from harness import (
    DVFS,
    NOT_MEASURED,
    PARTS,
    Study,
    command_line,
    parse,
    shares,
    source_of,
    stacked,
    whole_number,
)
from scipy import stats

import dvfs
from dvfs.simulator import Results

ARMS = ("plain", "monitored")
NO_SENSOR = "No energy sensor could be read. `dvfs doctor` says why."
LABELS = {
    "discrepancy_pct": "difference (%)",
    "energy_pct": "share of the measured energy (%)",
    "extra_pct": "added by monitoring (%)",
    "pair": "",
    "quantity": "",
}


def discrepancies(results: Results) -> pd.DataFrame:
    columns = ["part", "sensor", "other_sensor", "energy_j", "other_energy_j", "discrepancy"]
    table = pd.DataFrame(results.job.discrepancies, columns=columns)
    table["discrepancy_pct"] = 100 * table.pop("discrepancy")
    table["pair"] = table["part"] + ": " + table["other_sensor"] + " against " + table["sensor"]
    return table.assign(**source_of(results))


def parts(runs: list[Results]) -> pd.DataFrame:
    """Means over the rounds. "other" is the node's meter less the rest."""
    joules = pd.DataFrame([run.job.parts_j for run in runs], dtype=float)[list(PARTS)]
    table = shares(joules.mean(skipna=False), **source_of(runs[0]))
    mean_s = sum(run.total_time_s for run in runs) / len(runs)
    computes = table["part"].isin(["gpu", "cpu"])
    return table.assign(power_w=table["energy_j"] / mean_s, computes=computes)


def overhead(outer: Results, runs: list[Results]) -> pd.DataFrame:
    """Paired by round. Both arms are seen by the same outer meter, whose own cost cancels."""
    profile = outer.profile.set_index("function")
    host_j = profile.filter(regex="^(cpu|memory|other)_energy_j$").sum(axis=1, skipna=False)
    profile["energy_j"] += host_j if outer.job.has_gpus else 0.0  # else it is the host's already
    plain, monitored = (profile.loc[[f"{arm} {n}" for n in range(len(runs))]] for arm in ARMS)
    pairs: dict[str, tuple[str, Any, Any]] = {
        "time of the application": ("s", plain["time_s"], [run.total_time_s for run in runs]),
        "time of the whole command": ("s", plain["time_s"], monitored["time_s"]),
        "energy of the whole command": ("J", plain["energy_j"], monitored["energy_j"]),
    }
    rows = []
    for quantity, (unit, before, after) in pairs.items():
        extra, base = pd.Series(list(after)) - list(before), before.mean(skipna=False)
        error = stats.t.ppf(0.975, len(runs) - 1) * extra.sem(skipna=False)
        row = {"quantity": quantity, "unit": unit, "plain": base, "extra": extra.mean(skipna=False)}
        row |= {"extra_pct": 100 * row["extra"] / base, "extra_error_pct": 100 * error / base}
        rows.append(row | source_of(outer) | ({"source": NOT_MEASURED} if pd.isna(base) else {}))
    return pd.DataFrame(rows)


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--rounds", type=whole_number, help="pairs of a plain and a monitored run (default: 8)")
    add("command", nargs="*", help="after --, your own application (default: sph.py)")
    options = parse(parser, rounds=(8, 2))
    if (options.device or "").startswith("sim"):
        parser.error("The simulator has no sensors to compare. Leave out --device.")

    with Study("Sensors, the node's parts, and the cost of monitoring", options, LABELS) as study:
        device = options.device or (None if study.has_real_gpu else "cpu")
        app = options.command
        if not app:
            steps = 12 if options.quick else 400
            app = [sys.executable, *map(str, study.workload("sph.py", "--steps", steps))]
        folder = study.out / "runs"

        def monitored(name: str) -> list[str]:
            words = [*DVFS, "measure", "--app", app[0], "--out", str(folder / name)]
            return [*words, *(["--device", device] if device else []), "--", *app[1:]]

        first = study.run("measure", "warm-up", app, device=device)  # fills the caches
        commands: dict[str, list[str]] = {}
        for n in range(options.rounds):  # the order alternates, so that drift cancels
            pair = [(f"plain {n}", app), (f"monitored {n}", monitored(f"round-{n}"))]
            commands |= pair[:: -1 if n % 2 else 1]
        meter = device or ",".join(first.job.gpus["uuid"])  # the driver itself uses no GPU
        driver = [Path(__file__).with_name("in_turn.py"), json.dumps(commands)]
        outer = study.run("measure", "outer", driver, "--nvtx-depth", 0, device=meter)
        runs = [dvfs.load(folder / f"round-{n}") for n in range(options.rounds)]

        pairs = stacked([discrepancies(run).assign(round=n) for n, run in enumerate(runs)])
        study.section("Counters against power sensors", "Two views of one part, in each round.")
        why = "No part of this machine has two sensors that could be read."
        pairs = study.table("discrepancies", pairs)
        study.figure(px.strip, pairs, "discrepancy_pct", "pair", why, orientation="h")

        split = study.table("parts", parts(runs))
        study.section("Energy by part", "Memory and the other parts draw power and do not compute.")
        study.figure(px.bar, split, "part", "energy_pct", NO_SENSOR, color="computes")
        if 0 < len(unknown := split["part"][split["energy_j"].isna()]) < len(PARTS):
            study.gap(", ".join(unknown), "There is no sensor, so the shares leave it out.")

        costs = study.table("overhead", overhead(outer, runs))
        study.section(
            "What monitoring costs",
            "With 95% intervals. The whole command includes starting dvfs and analysing the "
            "trace, which weigh less in a longer run.",
        )
        study.figure(px.bar, costs, "quantity", "extra_pct", error_y="extra_error_pct")
        if costs["extra"].isna().any():
            study.gap("The energy of monitoring", NO_SENSOR)


if __name__ == "__main__":
    main()
