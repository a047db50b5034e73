"""Gather the windows of an exploration into equations for speed and for power."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from dvfs.attribution.clocks import conditions, usual_conditions
from dvfs.attribution.recording import Recording, power_equations
from dvfs.attribution.regression import Equations
from dvfs.attribution.timeline import cut
from dvfs.settings import DEFAULT, OTHER, Setting
from dvfs.trace.reader import Array

MAX_FUNCTIONS = 120
WINDOW_PARTS = 3
MIN_VISITS, DISTINCT = 8, 1.3  # before calls in one place count as of another size


@dataclass(frozen=True)
class Observed:
    """Equations, and where each was observed."""

    equations: Equations
    launch: Array
    window: Array  # numbered through all launches
    progress: Array  # from -1 to 1 through the explored part of its launch


@dataclass(frozen=True)
class Evidence:
    """The unit of time is a stretch: one segment of the timeline. A cell is a function at a
    setting, numbered `function × len(settings) + setting`."""

    functions: list[str]  # the longest first
    settings: list[Setting]
    speed: Observed  # grouped by function
    power: Observed
    achieved: pd.DataFrame  # by cell


def usable_segments(recording: Recording) -> Array:
    timeline = recording.timeline
    usable: Array = (recording.window_of_segment >= 0) & timeline.exact & (timeline.lengths_s > 0)
    if recording.launch.repeats:  # a first call may compile, allocate or fill caches
        first = timeline.first_segments
        usable[first[timeline.total()[timeline.function[first]] > 1]] = False
    return usable


def renumber(names: list[str], functions: list[str]) -> Array:
    """Each name's index in `functions`; that of OTHER, or else -1, for the rest."""
    numbers = {name: number for number, name in enumerate(functions)}
    return np.array([numbers.get(name, numbers.get(OTHER, -1)) for name in names])


def gather(recordings: list[Recording]) -> Evidence | None:
    usable = [usable_segments(recording) for recording in recordings]
    spent_s: Counter[str] = Counter()
    for recording, mask in zip(recordings, usable, strict=True):
        timeline = recording.timeline
        spent_s.update(dict(zip(timeline.names, timeline.total(timeline.lengths_s * mask))))  # noqa: B905
    functions = [name for name, seconds in spent_s.most_common() if seconds > 0]
    if not functions:
        return None
    if len(functions) > MAX_FUNCTIONS:
        functions = [name for name in functions[:MAX_FUNCTIONS] if name != OTHER] + [OTHER]
    applied = {setting for each in recordings for setting in each.in_force.settings}
    settings = sorted(applied | {DEFAULT}, key=Setting.height)

    speed, power, spent, windows = [], [], [], 0
    for number, (recording, mask) in enumerate(zip(recordings, usable, strict=True)):
        if mask.any():
            pieces = _Pieces(recording, mask, functions, settings, number, windows)
            speed.append(pieces.speed())
            power.append(pieces.power())
            spent.append(pieces.conditions())
            windows += len(recording.launch.windows)
    achieved = usual_conditions(pd.concat(spent))
    return Evidence(functions, settings, _join(speed), _join(power), achieved)


class _Pieces:
    """The usable part of one launch, cut at every change of function, setting or meter step."""

    def __init__(
        self,
        recording: Recording,
        usable: Array,
        functions: list[str],
        settings: list[Setting],
        launch: int,
        first_window: int,
    ) -> None:
        self.recording, self.usable = recording, usable
        self.launch, self.first_window = launch, first_window
        timeline, in_force, meter = recording.timeline, recording.in_force, recording.meter
        self.function = renumber(timeline.names, functions)[timeline.function]
        self.functions, self.cells = len(functions), len(functions) * len(settings)
        first, last = np.flatnonzero(usable)[[0, -1]]  # hours may lie before and after
        explored_s = timeline.edges_s[first : last + 2]
        steps_s = meter.edges_s if meter else np.empty(0)
        lengths_s, (segment, switch, part) = cut(explored_s, in_force.edges_s, steps_s)
        middle_s = explored_s[0] + np.cumsum(lengths_s) - lengths_s / 2
        segment += first
        keep = usable[segment]
        self.lengths_s, self.middle_s = lengths_s[keep], middle_s[keep]
        self.segment, self.part = segment[keep], part[keep]
        numbers = {setting: number for number, setting in enumerate(settings)}
        setting = np.array([numbers[setting] for setting in in_force.settings])[switch[keep]]
        self.cell = self.function[self.segment] * len(settings) + setting

    def _observed(self, equations: Equations, window: Array, position: Array) -> Observed:
        progress = np.zeros(len(window))
        if self.recording.launch.repeats and len(window) and np.ptp(position):
            progress = 2 * (position - position.min()) / np.ptp(position) - 1
        launch = np.full(len(window), self.launch)
        return Observed(equations, launch, self.first_window + window, progress)

    def speed(self) -> Observed:
        """For each function and window: its stretches are the sum of seconds × speed."""
        segments = np.flatnonzero(self.usable)
        window, function = self.recording.window_of_segment[segments], self.function[segments]
        # Several equations from one window show the noise apart from the shape of the curve.
        pairs = pd.Series(function).groupby([window, function])
        steps = np.array([each.steps for each in self.recording.launch.windows])[window]
        step = pairs.cumcount().to_numpy() * steps // pairs.transform("size").to_numpy()
        part = step * np.minimum(steps, WINDOW_PARTS) // steps
        key = (window * WINDOW_PARTS + part) * self.functions + function
        keys, row, counts = np.unique(key, return_inverse=True, return_counts=True)
        rows = row[np.searchsorted(segments, self.segment)]
        seconds = sparse.csr_array((self.lengths_s, (rows, self.cell)), (len(keys), self.cells))
        equations = Equations(
            seconds, np.bincount(row, self._sizes(segments)), keys % self.functions
        )
        # Work grows with the steps done, and not with the seconds that they took.
        position = np.bincount(row, segments) / counts
        return self._observed(equations, keys // self.functions // WINDOW_PARTS, position)

    def _sizes(self, segments: Array) -> Array:
        """A function can do more work in one place than in another. Counting such calls by their
        size keeps the branches that a window took from looking like an effect of its setting."""
        timeline = self.recording.timeline
        latest = np.maximum.accumulate(np.arange(len(timeline.function)) * (timeline.function > 0))
        after = timeline.function[np.append(0, latest)[segments]]
        function, lengths_s = self.function[segments], pd.Series(timeline.lengths_s[segments])
        places = lengths_s.groupby([function, after])
        sizes = places.transform("mean") / lengths_s.groupby(function).transform("mean")
        is_clear = (places.transform("size") >= MIN_VISITS) & ~sizes.between(1 / DISTINCT, DISTINCT)
        sizes = sizes.where(is_clear, 1.0)
        return np.asarray(sizes / sizes.groupby(function).transform("mean"))

    def power(self) -> Observed:
        meter, none = self.recording.meter, np.empty(0, int)
        if meter is None:
            nothing = Equations(sparse.csr_array((0, self.cells)), np.empty(0), none, True)
            return self._observed(nothing, none, none)
        equations, kept = power_equations(meter, self.part, self.cell, self.lengths_s, self.cells)
        middle_s = (meter.start_s + meter.end_s)[kept] / 2
        starts_s = [window.start_s for window in self.recording.launch.windows]
        return self._observed(equations, np.searchsorted(starts_s, middle_s) - 1, middle_s)

    def conditions(self) -> pd.DataFrame:
        return conditions(self.recording.launch, self.cell, self.middle_s, self.lengths_s)


def _join(parts: list[Observed]) -> Observed:
    equations = Equations(
        sparse.vstack([part.equations.seconds for part in parts], format="csr"),
        np.concatenate([part.equations.amounts for part in parts]),
        np.concatenate([part.equations.group for part in parts]),
        parts[0].equations.in_sequence,
    )
    columns = zip(*((part.launch, part.window, part.progress) for part in parts), strict=True)
    return Observed(equations, *map(np.concatenate, columns))
