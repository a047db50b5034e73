"""Find the application's step: the cycle in which its regions come round again."""

from collections import defaultdict
from dataclasses import dataclass

COVERED_SHARE = 0.85  # of the time, by regions that come round at least once a step
MAX_STRETCH = 4  # a region this much rarer than those may still define the step


@dataclass
class Beat:
    last_s: float
    period_s: float


class Rhythm:
    def __init__(self) -> None:
        self.first_s: dict[str, float] = {}
        self.beats: dict[str, Beat] = {}  # regions that have repeated
        self.spent_s: defaultdict[str, float] = defaultdict(float)

    def entered(self, name: str, at_s: float) -> None:
        if beat := self.beats.get(name):
            beat.period_s += 0.3 * (at_s - beat.last_s - beat.period_s)
            beat.last_s = at_s
        elif name in self.first_s:
            self.beats[name] = Beat(at_s, at_s - self.first_s.pop(name))
        else:
            self.first_s[name] = at_s

    def anchor(self, now_s: float, entering: str) -> str:
        """The region whose entries mark the steps. `entering` has repeated, and wins a tie."""
        longest_s = max(
            beat.period_s
            for beat in self.beats.values()
            if now_s - beat.last_s <= 3 * beat.period_s
        )
        # A region in an inner loop is silent for much longer than its own period.
        live = sorted(
            (beat.period_s, name)
            for name, beat in self.beats.items()
            if now_s - beat.last_s <= 3 * longest_s
        )
        uncovered_s = COVERED_SHARE * sum(self.spent_s[name] for _, name in live)
        for step_s, name in live:  # noqa: B007
            uncovered_s -= self.spent_s[name]
            if uncovered_s <= 0:
                break
        period_s, name = max(beat for beat in live if beat[0] <= MAX_STRETCH * step_s)
        return entering if 0.7 < self.beats[entering].period_s / (period_s or 1) < 1.4 else name
