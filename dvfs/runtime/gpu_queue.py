"""Wait for asynchronous GPU work, through whichever framework the application has imported.

Nothing here imports a framework or creates a CUDA context.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class CupyQueue:
    def __init__(self, cupy: Any) -> None:
        self.cuda = cupy.cuda

    def in_use(self) -> bool:
        return bool(self.cuda.driver.ctxGetCurrent())

    def address(self) -> str:
        return str(self.cuda.Device().pci_bus_id)

    def is_recording(self) -> bool:
        return bool(self.cuda.get_current_stream().is_capturing())

    def drain(self) -> None:
        self.cuda.Device().synchronize()


class TorchQueue:
    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.index = 0

    def in_use(self) -> bool:
        cuda = self.torch.cuda
        if not cuda.is_initialized():
            return False
        # Tensors can live on cuda:1 while the current device is still 0, with no context.
        for index in (cuda.current_device(), *range(cuda.device_count())):
            if self.torch._C._cuda_hasPrimaryContext(index):
                self.index = index
                return True
        return False

    def address(self) -> str:
        return f"GPU-{self.torch.cuda.get_device_properties(self.index).uuid}"

    def is_recording(self) -> bool:
        torch = self.torch
        return bool(torch.compiler.is_compiling() or torch.cuda.is_current_stream_capturing())

    def drain(self) -> None:
        self.torch.cuda.synchronize(self.index)


Queue = CupyQueue | TorchQueue


def find_queues() -> list[Queue]:
    """The frameworks that hold a GPU context in this thread."""
    found: list[Queue] = []
    for name, kind in (("torch", TorchQueue), ("cupy", CupyQueue)):
        try:
            queue = kind(sys.modules[name])
            if queue.in_use():
                found.append(queue)
        except Exception:  # not imported, half imported, or CUDA is not initialised yet
            continue
    return found


def wait_for_jax(result: object) -> None:
    """JAX has no device-wide wait, so a decorated function's result stands in for it."""
    try:
        sys.modules["jax"].block_until_ready(result)
    except Exception:  # a tracer, or an error that the application will meet by itself
        return
