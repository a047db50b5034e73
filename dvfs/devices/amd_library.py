"""The `amdsmi` module of any ROCm version: finding it, and calling it safely."""

import os
import sys
import threading
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

from dvfs.devices.base import NoGpuError, sysfs
from dvfs.errors import DvfsError

NOT_SUPPORTED, NO_PERMISSION = 2, 10
REMEDY = "Load the site's ROCm module, or set ROCM_PATH to the folder of ROCm."


class Smi:
    def __init__(self, module: Any) -> None:
        self.module = module
        self._turn = threading.Lock()  # the library is not thread-safe before ROCm 7.2

    def has(self, name: str) -> bool:
        return hasattr(self.module, f"amdsmi_{name}")

    def call(self, name: str, *args: Any) -> Any:
        with self._turn:
            return getattr(self.module, f"amdsmi_{name}")(*args)

    def ask(self, name: str, *args: Any) -> Any:
        """Older versions and smaller cards lack many calls, and then the answer is None."""
        try:
            return self.call(name, *args)
        except (self.module.AmdSmiException, AttributeError):
            return None


@cache
def load() -> Smi | None:
    """None on a machine without AMD's driver."""
    shipped = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "share/amd_smi").absolute()
    sys.path.append(str(shipped))
    try:
        with redirect_stdout(None):  # where it complains of a missing library
            import amdsmi
        amdsmi.amdsmi_init()
    except Exception as error:  # KeyError, OSError, AttributeError or its own, by version
        if not (sysfs() / "class/kfd").exists():
            return None
        if isinstance(error, ModuleNotFoundError):  # as on any laptop with AMD graphics
            raise NoGpuError(
                f"No GPU found: AMD's driver is loaded, but its amdsmi module is missing. {REMEDY}"
            ) from None
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise DvfsError(
            f"AMD's amdsmi module does not work ({cause}). It has to be of the same version as "
            f"ROCm's library, so remove any that pip installed. {REMEDY}"
        ) from None
    finally:
        sys.path.remove(str(shipped))
    return Smi(amdsmi)
