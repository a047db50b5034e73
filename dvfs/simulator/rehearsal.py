"""Tune a described application on the simulator, in this process and without waiting.

It is the same loop, search and analysis as the commands', for studies and tests that need
hundreds of runs.
"""

import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dvfs.agent.feed import EVENT, News
from dvfs.agent.job import Job, probe_for
from dvfs.agent.loop import Loop
from dvfs.goal import Goal
from dvfs.link import Message
from dvfs.policy import Policy
from dvfs.results import Results
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, PLACE_SHIFT, VERSION
from dvfs.search.campaign import Campaign
from dvfs.search.launcher import Ending, Listener
from dvfs.search.strategy import Strategy
from dvfs.search.sweep import Sweep
from dvfs.search.tune import Tune
from dvfs.settings import Setting, Trial
from dvfs.simulator.card import Card, Work
from dvfs.simulator.node import SimulatedNode
from dvfs.trace.folder import ResultFolder, Run, write_whole

GAP_NS = 2000  # between one event and the next, where no work is declared


@dataclass(frozen=True)
class Call:
    """A region that does its work, and then calls others."""

    name: str
    flops: float = 0.0
    bytes: float = 0.0
    inner: Sequence["Call"] = ()

    @property
    def work(self) -> Work:
        return Work(self.flops, self.bytes)


class _Script:
    """Stands in for an application's shared memory."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self.news = News([{"lane": 0, "version": VERSION, "pid": 0, "env": {}}])
        self.places: dict[tuple[int, str], int] = {}
        self.now_ns = 0
        self.news.events.append((0, b"".join(self._records(calls, 0))))

    def _records(self, calls: Iterable[Call], parent: int) -> Iterator[bytes]:
        for call in calls:
            if (parent, call.name) not in self.places:
                place = self.places[parent, call.name] = len(self.places) + 1
                self.news.notes.append(
                    {"lane": 0, "place": place, "parent": parent, "name": call.name}
                )
            place = self.places[parent, call.name]
            if call.flops or call.bytes:
                yield struct.pack("<dQdQ", call.flops, FLOPS, call.bytes, BYTES)
            yield self._event(place, ENTER)
            yield from self._records(call.inner, place)
            yield self._event(parent, EXIT)

    def _event(self, place: int, kind: int) -> bytes:
        self.now_ns += GAP_NS
        return EVENT.pack(self.now_ns, place << PLACE_SHIFT | kind)

    def poll(self) -> News:
        news, self.news = self.news, News()
        return news

    def steer(self, lane: int, everywhere: bool, marks: Mapping[int, int], place: int) -> None:
        """Simulated work is synchronous."""


class _Owner:
    """Answers the loop at once."""

    is_open = True

    def __init__(self, listen: Listener) -> None:
        self.listen = listen
        self.replies: deque[Message] = deque()

    def send(self, **message: Any) -> None:
        if reply := self.listen(message):
            self.replies.append(reply)

    def receive(self, timeout_s: float | None = None) -> Message | None:
        return self.replies.popleft() if self.replies else None


class _Silence:
    def say(self, text: str) -> None: ...

    def advance(self, done: int, total: int | None) -> None: ...


@dataclass(frozen=True)
class Rehearsal:
    calls: Sequence[Call]  # of one launch, in order
    card: Card

    def __call__(self, job: Job, params: dict[str, str], listen: Listener) -> Ending:
        script = _Script(self.calls)
        node = SimulatedNode(self.card, script, job.launch, began_ns=0)
        node.source_ended_ns = script.now_ns + GAP_NS
        loop = Loop(job, node, _Owner(listen), lambda: None)
        loop.prepare()
        loop.run()
        return Ending()

    def explore(
        self,
        out: Path,
        settings: Sequence[Setting],
        goal: Goal,
        *,
        command: str = "tune",
        sampler: str = "model",
        budget_s: float | None = None,
    ) -> Results:
        """`dvfs tune` or `dvfs sweep`."""
        run = Run(
            command,
            [],
            "sim:a100",
            goal=goal,
            settings=list(settings),
            sampler=sampler,
            seed=self.card.seed,
        )
        folder = ResultFolder.create(out, run)
        strategies: dict[str, Callable[[], Strategy]] = {
            "sweep": Sweep,
            "tune": lambda: Tune(folder.path, run, self.card.info()),
        }
        job = Job(probe=probe_for(set(settings)))
        Campaign(
            folder, self, job, strategies[command], lambda _: None, _Silence(), 12, budget_s
        ).run()
        return Results(folder)

    def run(self, out: Path, policy: Policy, launch: int = 1) -> Results:
        """`dvfs run`. Each launch number has its own noise."""
        folder = ResultFolder.create(out, Run("run", [], "sim:a100", policy=policy.to_json()))
        path, schedule = folder.path / "applied.json", policy.schedule()
        write_whole(path, policy.to_text())
        trace = folder.new_launch({}, Trial(schedule, "run"))
        probe = probe_for(schedule.settings())
        self(
            Job(str(trace), launch=launch, schedule=schedule, probe=probe, policy=str(path)),
            {},
            lambda _: None,
        )
        folder.end_launch(0)
        return Results(folder)
