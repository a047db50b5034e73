"""Several runs of `measure`, each at a clock that was set from outside, as one table."""

from pathlib import Path

import pandas as pd

from dvfs.attribution.profile import profile_launch
from dvfs.cluster.launches import with_host
from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.results.results import Results, load
from dvfs.settings import NO_REGION, Schedule
from dvfs.tables.files import COLUMNS, SIMULATED
from dvfs.trace.folder import Run

SAME_WORK = 0.1  # by how much the calls of a function may differ between runs


def join_measurements(paths: list[Path], goal: Goal) -> tuple[Run, pd.DataFrame]:
    runs = [load(path) for path in paths]
    for each in runs:
        _check(each, runs[0])
    # Which functions of two ranks or threads ran at once is chance, and says nothing of the work.
    is_joint = any(
        each.recordings[0].timeline.joints or len(each.recordings[0].launch.ranks) > 1
        for each in runs
    )
    tables = (_as_one_function(each) if is_joint else _by_function(each) for each in runs)
    table = pd.concat(tables, keys=range(len(runs))).astype(dict.fromkeys(COLUMNS[1:], float))
    calls = table.set_index("function", append=True)["calls"].droplevel(1).unstack(fill_value=0)
    differs = calls.columns[calls.min() < (1 - SAME_WORK) * calls.max()]
    if len(differs):
        fewest, most = (runs[n] for n in (calls[differs[0]].argmin(), calls[differs[0]].argmax()))
        raise DvfsError(
            f"{fewest.folder.shown} and {most.folder.shown} did different work: they call "
            f"{differs[0]!r} {calls[differs[0]].min():g} and {calls[differs[0]].max():g} times. "
            "Measure the same input at each clock."
        )
    first = runs[0]
    run = Run(
        "plan",
        first.run.app,
        goal=with_host(goal, [each.launches[0] for each in runs]),
        table=" ".join(each.folder.shown for each in runs),
        marking=first.run.marking,
        made_on=(first.recordings[0].launch.gpu.name, len(first.job.ranks)),
    )
    table = table.reset_index(drop=True)
    return run, table.assign(source=SIMULATED) if first.simulated else table


def _by_function(run: Results) -> pd.DataFrame:
    """As in a sweep: the busiest GPU's time, the mean GPU's energy, and no set-up or exit."""
    recording = run.recordings[0]
    table = profile_launch(recording, Schedule()).table.assign(core_mhz=run.run.at_mhz)
    if peers := recording.peers:
        scale, waiting_w = (table["function"].map(t) for t in (peers.scale, peers.waiting_w))
        table["energy_j"] = (
            scale.fillna(1) * table["energy_j"] + waiting_w.fillna(0) * table["time_s"]
        )
    if len(table) > 1:
        is_gap, lengths_s = table["function"] == NO_REGION, recording.timeline.lengths_s
        between_s = lengths_s[1:-1][recording.timeline.function[1:-1] == 0].sum()
        share = between_s / (between_s + lengths_s[0] + lengths_s[-1])
        table.loc[is_gap, ["time_s", "energy_j"]] *= share
        table = table[table["time_s"] > 0]
    return table[[*COLUMNS, "calls"]]


def _as_one_function(run: Results) -> pd.DataFrame:
    energy_j = (run.total_energy_j or 0) / run.job.gpu_count
    row = (NO_REGION, run.run.at_mhz, None, None, run.total_time_s, energy_j, 1)
    return pd.DataFrame([row], columns=[*COLUMNS, "calls"])


def _check(run: Results, first: Results) -> None:
    name = run.folder.shown
    if run.run.command != "measure":
        raise DvfsError(
            f"{name} holds the results of `dvfs {run.run.command}`. Several folders have to come "
            "from `dvfs measure --at MHZ`; plan from any other kind by itself."
        )
    if run.wrong_clock:
        raise DvfsError(f"In {name}, {run.wrong_clock}")
    if any(run.job.gaps()) or not run.recordings[0].launch.is_complete:
        raise DvfsError(f"{name} is of a run that failed or was cut short. Leave it out.")
    if not run.job.has_gpus or run.total_energy_j is None:
        raise DvfsError(f"The GPU's energy is unknown in {name}. Leave it out.")
    shapes = [
        f"{len(each.job.ranks)} rank(s) on {each.job.gpu_count} × {each.job.gpus['name'][0]}"
        for each in (run, first)
    ]
    if shapes[0] != shapes[1]:
        raise DvfsError(
            f"{name} has {shapes[0]}, and {first.folder.shown} has {shapes[1]}. "
            "Plan from runs of one kind."
        )
