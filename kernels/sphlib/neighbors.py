"""Neighbour search with cell lists."""

from dataclasses import dataclass
from itertools import product
from types import ModuleType

from sphlib.particles import grid_coordinates
from sphlib.vectors import Array, dot

MIN_CELLS_PER_EDGE = 3  # with fewer, the cells to the left and to the right are the same cell
OWN_CELL = (0, 0, 0)
# The other 13 adjacent cells find their pairs with this one from their side.
HALF_STENCIL = [offset for offset in product((-1, 0, 1), repeat=3) if offset >= OWN_CELL]


@dataclass(frozen=True)
class Pairs:
    """Every two particles within the kernel's support, listed once."""

    i: Array
    j: Array
    gap: Array  # (3, pairs), from i to the nearest image of j
    distance: Array

    @property
    def count(self) -> int:
        return int(self.i.shape[0])  # a shape lives on the host, so this never waits for the GPU


def cells_per_edge(support: float) -> int:
    return int(1 / support)


def cell_index(coordinates: Array, cells: int) -> Array:
    return (coordinates[0] * cells + coordinates[1]) * cells + coordinates[2]


def cell_members(xp: ModuleType, cell: Array, cell_count: int) -> Array:
    """One row of particle indices per cell, padded with -1 to the length of the fullest."""
    order = xp.argsort(cell)
    sorted_cell = cell[order]
    slot = xp.arange(cell.size) - xp.searchsorted(sorted_cell, sorted_cell)
    members = xp.full((cell_count, int(slot.max()) + 1), -1, dtype=xp.int64)
    members[sorted_cell, slot] = order
    return members


def find_pairs(xp: ModuleType, position: Array, support: float) -> Pairs:
    """Find the pairs closer than `support`, among positions already wrapped into the box."""
    cells = cells_per_edge(support)
    if cells < MIN_CELLS_PER_EDGE:
        raise ValueError(
            f"A support of {support:g} is over 1/{MIN_CELLS_PER_EDGE} of the box. "
            "Use more particles."
        )
    home = grid_coordinates(xp, position, cells)
    members = cell_members(xp, cell_index(home, cells), cells**3)
    # Padding lies at infinity, where it is nobody's neighbour.
    member_position = [xp.where(members >= 0, position[axis][members], xp.inf) for axis in range(3)]

    found_i, found_j = [], []
    for offset in HALF_STENCIL:
        target = home + xp.asarray(offset)[:, None]
        cell = cell_index(target % cells, cells)
        image = position - target // cells  # where the particle is, seen across the box's edge
        distance_squared = sum(
            xp.square(member_position[axis].take(cell, axis=0) - image[axis][:, None])
            for axis in range(3)
        )
        i, slot = xp.nonzero(distance_squared < support**2)
        j = members[cell[i], slot]
        if offset == OWN_CELL:
            once = i < j
            i, j = i[once], j[once]
        found_i.append(i)
        found_j.append(j)

    i, j = xp.concatenate(found_i), xp.concatenate(found_j)
    gap = position.take(j, axis=1) - position.take(i, axis=1)
    gap -= xp.rint(gap)
    return Pairs(i, j, gap, xp.sqrt(dot(gap, gap)))
