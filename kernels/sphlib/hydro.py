"""The SPH equations, in the integral approach to derivatives (IAD).

The artificial viscosity follows the signal velocity, with the Balsara limiter.
"""

import math
from dataclasses import dataclass, replace
from types import ModuleType

from sphlib.neighbors import Pairs
from sphlib.particles import Particles
from sphlib.vectors import Array, dot, invert_symmetric

GAMMA = 1.001  # nearly isothermal, so that stirring does not raise the sound speed
VISCOSITY_ALPHA = 1.0
LIMITER_FLOOR = 1e-4  # keeps the limiter defined where the flow is uniform
COURANT = 0.25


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


def kernel(distance: Array, support: float) -> Array:
    """Wendland C2, within its support. Unlike a spline, it does not clump particles in pairs."""
    q = distance / support
    falloff = (1 - q) * (1 - q)
    return 21 / (2 * math.pi * support**3) * falloff * falloff * (1 + 4 * q)


def sum_over_pairs(xp: ModuleType, pairs: Pairs, to_i: Array, to_j: Array, count: int) -> Array:
    """Give each end of every pair its share, and total the shares per particle."""
    total_i = xp.bincount(pairs.i, weights=to_i, minlength=count)
    return total_i + xp.bincount(pairs.j, weights=to_j, minlength=count)


def compute_density(xp: ModuleType, particles: Particles, pairs: Pairs) -> Array:
    weight = kernel(pairs.distance, particles.support)
    from_neighbors = sum_over_pairs(xp, pairs, weight, weight, particles.count)
    return particles.mass * (from_neighbors + kernel(0.0, particles.support))


def equation_of_state(xp: ModuleType, particles: Particles, density: Array) -> Gas:
    """An ideal gas."""
    pressure = (GAMMA - 1) * density * particles.internal_energy
    return Gas(density, pressure, xp.sqrt(GAMMA * (GAMMA - 1) * particles.internal_energy))


def relative_velocity(particles: Particles, pairs: Pairs) -> Array:
    return particles.velocity.take(pairs.j, axis=1) - particles.velocity.take(pairs.i, axis=1)


def velocity_derivatives(
    xp: ModuleType, particles: Particles, pairs: Pairs, density: Array
) -> Derivatives:
    """Divergence and curl, exact for a linear flow however disordered the particles are."""
    volume = particles.mass / density
    weight = kernel(pairs.distance, particles.support)
    weight_for_i, weight_for_j = weight * volume[pairs.j], weight * volume[pairs.i]

    def moment(difference: Array, axis: int) -> Array:
        term = difference * pairs.gap[axis]  # both change sign, so both ends see the same term
        return sum_over_pairs(xp, pairs, term * weight_for_i, term * weight_for_j, particles.count)

    spread = xp.empty((3, 3, particles.count))
    for row in range(3):
        for column in range(row + 1):
            spread[row, column] = spread[column, row] = moment(pairs.gap[row], column)
    iad_matrix = invert_symmetric(xp, spread)

    relative = relative_velocity(particles, pairs)
    du, dv, dw = (  # the gradient of each component of the velocity
        dot(iad_matrix, [moment(relative[component], axis) for axis in range(3)])
        for component in range(3)
    )
    curl = xp.stack([dw[1] - dv[2], du[2] - dw[0], dv[0] - du[1]])
    return Derivatives(iad_matrix, du[0] + dv[1] + dw[2], curl)


def viscosity_limiter(xp: ModuleType, gas: Gas, derivatives: Derivatives, support: float) -> Array:
    """Near 1 in compression and near 0 in shear, where viscosity would only damp the eddies."""
    compression = xp.abs(derivatives.divergence)
    rotation = xp.sqrt(dot(derivatives.curl, derivatives.curl))
    return compression / (compression + rotation + LIMITER_FLOOR / support * gas.sound_speed)


def pair_viscosity(
    xp: ModuleType, pairs: Pairs, relative: Array, gas: Gas, limiter: Array
) -> Array:
    """The viscous pressure over density squared that each end adds; zero for a receding pair."""
    i, j = pairs.i, pairs.j
    approach = xp.maximum(-dot(relative, pairs.gap) / pairs.distance, 0.0)
    signal_speed = gas.sound_speed[i] + gas.sound_speed[j] + 3 * approach
    limiter_per_density = (limiter[i] + limiter[j]) / (gas.density[i] + gas.density[j])
    return VISCOSITY_ALPHA / 4 * signal_speed * approach * limiter_per_density


def momentum_energy(
    xp: ModuleType, particles: Particles, pairs: Pairs, gas: Gas, derivatives: Derivatives
) -> Rates:
    """Equal and opposite pair forces, and the heating that balances their work exactly."""
    relative = relative_velocity(particles, pairs)
    limiter = viscosity_limiter(xp, gas, derivatives, particles.support)
    viscosity = pair_viscosity(xp, pairs, relative, gas, limiter)
    weight = particles.mass * kernel(pairs.distance, particles.support)
    pressure_term = gas.pressure / (gas.density * gas.density)

    def push_from(end: Array) -> list[Array]:
        """What the pressure at one end adds to the acceleration of j."""
        strength = (pressure_term[end] + viscosity) * weight
        return [
            strength * dot(derivatives.iad_matrix[axis].take(end, axis=1), pairs.gap)
            for axis in range(3)
        ]

    from_i, from_j = push_from(pairs.i), push_from(pairs.j)
    work = sum_over_pairs(xp, pairs, dot(relative, from_i), dot(relative, from_j), particles.count)
    acceleration = xp.empty((3, particles.count))
    for axis in range(3):
        push = from_i[axis] + from_j[axis]
        acceleration[axis] = sum_over_pairs(xp, pairs, -push, push, particles.count)
    return Rates(acceleration, heating=-work)


def courant_timestep(xp: ModuleType, gas: Gas, derivatives: Derivatives, support: float) -> float:
    """A step in which no signal crosses more than a fraction of the kernel."""
    approach = support * xp.maximum(-derivatives.divergence, 0.0)
    signal_speed = 2 * gas.sound_speed + 3 * approach
    return COURANT * support / float(signal_speed.max())


def advance(particles: Particles, rates: Rates, external: Array, dt: float) -> Particles:
    """Kick, then drift with the new velocity: unlike plain Euler, this keeps sound waves stable."""
    velocity = particles.velocity + dt * (rates.acceleration + external)
    return replace(
        particles,
        position=particles.position + dt * velocity,
        velocity=velocity,
        internal_energy=particles.internal_energy + dt * rates.heating,
    )
