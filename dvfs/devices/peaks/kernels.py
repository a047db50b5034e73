"""Time GEMM and STREAM triad, and print the rates as JSON. It runs in a process of its own:

python kernels.py cupy|torch PCI_ADDRESS SECONDS
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

GEMMS = {"fp64": ("float64", 4096), "fp32": ("float32", 4096), "fp16": ("float16", 8192)}
TRIAD_LENGTH = 2**26  # 512 MB in each array, well beyond any cache
BATCH_S = 0.05  # between waits, so that the queue is seldom empty


def device_index(count: int, address_of: Callable[[int], str], wanted: str) -> int:
    def numbers(address: str) -> list[int]:
        return [int(part, 16) for part in address.partition(".")[0].split(":")]

    if count == 1:
        return 0
    for index in range(count):
        if wanted and numbers(address_of(index)) == numbers(wanted):
            return index
    raise SystemExit(f"none of its {count} GPUs is at {wanted or 'a known address'}")


class CuPy:
    def __init__(self, address: str) -> None:
        import cupy

        cuda = cupy.cuda
        count = cuda.runtime.getDeviceCount()
        device = cuda.Device(device_index(count, lambda i: cuda.Device(i).pci_bus_id, address))
        device.use()
        self.module, self.wait = cupy, device.synchronize
        self.triad = cupy.ElementwiseKernel("T b, T c", "T a", "a = b + 3 * c", "triad")

    def random(self, shape: tuple[int, ...], kind: str) -> Any:
        return self.module.random.random(shape).astype(kind, copy=False)


class Torch:
    def __init__(self, address: str) -> None:
        import torch

        def address_of(index: int) -> str:
            card = torch.cuda.get_device_properties(index)
            return f"{card.pci_domain_id:x}:{card.pci_bus_id:x}:{card.pci_device_id:x}"

        torch.cuda.set_device(device_index(torch.cuda.device_count(), address_of, address))
        self.module, self.wait = torch, torch.cuda.synchronize

    def random(self, shape: tuple[int, ...], kind: str) -> Any:
        return self.module.rand(shape, dtype=getattr(self.module, kind), device="cuda")

    def triad(self, b: Any, c: Any, a: Any) -> None:
        self.module.add(b, c, alpha=3, out=a)


def calls_per_s(kernel: Callable[[], Any], wait: Callable[[], Any], seconds: float) -> float:
    def timed_s(calls: int) -> float:
        start_s = time.perf_counter()
        for _ in range(calls):
            kernel()
        wait()
        return time.perf_counter() - start_s

    timed_s(1)  # compiles, and loads libraries
    batch = max(round(BATCH_S / timed_s(1)), 1)
    times_s = [timed_s(batch)]
    while sum(times_s) < seconds:
        times_s.append(timed_s(batch))
    settled_s = sorted(times_s[len(times_s) // 2 :])  # the first half is a burst, or a ramp
    return batch / settled_s[len(settled_s) // 2]


def measure(gpu: CuPy | Torch, seconds: float) -> dict[str, Any]:
    """On random numbers, since constants draw less power and so keep a higher clock."""
    flops_per_s = {}
    for precision, (kind, side) in GEMMS.items():
        a, b, c = (gpu.random((side, side), kind) for _ in range(3))
        gemm = partial(gpu.module.matmul, a, b, out=c)
        flops_per_s[precision] = 2 * side**3 * calls_per_s(gemm, gpu.wait, seconds)
    a, b, c = (gpu.random((TRIAD_LENGTH,), "float64") for _ in range(3))
    triads_per_s = calls_per_s(partial(gpu.triad, b, c, a), gpu.wait, seconds)
    return {"flops_per_s": flops_per_s, "bytes_per_s": 3 * 8 * TRIAD_LENGTH * triads_per_s}


if __name__ == "__main__":
    framework, address, seconds = sys.argv[1:]
    print(
        json.dumps(
            measure(CuPy(address) if framework == "cupy" else Torch(address), float(seconds))
        )
    )
