"""The hwmon sensors whose coverage is known: AMD's sockets, and NVIDIA's Grace."""

import re
from pathlib import Path

from dvfs.devices.host.base import Host, Part, SensorInfo
from dvfs.devices.host.sysfs import FileSensor, read_text

# By label, since Grace's chip can lack a name. Cores and Grace's CPU and SysIO rails lie inside
# their socket. A module holds the GPU as well, and is what that GPU's driver meters.
LABELS: dict[str, Part] = {
    r"Esocket\d+": "cpu",
    r"Grace Power Socket \d+": "cpu",
    r"Module Power Socket \d+": "gpu",
}
LABEL_FILE = re.compile(r"((energy|power)\d+)_(?:label|oem_info)")


def find(root: Path) -> Host:
    folder = root / "class/hwmon"
    sensors: dict[str, FileSensor] = {}
    for path in sorted((*folder.glob("hwmon*/*"), *folder.glob("hwmon*/device/power*"))):
        if not (match := LABEL_FILE.fullmatch(path.name)):
            continue
        label = read_text(path)
        part = next((part for known, part in LABELS.items() if re.fullmatch(known, label)), None)
        if part is None:
            continue
        reading = path.with_name(f"{match[1]}_input")
        if match[2] == "power" and not reading.exists():
            reading = path.with_name(f"{match[1]}_average")
        info = SensorInfo(f"hwmon {label}", "hwmon", part, match[2] == "energy", part != "gpu")
        sensors.setdefault(label, FileSensor(info, reading, unit=1e-6))
    host = Host()
    for sensor in sensors.values():
        sensor.join(host, "Ask an administrator to make the hwmon sensors readable.")
    return host
