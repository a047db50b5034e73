"""Good schedules when switches cost something, and so neighbours depend on each other."""

from collections import defaultdict

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dvfs.attribution.order import Transition
from dvfs.goal import Goal
from dvfs.planner.costs import Costs
from dvfs.planner.grouping import sum_groups
from dvfs.trace.reader import Array

MAX_MOVES = 200


class Switching:
    """Here a schedule has one setting for each group."""

    def __init__(self, costs: Costs, group: Array) -> None:
        self.costs, self.group = costs, group
        self.totals = sum_groups(costs.totals, group)
        self.every = np.arange(self.totals.shape[2])
        self.between: defaultdict[tuple[int, int], list[Transition]] = defaultdict(list)
        for each in [] if costs.switches_are_free else costs.order.transitions:
            if group[each.source] != group[each.target]:
                self.between[group[each.source], group[each.target]].append(each)

    def _pair(self, one: int, other: int, its: Array, others: Array) -> Array:
        """The cost of the switches in both directions between two groups."""
        forth = (self.costs.switching(t, its, others) for t in self.between.get((one, other), ()))
        back = (self.costs.switching(t, others, its) for t in self.between.get((other, one), ()))
        return np.asarray(np.sum([*forth, *back], axis=0))

    def on_tree(self, prices_w: Array) -> Array:
        """For each price, the exact best over the tree of the most frequent transitions."""
        count = self.totals.shape[1]
        rarity = sparse.dok_array((count, count))
        for pair, transitions in self.between.items():
            rarity[pair] = 1 / sum(each.times for each in transitions)
        tree = csgraph.minimum_spanning_tree(rarity.tocsr())
        price = prices_w[:, None, None]
        below = self.totals[1] + price * self.totals[0]  # prices × groups × settings
        schedules = np.full((len(prices_w), count), -1)
        rows = np.arange(len(prices_w))
        while (unvisited := np.flatnonzero(schedules[0] < 0)).size:
            order, parent = csgraph.breadth_first_order(tree, unvisited[0], directed=False)
            best = {}
            for child in order[:0:-1]:
                time_s, energy_j = self._pair(parent[child], child, self.every[:, None], self.every)
                options = energy_j + price * time_s + below[:, child, None, :]
                best[child] = options.argmin(axis=2)
                below[:, parent[child]] += np.take_along_axis(options, best[child][..., None], 2)[
                    ..., 0
                ]
            schedules[:, order[0]] = below[:, order[0]].argmin(axis=1)
            for child in order[1:]:
                schedules[:, child] = best[child][rows, schedules[:, parent[child]]]
        return schedules

    def polish(self, schedule: Array, goal: Goal, deadline_s: float) -> Array:
        """Move one group at a time while that helps. Returns each schedule on the way."""
        path, groups = [schedule], np.arange(len(schedule))
        neighbours = [
            *self.between,
            *((b, a) for a, b in self.between if (b, a) not in self.between),
        ]
        now = self.costs.of(schedule[self.group][None])[:, 0]
        local, stale = self.totals.copy(), set(groups.tolist())
        for _ in range(MAX_MOVES):
            local[:, list(stale)] = self.totals[:, list(stale)]
            for one, other in neighbours:
                if one in stale:
                    local[:, one] += self._pair(one, other, self.every, schedule[other])
            moved = now[:, None, None] + local - local[:, groups, schedule][..., None]
            scores = np.where(moved[0] <= deadline_s, goal.score(*moved), np.inf)
            one, setting = divmod(int(scores.argmin()), scores.shape[1])
            if not scores[one, setting] < goal.score(*now) * (1 - 1e-9):
                break
            schedule, now = np.where(groups == one, setting, schedule), moved[:, one, setting]
            stale = {other for each, other in neighbours if each == one}
            path.append(schedule)
        return np.array(path)
