"""Keep two users off one GPU, though neither can see the other's state folder.

The claim is a lock on the GPU's device file. Only somebody who may use the GPU can take it, and
they could as well keep the GPU busy. So it counts for no more than that: --force overrides it, and
restoring never asks.
"""

import fcntl
import os

from dvfs.devices.base import GpuInfo, sysfs


def claim(info: GpuInfo) -> bool:
    """Until this process ends. False if somebody else has it."""
    if info.device_file is None:
        return True
    try:
        file = os.open(sysfs().parent / "dev" / info.device_file, os.O_RDONLY | os.O_NONBLOCK)
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True
