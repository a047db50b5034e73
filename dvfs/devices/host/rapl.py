"""RAPL, the energy counters of Intel and AMD CPUs, through powercap."""

import time
from pathlib import Path

from dvfs.devices.host.base import Host, Part, SensorInfo
from dvfs.devices.host.sysfs import FileSensor, read_number, read_text

MOST_W = 5000  # far above any socket
REMEDY = (
    "Linux shows RAPL to root only. Ask an administrator to run "
    "`chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj` after each boot."
)


def find(root: Path) -> Host:
    # The colon leaves out intel-rapl-mmio, a second door to the same counters.
    folder = root / "class/powercap"
    paths = (*folder.glob("intel-rapl:*/intel-rapl:*"), *folder.glob("intel-rapl:*"))
    zones = {path.name: path for path in paths}
    names = {zone: read_text(path / "name") for zone, path in zones.items()}
    sensors: dict[str, Counter] = {}
    for zone, name in sorted(names.items()):
        part: Part
        if name.startswith("package-"):
            part = "cpu"
        elif name == "dram":  # every socket has one of this name
            package = names.get(zone.rpartition(":")[0]) or zone.partition(":")[2]
            part, name = "memory", f"dram-{package.removeprefix('package-')}"
        elif name.startswith("psys"):  # what it covers beyond the package is up to the board
            part = "node"
        else:  # core and uncore lie inside the package
            continue
        info = SensorInfo(f"rapl {name}", "rapl", part, is_counter=True, counts=part != "node")
        sensors.setdefault(name, Counter(info, zones[zone]))
    host = Host()
    for sensor in sensors.values():
        sensor.join(host, REMEDY)
    return host


class Counter(FileSensor):
    """Where a fall is not known to be a wrap it is passed on, and the analysis leaves a gap."""

    def __init__(self, info: SensorInfo, zone: Path) -> None:
        super().__init__(info, zone / "energy_uj", unit=1e-6)
        self._range_uj = read_number(zone / "max_energy_range_uj") or 0
        self._wrapped_uj = self._last_uj = 0
        self._last_s = 0.0

    def read(self) -> float | None:
        now_uj, now_s = read_number(self.path), time.monotonic()
        if now_uj is None:
            return None
        if now_uj < self._last_uj <= self._range_uj:
            # A counter that restarts, as after a suspend, would pass for a wrap of many kJ.
            used_j = (now_uj + self._range_uj - self._last_uj) * self.unit
            if used_j <= MOST_W * (now_s - self._last_s + 1):
                self._wrapped_uj += self._range_uj
        self._last_uj, self._last_s = now_uj, now_s
        return (self._wrapped_uj + now_uj) * self.unit
