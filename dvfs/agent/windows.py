"""Hold each trial for a window of whole steps."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import asdict

from dvfs.agent.rhythm import Rhythm
from dvfs.link import Message
from dvfs.settings import Schedule, Trial

NEW_WORK_S, NEW_WORK_SHARE = 1.0, 0.1


class Windows:
    def __init__(self, resting: Schedule, explores: bool, closed: Callable[[Message], None]):
        self.resting = resting  # in force between windows, and once exploration is over
        self.explores, self.closed = explores, closed
        self.rhythm = Rhythm()
        self.queue: deque[Trial] = deque()
        self.trial: Trial | None = None
        self.anchor: str | None = None
        self.start_s = self.overdue_s = 0.0
        self.steps = self.steps_wanted = 0
        self.known: set[str] | None = None  # what the finished exploration has seen repeat
        self.spent_before_s: dict[str, float] = {}

    def schedule(self) -> Schedule:
        return self.trial.schedule if self.trial else self.resting

    def next_schedule(self) -> Schedule:
        return self.queue[0].schedule if self.queue else self.resting

    def steps_left(self) -> int:
        return max(self.steps_wanted - self.steps, 1)

    def finish(self, resting: Schedule, known: set[str] | None, now_s: float) -> None:
        self.resting, self.known, self.explores = resting, known, False
        self.queue.clear()
        self.trial = self.anchor = None
        self.start_s, self.spent_before_s = now_s, dict(self.rhythm.spent_s)

    def has_new_work(self, now_s: float) -> bool:
        """True once, if regions that exploration never saw have become a real part of the run."""
        if self.known is None:
            return False
        spent_s, before_s = self.rhythm.spent_s, self.spent_before_s
        new = self.rhythm.beats.keys() - self.known
        new_s = sum(spent_s[name] - before_s.get(name, 0) for name in new)
        if new_s < max(NEW_WORK_S, NEW_WORK_SHARE * (now_s - self.start_s)):
            return False
        self.known = None
        return True

    def entered(self, name: str, at_s: float, waited: bool) -> None:
        self.rhythm.entered(name, at_s)
        if not self.explores or name not in self.rhythm.beats:
            return
        if name == self.anchor:
            self.steps += 1
            self.overdue_s = at_s + 3 * self.rhythm.beats[name].period_s
            if self.steps >= self.steps_wanted and waited:
                self._turn(name, at_s)
        elif self.anchor is None or at_s > self.overdue_s:
            self.anchor = self.rhythm.anchor(at_s, name)
            self.overdue_s = at_s + 3 * self.rhythm.beats[self.anchor].period_s
            if self.anchor == name and waited:
                self._turn(name, at_s)

    def _turn(self, name: str, at_s: float) -> None:
        if self.trial:
            span = {"start_ns": round(self.start_s * 1e9), "end_ns": round(at_s * 1e9)}
            self.closed(
                {"trial": asdict(self.trial), "anchor": self.anchor, "steps": self.steps} | span
            )
        self.anchor = self.rhythm.anchor(at_s, name)
        period_s = max(self.rhythm.beats[self.anchor].period_s, 1e-6)
        self.trial = self.queue.popleft() if self.queue else None
        self.start_s, self.overdue_s, self.steps = at_s, at_s + 3 * period_s, 0
        trial = self.trial
        self.steps_wanted = max(math.ceil(trial.min_s / period_s), trial.min_steps) if trial else 1
