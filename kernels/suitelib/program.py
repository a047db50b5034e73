"""What every program of the suite has."""

from abc import ABC, abstractmethod
from types import ModuleType
from typing import ClassVar

import numpy as np
from gpulib.cuda import Array, to_host

SAMPLES = 64  # entries of a result that are checked, where all would take longer than the run


class Program(ABC):
    kind: ClassVar[str]
    implementations: ClassVar[tuple[str, ...]] = ("plain",)  # they differ on a GPU only
    inputs: ClassVar[tuple[str, ...]] = ("random",)
    elements: ClassVar[dict[str, int]]  # at size 1, by back end
    gpu_repeats: ClassVar[int]  # in one region, so that it outlasts a switch of clocks
    tolerance: ClassVar[float] = 1e-4  # of the largest expected value

    # `prepare` sets these. The work is that of one run, and the bytes are the least it must move.
    flops: int
    bytes: int
    result: Array
    sample: Array  # flat indices into the result
    expected: Array  # there, by another method and in double precision

    def __init__(
        self, xp: ModuleType, implementation: str, input_name: str, size: float, seed: int
    ) -> None:
        self.xp, self.implementation, self.input_name = xp, implementation, input_name
        self.random = np.random.default_rng(seed)
        self.prepare(max(round(size * self.elements[xp.__name__]), 16))

    @abstractmethod
    def prepare(self, elements: int) -> None: ...

    @abstractmethod
    def run_numpy(self) -> None: ...

    @abstractmethod
    def run_cuda(self) -> None: ...

    def run(self) -> None:
        if self.xp is np:
            self.run_numpy()
        else:
            self.run_cuda()

    def noise(self, *shape: int) -> Array:
        """On the host, so that a seed means the same on both back ends."""
        return self.random.random(shape, dtype=np.float32) - np.float32(0.5)

    def allocate_result(self, *shape: int, dtype: type = np.float32) -> tuple[Array, ...]:
        """Return the coordinates of the sample. Whatever is never written stays NaN."""
        self.result = self.xp.full(shape, np.nan, dtype=dtype)
        self.sample = self.random.integers(self.result.size, size=SAMPLES)
        return np.unravel_index(self.sample, shape)

    def is_right(self) -> bool:
        found = to_host(self.xp, self.result).ravel()
        error = np.abs(found[self.sample] - self.expected).max()
        limit = self.tolerance * np.abs(self.expected).max()
        return bool(np.isfinite(found).all() and error <= limit)
