"""Several runs side by side: problem sizes, implementations, GPUs, ECC modes, rank counts."""

from pathlib import Path

import pandas as pd

from dvfs.report import energy, front, style, tables
from dvfs.report.answer import Answer
from dvfs.report.conditions import conditions_of
from dvfs.report.style import Chart, Spec, axis, bars, name_axis
from dvfs.report.tables import Summary, Table
from dvfs.report.text import changes, quantity, setting_text
from dvfs.results import Results

MAX_SCHEDULE_ROWS = 200


class Comparison:
    def __init__(self, runs: list[Results]) -> None:
        is_mixed = len({run.simulated for run in runs}) > 1
        self.runs = {
            f"{name} ({style.SIMULATED})" if is_mixed and run.simulated else name: run
            for name, run in zip(_names(runs), runs, strict=True)
        }
        self.planned = {name: run for name, run in self.runs.items() if "policy" in run.summary}
        self.colours = {name: style.RUNS[i % len(style.RUNS)] for i, name in enumerate(self.runs)}
        sources = list(dict.fromkeys(map(style.source_of, runs)))
        kinds = " + ".join(sorted({source.partition(":")[0] for source in sources}))
        self.source = sources[0] if len(sources) == 1 else kinds

    def answer(self) -> Answer:
        rows, totals = [], (("time_s", "s"), ("energy_j", "J"))
        for name, run in self.runs.items():
            summary, base = run.summary, _baseline(run.summary)
            figures = _policy_figures(summary)
            rows.append(
                (
                    name,
                    _what(run),
                    *(quantity(base[k], u) if k in base else "" for k, u in totals),
                    *(changes(figures) if figures else [""] * 3),
                )
            )
        header = ("run", "policy", "time", "energy", "policy: time", "energy", "EDP")
        notes = [
            f"The runs differ in their {what}, so their savings do not compare directly."
            for what, values in (
                ("energy scope", {run.summary["scope"] for run in self.runs.values()}),
                ("goal", {str(run.run.goal) for run in self.planned.values()}),
            )
            if len(values) > 1
        ]
        notes += [f"{n}: {note}" for n, run in self.runs.items() for note in run.summary["notes"]]
        return Answer(
            f"{len(self.runs)} runs compared",
            "Time and energy are at each run's baseline, or as it was measured. The policy's "
            "changes are against that run's own baseline, with 95% intervals where they are known.",
            tables=[Table(header, rows, left=2)],
            notes=notes,
        )

    def savings(self) -> list[Chart]:
        rows = {name: _policy_figures(run.summary) for name, run in self.runs.items()}
        rows = {name: figures for name, figures in rows.items() if figures}
        if not rows:
            return []
        charts = [energy.changes_chart("savings", "What each policy changes", self.source, rows)]
        return [*charts, self._fronts()] if self.planned else charts

    def _fronts(self) -> Chart:
        data: list[Spec] = []
        for index, (name, run) in enumerate(self.planned.items()):
            plan, colour = run.choice.plan, self.colours[name]
            shared = {"name": style.label(name), "legendgroup": name, "hovertemplate": front.HOVER}
            line = {"color": colour, "dash": style.DASHES[index % len(style.DASHES)]}
            marker = {"color": colour, "symbol": "circle", "size": 12}
            data += [
                shared | front.positions(front.shown_front(plan)) | {"mode": "lines", "line": line},
                shared | front.positions([plan.best]) | {"marker": marker, "showlegend": False},
            ]
            data[-1]["mode"] = "markers"
        layout: Spec = {"xaxis": axis(front.TIME_AXIS), "yaxis": axis(front.ENERGY_AXIS)}
        return style.chart("fronts", "Pareto fronts and policies", self.source, data, **layout)

    def totals(self) -> list[Chart]:
        charts = []
        for name, key, symbol in (("time", "time_s", "s"), ("energy", "energy_j", "J")):
            found = {n: _baseline(run.summary).get(key) for n, run in self.runs.items()}
            values = pd.Series(found, dtype=float).dropna()  # an empty bar would read as 0
            if values.empty:
                continue
            size, unit = (1, "s") if name == "time" else style.scaled_unit(values.max(), symbol)
            charts.append(
                style.chart(
                    name,
                    f"{name.capitalize()} at the baseline, or as measured",
                    self.source,
                    [bars(name, values / size, [self.colours[n] for n in values.index], unit)],
                    height=energy.bar_height(len(values), 1),
                    xaxis=axis(f"{name} ({unit})"),
                    yaxis=name_axis(list(values.index)),
                )
            )
        return charts + self._by_function()

    def _by_function(self) -> list[Chart]:
        columns = {n: energy.function_energy_j(run).iloc[:, 0] for n, run in self.runs.items()}
        table, title = energy.largest_rows(pd.DataFrame(columns).dropna(axis=1, how="all"))
        if table.empty:
            return []
        size, unit = style.scaled_unit(table.max().max(), "J")
        return [
            style.chart(
                "energy-by-function",
                title,
                self.source,
                [
                    bars(style.label(n), table[n] / size, self.colours[n], unit)
                    for n in table.columns
                ],
                "full",
                height=energy.bar_height(*table.shape),
                xaxis=axis(f"{style.metered(list(self.runs.values()))} ({unit})"),
                yaxis=name_axis(list(table.index)),
                showlegend=True,
            )
        ]

    def schedules(self) -> Table:
        chosen = [
            {row["function"]: row["setting"] for row in run.summary["functions"] if row["setting"]}
            for run in self.planned.values()
        ]
        functions = list(dict.fromkeys(name for each in chosen for name in each))
        rows = [
            (name, *(setting_text(each[name]) if name in each else "" for each in chosen))
            for name in functions[:MAX_SCHEDULE_ROWS]
        ]
        return Table(("function", *self.planned), rows)

    def conditions(self) -> Table:
        columns = [
            {"Source": style.source_of(run)} | conditions_of(run) for run in self.runs.values()
        ]
        keys = dict.fromkeys(key for column in columns for key in column)
        rows = [(key, *(column.get(key, "") for column in columns)) for key in keys]
        return Table(("", *self.runs), rows, left=len(columns) + 1)


def _names(runs: list[Results]) -> list[str]:
    """As much of the end of each path as tells them apart."""
    paths = [run.folder.path.resolve().parts for run in runs]
    for depth in range(1, max(map(len, paths)) + 1):
        names = [str(Path(*parts[-depth:])) for parts in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{number}: {parts[-1]}" for number, parts in enumerate(paths, 1)]


def _baseline(summary: Summary) -> Summary:
    base: Summary = summary.get("default", summary)
    return base


def _policy_figures(summary: Summary) -> Summary:
    """Predicted by a plan, or measured by `dvfs verify`. Empty for other runs."""
    figures: Summary = summary.get("policy") or summary.get("measured", {}).get("policy", {})
    return figures


def _what(results: Results) -> str:
    summary = results.summary
    if "policy" in summary:
        return f"{tables.policy_text(summary)}, predicted"
    if "verdict" in summary:
        return f"measured: {summary['verdict']}"
    return "applied" if results.run.policy else "none"
