"""Driven subsonic turbulence in a periodic box, by smoothed-particle hydrodynamics."""

import argparse
import importlib
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from sphlib import hydro, work
from sphlib.neighbors import MIN_CELLS_PER_EDGE, find_pairs
from sphlib.particles import Particles, lattice, support_for, wrap_and_sort
from sphlib.stirring import Stirring
from sphlib.vectors import dot

import dvfs

DEFAULT_SIDE = {"numpy": 12, "cupy": 96}
MIN_SIDE = math.ceil(MIN_CELLS_PER_EDGE * support_for(side=1))
INITIAL_MACH = 0.3
STIRRING_ACCELERATION = 0.25  # root mean square; holds the flow near its initial Mach number
MAX_MOMENTUM_DRIFT = 1e-9  # far above rounding, far below any error in the forces


class SimulationError(Exception):
    """The result cannot be trusted."""


@dataclass
class Simulation:
    particles: Particles
    stirring: Stirring
    pair_count: int  # from the latest search
    time: float = 0.0


def start(xp: ModuleType, side: int, seed: int) -> Simulation:
    """A lattice that is already in motion, so that even a short run does typical work."""
    stirring = Stirring(seed)
    position = lattice(xp, side)
    flow = stirring.field(xp, position)
    particles = Particles(
        position=position,
        velocity=flow * (INITIAL_MACH / xp.sqrt(dot(flow, flow).mean())),
        internal_energy=xp.full(side**3, 1 / (hydro.GAMMA * (hydro.GAMMA - 1))),  # sound speed 1
        mass=1 / side**3,
        support=support_for(side),
    )
    return Simulation(particles, stirring, find_pairs(xp, position, particles.support).count)


def step(xp: ModuleType, simulation: Simulation) -> None:
    particles, stirring = simulation.particles, simulation.stirring

    with dvfs.region("DomainDecompAndSync", **work.domain_decomp(particles)):
        particles = wrap_and_sort(xp, particles)
    # A region declares its work on entry, so the search goes by the pairs it found last time.
    with dvfs.region("FindNeighbors", **work.find_neighbors(particles, simulation.pair_count)):
        pairs = find_pairs(xp, particles.position, particles.support)
    with dvfs.region("Density", **work.density(particles, pairs.count)):
        density = hydro.compute_density(xp, particles, pairs)
    with dvfs.region("EquationOfState", **work.equation_of_state(particles)):
        gas = hydro.equation_of_state(xp, particles, density)
    with dvfs.region("IADVelocityDivCurl", **work.velocity_derivatives(particles, pairs.count)):
        derivatives = hydro.velocity_derivatives(xp, particles, pairs, density)
    with dvfs.region("MomentumEnergy", **work.momentum_energy(particles, pairs.count)):
        rates = hydro.momentum_energy(xp, particles, pairs, gas, derivatives)
    with dvfs.region("Timestep", **work.timestep(particles)):
        dt = hydro.courant_timestep(xp, gas, derivatives, particles.support)
    if not 0 < dt < math.inf:
        raise SimulationError(f"The time step became {dt:g} at time {simulation.time:g}.")
    with dvfs.region("UpdateQuantities", **work.update_quantities(particles)):
        stirring.evolve(dt)
        driving = STIRRING_ACCELERATION * stirring.field(xp, particles.position)
        particles = hydro.advance(particles, rates, driving, dt)

    simulation.particles, simulation.pair_count = particles, pairs.count
    simulation.time += dt


def mach_number(particles: Particles) -> float:
    """The root mean square of each particle's speed over its sound speed."""
    sound_speed_squared = hydro.GAMMA * (hydro.GAMMA - 1) * particles.internal_energy
    return math.sqrt(
        float((dot(particles.velocity, particles.velocity) / sound_speed_squared).mean())
    )


def momentum_drift(particles: Particles) -> float:
    """The net momentum, which starts at zero, in units of total mass × sound speed."""
    return math.hypot(*(particles.mass * particles.velocity.sum(axis=1)).tolist())


def check(xp: ModuleType, particles: Particles) -> None:
    fields = (particles.position, particles.velocity, particles.internal_energy)
    if not all(bool(xp.isfinite(field).all()) for field in fields):
        raise SimulationError("Some positions, velocities or energies are not finite.")
    if (mach := mach_number(particles)) >= 1:
        raise SimulationError(f"The flow reached Mach {mach:.2f}, but should stay subsonic.")
    if (drift := momentum_drift(particles)) > MAX_MOMENTUM_DRIFT:
        raise SimulationError(f"Momentum drifted by {drift:.1e}, but should be conserved.")


def why_no_cupy() -> str | None:
    try:
        devices = importlib.import_module("cupy").cuda.runtime.getDeviceCount()
    except Exception as error:  # a missing or mismatched CUDA fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed"
        return f"CuPy cannot start: {' '.join(str(error).split())}"
    return None if devices else "CuPy finds no GPU"


def at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(
                f"needs a whole number of at least {minimum}, not {text!r}"
            )
        return int(text)

    return parse


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--side",
        type=at_least(MIN_SIDE),
        help=f"particles per edge, at least {MIN_SIDE} "
        f"(default: {DEFAULT_SIDE['numpy']} on NumPy, {DEFAULT_SIDE['cupy']} on CuPy)",
    )
    parser.add_argument(
        "--steps", type=at_least(1), default=120, help="time steps (default: %(default)s)"
    )
    parser.add_argument(
        "--seed", type=at_least(0), default=0, help="seed of the stirring (default: %(default)s)"
    )
    parser.add_argument(
        "--backend",
        choices=("auto", "numpy", "cupy"),
        default="auto",
        help="auto, the default, takes CuPy if it has a GPU and NumPy otherwise",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_line()
    options = parser.parse_args(argv)
    obstacle = None if options.backend == "numpy" else why_no_cupy()
    if obstacle and options.backend == "cupy":
        parser.error(f"--backend cupy needs CuPy and a GPU ({obstacle}). Try --backend numpy.")
    xp = np if obstacle or options.backend == "numpy" else importlib.import_module("cupy")
    side = options.side or DEFAULT_SIDE[xp.__name__]

    backend = f"{xp.__name__} ({obstacle})" if obstacle else xp.__name__
    print(f"sph: {side**3:,} particles, {options.steps} steps, on {backend}", flush=True)
    try:
        simulation = start(xp, side, options.seed)
        for _ in range(options.steps):
            step(xp, simulation)
        check(xp, simulation.particles)
    except MemoryError:
        sys.exit(f"sph: {side**3:,} particles do not fit in memory. Try a smaller --side.")
    except SimulationError as error:
        sys.exit(f"sph: {error}")
    print(
        f"sph: reached time {simulation.time:.3g} at Mach {mach_number(simulation.particles):.3f}, "
        f"momentum drift {momentum_drift(simulation.particles):.1e}"
    )


if __name__ == "__main__":
    main()
