"""Turn sensor readings into intervals of known energy."""

from dataclasses import dataclass

import numpy as np

from dvfs.devices.base import Channel
from dvfs.trace.reader import Array, Launch, Readings

MIN_CHANGES = 3
GRID_BLOCK = 128  # steps that share one fitted line, since the GPU's clock drifts against ours
MAX_SKIPPED = 4  # a counter that stands still for more steps than this was frozen
MAX_POWER_W = 5000
MIN_COVERAGE = 0.5
READING_SHARES = (0.25, 0.5, 1.0)  # of a step, that a power reading may cover
QUICK_POLL_S = 0.01
FAST_AGE_S = 0.0005  # of a value that is refreshed every millisecond, when it is read


@dataclass(frozen=True)
class Meter:
    source: str  # "counter" or "power readings"
    step_s: float
    start_s: Array
    end_s: Array
    energy_j: Array
    coverage: float  # the share of the launch in which the sensor worked

    @property
    def edges_s(self) -> Array:
        """Intervals are the even parts of this partition, and the holes between them the odd."""
        return np.column_stack([self.start_s, self.end_s]).ravel()

    @property
    def mean_w(self) -> float:
        return float(self.energy_j.sum() / (self.end_s - self.start_s).sum())

    def between(self, start_s: Array, end_s: Array) -> Array:
        """Joules in spans of several steps; NaN where too little of a span was seen."""

        def part(amounts: Array) -> Array:
            after = np.cumsum(amounts)
            sums = np.column_stack([after - amounts, after]).ravel()
            at: Array = np.interp(np.stack([start_s, end_s]), self.edges_s, sums)
            return np.asarray(at[1] - at[0])

        lengths_s = self.end_s - self.start_s
        seen = part(lengths_s) / (end_s - start_s)
        enough = seen > MIN_COVERAGE * min(float(np.median(lengths_s)) / self.step_s, 1)
        return np.asarray(part(self.energy_j) / np.where(enough, seen, np.nan))


def meters(launch: Launch, duration_s: float) -> list[Meter]:
    """The counter if it works. Otherwise power readings, once for each span that they may cover,
    for the fit to choose from. Otherwise nothing: the energy is unknown."""
    counter = _from_counter(launch.readings(Channel.ENERGY_J), duration_s)
    if counter and counter.coverage >= MIN_COVERAGE:
        return [counter]
    return meters_from_power(launch.readings(Channel.POWER_W), duration_s) or [
        *filter(None, [counter])
    ]


def _from_counter(readings: Readings, duration_s: float) -> Meter | None:
    if (grid := _fit_grid(readings)) is None:
        return None
    step_s, at_s, _, values_j = grid
    lengths_s, energy_j = np.diff(at_s), np.diff(values_j)
    # A counter is frozen only where it was seen to stand. Where we did not look, it went on.
    stood_s = readings.before_s[1:] - readings.at_s[:-1]
    frozen_s = (readings.before_s[1:] - stood_s / 2)[stood_s > MAX_SKIPPED * step_s]
    reset_s = readings.at_s[1:][np.diff(readings.value) < 0] - step_s / 2
    is_whole = np.diff(np.searchsorted(np.union1d(frozen_s, reset_s), at_s)) == 0
    good = (energy_j > 0) & (energy_j < MAX_POWER_W * lengths_s) & is_whole
    if not good.any():
        return None
    coverage = min((lengths_s[good].sum() + 2 * step_s) / duration_s, 1.0)
    return Meter("counter", step_s, at_s[:-1][good], at_s[1:][good], energy_j[good], coverage)


def meters_from_power(readings: Readings, duration_s: float) -> list[Meter]:
    if (grid := _fit_grid(readings)) is None:
        return []
    step_s, at_s, steps, values_w = grid
    if (unchanged := int(at_s[0] / step_s)) > 0:  # the first reading held from the start
        steps, at_s = np.append(-unchanged, steps), np.append(at_s[0] - unchanged * step_s, at_s)
        values_w = np.append(readings.value[0], values_w)
    every = np.arange(steps[0], steps[-1] + 1)  # a reading that repeats leaves no record
    all_s = np.interp(every, steps, at_s)
    power_w = values_w[np.searchsorted(steps, every, "right") - 1][1:]
    good = (power_w > 0) & (power_w < MAX_POWER_W)
    if not good.any():
        return []
    end_s, lengths_s, power_w = all_s[1:][good], np.diff(all_s)[good], power_w[good]
    coverage = min((lengths_s.sum() + 2 * step_s) / duration_s, 1.0)
    spans_s = np.minimum(lengths_s, 2 * step_s)  # a stall in our polling makes no reading longer
    starts_s = (np.maximum(end_s - share * spans_s, all_s[:-1][good]) for share in READING_SHARES)
    return [
        Meter("power readings", step_s, start_s, end_s, power_w * (end_s - start_s), coverage)
        for start_s in starts_s
    ]


def _fit_grid(readings: Readings) -> tuple[float, Array, Array, Array] | None:
    """A sensor steps on a regular grid, which pins each step far better than our polling does.

    Returns the period, and the time, number and value of each step that was seen.
    """
    before_s, after_s, values = (column[1:] for column in readings)
    if len(values) < MIN_CHANGES:
        return None
    middle_s, width_s = (before_s + after_s) / 2, np.maximum(after_s - before_s, 1e-6)
    # A sensor that is faster than our polling, as AMD's are, has no grid that we could see. It
    # changes at every read, or at many if it gives whole watts, and a value is of its read's time.
    unchanged_s, poll_s = np.maximum(before_s[1:] - after_s[:-1], 0), float(np.median(width_s))
    if np.mean(unchanged_s == 0) > (0.25 if poll_s < QUICK_POLL_S else 0.95):
        reads = np.cumsum(np.append(0, 1 + np.round(unchanged_s / poll_s)))
        return poll_s, after_s - FAST_AGE_S, reads, values
    gaps_s = np.diff(middle_s)
    step_s = float(np.median(gaps_s[gaps_s < 1.5 * np.quantile(gaps_s, 0.25)]))
    # After a stall in our polling it is not clear which step a value belongs to.
    sharp = width_s <= max(step_s / 2, 2 * float(np.quantile(width_s, 0.25)))
    before_s, after_s, middle_s, width_s, values = (
        column[sharp] for column in (before_s, after_s, middle_s, width_s, values)
    )
    if len(values) < MIN_CHANGES:
        return None
    gaps_s = np.diff(middle_s)
    for _ in range(2):
        skipped = np.maximum(np.round(gaps_s / step_s), 1)
        near = skipped <= max(MAX_SKIPPED, skipped.min())
        step_s = float(gaps_s[near].sum() / skipped[near].sum())
    steps = np.concatenate([[0], np.cumsum(skipped)])
    at_s = middle_s.copy()
    for block in np.array_split(np.arange(len(steps)), len(steps) // GRID_BLOCK + 1):
        number = steps[block] - steps[block[0]]
        line = np.polyfit(number, middle_s[block], 1, w=1 / width_s[block])
        fitted_s = np.polyval(line, number)
        # A sensor that keeps no regular beat is taken as it was seen.
        if np.median(abs(fitted_s - middle_s[block]) / width_s[block]) < 0.5:
            at_s[block] = fitted_s.clip(before_s[block], after_s[block])
    return step_s, np.maximum.accumulate(at_s), steps, values
