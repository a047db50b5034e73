"""Counters against power sensors, the parts that do not compute, and what monitoring costs."""

import sys

import pandas as pd
import plotly.express as px
from harness import (
    DVFS,
    NO_SENSOR,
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

# The outer dvfs only meters: what it starts is not attached to it.
DETACHED = ["env", "-u", "DVFS_SESSION"]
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


def totals(runs: list[Results], counted: list[str]) -> pd.DataFrame:
    joules = pd.DataFrame([run.job.parts_j for run in runs], dtype=float)[counted]
    energy_j = joules.sum(axis=1, min_count=1)
    return pd.DataFrame({"s": [run.total_time_s for run in runs], "J": energy_j})


def overhead(plain: list[Results], monitored: list[Results], inner: list[Results]) -> pd.DataFrame:
    """Paired by round. An outer dvfs meters both arms alike, so that its own cost cancels."""
    every = [*plain, *monitored, *inner]
    counted = [part for part in PARTS if all(run.job.parts_j[part] is not None for run in every)]
    before, rows = totals(plain, counted), []
    for scope, runs in (("application", inner), ("whole command", monitored)):
        after = totals(runs, counted)
        for quantity, unit in (("time", "s"), ("energy", "J")):
            base, extra = before[unit].mean(), after[unit] - before[unit]
            error = stats.t.ppf(0.975, extra.count() - 1) * extra.sem()
            row = {"quantity": f"{quantity} of the {scope}", "unit": unit, "plain": base}
            row |= {"extra": extra.mean(), "extra_pct": 100 * extra.mean() / base}
            row |= {"extra_error_pct": 100 * error / base, **source_of(plain[0])}
            rows.append(row | ({} if extra.count() else {"source": NOT_MEASURED}))
    return pd.DataFrame(rows)


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--rounds", type=whole_number, help="pairs of a plain and a monitored run (default: 8)")
    add("command", nargs="*", help="after --, your own application (default: sph.py)")
    options = parse(parser, rounds=(8, 1))
    if (options.device or "").startswith("sim"):
        parser.error("The simulator has no sensors to compare. Leave out --device.")

    with Study("Sensors, the node's parts, and the cost of monitoring", options, LABELS) as study:
        device = options.device or (None if study.has_real_gpu else "cpu")
        app = options.command
        if not app:
            steps = 12 if options.quick else 400
            app = [sys.executable, *map(str, study.workload("sph.py", "--steps", steps))]
        first = study.run("measure", "warm-up", app, device=device)  # it fills the caches
        device = device or ",".join(first.job.gpus["uuid"])

        arms: dict[str, list[Results]] = {"plain": [], "monitored": []}
        folders = [study.out / "runs" / f"round-{n}" for n in range(options.rounds)]
        for n, folder in enumerate(folders):
            monitor = [*DVFS, "measure", "--device", device, "--out", folder, "--app", app[0], "--"]
            pair = [("plain", app), ("monitored", [*monitor, *app[1:]])]
            for arm, words in pair[:: -1 if n % 2 else 1]:  # in turns, so that drift cancels
                words = [*DETACHED, *words]
                run = study.run("measure", f"{arm}-{n}", words, "--nvtx-depth", 0, device=device)
                arms[arm].append(run)
        runs = [dvfs.load(folder) for folder in folders]

        pairs = stacked([discrepancies(run).assign(round=n) for n, run in enumerate(runs)])
        study.section("Counters against power sensors", "Two views of one part, in each round.")
        why = "No part of this machine has two sensors that could be read."
        pairs = study.table("discrepancies", pairs)
        study.figure(px.strip, pairs, "discrepancy_pct", "pair", why, orientation="h")

        split = study.table("parts", parts(runs))
        study.section("Energy by part", "Memory and the other parts draw power and do not compute.")
        study.figure(px.bar, split, "part", "energy_pct", color="computes")
        if 0 < len(unknown := split["part"][split["energy_j"].isna()]) < len(PARTS):
            study.gap(", ".join(unknown), "There is no sensor, so the shares leave it out.")

        costs = study.table("overhead", overhead(arms["plain"], arms["monitored"], runs))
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
