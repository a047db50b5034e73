"""A Barnes-Hut octree of monopoles, with about 1.5 nodes per particle."""

from dataclasses import dataclass
from types import ModuleType

from gpulib.cuda import Array

from sphlib.particles import KEY_BITS, morton_keys

OPENING_ANGLE = 0.5  # under 1/√3, so that a particle always opens the cells that it is in


@dataclass(frozen=True)
class Octree:
    """In depth-first order, so a walk needs no stack: it goes to the next node, or to `skip`."""

    centre: Array  # (3, nodes), of mass
    mass: Array
    opening_squared: Array  # from this squared distance on, the node acts as one mass
    skip: Array  # the first node after the node's descendants

    @property
    def count(self) -> int:
        return int(self.mass.shape[0])


def build_octree(xp: ModuleType, position: Array, mass: float) -> Octree:
    count = position.shape[1]
    low, high = position.min(axis=1, keepdims=True), position.max(axis=1, keepdims=True)
    # Off centre, so that no face of a cell lies in a plane of symmetry, where rounding decides.
    edge = 1.03 * float((high - low).max())
    corner = low - 0.01 * edge
    keys = morton_keys(xp, (position - corner) / edge)
    order = xp.argsort(keys)
    keys = keys[order]

    levels = []  # a node is a run of sorted particles
    is_placed = xp.zeros(count, dtype=bool)  # alone in a leaf
    for level in range(KEY_BITS + 1):
        cell = keys >> 3 * (KEY_BITS - level)
        inner = xp.flatnonzero(cell[1:] != cell[:-1]) + 1
        bounds = xp.concatenate([xp.asarray([0]), inner, xp.asarray([count])])
        is_new = ~is_placed[bounds[:-1]]
        first, end = bounds[:-1][is_new], bounds[1:][is_new]
        levels.append(xp.stack([first, end, xp.full_like(first, level)]))
        is_placed[first[end - first == 1]] = True
        if inner.size == count - 1:
            break

    nodes = xp.concatenate(levels, axis=1)
    first, end, depth = nodes.take(xp.argsort(nodes[0] * (KEY_BITS + 1) + nodes[2]), axis=1)
    middle = (low + high) / 2  # sums about it stay small, and so keep their digits
    sums = xp.cumsum(position.take(order, axis=1) - middle, axis=1)
    sums = xp.concatenate([xp.zeros((3, 1)), sums], axis=1)
    is_leaf = (end - first == 1) | (depth == KEY_BITS)
    return Octree(
        centre=middle + (sums.take(end, axis=1) - sums.take(first, axis=1)) / (end - first),
        mass=mass * (end - first),
        opening_squared=xp.where(is_leaf, 0.0, (edge / OPENING_ANGLE * 0.5**depth) ** 2),
        skip=xp.searchsorted(first, end).astype(xp.int32),
    )
