"""The settings to explore, from the user's ranges and what the GPU supports."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from dvfs.devices.base import GpuInfo
from dvfs.errors import DvfsError
from dvfs.settings import AXES, DEFAULT, Setting

OPTIONS = dict(zip(AXES, ("--freqs", "--mem-freqs", "--power-limits"), strict=True))
MAX_SETTINGS = 1000
POWER_STEP_W = 25
LOWEST_SHARE = 0.55  # of the top clock; further down the voltage has stopped falling
AUTOMATIC_CLOCKS = 48


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    step: float | None = None


Wanted = Span | list[float]


def axis_values(wanted: Wanted, axis: str, gpu: GpuInfo) -> list[float]:
    """Snapped to what the GPU supports."""
    option, supported = OPTIONS[axis], gpu.choices(axis)
    is_clock = axis != "power_limit_w"
    if isinstance(wanted, Span) and wanted.low > wanted.high:
        raise DvfsError(
            f"{option} is reversed: write {wanted.high:g}:{wanted.low:g}, the lower first. "
            f"The {gpu.name} supports {gpu.describe(axis)}."
        )
    values = [wanted.low, wanted.high] if isinstance(wanted, Span) else wanted
    for value in values:
        gpu.require(axis, value, option)
    if isinstance(wanted, Span):
        if is_clock and wanted.step is None:
            values = [mhz for mhz in supported if wanted.low <= mhz <= wanted.high] or values
        else:
            step = max(wanted.step or POWER_STEP_W, 1)
            values = [
                wanted.low + step * n
                for n in range(int((wanted.high - wanted.low) / step + 1e-9) + 1)
            ]
    if is_clock:
        values = [min(supported, key=lambda mhz: abs(mhz - value)) for value in values]
    low, high = math.ceil(supported[0]), math.floor(supported[-1])  # whole watts, in the range
    return sorted({min(max(round(value), low), high) for value in values})


def automatic_clocks(gpu: GpuInfo) -> list[float]:
    if not gpu.core_mhz:
        raise DvfsError(f"The {gpu.name} lists no core clocks to choose from. Try --power-limits.")
    clocks = [mhz for mhz in gpu.core_mhz if mhz >= LOWEST_SHARE * gpu.core_mhz[-1]]
    return sorted(clocks[:: -(len(clocks) // AUTOMATIC_CLOCKS + 1)])


def make_settings(wanted: dict[str, Wanted], gpu: GpuInfo) -> list[Setting]:
    """Every combination. With no axis given, a range of core clocks."""
    values = {axis: axis_values(each, axis, gpu) for axis, each in wanted.items()}
    values = values or {"core_mhz": automatic_clocks(gpu)}
    axes: list[Any] = [values.get(axis, [None]) for axis in AXES]
    if (count := len(axes[0]) * len(axes[1]) * len(axes[2])) > MAX_SETTINGS:
        raise DvfsError(
            f"Those ranges make {count:,} settings, and the limit is {MAX_SETTINGS:,}. "
            "Give a step, as in --freqs 900:1410:60."
        )
    return [Setting(*each) for each in itertools.product(*axes)]


def spread_out(settings: list[Setting]) -> list[Setting]:
    """The default, and then always the setting furthest from those before it. However early
    such a list is cut short, it covers the space."""
    heights = [
        sorted(set(axis)) for axis in zip(*(each.height() for each in settings), strict=True)
    ]
    places = {
        setting: [
            axis.index(value) / max(len(axis) - 1, 1)
            for axis, value in zip(heights, setting.height(), strict=True)
        ]
        for setting in settings
    }
    last = [float(len(axis) > 1) for axis in heights]
    order, nearest = [DEFAULT], {each: float("inf") for each in settings if each != DEFAULT}
    while nearest:
        for setting in nearest:
            distance = sum((a - b) ** 2 for a, b in zip(places[setting], last, strict=True))
            nearest[setting] = min(nearest[setting], distance)
        order.append(max(nearest, key=nearest.__getitem__))
        last = places[order[-1]]
        del nearest[order[-1]]
    return order
