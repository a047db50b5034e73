"""Hold each trial on one GPU for a window of whole steps."""

from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from dvfs.agent.rhythm import Rhythm
from dvfs.link import Message
from dvfs.settings import Schedule, Trial


@dataclass(frozen=True)
class Booking:
    """Keyed by the count of calls and not by time, so that it means the same in every rank."""

    trial: Trial
    anchor: str  # the region whose entries mark the steps
    first: int  # the entry with which the window opens
    steps: int
    may_shift: bool = False  # no other GPU has to keep in step, so a late start is a late end

    @property
    def end(self) -> int:
        return self.first + self.steps

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        parsed: dict[str, Any] = {**fields, "trial": Trial.from_json(fields["trial"])}
        return cls(**parsed)


class Windows:
    def __init__(self, resting: Schedule, closed: Callable[[Message], None]) -> None:
        self.resting = resting  # in force between windows, and once exploration is over
        self.closed = closed
        self.rhythm = Rhythm()
        self.counts: dict[str, int] = {}  # of each region's entries
        self.bookings: deque[Booking] = deque()
        self.current: Booking | None = None
        self.start_s = 0.0
        self.on_entry: Callable[[str, float], None] | None = None  # the lead books from here

    @property
    def anchor(self) -> str | None:
        booking = self.current or next(iter(self.bookings), None)
        return booking.anchor if booking else None

    def schedule(self) -> Schedule:
        return self.current.trial.schedule if self.current else self.resting

    def next_schedule(self) -> Schedule:
        if self.bookings and not (self.current and self.bookings[0].first > self.current.end):
            return self.bookings[0].trial.schedule
        return self.resting

    def steps_left(self) -> int:
        if self.current:
            return max(self.current.end - self.counts[self.current.anchor], 1)
        if self.bookings:
            return max(self.bookings[0].first - self.counts.get(self.bookings[0].anchor, 0), 1)
        return 1

    def book(self, booking: Booking) -> None:
        if self.bookings and self.bookings[-1].anchor != booking.anchor:
            self.bookings.clear()  # this GPU never came to those
        self.bookings.append(booking)

    def cancel(self) -> None:
        self.current = None
        self.bookings.clear()

    def entered(self, name: str, count: int, at_s: float, waited: bool) -> None:
        self.rhythm.entered(name, at_s)
        self.counts[name] = count
        current = self.current
        if waited and current and name == current.anchor and count >= current.end:
            span = {"start_ns": round(self.start_s * 1e9), "end_ns": round(at_s * 1e9)}
            steps = {"anchor": name, "first": current.first, "steps": count - current.first}
            self.current = None
            self.closed({"trial": asdict(current.trial)} | steps | span)
        if self.on_entry:
            self.on_entry(name, at_s)
        while waited and not self.current and self.anchor == name:
            if count < self.bookings[0].first:
                break
            booking = self.bookings.popleft()
            shifts = booking.may_shift and self.on_entry  # a GPU that came later must catch up
            steps_left = booking.steps if shifts else booking.end - count
            if steps_left > 0:
                self.current, self.start_s = replace(booking, first=count, steps=steps_left), at_s
