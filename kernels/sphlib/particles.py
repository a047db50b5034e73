"""The state of the gas, and its order in memory."""

import math
from dataclasses import dataclass, replace
from types import ModuleType

from sphlib.vectors import Array

NEIGHBORS = 100  # per particle at the mean density; fewer makes the Wendland kernel biased
KEY_BITS = 21  # per axis, so that a key fits a signed 64-bit integer
# Each pass splits the groups of bits in two, until two zeros follow every bit.
SPREAD_PASSES = (
    (32, 0x001F00000000FFFF),
    (16, 0x001F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)


@dataclass(frozen=True)
class Particles:
    position: Array  # (3, n)
    velocity: Array  # (3, n)
    internal_energy: Array  # (n,), per unit mass
    mass: float  # of one particle
    support: float  # the kernel's radius; one for all, as subsonic flow barely compresses

    @property
    def count(self) -> int:
        return int(self.position.shape[1])


def support_for(side: int) -> float:
    """The radius of a sphere that holds `NEIGHBORS` of side³ particles."""
    return math.cbrt(3 * NEIGHBORS / (4 * math.pi)) / side


def lattice(xp: ModuleType, side: int) -> Array:
    index = xp.arange(side**3)
    return (xp.stack([index // side**2, index // side % side, index % side]) + 0.5) / side


def grid_coordinates(xp: ModuleType, position: Array, cells_per_edge: int) -> Array:
    # Wrapping a tiny negative coordinate rounds it up to exactly 1.
    return xp.minimum((position * cells_per_edge).astype(xp.int64), cells_per_edge - 1)


def morton_keys(xp: ModuleType, position: Array) -> Array:
    bits = grid_coordinates(xp, position, 2**KEY_BITS)
    for shift, mask in SPREAD_PASSES:
        bits = (bits | (bits << shift)) & mask
    return (bits[0] << 2) | (bits[1] << 1) | bits[2]


def wrap_and_sort(xp: ModuleType, particles: Particles) -> Particles:
    """Order the particles along a Morton curve, so that neighbours are close in memory too."""
    position = particles.position - xp.floor(particles.position)
    order = xp.argsort(morton_keys(xp, position))
    return replace(
        particles,
        position=position.take(order, axis=1),
        velocity=particles.velocity.take(order, axis=1),
        internal_energy=particles.internal_energy[order],
    )
