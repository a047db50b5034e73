"""The simulated card's state in virtual time: its sensors, and its lagging setter."""

import math
import random

from dvfs.devices.base import Channel
from dvfs.settings import DEFAULT, Setting
from dvfs.simulator.card import CORE_MHZ, MEM_MHZ, Card, Work

READING_SHARE = 0.25  # of a step that the power reading covers, as on a real A100


class SimulatedGpu:
    def __init__(self, card: Card, rng: random.Random) -> None:
        self.card, self.rng, self.info = card, rng, card.info()
        self.now_s = 1.0
        self.setting = self.next_setting = self.requested = DEFAULT
        self.accept_s = self.switch_s = math.inf
        self.accepted_s: float | None = None
        self.joules = self.counter_j = self.reading_from_j = 0.0
        self.reading_w: float | None = None
        self.tick_s = self.now_s + rng.uniform(0.3, 1) * card.tick_ms / 1e3
        self.reading_from_s = self.tick_s - READING_SHARE * card.tick_ms / 1e3
        self.start(None, busy=False, wall_s=math.inf)

    def start(self, work: Work | None, busy: bool, wall_s: float) -> None:
        """Run declared work, or else keep the wall time."""
        noise = self.card.noise if work else 0.0
        self.work, self.busy = work, busy
        self.left = self.rng.lognormvariate(0, noise) if work else wall_s  # calls, or seconds
        self.power_factor = self.rng.lognormvariate(0, noise / 2)
        self.response = self.card.respond(work, busy, self.setting)

    def advance(self, until_s: float) -> bool:
        """Stops early and returns True if what was started has finished."""
        while True:
            unit_s = self.response.time_s if self.work else 1.0
            finish_s = self.now_s + self.left * unit_s
            changes_s = (self.accept_s, self.switch_s, self.tick_s, self.reading_from_s)
            next_s = max(min(until_s, finish_s, *changes_s), self.now_s)
            self.joules += self.response.power_w * self.power_factor * (next_s - self.now_s)
            self.left -= (next_s - self.now_s) / unit_s
            self.now_s = next_s
            self._apply_changes()
            if next_s >= min(finish_s, until_s):
                return next_s >= finish_s

    def _apply_changes(self) -> None:
        now_s, period_s = self.now_s, self.card.tick_ms / 1e3
        if now_s >= self.switch_s:
            self.setting, self.switch_s = self.next_setting, math.inf
            self.response = self.card.respond(self.work, self.busy, self.setting)
        if now_s >= self.accept_s:  # this replaces a switch that is still on its way
            self.next_setting, self.accepted_s, self.accept_s = self.requested, now_s, math.inf
            self.switch_s = now_s + self.card.lag_ms / 1e3
        if now_s >= self.reading_from_s:
            self.reading_from_j, self.reading_from_s = self.joules, self.reading_from_s + period_s
        if now_s >= self.tick_s:
            self.reading_w = (self.joules - self.reading_from_j) / (READING_SHARE * period_s)
            self.counter_j, self.tick_s = round(self.joules, 3), self.tick_s + period_s

    def read(self, channel: Channel) -> float | None:
        match channel:
            case Channel.ENERGY_J:
                return self.counter_j
            case Channel.POWER_W:
                return self.reading_w
            case Channel.CORE_MHZ:
                return self.response.core_mhz
            case Channel.MEM_MHZ:
                return self.setting.mem_mhz or MEM_MHZ
            case Channel.THROTTLED:
                return float(self.response.core_mhz < (self.setting.core_mhz or CORE_MHZ[-1]))
        return None

    def is_ready(self, timeout_s: float | None) -> bool:
        return True

    def request(self, setting: Setting) -> None:
        axes = setting.axes_changed(self.requested)
        self.requested, self.accept_s = setting, self.now_s + axes * self.card.setter_ms / 1e3

    def done_ns(self) -> int | None:
        accepted_s, self.accepted_s = self.accepted_s, None
        return None if accepted_s is None else round(accepted_s * 1e9)

    def release(self) -> None:
        self.request(DEFAULT)
