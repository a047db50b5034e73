"""The pm_counters of HPE/Cray nodes: whole joules and watts, about ten times a second."""

import re
from pathlib import Path

from dvfs.devices.host.base import Host, Part, SensorInfo
from dvfs.devices.host.sysfs import FileSensor, read_text

FILE = re.compile(r"(?:(cpu|memory|accel)([0-9]*)_)?(energy|power)")
PARTS: dict[str | None, Part] = {None: "node", "cpu": "cpu", "memory": "memory", "accel": "gpu"}
TRIES = 3


def find(root: Path) -> Host:
    folder = root / "cray/pm_counters"
    files = {match[0]: match for path in folder.glob("*") if (match := FILE.fullmatch(path.name))}
    host = Host()
    for name, match in sorted(files.items()):
        component, index, quantity = match.groups()
        part = PARTS[component]
        has_counter = quantity == "power" and name.replace("power", "energy") in files
        if has_counter and part != "node":  # one twin is enough to compare the two kinds
            continue
        has_total = bool(index) and any(f"{component}_{q}" in files for q in ("energy", "power"))
        counts = not (part == "gpu" or has_counter or has_total)
        info = SensorInfo(f"cray {name}", "cray", part, quantity == "energy", counts)
        Reading(info, folder / name).join(host, "Ask an administrator to make it readable.")
    return host


class Reading(FileSensor):
    def __init__(self, info: SensorInfo, path: Path) -> None:
        super().__init__(info, path, unit=1.0)
        self._freshness = path.with_name("freshness")

    def read(self) -> float | None:
        """A value is only valid if no update came while it was read."""
        before = read_text(self._freshness)
        for _ in range(TRIES):
            value = super().read()
            after = read_text(self._freshness)
            if after == before:
                return value
            before = after
        return None
