"""A plan in the user's terms: names, settings and policies."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from dvfs.attribution.exploration import Exploration
from dvfs.attribution.order import Order, Transition
from dvfs.planner.costs import Costs
from dvfs.planner.plan import Outcome, Plan, make_plan
from dvfs.policy import Policy
from dvfs.settings import DEFAULT, NO_REGION, OTHER, Schedule, Setting
from dvfs.tables.curves import table_curves
from dvfs.trace.folder import Run

GAP_AT_STAKE = 0.002  # of the time


def figures(outcome: Outcome) -> dict[str, Any]:
    """Fractions of the baseline. Each error is half of a 95% interval, or None if unknown."""
    found: dict[str, Any] = {}
    for name, (value, error) in outcome.changes.items():
        key, sign = ("slowdown", 1) if name == "time" else (f"{name}_saving", -1)
        found |= {key: round(sign * value, 5) + 0.0, f"{key}_error": error and round(error, 5)}
    return found


@dataclass(frozen=True)
class Choice:
    plan: Plan
    exploration: Exploration | None  # None for a table

    @classmethod
    def from_exploration(cls, exploration: Exploration, run: Run) -> Self:
        curves, order = exploration.curves, exploration.order
        if run.switch_s is not None:
            order = replace(order, stall_s=run.switch_s)
        costs = Costs(curves, exploration.stretches, order, run.goal.host_power_w)
        return cls(make_plan(costs, run.goal), exploration)

    @classmethod
    def from_table(cls, table: pd.DataFrame, run: Run) -> Self:
        """Functions take turns in the table's order."""
        curves, calls = table_curves(table, run.raw)
        ring = [index for index, name in enumerate(curves.functions) if name != NO_REGION]
        pairs = zip(ring, ring[1:] + ring[:1], strict=True)
        transitions = [Transition(a, b, min(calls[a], calls[b])) for a, b in pairs if a != b]
        order = Order(transitions, stall_s=run.switch_s or 0.0)
        if ring and NO_REGION in curves.functions:
            # A gap keeps the last setting, and a table does not say whose that is. So it either
            # hardly responds to settings, or only one setting throughout can be vouched for.
            gap, spent_s = curves.functions.index(NO_REGION), curves.time_s * calls[:, None]
            at_stake_s = np.nanmax(spent_s[gap]) - spent_s[gap, curves.baseline]
            if at_stake_s > GAP_AT_STAKE * spent_s[:, curves.baseline].sum():
                order = replace(order, ties=[(gap, *ring)])
            else:
                order = replace(order, gaps={gap: {}})
        return cls(make_plan(Costs(curves, calls, order, run.goal.host_power_w), run.goal), None)

    def setting(self, outcome: Outcome) -> Setting:
        """Of an outcome with one setting throughout."""
        return self.plan.costs.curves.settings[outcome.schedule[0]]

    @cached_property
    def _source(self) -> dict[str, int | None]:
        """For each entry of a policy, the function of the plan that decides it."""
        functions = self.plan.costs.curves.functions
        source: dict[str, int | None] = {name: index for index, name in enumerate(functions)}
        if self.exploration:
            timeline = self.exploration.typical.timeline
            source = dict.fromkeys(timeline.names) | source  # in the order of their first calls
            source |= dict.fromkeys(self.exploration.pooled_names, source.get(OTHER))
            for recording in self.exploration.recordings:
                for joint, members in recording.timeline.joints.items():
                    index = source.pop(joint, None)
                    source |= {name: index for name in members if source.get(name) is None}
            source.pop(OTHER, None)
        if len(source) > 1:
            source.pop(NO_REGION, None)
        return source

    def schedule(self, indices: tuple[int, ...]) -> Schedule:
        costs = self.plan.costs
        functions = {
            name: DEFAULT if index is None else costs.curves.settings[indices[index]]
            for name, index in self._source.items()
        }
        kept = tuple(name for name in functions if self._source[name] in costs.order.gaps)
        return Schedule(functions, functions.get(NO_REGION, DEFAULT), keep_current=kept)

    def policy(self, outcome: Outcome) -> Policy:
        plan, exploration, schedule = self.plan, self.exploration, self.schedule(outcome.schedule)
        curves = plan.costs.curves
        per_call = (
            exploration.stretches / exploration.calls
            if exploration
            else [1.0] * len(curves.functions)
        )
        call_s = {
            name: float(f"{curves.time_s[index, outcome.schedule[index]] * per_call[index]:.4g}")
            for index, name in enumerate(curves.functions)
            if name in schedule.functions
        }
        policy = Policy(
            schedule.functions,
            schedule.keep_current,
            call_s=call_s,
            objective=plan.goal.objective,
            max_slowdown=plan.goal.max_slowdown if outcome is plan.best else None,
            host_power_w=plan.goal.host_power_w,
            best_single=self.setting(plan.single),
            predicted=figures(outcome),
        )
        if exploration is None:
            return policy
        launch, peers = exploration.typical.launch, exploration.typical.peers
        return replace(
            policy,
            device=launch.gpu.name,
            ecc=launch.gpu.ecc,
            ranks=peers.ranks if peers else len(launch.ranks),
            params=launch.record.params,
            switch=exploration.timing,
        )
