"""The two problems: how each starts, what drives it, and what a right result looks like."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from types import ModuleType

import numpy as np
from gpulib.cuda import Array, to_host

import dvfs
from sphlib import cpu, gpu, hydro, work
from sphlib.domain import gather_positions, too_few
from sphlib.octree import Octree, build_octree
from sphlib.particles import Particles, SimulationError, support_for
from sphlib.ranks import Ranks
from sphlib.stirring import Stirring
from sphlib.vectors import dot

INITIAL_MACH = 0.3
STIRRING_ACCELERATION = 0.25  # root mean square; holds the flow near its initial Mach number
MAX_MOMENTUM_DRIFT = 1e-9  # far above rounding, far below any error in the forces
EVRARD_BOX = 256.0  # in radii of the cloud: as good as open space
EVRARD_ENERGY = 0.05  # per unit mass, far too cold to hold the cloud up
MAX_ENERGY_DRIFT = 0.02
MAX_ENERGY_DRIFT_RATE = 0.002  # on top, per unit of time: a coarse cloud gains a little each step


def lattice(xp: ModuleType, side: int, ranks: Ranks) -> Array:
    """This rank's share of side³ points in the unit cube."""
    index = xp.arange(ranks.rank, side**3, ranks.size)
    return (xp.stack([index // side**2, index // side % side, index % side]) + 0.5) / side


def at_rest(
    xp: ModuleType, position: Array, energy: float, support: Array, **constants: float
) -> Particles:
    scalar, vector = xp.zeros(position.shape[1]), xp.zeros(position.shape)
    return Particles(
        position, vector, scalar + energy, scalar + support, vector, scalar, **constants
    )


class Case(ABC):
    """The total mass is 1."""

    def __init__(self, xp: ModuleType, ranks: Ranks) -> None:
        self.xp, self.ranks = xp, ranks
        self.loops: ModuleType = cpu if xp is np else gpu

    def mean(self, particles: Particles, field: Array) -> Array:
        """Over the particles of all ranks."""
        return particles.mass * self.ranks.reduce(to_host(self.xp, field.sum(axis=-1)))

    @abstractmethod
    def start(self, side: int, seed: int) -> Particles: ...

    @abstractmethod
    def acceleration(self, particles: Particles, last_dt: float) -> Array:
        """From all but the pressure, in regions of its own."""

    def adapt(self, particles: Particles, density: Array) -> Particles:
        return particles

    @abstractmethod
    def check(self, particles: Particles, time: float) -> str:
        """Describe the result, or raise `SimulationError`."""


class Turbulence(Case):
    """Stirred subsonic flow in a box of edge 1. It barely compresses, so the support is fixed."""

    def start(self, side: int, seed: int) -> Particles:
        """A lattice that is already in motion, so that even a short run does typical work."""
        self.stirring = Stirring(seed)
        gamma, mass = 1.001, 1 / side**3  # nearly isothermal: stirring leaves the sound speed at 1
        position, energy = lattice(self.xp, side, self.ranks), 1 / (gamma * (gamma - 1))
        still = at_rest(
            self.xp, position, energy, support_for(mass), mass=mass, gamma=gamma, box=1.0
        )
        flow = self.loops.stir(self.xp, position, self.stirring)  # whole waves: no net momentum
        speed = math.sqrt(self.mean(still, dot(flow, flow)))
        return replace(still, velocity=INITIAL_MACH / speed * flow)

    def acceleration(self, particles: Particles, last_dt: float) -> Array:
        with dvfs.region("Stirring", **work.stirring(particles.count)):
            self.stirring.evolve(last_dt)
            field = self.loops.stir(self.xp, particles.position, self.stirring)
            field *= STIRRING_ACCELERATION
        with self.ranks.region("ReduceStirring"):  # the mean would add net momentum
            return field - self.xp.asarray(self.mean(particles, field))[:, None]

    def check(self, particles: Particles, time: float) -> str:
        speed_squared = dot(particles.velocity, particles.velocity)
        sound_speed = hydro.sound_speed(self.xp, particles)
        if (mach := math.sqrt(self.mean(particles, speed_squared / sound_speed**2))) >= 1:
            raise SimulationError(f"The flow reached Mach {mach:.2f}, but should stay subsonic.")
        if (drift := math.hypot(*self.mean(particles, particles.velocity))) > MAX_MOMENTUM_DRIFT:
            raise SimulationError(f"Momentum drifted by {drift:.1e}, but should be conserved.")
        return f"Mach {mach:.3f}, momentum drift {drift:.1e}"


class Evrard(Case):
    """A cold cloud of radius 1 and density 1/(2πr) falls in on itself and rebounds. G is 1."""

    def start(self, side: int, seed: int) -> Particles:
        xp = self.xp
        cube = 2 * lattice(xp, side, self.ranks) - 1
        ball = cube.take(xp.flatnonzero(dot(cube, cube) < 1), axis=1)
        if not ball.shape[1]:
            raise SimulationError(too_few(self.ranks))
        mass = 1 / int(self.ranks.reduce(ball.shape[1]))
        # Moving r to r^1.5 makes the mass within r grow as r².
        position = ball * dot(ball, ball) ** 0.25
        self.softening = mass ** (1 / 3) / 4
        # The density's cusp is smoothed over the radius that holds a few particles.
        radius = xp.sqrt(dot(position, position) + 16 * mass)
        support = support_for(mass * 2 * math.pi * radius)
        constants = {"mass": mass, "gamma": 5 / 3, "box": EVRARD_BOX}
        particles = at_rest(xp, position + EVRARD_BOX / 2, EVRARD_ENERGY, support, **constants)
        self.initial_energy = sum(self.energies(particles))
        return particles

    def walk(self, particles: Particles, tree: Octree) -> tuple[Array, Array]:
        pull, potential, self.visits = self.loops.gravity(
            self.xp, particles.position, tree, self.softening
        )
        return pull, potential + particles.mass / self.softening  # less the particle's own

    def acceleration(self, particles: Particles, last_dt: float) -> Array:
        # Every rank builds the same tree, so the forces do not depend on the number of ranks.
        with self.ranks.region("GatherPositions"):
            sources = gather_positions(self.xp, self.ranks, particles.position)
        with dvfs.region("BuildTree", **work.build_tree(sources.shape[1])):
            tree = build_octree(self.xp, sources, particles.mass)
        with dvfs.region("Gravity", **work.gravity(particles.count, tree.count, self.visits)):
            return self.walk(particles, tree)[0]

    def adapt(self, particles: Particles, density: Array) -> Particles:
        return hydro.adapt_support(self.xp, particles, density)

    def energies(self, particles: Particles) -> list[float]:
        """Kinetic, thermal and gravitational."""
        sources = gather_positions(self.xp, self.ranks, particles.position)
        _, potential = self.walk(particles, build_octree(self.xp, sources, particles.mass))
        kinetic = dot(particles.velocity, particles.velocity) / 2
        fields = kinetic, particles.internal_energy, potential / 2
        return [float(self.mean(particles, field)) for field in fields]

    def check(self, particles: Particles, time: float) -> str:
        kinetic, thermal, potential = self.energies(particles)
        drift = abs((kinetic + thermal + potential) / self.initial_energy - 1)
        if drift > MAX_ENERGY_DRIFT + MAX_ENERGY_DRIFT_RATE * time:
            raise SimulationError(f"Energy drifted by {drift:.1%}, but should be conserved.")
        return (
            f"kinetic {kinetic:.3f}, thermal {thermal:.3f}, potential {potential:.3f}, "
            f"energy drift {drift:.1e}"
        )


CASES: dict[str, type[Case]] = {"turbulence": Turbulence, "evrard": Evrard}
