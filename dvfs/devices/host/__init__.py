"""The sensors of the CPU, the memory and the whole node. One file for each source."""

import os
from dataclasses import replace
from pathlib import Path

from dvfs.devices.host import cray, hwmon, rapl
from dvfs.devices.host.base import Host, Part
from dvfs.devices.host.sysfs import read_text

# The first that has a part counts for it. Cray also meters the node, so with its parts the
# remainder, "other", does not hold the disagreement of two meters.
SOURCES = (cray, rapl, hwmon)


# By PCI vendor, the classes of its GPUs for computing. AMD's of the VGA class are left out, since
# those are mostly the processor's own.
GPU_CLASSES = {"0x10de": ("0x0300", "0x0302"), "0x1002": ("0x0380", "0x1200")}


def _root() -> Path:
    return Path(os.environ.get("DVFS_SYSFS") or "/sys")


def installed_gpus() -> int:
    """Those on the PCI bus, which a container or a cgroup hides from the driver alone."""
    return sum(
        read_text(device / "class").startswith(GPU_CLASSES.get(read_text(device / "vendor"), ()))
        for device in _root().glob("bus/pci/devices/*")
    )


def find_host() -> Host:
    """Every sensor that can be read now. For each part, those of one source count."""
    root = _root()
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
