"""The Pareto front of whole schedules, and the policy behind each point that can be picked."""

import base64
import gzip
import json

import numpy as np

from dvfs.planner.plan import Outcome, Plan
from dvfs.report import style
from dvfs.report.style import Chart, Spec, axis, percent
from dvfs.report.tables import product_of
from dvfs.report.text import changes
from dvfs.results import Results
from dvfs.results.choice import figures

MAX_POINTS = 300  # more cannot be told apart with a mouse
MAX_ENTRIES = 20_000  # of all the page's policies together
HOVER = "time %{x:+.1f}%<br>energy %{y:+.1f}%"
TIME_AXIS, ENERGY_AXIS = "time against the baseline (%)", "energy against the baseline (%)"


def _arms(plan: Plan) -> dict[str, Outcome]:
    return {"baseline": plan.default, "best single": plan.single, "policy": plan.best}


def shown_front(plan: Plan) -> list[Outcome]:
    """Points at even distances along the front, and both of its ends."""
    count = int(np.clip(MAX_ENTRIES // len(plan.costs.calls), 10, MAX_POINTS))
    if len(plan.front) <= count:
        return plan.front
    points = np.array([(each.time_s, each.energy_j) for each in plan.front])
    steps = np.linalg.norm(np.diff(points, axis=0) / np.ptp(points, axis=0), axis=1)
    along = np.append(0, np.cumsum(steps))
    rows = np.unique(np.searchsorted(along, np.linspace(0, along[-1], count)))
    return [plan.front[row] for row in rows]


def _pickable(plan: Plan) -> list[Outcome]:
    """The fastest first. A point that is one of the arms counts as that arm."""
    outcomes = {each.schedule: each for each in (*shown_front(plan), *_arms(plan).values())}
    return sorted(outcomes.values(), key=lambda each: each.time_s)


def positions(outcomes: list[Outcome]) -> Spec:
    return {
        "x": percent([each.changes["time"].value for each in outcomes]),
        "y": percent([each.changes["energy"].value for each in outcomes]),
    }


def front_chart(results: Results) -> Chart:
    plan = results.choice.plan
    pickable, front = _pickable(plan), shown_front(plan)
    number = {each.schedule: index for index, each in enumerate(pickable)}

    def trace(name: str, outcomes: list[Outcome], **look: object) -> Spec:
        picks = [number[each.schedule] for each in outcomes]
        return {"name": name, "customdata": picks, "hovertemplate": HOVER, **look} | positions(
            outcomes
        )

    line, dots = {"color": style.SKY, "width": 1.5}, {"size": 5}
    data = [
        _one_setting(plan),
        trace("Pareto front", front, mode="lines+markers", line=line, marker=dots),
    ]
    for (name, outcome), symbol in zip(
        _arms(plan).items(), ("square", "diamond", "circle"), strict=True
    ):
        colour = style.ARMS[name]
        marker = {
            "color": colour,
            "symbol": symbol,
            "size": 12,
            "line": {"color": "white", "width": 1},
        }
        errors = {
            f"error_{side}": style.error_bars(
                percent([outcome.changes[metric].error or None]), colour
            )
            for side, metric in (("x", "time"), ("y", "energy"))
        }
        data.append(trace(name, [outcome], mode="markers", marker=marker, **errors))

    x_range, y_range = (_range(plan, pickable, metric) for metric in ("time", "energy"))
    lines, notes = _equal_edp(x_range, y_range)
    if plan.goal.max_slowdown is not None:
        limit = {"x": [100 * plan.goal.max_slowdown] * 2, "y": y_range, "hoverinfo": "skip"}
        look = {"color": style.INK, "width": 1, "dash": "dash"}
        lines.append({"name": "slowdown limit", "mode": "lines", "line": look} | limit)
    return style.chart(
        "front",
        "Energy against time",
        style.source_of(results),
        [*lines, *data],
        "full",
        height=490,
        xaxis=axis(TIME_AXIS, range=x_range, showgrid=False),
        yaxis=axis(ENERGY_AXIS, range=y_range, showgrid=False),
        annotations=notes,
    )


def _one_setting(plan: Plan) -> Spec:
    costs = plan.costs
    everywhere = np.flatnonzero(np.isfinite(costs.totals[0]).all(axis=0))
    time_s, energy_j = costs.of(np.repeat(everywhere[:, None], len(costs.calls), axis=1))
    return {
        "name": "one setting",
        "x": percent(time_s / plan.default.time_s - 1),
        "y": percent(energy_j / plan.default.energy_j - 1),
        "text": [str(costs.curves.settings[index]) for index in everywhere],
        "mode": "markers",
        "marker": {"color": style.ORANGE, "symbol": "diamond-open", "size": 6},
        "hovertemplate": f"%{{text}}<br>{HOVER}",
    }


def _range(plan: Plan, outcomes: list[Outcome], metric: str) -> list[float]:
    """With the policy's error bar, and room at the slow end to name the lines of equal EDP."""
    value, error = plan.best.changes[metric]
    values = [each.changes[metric].value for each in outcomes]
    values += [value - (error or 0), value + (error or 0)]
    low, high = 100 * min(values), 100 * max(values)
    margin = max(0.07 * (high - low), 0.5)
    return [max(low - margin, -99.9), high + margin * (2.2 if metric == "time" else 1)]


def _equal_edp(x_range: list[float], y_range: list[float]) -> tuple[list[Spec], list[Spec]]:
    """Hyperbolas at round changes of EDP, each named where it leaves the figure."""
    time, energy = 1 + np.array([x_range, y_range]) / 100
    low, high = time * energy - 1
    rough = (min(high, 1) - low) / 9
    step = next(size for size in (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25) if size >= rough)
    x, y, notes = [], [], []
    for level in step * np.arange(np.ceil(low / step + 0.3), min(high, 1) / step - 0.3):
        enters, leaves = np.clip((1 + level) / energy[::-1], *time)
        along = np.geomspace(enters, leaves, 24)
        x += [*percent(along - 1), None]
        y += [*percent((1 + level) / along - 1), None]
        notes.append(
            {
                "x": x[-3],
                "y": y[-3],
                "text": f"{100 * level:+.3g}%".replace("-", "−") if abs(level) > 1e-9 else "0%",
                "showarrow": False,
                "bgcolor": "white",
                "font": {"size": 10, "color": style.GREY},
            }
        )
    line = {"color": style.PALE, "width": 1, "dash": "dot"}
    trace = {"name": "equal EDP", "x": x, "y": y, "mode": "lines", "hoverinfo": "skip"}
    return [trace | {"line": line}], notes


def picker_data(results: Results) -> Spec:
    """The page gets each policy.json whole, so that it knows nothing of the format. Neighbours
    differ in a few lines, and so they compress to little."""
    plan, shown = results.choice.plan, ("time", "energy", product_of(results.summary))
    pickable = _pickable(plan)
    names = {outcome.schedule: name for name, outcome in _arms(plan).items()}
    policies = map(results.policy_of, pickable)
    texts = [each.to_text().encode(errors="backslashreplace").decode() for each in policies]
    packed = gzip.compress(json.dumps(texts).encode(), 6, mtime=0)
    return positions(pickable) | {
        "names": [names.get(each.schedule) for each in pickable],
        "changes": [changes(figures(each), shown) for each in pickable],
        "recommended": [each.schedule for each in pickable].index(plan.best.schedule),
        "policies": base64.b64encode(packed).decode(),
    }
