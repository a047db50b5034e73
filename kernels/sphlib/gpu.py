"""The functions of `cpu.py`, as launches of the kernels in `loops.cu`."""

from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from gpulib.cuda import Array, Kernels

from sphlib.hydro import SPREAD_FLOOR, VISCOSITY_ALPHA, Derivatives, Gas, Rates, viscosity_limiter
from sphlib.octree import Octree
from sphlib.particles import Particles, morton_keys
from sphlib.stirring import MODE_COUNT, WAVEVECTORS, Stirring

launch = Kernels(Path(__file__).with_name("loops.cu")).launch


@dataclass(frozen=True)
class Neighbors:
    """Those of particle i are `index[first[i]:first[i + 1]]`."""

    first: Array
    index: Array
    owned: int

    @property
    def visits(self) -> int:
        return int(self.index.shape[0])


def geometry(particles: Particles, owned: int) -> tuple[object, ...]:
    """The GEOMETRY arguments of a kernel."""
    return owned, particles.count, particles.box, particles.position, particles.support


def over_neighbors(
    xp: ModuleType, name: str, particles: Particles, neighbors: Neighbors, *arguments: object
) -> None:
    shared = (*geometry(particles, neighbors.owned), neighbors.first, neighbors.index)
    launch(xp, name, neighbors.owned, *shared, particles.mass, *arguments)


def find_neighbors(xp: ModuleType, particles: Particles, owned: int) -> Neighbors:
    """Search twice, to count and then to fill, so that the lists take no more than they need."""
    keys = morton_keys(xp, particles.position / particles.box)
    order = xp.argsort(keys).astype(xp.int32)
    cells = (*geometry(particles, owned), keys[order], order)
    counts = xp.zeros(owned + 1, dtype=xp.int64)
    launch(xp, "count_neighbors", owned, *cells, counts[1:])
    first = xp.cumsum(counts)
    index = xp.empty(int(first[-1]), dtype=xp.int32)
    launch(xp, "list_neighbors", owned, *cells, first, index)
    return Neighbors(first, index, owned)


def density(xp: ModuleType, particles: Particles, neighbors: Neighbors) -> Array:
    result = xp.empty(neighbors.owned)
    over_neighbors(xp, "sum_density", particles, neighbors, result)
    return result


def velocity_derivatives(
    xp: ModuleType, particles: Particles, neighbors: Neighbors, density: Array
) -> Derivatives:
    n = neighbors.owned
    results = xp.empty((3, 3, n)), xp.empty(n), xp.empty((3, n))
    inputs = SPREAD_FLOOR, particles.velocity, density
    over_neighbors(xp, "velocity_derivatives", particles, neighbors, *inputs, *results)
    return Derivatives(*results)


def momentum_energy(
    xp: ModuleType, particles: Particles, neighbors: Neighbors, gas: Gas, derivatives: Derivatives
) -> Rates:
    results = xp.empty((3, neighbors.owned)), xp.empty(neighbors.owned)
    limiter = viscosity_limiter(xp, gas, derivatives, particles.support)
    state = particles.velocity, gas.density, gas.pressure, gas.sound_speed
    inputs = VISCOSITY_ALPHA, *state, limiter, derivatives.iad_matrix
    over_neighbors(xp, "momentum_energy", particles, neighbors, *inputs, *results)
    return Rates(*results)


def stir(xp: ModuleType, position: Array, stirring: Stirring) -> Array:
    n, field = position.shape[1], xp.empty(position.shape)
    modes = map(xp.asarray, (WAVEVECTORS, stirring.cosines, stirring.sines))
    launch(xp, "stir", n, n, position, MODE_COUNT, *modes, field)
    return field


def gravity(
    xp: ModuleType, position: Array, tree: Octree, softening: float
) -> tuple[Array, Array, int]:
    n = position.shape[1]
    acceleration, potential, visits = xp.empty((3, n)), xp.empty(n), xp.empty(n, dtype=xp.int64)
    nodes = tree.count, tree.centre, tree.mass, tree.opening_squared, tree.skip
    launch(xp, "gravity", n, n, position, softening, *nodes, acceleration, potential, visits)
    return acceleration, potential, int(visits.sum())
