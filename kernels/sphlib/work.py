"""The FLOPs and DRAM bytes of each stage, as a fused GPU kernel would need them.

Such a kernel gives each particle a thread that walks its neighbour list. It visits every pair from
both ends and recomputes the geometry each time, which avoids atomics and per-pair arrays.

FLOPs: 1 for each floating-point add, multiply, divide, root, rounding or comparison, and 20 for a
sine or cosine (a polynomial). Integer work and changes of sign are free.
Bytes: each field read or written crosses DRAM once per particle, and each visit streams one index.
A neighbour's fields come from cache, because the particles are in Morton order.
"""

from typing import TypedDict

from sphlib.neighbors import cells_per_edge
from sphlib.particles import Particles
from sphlib.stirring import MODE_COUNT

FIELD_BYTES = 8  # a float64, or a sort key
INDEX_BYTES = 4
RADIX_PASSES = 8  # a 64-bit key, one byte at a time
SINE_FLOPS = 20
# Gap 3, nearest image 6, distance 6, Wendland kernel 8.
GEOMETRY_FLOPS = 3 + 6 + 6 + 8


class Work(TypedDict):
    flops: float
    bytes: float


def per_particle(particles: Particles, *, flops: int, fields: int) -> Work:
    return Work(flops=flops * particles.count, bytes=fields * FIELD_BYTES * particles.count)


def neighbor_loop(own: Work, pair_count: int, *, visit_flops: int) -> Work:
    visits = 2 * pair_count
    return Work(
        flops=own["flops"] + (GEOMETRY_FLOPS + visit_flops) * visits,
        bytes=own["bytes"] + INDEX_BYTES * visits,
    )


def domain_decomp(particles: Particles) -> Work:
    # Reads and writes the position, and writes a key with its index.
    keys = 6 * FIELD_BYTES + FIELD_BYTES + INDEX_BYTES
    sort = RADIX_PASSES * 2 * (FIELD_BYTES + INDEX_BYTES)
    # Reads the order, and moves position, velocity and energy.
    reorder = INDEX_BYTES + 2 * 7 * FIELD_BYTES
    # Wrap 6, scale to the key's grid 3.
    return Work(flops=(6 + 3) * particles.count, bytes=(keys + sort + reorder) * particles.count)


def find_neighbors(particles: Particles, pair_count: int) -> Work:
    count = particles.count
    # 27 cells at the mean occupancy: the exact number would have to be fetched from the device.
    candidates = 27 * count * count // cells_per_edge(particles.support) ** 3
    # Binning reads the position and writes the cell and the cell list; the search reads all three.
    cell_lists = 2 * (3 * FIELD_BYTES + 2 * INDEX_BYTES) * count
    return Work(
        # Per candidate: gap 3, square 5, compare 1. Per particle: its cell 3, 27 images of 3.
        flops=(3 + 5 + 1) * candidates + (3 + 27 * 3) * count,
        bytes=cell_lists + INDEX_BYTES * 2 * pair_count,
    )


def density(particles: Particles, pair_count: int) -> Work:
    # Own weight 1, mass 1. Reads position 3; writes density 1.
    own = per_particle(particles, flops=2, fields=3 + 1)
    return neighbor_loop(own, pair_count, visit_flops=1)


def equation_of_state(particles: Particles) -> Work:
    # Pressure 2, sound speed 2. Reads density and energy; writes those two.
    return per_particle(particles, flops=2 + 2, fields=2 + 2)


def velocity_derivatives(particles: Particles, pair_count: int) -> Work:
    # Symmetric inverse 29, gradient 45, divergence 2, curl 3.
    # Reads position 3, velocity 3, density 1; writes matrix 6, divergence 1, curl 3.
    own = per_particle(particles, flops=29 + 45 + 2 + 3, fields=7 + 10)
    # Volume and weight 2, weighted gap 3, relative velocity 3, 6 + 9 moments of 2 each.
    return neighbor_loop(own, pair_count, visit_flops=2 + 3 + 3 + 30)


def momentum_energy(particles: Particles, pair_count: int) -> Work:
    # Limiter 10, pressure term 2.
    # Reads position 3, velocity 3, gas 3, matrix 6, divergence 1, curl 3; writes rates 4.
    own = per_particle(particles, flops=10 + 2, fields=19 + 4)
    # Relative velocity 3, viscosity 16, mass 1, two pushes of 20, acceleration 6, heating 6.
    return neighbor_loop(own, pair_count, visit_flops=3 + 16 + 1 + 40 + 6 + 6)


def timestep(particles: Particles) -> Work:
    # Signal speed 5, maximum 1. Reads sound speed and divergence.
    return per_particle(particles, flops=5 + 1, fields=2)


def update_quantities(particles: Particles) -> Work:
    # Per mode: phase 5, sine and cosine, three components of 4.
    stirring = MODE_COUNT * (5 + 2 * SINE_FLOPS + 12)
    # Mean and scale 9, kick 9, drift 6, energy 2. The mean takes a pass of its own, which reads
    # position 3 and writes stirring 3. The next reads that, state 7 and rates 4; writes state 7.
    return per_particle(particles, flops=stirring + 9 + 9 + 6 + 2, fields=6 + 14 + 7)
