"""What the page holds after the answer, in order."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from dvfs.devices.base import AXIS_NAMES
from dvfs.goal import LABELS
from dvfs.report import energy, job, limits, style, tables
from dvfs.report.compare import Comparison
from dvfs.report.conditions import conditions_of
from dvfs.report.curves import Panels
from dvfs.report.front import front_chart, shown_front
from dvfs.report.style import Chart
from dvfs.report.tables import Table
from dvfs.report.text import shell_word
from dvfs.report.timeline import shown_recording, timeline_charts
from dvfs.results import Results


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    unfolded: int | None = None  # charts that show before the reader asks for more


def sections_of(runs: list[Results]) -> list[Section]:
    """Those with no data are left out."""
    found = _of_one(runs[0]) if len(runs) == 1 else _of_several(Comparison(runs))
    return [each for each in found if each.charts or any(table.rows for table in each.tables)]


def _of_one(results: Results) -> Iterator[Section]:
    summary, use = results.summary, results.summary["utilisation"]
    if "policy" in summary:
        yield _trade_off(results)
        yield Section(
            "Policy",
            "What each function's setting does to its own time and GPU energy. "
            + (job.srun_line(summary) or ""),
            tables=[tables.schedule_table(summary)],
        )
        yield Section(
            "What limits each function",
            "A response is the time that a function loses for each 1% that a clock is lowered: "
            "1% is in step with the clock. A function is bound by a clock above 0.5%.",
            tables=[
                limits.classes_table(
                    {row["function"]: row for row in summary["functions"]}, summary
                )
            ],
        )
        yield from _curves(results)
    if summary.get("measured"):
        arms, source = tables.verified_arms(summary), style.source_of(results)
        chart = energy.changes_chart("verdict", "Changes, with 95% intervals", source, arms)
        yield Section("Measured and predicted", charts=[chart])
    yield Section(
        "Variants",
        "Each repeating part under its own policy, against the first at the default."
        + " The cost of ECC is at the default clocks." * bool(summary.get("ecc_cost")),
        energy.ecc_cost(results),
        tables.variant_tables(summary),
    )
    yield Section("Energy", charts=energy.by_function(results) + energy.by_device(results))
    if "job" in summary:
        yield from _job(summary)
    if use:
        charts = limits.band_charts(use, style.source_of(results))
        yield Section("Utilisation", limits.about(use), charts, limits.band_tables(use))
    if recording := shown_recording(results):
        launch = recording.launch
        which = f"GPU {launch.number} on {launch.host}, the busiest. " * bool(recording.peers)
        yield Section(
            "Timeline",
            f"Launch {results.recordings.index(recording) + 1} of {len(results.recordings)}. "
            f"{which}An unlocked setting is drawn as a request for the top of its range. Where "
            "calls are too many to draw, a lane is darker for a larger share of the time. "
            "`dvfs report --perfetto FILE` exports every call.",
            timeline_charts(results),
        )
    if results.explores:
        yield _study(results)
    rows = list(conditions_of(results).items())
    yield Section("Conditions", tables=[Table((), rows, left=2)])


def _job(summary: tables.Summary) -> Iterator[Section]:
    launch = " These are of the launch as it ran, trials included." * ("time_s" not in summary)
    yield Section(
        "Energy by part",
        f"Other is the node less the rest: fans, network, power supplies and idle GPUs.{launch}",
        tables=[job.parts_table(summary)],
    )
    parts = (job.imbalance_table, job.nodes_table, job.gpus_table, job.ranks_table)
    yield Section(
        "Ranks, GPUs and nodes",
        f"{job.job_line(summary)} Its time is that of the slowest rank. Ranks that share a GPU get "
        f"equal parts of its energy. The CSV files in the result folder list them all.{launch}",
        tables=[table(summary) for table in parts],
    )
    yield Section(
        "Sensors compared",
        "Where two sensors see the same thing. Power readings are integrated over time.",
        tables=[job.discrepancy_table(summary)],
    )


def _trade_off(results: Results) -> Section:
    plan = results.choice.plan
    shown, count = len(shown_front(plan)), len(plan.front)
    text = (
        "Each point of the front is a whole schedule that no other beats in both time and energy. "
        "Dotted lines join points of equal EDP. Pick a point to see and download its policy."
    )
    if shown < count:
        text += f" {shown} of its {count:,} points are shown; `dvfs plan` chooses among all."
    return Section("Trade-off", text, [front_chart(results)])


def _curves(results: Results) -> Iterator[Section]:
    panels = Panels(results)
    order = "The longest come first."
    if panels.left_out:
        order += f" The last {panels.left_out} are only in profile.csv."
    held = " Other axes stand as at the baseline."
    points = "medians of the table's rows" if results.run.table else "measured, with 95% intervals"
    for name in panels.axes:
        yield Section(
            AXIS_NAMES[name].capitalize(),
            f"Time, GPU energy and EDP of one call. Points are {points}, lines are fitted, and "
            f"the blue rule is the policy's choice.{held * (len(panels.axes) > 1)} {order}",
            list(panels.curves(name)),
            unfolded=9 if len(panels.axes) == 1 else 3,
        )
    for across, up in itertools.combinations(panels.axes, 2):
        yield Section(
            f"{AXIS_NAMES[across].capitalize()} × {AXIS_NAMES[up]}",
            f"Fitted {LABELS[panels.objective]} of one call. Blue is better than the baseline, and "
            f"the star is the policy's choice.{held * (len(panels.axes) > 2)} {order}",
            list(panels.heat_maps(across, up)),
            unfolded=6,
        )


def _study(results: Results) -> Section:
    from dvfs.report.study import MAX_TRIALS, study_charts
    from dvfs.search.study import JOURNAL

    charts = study_charts(results)
    text = "Optuna's plots of the trials, each as it was measured, noise included."
    if charts and (count := len(results.study.trials)) >= MAX_TRIALS:
        text += f" They show an even sample of the {count:,}."
    if not any(chart.name == "optuna-importances" for chart in charts):
        text += " All functions moved together, so there are no importances to compare."
    journal = shell_word(f"{results.folder.shown.rstrip('/')}/{JOURNAL}")
    return Section("Optuna study", f"{text} Explore it with `optuna-dashboard {journal}`.", charts)


def _of_several(comparison: Comparison) -> Iterator[Section]:
    text = "Each run against its own baseline. Dots are the policies."
    yield Section("Savings", text, comparison.savings())
    yield Section("Time and energy", charts=comparison.totals())
    yield Section("Policies", tables=[comparison.schedules()])
    yield Section("Conditions", tables=[comparison.conditions()])
