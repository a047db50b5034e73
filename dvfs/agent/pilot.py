"""Follow the application through its regions, and say which setting to ask for now."""

import math
from collections import Counter
from dataclasses import dataclass, field

from dvfs.agent.feed import EVENT, Feed
from dvfs.agent.forecast import Forecast
from dvfs.agent.threads import Path, Thread
from dvfs.agent.windows import Windows
from dvfs.runtime.layout import ENTER, EXIT, KIND_MASK, PLACE_SHIFT, WAITED
from dvfs.settings import (
    DEFAULT,
    LONG_GAP_S,
    SLIVER_S,
    Schedule,
    Setting,
    SwitchTiming,
    fastest,
    long_gap_s,
)

MAX_EVENTS = 64  # of one poll; regions that come faster than this are too short to steer by
MAX_HOPS = 64
LATE_S = 0.003  # allowed for polling before a visit counts as overrun


@dataclass
class Lane:
    thread: Thread
    is_steered_here: bool  # of a thread's several GPUs, the first says where it waits
    path: Path = ()
    since_s: float = 0.0
    entered: dict[str, int] = field(default_factory=dict)  # the place where each name was last
    steered: object = None


class Pilot:
    def __init__(self, windows: Windows, feed: Feed) -> None:
        self.windows, self.feed = windows, feed
        self.lanes: dict[int, Lane] = {}
        self.forecast: Forecast[Path] = Forecast()
        self.own_s: dict[Path, float] = {}  # mean stretch of each enclosing region's own time
        self.hops_ahead = 0  # visits beyond the present one whose setting has been asked for
        self.visit_setting = DEFAULT
        self.pacing: list[Thread] = []  # of ranks that share the GPU, the first marks the steps
        self.is_drained = False  # at the last event; else the GPU may still be at earlier regions

    def adopt(self, number: int, thread: Thread, is_steered_here: bool) -> None:
        self.lanes.setdefault(number, Lane(thread, False)).is_steered_here = is_steered_here
        for path in thread.paths.values():
            self.encloses(path[:-1])
        self._choose_pacing()

    def dismiss(self, number: int) -> None:
        del self.lanes[number]
        self.forecast.lose_track()
        self._choose_pacing()

    def _choose_pacing(self) -> None:
        threads = [lane.thread for lane in self.lanes.values()]
        first = min((thread.rank for thread in threads), default=0)
        self.pacing = [thread for thread in threads if thread.rank == first]

    def encloses(self, path: Path) -> None:
        self.own_s.setdefault(path, 0.0)

    def _is_gap(self, path: Path) -> bool:
        if not path or self.own_s.get(path, SLIVER_S) < SLIVER_S:
            return True
        return path[-1] in self.windows.schedule().keep_current

    def follow(self, number: int, records: bytes) -> None:
        lane, windows, forecast = self.lanes[number], self.windows, self.forecast
        thread, entries = lane.thread, Counter[str]()
        paces = thread.rank == self.pacing[0].rank
        if len(records) > MAX_EVENTS * EVENT.size:
            if windows.on_entry or windows.anchor:
                entries = thread.entries_in(records[: -MAX_EVENTS * EVENT.size])
            records = records[-MAX_EVENTS * EVENT.size :]
            forecast.lose_track()
        for at_ns, code in EVENT.iter_unpack(records):
            kind = code & KIND_MASK
            if kind not in (ENTER, EXIT):
                continue
            at_s, place, left = at_ns / 1e9, code >> PLACE_SHIFT, lane.path
            if left and paces:
                windows.rhythm.spent_s[left[-1]] += at_s - lane.since_s
            if left and left in self.own_s:
                self.own_s[left] += 0.1 * (at_s - lane.since_s - self.own_s[left])
            path = lane.path = thread.paths[place]
            lane.since_s, self.is_drained = at_s, bool(code & WAITED)
            if kind == ENTER and path:
                name = path[-1]
                lane.entered[name] = place
                entries[name] += 1
                if paces:
                    count = entries[name] + sum(each.counts[name] for each in self.pacing)
                    windows.entered(name, count, at_s, bool(code & WAITED))
            if path != forecast.current and not self._is_gap(path):
                expected = forecast.visit(path, at_s, self.visit_setting)
                self.hops_ahead = max(self.hops_ahead - 1, 0) if expected else 0
                self.visit_setting = windows.schedule().setting_of(path)

    def target(self, now_s: float, timing: SwitchTiming, free_s: float) -> tuple[Setting, float]:
        """The setting to ask for now, and when the answer will change if nothing happens."""
        schedule = self.windows.schedule()
        busy = [lane.path for lane in self.lanes.values() if lane.path]
        if len(busy) > 1:
            self.forecast.lose_track()
            return fastest(map(schedule.setting_of, busy)), math.inf
        path = self.forecast.current or next(
            (p for p in busy if p[-1] not in schedule.keep_current), None
        )
        if path is None or self._has_left_the_loop(now_s, busy):
            return schedule.rest, math.inf
        if timing.lag_s is None:
            return schedule.setting_of(path), math.inf
        return self._look_ahead(path, now_s, timing, free_s)

    def _has_left_the_loop(self, now_s: float, busy: list[Path]) -> bool:
        """A gap far longer than any seen here is other work, which no setting was chosen for."""
        if not self.is_drained or not all(map(self._is_gap, busy)):
            return False
        habit = self.forecast.habit()
        usual_s = max(habit.typical_s.values()) if habit else 0.0
        gap_s = now_s - max((lane.since_s for lane in self.lanes.values()), default=0)
        return gap_s > LONG_GAP_S and now_s - self.forecast.since_s > long_gap_s(usual_s)

    def _look_ahead(
        self, path: Path, now_s: float, timing: SwitchTiming, free_s: float
    ) -> tuple[Setting, float]:
        """Walk the expected order as far as a request made now would take effect."""
        windows, forecast = self.windows, self.forecast
        schedule, steps_left = windows.schedule(), windows.steps_left()
        setting, previous = schedule.setting_of(path), forecast.previous
        end_s, doubt_s = forecast.since_s, 0.0
        for hop in range(MAX_HOPS):
            habit = forecast.habits.get((previous, path))
            if habit is None or not habit.is_trusted():
                break
            end_s += habit.duration_s(setting)
            doubt_s = math.hypot(doubt_s, habit.doubt_s)
            following = habit.successor
            if following[-1] == windows.anchor and len(following) >= len(path):
                steps_left -= 1
                schedule = windows.next_schedule() if steps_left == 0 else schedule
            upcoming = schedule.setting_of(following)
            lead_s = timing.lead_s(upcoming.axes_changed(setting) or 1)
            if upcoming != setting and self._is_brief(path, following, schedule, lead_s / 2):
                upcoming = setting  # a switch for it would hold up the next by longer than it lasts
            overrun = hop == 0 and now_s > end_s + 3 * doubt_s + lead_s + LATE_S
            if overrun or (doubt_s > lead_s and hop >= self.hops_ahead):
                break  # a guess would miss by more than switching on entry does
            due_s = end_s - lead_s if upcoming == setting else max(end_s - lead_s, free_s)
            # Never step back from a request: that would restart the lag.
            if due_s > now_s and hop >= self.hops_ahead:
                self.hops_ahead = hop
                return setting, due_s
            previous, path, setting, end_s = path, following, upcoming, max(end_s, now_s)
        self.hops_ahead = hop
        return setting, math.inf

    def _is_brief(self, previous: Path, path: Path, schedule: Schedule, limit_s: float) -> bool:
        """Whether the setting that `path` brings is expected to end within the limit."""
        setting = schedule.setting_of(path)
        for _ in range(MAX_HOPS):
            habit = self.forecast.habits.get((previous, path))
            if habit is None or not habit.is_trusted():
                return False
            limit_s -= habit.duration_s(setting)
            if limit_s < 0 or schedule.setting_of(habit.successor) != setting:
                return limit_s >= 0
            previous, path = path, habit.successor
        return False

    def steer(self) -> None:
        """Tell each thread where to wait for the GPU."""
        windows = self.windows
        schedule = windows.schedule()
        closing = windows.anchor if windows.steps_left() == 1 else None
        gaps = sum(map(self._is_gap, self.own_s))
        for number, lane in self.lanes.items():
            place = lane.entered.get(closing, 0) if closing else 0
            state = (schedule, len(lane.thread.paths), gaps, place)
            if lane.is_steered_here and state != lane.steered:
                lane.steered = state
                marks = self._marks(lane, schedule)
                self.feed.steer(number, schedule.waits_everywhere, marks, place)

    def _marks(self, lane: Lane, schedule: Schedule) -> dict[int, int]:
        settings = {
            place: schedule.setting_of(path)
            for place, path in lane.thread.paths.items()
            if not self._is_gap(path)
        }
        distinct = sorted(set(settings.values()), key=Setting.height)
        numbers = {setting: 1 + index % 255 for index, setting in enumerate(distinct)}
        marks = dict.fromkeys(lane.thread.paths, 0)
        if len(distinct) > 1:
            marks |= {place: numbers[setting] for place, setting in settings.items()}
        return marks
