"""The tables that the terminal and the page share, made from summary.json."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dvfs.goal import LABELS
from dvfs.report.text import change, changes, quantity, setting_text, variant_text

Summary = dict[str, Any]
TIME_AND_ENERGY = ("time", "energy")
TOGETHER = "together"
TOGETHER_NOTE = "Functions shown together cannot be told apart in these readings."


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1  # columns of text, before those of numbers


def product_of(summary: Summary) -> str:
    """The product of energy and time that is shown beside them."""
    return "ed2p" if summary.get("goal", {}).get("objective") == "ed2p" else "edp"


def against(summary: Summary) -> str:
    if summary["policy"]["slowdown_error"] is None:
        return "Changes are against the baseline; their errors are unknown."
    return "Changes are against the baseline, with 95% intervals."


def policy_text(summary: Summary) -> str:
    if summary["kind"] == "per-function":
        return "per function"
    return setting_text(
        summary["default" if summary["kind"] == "default" else "best_single"]["setting"]
    )


def plan_table(summary: Summary) -> Table:
    shown = (*TIME_AND_ENERGY, product_of(summary))
    default, single = summary["default"], summary["best_single"]
    totals = quantity(default["time_s"], "s"), quantity(default["energy_j"], "J")
    rows = [
        ("baseline", setting_text(default["setting"]), *totals, ""),
        ("best single", setting_text(single["setting"]), *changes(single, shown)),
        ("policy", policy_text(summary), *changes(summary["policy"], shown)),
    ]
    return Table(("", "setting", "time", "energy", LABELS[shown[2]]), rows, left=2)


def schedule_table(summary: Summary) -> Table:
    rows = [
        (
            row["function"],
            setting_text(row["setting"]),
            f"{row['time_share']:.1%}",
            *changes(row, TIME_AND_ENERGY),
        )
        for row in summary["functions"]
        if row["setting"] is not None
    ]
    return Table(("function", "setting", "share of time", "time", "energy"), rows, left=2)


def variant_tables(summary: Summary) -> list[Table]:
    """Of `--param` values and ECC modes, where there are any."""
    variants = summary.get("variants", [])
    with_ecc = len({row["ecc"] for row in variants}) > 1
    launches = [
        (variant_text(row, with_ecc), "chosen" * row["chosen"], *changes(row, TIME_AND_ENERGY))
        for row in variants
    ]
    ecc_cost = [
        (
            row["function"],
            *(change(row[f"extra_{x}"], row[f"extra_{x}_error"]) for x in TIME_AND_ENERGY),
        )
        for row in summary.get("ecc_cost", [])
    ]
    tables = [
        Table(("variant, tuned", "", "time", "energy"), launches, left=2),
        Table(("cost of ECC", "time", "energy"), ecc_cost),
    ]
    return [table for table in tables if table.rows]


def verified_arms(summary: Summary) -> dict[str, Summary]:
    labels = {"single": "best single, measured", "policy": "policy, measured"}
    arms = {labels[arm]: figures for arm, figures in summary["measured"].items()}
    return arms | ({"policy, predicted": summary["predicted"]} if summary["predicted"] else {})


def verdict_table(summary: Summary) -> Table:
    rows = [(label, *changes(figures)) for label, figures in verified_arms(summary).items()]
    return Table(("", "time", "energy", "EDP"), rows)


def profile_table(summary: Summary) -> Table:
    energy_j, rows = summary["energy_j"], []
    for label, group in inseparable_together(summary["functions"]):
        joules = total_energy_j(group)
        share = f"{joules / energy_j:.1%}" if joules is not None and energy_j else ""
        if len(group) > 1:
            rows.append((label, "", "", TOGETHER, quantity(joules, "J"), share))
            continue
        (row,) = group
        each = quantity(row["energy_j"], "J")
        if joules and row["energy_error_j"] is not None:
            each += f" ±{min(max(row['energy_error_j'] / row['energy_j'], 0.01), 9.99):.0%}"
        calls, call_time = f"{row['calls']:,}", quantity(row["time_s"], "s")
        rows.append((label, calls, call_time, each, quantity(joules, "J"), share))
    return Table(("function", "calls", "time/call", "energy/call", "energy", "share"), rows)


def inclusive_table(summary: Summary) -> Table:
    """Of the regions that have others inside them."""
    rows = [
        (
            row["function"],
            f"{row['calls']:,}",
            quantity(row["inclusive_time_s"], "s"),
            quantity(row["inclusive_energy_j"], "J"),
        )
        for row in summary["functions"]
        if (row["inclusive_time_s"] or 0) > 1.01 * (row["time_s"] or 0)
    ]
    return Table(("with the regions inside it", "calls", "time/call", "energy/call"), rows)


def total_energy_j(rows: list[Summary]) -> float | None:
    if any(row["energy_j"] is None for row in rows):
        return None
    return float(sum(row["energy_j"] * row["calls"] for row in rows))


def inseparable_together(rows: list[Summary]) -> list[tuple[str, list[Summary]]]:
    """A function too small to matter is not allowed to blur a large one."""
    by_name = {row["function"]: row for row in rows}
    spent_s = {name: (row["time_s"] or 0) * row["calls"] for name, row in by_name.items()}
    groups = {name: [name] for name in by_name}
    for name, row in by_name.items():
        other = row["together_with"]
        if (
            other in groups
            and groups[other] is not groups[name]
            and spent_s[name] > 0.05 * spent_s[other]
        ):
            joined = groups[other] + groups[name]
            groups |= dict.fromkeys(joined, joined)
    distinct = {id(names): names for names in groups.values()}.values()
    return [(" & ".join(names), [by_name[name] for name in names]) for names in distinct]
