"""One GPU's part of the loop: its sensors, its windows, and its settings."""

import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from dvfs.agent.node import Node, Setter
from dvfs.agent.pilot import Pilot
from dvfs.agent.sampler import Sampler
from dvfs.agent.switcher import Switcher
from dvfs.agent.windows import Windows
from dvfs.link import Message
from dvfs.settings import DEFAULT, Schedule, Setting, SwitchTiming
from dvfs.trace.writer import TraceWriter, gpu_folder


class Station:
    def __init__(
        self,
        node: Node,
        number: int,
        folder: Path | None,
        resting: Schedule,
    ) -> None:
        self.node, self.number, self.info = node, number, node.gpus[number].info
        self.trace = TraceWriter(gpu_folder(folder, number) if folder else None)
        self.sampler = Sampler(node.now_ns, node.gpus[number], self.trace)
        self.on_window: Callable[[Station, Message], None] = lambda *_: None
        self.windows = Windows(resting, lambda window: self.on_window(self, window))
        self.pilot = Pilot(self.windows, node.feed)
        self.setter: Setter | None = None
        self.switcher: Switcher | None = None
        self.ranks: list[int] = []  # that work on it
        self.is_noted = False

    def introduce(self) -> None:
        """Only the GPUs that are looked at get a trace."""
        if not self.is_noted:
            self.is_noted = True
            self.trace.note(device=asdict(self.info))

    def serve(self, ranks: list[int]) -> None:
        if ranks != self.ranks:
            self.ranks = ranks
            self.introduce()
            self.trace.note(ranks=ranks, was_busy=self.number in self.node.busy)

    def take_control(self, probe: Setting) -> None:
        self.setter = self.node.take_control(self.number, probe)

    @property
    def is_starting(self) -> bool:
        return self.setter is not None and self.switcher is None

    def await_control(self, timing: SwitchTiming, timeout_s: float | None) -> None:
        """A guardian takes a moment to start, in which the other GPUs go on being served."""
        if self.setter and self.is_starting and self.setter.is_ready(timeout_s):
            self.switcher = Switcher(self.setter, self.sampler, self.trace, timing)

    def switch(self, switcher: Switcher) -> float:
        """Returns when the setting will have to change if nothing happens, in ns."""
        switcher.poll(self.node.now_ns())
        now_ns = self.node.now_ns()
        setting, until_s = self.pilot.target(
            now_ns / 1e9, switcher.timing, switcher.free_ns() / 1e9
        )
        switcher.want(setting, now_ns)
        return math.ceil(until_s * 1e9) + 1 if until_s < math.inf else until_s

    def let_go(self) -> None:
        setter, switcher, self.setter, self.switcher = self.setter, self.switcher, None, None
        if setter:
            now_ns = self.node.now_ns()
            setter.release()
            if switcher and switcher.requested != DEFAULT:
                self.trace.switch(now_ns, self.node.now_ns(), DEFAULT)
