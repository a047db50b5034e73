"""Good schedules when switches cost something, and so neighbours depend on each other."""

from collections import defaultdict
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from dvfs.attribution.order import Transition
from dvfs.goal import Goal
from dvfs.planner.costs import Costs
from dvfs.planner.front import pareto, thin
from dvfs.planner.grouping import sum_groups
from dvfs.trace.reader import Array

MAX_MOVES = 200
MAX_BEAM, BEAM_WORK = 40, 1_000_000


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

    @cached_property
    def _tree(self) -> sparse.csr_array:
        """The most frequent transitions that form no cycle."""
        rarity = sparse.dok_array((self.totals.shape[1],) * 2)
        for pair, transitions in self.between.items():
            rarity[pair] = 1 / sum(each.times for each in transitions)
        return csgraph.minimum_spanning_tree(rarity.tocsr())

    def in_beam(self) -> Array:
        """Add groups in the order of their calls, keeping a short front for each setting of the
        last. With few groups the front has hollows, which no price of time reaches."""
        _, count, settings = self.totals.shape
        width = min(BEAM_WORK // (count * settings**2), MAX_BEAM)
        if width < 2:
            return np.empty((0, count), int)
        reached = csgraph.depth_first_order(self._tree, 0, directed=False)[0].tolist()
        order = [*reached, *(each for each in range(count) if each not in reached)]
        schedules, points = np.zeros((1, count), int), np.zeros((2, 1))
        for done, one in enumerate(order):
            sums = points[:, None, :] + self.totals[:, one, :, None]  # 2 × settings × points
            for other in order[:done]:
                if (one, other) in self.between or (other, one) in self.between:
                    sums += self._pair(one, other, self.every[:, None], self.every)[
                        ..., schedules[:, other]
                    ]
            fronts = [pareto(*sums[:, setting]) for setting in self.every]
            fronts = [
                kept[thin(sums[0, setting, kept], width)] for setting, kept in enumerate(fronts)
            ]
            setting, parent = np.repeat(self.every, list(map(len, fronts))), np.concatenate(fronts)
            schedules, points = schedules[parent], sums[:, setting, parent]
            schedules[:, one] = setting
        return schedules

    def on_tree(self, prices_w: Array) -> Array:
        """For each price, the exact best if only the tree's switches counted."""
        count = self.totals.shape[1]
        price = prices_w[:, None, None]
        below = self.totals[1] + price * self.totals[0]  # prices × groups × settings
        schedules = np.full((len(prices_w), count), -1)
        rows = np.arange(len(prices_w))
        while (unvisited := np.flatnonzero(schedules[0] < 0)).size:
            order, parent = csgraph.breadth_first_order(self._tree, unvisited[0], directed=False)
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
