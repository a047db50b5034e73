"""What every sensor of the host offers."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

# "node" holds all the others. "gpu" is a second view of a card that its driver meters too.
Part = Literal["cpu", "memory", "gpu", "node"]


@dataclass(frozen=True)
class SensorInfo:
    name: str  # unique on its node, as in "rapl package-0"
    source: str  # "rapl", "cray" or "hwmon"
    part: Part
    is_counter: bool  # of joules; otherwise it reads watts
    counts: bool = True  # those that count add up to their part. The others are for comparison


class HostSensor(Protocol):
    info: SensorInfo

    def read(self) -> float | None:
        """Joules from any fixed start, with wraps undone, or watts. None if it failed this time."""


@dataclass
class Host:
    sensors: list[HostSensor] = field(default_factory=list)
    unreadable: dict[Part, str] = field(default_factory=dict)  # the cause and the remedy
