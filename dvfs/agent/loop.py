"""The one loop behind measuring, sweeping, tuning, verifying and running."""

import math
import socket
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from dvfs.agent.job import Job
from dvfs.agent.node import Node
from dvfs.agent.pilot import Pilot
from dvfs.agent.sampler import FROZEN_NS, MS, Sampler
from dvfs.agent.switcher import Switcher
from dvfs.agent.windows import Windows
from dvfs.errors import DvfsError
from dvfs.link import Message
from dvfs.policy import read_policy
from dvfs.settings import DEFAULT, Schedule, SwitchTiming, Trial
from dvfs.trace.writer import TraceWriter

STEERING_POLL_NS, WATCHING_POLL_NS = 2 * MS, 4 * MS
LISTEN_NS, FLUSH_NS = 10 * MS, 250 * MS


class Owner(Protocol):
    """The command or application that started the agent."""

    is_open: bool

    def send(self, **message: Any) -> None: ...

    def receive(self, timeout_s: float | None = None) -> Message | None: ...


class Loop:
    def __init__(self, job: Job, node: Node, owner: Owner, released: Callable[[], None]) -> None:
        self.job, self.node, self.owner, self.released = job, node, owner, released
        self.trace = TraceWriter(Path(job.trace) if job.trace else None)
        self.sampler = Sampler(node, self.trace)
        self.windows = Windows(job.schedule, job.explores, self._window_closed)
        self.pilot = Pilot(self.windows, node.feed)
        self.policy = read_policy(Path(job.policy)) if job.policy else None
        self.switcher: Switcher | None = None
        self.may_control = job.probe != DEFAULT
        self.awaits_trials = False
        self.idle_at_window = -1  # the owner had nothing to add, and will not until this one ends
        self.windows_closed = 0
        self.context_address: str | None = None
        self.expects_context = False  # a framework is imported, and has yet to choose its GPU
        self.listen_ns = self.flush_ns = self.wake_ns = 0

    def prepare(self) -> None:
        """Whatever can be refused before the application starts is refused here."""
        if self.policy:
            self.policy.check_fits(self.node.gpu.info)
        if self.node.gpu_is_certain or self.job.whole_launch:
            self._take_control()
        if self.job.attached and self.job.trace and not self.node.gpu.info.simulated:
            self._await_first_step()
        self._note_device()
        self.trace.flush()

    def _await_first_step(self) -> None:
        """A block starts at once, and what comes before the counter's first step is not seen."""
        start_ns = self.node.now_ns()
        while not self.sampler.has_stepped_since(start_ns):
            self.sampler.poll(self.node.now_ns())
            self.node.wait(self.node.now_ns() + WATCHING_POLL_NS)
            if self.node.now_ns() > start_ns + FROZEN_NS:
                return

    def run(self) -> None:
        node = self.node
        try:
            self._ask_for_trials()
            while not self._is_over():
                poll_ns = STEERING_POLL_NS if self.switcher else WATCHING_POLL_NS
                due_ns = node.now_ns() + poll_ns
                moved = node.wait(min(due_ns, self.wake_ns) if self.wake_ns else due_ns)
                try:
                    self._turn(moved)
                except DvfsError as error:
                    self._fail(error)
        finally:
            self._release()
        end_ns = node.ended_ns or node.now_ns()
        self.trace.note(end_ns=end_ns, read_cost_s=self.sampler.read_cost_s())
        try:
            self.trace.flush()
        except DvfsError as error:
            self._fail(error)

    def _is_over(self) -> bool:
        """The counter's last step has to be waited for: it holds the end of the application."""
        ended_ns = self.node.ended_ns
        if ended_ns is None:
            return not self.owner.is_open
        late = self.node.now_ns() > ended_ns + FROZEN_NS
        return late or not self.job.trace or self.sampler.has_stepped_since(ended_ns)

    def _turn(self, moved: bool) -> None:
        node, now_ns = self.node, self.node.now_ns()
        if node.control_is_revoked():
            self._release()
        if now_ns >= self.listen_ns or not moved:
            self.listen_ns = now_ns + LISTEN_NS
            self._listen()
        if not moved:
            return
        changed = self._take_news()
        if node.ended_ns is not None:
            self._release()
        if self.switcher:
            self._switch(self.switcher)
        if self.job.trace:
            self.sampler.poll(now_ns)
        if changed:
            self.pilot.steer()
            self._ask_for_trials()
        if now_ns >= self.flush_ns:
            self.flush_ns = now_ns + FLUSH_NS
            self.trace.flush()
            if self.may_control and self.windows.has_new_work(now_ns / 1e9):
                self.windows.explores, self.idle_at_window = True, -1

    def _take_news(self) -> bool:
        news = self.node.feed.poll()
        for note in news.notes:
            self.trace.note(**note)
            self.pilot.learn(note)
            self.expects_context |= note.get("notice") == "no-context-yet"
        for lane, records in news.events:
            self.trace.events(lane, records)
            if self.may_control:
                self.pilot.follow(lane, records)
        for note in news.notes:
            if "gpus" in note:
                self._follow_context(note["gpus"][0])
        if self.pilot.has_started and (self.node.gpu_is_certain or not self.expects_context):
            self._take_control()
        return bool(news.notes or news.events)

    def _switch(self, switcher: Switcher) -> None:
        switcher.poll(self.node.now_ns())
        now_ns = self.node.now_ns()
        free_s = switcher.free_ns() / 1e9
        setting, until_s = self.pilot.target(now_ns / 1e9, switcher.timing, free_s)
        self.wake_ns = math.ceil(until_s * 1e9) + 1 if until_s < math.inf else 0
        switcher.want(setting, now_ns)

    def _note_device(self) -> None:
        """Analysis starts from the last of these notes."""
        self.trace.note(
            device=asdict(self.node.gpu.info),
            begin_ns=self.node.now_ns(),
            host=socket.gethostname(),
        )

    def _follow_context(self, address: str) -> None:
        if self.context_address:
            if address != self.context_address:
                self.trace.note(notice="several-gpus")
            return
        self.context_address = address
        if self.node.follow(address):
            self._let_go()
            self.sampler = Sampler(self.node, self.trace)
            self._note_device()
            if self.may_control and self.job.device and not self.job.attached:
                raise DvfsError(
                    f"The application works on {self.node.gpu.info.uuid}, which is not the GPU "
                    "that --device names. Leave --device out, or set CUDA_VISIBLE_DEVICES."
                )

    def _take_control(self) -> None:
        if self.switcher or not self.may_control:
            return
        info = self.node.gpu.info
        if self.policy:
            self.policy.check_fits(info)
        if self.job.model not in (None, info.name):
            raise DvfsError(
                f"The settings were chosen for a {self.job.model}, and the application uses a "
                f"{info.name}. Name that GPU with --device."
            )
        self.owner.send(gpu=info.uuid)
        setter = self.node.take_control(self.job.probe)
        timing = self.policy.switch if self.policy else SwitchTiming()
        self.switcher = Switcher(setter, self.sampler, self.trace, timing)

    def _let_go(self) -> None:
        switcher, self.switcher, self.wake_ns = self.switcher, None, 0
        if switcher:
            now_ns = self.node.now_ns()
            switcher.setter.release()
            if switcher.requested != DEFAULT:
                self.trace.switch(now_ns, self.node.now_ns(), DEFAULT)

    def _release(self) -> None:
        """Restore the GPU for good. Recording goes on."""
        if self.may_control:
            self.may_control = False
            self.windows.finish(Schedule(), None, 0.0)
            self.pilot.steer()
        try:
            self._let_go()
        except DvfsError as error:
            self.owner.send(unrestored=str(error))
        self.released()

    def _fail(self, error: DvfsError) -> None:
        self.trace.note(fault=str(error))
        self.owner.send(fault=str(error))
        self._release()

    def _window_closed(self, window: Message) -> None:
        self.trace.note(window=window)
        self.windows_closed += 1
        self.owner.send(window=True)

    def _ask_for_trials(self) -> None:
        """Asked one window early, so that the owner's thinking never holds up a switch."""
        if self.awaits_trials or not self.windows.explores or len(self.windows.queue) > 1:
            return
        if self.idle_at_window == self.windows_closed:
            return
        self.trace.flush()
        self.awaits_trials, self.idle_at_window = True, self.windows_closed
        self.owner.send(need=True)
        while self.node.gpu.info.simulated and self.awaits_trials and self.owner.is_open:
            self.node.wait(0)  # virtual time stands still, which keeps a seeded run repeatable
            self._listen(0.002)

    def _listen(self, timeout_s: float = 0) -> None:
        while message := self.owner.receive(timeout_s):
            timeout_s = 0
            if "ended" in message:
                self.node.application_ended()
            elif not self.may_control:
                self.awaits_trials = False
            elif "trials" in message:
                self.windows.queue.extend(map(Trial.from_json, message["trials"]))
                self.awaits_trials = False
                if message["trials"]:
                    self.idle_at_window = -1
            elif "hold" in message:
                known = None if message["known"] is None else set(message["known"])
                now_s = self.node.now_ns() / 1e9
                self.windows.finish(Schedule.from_json(message["hold"]), known, now_s)
                self.awaits_trials = False
                self.pilot.steer()
