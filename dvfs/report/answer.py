"""The top of the page: what to do, how much it saves and how sure that is."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dvfs.errors import DvfsError
from dvfs.goal import LABELS
from dvfs.policy import read_policy
from dvfs.report import tables
from dvfs.report.tables import Summary, Table
from dvfs.report.text import change, change_of, quantity, shell_word
from dvfs.results import Results


class Tile(NamedTuple):
    title: str
    value: str
    error: str = ""


@dataclass(frozen=True)
class Answer:
    headline: str
    text: str = ""
    tiles: list[Tile] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    command: str = ""  # that applies the policy
    notes: list[str] = field(default_factory=list)


def answer_of(results: Results) -> Answer:
    summary = results.summary
    notes = [*_about_launches(results), *summary["notes"]]
    if "policy" in summary:
        return _plan(results, notes)
    if "verdict" in summary:
        return Answer(
            f"{summary['verdict'].capitalize()}: {summary['verdict_reason']}",
            f"Measured in turns with the default. Energy scope: {summary['scope']}. "
            "Changes are against the default, with 95% intervals.",
            _tiles(summary["measured"].get("policy", {}), "edp"),
            [tables.verdict_table(summary)],
            notes=notes,
        )
    if "functions" in summary:
        return _profile(results, notes)
    reason = summary.get("no_plan") or "The application never started, so nothing was measured."
    if results.run.command in ("sweep", "tune"):
        resume = f"dvfs {results.run.command} --resume {shell_word(results.folder.shown)}"
        reason += f" Carry on with `{resume}`."
    return Answer(
        "There is no policy" if "no_plan" in summary else "No results", reason, notes=notes
    )


def _tiles(figures: Summary, product: str) -> list[Tile]:
    return [
        Tile(LABELS.get(name, name), *change(*change_of(figures, name)).split())
        for name in ("energy", "time", product)
    ]


def _plan(results: Results, notes: list[str]) -> Answer:
    summary = results.summary
    headlines = {
        "per-function": "Give each function its own setting",
        "default": f"Keep the baseline ({tables.policy_text(summary)})",
    }
    headline = headlines.get(summary["kind"], f"Run everything at {tables.policy_text(summary)}")
    params = ", ".join(f"--{name} {value}" for name, value in results.policy.params.items())
    words = results.apply_command(Path(results.folder.shown, "policy.json"))
    return Answer(
        f"{headline}, with {params}" if params else headline,
        f"Goal: {results.run.goal}. Energy scope: {summary['scope']}. {tables.against(summary)} "
        "They are predictions, which `dvfs verify` checks.",
        _tiles(summary["policy"], tables.product_of(summary)),
        [tables.plan_table(summary)],
        " ".join(map(shell_word, words)),
        [*_about_policy_file(results), *notes],
    )


def _profile(results: Results, notes: list[str]) -> Answer:
    summary = results.summary
    time_s, energy_j = summary["time_s"], summary["energy_j"]
    power_w = energy_j / time_s if energy_j and time_s else None
    table = tables.profile_table(summary)
    if any(row[3] == tables.TOGETHER for row in table.rows):
        notes = [*notes, tables.TOGETHER_NOTE]
    return Answer(
        "One run under a policy" if results.run.policy else "Time and energy by function",
        f"Energy scope: {summary['scope']}. Errors are 95% intervals. One launch shows no saving: "
        + ("`dvfs verify` measures that." if results.run.policy else "`dvfs tune` looks for one."),
        [
            Tile("energy", quantity(energy_j, "J")),
            Tile("time", quantity(time_s, "s")),
            Tile("mean power", quantity(power_w, "W")),
        ],
        [table, tables.inclusive_table(summary)],
        notes=notes,
    )


def _about_launches(results: Results) -> Iterator[str]:
    for number, recording in enumerate(results.recordings, 1):
        launch = recording.launch
        yield from launch.faults
        if launch.record.status is None:
            yield f"Launch {number} is still running, or was killed. This is what it recorded."
        elif launch.record.status:
            yield f"Launch {number} ended with status {launch.record.status}."


def _about_policy_file(results: Results) -> Iterator[str]:
    """The command applies the file, and the page describes what the measurements recommend."""
    try:
        if read_policy(results.folder.path).functions == results.policy.functions:
            return
        state = "differs from the policy described here"
    except DvfsError:
        state = "is missing or damaged"
    yield f"The folder's policy.json {state}. Download this one under Trade-off."
