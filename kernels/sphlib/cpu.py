"""The hot loops in NumPy, which are also the reference for `loops.cu`.

Gradients follow the integral approach to derivatives (IAD), and the artificial viscosity the signal
velocity. A rank's own particles come first and its halo after them; results cover the own ones.
"""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from gpulib.cuda import Array
from scipy.spatial import KDTree

from sphlib.hydro import SPREAD_FLOOR, VISCOSITY_ALPHA, Derivatives, Gas, Rates, viscosity_limiter
from sphlib.octree import Octree
from sphlib.particles import Particles, nearest_image
from sphlib.stirring import WAVEVECTORS, Stirring
from sphlib.vectors import dot, invert_symmetric


@dataclass(frozen=True)
class Pairs:
    """Every two particles of which one lies in the other's support, listed once."""

    i: Array
    j: Array
    gap: Array  # (3, pairs), from i to the nearest image of j
    distance: Array
    kernel_i: Array  # with the support of i
    kernel_j: Array
    owned: int
    visits: int  # the neighbours of all owned particles

    def total(self, to_i: Array, to_j: Array) -> Array:
        """Give each end of every pair its share, and total the shares per owned particle."""
        total_i = np.bincount(self.i, weights=to_i, minlength=self.owned)[: self.owned]
        return total_i + np.bincount(self.j, weights=to_j, minlength=self.owned)[: self.owned]

    def difference(self, field: Array) -> Array:
        return field.take(self.j, axis=1) - field.take(self.i, axis=1)


def kernel(distance: Array, support: Array) -> Array:
    """Wendland C2. Unlike a spline, it does not clump particles in pairs."""
    q = np.minimum(distance / support, 1.0)
    falloff = (1 - q) * (1 - q)
    return 21 / (2 * math.pi) * falloff * falloff * (1 + 4 * q) / (support * support * support)


def find_neighbors(xp: ModuleType, particles: Particles, owned: int) -> Pairs:
    support, box = particles.support, particles.box
    points = particles.position.T % box
    everyone = KDTree(points, boxsize=box)
    # A search has one radius, so particles of much the same support search together.
    size_class = np.floor(3 * np.log2(support))
    found = []
    for members in (np.flatnonzero(size_class == value) for value in np.unique(size_class)):
        near = KDTree(points[members], boxsize=box).sparse_distance_matrix(
            everyone, support[members].max(), output_type="ndarray"
        )
        i, j = members[near["i"]], near["j"]
        is_wider = (support[i] > support[j]) | ((support[i] == support[j]) & (i < j))
        keep = is_wider & (near["v"] < support[i]) & (np.minimum(i, j) < owned)
        found.append((i[keep], j[keep]))

    i, j = (np.concatenate(ends) for ends in zip(*found, strict=True))
    position = particles.position
    gap = nearest_image(np, position.take(j, axis=1) - position.take(i, axis=1), box)
    distance = np.sqrt(dot(gap, gap))
    kernel_i, kernel_j = kernel(distance, support[i]), kernel(distance, support[j])
    visits = int((i < owned).sum() + ((j < owned) & (kernel_j > 0)).sum())
    return Pairs(i, j, gap, distance, kernel_i, kernel_j, owned, visits)


def density(xp: ModuleType, particles: Particles, pairs: Pairs) -> Array:
    own_weight = kernel(0.0, particles.support[: pairs.owned])
    return particles.mass * (pairs.total(pairs.kernel_i, pairs.kernel_j) + own_weight)


def velocity_derivatives(
    xp: ModuleType, particles: Particles, pairs: Pairs, density: Array
) -> Derivatives:
    """Divergence and curl, exact for a linear flow however disordered the particles are."""
    volume = particles.mass / density
    weight_i, weight_j = pairs.kernel_i * volume[pairs.j], pairs.kernel_j * volume[pairs.i]

    def moment(difference: Array, axis: int) -> Array:
        term = difference * pairs.gap[axis]  # both change sign, so both ends see the same term
        return pairs.total(term * weight_i, term * weight_j)

    spread = np.empty((3, 3, pairs.owned))
    for row in range(3):
        for column in range(row + 1):
            spread[row, column] = spread[column, row] = moment(pairs.gap[row], column)
        spread[row, row] += SPREAD_FLOOR * particles.support[: pairs.owned] ** 2
    iad_matrix = invert_symmetric(np, spread)

    relative = pairs.difference(particles.velocity)
    du, dv, dw = (  # the gradient of each component of the velocity
        dot(iad_matrix, [moment(relative[component], axis) for axis in range(3)])
        for component in range(3)
    )
    curl = np.stack([dw[1] - dv[2], du[2] - dw[0], dv[0] - du[1]])
    return Derivatives(iad_matrix, du[0] + dv[1] + dw[2], curl)


def pair_viscosity(pairs: Pairs, relative: Array, gas: Gas, limiter: Array) -> Array:
    """The viscous pressure over density squared that each end adds; zero for a receding pair."""
    i, j = pairs.i, pairs.j
    approach = np.maximum(-dot(relative, pairs.gap) / pairs.distance, 0.0)
    signal_speed = gas.sound_speed[i] + gas.sound_speed[j] + 3 * approach
    limiter_per_density = (limiter[i] + limiter[j]) / (gas.density[i] + gas.density[j])
    return VISCOSITY_ALPHA / 4 * signal_speed * approach * limiter_per_density


def momentum_energy(
    xp: ModuleType, particles: Particles, pairs: Pairs, gas: Gas, derivatives: Derivatives
) -> Rates:
    """Equal and opposite pair forces, and the heating that balances their work exactly."""
    relative = pairs.difference(particles.velocity)
    limiter = viscosity_limiter(np, gas, derivatives, particles.support)
    viscosity = pair_viscosity(pairs, relative, gas, limiter)
    pressure_term = gas.pressure / (gas.density * gas.density)
    # Only mutual neighbours push: a GPU thread sees no others. That drops a kernel's faint tail.
    mass = particles.mass * (pairs.kernel_j > 0)

    def push_from(end: Array, weight: Array) -> list[Array]:
        """What the pressure at one end adds to the acceleration of j."""
        strength = (pressure_term[end] + viscosity) * mass * weight
        return [
            strength * dot(derivatives.iad_matrix[axis].take(end, axis=1), pairs.gap)
            for axis in range(3)
        ]

    from_i, from_j = push_from(pairs.i, pairs.kernel_i), push_from(pairs.j, pairs.kernel_j)
    pushes = (from_i[axis] + from_j[axis] for axis in range(3))
    acceleration = np.stack([pairs.total(-push, push) for push in pushes])
    return Rates(acceleration, heating=-pairs.total(dot(relative, from_i), dot(relative, from_j)))


def stir(xp: ModuleType, position: Array, stirring: Stirring) -> Array:
    phase = WAVEVECTORS.T @ position  # (modes, n)
    return stirring.cosines @ np.cos(phase) + stirring.sines @ np.sin(phase)


def gravity(
    xp: ModuleType, position: Array, tree: Octree, softening: float
) -> tuple[Array, Array, int]:
    """Acceleration, potential and the number of nodes visited. All particles walk in step."""
    acceleration, potential = np.zeros(position.shape), np.zeros(position.shape[1])
    walker = np.arange(position.shape[1])
    node, visits = np.zeros_like(walker), 0
    while walker.size:
        visits += walker.size
        gap = tree.centre.take(node, axis=1) - position.take(walker, axis=1)
        squared = dot(gap, gap)
        is_far = squared >= tree.opening_squared[node]
        inverse = 1 / np.sqrt(squared + softening**2)
        depth = is_far * tree.mass[node] * inverse
        potential[walker] -= depth
        acceleration[:, walker] += depth * inverse * inverse * gap
        node = np.where(is_far, tree.skip[node], node + 1)
        walker, node = walker[node < tree.count], node[node < tree.count]
    return acceleration, potential, visits
