"""Which ways to set a GPU are open to this user. It only asks, since trying would be a write."""

import os
from collections.abc import Iterator
from pathlib import Path

from dvfs.devices import sudo
from dvfs.devices.base import NVIDIA, GpuInfo, sysfs
from dvfs.devices.control import DRIVER, SUDO, ZEUSD, chosen_way, zeusd_socket
from dvfs.devices.zeusd import Zeusd
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import is_read_only

CAP_SYS_ADMIN = 21


def ways_to_set(info: GpuInfo) -> Iterator[tuple[str, str]]:
    chosen = chosen_way().name
    if is_read_only():
        yield "read-only", "Writes are forbidden by DVFS_READ_ONLY. Unset it to sweep, tune or run."
    yield "--control", f"{chosen} is the way in use. dvfs never turns to another by itself."
    yield DRIVER, _driver(info)
    yield SUDO, _sudo(info, chosen == SUDO)
    yield ZEUSD, _zeusd(info, chosen == ZEUSD)


def _driver(info: GpuInfo) -> str:
    if os.geteuid():
        return f"{info.vendor} allows it to root only. `dvfs measure` and `dvfs plan` work without."
    if info.vendor != NVIDIA and sysfs().exists() and os.statvfs(sysfs()).f_flag & os.ST_RDONLY:
        return (
            "unlikely: AMD's clocks are set through /sys, which is read-only, as in a container. "
            "Start it with --privileged."
        )
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if info.vendor == NVIDIA and not int(status["CapEff"], 16) >> CAP_SYS_ADMIN & 1:
        return (
            "unlikely: this is root without CAP_SYS_ADMIN, as in a container. "
            "Start it with --cap-add SYS_ADMIN."
        )
    if Path("/proc/self/uid_map").read_text().split()[:2] != ["0", "0"]:
        return "unlikely: this is root of a container only, without the host's CAP_SYS_ADMIN."
    return "should work, as root. It was not tried."


def _sudo(info: GpuInfo, is_chosen: bool) -> str:
    if info.vendor != NVIDIA:
        return "is for NVIDIA only."
    if not os.geteuid() and not is_chosen:
        return "is of no use to root."
    if sudo.has_rule(info):
        return "allows nvidia-smi, so --control sudo should work. It was not tried."
    return "has no rule for you. Send the line below to an administrator."


def _zeusd(info: GpuInfo, is_chosen: bool) -> str:
    """It is spoken to only if the user chose it."""
    path = zeusd_socket()
    if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises in a folder closed to us)
        return f"has no socket at {path}. If the site runs it, set ZEUSD_SOCK_PATH."
    if not is_chosen:
        return f"has a socket at {path}. `dvfs doctor --control zeusd` asks it about this GPU."
    try:
        Zeusd(info, path)
    except DvfsError as error:
        return f"cannot be used. {error}"
    return f"answers at {path} and manages this GPU. Setting was not tried."
