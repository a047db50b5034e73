"""The simulated card: roofline time, and power from clock and voltage."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

from dvfs.devices.base import GpuInfo
from dvfs.errors import DvfsError
from dvfs.settings import Setting

# Data-sheet figures of the A100 SXM 80 GB.
CORE_MHZ = tuple(range(210, 1411, 15))
MEM_MHZ = 1593
PEAK_FLOPS = 9.7e12
PEAK_BYTES_PER_S = 2.0e12
POWER_RANGE_W = (100.0, 400.0)

# The rest is a plausible model, fitted to no result.
FLOOR_MHZ, FLOOR_V, TOP_V = 1020, 0.69, 0.89  # the voltage is flat up to a knee
FEEDS_MEMORY_MHZ = 900  # below this the cores cannot keep the memory busy
KNEE_SHARPNESS = 4  # of the p-norm that joins the two sides of the roofline
LAUNCH_S = 5e-6
UNDECLARED_ACTIVITY = 0.3


class Work(NamedTuple):
    flops: float
    bytes: float


class Response(NamedTuple):
    time_s: float
    power_w: float
    core_mhz: int  # as achieved under the power limit


@dataclass(frozen=True)
class Card:
    """The fields are the options of `--device sim:a100,name=value,...`."""

    scale: float = 1.0  # multiplies declared work, so that a small problem stands for a large one
    seed: int = 0
    tick_ms: float = 100.0
    setter_ms: float = 5.0
    lag_ms: float = 10.0
    noise: float = 0.01  # spread of each call's work; its power spreads half as much
    low_mem_mhz: int = 0  # a second memory clock, which a real A100 lacks

    @classmethod
    def from_spec(cls, spec: str) -> Self:
        model, *options = (part.strip() for part in spec.split(","))
        kinds: dict[str, Any] = {field.name: field.type for field in fields(cls)}
        try:
            pairs = (option.split("=") for option in options)
            values: dict[str, Any] = {name: kinds[name](value) for name, value in pairs}
            card = cls(**values)
            sane = all(0 <= value < 1e15 for value in values.values()) and card.noise < 1
            if model == "sim:a100" and sane and card.tick_ms >= 1 and card.low_mem_mhz < MEM_MHZ:
                return card
        except (KeyError, ValueError):
            pass
        raise DvfsError(
            f"Cannot simulate {spec!r}. Write sim:a100, with options if you like, as in "
            f"sim:a100,lag_ms=50. The options are positive numbers: {', '.join(kinds)}."
        )

    def info(self) -> GpuInfo:
        return GpuInfo(
            name="SIMULATED A100",
            uuid="SIM-a100",
            core_mhz=CORE_MHZ,
            mem_mhz=(self.low_mem_mhz, MEM_MHZ) if self.low_mem_mhz else (MEM_MHZ,),
            mem_switches=bool(self.low_mem_mhz),
            power_range_w=POWER_RANGE_W,
            power_limit_w=POWER_RANGE_W[1],
            simulated=True,
        )

    def respond(self, work: Work | None, busy: bool, setting: Setting) -> Response:
        """With no declared work the time is left to the caller, and `busy` sets the power."""
        mem_mhz, limit_w = setting.mem_mhz or MEM_MHZ, setting.power_limit_w or POWER_RANGE_W[1]
        allowed = [mhz for mhz in CORE_MHZ if mhz <= (setting.core_mhz or CORE_MHZ[-1])]
        for core_mhz in reversed(allowed or CORE_MHZ[:1]):
            response = self._at(work, busy, core_mhz, mem_mhz)
            if response.power_w <= limit_w:
                break
        return response

    def _at(self, work: Work | None, busy: bool, core_mhz: int, mem_mhz: int) -> Response:
        core, memory = core_mhz / CORE_MHZ[-1], mem_mhz / MEM_MHZ
        if work is None:
            time_s = 0.0
            computing = moving = UNDECLARED_ACTIVITY * busy
        else:
            bandwidth = PEAK_BYTES_PER_S * min(memory, core_mhz / FEEDS_MEMORY_MHZ)
            compute_s = self.scale * work.flops / (PEAK_FLOPS * core)
            memory_s = self.scale * work.bytes / bandwidth
            power = KNEE_SHARPNESS
            time_s = LAUNCH_S + (compute_s**power + memory_s**power) ** (1 / power)
            computing, moving = compute_s / time_s, memory_s / time_s
        rise = max(core_mhz - FLOOR_MHZ, 0) / (CORE_MHZ[-1] - FLOOR_MHZ)
        volts = (FLOOR_V + (TOP_V - FLOOR_V) * rise**1.5) / TOP_V
        cores_w = (30 + 200 * computing + 60 * moving) * core * volts**2
        return Response(time_s, 35 * volts + cores_w + (15 + 80 * moving) * memory, core_mhz)
