"""Where an SPH simulation spends its energy, and what lower clocks gain: one, or one a function."""

import math
from typing import Any

import pandas as pd
import plotly.express as px
from harness import (
    NO_REGION,
    PARTS,
    Study,
    command_line,
    parse,
    shares,
    source_of,
    stacked,
    where,
    whole_number,
)

from dvfs.simulator import Results

CASES = ("turbulence", "evrard")
ARMS = {"best_single": "one clock", "single": "one clock", "policy": "per function"}
SAVINGS = ("slowdown", "energy_saving", "edp_saving")
LONGEST = 6  # functions that get a line
LABELS = {
    "energy_pct": "share of the energy (%)",
    "core_mhz": "core clock (MHz)",
    "edp_ratio": "EDP ÷ that of the default",
    "edp_saving_pct": "EDP saved (%)",
    "slowdown_pct": "slowdown (%)",
    "energy_saving_pct": "energy saved (%)",
    "basis": "",
    "case": "",
}


def by_function(results: Results, case: str) -> pd.DataFrame:
    """Over all steps and ranks. `energy_j` is the GPU's, or the host's where there is none."""
    profile = results.profile[results.profile["function"] != NO_REGION]
    columns = ["time_s", "energy_j", "energy_error_j", *(f"{p}_energy_j" for p in PARTS[1:])]
    totals = profile.reindex(columns=columns).mul(profile["calls"], axis=0)
    totals["gpu_energy_j"] = totals["energy_j"] if results.job.has_gpus else math.nan
    totals["energy_pct"] = 100 * totals["energy_j"] / totals["energy_j"].sum()
    names = profile[["function", "together_with"]]
    return names.join(totals).assign(case=case, **source_of(results))


def by_device(functions: pd.DataFrame) -> pd.DataFrame:
    """Of the time steps, without set-up."""
    joules = functions[[f"{part}_energy_j" for part in PARTS]].sum(skipna=False)
    return shares(
        joules, **{name: functions[name].iloc[0] for name in ("case", "source", "device")}
    )


def by_clock(results: Results, side: int) -> pd.DataFrame:
    """From the fitted curves, for each function and for "(all)", against the default clock."""
    profile, curves = results.profile, results.curves
    default_mhz = profile["achieved_core_mhz"][profile["core_mhz"].isna()].astype(float).median()
    calls = curves["function"].map(profile.groupby("function")["calls"].first())
    # The curves are the GPU's. Where the plan counts the host, so does this.
    energy_j = curves["energy_j"] + results.summary["goal"]["host_power_w"] * curves["time_s"]
    curves = curves.assign(time_s=curves["time_s"] * calls, energy_j=energy_j * calls)
    curves["core_mhz"] = curves["core_mhz"].fillna(default_mhz)
    whole = curves.groupby(["core_mhz", "is_baseline"])[["time_s", "energy_j"]].sum().reset_index()
    table = stacked([whole.assign(function="(all)"), curves])
    table = table[["function", "core_mhz", "is_baseline", "time_s", "energy_j"]]
    default = table[table["is_baseline"]].set_index("function")
    for name, column in (("time", "time_s"), ("energy", "energy_j")):
        table[f"{name}_ratio"] = table[column] / table["function"].map(default[column])
    table["edp_ratio"] = table["time_ratio"] * table["energy_ratio"]
    errors = (profile["energy_error_j"] / profile["energy_j"]).groupby(profile["function"]).median()
    table["point_error_pct"] = 100 * table["function"].map(errors)
    table = table.sort_values("core_mhz", kind="stable")
    return table.assign(side=side, scope=results.summary["scope"], **source_of(results))


def gains(results: Results, arms: dict[str, Any], side: int, basis: str) -> pd.DataFrame:
    """Percentages against the default, with half of their 95% intervals."""
    keys = [f"{name}{suffix}" for name in SAVINGS for suffix in ("", "_error")]
    rows = {ARMS[arm]: [arms[arm][key] for key in keys] for arm in ARMS if arm in arms}
    table = pd.DataFrame.from_dict(rows, "index", float, [f"{key}_pct" for key in keys]) * 100
    return table.reset_index(names="policy").assign(side=side, basis=basis, **source_of(results))


def trade_off(results: Results, clocks: pd.DataFrame) -> pd.DataFrame:
    one = clocks[clocks["function"] == "(all)"]
    one = one.assign(slowdown=one["time_ratio"] - 1, energy_saving=1 - one["energy_ratio"])
    table = stacked([one.assign(policy="one clock"), results.front.assign(policy="per function")])
    percent = (100 * table[["slowdown", "energy_saving"]]).add_suffix("_pct")
    table = table[["policy", "core_mhz"]].join(percent)
    return table.assign(side=clocks["side"].iloc[0], **source_of(results))


def main() -> None:
    parser = command_line(__doc__)
    add = parser.add_argument
    add("--sides", type=whole_number, nargs="+", help="particles per edge, for each rank")
    add("--ranks", type=whole_number, default=1, help="one for each GPU (default: 1)")
    add("--steps", type=whole_number, help="for the energy by function (default: 100)")
    add("--freqs", help="core clocks (default: 1005:1410:45)")
    add("--sweep-s", type=whole_number, help="how long a sweep's launch lasts (default: 60)")
    add("--rounds", type=whole_number, help="of `dvfs verify` (default: 6; none with --quick)")
    freqs = ("1005:1410:45", "1005:1410:135")
    options = parse(parser, steps=(100, 8), freqs=freqs, sweep_s=(60, 12), rounds=(6, 0))

    with Study("Energy of SPH by device, function and clock", options, LABELS) as study:
        usual = ([100, 200, 300], [100, 160]) if study.on_gpu else ([9, 12, 16], [9, 10])
        sides, ranks = sorted(set(options.sides or usual[options.quick])), options.ranks

        def sph(case: str, side: int, steps: int) -> list[object]:
            whole = round(side * ranks ** (1 / 3))
            return study.workload("sph.py", "--case", case, "--side", whole, "--steps", steps)

        functions, clocks, policies, fronts = [], [], [], []
        for case in CASES:
            with study.part(f"The energy of {case}"):
                if study.on_gpu:  # CuPy compiles in the first step, and keeps the kernels on disk
                    study.run("measure", f"compile-{case}", sph(case, sides[0], 2), ranks=ranks)
                results = study.run(
                    "measure", case, sph(case, sides[-1], options.steps), ranks=ranks
                )
                functions.append(by_function(results, case))
        show_shares(study, functions)

        for side in sides if functions else ():
            step_s = functions[0]["time_s"].sum() / ranks / options.steps * (side / sides[-1]) ** 3
            app = sph(CASES[0], side, max(math.ceil(options.sweep_s / step_s), 24))
            with study.part(f"Clocks at side {side}"):
                name = f"sweep-{side}"
                results = study.run("sweep", name, app, "--freqs", options.freqs, ranks=ranks)
                clocks.append(by_clock(results, side))
                fronts.append(trade_off(results, clocks[-1]))
                policies.append(gains(results, results.summary, side, "predicted"))
                if options.rounds and side == sides[-1] and results.summary["kind"] != "default":
                    words = ("--policy", results.folder.path, "--rounds", options.rounds)
                    results = study.run("verify", f"verify-{side}", app, *words, ranks=ranks)
                    policies.append(gains(results, results.summary["measured"], side, "verified"))
        show_clocks(study, study.table("by_clock", stacked(clocks)))
        gained = study.table("policy_gain", stacked(policies))
        show_policies(study, gained, study.table("trade_off", stacked(fronts)))


def show_shares(study: Study, functions: list[pd.DataFrame]) -> None:
    parts = study.table("by_device", stacked([by_device(each) for each in functions]))
    study.section("Energy by device", "Over the time steps, as shares of the parts measured.")
    study.figure(px.bar, parts, "energy_pct", "case", color="part", height=240)
    if functions and len(unknown := parts["part"][parts["energy_j"].isna()].unique()):
        study.gap(", ".join(unknown), "The run had no sensor for these parts.")
    study.section("Energy by function", "The table names functions that cannot be told apart.")
    table = study.table("by_function", stacked(functions))
    study.figure(px.bar, table, "function", "energy_pct", color="case", barmode="group")


def show_clocks(study: Study, clocks: pd.DataFrame) -> None:
    scope = f" Energy scope: {clocks['scope'].iloc[0]}." if "scope" in clocks else ""
    study.section("EDP by clock and size", f"Fitted curves. A rank has side³ particles.{scope}")
    whole = where(clocks, "function == '(all)'")
    study.figure(px.line, whole, "core_mhz", "edp_ratio", color="side", markers=True)
    study.section(
        "EDP by clock and function",
        "The longest functions of the largest problem. A short function's energy is uncertain: "
        "see point_error_pct in the table.",
    )
    rows = where(clocks, f"side == side.max() and function not in {['(all)', NO_REGION]}")
    if "function" in rows:
        longest = rows.groupby("function")["time_s"].max().nlargest(LONGEST).index
        rows = rows[rows["function"].isin(longest)]
    study.figure(px.line, rows, "core_mhz", "edp_ratio", color="function", markers=True)


def show_policies(study: Study, policies: pd.DataFrame, fronts: pd.DataFrame) -> None:
    layout: dict[str, Any] = {"color": "policy", "facet_col": "side"}
    study.section(
        "One clock against a clock for each function",
        "Each has the least EDP of its kind. Predicted is from the curves, and verified is run "
        "anew. The intervals are of 95%.",
    )
    bars = layout | {"barmode": "group", "error_y": "edp_saving_error_pct"}
    study.figure(px.bar, policies, "basis", "edp_saving_pct", **bars)
    study.section(
        "Energy saved for each slowdown",
        "Predicted, with the cost of switching. The gap between the lines is what a policy adds.",
    )
    study.figure(px.line, fronts, "slowdown_pct", "energy_saving_pct", markers=True, **layout)


if __name__ == "__main__":
    main()
