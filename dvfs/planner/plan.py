"""Choose a schedule for a goal, and say what it will do."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dvfs.attribution.profile import Z95
from dvfs.goal import TIME_EXPONENTS, Goal
from dvfs.planner.costs import Costs
from dvfs.planner.front import MAX_POINTS, cheapest, free_front, pareto, thin
from dvfs.planner.grouping import group_functions, sum_groups
from dvfs.planner.switching import Switching
from dvfs.trace.reader import Array

AS_GOOD = 0.002  # a simpler policy is taken if it is this close
ONE_SIDED = 1.645 / Z95  # of an error bar: a limit can be broken in one direction only
MAX_EXHAUSTIVE = 20_000
PRICES = np.geomspace(0.02, 50, 31)  # of a second, in units of the mean power


class Change(NamedTuple):
    """Relative to the baseline: -0.1 is 10% less. The error is half of a 95% interval."""

    value: float
    error: float | None


@dataclass(frozen=True)
class Outcome:
    schedule: tuple[int, ...]
    time_s: float
    energy_j: float
    changes: dict[str, Change]  # time, energy, edp and ed2p


@dataclass(frozen=True)
class Plan:
    costs: Costs
    goal: Goal
    default: Outcome
    single: Outcome  # the best with one setting throughout
    single_clock: Outcome  # and with no power limit, which Slurm cannot set
    best: Outcome
    reason: str  # "per-function", "single", "short" (and so single) or "default"
    front: list[Outcome]
    group: Array  # of each function: those of one group share a setting
    price_w: float  # the energy that one second is worth at the best schedule


class _Pool:
    """Schedules with their costs and errors."""

    def __init__(self, costs: Costs, schedules: Array) -> None:
        self.schedules, self.cost = schedules, costs.of(schedules)
        self.base = costs.of(np.full((1, schedules.shape[1]), costs.curves.baseline))
        time, energy = costs.spreads(schedules)
        self.errors = {"time": Z95 * time.std(axis=1)} | {
            name: Z95 * (energy + power * time).std(axis=1)
            for name, power in TIME_EXPONENTS.items()
        }
        self.margins = 1 + ONE_SIDED * np.nan_to_num(self.errors["time"])

    def best(self, goal: Goal) -> int:
        """Of those that keep the slowdown limit with 95% confidence."""
        scores = goal.score(*self.cost)
        if goal.max_slowdown is not None:
            slowest = self.cost[0] / self.base[0] * self.margins
            scores = np.where(slowest <= (1 + goal.max_slowdown) * (1 + 1e-12), scores, np.inf)
        return int(scores.argmin())

    def outcome(self, index: int) -> Outcome:
        time, energy = (self.cost[:, index] / self.base[:, 0]).tolist()
        ratios = {"time": time} | {name: energy * time**n for name, n in TIME_EXPONENTS.items()}
        changes = {}
        for name, ratio in ratios.items():
            error = float(self.errors[name][index] * ratio)
            changes[name] = Change(ratio - 1, error if np.isfinite(error) else None)
        return Outcome(
            tuple(self.schedules[index].tolist()), *self.cost[:, index].tolist(), changes
        )  # type: ignore[call-arg]


def price_of_time(costs: Costs, goal: Goal, group: Array) -> float:
    """The price at which choosing each group's cheapest setting comes nearest to the goal."""
    totals = sum_groups(costs.totals, group)
    base_s, base_j = totals[:, :, costs.curves.baseline].sum(axis=1)
    prices_w = np.append(1e-9, np.geomspace(0.02, 50, 160)) * base_j / base_s
    time_s, energy_j = totals[:, np.arange(totals.shape[1]), cheapest(totals, prices_w)].sum(axis=2)
    limit_s = np.inf if goal.max_slowdown is None else base_s * (1 + goal.max_slowdown)
    scores = np.where(time_s <= limit_s, goal.score(time_s, energy_j), np.inf)
    best = np.flatnonzero(scores == scores.min())
    natural_w = TIME_EXPONENTS[goal.objective] * energy_j[best[0]] / time_s[best[0]]
    price_w = max(prices_w[best[0]], natural_w) if np.isfinite(scores.min()) else prices_w[-1]
    return float(price_w)


def _candidates(switching: Switching, prices_w: Array) -> Array:
    totals = switching.totals
    available = [np.flatnonzero(np.isfinite(options)) for options in totals[0]]
    if switching.between and math.prod(map(len, available)) <= MAX_EXHAUSTIVE:
        return np.array(list(itertools.product(*available)))
    found = [free_front(totals), cheapest(totals, prices_w)]
    if switching.between:
        found += [switching.on_tree(prices_w), switching.in_beam()]
    return np.vstack(found)


def _efficient(costs: Costs, schedules: Array) -> Array:
    return schedules[pareto(*costs.of(schedules))]


def make_plan(costs: Costs, goal: Goal) -> Plan:
    functions, baseline = len(costs.calls), costs.curves.baseline
    everywhere = np.flatnonzero(np.isfinite(costs.totals[0]).all(axis=0))[::-1]
    singles = _Pool(costs, np.repeat(np.append(baseline, everywhere)[:, None], functions, axis=1))
    default, single = singles.outcome(0), singles.outcome(singles.best(goal))
    rows = [
        n == baseline or not costs.curves.settings[n].power_limit_w for n in singles.schedules[:, 0]
    ]
    clocks = _Pool(costs, singles.schedules[rows])

    price_w = price_of_time(costs, goal, np.arange(functions))
    prices_w = np.append(
        PRICES * default.energy_j / default.time_s, price_w * np.geomspace(0.5, 2, 9)
    )
    groupings = [
        group_functions(costs, price_w * factor, shortest_first)
        for factor in (1, 0.5, 2)
        for shortest_first in (False, True)
    ]
    found, best_score = [singles.schedules], np.inf
    for group in np.unique(groupings, axis=0):
        switching = Switching(costs, group)
        schedules = _efficient(costs, _candidates(switching, prices_w)[:, group])
        pool = _Pool(costs, np.vstack([singles.schedules, schedules]))
        index = pool.best(goal)
        limit = np.inf if goal.max_slowdown is None else 1 + goal.max_slowdown
        deadline_s = default.time_s * limit / pool.margins[index]
        leaders = np.unique(group, return_index=True)[1]
        found += [
            schedules,
            switching.polish(pool.schedules[index, leaders], goal, deadline_s)[:, group],
        ]
        if (reached := goal.score(*pool.cost[:, index])) < best_score:
            best_score, best_group = reached, group

    pool = _Pool(costs, np.vstack(found))
    best = pool.outcome(pool.best(goal))
    efficient = pareto(*pool.cost)
    front = [pool.outcome(index) for index in efficient[thin(pool.cost[0, efficient], MAX_POINTS)]]

    def score(outcome: Outcome) -> float:
        return outcome.changes[goal.objective].value

    # Exact figures get the exact answer. Measured ones get the simplest that is as good.
    error = best.changes[goal.objective].error
    tolerance = 1e-12 if error is None else AS_GOOD
    reason = "per-function"
    if score(best) > -max(tolerance, (error or 0) / Z95):
        best, reason = default, "default"
    elif score(single) - score(best) <= tolerance:
        too_short = best_group.max() == 0 and functions - len(costs.order.gaps) > 1
        best, reason = single, "short" if too_short else "single"
    price_w = price_of_time(costs, goal, best_group)
    return Plan(
        costs,
        goal,
        default,
        single,
        clocks.outcome(clocks.best(goal)),
        best,
        reason,
        front,
        best_group,
        price_w,
    )
