"""Optuna's own plots of the study, with names that are safe to show and the report's look."""

import html
import textwrap
import warnings
from typing import Any

import optuna
from optuna import visualization
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial

from dvfs.goal import LABELS
from dvfs.report import style
from dvfs.report.style import AXIS_TITLES, Chart, Spec, axis
from dvfs.results import Results
from dvfs.search.study import optuna_quietly

MIN_TRIALS, MAX_TRIALS = 3, 400
MAX_IMPORTANCES, MAX_COORDINATES, MAX_SLICES = 12, 4, 6
UNITS = {"energy": "J", "edp": "J·s", "ed2p": "J·s²"}
SHORT_AXES = {"core_mhz": "MHz", "mem_mhz": "mem MHz", "power_limit_w": "W"}
TRIAL_COLOURS = [[0, "#cfe3f3"], [1, "#08306b"]]


def _titles(trials: list[FrozenTrial], shares: dict[str, float]) -> dict[str, str]:
    """Of the parameters that vary. Functions that always moved together are one parameter."""
    alike: dict[object, list[str]] = {}
    for name in dict.fromkeys(name for trial in trials for name in trial.params):
        values = tuple(trial.params.get(name) for trial in trials)
        if len(set(values) - {None}) > 1:
            alike.setdefault((name.rpartition(" ")[2], values), []).append(name)
    titles: dict[str, str] = {}
    for names in alike.values():
        name, *others = sorted(names, key=lambda each: -shares.get(each.rpartition(" ")[0], 0))
        function, _, kind = name.rpartition(" ")
        if kind not in AXIS_TITLES:
            title = style.label(name)
        elif others and sum(each[0].endswith(f" {kind}") for each in alike.values()) == 1:
            title = AXIS_TITLES[kind]
        else:
            more = " etc." if others else ""
            title = f"{style.label(function, 22)}{more} ({SHORT_AXES[kind]})"
        while title in titles.values():
            title += "′"
        titles[name] = title
    return titles


def _wrapped(title: str) -> str:
    return "<br>".join(map(style.label, textwrap.wrap(html.unescape(title), 13)))


def _presentable(results: Results) -> optuna.Study:
    """A copy under other names, since Optuna hands its names to Plotly as markup."""
    study = results.study
    shares = {row["function"]: row["time_share"] for row in results.summary["functions"]}
    trials = study.get_trials(deepcopy=False)
    trials = trials[:: len(trials) // MAX_TRIALS + 1]
    titles = _titles(trials, shares)
    copy = optuna.create_study(directions=study.directions)
    for trial in trials:
        params: dict[str, Any] = {}
        kinds: dict[str, BaseDistribution] = {}
        for name in (name for name in titles if name in trial.params):
            value, kind = trial.params[name], trial.distributions[name]
            if isinstance(kind, CategoricalDistribution):
                value = style.label(str(value), 200)
                kind = CategoricalDistribution([style.label(str(c), 200) for c in kind.choices])
            params[titles[name]], kinds[titles[name]] = value, kind
        copy.add_trial(
            optuna.trial.create_trial(
                params=params,
                distributions=kinds,
                values=trial.values,
                constraints=trial.constraints or None,
            )
        )
    return copy


def study_charts(results: Results) -> list[Chart]:
    if not results.explores or results.no_plan or len(results.study.trials) < MIN_TRIALS:
        return []
    with optuna_quietly():
        warnings.filterwarnings("ignore", "PedAnova.* low `target` values")  # low is what we want
        return _Plots(results).charts()


class _Plots:
    def __init__(self, results: Results) -> None:
        self.study, self.source = _presentable(results), style.source_of(results)
        goal = results.run.goal
        self.title = f"{LABELS[goal.objective]} per step ({UNITS[goal.objective]})"
        self.named: Spec = {
            "target": lambda trial: goal.score(*trial.values),
            "target_name": self.title,
        }

    def charts(self) -> list[Chart]:
        charts = [self._front(), self._history()]
        names = list(dict.fromkeys(name for trial in self.study.trials for name in trial.params))
        if len(names) > 1:
            ranked = visualization.plot_param_importances(self.study, **self.named).to_dict()[
                "data"
            ]
            charts.append(self._importances(ranked))
            names = list(ranked[0]["y"])[::-1] or names
        if names:
            charts.append(self._coordinates(names[:MAX_COORDINATES]))
        return charts + [self._slice(name, rank) for rank, name in enumerate(names[:MAX_SLICES], 1)]

    def _front(self) -> Chart:
        data = visualization.plot_pareto_front(self.study).to_dict()["data"]
        looks = {"over the limit": style.PALE, "trial": style.SKY, "best trial": style.RED}
        for trace, (name, colour) in zip(data[::-1], reversed(looks.items()), strict=False):
            marker = {"color": colour, "symbol": "diamond" if colour == style.RED else "circle"}
            trace |= {"name": name, "marker": marker | {"size": 7}, "showlegend": True}
            trace |= {"text": None, "hovertemplate": "%{x:.4g} s, %{y:.4g} J"}
        layout: Spec = {"xaxis": axis("time per step (s)"), "yaxis": axis("energy per step (J)")}
        return style.chart("optuna-front", "Pareto front of trials", self.source, data, **layout)

    def _history(self) -> Chart:
        data = visualization.plot_optimization_history(self.study, **self.named).to_dict()["data"]
        for trace in data:
            is_over = "Infeasible" in trace["name"]
            trace |= {"name": "over the limit" if is_over else "trial", "showlegend": True}
            trace["marker"] = {"color": style.PALE if is_over else style.SKY, "size": 7}
        layout: Spec = {"xaxis": axis("trial"), "yaxis": axis(self.title)}
        return style.chart("optuna-history", "History", self.source, data, **layout)

    def _importances(self, data: list[Spec]) -> Chart:
        shown = {key: data[0][key][-MAX_IMPORTANCES:] for key in ("x", "y", "text")}
        look = {"marker": {"color": style.SKY}, "hovertemplate": None, "hoverinfo": "skip"}
        return style.chart(
            "optuna-importances",
            "Importances (PED-ANOVA)",
            self.source,
            [data[0] | shown | look],
            xaxis=axis("share of importance", range=[0, 1.2 * max(shown["x"], default=1) or 1]),
            yaxis={"type": "category", "showgrid": False},
        )

    def _coordinates(self, names: list[str]) -> Chart:
        figure = visualization.plot_parallel_coordinate(self.study, names, **self.named).to_dict()
        data, layout = figure["data"], figure["layout"]
        # Optuna cuts long names short, at the end where they differ.
        titles = [self.title, *sorted(names)]
        layout["xaxis"] |= {"ticktext": list(map(_wrapped, titles)), "tickangle": 0}
        layout["xaxis"] |= {"range": [-0.45, len(names) + 0.35], "tickfont": {"size": 10}}
        for note in layout["annotations"]:
            note["bgcolor"] = "rgba(255,255,255,0.75)"
            if "e+03" in note["text"]:
                note["text"] = f"{float(note['text']):.0f}"
        lines = [
            trace | {"customdata": None, "hovertemplate": None, "hoverinfo": "skip"}
            for trace in data
            if trace["mode"] == "lines"  # the colours repeat the first axis, and need no bar
        ]
        for trace in lines:
            trace["name"] = "over the limit" if trace["line"]["dash"] == "dot" else "trial"
        kept = {key: layout[key] for key in ("xaxis", "yaxis", "annotations", "shapes")}
        title, margin = "Parallel coordinates", {"l": 8}
        return style.chart("optuna-coordinates", title, self.source, lines, margin=margin, **kept)

    def _slice(self, name: str, rank: int) -> Chart:
        figure = visualization.plot_slice(self.study, [name], **self.named).to_dict()
        bar = {"title": {"text": "trial", "font": {"size": 12}}, "thickness": 10, "outlinewidth": 0}
        figure["data"][0]["marker"] |= {"colorbar": bar, "colorscale": TRIAL_COLOURS}
        layout = {key: figure["layout"][key] for key in ("xaxis", "yaxis")}
        data = figure["data"]
        return style.chart(
            f"optuna-slice-{rank}", "Slice", self.source, data, "third", height=290, **layout
        )
