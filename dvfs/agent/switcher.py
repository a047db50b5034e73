"""Send settings to the guardian, and watch how long they take to arrive."""

from collections import deque
from dataclasses import dataclass
from statistics import median

from dvfs.agent.node import Setter
from dvfs.agent.sampler import Sampler
from dvfs.devices.base import Channel
from dvfs.errors import DvfsError
from dvfs.settings import DEFAULT, Setting, SwitchTiming
from dvfs.trace.writer import TraceWriter

TOLERANCE = 0.005  # readings can differ from the listed clock by a few MHz
GIVE_UP_NS = 1_000_000_000  # twice the slowest switch reported for any card
IGNORED_NS = 2 * GIVE_UP_NS
MEMORY = 31


def ignored_lock_error(requested_mhz: float, achieved_mhz: float) -> DvfsError:
    return DvfsError(
        f"The clock lock has no effect: the driver accepted {requested_mhz:g} MHz, and the GPU "
        f"stayed at {achieved_mhz:g} MHz. Virtual machines and some containers ignore locks. "
        "Run on bare metal, or try --power-limits."
    )


@dataclass
class Pending:
    """A switch that will show in a clock reading: the reading has to get into this range."""

    index: int
    done_ns: int
    channel: Channel
    low_mhz: float
    high_mhz: float
    missed_ns: int  # the last time that it had not arrived


class Switcher:
    def __init__(
        self, setter: Setter, sampler: Sampler, trace: TraceWriter, timing: SwitchTiming
    ) -> None:
        self.setter, self.sampler, self.trace, self.timing = setter, sampler, trace, timing
        self.requested = self.applied = DEFAULT
        self.request_ns: int | None = None  # set while the driver's call is under way
        self.done_ns = self.polled_ns = self.unheeded_ns = self.count = 0
        self.pending: deque[Pending] = deque()
        self.setters_s: deque[float] = deque(maxlen=MEMORY)
        self.lags_s: deque[float] = deque(maxlen=MEMORY)
        self.before: dict[Channel, float | None] = {}

    def want(self, setting: Setting, now_ns: int) -> None:
        if setting != self.requested and self.request_ns is None:
            clocks = (Channel.CORE_MHZ, Channel.MEM_MHZ)
            self.before = {channel: self.sampler.read(channel) for channel in clocks}
            self.requested, self.request_ns = setting, now_ns
            self.setter.request(setting)

    def free_ns(self) -> int:
        """From when a new request no longer cancels the one that is on its way."""
        if not self.pending:
            return 0
        return self.done_ns + int(((self.timing.lag_s or 0) - (self.timing.setter_s or 0)) * 1e9)

    def poll(self, now_ns: int) -> None:
        done_ns = self.setter.done_ns()
        if done_ns is not None and self.request_ns is not None:
            self._accepted(self.request_ns, done_ns)
        while self.pending and now_ns - self.pending[0].done_ns > GIVE_UP_NS:
            self.pending.popleft()
        if self.pending:
            self._watch(now_ns)
        self._check_heeded(now_ns)

    def _accepted(self, request_ns: int, done_ns: int) -> None:
        old, new = self.applied, self.requested
        self.trace.switch(request_ns, done_ns, new)
        self.setters_s.append((done_ns - request_ns) / 1e9 / new.axes_changed(old))
        self.timing = SwitchTiming(median(self.setters_s), self.timing.lag_s)
        for channel, was, now in (
            (Channel.CORE_MHZ, old.core_mhz, new.core_mhz),
            (Channel.MEM_MHZ, old.mem_mhz, new.mem_mhz),
        ):
            if arrival := self._arrival(channel, was, now):
                self.pending.append(Pending(self.count, done_ns, channel, *arrival, request_ns))
                break
        self.applied, self.request_ns, self.done_ns = new, None, done_ns
        self.count += 1

    def _arrival(
        self, channel: Channel, was: int | None, now: int | None
    ) -> tuple[float, float] | None:
        """The readings that prove the switch, if it can be told from the present state."""
        reading = self.before[channel]
        if was == now or reading is None:
            return None
        if now is not None:
            low, high = now * (1 - TOLERANCE), now * (1 + TOLERANCE)
        else:
            low, high = max(was or 0, reading) * (1 + TOLERANCE), float("inf")
        return None if low <= reading <= high else (low, high)

    def _watch(self, now_ns: int) -> None:
        readings = {
            channel: self.sampler.read(channel) for channel in {p.channel for p in self.pending}
        }
        for switch in reversed(self.pending):
            if switch.low_mhz <= (readings[switch.channel] or 0) <= switch.high_mhz:
                self.trace.sample(switch.missed_ns, now_ns, Channel.LANDED, switch.index)
                self.lags_s.append(max((switch.missed_ns + now_ns) / 2 - switch.done_ns, 0) / 1e9)
                self.timing = SwitchTiming(self.timing.setter_s, median(self.lags_s))
                self.unheeded_ns = 0
                while self.pending.popleft() is not switch:
                    pass  # earlier ones were overtaken
                break
        for switch in self.pending:
            switch.missed_ns = now_ns

    def _check_heeded(self, now_ns: int) -> None:
        """A clock below the lock is throttling, and normal. One that stays above it is not."""
        lock, reading = self.applied.core_mhz, self.sampler.values.get(Channel.CORE_MHZ)
        if lock and reading and reading > lock * 1.02 and not self.lags_s:
            self.unheeded_ns += now_ns - max(self.polled_ns, self.done_ns)
            if self.unheeded_ns > IGNORED_NS:
                raise ignored_lock_error(lock, reading)
        self.polled_ns = now_ns
