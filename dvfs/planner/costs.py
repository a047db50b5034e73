"""What a whole run costs under a schedule, switches included."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dvfs.attribution.curves import Curves
from dvfs.attribution.order import Order, Transition
from dvfs.trace.reader import Array


@dataclass(frozen=True)
class Costs:
    """A schedule is one index into the settings for each function.

    Totals come as arrays whose first axis holds time, then energy.
    """

    curves: Curves
    calls: Array
    order: Order
    host_power_w: float

    @cached_property
    def _folding(self) -> Array:
        """Owners × functions: how many of a function's calls run at each owner's setting."""
        shares = np.eye(len(self.calls))
        for gap, after in self.order.gaps.items():
            shares[gap, gap] = 0
            shares[list(after), gap] = list(after.values())
        return shares * self.calls

    def _owned(self, time_s: Array, energy_j: Array) -> Array:
        costs = np.stack([time_s, energy_j + self.host_power_w * time_s])
        if not self.order.gaps:
            return np.asarray(costs * self.calls[:, None])
        is_hole = np.isnan(costs) & (self._folding.sum(axis=1, keepdims=True) > 0)
        return np.where(is_hole, np.nan, self._folding @ np.nan_to_num(costs))

    @cached_property
    def totals(self) -> Array:
        """Of each function and the gaps after it, at each setting. Infinite where unavailable."""
        totals = self._owned(self.curves.time_s, self.curves.energy_j)
        return np.where(np.isnan(totals).any(axis=0), np.inf, totals)

    @cached_property
    def draws(self) -> Array | None:
        """The same for each draw: 2 × draws × functions × settings."""
        curves = self.curves
        if curves.time_draws_s is None or curves.energy_draws_j is None:
            return None
        return np.nan_to_num(self._owned(curves.time_draws_s, curves.energy_draws_j))

    @cached_property
    def _mean_power_w(self) -> float:
        time_s, energy_j = self.totals[:, :, self.curves.baseline].sum(axis=1)
        return float(energy_j / time_s) if time_s else 0.0

    @cached_property
    def fixed(self) -> Array:
        """Gaps before the first function run at the default."""
        curves, unowned = self.curves, self.calls - self._folding.sum(axis=0)
        time_s = unowned @ curves.time_s[:, curves.baseline]
        energy_j = unowned @ curves.energy_j[:, curves.baseline] + self.host_power_w * time_s
        return np.array([time_s, energy_j])

    @property
    def switches_are_free(self) -> bool:
        slips = any(each.early_s or each.late_s for each in self.order.transitions)
        return not (slips or self.order.stall_s)

    def switching(self, transition: Transition, before: Array, after: Array) -> Array:
        """For settings on either side of a transition, in arrays that broadcast."""
        before, after = np.broadcast_arrays(before, after)
        stall_s = self.order.stall_s * (before != after)
        cost = np.stack([stall_s, stall_s * self._mean_power_w])
        for function, wanted, actual, seconds in (
            (transition.source, before, after, transition.early_s),
            (transition.target, after, before, transition.late_s),
        ):
            if seconds:
                totals = self.totals[:, function]
                cost += (totals[:, actual] - totals[:, wanted]) * (seconds / totals[0, actual])
        return np.asarray(cost * transition.times)

    def of(self, schedules: Array) -> Array:
        """Time and energy of each of several schedules."""
        functions = np.arange(schedules.shape[1])
        cost: Array = self.totals[:, functions, schedules].sum(axis=2) + self.fixed[:, None]
        # With one setting the application never waits for the GPU, and wins back the overlap that
        # measuring lost. Which boundary loses it is not known, so any switch forfeits it all.
        is_single = np.ptp(schedules[:, self._folding.any(axis=1)], axis=1) == 0
        cost -= self.order.overlap_s * np.outer([1, self._mean_power_w], is_single)
        if not self.switches_are_free:
            for each in self.order.transitions:
                cost += self.switching(each, schedules[:, each.source], schedules[:, each.target])
        return cost

    def spreads(self, schedules: Array) -> Array:
        """Draws of the log of time and energy relative to the baseline, less their means:
        2 × schedules × draws. NaN where the curves come without error bars."""
        if self.draws is None:
            return np.full((2, len(schedules), 1), np.nan)
        _, count, functions, settings = self.draws.shape
        schedules = np.vstack([schedules, np.full(functions, self.curves.baseline)])
        cells = (np.arange(functions) * settings + schedules).ravel()
        rows = np.arange(0, len(cells) + 1, functions)
        chosen = sparse.csr_array(
            (np.ones(len(cells)), cells, rows), shape=(len(schedules), functions * settings)
        )
        sums = np.stack([chosen @ draws.reshape(count, -1).T for draws in self.draws])
        logs = np.log(sums + self.fixed[:, None, None])
        relative = logs[:, :-1] - logs[:, -1:]
        return np.asarray(relative - relative.mean(axis=2, keepdims=True))
