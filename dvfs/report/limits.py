"""What limits each function: its class, and how hard it uses arithmetic and memory."""

from collections.abc import Iterator
from typing import Any

from dvfs.report import style
from dvfs.report.energy import MAX_BARS
from dvfs.report.style import Chart
from dvfs.report.tables import Summary, Table
from dvfs.report.text import UNKNOWN, quantity
from dvfs.results.utilisation import ALL, BANDS, BIN_COLUMNS

TITLES = {
    ("flops", "declared"): "FLOP rate, declared",
    ("bandwidth", "declared"): "Bandwidth, declared",
    ("flops", "counters"): "Arithmetic busy, by counters",
    ("bandwidth", "counters"): "Memory busy, by counters",
}
FIFTHS = {
    "low: 0–20%": "#c3e3f5",
    "low: 20–40%": style.SKY,
    "moderate: 40–60%": "#f7d78c",
    "moderate: 60–80%": style.ORANGE,
    "severe: over 80%": "#a83c00",
}
UNITS = {"flops": "FLOP/s", "bandwidth": "B/s"}


def _rate(value: float | None, resource: str) -> str:
    is_large = value is not None and value >= 0.9995e12
    return quantity(value and value / 1e12**is_large, "T" * is_large + UNITS[resource])


def _share(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0%}"


def _shown(rows: list[Summary]) -> list[Summary]:
    """The whole, and the functions with a source that are long enough to see."""
    least_s = style.NEGLIGIBLE * rows[0]["time_s"]
    known = (row for row in rows if row["average"] is not None or row["rate_per_s"] is not None)
    return [row for row in known if row["time_s"] > least_s]


def _groups(use: Summary) -> Iterator[tuple[tuple[str, str], list[Summary]]]:
    for kind in TITLES:
        if rows := [row for row in use["rows"] if (row["resource"], row["source"]) == kind]:
            yield kind, _shown(rows)


def about(use: Summary) -> str:
    parts = [
        f"The share of time at each level of use, for {use['at']}. Low is under 40% of the peak "
        "and severe is over 80%. Time with no source is unknown, and is not in the average."
    ]
    for peaks in use["peaks"]:
        how = "SIMULATED" if peaks["source"] == "simulated" else f"measured on {peaks['device']}"
        parts.append(
            f"Declared work is set against {_rate(peaks['flops_per_s'][use['precision']], 'flops')}"
            f" ({use['precision'].upper()} GEMM) and {_rate(peaks['bytes_per_s'], 'bandwidth')} "
            f"(STREAM triad), {how}."
        )
    if any(row["source"] == "counters" for row in use["rows"]):
        parts.append(
            "The GPU's counters give the time that the hardware was busy, which is not a rate. A "
            "reading lasts about 120 ms, and is a function's only if that function fills it."
        )
    return " ".join(parts + use["notes"])


def band_tables(use: Summary) -> list[Table]:
    """The whole first. The charts show each function, unless there are no peaks to draw against."""
    columns = ("average", *BANDS, "unknown")
    wholes, rates = [], []
    for kind, rows in _groups(use):
        if rows[0]["average"] is not None:
            rate = _rate(rows[0]["rate_per_s"], kind[0]) if kind[1] == "declared" else ""
            wholes.append((TITLES[kind], rate, *(_share(rows[0][key]) for key in columns)))
        else:
            rates += [
                (row["function"], TITLES[kind], _rate(row["rate_per_s"], kind[0])) for row in rows
            ]
    return [
        Table(("", "mean rate", *columns), wholes),
        Table(("function", "", "mean rate"), rates, left=2),
    ]


def band_charts(use: Summary, source: str) -> list[Chart]:
    charts = []
    for kind, rows in _groups(use):
        if rows[0]["average"] is None:
            continue
        more = f": top {MAX_BARS}" * (len(rows) > MAX_BARS + 1)
        rows = rows[: MAX_BARS + 1]
        columns = zip([*BIN_COLUMNS, "unknown"], [*FIFTHS, UNKNOWN], strict=True)
        data = [
            style.bars(
                name,
                [100 * (row[key] or 0) for row in rows],
                FIFTHS.get(name, "#e4e7eb"),
                "% of the time",
            )
            for key, name in columns
        ]
        beside = {"xref": "paper", "x": 1, "xanchor": "left", "xshift": 6, "showarrow": False}
        averages = [
            beside | {"y": y, "text": style.label(_share(row["average"]))}
            for y, row in enumerate(rows)
        ]
        heading = beside | {"yref": "paper", "y": 1, "yanchor": "bottom", "text": "average"}
        names = ["whole run" if row["function"] == ALL else row["function"] for row in rows]
        charts.append(
            style.chart(
                f"utilisation/{'/'.join(kind)}",
                TITLES[kind] + more,
                source,
                data,
                height=180 + 24 * len(rows),
                barmode="stack",
                legend={"traceorder": "normal"},
                margin={"r": 64},
                annotations=[*averages, heading],
                xaxis=style.axis("share of the time (%)", range=[0, 100]),
                yaxis=style.name_axis(names),
            )
        )
    return charts


def classes_table(found: dict[str, Any], summary: Summary) -> Table:
    """Of the functions that the policy gives a setting, in its order."""
    names = [row["function"] for row in summary["functions"] if row["setting"] is not None]
    clocks = {"core_response": "core response", "mem_response": "memory response"}
    keys = [key for key in clocks if any(found[name][key] is not None for name in names)]

    def response(fields: dict[str, Any], key: str) -> str:
        value, error = fields[key], fields[f"{key}_error"]
        if value is None:
            return UNKNOWN
        return f"{round(value, 2) + 0.0:.2f}%" + (f" ±{max(error, 0.01):.2f}%" if error else "")

    rows = [
        (name, found[name]["class"], found[name]["why"], *(response(found[name], k) for k in keys))
        for name in names
    ]
    return Table(("function", "class", "why", *(clocks[key] for key in keys)), rows, left=3)
