"""Large-scale solenoidal driving: Fourier modes that follow an Ornstein-Uhlenbeck process."""

import math
from itertools import product

import numpy as np
from gpulib.cuda import Array

from sphlib.vectors import dot

# (3, modes): one or two waves across the box. A mode and its opposite are the same real wave.
WAVEVECTORS = (2 * math.pi) * np.array(
    [n for n in product(range(-2, 3), repeat=3) if n > (0, 0, 0) and dot(n, n) <= 4]
).T.copy()
MODE_COUNT = WAVEVECTORS.shape[1]
CORRELATION_TIME = 1.5  # about one turnover of the largest eddies at Mach 0.3


class Stirring:
    """A random divergence-free field with an expected root mean square of 1.

    The random numbers are drawn on the host, so that a seed means the same on every back end.
    """

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.cosines, self.sines = self.draw(), self.draw()

    def draw(self) -> Array:
        noise = self.random.standard_normal(WAVEVECTORS.shape)
        along = WAVEVECTORS * dot(WAVEVECTORS, noise) / dot(WAVEVECTORS, WAVEVECTORS)
        # The part along the wavevector would compress; two directions per mode remain.
        return (noise - along) / math.sqrt(2 * MODE_COUNT)

    def evolve(self, dt: float) -> None:
        kept = math.exp(-dt / CORRELATION_TIME)
        renewed = math.sqrt(1 - kept**2)
        self.cosines = kept * self.cosines + renewed * self.draw()
        self.sines = kept * self.sines + renewed * self.draw()
