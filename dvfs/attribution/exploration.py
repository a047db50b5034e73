"""All that the launches of one variant of the application show, ready for the planner."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dvfs.agent.switcher import IGNORED_NS, ignored_lock_error
from dvfs.attribution.clocks import switch_timing
from dvfs.attribution.curves import Curves, Model, fit_curves
from dvfs.attribution.evidence import Evidence, gather, renumber
from dvfs.attribution.order import Order, observe_order
from dvfs.attribution.profile import profile_exploration
from dvfs.attribution.recording import Recording
from dvfs.attribution.shapes import positions
from dvfs.attribution.windows import measure_windows
from dvfs.errors import DvfsError
from dvfs.settings import AXES, NO_REGION, OTHER, Setting, SwitchTiming
from dvfs.trace.reader import Array

MIN_LAUNCHES = 4


class TooLittleError(DvfsError):
    """More measurements would make a plan possible."""


@dataclass(frozen=True)
class Exploration:
    recordings: list[Recording]
    wanted: list[Setting]

    @cached_property
    def evidence(self) -> Evidence:
        evidence = gather(self.recordings)
        if evidence is None:
            raise TooLittleError("Nothing was measured before the application ended.")
        return evidence

    @cached_property
    def model(self) -> Model:
        return fit_curves(self.evidence, self.wanted, self.recordings[0].launch.gpu)

    @cached_property
    def windows(self) -> pd.DataFrame:
        return measure_windows(self.recordings)

    @cached_property
    def timing(self) -> SwitchTiming:
        return switch_timing([recording.in_force for recording in self.recordings])

    @cached_property
    def typical(self) -> Recording:
        """The launch that got furthest. Its counts of calls weigh the functions."""
        explored = [each for each in self.recordings if each.launch.windows]
        return max(explored, key=lambda each: len(each.timeline.function))

    def _by_function(self, values: Array) -> Array:
        functions = self.evidence.functions
        number = renumber(self.typical.timeline.names, functions)
        return np.bincount(number[number >= 0], values[number >= 0], len(functions)).clip(1)

    @cached_property
    def stretches(self) -> Array:
        return self._by_function(self.typical.timeline.total())

    @cached_property
    def calls(self) -> Array:
        return self._by_function(self.typical.timeline.calls).astype(int)

    @cached_property
    def profile(self) -> pd.DataFrame:
        return profile_exploration(self.evidence, self.model, self.calls, self.stretches)

    @cached_property
    def untuned_s(self) -> dict[str, float]:
        """Time in which no setting was tried: set-up, exit, and functions that ran only then."""
        timeline, functions = self.typical.timeline, self.evidence.functions
        spent_s = timeline.total(timeline.lengths_s)
        number = renumber(timeline.names, functions)
        outside = np.flatnonzero(number < 0)
        found = {timeline.names[index]: float(spent_s[index]) for index in outside}
        if self.typical.launch.repeats:  # and what gaps and first calls took beyond their usual
            curves, function = self.model.curves, number[timeline.function]
            early = (timeline.function == 0) & (self.typical.window_of_segment < 0)
            early[timeline.first_segments] = True
            early &= function >= 0
            extra_s = timeline.lengths_s[early] - curves.time_s[function[early], curves.baseline]
            found[NO_REGION] = found.get(NO_REGION, 0.0) + float(max(extra_s.sum(), 0))
        return found

    @cached_property
    def rare(self) -> Array:
        """Functions that ran too seldom for their curves to be known."""
        speed, count = self.evidence.speed, len(self.evidence.settings)
        main_cells = np.unique(speed.equations.seconds.argmax(axis=1))
        return np.bincount(main_cells // count, minlength=len(self.evidence.functions)) < 2

    @cached_property
    def curves(self) -> Curves:
        """What the planner may rely on. Raises if that is nothing."""
        self._check()
        curves, rare = self.model.curves, self.rare
        assert curves.time_draws_s is not None and curves.energy_draws_j is not None
        # Expect the worst of them: as much slower as the clock is lower, and no energy saved.
        gpu = self.recordings[0].launch.gpu
        x = positions(curves.settings, [gpu.top(axis) for axis in AXES])
        slower = np.exp((x - x[curves.baseline]).max(axis=1).clip(0))

        def worst(values: Array) -> Array:
            return np.where(rare[:, None], values[..., [curves.baseline]] * slower, values)

        peers, names = self.typical.peers, curves.functions
        scale = np.array([[peers.scale.get(name, 1.0) if peers else 1.0] for name in names])
        waiting_w = np.array([[peers.waiting_w.get(n, 0.0) if peers else 0.0] for n in names])
        return replace(
            curves,
            time_s=worst(curves.time_s),
            energy_j=worst(scale * curves.energy_j + waiting_w * curves.time_s),
            time_draws_s=worst(curves.time_draws_s),
            energy_draws_j=worst(scale * curves.energy_draws_j + waiting_w * curves.time_draws_s),
        )

    def _check(self) -> None:
        evidence = self.evidence
        locks = np.array([setting.core_mhz or np.nan for setting in evidence.settings])
        achieved = evidence.achieved["achieved_core_mhz"].astype(float)
        lock = pd.Series(locks[achieved.index % len(locks)], achieved.index)
        lowest_mhz = achieved[lock.notna()].min()
        below = lock < 0.97 * lowest_mhz
        locked_s = evidence.speed.equations.seconds.sum(axis=0)[lock.index[below]].sum()
        if locked_s > IGNORED_NS / 2e9 and self.timing.lag_s is None:  # and none was seen to act
            raise ignored_lock_error(lock[below].min(), lowest_mhz)
        if self.rare.all():
            raise TooLittleError(
                "Fewer than two settings were measured before the application ended."
            )
        launches = [each.launch for each in self.recordings if each.launch.windows]
        if not any(each.repeats for each in launches) and len(launches) < MIN_LAUNCHES:
            raise TooLittleError(
                f"Nothing repeats, and fewer than {MIN_LAUNCHES} launches cannot tell the effect "
                "of a setting from chance."
            )
        if self.model.power is None and any(each.meter for each in self.recordings):
            raise TooLittleError(
                "The trials were too short for the energy counter. Run for longer."
            )
        if self.model.power is None:
            raise TooLittleError(
                "The GPU's energy is unknown: neither its energy counter nor its power reading "
                "moved while it was measured. `dvfs doctor` shows what its sensors do."
            )

    @cached_property
    def order(self) -> Order:
        order = observe_order(self.typical, self.evidence, self.model, self.timing)
        if len(self.typical.launch.ranks) > 1:  # they are not in the same function at once
            order = replace(order, ties=[tuple(range(len(self.evidence.functions)))])
        default_s = self.curves.time_s[:, self.curves.baseline]
        return replace(order, overlap_s=self.drain_share * float(self.stretches @ default_s))

    @cached_property
    def drain_share(self) -> float:
        """Of the time at the default, what waiting for the GPU at every boundary adds."""
        windows = self.windows.dropna(subset="time_s")
        drained = windows[(windows["purpose"] == "default") & windows["drained"]]
        plain = windows[windows["purpose"] == "baseline"]
        if drained.empty or plain.empty:
            return 0.0
        # Against the drained windows on either side, so that drift cancels.
        beside_s = np.interp(plain.index, drained.index, drained["time_s"])
        # A window's first step may have lost all of its overlap.
        shares = (1 - plain["time_s"] / beside_s) * plain["steps"] / (plain["steps"] - 1).clip(1)
        return float(np.clip(shares.mean(), 0, 0.9))

    @property
    def pooled_names(self) -> list[str]:
        """Those that count as OTHER."""
        functions = set(self.evidence.functions)
        names = self.typical.timeline.names if OTHER in functions else []
        return [name for name in names if name not in functions and name != NO_REGION]
