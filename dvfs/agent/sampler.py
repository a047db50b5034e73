"""Poll the sensors, and record each change with the two times that enclose it."""

from dvfs.agent.node import Node
from dvfs.devices.base import Channel
from dvfs.trace.writer import TraceWriter

MS = 1_000_000
INTERVAL_NS = {
    Channel.ENERGY_J: 4 * MS,
    Channel.POWER_W: 50 * MS,
    Channel.CORE_MHZ: 20 * MS,
    Channel.MEM_MHZ: 50 * MS,
    Channel.THROTTLED: 50 * MS,
    Channel.TEMPERATURE_C: 1000 * MS,
}
FROZEN_NS = 400 * MS  # several steps of the slowest known counter
MAX_DUTY = 0.25  # a slow driver call must not take up the loop


class Sampler:
    def __init__(self, node: Node, trace: TraceWriter) -> None:
        self.node, self.trace = node, trace
        self.values: dict[Channel, float] = {}
        self.read_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.due_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.changed_ns = dict.fromkeys(INTERVAL_NS, 0)
        self.counter_reads, self.counter_cost_ns = 0, 0

    def read(self, channel: Channel) -> float | None:
        started_ns = self.node.now_ns()
        value = self.node.gpu.read(channel)
        at_ns = self.node.now_ns()
        interval_ns = INTERVAL_NS[channel]
        if channel is Channel.ENERGY_J:
            self.counter_reads += 1
            self.counter_cost_ns += at_ns - started_ns
            typical_ns = self.counter_cost_ns / self.counter_reads
            interval_ns = max(interval_ns, int(typical_ns / MAX_DUTY))
        elif channel is Channel.POWER_W and at_ns - self.changed_ns[Channel.ENERGY_J] > FROZEN_NS:
            interval_ns = INTERVAL_NS[Channel.ENERGY_J]  # power is all there is to go by
        self.due_ns[channel] = started_ns + interval_ns
        if value is None:
            return None
        if value != self.values.get(channel):
            self.trace.sample(self.read_ns[channel], at_ns, channel, value)
            if channel in self.values:
                self.changed_ns[channel] = at_ns
            self.values[channel] = value
        self.read_ns[channel] = started_ns
        return value

    def poll(self, now_ns: int) -> None:
        for channel, due_ns in self.due_ns.items():
            if now_ns >= due_ns:
                self.read(channel)

    def has_stepped_since(self, time_ns: int) -> bool:
        has_counter = self.changed_ns[Channel.ENERGY_J] > time_ns - FROZEN_NS
        return self.changed_ns[Channel.ENERGY_J if has_counter else Channel.POWER_W] > time_ns

    def read_cost_s(self) -> float | None:
        has_counter = Channel.ENERGY_J in self.values
        return self.counter_cost_ns / self.counter_reads / 1e9 if has_counter else None
