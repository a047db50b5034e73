"""A launch's power and clocks as step functions of time."""

from typing import NamedTuple

import numpy as np

from dvfs.attribution.recording import Recording
from dvfs.devices.base import Channel
from dvfs.settings import AXES
from dvfs.trace.reader import Array


class Steps(NamedTuple):
    """Each value holds from its time until the next. NaN is unknown."""

    at_s: Array
    value: Array

    def within(self, start_s: float, end_s: float) -> "Steps":
        """With a step at each end."""
        inside = self.at_s[(self.at_s > start_s) & (self.at_s < end_s)]
        at_s = np.concatenate([[start_s], inside, [end_s]])
        index = np.searchsorted(self.at_s, at_s, "right")
        return Steps(at_s, np.append(np.nan, self.value)[index])

    def means(self, edges_s: Array) -> Array:
        """Between edges, where the value is known for half of the time or more."""
        at_s, value = self.within(edges_s[0], edges_s[-1])
        known_s = np.diff(at_s) * np.isfinite(value[:-1])
        seen_s, area = (
            np.diff(np.interp(edges_s, at_s, np.append(0, np.cumsum(amounts))))
            for amounts in (known_s, known_s * np.nan_to_num(value[:-1]))
        )
        return np.asarray(area / np.where(seen_s >= np.diff(edges_s) / 2, seen_s, np.nan))


def power_w(recording: Recording) -> Steps | None:
    if (meter := recording.meter) is None:
        return None
    watts = meter.energy_j / np.maximum(meter.end_s - meter.start_s, 1e-9)
    # A reading stands for its whole step. Only a longer silence is a hole.
    hole = np.append(meter.start_s[1:] - meter.end_s[:-1], np.inf) > 0.9 * meter.step_s
    kept = np.column_stack([np.ones_like(hole), hole]).ravel()
    return Steps(meter.edges_s[kept], np.column_stack([watts, watts * np.nan]).ravel()[kept])


def reading(recording: Recording, channel: Channel) -> Steps | None:
    before_s, at_s, value = recording.launch.readings(channel)
    if not len(value):
        return None
    return Steps(np.maximum.accumulate(np.append(0, (before_s + at_s)[1:] / 2)), value)


def requested(recording: Recording, axis: str) -> Steps | None:
    """Unlocked counts as the top of the axis. None if the axis was never set."""
    request_s, _, settings = recording.launch.switches()
    values = [setting[AXES.index(axis)] for setting in settings]
    if not any(values):
        return None
    top = recording.launch.gpu.top(axis)
    return Steps(np.append(0, request_s), np.array([v or top for v in (None, *values)], float))
