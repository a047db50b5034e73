"""Find the application's GPUs and wait for them, through whichever framework it has imported.

Nothing here imports a framework or creates a context. A GPU's index is the framework's, which
counts the visible ones only.
"""

from __future__ import annotations

import os
import sys

from dvfs.runtime.layout import SIZE_VARIABLES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CupyQueue:
    """CuPy knows this thread's context only, so the driver is asked about the others."""

    def __init__(self, cupy: Any) -> None:
        import ctypes  # as CuPy has done already

        self.cuda, self.ctypes = cupy.cuda, ctypes
        self.driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)

    def current(self) -> int | None:
        return self.cuda.runtime.getDevice() if self.cuda.driver.ctxGetCurrent() else None

    def contexts(self) -> list[int]:
        count, flags, active = (self.ctypes.pointer(self.ctypes.c_int()) for _ in range(3))
        self.driver.cuDeviceGetCount(count)  # stays 0 until the application starts CUDA
        state = self.driver.cuDevicePrimaryCtxGetState
        current = self.current()  # whose context need not be the primary one
        return [
            index
            for index in range(count[0])
            if index == current or (not state(index, flags, active) and active[0])
        ]

    def address(self, index: int | None = None) -> str:
        return str(self.cuda.Device(gpus_of(self)[0] if index is None else index).pci_bus_id)

    def is_recording(self) -> bool:
        return self.current() is not None and self.cuda.get_current_stream().is_capturing()

    def drain(self, index: int) -> None:
        if self.current() is not None:
            self.cuda.Device(index).synchronize()
            return
        # CuPy would switch back to GPU 0 afterwards, and so create a context there.
        driver, context = self.driver, self.ctypes.pointer(self.ctypes.c_void_p())
        failed = driver.cuDevicePrimaryCtxRetain(context, index)
        if not failed:
            driver.cuCtxPushCurrent_v2(context.contents)
            failed = driver.cuCtxSynchronize()
            driver.cuCtxPopCurrent_v2(context)
            driver.cuDevicePrimaryCtxRelease_v2(index)
        if failed:
            raise RuntimeError(f"CUDA error {failed}")


class RocmCupyQueue(CupyQueue):
    """CuPy has no context calls on ROCm, so each thread has its current GPU and no other."""

    def __init__(self, cupy: Any) -> None:
        # Any question would start ROCm, after which the application could no longer fork.
        if "/dev/kfd" not in (os.path.realpath(file) for file in os.scandir("/proc/self/fd")):
            raise OSError("ROCm has not started")
        self.cuda = cupy.cuda

    def current(self) -> int:
        return int(self.cuda.runtime.getDevice())

    def contexts(self) -> list[int]:
        return [self.current()]

    def is_recording(self) -> bool:
        try:
            return super().is_recording()
        except RuntimeError:  # this build cannot capture
            return False


class TorchQueue:
    def __init__(self, torch: Any) -> None:
        self.torch = torch

    def current(self) -> int:
        return int(self.torch.cuda.current_device())

    def contexts(self) -> list[int]:
        if not self.torch.cuda.is_initialized():
            return []
        indices = range(self.torch.cuda.device_count())
        return [index for index in indices if self.torch._C._cuda_hasPrimaryContext(index)]

    def address(self, index: int | None = None) -> str:
        gpu = self.torch.cuda.get_device_properties(gpus_of(self)[0] if index is None else index)
        if self.torch.version.hip:  # whose UUID is not the one that amdsmi gives
            return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
        return f"GPU-{gpu.uuid}"

    def is_recording(self) -> bool:
        torch = self.torch
        return bool(torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing())

    def drain(self, index: int) -> None:
        self.torch.cuda.synchronize(index)


Queue = CupyQueue | TorchQueue


def _cupy_queue(cupy: Any) -> CupyQueue:
    return RocmCupyQueue(cupy) if cupy.cuda.runtime.is_hip else CupyQueue(cupy)


def find_queues() -> list[Queue]:
    """The frameworks through which the process holds a GPU. Any one's wait serves all."""
    found: list[Queue] = []
    for name, kind in (("torch", TorchQueue), ("cupy", _cupy_queue)):
        try:
            if name in sys.modules and (queue := kind(sys.modules[name])).contexts():
                found.append(queue)
        except Exception:  # half imported, or the driver is not loaded yet
            continue
    return found


def _is_one_of_several_ranks() -> bool:
    size = next((os.environ[name] for name in SIZE_VARIABLES if name in os.environ), None)
    return "PALS_RANKID" in os.environ if size is None else size != "1"  # PALS gives no size


def gpus_of(queue: Queue, main_thread: bool = True) -> list[int]:
    """The GPUs that this thread's regions are about, the current one first."""
    current, held = queue.current(), queue.contexts()
    if current is None:
        return held if main_thread else []
    if current not in held:  # tensors can live on cuda:1 while the current device is still 0
        return held
    if not main_thread:
        return [current]
    stray = 0 if _is_one_of_several_ranks() else None  # ranks touch GPU 0 before they choose
    return [current, *(index for index in held if index not in (current, stray))]


def jax_is_running() -> bool:
    """Asking JAX for its devices would start it."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bridge is not None and bool(getattr(bridge, "_backends", True))


def jax_is_tracing() -> bool:
    is_clean = getattr(sys.modules.get("jax._src.core"), "trace_state_clean", None)
    return is_clean is not None and not is_clean()


def drain_jax() -> None:
    """JAX has no device-wide wait, but all work whose result is kept ends in a live array."""
    for array in sys.modules["jax"].live_arrays():
        try:
            array.block_until_ready()
        except RuntimeError:
            if not array.is_deleted():  # by another thread, just now
                raise
