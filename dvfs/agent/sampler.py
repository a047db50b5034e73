"""Poll the sensors, and record each change with the two times that enclose it."""

from collections import deque
from collections.abc import Callable

from dvfs.devices.base import Channel, Sensors
from dvfs.devices.host.base import HostSensor
from dvfs.trace.writer import TraceWriter

MS = 1_000_000
INTERVAL_NS = {
    Channel.ENERGY_J: 4 * MS,
    Channel.POWER_W: 50 * MS,
    Channel.CORE_MHZ: 20 * MS,
    Channel.MEM_MHZ: 50 * MS,
    Channel.THROTTLED: 50 * MS,
    Channel.TEMPERATURE_C: 1000 * MS,
    Channel.FLOP_SHARE: 120 * MS,  # the driver wants over 100 ms between two samples
    Channel.BANDWIDTH_SHARE: 120 * MS,
}
FROZEN_NS = 400 * MS  # several steps of the slowest known counter
MAX_DUTY = 0.25  # slow driver calls must not take up the loop
STEPS_TO_LEARN = 8
EARLY_NS = 6 * MS  # before a counter's next step is expected, polling starts again
HOST_INTERVAL_NS = {"rapl": 40 * MS, "cray": 12 * MS, "hwmon": 40 * MS}
COMPARED_INTERVAL_NS = 100 * MS  # of host sensors whose totals alone matter

Clock = Callable[[], int]


class Sampler:
    """Of one GPU."""

    def __init__(self, now_ns: Clock, gpu: Sensors, trace: TraceWriter) -> None:
        self.now_ns, self.gpu, self.trace = now_ns, gpu, trace
        self.duty = MAX_DUTY
        self.values: dict[Channel, float] = {}
        self.read_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.due_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.changed_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.next_ns = 0
        self.counter_reads, self.counter_cost_ns = 0, 0
        self.steps_ns: deque[int] = deque(maxlen=STEPS_TO_LEARN)
        self.idle_until_ns = 0  # the counter is not expected to step before

    def read(self, channel: Channel) -> float | None:
        started_ns = self.now_ns()
        value = self.gpu.read(channel)
        at_ns = self.now_ns()
        if value is not None and value != self.values.get(channel):
            self.trace.sample(self.read_ns[channel], at_ns, channel, value)
            if channel in self.values:
                if channel is Channel.ENERGY_J:
                    self._learn_step(at_ns)
                self.changed_ns[channel] = at_ns
            self.values[channel] = value
        if value is not None:
            self.read_ns[channel] = started_ns
        due_ns = started_ns + INTERVAL_NS[channel]
        if channel is Channel.ENERGY_J:
            self.counter_reads += 1
            self.counter_cost_ns += at_ns - started_ns
            rest_ns = int(self.counter_cost_ns / self.counter_reads / self.duty)
            due_ns = max(due_ns, started_ns + rest_ns, self.idle_until_ns)
        elif channel is Channel.POWER_W and at_ns - self.changed_ns[Channel.ENERGY_J] > FROZEN_NS:
            due_ns = started_ns + INTERVAL_NS[Channel.ENERGY_J]  # power is all there is to go by
        self.due_ns[channel] = due_ns if channel in self.values else started_ns + 120 * MS
        return value

    def _learn_step(self, at_ns: int) -> None:
        """Between two steps of a regular counter there is nothing to see."""
        before_ns = self.read_ns[Channel.ENERGY_J]
        if before_ns < self.idle_until_ns:  # it stepped while we were not looking
            self.steps_ns.clear()
        self.steps_ns.append(at_ns - self.changed_ns[Channel.ENERGY_J])
        is_learned = len(self.steps_ns) == STEPS_TO_LEARN
        idle_ns = min(*self.steps_ns, FROZEN_NS) - EARLY_NS if is_learned else 0
        self.idle_until_ns = before_ns + idle_ns

    def poll(self, now_ns: int) -> None:
        if now_ns >= self.next_ns:
            for channel, due_ns in self.due_ns.items():
                if now_ns >= due_ns:
                    self.read(channel)
            self.next_ns = min(self.due_ns.values())

    def has_stepped_since(self, time_ns: int) -> bool:
        if self.counter_reads and not self.values:
            return True  # there is nothing to wait for
        has_counter = self.changed_ns[Channel.ENERGY_J] > time_ns - FROZEN_NS
        return self.changed_ns[Channel.ENERGY_J if has_counter else Channel.POWER_W] > time_ns

    def read_cost_s(self) -> float | None:
        has_counter = Channel.ENERGY_J in self.values
        return self.counter_cost_ns / self.counter_reads / 1e9 if has_counter else None


class HostSampler:
    """A sensor's channel is its place in the list."""

    def __init__(self, now_ns: Clock, sensors: list[HostSensor], trace: TraceWriter) -> None:
        self.now_ns, self.sensors, self.trace = now_ns, sensors, trace
        self.values: list[float | None] = [None] * len(sensors)
        self.read_ns, self.due_ns = [0] * len(sensors), [0] * len(sensors)

    def poll(self, now_ns: float) -> None:
        for channel, sensor in enumerate(self.sensors):
            if now_ns < self.due_ns[channel]:
                continue
            value, at_ns, info = sensor.read(), self.now_ns(), sensor.info
            interval_ns = HOST_INTERVAL_NS[info.source] if info.counts else COMPARED_INTERVAL_NS
            self.due_ns[channel] = at_ns + interval_ns
            if value is not None:
                if value != self.values[channel]:
                    self.trace.sample(self.read_ns[channel], at_ns, channel, value)
                self.values[channel], self.read_ns[channel] = value, at_ns
