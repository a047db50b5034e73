"""How clocks, ECC, implementation and input change the time, energy and power of GPU programs."""

import json
import math
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import plotly.express as px
from harness import (
    KERNELS,
    NOT_MEASURED,
    NotMeasuredError,
    Study,
    command_line,
    parse,
    source_of,
    stacked,
    where,
    whole_number,
)

import dvfs
from dvfs.simulator import Results

METRICS = {"time": "time_s", "energy": "energy_j", "power": "power_w"}
RATIOS = [f"{name}_ratio" for name in METRICS]
AXES = {"core clock": "core_mhz", "memory clock": "mem_mhz"}
FACTORS = {
    "core clock": "Against the default setting. Lines are the geometric means of each kind.",
    "memory clock": "In MHz, against the default setting. A point is one variant.",
    "ECC": "ECC on against ECC off, at the default clocks.",
    "implementation": "Against the program's first implementation, on the same input.",
    "input": "Against the program's first input. The graphs have equally many vertices.",
}
COLOURS = {"compute": "#0072b2", "memory": "#d55e00", "irregular": "#009e73"}
LOW_MEM_MHZ = 1215  # for the simulator, whose A100 has one memory clock otherwise


def costs(results: Results, variants: pd.DataFrame) -> pd.DataFrame:
    """Of one call of each variant, at each setting."""
    columns = ["function", *AXES.values(), *METRICS.values(), "energy_error_j", "together_with"]
    table = variants.merge(results.profile[columns].rename(columns={"function": "region"}))
    return table.assign(**source_of(results))


def ratios(rows: pd.DataFrame, base: pd.DataFrame, on: list[str], factor: str) -> pd.DataFrame:
    table = rows.merge(base[[*on, *METRICS.values()]], on=on, suffixes=("", "_base"))
    for name, column in METRICS.items():
        table[f"{name}_ratio"] = table[column] / table.pop(f"{column}_base")
    return table.assign(factor=factor)


def by_clock(table: pd.DataFrame, factor: str) -> pd.DataFrame:
    mhz = table[AXES[factor]]
    rows = table[mhz.notna()].assign(level=mhz.astype(str), mhz=mhz)
    return ratios(rows, table[mhz.isna()], ["region"], factor)


def by_choice(table: pd.DataFrame, factor: str, same: str) -> pd.DataFrame:
    first = table.groupby("program")[factor].transform("first")
    is_first = table[factor] == first
    rows = table.assign(level=table[factor] + " ÷ " + first)[~is_first]
    return ratios(rows, table[is_first], ["program", same], factor)


def by_ecc(runs: list[Results], variants: pd.DataFrame) -> pd.DataFrame:
    """For each mode, the last of the runs that has it."""
    modes = {run.summary["conditions"]["ecc"]: run for run in runs}
    if not modes.keys() >= {True, False}:
        raise NotMeasuredError(
            "It needs a GPU with ECC, and a run in each mode. The study never changes the mode: "
            "run it again after an administrator has, with --ecc-from and the earlier folder."
        )
    on, off = modes[True], modes[False]
    if source_of(on) != source_of(off) or problem_of(on) != problem_of(off):
        raise NotMeasuredError("The two runs differ in the GPU's model, --size or --backend.")
    return ratios(costs(on, variants).assign(level="on"), costs(off, variants), ["region"], "ECC")


def problem_of(results: Results) -> list[str | None]:
    words = results.summary["app"]
    names = ("--size", "--backend", "--repeats", "--seed")
    return [words[words.index(name) + 1] if name in words else None for name in names]


def earlier_run(text: str) -> Results:
    """The folder of this study, or of `dvfs measure --app suite.py`."""
    inner = Path(text, "runs", "default")
    results = dvfs.load(inner if inner.is_dir() else text)
    summary = results.summary
    is_suite = summary["command"] == "measure" and Path(summary["app"][0]).name == "suite.py"
    if not is_suite or summary.get("conditions", {}).get("exit_statuses") != [0]:
        raise dvfs.DvfsError(f"{text} holds no finished run of this study. Name its --out folder.")
    return results


def by_kind(table: pd.DataFrame) -> pd.DataFrame:
    """Geometric means, and the extremes that they hide."""
    table = table.assign(level=table["level"].where(table["factor"] != "implementation", "other"))
    keys = ["factor", "level", "mhz", "kind", "source", "device"]
    groups = table.groupby(keys, sort=False, dropna=False)[RATIOS]
    means = groups.prod(min_count=1) ** (1 / groups.count())
    means = means.join(groups.min().add_suffix("_min")).join(groups.max().add_suffix("_max"))
    return means.assign(variants=groups.size()).reset_index()


def show(study: Study, found: dict[str, pd.DataFrame]) -> None:
    absent = pd.DataFrame(
        {"factor": [f for f in FACTORS if f not in found], "source": NOT_MEASURED}
    )
    measured = stacked(list(found.values()))
    measured = measured.assign(mhz=measured.get("mhz", math.nan))
    kinds = by_kind(measured)
    study.table("ratios", stacked([measured, absent]))
    study.table("by_kind", stacked([kinds, absent]))
    for factor in [factor for factor in FACTORS if factor in found]:
        table = where(kinds if factor == "core clock" else measured, f"factor == {factor!r}")
        names = table.columns.intersection(["kind", "region", "level", "mhz", "source", "device"])
        rows = table.melt(list(names), RATIOS, "metric", "ratio")
        rows["metric"] = rows["metric"].str.removesuffix("_ratio")
        layout: dict[str, Any] = {"color": "kind", "facet_col": "metric"}
        layout["color_discrete_map"] = COLOURS
        study.section(f"Changing the {factor}", FACTORS[factor])
        if factor == "core clock":
            rows = rows.sort_values("mhz", kind="stable")
            study.figure(px.line, rows, "mhz", "ratio", markers=True, **layout)
        elif factor in ("implementation", "input"):
            rows["case"] = rows["region"] + " (" + rows["level"] + ")"
            study.figure(px.bar, rows, "ratio", "case", **layout)
        else:
            study.figure(px.strip, rows, "level", "ratio", hover_name="region", **layout)


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--freqs", help="core clocks (default: the GPU's upper range)")
    add("--mem-freqs", help="memory clocks, from those that `dvfs doctor` lists")
    add("--ecc-from", nargs="+", default=[], metavar="DIR", help="runs in other ECC modes")
    add("--size", help="multiplies the programs' sizes (default: 1)")
    add("--steps", type=whole_number, help="runs of each variant in a launch (default: 60)")
    options = parse(parser, freqs=(None, "1005,1410"), size=("1", "0.25"), steps=(60, 14))
    try:
        earlier = [earlier_run(text) for text in options.ecc_from]
    except dvfs.DvfsError as error:
        parser.error(f"--ecc-from: {error}")
    listing = subprocess.check_output([sys.executable, KERNELS / "suite.py", "--list"])
    variants = pd.DataFrame(json.loads(listing))

    labels = {"mhz": "core clock (MHz)", "case": "", "level": "", "metric": ""}
    with Study("Time, energy and power by kind of GPU program", options, labels) as study:
        app = study.workload("suite.py", "--size", options.size, "--steps", options.steps)
        default = study.run("measure", "default", app)
        table = study.table("default", costs(default, variants))
        found = {"implementation": by_choice(table, "implementation", "input")}
        found["input"] = by_choice(table, "input", "implementation")
        if default.simulated:
            study.warnings.add("The simulator tells variants apart by their declared work alone.")

        with study.part("The core clock"):
            freqs = ["--freqs", options.freqs] * bool(options.freqs)
            swept = study.run("sweep", "core", app, *freqs)
            found["core clock"] = by_clock(costs(swept, variants), "core clock")
        with study.part("The memory clock"):
            device, clocks = options.device, options.mem_freqs
            if default.simulated and not clocks:
                device, clocks = f"{device or 'sim:a100'},low_mem_mhz={LOW_MEM_MHZ}", LOW_MEM_MHZ
            if not clocks:
                raise NotMeasuredError("Give --mem-freqs, if `dvfs doctor` lists several.")
            swept = study.run("sweep", "memory", app, "--mem-freqs", clocks, device=device)
            found["memory clock"] = by_clock(costs(swept, variants), "memory clock")
        with study.part("ECC"):
            found["ECC"] = by_ecc([*[default] * (len(earlier) < 2), *earlier], variants)
        show(study, found)


if __name__ == "__main__":
    main()
