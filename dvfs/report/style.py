"""How every figure looks. Figures are Plotly's plain dictionaries, which are quick to build."""

import html
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dvfs.report.text import printable
from dvfs.results import Results
from dvfs.settings import NO_REGION, OTHER

Spec = dict[str, Any]  # a figure, or a part of one

# Okabe and Ito's colours, and Paul Tol's muted ones for functions: both are safe for colour-blind
# readers. Where lines cross, dashes and symbols say the same again.
INK, GREY, PALE = "#1f2933", "#7b8794", "#c5ccd3"
BLUE, SKY, ORANGE, GREEN, RED = "#0072b2", "#56b4e9", "#e69f00", "#009e73", "#d55e00"
ARMS = {"baseline": GREY, "best single": ORANGE, "policy": BLUE}
METRICS = {"time": INK, "energy": GREEN, "edp": RED, "ed2p": RED}
RUNS = (BLUE, ORANGE, GREEN, "#cc79a7", SKY, RED, INK)
FUNCTIONS = ("#332288", "#cc6677", "#44aa99", "#999933", "#882255", "#88ccee", "#117733", "#aa4499")
DASHES = ("solid", "dash", "dot", "dashdot")
AXIS_TITLES = {
    "core_mhz": "core clock (MHz)",
    "mem_mhz": "memory clock (MHz)",
    "power_limit_w": "power limit (W)",
}
SIMULATED = "SIMULATED"
NEGLIGIBLE = 5e-4  # a share of the whole that would not fill a pixel

_AXIS = {
    "automargin": True,
    "gridcolor": "#edf0f2",
    "linecolor": GREY,
    "showline": True,
    "ticks": "outside",
    "ticklen": 3,
    "tickcolor": GREY,
    "title": {"standoff": 6, "font": {"size": 12}},
    "zeroline": False,
}
TEMPLATE = {
    "layout": {
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": INK},
        "title": {"font": {"size": 14}, "x": 0, "xref": "container", "pad": {"l": 4}},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 48, "r": 14, "t": 70, "b": 40},
        "legend": {
            "orientation": "h",
            "x": 0,
            "y": 0,
            "xref": "container",
            "yref": "container",
            "yanchor": "bottom",
        },
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


@dataclass(frozen=True)
class Chart:
    name: str
    figure: Spec
    width: Literal["full", "half", "third"] = "half"


def chart(
    name: str,
    title: str,
    source: str,
    data: list[Spec],
    width: Literal["full", "half", "third"] = "half",
    **layout: Any,
) -> Chart:
    """The source is part of the figure, so that it stays on a copy."""
    font = {"size": 11, "color": "#b3400a" if SIMULATED in source else "#616e7c"}
    heading = {
        "text": f"<b>{label(title, 40)}</b>",
        "subtitle": {"text": label(source, 56), "font": font},
    }
    layout = {"height": 360} | layout | {"title": heading, "template": TEMPLATE}
    return Chart(name, {"data": data, "layout": layout}, width)


def metered(runs: list[Results]) -> str:
    has_gpus = all(recording.has_gpu for run in runs for recording in run.recordings)
    return "GPU energy" if has_gpus else "energy"


def source_of(results: Results) -> str:
    if results.simulated:
        return f"{SIMULATED}: not evidence of a saving"
    if results.run.table:
        return f"Recorded curves: {results.run.table}"
    if not results.recordings:
        return "Nothing was recorded"
    return f"Real hardware: {results.recordings[0].launch.gpu.name}"


def label(text: str, limit: int = 26) -> str:
    """A user's text for Plotly, which reads tags, TeX and %{templates} in its strings."""
    text = printable(text)
    if len(text) > limit:  # names tend to differ at their ends
        text = f"{text[: limit // 3]}…{text[limit // 3 - limit + 1 :]}"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%", "&#37;")


def numbers(values: Any, digits: int = 5) -> list[float | None]:
    """Short in JSON. What is unknown leaves a gap."""
    floats = np.asarray(values, float).tolist()
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in floats]


def percent(fractions: Any) -> list[float | None]:
    return numbers(100 * np.asarray(fractions, float))


def error_bars(errors: Any, colour: str = INK, width: int = 3) -> Spec:
    return {"array": numbers(errors, 3), "color": colour, "thickness": 1, "width": width}


def axis(title: str, **more: Any) -> Spec:
    return {"title": {"text": title}, **more}


def name_axis(names: Sequence[str], limit: int = 26) -> Spec:
    """Rows 0, 1, … from the top. By number, since names can look alike or look like dates."""
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [label(name, limit) for name in names],
        "range": [len(names) - 0.5, -0.5],
        "showgrid": False,
        "ticks": "",
        "ticklabelstandoff": 4,
    }


def bars(name: str, values: Any, colour: Any, unit: str, **more: Any) -> Spec:
    """One for each row of a `name_axis`."""
    return {
        "type": "bar",
        "orientation": "h",
        "name": name,
        "x": numbers(values),
        "y": list(range(len(values))),
        "marker": {"color": colour},
        "hovertemplate": f"%{{x:.4~g}} {unit}",
        **more,
    }


def scaled_unit(largest: float, unit: str) -> tuple[float, str]:
    """A divisor, and the unit that goes with it."""
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, "")):
        if largest >= size:
            return size, prefix + unit
    return 1e-3, f"m{unit}"


def function_colours(results: Results) -> dict[str, str]:
    """For the functions that take the most time. The others are grey."""
    spent_s: Counter[str] = Counter()
    for timeline in (recording.timeline for recording in results.recordings):
        spent_s.update(dict(zip(timeline.names, timeline.total(timeline.lengths_s), strict=True)))
    names = [name for name, s in spent_s.most_common() if s > NEGLIGIBLE * spent_s.total()]
    return dict(zip((n for n in names if n not in (NO_REGION, OTHER)), FUNCTIONS, strict=False))
