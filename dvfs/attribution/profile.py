"""Time and energy for each function and requested setting: the rows of profile.csv."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from dvfs.attribution.clocks import conditions, usual_conditions
from dvfs.attribution.curves import Model, only_cells
from dvfs.attribution.evidence import Evidence
from dvfs.attribution.meter import Meter
from dvfs.attribution.recording import (
    MAX_CELLS,
    Recording,
    independent_powers,
    largest,
    segment_equations,
)
from dvfs.attribution.regression import Fit, Term, indicator, regress
from dvfs.attribution.timeline import Timeline
from dvfs.settings import AXES, OTHER, Schedule, Setting
from dvfs.trace.reader import Array

Z95 = 1.96
INSEPARABLE = 0.15  # standard deviation of log power
OFF_CURVE = 0.1  # how far, in log rate, a measured point is free to lie from its curve
MAX_UNMETERED = 0.05  # of the time, beyond which the total energy is unknown


@dataclass(frozen=True)
class LaunchProfile:
    table: pd.DataFrame
    time_s: float
    energy_j: float | None


def _table(
    functions: list[str],
    settings: list[Setting],
    time_s: Array,
    power_w: Array,
    time_sd: Array,
    power_sd: Array,
    calls: Array,
    measured_calls: Array,
) -> pd.DataFrame:
    """The deviations are relative. Error bars are half the width of a 95% interval."""
    axes = pd.DataFrame(settings, columns=list(AXES), dtype=float)
    energy_j = time_s * power_w
    return pd.DataFrame(
        {
            "function": functions,
            **{axis: axes[axis].astype("Int64") for axis in AXES[:2]},
            "power_limit_w": axes["power_limit_w"],
            "time_s": time_s,
            "energy_j": energy_j,
            "calls": calls,
            "measured_calls": measured_calls,
            "time_error_s": Z95 * time_sd * time_s,
            "energy_error_j": Z95 * np.hypot(time_sd, power_sd) * energy_j,
            "power_w": power_w,
            "edp_js": time_s * energy_j,
        }
    )


def _partners(fit: Fit, seconds: Array, limit: float) -> Array:
    """For each cell whose power is unclear, the cell that it trades energy with; else -1."""
    partner = np.full(len(seconds), -1)
    unclear = np.flatnonzero(np.linalg.norm(fit.root, axis=1) > limit)
    trade = (fit.root[unclear] @ fit.root.T) * seconds
    trade[np.arange(len(unclear)), unclear] = 0
    partner[unclear] = np.where(trade.min(axis=1, initial=0) < 0, trade.argmin(axis=1), -1)
    return partner


class Powers(NamedTuple):
    """Of each function of a timeline. NaN for one that the meter never saw."""

    power_w: Array
    doubt: Array  # relative
    together_with: list[str]


def function_powers(timeline: Timeline, meter: Meter) -> Powers:
    cell = largest(timeline.total(timeline.lengths_s), MAX_CELLS)
    after = cell.max() + 1  # the last step of the counter reaches beyond the application
    last_s = max(meter.end_s[-1], timeline.edges_s[-1])
    first_s = min(meter.start_s[0], timeline.edges_s[0])  # and its first may begin before it
    edges_s = np.concatenate([[first_s], timeline.edges_s, [last_s]])
    inner = cell.astype(np.int16)[timeline.function]
    of_segment = np.concatenate([[after + 1], inner, [after]], dtype=np.int16)
    equations = segment_equations(meter, edges_s, of_segment, after + 2)
    fit = regress(equations, *independent_powers(equations))
    seen_s = equations.seconds.sum(axis=0)
    # The fit only divides each step among what ran in it. So a function that has whole steps to
    # itself gets exactly their joules, however unsteady its neighbours are.
    shares = equations.seconds * np.exp(fit.log_rate)
    shares = shares * (1 / shares.sum(axis=1))[:, None]
    joules = equations.amounts @ shares
    power_w = (joules / np.where(seen_s > 0, seen_s, np.nan))[cell]
    own_j = equations.amounts @ (shares > 0.999)
    doubt = np.linalg.norm(fit.root, axis=1) * (1 - own_j / joules.clip(1e-300)).clip(0)
    name_of_cell = {**dict(zip(cell.tolist(), timeline.names, strict=True)), MAX_CELLS: OTHER}
    seen_s[after:] = 0
    partner = np.where(cell == MAX_CELLS, cell, _partners(fit, seen_s, INSEPARABLE)[cell])
    partner[(doubt[cell] <= INSEPARABLE) & (cell != MAX_CELLS)] = -1
    together = [name_of_cell.get(other, "") for other in partner.tolist()]
    return Powers(power_w, doubt[cell], together)


def profile_launch(recording: Recording, schedule: Schedule) -> LaunchProfile:
    """Of a launch under one schedule. Every call counts, the first included."""
    timeline, meter = recording.timeline, recording.meter
    names, lengths_s = timeline.names, timeline.lengths_s
    spent_s, stretches = timeline.total(lengths_s), np.maximum(timeline.total(), 1)
    calls = np.maximum(timeline.calls, 1)
    mean_s = np.maximum(spent_s / stretches, 1e-12)
    squares = timeline.total((lengths_s / mean_s[timeline.function] - 1) ** 2)
    # The stretches of a gap, or of a region around others, are not repeats of one another.
    repeats = (stretches > 1) & (stretches == calls) & (np.arange(len(names)) > 0)
    time_sd = np.sqrt(squares / np.where(repeats, stretches - 1, np.nan) / stretches)

    unknown = np.full(len(names), np.nan)
    powers = (
        function_powers(timeline, meter) if meter else Powers(unknown, unknown, [""] * len(names))
    )
    power_w, power_sd, together = powers

    metered = np.isfinite(power_w)
    metered_s = spent_s[metered].sum()
    energy_j = None
    if metered_s > (1 - MAX_UNMETERED) * recording.duration_s:
        energy_j = float((power_w * spent_s)[metered].sum() * recording.duration_s / metered_s)

    paths = {path[-1]: path for path in timeline.path_s}
    settings = [schedule.setting_of(paths.get(name, (name,))) for name in names]
    # Where the GPU was not waited for, a region's own clock says nothing of the GPU's work.
    finished = np.arange(len(lengths_s)) < len(lengths_s) - 1
    inexact_s = timeline.total(lengths_s * (~timeline.exact & finished))
    time_s = np.where(inexact_s <= 0.1 * spent_s, spent_s / calls, np.nan)
    table = _table(names, settings, time_s, power_w, np.nan_to_num(time_sd), power_sd, calls, calls)
    table["time_error_s"] = table["time_error_s"].where(np.isfinite(time_sd))
    sample = slice(None, None, len(lengths_s) // 200_000 * 2 + 1)  # clocks are polled more rarely
    middle_s = timeline.edges_s[:-1] + lengths_s / 2
    spent = conditions(
        recording.launch, timeline.function[sample], middle_s[sample], lengths_s[sample]
    )
    table = table.join(usual_conditions(spent)).assign(together_with=together)
    table = _with_inclusive(table, recording)[spent_s > 0]
    order = np.argsort(-spent_s[spent_s > 0], kind="stable")
    return LaunchProfile(table.iloc[order].reset_index(drop=True), recording.duration_s, energy_j)


def _with_inclusive(table: pd.DataFrame, recording: Recording) -> pd.DataFrame:
    """A call together with the regions inside it."""
    power_w = dict(zip(table["function"].tolist(), table["power_w"].tolist(), strict=True))
    time_s: defaultdict[str, float] = defaultdict(float)
    energy_j: defaultdict[str, float] = defaultdict(float)
    for path, seconds in recording.timeline.path_s.items():
        joules = seconds * power_w[path[-1]] if seconds else 0
        for name in set(path):
            time_s[name] += seconds
            energy_j[name] += joules
    calls = table["calls"].where(table["time_s"].notna())
    shared = {name for members in recording.timeline.joints.values() for name in members}
    own = table["function"].where(~table["function"].isin(shared))
    return table.assign(
        inclusive_time_s=table["function"].map(dict(time_s)).astype(float) / calls,
        inclusive_energy_j=own.map(dict(energy_j)).astype(float) / calls,
    )


def profile_exploration(
    evidence: Evidence, model: Model, calls: Array, stretches: Array
) -> pd.DataFrame:
    """Measured points, with the drift taken out. `calls` and `stretches` are of one launch."""
    cells = model.cells
    free = [Term(indicator(np.arange(len(cells)), len(cells)), OFF_CURVE, learned=False)]
    counted = only_cells(evidence.speed.equations, cells)
    speed = regress(counted, model.speed.log_rate, free, like=model.speed)
    function, setting = np.divmod(cells, len(evidence.settings))
    power_w, power_sd = np.full((2, len(cells)), np.nan)
    together = [""] * len(cells)
    if model.power:
        metered = only_cells(evidence.power.equations, cells)
        power = regress(metered, model.power.log_rate, free, like=model.power)
        seen_s = metered.seconds.sum(axis=0)
        power_w = np.where(seen_s > 0, np.exp(power.log_rate), np.nan)
        # Take the prior's share out again, or a point that was barely seen would look certain.
        variance = (power.root**2).sum(axis=1)
        power_sd = np.maximum(1 / variance - OFF_CURVE**-2, 4) ** -0.5
        partner = _partners(power, seen_s, (INSEPARABLE**-2 + OFF_CURVE**-2) ** -0.5)
        together = [
            evidence.functions[function[other]] if other >= 0 and function[other] != own else ""
            for own, other in zip(function, partner, strict=True)
        ]

    shares = (counted.seconds * (1 / counted.seconds.sum(axis=1))[:, None]).tocsc()
    per_call = (stretches / calls)[function]
    table = _table(
        [evidence.functions[index] for index in function],
        [evidence.settings[index] for index in setting],
        np.exp(-speed.log_rate) * per_call,
        power_w,
        np.linalg.norm(speed.root, axis=1),
        power_sd,
        calls[function],
        np.maximum(np.round(counted.amounts @ shares / per_call), 1).astype(int),
    )
    table = table.set_index(cells).join(evidence.achieved).assign(together_with=together)
    # The first moments of a call can still run at the last setting. Those are no measurement.
    requested: Array = shares.max(axis=0).toarray().ravel() > 0.5
    return table[requested].reset_index(drop=True)
