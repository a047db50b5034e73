"""What every device offers."""

import os
import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Protocol, Self

from dvfs.errors import DvfsError

NVIDIA, AMD = "NVIDIA", "AMD"
CLOCKS = ("core_mhz", "mem_mhz")
# AMD's performance levels. Any lock makes it manual, and the limits cannot be read back.
AUTO, MANUAL = "auto", "manual"
LOCKED_LEVELS = (MANUAL, "determinism")
SITE_LEVELS = ("low", "high", "stable_std", "stable_peak", "stable_min_mclk", "stable_min_sclk")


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


class UnsureWriteError(DvfsError):
    """A write failed, and may have taken effect all the same."""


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
    vendor: str = NVIDIA
    default_power_limit_w: float | None = None
    runtime_rank: int | None = None  # AMD: HIP numbers the GPUs in this order
    device_file: str | None = None  # below /dev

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
WRITE_NAMES = AXIS_NAMES | {"ecc": "ECC mode", "level": "performance level"}


def no_permission(info: GpuInfo, axis: str) -> DvfsError:
    sudo = "--control sudo or " * (info.vendor == NVIDIA)
    return DvfsError(
        f"No permission to set the {WRITE_NAMES[axis]} of the {info.name}: {info.vendor} allows "
        f"that to root only. Run as root, or with {sudo}--control zeusd where the site allows it; "
        "`dvfs doctor` says what to ask for. `dvfs measure` sets nothing, and needs no permission."
    )


def not_supported(info: GpuInfo, axis: str) -> DvfsError:
    return DvfsError(
        f"The {info.name} or its driver does not support setting the {WRITE_NAMES[axis]}. "
        "Try another axis; `dvfs doctor` lists them."
    )


def sysfs() -> Path:
    return Path(os.environ.get("DVFS_SYSFS") or "/sys")


def pci_numbers(address: str | None) -> tuple[int, ...]:
    """Domain, bus and device, since the domain is printed with four digits or with eight."""
    parts = re.fullmatch(r"([0-9a-f]+):([0-9a-f]+):([0-9a-f]+)\.\d", (address or "").lower())
    return tuple(int(part, 16) for part in parts.groups()) if parts else ()


class Writer(Protocol):
    def write(self, axis: str, value: float | str | None) -> None:
        """Set an axis of a Setting, "ecc" or "level". For the guardian alone.

        None is the vendor's default. On AMD, unlocking either clock unlocks both.
        """


class Sensors(Protocol):
    info: GpuInfo

    def read(self, channel: Channel) -> float | None:
        """None where the device cannot say."""


class Gpu(Sensors, Writer, Protocol):
    def compute_pids(self) -> list[int]:
        """Empty if the driver does not say. In a container they may be the host's numbers."""

    def foreign_lock_mhz(self) -> int | None:
        """The clock that somebody else has evidently locked, if any."""

    def performance_level(self) -> str | None:
        """AMD's, in lower case."""
