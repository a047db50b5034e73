"""Launches differ in the application's own options and in the ECC mode. Each kind is a variant."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dvfs.attribution.exploration import Exploration
from dvfs.attribution.recording import Recording
from dvfs.errors import DvfsError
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

    @property
    def is_comparable(self) -> bool:
        """A launch that was cut short did less work, and would win for that alone."""
        return self.has_plan and self.exploration.typical.launch.is_complete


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


def reference(variants: list[Variant]) -> Variant:
    """The first that worked. The slowdown limit counts from its default."""
    same_ecc = [each for each in variants if each.ecc == variants[0].ecc]
    return max(same_ecc, key=lambda each: (each.is_comparable, each.has_plan))


def with_common_limit(variants: list[Variant]) -> list[Variant]:
    """A variant that is faster than the reference may be slowed down by more, and the reverse."""
    goal = variants[0].run.goal if len(variants) > 1 else None
    if (
        goal is None
        or goal.max_slowdown is None
        or not (first := reference(variants)).is_comparable
    ):
        return variants
    deadline_s = first.choice.plan.default.time_s * (1 + goal.max_slowdown)

    def adjusted(variant: Variant) -> Variant:
        if variant is first or variant.ecc != first.ecc or not variant.is_comparable:
            return variant
        limit = max(round(deadline_s / variant.choice.plan.default.time_s - 1, 4), 0.0)
        return replace(variant, run=replace(variant.run, goal=replace(goal, max_slowdown=limit)))

    return list(map(adjusted, variants))


def best_variant(variants: list[Variant]) -> Variant:
    """By the repeating part, because the first launch alone pays for cold caches in its set-up."""
    first = reference(variants)
    if len(variants) == 1 or not first.is_comparable:
        return first
    goal = first.run.goal
    limit = np.inf if goal.max_slowdown is None else 1 + goal.max_slowdown + 1e-4

    def score(variant: Variant) -> float:
        best = variant.choice.plan.best
        on_time = best.time_s <= first.choice.plan.default.time_s * limit
        return float(goal.score(best.time_s, best.energy_j)) if on_time else np.inf

    return min(
        (each for each in variants if each.ecc == first.ecc and each.is_comparable), key=score
    )
