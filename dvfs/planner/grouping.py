"""Group functions that are too short to switch for with their neighbours."""

from collections import Counter

import numpy as np

from dvfs.planner.costs import Costs
from dvfs.trace.reader import Array


def group_functions(costs: Costs, price_w: float, shortest_first: bool = False) -> Array:
    """A group number for each function, such that a setting always lasts long enough to land.

    `price_w` is the energy that one second is worth. Each merge is the one that loses least.
    """
    order, group = costs.order, np.arange(len(costs.calls))
    priced = costs.totals[1] + price_w * costs.totals[0]
    spent_s = costs.totals[0, :, costs.curves.baseline].copy()

    def merge(kept: int, gone: int) -> None:
        if kept != gone:
            priced[kept] += priced[gone]
            spent_s[kept] += spent_s[gone]
            group[group == gone] = kept

    def loss(pair: tuple[int, int]) -> float:
        one, other = priced[pair[0]], priced[pair[1]]
        return float((one + other).min() - one.min() - other.min())

    for tie in order.ties:
        for member in tie[1:]:
            merge(group[tie[0]], group[member])
    while order.hold_s:
        crossings: Counter[tuple[int, int]] = Counter()
        entries, exits = np.zeros((2, len(group)))
        for source, target, times, *_ in order.transitions:
            if group[source] != group[target]:
                crossings[group[source], group[target]] += times  # type: ignore[assignment]
                exits[group[source]] += times
                entries[group[target]] += times
        stays = np.maximum(entries, exits)
        stay_s = np.where(stays > 0, spent_s / np.maximum(stays, 1e-9), np.inf)
        too_short = stay_s <= (min(stay_s.min(), order.hold_s) if shortest_first else order.hold_s)
        # Merging across a rare transition would leave the stays as short as they were.
        pairs = [
            pair
            for pair, times in crossings.items()
            if any(too_short[side] and times >= 0.5 * _most(crossings, side) for side in pair)
        ]
        if not pairs:
            break
        merge(*min(pairs, key=lambda pair: (loss(pair), stay_s[list(pair)].sum())))
    for gap, after in order.gaps.items():  # a gap owns nothing, so its group is only for show
        if group[gap] == gap and np.count_nonzero(group == gap) == 1:
            others = (other for other in range(len(group)) if other not in order.gaps)
            group[gap] = group[max(after, key=after.__getitem__) if after else next(others)]
    return np.unique(group, return_inverse=True)[1]


def _most(crossings: Counter[tuple[int, int]], group: int) -> int:
    return max(times for pair, times in crossings.items() if group in pair)


def sum_groups(values: Array, group: Array) -> Array:
    """Over the functions, which are the last axis but one."""
    sums = [values[..., group == number, :].sum(axis=-2) for number in range(group.max() + 1)]
    return np.stack(sums, axis=-2)
