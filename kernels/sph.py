"""Smoothed-particle hydrodynamics on one GPU or under MPI: turbulence, or the Evrard collapse."""

import argparse
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType

from gpulib.options import add_run_options, array_module, at_least, why_no_cupy
from sphlib import hydro, work
from sphlib.cases import CASES, Case
from sphlib.domain import Halo, migrate, too_few
from sphlib.particles import (
    MAX_SUPPORT,
    NEIGHBORS,
    Particles,
    SimulationError,
    support_for,
    wrap_and_sort,
)
from sphlib.ranks import Ranks, join_ranks

import dvfs

DEFAULT_SIDE = {"numpy": 12, "cupy": 160}
MIN_SIDE = math.ceil(support_for(1.0) / MAX_SUPPORT)


@dataclass
class Simulation:
    case: Case
    particles: Particles  # this rank's
    visits: int  # the neighbours that the latest search found
    time: float = 0.0
    last_dt: float = 0.0


def start(xp: ModuleType, ranks: Ranks, name: str, side: int, seed: int) -> Simulation:
    if side**3 < ranks.size:
        raise SimulationError(too_few(ranks))
    case = CASES[name](xp, ranks)
    particles = case.start(side, seed)
    return Simulation(case, particles, NEIGHBORS * particles.count)


def step(simulation: Simulation) -> None:
    case = simulation.case
    xp, ranks, loops = case.xp, case.ranks, case.loops

    own = migrate(xp, ranks, simulation.particles)
    n, halo = own.count, Halo(xp, ranks)
    with dvfs.region("DomainDecompAndSync", **work.domain_decomp(n)):
        simulation.particles = own = wrap_and_sort(xp, own)
    particles = halo.particles(own)
    # A region declares its work on entry, so the search goes by what it found last time.
    with dvfs.region("FindNeighbors", **work.find_neighbors(n, simulation.visits)):
        neighbors = loops.find_neighbors(xp, particles, n)
    simulation.visits = visits = neighbors.visits
    with dvfs.region("Density", **work.density(n, visits)):
        density = loops.density(xp, particles, neighbors)
    density = halo.density(density)
    with dvfs.region("EquationOfState", **work.equation_of_state(particles.count)):
        gas = hydro.equation_of_state(xp, particles, density)
    with dvfs.region("IADVelocityDivCurl", **work.velocity_derivatives(n, visits)):
        derivatives = loops.velocity_derivatives(xp, particles, neighbors, density)
    derivatives = halo.derivatives(derivatives)
    with dvfs.region("MomentumEnergy", **work.momentum_energy(n, visits)):
        rates = loops.momentum_energy(xp, particles, neighbors, gas, derivatives)
    external = case.acceleration(own, simulation.last_dt)
    with dvfs.region("Timestep", **work.timestep(n)):
        rates = hydro.Rates(rates.acceleration + external, rates.heating)
        dt = hydro.timestep(xp, own, derivatives.divergence[:n], rates.acceleration)
    if not 0 < dt < math.inf:
        raise SimulationError(f"The time step became {dt:g} at time {simulation.time:g}.")
    with ranks.region("ReduceTimestep"):
        dt = float(ranks.reduce(dt, "MIN"))
    with dvfs.region("UpdateQuantities", **work.update_quantities(n)):
        own = hydro.advance(own, rates, simulation.last_dt, dt)
        simulation.particles = case.adapt(own, density[:n])

    simulation.time += dt
    simulation.last_dt = dt


def check(simulation: Simulation) -> str:
    case, particles = simulation.case, simulation.particles
    if not bool(case.xp.isfinite(particles.packed(case.xp)).all()):
        raise SimulationError("Some positions, velocities or energies are not finite.")
    return case.check(particles, simulation.time)


def command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--case", choices=CASES, default="turbulence", help="the problem (default: %(default)s)"
    )
    parser.add_argument(
        "--side",
        type=at_least(MIN_SIDE),
        help=f"particles per edge of the whole problem, at least {MIN_SIDE} "
        f"(default: {DEFAULT_SIDE['numpy']} on NumPy, {DEFAULT_SIDE['cupy']} on CuPy)",
    )
    add_run_options(parser, steps=120)
    return parser


def run(parser: argparse.ArgumentParser, options: argparse.Namespace, ranks: Ranks) -> None:
    # One back end for all, since the default size follows from it.
    obstacle = next(filter(None, ranks.gather(why_no_cupy(options.backend))), None)
    xp, backend = array_module(parser, options.backend, obstacle)
    if xp.__name__ == "cupy":
        xp.cuda.Device(ranks.local_rank % xp.cuda.runtime.getDeviceCount()).use()

    def say(text: str) -> None:
        if ranks.rank == 0:
            print(f"sph: {text}", flush=True)

    side = options.side or DEFAULT_SIDE[xp.__name__]
    simulation = start(xp, ranks, options.case, side, options.seed)
    spread = f", {ranks.size} ranks" if ranks.size > 1 else ""
    count = round(1 / simulation.particles.mass)
    say(f"{count:,} particles, {options.steps} steps{spread}, on {backend}")
    for _ in range(options.steps):
        step(simulation)
    say(f"reached time {simulation.time:.3g}: {check(simulation)}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = command_line()
    options = parser.parse_args(argv)
    try:
        ranks = join_ranks()
        with ranks.failing_together():
            run(parser, options, ranks)
    except MemoryError:
        sys.exit("sph: The particles do not fit in memory. Try a smaller --side, or more ranks.")
    except SimulationError as error:
        sys.exit(f"sph: {error}")


if __name__ == "__main__":
    main()
