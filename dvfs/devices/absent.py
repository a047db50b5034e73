"""Takes the place of a GPU where only time and the host's sensors are measured."""

from dvfs.devices.base import Channel, GpuInfo
from dvfs.errors import DvfsError

NO_GPU = "cpu"  # as --device


class NoGpu:
    def __init__(self) -> None:
        self.info = GpuInfo("the host alone", NO_GPU)

    def read(self, channel: Channel) -> float | None:
        return None

    def compute_pids(self) -> list[int]:
        return []

    def foreign_lock_mhz(self) -> int | None:
        return None

    def performance_level(self) -> str | None:
        return None

    def write(self, axis: str, value: float | str | None) -> None:
        raise DvfsError("dvfs sets the clocks of GPUs only. Leave out --device cpu.")
