"""What sweeping, tuning and verifying have in common."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from dvfs.attribution.clocks import switch_timing
from dvfs.attribution.exploration import Exploration
from dvfs.attribution.order import UNSEEN_LAG_S
from dvfs.attribution.recording import Recording
from dvfs.results.variants import Variant
from dvfs.settings import MIN_WINDOW_S, Schedule, Setting, Trial
from dvfs.trace.folder import Run
from dvfs.trace.reader import Window

BASELINES, UNDRAINED_STEPS = 2, 4


@dataclass(frozen=True)
class Progress:
    """Of one variant, read from the trace."""

    run: Run
    params: dict[str, str]
    ecc: bool | None
    recordings: list[Recording]
    windows: list[Window]  # the trials that have been measured
    pending: list[Trial]  # sent to the agent, and not yet measured

    @property
    def trials(self) -> list[Trial]:
        return [window.trial for window in self.windows] + self.pending

    @property
    def takes_launches(self) -> bool:
        """Nothing repeats in this application, so each trial needs a launch of its own."""
        return bool(self.windows) and self.windows[-1].anchor is None

    @cached_property
    def variant(self) -> Variant:
        return Variant(
            self.params, self.ecc, Exploration(self.recordings, self.run.settings), self.run
        )

    @cached_property
    def lead_s(self) -> float:
        if not self.recordings:
            return 0.0
        timing = switch_timing([recording.in_force for recording in self.recordings])
        unseen = timing.lag_s is None and not any(each.core_mhz for each in self.run.settings)
        return timing.lead_s() + (UNSEEN_LAG_S if unseen else 0.0)

    def explored_functions(self) -> list[str] | None:
        """Those that need no more trials if they go on running. None if there is no plan."""
        if not self.variant.has_plan:
            return None
        exploration = self.variant.exploration
        functions, joints = exploration.evidence.functions, exploration.typical.timeline.joints
        seen = [name for name, rare in zip(functions, exploration.rare, strict=True) if not rare]
        members = [member for name in seen for member in joints.get(name, ())]
        return [*seen, *members, *exploration.pooled_names]

    def trial(self, schedule: Schedule | Setting, purpose: str) -> Trial:
        """For exploring, which waits for the GPU at every boundary unless it is the baseline."""
        if isinstance(schedule, Setting):
            schedule = Schedule(rest=schedule)
        waits = purpose != "baseline"
        schedule = Schedule(schedule.functions, schedule.rest, waits, schedule.keep_current)
        return Trial(schedule, purpose, max(MIN_WINDOW_S, 3 * self.lead_s))

    @cached_property
    def is_asynchronous(self) -> bool:
        """A framework queues the GPU's work, so that waiting for it can cost overlap."""
        return any(
            each.launch.noted("gpus") or "jax" in each.launch.notices for each in self.recordings
        )

    def default_trial(self, earlier: list[Trial]) -> Trial:
        """A few are the application as it runs in production, without the waits. They take several
        steps, because a window begins and ends with one."""
        purposes = [each.purpose for each in earlier]
        baselines = purposes.count("baseline")
        if self.is_asynchronous and baselines < min(purposes.count("default"), BASELINES):
            return replace(self.trial(Schedule(), "baseline"), min_steps=UNDRAINED_STEPS)
        return self.trial(Schedule(), "default")


class Strategy(Protocol):
    launches_once: bool  # wherever regions repeat

    def propose(self, progress: Progress, count: int) -> list[Trial]:
        """Up to `count` more trials. None with none pending means that it is done."""

    def expected(self, progress: Progress) -> int | None:
        """How many trials there will be in all, if that is known."""

    def resting(self, progress: Progress) -> tuple[Schedule, list[str] | None]:
        """For the rest of the launch; and the known functions, if others reopen the search."""
