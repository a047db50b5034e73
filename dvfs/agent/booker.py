"""Turn the owner's trials into bookings, by the rhythm of the lead GPU, for all the job's GPUs."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from dvfs.agent.windows import Booking, Windows
from dvfs.link import Message
from dvfs.settings import MIN_WINDOW_S, Schedule, Trial

NEW_WORK_S, NEW_WORK_SHARE = 1.0, 0.1
LOOK_AHEAD_S = 0.2  # the pilot has to know the next trial before the present one ends


class Notice(NamedTuple):
    """How long before its start a booking has to be made."""

    seconds: float
    steps: int


ALONE, ON_NODE, ACROSS_NODES = Notice(0.0, 0), Notice(0.05, 2), Notice(1.0, 3)


class Booker:
    def __init__(self, publish: Callable[[Message], None]) -> None:
        self.publish = publish
        self.explores = True
        self.is_paused = False
        self.notice = ALONE
        self.lead: Windows | None = None
        self.peers: list[Windows] = []  # on this node
        self.unmeasured: list[Trial] = []
        self.has_measured = False
        self.anchor: str | None = None
        self.anchor_until_s = 0.0
        self.known: set[str] | None = None  # what the finished exploration has seen repeat
        self.finished_s = 0.0
        self.spent_before_s: dict[str, float] = {}

    def choose_lead(self, peers: list[Windows]) -> None:
        """The GPU whose regions most others share. Of equals, the present lead or the first."""

        def merit(one: Windows) -> tuple[int, bool]:
            names = one.rhythm.beats.keys()
            sharing = sum(not names.isdisjoint(other.rhythm.beats) for other in peers)
            return sharing, one is self.lead and self.has_measured

        self.peers, best = peers, max(peers, key=merit, default=None)
        if best is self.lead:
            return
        if self.lead:
            self.lead.on_entry = None
            self.publish({"cancel": True})
        self.lead, self.anchor = best, None
        if best:
            best.on_entry = self._entered

    def measured(self, number: int) -> None:
        self.has_measured = True
        self.unmeasured = [trial for trial in self.unmeasured if trial.number != number]

    def wants_trials(self) -> bool:
        """One window early, so that the owner's thinking never holds up a switch."""
        waiting = len(self.unmeasured) - bool(self.lead and self.lead.current)
        return self.explores and waiting <= 1 + self.notice.seconds // MIN_WINDOW_S

    def finish(self, resting: Schedule, known: set[str] | None, now_s: float) -> None:
        self.explores, self.known, self.unmeasured, self.finished_s = False, known, [], now_s
        self.spent_before_s = dict(self.lead.rhythm.spent_s) if self.lead else {}
        self.publish({"hold": asdict(resting)})

    def has_new_work(self, now_s: float) -> bool:
        """True once, if regions that exploration never saw have become a real part of the run."""
        if self.known is None or self.lead is None:
            return False
        spent_s, before_s = self.lead.rhythm.spent_s, self.spent_before_s
        new = self.lead.rhythm.beats.keys() - self.known
        new_s = sum(spent_s[name] - before_s.get(name, 0) for name in new)
        if new_s < max(NEW_WORK_S, NEW_WORK_SHARE * (now_s - self.finished_s)):
            return False
        self.known, self.explores = None, True
        return True

    def _entered(self, name: str, at_s: float) -> None:
        lead = self.lead
        assert lead is not None
        if self.is_paused or not self.unmeasured or name not in lead.rhythm.beats:
            return
        last = lead.bookings[-1] if lead.bookings else lead.current
        if name != self.anchor:
            if self.anchor is not None and at_s <= self.anchor_until_s:
                return
            self._choose_anchor(lead, name, at_s)
            if last and last.anchor != self.anchor and _is_overdue(lead, last.anchor, at_s):
                self.publish({"cancel": True})  # the application has moved on to other regions
                last = None
        if name == self.anchor:
            self.anchor_until_s = at_s + 3 * lead.rhythm.beats[name].period_s
            while last := self._book_after(last, lead, name, at_s):
                pass

    def _choose_anchor(self, lead: Windows, entering: str, at_s: float) -> None:
        self.anchor = lead.rhythm.anchor(at_s, entering)
        self.anchor_until_s = at_s + 3 * lead.rhythm.beats[self.anchor].period_s

    def _book_after(
        self, last: Booking | None, lead: Windows, name: str, at_s: float
    ) -> Booking | None:
        """As late as the notice allows, when the most is known about the length of a step."""
        period_s = max(lead.rhythm.beats[name].period_s, 1e-6)
        notice = max(math.ceil(self.notice.seconds / period_s), self.notice.steps)
        count = max(windows.counts.get(name, 0) for windows in (lead, *self.peers))
        if last and last.anchor != name:
            if _is_overdue(lead, last.anchor, at_s):
                self.publish({"cancel": True})
            return None
        if last and last.end > count + notice + 1 + LOOK_AHEAD_S // period_s:
            return None
        booked = {each.trial.number for each in (lead.current, *lead.bookings) if each}
        trial = next((each for each in self.unmeasured if each.number not in booked), None)
        if trial is None:
            return None
        self._choose_anchor(lead, name, at_s)
        if self.anchor != name:
            return None
        first = max(last.end if last else 0, count + notice)
        steps = max(math.ceil(trial.min_s / period_s), trial.min_steps)
        booking = Booking(trial, name, first, steps, may_shift=self.notice == ALONE)
        self.publish({"book": asdict(booking)})
        return booking


def _is_overdue(lead: Windows, name: str, now_s: float) -> bool:
    beat = lead.rhythm.beats[name]
    return now_s > beat.last_s + 3 * beat.period_s


def obey(windows: Windows, order: Message) -> None:
    """What the booker publishes, on this node or through the timetable."""
    if "book" in order:
        windows.book(Booking.from_json(order["book"]))
    elif "hold" in order:
        windows.resting = Schedule.from_json(order["hold"])
    else:
        windows.cancel()
