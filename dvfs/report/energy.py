"""Where the energy goes: by function and by device. And changes with their intervals."""

import numpy as np
import pandas as pd

from dvfs.attribution.parts import PART_NAMES
from dvfs.cluster.merge import HOST_PARTS
from dvfs.goal import LABELS
from dvfs.planner.plan import Outcome, Plan
from dvfs.report import style
from dvfs.report.style import Chart, Spec, axis, bars, name_axis, scaled_unit
from dvfs.report.tables import Summary, inseparable_together, total_energy_j
from dvfs.report.text import change_of
from dvfs.results import Results
from dvfs.trace.reader import Array

MAX_BARS = 14


def _planned_j(plan: Plan, outcome: Outcome) -> Array:
    """A gap runs at the setting of the function before it, or at the default before the first."""
    curves = plan.costs.curves
    chosen_j = curves.energy_j[:, outcome.schedule]  # each function at each function's setting
    energy_j = chosen_j.diagonal().copy()
    for gap, owners in plan.costs.order.gaps.items():
        energy_j[gap] = chosen_j[gap, list(owners)] @ list(owners.values())
        energy_j[gap] += (1 - sum(owners.values())) * curves.energy_j[gap, curves.baseline]
    return np.asarray(energy_j * plan.costs.calls)


def function_energy_j(results: Results) -> pd.DataFrame:
    """The GPU's, for a whole run: at the baseline and under the policy, or else as measured."""
    summary = results.summary
    if "policy" in summary:
        plan = results.choice.plan
        columns = {
            "baseline": _planned_j(plan, plan.default),
            "policy": _planned_j(plan, plan.best),
        }
        return pd.DataFrame(columns, plan.costs.curves.functions)
    groups = inseparable_together(summary.get("functions", []))
    energy_j = {name: total_energy_j(rows) for name, rows in groups}
    return pd.DataFrame({"measured": pd.Series(energy_j, dtype=float)}).dropna()


def largest_rows(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The largest first, and a title that owns up to the rest."""
    sizes = table.max(axis=1).sort_values(ascending=False, kind="stable")
    sizes = sizes[sizes > style.NEGLIGIBLE * sizes.sum()]
    more = f": top {MAX_BARS} of {len(table)}" if len(sizes) > MAX_BARS else ""
    return table.loc[sizes.index[:MAX_BARS]], f"Energy by function{more}"


def bar_height(rows: int, series: int) -> int:
    return 112 + 36 * (series > 1) + rows * (14 + 8 * series)


def by_function(results: Results) -> list[Chart]:
    table, title = largest_rows(function_energy_j(results))
    if table.empty:
        return []
    size, unit = scaled_unit(table.max().max(), "J")
    colours = style.function_colours(results)
    own = [colours.get(name, style.GREY) for name in table.index]
    return [
        style.chart(
            "energy-by-function",
            title,
            style.source_of(results),
            [
                bars(name, table[name] / size, style.ARMS.get(name, own), unit)
                for name in table.columns
            ],
            height=bar_height(*table.shape),
            xaxis=axis(f"{style.metered([results])} ({unit})"),
            yaxis=name_axis(list(table.index)),
        )
    ]


def by_device(results: Results) -> list[Chart]:
    summary, host_w = results.summary, results.run.goal.host_power_w
    if "policy" in summary:
        keys = {"baseline": "default", "best single": "best_single", "policy": "policy"}
        arms = {name: summary[key] for name, key in keys.items()}
    elif summary.get("energy_j") is not None:
        arms, host_w = {"measured": summary}, 0.0
    else:
        return []
    time_s, energy_j = np.array([(arm["time_s"], arm["energy_j"]) for arm in arms.values()]).T
    devices = {summary.get("conditions", {}).get("device", "GPU"): energy_j - host_w * time_s}
    if host_w:
        how = "measured" if results.run.goal.host_parts else "given"
        devices[f"host, {how} as {host_w:g} W"] = host_w * time_s
    elif "policy" not in summary:
        parts_j = summary["job"]["energy_j"]
        devices = devices if summary["job"]["gpu_count"] else {}
        devices |= {PART_NAMES[p]: np.array([parts_j[p]]) for p in HOST_PARTS if parts_j[p]}
    table = pd.DataFrame(devices, list(arms)).T
    size, unit = scaled_unit(table.max().max(), "J")
    return [
        style.chart(
            "energy-by-device",
            "Energy by device",
            style.source_of(results),
            [bars(arm, table[arm] / size, style.ARMS.get(arm, style.GREY), unit) for arm in arms],
            height=bar_height(len(devices), len(arms)) + 16,
            xaxis=axis(f"energy ({unit})"),
            yaxis=name_axis(list(devices)),
        )
    ]


def changes_chart(
    name: str,
    title: str,
    source: str,
    rows: dict[str, Summary],
    metrics: tuple[str, ...] = ("time", "energy", "edp"),
    against: str = "the baseline",
) -> Chart:
    """Each row's figures are a slowdown and savings, as in summary.json."""
    data: list[Spec] = []
    for metric in metrics:
        value, error = 100 * np.array([change_of(row, metric) for row in rows.values()], float).T
        errors = style.error_bars(error, style.GREY if metric == "time" else style.INK)
        data.append(
            bars(LABELS.get(metric, metric), value, style.METRICS[metric], "%", error_x=errors)
        )
    return style.chart(
        name,
        title,
        source,
        data,
        height=bar_height(len(rows), len(metrics) + 1),
        xaxis=axis(f"change against {against} (%)", zeroline=True, zerolinecolor=style.GREY),
        yaxis=name_axis(list(rows)),
    )


def ecc_cost(results: Results) -> list[Chart]:
    rows = {
        row["function"]: {
            "slowdown": row["extra_time"],
            "slowdown_error": row["extra_time_error"],
            "energy_saving": row["extra_energy"] and -row["extra_energy"],
            "energy_saving_error": row["extra_energy_error"],
        }
        for row in results.summary.get("ecc_cost", [])[:MAX_BARS]
    }
    if not rows:
        return []
    source = style.source_of(results)
    return [changes_chart("ecc-cost", "Cost of ECC", source, rows, ("time", "energy"), "ECC off")]
