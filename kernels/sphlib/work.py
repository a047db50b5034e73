"""The FLOPs and DRAM bytes of each stage, for `n` particles with `visits` neighbours in all.

The loops are counted from `loops.cu`, and the array operations as one fused kernel would need them.

FLOPs: 1 for each floating-point add, multiply, divide, root, rounding or comparison, and 20 for a
sine or cosine (a polynomial). Integer work and changes of sign are free.
Bytes: each field read or written crosses DRAM once per particle, and each visit streams one index.
A neighbour's fields come from cache, because the particles are in Morton order.
"""

from typing import TypedDict

from sphlib.particles import STATE_FIELDS
from sphlib.stirring import MODE_COUNT

FIELD_BYTES = 8  # a float64, or a sort key
INDEX_BYTES = 4
SORT_BYTES = 8 * 2 * (FIELD_BYTES + INDEX_BYTES)  # a 64-bit key and its index, a byte at a time
SINE_FLOPS = 20
GAP_FLOPS = 3 + 12 + 5  # difference, nearest image, square
KERNEL_FLOPS = 8
# The cells searched span 2.5³ to 3³ supports cubed, and the sphere 4.19.
CANDIDATES_PER_NEIGHBOR = 5


class Work(TypedDict):
    flops: float
    bytes: float


def per_particle(n: int, *, flops: int, fields: int, sorts: int = 0) -> Work:
    return Work(flops=flops * n, bytes=(fields * FIELD_BYTES + sorts * SORT_BYTES) * n)


def visiting(own: Work, visits: int, *, flops: int) -> Work:
    return Work(flops=own["flops"] + flops * visits, bytes=own["bytes"] + INDEX_BYTES * visits)


def neighbor_loop(own: Work, visits: int, *, flops: int) -> Work:
    return visiting(own, visits, flops=GAP_FLOPS + 1 + KERNEL_FLOPS + flops)


def domain_decomp(n: int) -> Work:
    # Wrap 6, scale to the key's grid 3. Reads and writes position 6, writes a key; moves the state.
    return per_particle(n, flops=6 + 3, fields=6 + 1 + 2 * STATE_FIELDS, sorts=1)


def find_neighbors(n: int, visits: int) -> Work:
    # Keys read position 3 and write 1. Each of two searches reads position 3, support, key, order.
    own = per_particle(n, flops=3 + 2 * 15, fields=4 + 2 * 6, sorts=1)
    return visiting(own, visits, flops=2 * CANDIDATES_PER_NEIGHBOR * (GAP_FLOPS + 1))


def density(n: int, visits: int) -> Work:
    # Own weight 4, mass 1. Reads position 3, support 1; writes density 1.
    return neighbor_loop(per_particle(n, flops=5, fields=4 + 1), visits, flops=1)


def equation_of_state(n: int) -> Work:
    # Pressure 2, sound speed 2. Reads density and energy; writes those two.
    return per_particle(n, flops=2 + 2, fields=2 + 2)


def velocity_derivatives(n: int, visits: int) -> Work:
    # Inverse 42, gradient 45, divergence 2, curl 3.
    # Reads position 3, support 1, velocity 3, density 1; writes matrix 9, divergence 1, curl 3.
    own = per_particle(n, flops=42 + 45 + 2 + 3, fields=8 + 13)
    # Volume and weight 2, weighted gap 3, relative velocity 3, 18 moments of 2 each.
    return neighbor_loop(own, visits, flops=2 + 3 + 3 + 36)


def momentum_energy(n: int, visits: int) -> Work:
    # Limiter 12, pressure term 2, mass 4. Reads position 3, support 1, velocity 3, gas 3,
    # matrix 6, divergence 1, curl 3; writes rates 4.
    own = per_particle(n, flops=12 + 2 + 4, fields=20 + 4)
    # The other's reach 1, kernel 12 and pressure term 2, relative velocity 3, viscosity 16,
    # two pushes of 20, acceleration 6, heating 6.
    return neighbor_loop(own, visits, flops=1 + 12 + 2 + 3 + 16 + 40 + 6 + 6)


def stirring(n: int) -> Work:
    # Per mode: phase 5, sine and cosine, three components of 4. Reads position 3; writes 3.
    return per_particle(n, flops=MODE_COUNT * (5 + 2 * SINE_FLOPS + 12) + 3, fields=3 + 3)


def build_tree(n: int) -> Work:
    # Bounds 6, keys 9, sums 6, and 14 for each of 1.5 nodes. Bounds and keys move 7 fields, the
    # sums 12 and the nodes 18, and each of about ten levels reads the keys. Both get sorted.
    return per_particle(n, flops=6 + 9 + 6 + 21, fields=7 + 12 + 18 + 10, sorts=2)


def gravity(n: int, nodes: int, visits: int) -> Work:
    # Gap 3, square 5, opening 1, and 12 for the pull, which nearly every visit ends in.
    # Reads position 3; writes acceleration 3, potential and count. A node has 5, and an index.
    node_bytes = (5 * FIELD_BYTES + INDEX_BYTES) * nodes
    return Work(flops=(3 + 5 + 1 + 12) * visits, bytes=8 * FIELD_BYTES * n + node_bytes)


def timestep(n: int) -> Work:
    # Total acceleration 3, signal 7, fall 8, limits and maximum 4.
    # Reads energy, support, divergence and two accelerations; writes one.
    return per_particle(n, flops=3 + 7 + 8 + 4, fields=9 + 3)


def update_quantities(n: int) -> Work:
    # Correction 12, drift 12, kick 6, energy 2. Reads state 11 and rates 4; writes state 7.
    return per_particle(n, flops=12 + 12 + 6 + 2, fields=15 + 7)
