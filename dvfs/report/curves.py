"""Each function against each axis that was swept, and against two of them at once."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dvfs.attribution.curves import default_tops
from dvfs.goal import LABELS, TIME_EXPONENTS
from dvfs.report import style
from dvfs.report.style import AXIS_TITLES, Chart, Spec, axis, numbers
from dvfs.results import Results
from dvfs.settings import AXES, Setting

MAX_FUNCTIONS = 60
MAX_CELLS = 40_000  # functions × settings, which keeps the page small
LOOKS = {"edp": ("solid", "diamond"), "energy": ("dash", "square"), "time": ("dot", "circle")}
MAX_CHANGE = 40  # percent: one scale for all heat maps, which a far corner cannot blank
DIVERGING = [[0, style.BLUE], [0.5, "#f7f7f7"], [1, style.RED]]


class Panels:
    def __init__(self, results: Results) -> None:
        choice, self.source = results.choice, style.source_of(results)
        curves, exploration = choice.plan.costs.curves, choice.exploration
        self.objective = choice.plan.goal.objective
        self.baseline = curves.settings[curves.baseline]
        values = dict(zip(AXES, map(set, zip(*curves.settings, strict=True)), strict=True))
        # Where an unlocked axis stands. A table does not say.
        self.tops: dict[str, float | None] = dict.fromkeys(AXES)
        assumed: set[str] = set()  # the planner expects the worst of these, which is no curve
        if exploration:
            tops = default_tops(exploration.evidence, exploration.typical.launch.gpu)
            self.tops = dict(zip(AXES, tops, strict=True))
            assumed = {curves.functions[index] for index in np.flatnonzero(exploration.rare)}
        self.axes = [a for a in AXES if len({v or self.tops[a] for v in values[a]} - {None}) > 1]
        self.held = {a: getattr(self.baseline, a) or self.tops[a] or _most(values[a]) for a in AXES}

        gaps = {curves.functions[index] for index in choice.plan.costs.order.gaps}
        rows = [
            row
            for row in results.summary["functions"]
            if row["function"] not in assumed
            and (row["function"] not in gaps or row["time_share"] > style.NEGLIGIBLE)
        ]
        limit = int(np.clip(MAX_CELLS // len(curves.settings), 6, MAX_FUNCTIONS))
        self.left_out = max(len(rows) - limit, 0)
        self.chosen = {
            r["function"]: r["setting"] and Setting(**r["setting"]) for r in rows[:limit]
        }
        base = results.curves[results.curves["is_baseline"]].set_index("function")
        self.fitted = self._relative(results.curves, base)
        self.measured = self._relative(results.profile, base)

    def _relative(self, table: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
        """Against each function's fitted baseline, with one row for each setting."""
        table = table[table["function"].isin(self.chosen)]
        found = table[list(AXES)].astype(float).assign(function=table["function"])
        for name, unit in (("time", "s"), ("energy", "j")):
            scale = table["function"].map(base[f"{name}_{unit}"]).astype(float)
            found[name] = table[f"{name}_{unit}"] / scale
            found[f"{name}_error"] = table.get(f"{name}_error_{unit}", np.nan) / scale
        found = found.groupby(["function", *AXES], dropna=False, as_index=False).median()
        found = found.fillna({name: top for name, top in self.tops.items() if top})
        for name, power in TIME_EXPONENTS.items():
            found[name] = found["energy"] * found["time"] ** power
        # Energy is power × time, so EDP has the error of time twice.
        time, energy = (found[f"{name}_error"] / found[name] for name in ("time", "energy"))
        return found.assign(edp_error=found["edp"] * np.sqrt(energy**2 + 3 * time**2))

    def _slice(self, table: pd.DataFrame, free: list[str]) -> dict[Any, pd.DataFrame]:
        """For each function, the rows in which the other axes stand as at the baseline."""
        for other in set(self.axes) - set(free):
            table = table[table[other].fillna(self.held[other]) == self.held[other]]
        return dict(list(table.dropna(subset=free).sort_values(free).groupby("function")))

    def _chosen_at(self, function: str, name: str) -> float | None:
        setting = self.chosen[function]
        return (getattr(setting, name) or self.tops[name]) if setting else None

    def curves(self, name: str) -> Iterator[Chart]:
        fitted, measured = self._slice(self.fitted, [name]), self._slice(self.measured, [name])
        for function in self.chosen:
            if len(line := fitted.get(function, self.fitted[:0])) < 2:
                continue
            points = measured.get(function, self.measured[:0])
            data = [trace for metric in LOOKS for trace in _traces(metric, name, line, points)]
            shapes = [_rule("y", 1, style.GREY)]
            if chosen := self._chosen_at(function, name):
                shapes.append(_rule("x", chosen, style.BLUE))
            yield style.chart(
                f"{name}/{function}",
                function,
                self.source,
                data,
                "third",
                height=330,
                xaxis=axis(AXIS_TITLES[name], showgrid=False),
                yaxis=axis("relative to the baseline (×)", nticks=8),
                shapes=shapes,
                legend={"traceorder": "reversed"},
            )

    def heat_maps(self, across: str, up: str) -> Iterator[Chart]:
        fitted, title = self._slice(self.fitted, [across, up]), LABELS[self.objective]
        for function in filter(fitted.__contains__, self.chosen):
            grid = fitted[function].pivot_table(self.objective, up, across)
            if min(grid.shape) < 2:
                continue
            change = 100 * (grid.to_numpy() - 1)
            data: list[Spec] = [
                {
                    "type": "heatmap",
                    "x": [f"{value:g}" for value in grid.columns],
                    "y": [f"{value:g}" for value in grid.index],
                    "z": [numbers(row, 3) for row in change],
                    "zmin": -MAX_CHANGE,
                    "zmax": MAX_CHANGE,
                    "colorscale": DIVERGING,
                    "colorbar": {
                        "title": {
                            "text": f"{title} against the baseline (%)",
                            "side": "right",
                            "font": {"size": 12},
                        },
                        "tickvals": [-MAX_CHANGE, -MAX_CHANGE / 2, 0, MAX_CHANGE / 2, MAX_CHANGE],
                        "ticktext": [
                            f"≤−{MAX_CHANGE}",
                            f"−{MAX_CHANGE // 2}",
                            "0",
                            f"+{MAX_CHANGE // 2}",
                            f"≥+{MAX_CHANGE}",
                        ],
                        "thickness": 10,
                        "outlinewidth": 0,
                    },
                    "hoverongaps": False,
                    "hovertemplate": f"%{{x}}, %{{y}}: {title} %{{z:+.1f}}%<extra></extra>",
                }
            ]
            x, y = (self._chosen_at(function, name) for name in (across, up))
            if x in grid.columns and y in grid.index:
                star = {"symbol": "star", "size": 12, "color": "white", "line": {"width": 1}}
                place = {"x": [f"{x:g}"], "y": [f"{y:g}"], "hoverinfo": "skip"}
                data.append({"name": "policy", "mode": "markers", "marker": star} | place)
            cells = {"type": "category", "showgrid": False, "nticks": 7}
            yield style.chart(
                f"{across}×{up}/{function}",
                function,
                self.source,
                data,
                "third",
                height=330,
                xaxis=axis(AXIS_TITLES[across], range=[-0.5, grid.shape[1] - 0.5], **cells),
                yaxis=axis(AXIS_TITLES[up], range=[-0.5, grid.shape[0] - 0.5], **cells),
                showlegend=False,
            )


def _most(values: set[float | None]) -> float | None:
    return max(filter(None, values), default=None)


def _traces(metric: str, name: str, line: pd.DataFrame, points: pd.DataFrame) -> list[Spec]:
    (dash, symbol), colour = LOOKS[metric], style.METRICS[metric]
    title = LABELS.get(metric, metric)

    def trace(rows: pd.DataFrame, kind: str) -> Spec:
        return {
            "name": title,
            "legendgroup": metric,
            "x": numbers(rows[name]),
            "y": numbers(rows[metric], 4),
            "hovertemplate": f"%{{x}}: %{{y:.3f}}× {kind}",
        }

    dots = {"mode": "markers", "marker": {"color": colour, "symbol": symbol, "size": 5}}
    if (errors := points[f"{metric}_error"]).notna().any():
        dots["error_y"] = style.error_bars(errors, colour, width=0)
    look = {"color": colour, "dash": dash, "width": 1.8}
    return [
        trace(points, "measured") | dots | {"showlegend": False, "opacity": 0.6},
        trace(line, "fitted") | {"mode": "lines", "line": look},
    ]


def _rule(side: str, value: float, colour: str) -> Spec:
    """A line across the whole figure, at a value of x or y."""
    other = "y" if side == "x" else "x"
    ends = {f"{side}0": value, f"{side}1": value, f"{other}0": 0, f"{other}1": 1}
    line = {"color": colour, "width": 1}
    return {"type": "line", f"{other}ref": "paper", "line": line} | ends
