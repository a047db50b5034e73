"""Undirected graphs with whole weights, as sparse matrices on the host."""

import math

import numpy as np
from gpulib.cuda import Array
from scipy.sparse import csr_array

MAX_WEIGHT = 16
STREETS_KEPT = 0.7  # of a grid's, which leaves 2.8 at a junction
MEAN_DEGREE = 8  # of the scale-free graph


def road(vertices: int, random: np.random.Generator) -> csr_array:
    """A grid with gaps: few edges at every vertex, and very long paths."""
    side = math.isqrt(vertices)
    grid = np.arange(side * side).reshape(side, side)
    ends = np.hstack([[rows[:-1].ravel(), rows[1:].ravel()] for rows in (grid, grid.T)])
    return undirected(ends[:, random.random(ends.shape[1]) < STREETS_KEPT], grid.size, random)


def scale_free(vertices: int, random: np.random.Generator) -> csr_array:
    """Chung and Lu's model, with degrees in a power law of exponent 2.5: hubs, and short paths."""
    popularity = vertices * random.random((2, vertices * MEAN_DEGREE // 2)) ** 3
    return undirected(random.permutation(vertices)[popularity.astype(int)], vertices, random)


def undirected(ends: Array, vertices: int, random: np.random.Generator) -> csr_array:
    low, high = np.sort(ends[:, ends[0] != ends[1]], axis=0)
    upper = csr_array((np.ones(low.size), (low, high)), shape=(vertices, vertices))
    upper.data[:] = random.integers(1, MAX_WEIGHT + 1, upper.nnz)
    return upper + upper.T


GRAPHS = {"road": road, "scale-free": scale_free}
