"""One GPU of the stand-in driver, as tests and their applications see it."""

import ctypes
import math
import os
from ctypes import c_double
from functools import cache
from typing import NamedTuple


class Kernel(NamedTuple):
    """Synthetic. The shares say how much of its time follows each clock."""

    tag: int
    top_s: float
    core_share: float
    mem_share: float
    top_w: float


KERNELS = {
    "compute": Kernel(0, 0.030, 1.0, 0.0, 300),
    "memory": Kernel(1, 0.030, 0.0, 0.9, 200),
    "extra": Kernel(2, 0.030, 0.5, 0.0, 250),
}


AMD_MODELS = ("MI210", "MI250X", "MI300A")


class Truth(NamedTuple):
    calls: float
    time_s: float
    energy_j: float
    mhz_s: float

    @property
    def mean_mhz(self):
        return self.mhz_s / self.time_s


def attach(library, state):
    driver = ctypes.CDLL(str(library))
    driver.standin_get.restype = c_double
    driver.standin_attach(os.fsencode(state))
    return driver


@cache
def own_gpu(index=0):
    """In an application. Like CUDA, it counts the visible GPUs only."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
    name = (shown or "0,1,2,3,4,5,6,7").split(",")[index]
    driver = attach("libnvidia-ml.so.1", os.environ["STANDIN_STATE"])
    return Gpu(driver, int(name.removeprefix("GPU-")[0]))


class Gpu:
    """The knobs that standin.c lists are read as attributes, and changed with `set`."""

    def __init__(self, driver, index):
        self.driver, self.index = driver, index

    @property
    def uuid(self):
        rest = "000aaaabbbbcccc" if self.rocm else "000aaaa-bbbb-cccc-dddd-eeeeffff0000"
        return f"GPU-{self.index}{rest}"

    def __getattr__(self, name):
        value = self.driver.standin_get(self.index, name.encode())
        if math.isnan(value):
            raise AttributeError(name)
        return value

    def set(self, **knobs):
        for name, value in knobs.items():
            getattr(self, name)  # raises for a name that does not exist
            self.driver.standin_set(self.index, name.encode(), c_double(value))

    def request(self, name, value):
        """As a driver's setter does: the clocks follow after a lag."""
        self.driver.standin_request(self.index, name.encode(), c_double(value))

    def become_amd(self, rocm=700, model="MI210"):
        """`rocm` is the version, so 612 for 6.1.2. Call it on every GPU of the node."""
        self.set(rocm=rocm, amd_model=AMD_MODELS.index(model), step_s=0.001)

    def settings(self):
        return self.core_lock_mhz, self.mem_lock_mhz, self.limit_w, self.ecc_pending

    def reboot(self):
        self.set(ecc=self.ecc_pending, core_lock_mhz=0, mem_lock_mhz=0, limit_w=400, counter_j=0)

    def launch(self, kernel, work=1.0):
        tag, top_s, *rest = kernel
        self.driver.standin_launch(self.index, tag, *map(c_double, (top_s * work, *rest)))

    def synchronize(self):
        self.driver.standin_synchronize(self.index)

    def run(self, name, work=1.0):
        self.launch(KERNELS[name], work)
        self.synchronize()

    def truth(self, name):
        out = (c_double * 4)()
        self.driver.standin_truth(self.index, KERNELS[name].tag, out)
        return Truth(*out)
