"""The SPH equations that concern one particle at a time. Those over pairs are in `cpu.py`."""

from dataclasses import dataclass, replace
from types import ModuleType

from gpulib.cuda import Array

from sphlib.particles import MAX_SUPPORT, Particles, support_for
from sphlib.vectors import dot

VISCOSITY_ALPHA = 1.0
LIMITER_FLOOR = 1e-4  # keeps the limiter defined where the flow is uniform
SPREAD_FLOOR = 1e-6  # of support²; keeps the IAD matrix finite for a particle that has strayed
COURANT = 0.25
FREE_FALL = 0.1  # the step's limit, in units of √(support / acceleration)


@dataclass(frozen=True)
class Gas:
    density: Array
    pressure: Array
    sound_speed: Array


@dataclass(frozen=True)
class Derivatives:
    iad_matrix: Array  # (3, 3, n); times gap × kernel, it takes the place of the kernel's gradient
    divergence: Array  # (n,), of the velocity
    curl: Array  # (3, n)


@dataclass(frozen=True)
class Rates:
    acceleration: Array  # (3, n)
    heating: Array  # (n,), the rate of change of internal energy


def sound_speed(xp: ModuleType, particles: Particles) -> Array:
    return xp.sqrt(particles.gamma * (particles.gamma - 1) * particles.internal_energy)


def equation_of_state(xp: ModuleType, particles: Particles, density: Array) -> Gas:
    """An ideal gas."""
    pressure = (particles.gamma - 1) * density * particles.internal_energy
    return Gas(density, pressure, sound_speed(xp, particles))


def viscosity_limiter(xp: ModuleType, gas: Gas, derivatives: Derivatives, support: Array) -> Array:
    """Balsara's: near 1 in compression and near 0 in shear, where it would only damp eddies."""
    compression = xp.abs(derivatives.divergence)
    rotation = xp.sqrt(dot(derivatives.curl, derivatives.curl))
    return compression / (compression + rotation + LIMITER_FLOOR / support * gas.sound_speed)


def timestep(xp: ModuleType, particles: Particles, divergence: Array, acceleration: Array) -> float:
    """A step in which neither a signal nor a falling particle crosses much of the kernel."""
    support = particles.support
    signal_rate = 2 * sound_speed(xp, particles) / support + 3 * xp.maximum(-divergence, 0.0)
    fall_rate = xp.sqrt(xp.sqrt(dot(acceleration, acceleration)) / support)
    return 1 / float(xp.maximum(signal_rate / COURANT, fall_rate / FREE_FALL).max())


def advance(particles: Particles, rates: Rates, last_dt: float, dt: float) -> Particles:
    """Velocity Verlet: the last step predicted with its own rates, and these now correct it."""
    velocity = particles.velocity + last_dt / 2 * (rates.acceleration - particles.acceleration)
    energy = particles.internal_energy + last_dt / 2 * (rates.heating - particles.heating)
    return replace(
        particles,
        position=particles.position + dt * (velocity + dt / 2 * rates.acceleration),
        velocity=velocity + dt * rates.acceleration,
        internal_energy=energy + dt * rates.heating,
        acceleration=rates.acceleration,
        heating=rates.heating,
    )


def adapt_support(xp: ModuleType, particles: Particles, density: Array) -> Particles:
    """Go half way to the size that the density asks for: all the way overshoots at a surface."""
    support = xp.sqrt(particles.support * support_for(particles.mass / density))
    return replace(particles, support=xp.minimum(support, MAX_SUPPORT * particles.box))
