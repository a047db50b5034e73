"""Replay the application's events in virtual time, on the simulated GPU."""

import math
import random
import struct
import time
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from dvfs.agent.feed import EVENT, Feed, News
from dvfs.cluster.placement import Variables, placement_in
from dvfs.devices.host.base import Host
from dvfs.runtime.layout import BYTES, ENTER, FLOPS, KIND_MASK, PLACE_SHIFT, WAITED
from dvfs.settings import Setting
from dvfs.simulator.card import Card, Work
from dvfs.simulator.gpu import SimulatedGpu

FETCH_EVERY_S = 0.004  # of real time: the application runs ahead, and its rings must not fill
MIN_GAP_NS = 100  # two events of a real thread are never closer
WAKE_JITTER_S = 2e-4  # a real sleep overshoots a little


class Event(NamedTuple):
    wall_ns: int
    lane: int
    code: int
    work: Work | None


class SimulatedNode:
    """It has one GPU, and follows one rank."""

    installed, named = 1, True

    def __init__(self, card: Card, source: Feed, launch: int, began_ns: int | None = None) -> None:
        self.source = source
        self.rng = random.Random(f"{card.seed} {launch} agent")
        self.gpu = SimulatedGpu(card, random.Random(f"{card.seed} {launch} card"))
        self.feed, self.gpus, self.visible, self.host = self, [self.gpu], [0], Host()
        self.busy: set[int] = set()
        self.other_ranks: set[int] = set()  # their lanes
        self.ended_ns: int | None = None
        self.source_ended_ns: int | None = None
        self.last = Event(time.monotonic_ns() if began_ns is None else began_ns, -1, 0, None)
        self.ahead: deque[Event] = deque()
        self.declared: dict[int, dict[int, float]] = {}  # for the next entry on each lane
        self.declaring: set[tuple[int, int]] = set()  # lanes and places that declared their work
        self.is_running = False
        self.news = News()
        self.fetch_at_s = 0.0

    def now_ns(self) -> int:
        return round(self.gpu.now_s * 1e9)

    def wait(self, until_ns: int) -> bool:
        if time.monotonic() > self.fetch_at_s:
            self._fetch()
        if until_ns <= self.now_ns():
            return True
        until_s = until_ns / 1e9 + self.rng.uniform(0, WAKE_JITTER_S)
        while self.is_running or self._start_next():
            if not self.gpu.advance(until_s):
                return True
            self._arrive()
        time.sleep(FETCH_EVERY_S / 4)
        return bool(self.news.events)

    def _fetch(self) -> None:
        self.fetch_at_s = time.monotonic() + FETCH_EVERY_S
        news, events = self.source.poll(), []
        for note in news.notes:
            if "env" in note and (placement := placement_in(note["env"])):
                self.news.notes.append({"notice": "simulated-rank"})
                note["env"] = {}
                if not placement.is_lead:
                    self.other_ranks.add(note["lane"])
            if "gpus" not in note and note.get("lane") not in self.other_ranks:
                self.news.notes.append(note)
        for lane, records in news.events:
            if lane in self.other_ranks:
                continue
            for word, code in EVENT.iter_unpack(records):
                if code in (FLOPS, BYTES):
                    (amount,) = struct.unpack("<d", word.to_bytes(8, "little"))
                    self.declared.setdefault(lane, {})[code] = amount
                    continue
                amounts = self.declared.pop(lane, None)
                work = Work(amounts.get(FLOPS, 0.0), amounts.get(BYTES, 0.0)) if amounts else None
                events.append(Event(word, lane, code, work))
        self.ahead += sorted(events, key=lambda event: event.wall_ns)

    def _start_next(self) -> bool:
        """Start what lies between the last event and the next, once the next is known."""
        if not self.ahead:
            self._fetch()
        next_ns = self.ahead[0].wall_ns if self.ahead else self.source_ended_ns
        if next_ns is None:
            return False
        last, place = self.last, self.last.code >> PLACE_SHIFT
        if last.code & KIND_MASK == ENTER:
            (self.declaring.add if last.work else self.declaring.discard)((last.lane, place))
        # Declared work runs on entry. What the region does after a child is part of that work.
        counted = (last.lane, place) in self.declaring
        wall_s = max(0 if counted else next_ns - last.wall_ns, MIN_GAP_NS) / 1e9
        self.gpu.start(last.work, bool(place), wall_s)
        self.is_running = True
        return True

    def _arrive(self) -> None:
        if not self.ahead:
            self.ended_ns = self.now_ns()
            self.gpu.start(None, False, math.inf)
            return
        self.is_running, self.last = False, self.ahead.popleft()
        records = EVENT.pack(
            self.now_ns(), self.last.code | WAITED
        )  # simulated work is synchronous
        if self.last.work:
            records = (
                struct.pack("<dQdQ", self.last.work.flops, FLOPS, self.last.work.bytes, BYTES)
                + records
            )
        self.news.events.append((self.last.lane, records))

    def poll(self) -> News:
        news, self.news = self.news, News()
        return news

    def steer(self, lane: int, everywhere: bool, marks: Mapping[int, int], place: int) -> None:
        """The real application is far ahead of virtual time, so there is nothing to steer."""

    def application_ended(self) -> None:
        self.source_ended_ns = time.monotonic_ns()

    def shown_to(self, env: Variables) -> tuple[list[int], bool]:
        return self.visible, True

    def find(self, address: str) -> int | None:
        return None

    def newcomers(self, gpu: int) -> dict[int, Variables | None]:
        return {}

    def take_control(self, gpu: int, probe: Setting) -> SimulatedGpu:
        return self.gpu

    def control_is_revoked(self) -> bool:
        return False
