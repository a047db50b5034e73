"""The state of the gas, and its order in memory."""

import math
from dataclasses import dataclass, replace
from types import ModuleType

from gpulib.cuda import Array

NEIGHBORS = 100  # per particle; fewer makes the Wendland kernel biased
MAX_SUPPORT = 1 / 3  # of the box, so that no particle meets two images of another
KEY_BITS = 21  # per axis, so that a key fits a signed 64-bit integer
# Each pass splits the groups of bits in two, until two zeros follow every bit.
SPREAD_PASSES = (
    (32, 0x001F00000000FFFF),
    (16, 0x001F0000FF0000FF),
    (8, 0x100F00F00F00F00F),
    (4, 0x10C30C30C30C30C3),
    (2, 0x1249249249249249),
)
STATE_FIELDS = 12


class SimulationError(Exception):
    """The run cannot go on, or its result cannot be trusted."""


@dataclass(frozen=True)
class Particles:
    position: Array  # (3, n)
    velocity: Array  # (3, n)
    internal_energy: Array  # (n,), per unit mass
    support: Array  # (n,), the kernel's radius
    acceleration: Array  # (3, n), of the last step
    heating: Array  # (n,), of the last step
    mass: float  # of one particle
    gamma: float  # the adiabatic index
    box: float  # the edge of the periodic cube

    @property
    def count(self) -> int:
        return int(self.position.shape[1])

    def packed(self, xp: ModuleType) -> Array:
        """(STATE_FIELDS, n): all that moves with a particle."""
        motion = [self.position, self.velocity, self.acceleration]
        return xp.vstack([*motion, self.internal_energy, self.support, self.heating])

    def unpacked(self, state: Array) -> "Particles":
        motion = {"position": state[:3], "velocity": state[3:6], "acceleration": state[6:9]}
        return replace(
            self, **motion, internal_energy=state[9], support=state[10], heating=state[11]
        )


def support_for(volume: Array) -> Array:
    """The radius of a sphere that holds `NEIGHBORS` particles of this volume."""
    return (3 * NEIGHBORS / (4 * math.pi) * volume) ** (1 / 3)


def nearest_image(xp: ModuleType, gap: Array, box: float) -> Array:
    return gap - box * xp.rint(gap / box)


def morton_keys(xp: ModuleType, position: Array) -> Array:
    """Of positions in the unit cube. Particles in one cell of any level share a prefix."""
    # Wrapping a tiny negative coordinate rounds it up to exactly 1.
    bits = xp.minimum((position * 2**KEY_BITS).astype(xp.int64), 2**KEY_BITS - 1)
    for shift, mask in SPREAD_PASSES:
        bits = (bits | (bits << shift)) & mask
    return (bits[0] << 2) | (bits[1] << 1) | bits[2]


def wrap_and_sort(xp: ModuleType, particles: Particles) -> Particles:
    """Order the particles along a Morton curve, so that neighbours are close in memory too."""
    wrapped = replace(particles, position=particles.position % particles.box)
    order = xp.argsort(morton_keys(xp, wrapped.position / particles.box))
    return wrapped.unpacked(wrapped.packed(xp).take(order, axis=1))
