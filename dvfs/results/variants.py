"""Launches differ in the application's own options and in the ECC mode. Each kind is a variant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dvfs.attribution.exploration import Exploration
from dvfs.attribution.recording import Recording
from dvfs.errors import DvfsError
from dvfs.planner.plan import Outcome
from dvfs.results.choice import Choice
from dvfs.trace.folder import Run


@dataclass(frozen=True)
class Variant:
    params: dict[str, str]
    ecc: bool | None
    exploration: Exploration
    run: Run

    @cached_property
    def _attempt(self) -> Choice | DvfsError:
        try:
            return Choice.from_exploration(self.exploration, self.run)
        except DvfsError as error:
            return error

    @property
    def has_plan(self) -> bool:
        return isinstance(self._attempt, Choice)

    @property
    def choice(self) -> Choice:
        if isinstance(self._attempt, DvfsError):
            raise self._attempt
        return self._attempt

    @cached_property
    def untuned(self) -> tuple[float, float]:
        """Seconds and joules of the part of a launch in which no setting was tried."""
        typical, default = self.exploration.typical, self.choice.plan.default
        time_s = sum(self.exploration.untuned_s.values())
        power_w = default.energy_j / default.time_s
        lead_s = min(typical.launch.windows[0].start_s, time_s)
        if typical.meter and lead_s > 0:
            seen_w = typical.meter.between(np.zeros(1), np.array([lead_s]))[0] / lead_s
            power_w = seen_w + self.run.goal.host_power_w if np.isfinite(seen_w) else power_w
        return time_s, float(time_s * power_w)

    def whole_launch(self, outcome: Outcome) -> tuple[float, float]:
        return outcome.time_s + self.untuned[0], outcome.energy_j + self.untuned[1]


def split_variants(recordings: list[Recording], run: Run) -> list[Variant]:
    """In the order of their first launches."""
    groups: dict[object, list[Recording]] = {}
    for recording in recordings:
        launch = recording.launch
        groups.setdefault((*launch.record.params.items(), launch.gpu.ecc), []).append(recording)
    return [
        Variant(
            group[0].launch.record.params,
            group[0].launch.gpu.ecc,
            Exploration(group, run.settings),
            run,
        )
        for group in groups.values()
    ]


def best_variant(variants: list[Variant]) -> Variant:
    """Of those in the original ECC mode. The slowdown limit counts from the first one's default.

    A launch that was cut short did less work, and would win for that alone.
    """
    first = variants[0]
    rivals = [
        each
        for each in variants
        if each.ecc == first.ecc and each.has_plan and each.exploration.typical.launch.is_complete
    ]
    if len(rivals) < 2 or rivals[0] is not first:
        return first
    goal = first.run.goal
    limit = np.inf if goal.max_slowdown is None else 1 + goal.max_slowdown
    deadline_s = first.whole_launch(first.choice.plan.default)[0] * limit

    def score(variant: Variant) -> float:
        time_s, energy_j = variant.whole_launch(variant.choice.plan.best)
        return float(goal.score(time_s, energy_j)) if time_s <= deadline_s else np.inf

    return min(rivals, key=score)
