"""Carry trials from the owner, or from the lead's node, to every GPU of this node."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from dvfs.agent.booker import ACROSS_NODES, ALONE, ON_NODE, Booker, obey
from dvfs.agent.job import Job
from dvfs.agent.roster import Roster
from dvfs.agent.station import Station
from dvfs.agent.timetable import Timetable
from dvfs.link import Message
from dvfs.settings import Schedule, Trial


class Trials:
    def __init__(self, job: Job, roster: Roster, tell_owner: Callable[..., None]) -> None:
        self.job, self.roster, self.tell_owner = job, roster, tell_owner
        self.booker: Booker | None = None  # on the lead's node alone
        is_shared = job.explores and job.door and job.trace
        self.timetable = Timetable(Path(str(job.trace))) if is_shared else None
        self.is_awaiting = False  # the owner's answer
        self.is_idle = False  # the owner had nothing to add, and will not until a window ends
        for station in roster.stations:
            station.on_window = self._window_closed

    def lead(self) -> None:
        self.booker = Booker(self._publish) if self.job.explores else None

    def choose_lead(self) -> None:
        booker, roster = self.booker, self.roster
        if booker is None:
            return
        active = [station for station in roster.in_use if station.pilot.lanes]
        booker.choose_lead([station.windows for station in active])
        is_alone = len(active) <= 1 and not (roster.has_ranks and len(roster.stations) > 1)
        has_other_nodes = self.job.door and len(roster.joined) != self.job.ranks
        booker.notice = ACROSS_NODES if has_other_nodes else ALONE if is_alone else ON_NODE

    def hold_back(self, is_paused: bool) -> None:
        """A trial would be wasted on a GPU that cannot be set yet."""
        if self.booker:
            self.booker.is_paused = is_paused

    def keep_up(self, now_s: float) -> None:
        if self.booker:
            self.choose_lead()
            self.is_idle &= not self.booker.has_new_work(now_s)
        elif self.timetable:
            for order in self.timetable.read():
                self._obey(order)

    def wants_more(self) -> bool:
        is_waiting = self.is_awaiting or self.is_idle
        return not is_waiting and self.booker is not None and self.booker.wants_trials()

    def ask(self, node_folder: str | None) -> None:
        self.is_awaiting = self.is_idle = True
        self.tell_owner(need=node_folder)

    def hear(self, answer: Message, now_s: float) -> None:
        self.is_awaiting = False
        if self.booker and "hold" in answer:
            known = None if answer["known"] is None else set(answer["known"])
            self.booker.finish(Schedule.from_json(answer["hold"]), known, now_s)
        elif self.booker and answer["trials"]:
            self.booker.unmeasured += map(Trial.from_json, answer["trials"])
            self.is_idle = False

    def end(self) -> None:
        """Back to the default for good; on every node, if this is the lead's."""
        tell = self._publish if self.booker else self._obey
        if self.booker:
            self.booker.choose_lead([])
        tell({"cancel": True})
        tell({"hold": asdict(Schedule())})
        self.booker = self.timetable = None

    def _obey(self, order: Message) -> None:
        for station in self.roster.stations:
            obey(station.windows, order)

    def _publish(self, order: Message) -> None:
        self._obey(order)
        if self.timetable:
            self.timetable.write(order)

    def _window_closed(self, station: Station, window: Message) -> None:
        leads = self.booker is not None and self.booker.lead is station.windows
        station.trace.note(window=window, leads=leads)
        if self.booker and leads:
            self.booker.measured(window["trial"]["number"])
            self.is_idle = False
            self.tell_owner(window=True)
