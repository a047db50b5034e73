"""Memory-bound programs. An element is an entry of one array."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
from gpulib.cuda import BLOCK_THREADS, Kernels

from suitelib.program import Program

launch = Kernels(Path(__file__).with_suffix(".cu")).launch

TRANSPOSE_TILE = 32  # as in memory.cu


class Triad(Program):
    """STREAM's a = b + scale × c, in double precision."""

    kind, gpu_repeats, tolerance = "memory", 100, 1e-14
    elements: ClassVar = {"numpy": 2**16, "cupy": 2**26}
    SCALE = 3.0

    def prepare(self, elements: int) -> None:
        b, c = self.random.random((2, elements))
        at = self.allocate_result(elements, dtype=np.float64)
        self.expected = b[at] + self.SCALE * c[at]
        self.b, self.c = self.xp.asarray(b), self.xp.asarray(c)
        self.flops, self.bytes = 2 * elements, 3 * b.nbytes

    def run_numpy(self) -> None:
        np.add(self.b, self.SCALE * self.c, out=self.result)

    def run_cuda(self) -> None:
        launch(self.xp, "triad", self.b.size, self.b.size, self.b, self.SCALE, self.c, self.result)


class Stencil(Program):
    """The seven-point Laplacian on a periodic cube."""

    kind, gpu_repeats = "memory", 200
    implementations = ("naive", "marching")
    elements: ClassVar = {"numpy": 56**3, "cupy": 416**3}

    def prepare(self, elements: int) -> None:
        self.n = n = round(math.cbrt(elements))
        field = self.noise(n, n, n)
        at = np.array(self.allocate_result(n, n, n))
        offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])[:, :, None]
        centre = field[*at].astype(float)
        self.expected = sum(field[*(at + offset) % n] - centre for offset in offsets)
        self.field = self.xp.asarray(field)
        self.flops, self.bytes = 7 * n**3, 2 * field.nbytes

    def run_numpy(self) -> None:
        around = sum(np.roll(self.field, shift, axis) for shift in (-1, 1) for axis in range(3))
        np.subtract(around, 6 * self.field, out=self.result)

    def run_cuda(self) -> None:
        threads = self.n**2 if self.implementation == "marching" else self.n**3
        launch(self.xp, f"stencil_{self.implementation}", threads, self.n, self.field, self.result)


class Transpose(Program):
    """Of a square matrix."""

    kind, gpu_repeats, tolerance = "memory", 200, 0.0
    implementations = ("naive", "tiled")
    elements: ClassVar = {"numpy": 448**2, "cupy": 8192**2}

    def prepare(self, elements: int) -> None:
        self.n = n = math.isqrt(elements)
        matrix = self.noise(n, n)
        row, column = self.allocate_result(n, n)
        self.matrix, self.expected = self.xp.asarray(matrix), matrix[column, row]
        self.flops, self.bytes = 0, 2 * matrix.nbytes

    def run_numpy(self) -> None:
        self.result[:] = self.matrix.T

    def run_cuda(self) -> None:
        tiles = math.ceil(self.n / TRANSPOSE_TILE) ** 2
        threads = tiles * BLOCK_THREADS if self.implementation == "tiled" else self.n**2
        name = f"transpose_{self.implementation}"
        launch(self.xp, name, threads, self.n, self.matrix, self.result)
