"""Learn which region follows which, and how long each takes."""

from collections import deque
from collections.abc import Hashable
from statistics import median_low
from typing import Generic, TypeVar

from dvfs.settings import Setting

Place = TypeVar("Place", bound=Hashable)

MAX_MISS_RATE = 0.1
MISS_MEMORY = 20  # visits
MAX_HABITS = 50_000


class Habit(Generic[Place]):
    """What happens in one place when it is reached from a certain other."""

    def __init__(self, successor: Place) -> None:
        self.successor = successor
        self.visits, self.miss_rate, self.just_missed = 0, 0.0, False
        self.recent_s: dict[Setting, deque[float]] = {}
        self.typical_s: dict[Setting, float] = {}
        self.errors_s: deque[float] = deque(maxlen=8)
        self.doubt_s = 0.0

    def is_trusted(self) -> bool:
        return self.miss_rate <= MAX_MISS_RATE

    def duration_s(self, setting: Setting) -> float:
        if setting not in self.typical_s:
            setting = min(self.typical_s, key=lambda known: _distance(known, setting))
        return self.typical_s[setting]

    def learn(self, successor: Place, setting: Setting, duration_s: float) -> None:
        self.visits += 1
        missed = successor != self.successor
        self.miss_rate += (missed - self.miss_rate) / min(self.visits, MISS_MEMORY)
        if missed and self.just_missed:
            self.successor = successor
        self.just_missed = missed
        if self.visits > 2 and setting in self.typical_s:  # the first call may include compilation
            self.errors_s.append(abs(duration_s - self.typical_s[setting]))
            self.doubt_s = sum(self.errors_s) / len(self.errors_s)
        recent_s = self.recent_s.setdefault(setting, deque(maxlen=5))
        recent_s.append(duration_s)
        self.typical_s[setting] = median_low(recent_s)


def _distance(one: Setting, other: Setting) -> float:
    return sum(abs(1 / a - 1 / b) for a, b in zip(one.height(), other.height(), strict=True))


class Forecast(Generic[Place]):
    """A visit lasts until another place is entered, so it includes the gap after it.

    Habits are keyed by the previous place too, which tells apart the calls of one function from
    several places.
    """

    def __init__(self) -> None:
        self.habits: dict[tuple[Place | None, Place | None], Habit[Place]] = {}
        self.previous: Place | None = None
        self.current: Place | None = None
        self.since_s = 0.0

    def habit(self) -> Habit[Place] | None:
        return self.habits.get((self.previous, self.current))

    def visit(self, place: Place, at_s: float, setting: Setting) -> bool:
        """`setting` is that of the visit that ends. Returns whether `place` was expected."""
        habit = self.habit()
        expected = habit is not None and habit.successor == place
        if self.current is not None and (habit or len(self.habits) < MAX_HABITS):
            habit = self.habits[self.previous, self.current] = habit or Habit(place)
            habit.learn(place, setting, at_s - self.since_s)
        self.previous, self.current, self.since_s = self.current, place, at_s
        return expected

    def lose_track(self) -> None:
        self.previous = self.current = None
