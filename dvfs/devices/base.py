"""What every device offers."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol, Self

from dvfs.errors import DvfsError


class Channel(IntEnum):
    """The numbers are stored in traces."""

    ENERGY_J = 1
    POWER_W = 2
    CORE_MHZ = 3
    MEM_MHZ = 4
    THROTTLED = 5
    TEMPERATURE_C = 6
    LANDED = 7  # not a sensor: the switch with this index was seen to take effect
    FLOP_SHARE = 8  # how busy the busiest arithmetic pipe was since the last read, from 0 to 1
    BANDWIDTH_SHARE = 9  # and the memory


class NoGpuError(DvfsError):
    """There is no GPU here at all, as opposed to one that does not work."""


@dataclass(frozen=True)
class GpuInfo:
    """Clock lists rise. None means that the driver does not say."""

    name: str
    uuid: str
    pci_address: str | None = None
    driver: str | None = None
    core_mhz: tuple[int, ...] = ()
    mem_mhz: tuple[int, ...] = ()
    mem_switches: bool = False  # at run time
    power_range_w: tuple[float, ...] = ()
    power_limit_w: float | None = None
    ecc: bool | None = None
    ecc_pending: bool | None = None
    partitioned: bool = False
    simulated: bool = False
    card: str | None = None  # dies of one card name it, and each reads the energy of them all
    includes_cpu: bool = False  # its energy is that of a module with the CPU in it

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        plain: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
        }
        return cls(**plain)

    def choices(self, axis: str) -> tuple[float, ...]:
        """The supported clocks, or the two ends of the power range. Empty if it cannot be set."""
        memory = self.mem_mhz if self.mem_switches else ()
        axes = {"core_mhz": self.core_mhz, "mem_mhz": memory, "power_limit_w": self.power_range_w}
        return axes[axis]

    def top(self, axis: str) -> float | None:
        """Where an axis stands under load when it is left alone."""
        tops = {"core_mhz": self.core_mhz[-1:], "mem_mhz": self.mem_mhz[-1:]}
        return next(iter(tops.get(axis, [self.power_limit_w])), None)

    def describe(self, axis: str) -> str:
        choices = self.choices(axis)
        if not choices:
            return "cannot be changed at run time"
        if axis == "power_limit_w":
            return f"{choices[0]:g} to {choices[-1]:g} W"
        if len(choices) <= 6:
            return ", ".join(map(str, choices)) + " MHz"
        return f"{choices[0]} to {choices[-1]} MHz ({len(choices)} clocks)"

    def require(self, axis: str, value: float, what: str) -> None:
        choices = self.choices(axis)
        if not choices:
            raise DvfsError(
                f"{what} cannot be used: the {self.name} cannot change its {AXIS_NAMES[axis]} at "
                "run time. Leave that axis out; `dvfs doctor` lists the usable ones."
            )
        if not choices[0] <= value <= choices[-1]:
            raise DvfsError(
                f"{what}, {value:g}, is not supported. "
                f"The {self.name} supports {self.describe(axis)}: choose from those."
            )


AXIS_NAMES = {"core_mhz": "core clock", "mem_mhz": "memory clock", "power_limit_w": "power limit"}


class Sensors(Protocol):
    info: GpuInfo

    def read(self, channel: Channel) -> float | None:
        """None where the device cannot say."""


class Gpu(Sensors, Protocol):
    def compute_pids(self) -> list[int]:
        """Empty if the driver does not say. In a container they may be the host's numbers."""

    def foreign_lock_mhz(self) -> int | None:
        """The clock that somebody else has evidently locked, if any."""

    def write(self, axis: str, value: float | None) -> None:
        """Set an axis of a Setting, or "ecc"; None unlocks a clock. For the guardian alone."""
