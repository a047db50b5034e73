"""The ways to write to a GPU. The user chooses one, and there is no falling back to another."""

import os
from typing import NamedTuple

from dvfs.devices.base import Gpu, Writer
from dvfs.errors import DvfsError

WAYS = DRIVER, SUDO, ZEUSD = "driver", "sudo", "zeusd"


class Way(NamedTuple):
    name: str = DRIVER
    socket: str | None = None  # zeusd's


def zeusd_socket() -> str:
    return os.path.abspath(os.environ.get("ZEUSD_SOCK_PATH") or "/run/zeusd/zeusd.sock")  # noqa: PTH100


def chosen_way() -> Way:
    name = os.environ.get("DVFS_CONTROL", "").strip().lower() or DRIVER
    if name not in WAYS:
        raise DvfsError(
            f"--control (DVFS_CONTROL) is {os.environ['DVFS_CONTROL']!r}. Choose driver, which "
            "needs root, sudo or zeusd; `dvfs doctor` says which this machine offers."
        )
    return Way(name, zeusd_socket() if name == ZEUSD else None)


def open_writer(gpu: Gpu, way: Way, lock: int | None = None) -> Writer:
    """Refuses a way that cannot work here, and writes nothing. `lock` is the GPU's open lock."""
    if way.name == SUDO:
        from dvfs.devices.sudo import Sudo

        return Sudo(gpu.info, lock)
    if way.name == ZEUSD:
        from dvfs.devices.zeusd import Zeusd

        return Zeusd(gpu.info, way.socket or zeusd_socket())
    return gpu
