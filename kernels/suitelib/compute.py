"""Compute-bound programs, in single precision, which every GPU is fast at."""

import math
from pathlib import Path
from typing import ClassVar

import numpy as np
from gpulib.cuda import BLOCK_THREADS, Array, Kernels

from suitelib.program import Program

launch = Kernels(Path(__file__).with_suffix(".cu")).launch

GEMM_TILE = 64  # as in compute.cu
SOFTENING = 0.05
ROWS_AT_ONCE = 256  # keeps NumPy's memory linear in an all-pairs problem


class Gemm(Program):
    """The product of two square matrices. An element is an entry of one."""

    kind, gpu_repeats = "compute", 8
    implementations = ("naive", "tiled", "cublas")
    elements: ClassVar = {"numpy": 192**2, "cupy": 4096**2}

    def prepare(self, elements: int) -> None:
        self.n = n = math.isqrt(elements)
        a, b = self.noise(n, n), self.noise(n, n)
        row, column = self.allocate_result(n, n)
        self.expected = (a[row].astype(float) * b.T[column]).sum(axis=1)
        self.a, self.b = self.xp.asarray(a), self.xp.asarray(b)
        self.flops, self.bytes = 2 * n**3, 3 * a.nbytes

    def run_numpy(self) -> None:
        np.matmul(self.a, self.b, out=self.result)

    def run_cuda(self) -> None:
        if self.implementation == "cublas":
            self.xp.matmul(self.a, self.b, out=self.result)
            return
        tiles = math.ceil(self.n / GEMM_TILE) ** 2
        threads = tiles * BLOCK_THREADS if self.implementation == "tiled" else self.n**2
        launch(self.xp, f"gemm_{self.implementation}", threads, self.n, self.a, self.b, self.result)


class NBody(Program):
    """Softened gravity between all pairs. An element is a body."""

    kind, gpu_repeats = "compute", 4
    implementations = ("naive", "tiled")
    elements: ClassVar = {"numpy": 768, "cupy": 2**17}

    def prepare(self, elements: int) -> None:
        bodies = self.noise(elements, 4)  # x, y, z, mass
        bodies[:, 3] = (1 + bodies[:, 3]) / elements
        exact, expected = bodies.astype(float), []
        for body, axis in zip(*self.allocate_result(elements, 3), strict=True):
            gap = exact[:, :3] - exact[body, :3]
            distance = np.hypot(np.linalg.norm(gap, axis=1), SOFTENING)
            expected.append((exact[:, 3] * gap[:, axis] / distance**3).sum())
        self.bodies, self.expected = self.xp.asarray(bodies), np.array(expected)
        # Gap 3, softened square 6, root 1, strength 3, sum 6.
        self.flops, self.bytes = 19 * elements**2, bodies.nbytes + self.result.nbytes

    def run_numpy(self) -> None:
        position, mass = self.bodies[:, :3].T.copy(), self.bodies[:, 3]
        for rows in batches(len(mass)):
            gap = position[:, None, :] - position[:, rows, None]
            squared = (gap * gap).sum(axis=0) + SOFTENING**2
            self.result[rows] = (gap * (mass / (squared * np.sqrt(squared)))).sum(axis=2).T

    def run_cuda(self) -> None:
        n, name = len(self.bodies), f"nbody_{self.implementation}"
        launch(self.xp, name, n, n, np.float32(SOFTENING), self.bodies, self.result)


class MriQ(Program):
    """A Fourier sum over scattered frequencies, as in MRI. An element is a voxel."""

    kind, gpu_repeats = "compute", 8
    elements: ClassVar = {"numpy": 2**9, "cupy": 2**22}
    FREQUENCIES = 512

    def prepare(self, elements: int) -> None:
        voxels, waves = self.noise(elements, 3), 20 * self.noise(self.FREQUENCIES, 4)  # k, height
        voxel, part = self.allocate_result(elements, 2)  # real, imaginary
        total = np.exp(1j * voxels[voxel].astype(float) @ waves[:, :3].T) @ waves[:, 3]
        self.expected = np.where(part, total.imag, total.real)
        self.voxels, self.waves = self.xp.asarray(voxels), self.xp.asarray(waves)
        # Phase 5, a sine and a cosine of 20 each, sums 4.
        self.flops = 49 * elements * self.FREQUENCIES
        self.bytes = voxels.nbytes + waves.nbytes + self.result.nbytes

    def run_numpy(self) -> None:
        for rows in batches(len(self.voxels)):
            phase = self.voxels[rows] @ self.waves[:, :3].T
            self.result[rows] = (np.stack([np.cos(phase), np.sin(phase)]) @ self.waves[:, 3]).T

    def run_cuda(self) -> None:
        n = len(self.voxels)
        launch(self.xp, "mriq", n, n, self.voxels, self.FREQUENCIES, self.waves, self.result)


def batches(count: int) -> list[Array]:
    return [slice(first, first + ROWS_AT_ONCE) for first in range(0, count, ROWS_AT_ONCE)]
