"""The Pareto front of schedules when switching is free."""

import numpy as np

from dvfs.trace.reader import Array

MAX_POINTS = 2000
MAX_WORK = 10_000_000  # points × groups × settings


def pareto(time_s: Array, energy_j: Array) -> Array:
    """Indices of the points that no other beats, the fastest first."""
    order = np.argsort(time_s)
    order = order[np.isfinite(energy_j[order])]
    lowest_j = np.minimum.accumulate(energy_j[order])
    order = order[np.diff(lowest_j, prepend=np.inf) < 0]
    return order[np.diff(time_s[order], append=np.inf) > 0]  # of equal times, the last is least


def thin(time_s: Array, limit: int) -> Array:
    """Of a front, about `limit` points, dense near the fastest where slowdown limits lie."""
    if len(time_s) <= limit:
        return np.arange(len(time_s))
    slowdown = np.log(time_s / time_s[0] - 0.99)
    bins = ((slowdown - slowdown[0]) / np.ptp(slowdown) * (limit - 1)).astype(int)
    return np.union1d(0, np.flatnonzero(np.diff(bins, append=limit)))


def free_front(totals: Array) -> Array:
    """Schedules × groups. Exact up to MAX_POINTS points, or fewer for very large problems.

    A schedule on the front is on it for any subset of the groups too, so they are added one at a
    time, and what is beaten is dropped.
    """
    points, limit = np.zeros((2, 1)), int(np.clip(MAX_WORK // totals[0].size, 100, MAX_POINTS))
    stages = []
    for options in totals.transpose(1, 0, 2):
        useful = pareto(*options)
        sums = (options[:, useful, None] + points[:, None, :]).reshape(2, -1)
        kept = pareto(*sums)
        kept = kept[thin(sums[0, kept], limit)]
        option, parent = np.divmod(kept, points.shape[1])
        stages.append((useful[option], parent))
        points = sums[:, kept]
    columns, point = [], np.arange(points.shape[1])
    for setting, parent in reversed(stages):
        columns.append(setting[point])
        point = parent[point]
    return np.column_stack(columns[::-1])


def cheapest(totals: Array, prices_w: Array) -> Array:
    """For each price of a second, the schedule of least energy + price × time."""
    return np.asarray((totals[1] + prices_w[:, None, None] * totals[0]).argmin(axis=2))
