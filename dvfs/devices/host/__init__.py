"""The sensors of the CPU, the memory and the whole node. One file for each source."""

import os
from dataclasses import replace
from pathlib import Path

from dvfs.devices.host import cray, hwmon, rapl
from dvfs.devices.host.base import Host, Part

# The first that has a part counts for it. Cray also meters the node, so with its parts the
# remainder, "other", does not hold the disagreement of two meters.
SOURCES = (cray, rapl, hwmon)


def find_host() -> Host:
    """Every sensor that can be read now. For each part, those of one source count."""
    root = Path(os.environ.get("DVFS_SYSFS") or "/sys")
    host = Host()
    counted: set[Part] = set()
    for source in SOURCES:
        found = source.find(root)
        # One socket of two is not the CPU's energy.
        barred = counted | found.unreadable.keys()
        for sensor in found.sensors:
            if sensor.info.part in barred:
                sensor.info = replace(sensor.info, counts=False)
            elif sensor.info.counts:
                counted.add(sensor.info.part)
        host.sensors += found.sensors
        host.unreadable = found.unreadable | host.unreadable
    for part in counted:
        host.unreadable.pop(part, None)
    return host
