"""The order in which functions run, from which follows what each switch would cost."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from dvfs.agent.forecast import MAX_MISS_RATE
from dvfs.attribution.curves import Model
from dvfs.attribution.evidence import Evidence, renumber
from dvfs.attribution.recording import Recording
from dvfs.settings import NO_REGION, OTHER, SLIVER_S, SwitchTiming, axes_varied, long_gap_s
from dvfs.trace.reader import Array

MAX_SEGMENTS = 400_000
POLL_S = 0.001  # how far off the agent is on average, however regular the application
UNSEEN_LAG_S = 0.5  # where no switch showed in a clock: the slowest reported for any card
HOLD_MARGIN_S = 0.004
HELPER_SHARE = 0.05  # of the time, at most


class Transition(NamedTuple):
    source: int
    target: int
    times: float  # in one run
    early_s: float = 0.0  # how long the source runs at the target's setting, on average
    late_s: float = 0.0  # and the target at the source's


@dataclass(frozen=True)
class Order:
    """Functions are numbered as in the curves."""

    transitions: list[Transition] = field(default_factory=list)
    # Gaps keep the setting in force: for each, the share of it that follows each function.
    gaps: dict[int, dict[int, float]] = field(default_factory=dict)
    ties: list[tuple[int, ...]] = field(default_factory=list)  # run at once, so share a setting
    hold_s: float = 0.0  # a setting has to last this long, or the next request cancels it
    stall_s: float = 0.0  # lost at each switch
    overlap_s: float = 0.0  # of a run, that was lost to waiting for the GPU while measuring


def observe_order(
    recording: Recording, evidence: Evidence, model: Model, timing: SwitchTiming
) -> Order:
    timeline, functions = recording.timeline, evidence.functions
    axes = axes_varied(model.curves.settings)
    lead_s = timing.lead_s(axes) + (UNSEEN_LAG_S if timing.lag_s is None else 0.0)
    # The next call to the driver may already be under way while a switch lands.
    hold_s = lead_s - min(timing.setter_s or 0, timing.lag_s or 0) + HOLD_MARGIN_S
    function = renumber(timeline.names, functions)[timeline.function]
    first = int(np.argmax(recording.window_of_segment >= 0))
    seen = np.flatnonzero(function[first : first + MAX_SEGMENTS] >= 0) + first
    if recording.launch.repeats and seen[-1] == len(function) - 1:
        seen = seen[:-1]  # the application's exit is no gap between functions
    scale = np.count_nonzero(function >= 0) / len(seen)
    function, lengths_s = function[seen], timeline.lengths_s[seen]

    stretch_s = model.curves.time_s[:, model.curves.baseline]
    enclosing = {name for path in timeline.path_s for name in path[:-1]}
    is_gap = np.array(
        [
            name in (NO_REGION, OTHER) or (name in enclosing and seconds < SLIVER_S)
            for name, seconds in zip(functions, stretch_s, strict=True)
        ]
    )
    if is_gap[function].all():
        return Order(ties=[tuple(range(len(functions)))])
    with_helpers = is_gap | _helpers(function, lengths_s, is_gap, hold_s)
    is_gap = is_gap if with_helpers[function].all() else with_helpers

    owner = _owners(function, is_gap[function] | _passing(function, lengths_s, is_gap, hold_s))
    segments = pd.DataFrame({"function": function, "owner": owner, "seconds": lengths_s})
    usual_s = segments.groupby(["function", "owner"])["seconds"].transform("median")
    is_long = lengths_s > long_gap_s(usual_s * recording.launch.repeats)
    segments.loc[is_long, "owner"] = -1
    after = segments[is_gap[function]].groupby(["function", "owner"])["seconds"].sum()
    shares = (after / after.groupby("function").transform("sum")).fillna(0).reset_index()
    gaps: dict[int, dict[int, float]] = {gap: {} for gap in np.flatnonzero(is_gap).tolist()}
    for gap, source, share in shares[shares["owner"] >= 0].itertuples(index=False):
        gaps[gap][source] = share

    # Take the settings' effect out, so that only what the agent cannot foresee is left.
    work_s = lengths_s * _speedups(recording, evidence, model, function, seen)
    foresees = timing.lag_s is not None and recording.launch.repeats
    transitions = _transitions(owner, work_s, lead_s, scale, foresees)
    sharing: dict[str, set[str]] = {}
    for joint, members in timeline.joints.items():
        for member in members:
            sharing.setdefault(member, {member}).add(joint)
    ties = [tuple(map(functions.index, names & set(functions))) for names in sharing.values()]
    return Order(transitions, gaps, ties, hold_s)


def _passing(function: Array, lengths_s: Array, is_gap: Array, hold_s: float) -> Array:
    """Segments of a long function in a place where it is brief. The agent does not stop there."""
    before = np.append(-1, _owners(function, is_gap[function])[:-1])
    here_s = pd.Series(lengths_s).groupby([function, before]).transform("mean")
    longest_s = here_s.groupby(function).transform("max")
    return np.asarray((here_s < hold_s / 2) & (longest_s > hold_s))


def _owners(function: Array, keeps_setting: Array) -> Array:
    """The function whose setting each segment runs at; -1 before the first."""
    latest = np.maximum.accumulate(np.where(keeps_setting, -1, np.arange(len(function))))
    return np.where(latest >= 0, function[latest], -1)


def _visits(owner: Array, lengths_s: Array) -> pd.DataFrame:
    starts = np.flatnonzero(np.diff(owner, prepend=-2))
    visits = pd.DataFrame({"source": owner[starts], "seconds": np.add.reduceat(lengths_s, starts)})
    visits["previous"] = visits["source"].shift(1, fill_value=-1)
    visits["target"] = visits["source"].shift(-1, fill_value=-1)
    return visits[(visits["source"] >= 0) & (visits["target"] >= 0)]


def _helpers(function: Array, lengths_s: Array, is_gap: Array, hold_s: float) -> Array:
    """Short functions that are called from all over, and so belong with no one neighbour."""
    found = np.zeros(len(is_gap), bool)
    for source, visits in _visits(_owners(function, is_gap[function]), lengths_s).groupby("source"):
        loyalty = max(visits[side].value_counts().max() for side in ("previous", "target"))
        is_minor = visits["seconds"].sum() < HELPER_SHARE * lengths_s.sum()
        is_short = visits["seconds"].median() < hold_s
        found[source] = is_minor and is_short and loyalty < 0.75 * len(visits)  # type: ignore[index]
    return found


def _speedups(
    recording: Recording, evidence: Evidence, model: Model, function: Array, segments: Array
) -> Array:
    """How much faster each segment would have been at the default."""
    edges_s, in_force = recording.timeline.edges_s, recording.in_force
    middle_s = (edges_s[segments] + edges_s[segments + 1]) / 2
    numbers = np.array([evidence.settings.index(setting) for setting in in_force.settings])
    setting = numbers[np.searchsorted(in_force.edges_s, middle_s, "right") - 1]
    default_s = model.curves.time_s[:, model.curves.baseline]
    speed = np.repeat(1 / default_s, len(evidence.settings))
    speed[model.cells] = np.exp(model.speed.log_rate)
    speedups: Array = speed[function * len(evidence.settings) + setting] * default_s[function]
    return speedups


def _transitions(
    owner: Array, work_s: Array, lead_s: float, scale: float, foresees: bool
) -> list[Transition]:
    """The agent asks ahead where it can tell what comes next and when; elsewhere on entry."""
    visits = _visits(owner, work_s)
    if visits.empty:
        return []
    habits = visits.groupby(["previous", "source"])
    count = habits["target"].transform("size")
    likelihood = (
        visits.groupby(["previous", "source", "target"])["target"].transform("size") / count
    )
    is_trusted = likelihood.groupby([visits["previous"], visits["source"]]).transform("max")
    change_s = habits["seconds"].diff().abs()
    doubt_s = change_s.groupby([visits["previous"], visits["source"]]).transform("median")
    ahead = foresees & (is_trusted >= 1 - MAX_MISS_RATE) & (likelihood > 0.5) & (doubt_s <= lead_s)
    slip_s = (doubt_s + POLL_S) / 2
    slips = visits.assign(
        early_s=slip_s.where(ahead, 0.0), late_s=slip_s.where(ahead, lead_s + POLL_S)
    )
    edges = slips.groupby(["source", "target"]).agg(
        times=("seconds", "size"), early_s=("early_s", "mean"), late_s=("late_s", "mean")
    )
    edges["times"] *= scale
    return [Transition(*row) for row in edges.reset_index().itertuples(index=False)]
