"""Vector algebra with the component first: a vector field is (3, n), a tensor field (3, 3, n).

Each component is then contiguous, so a GPU's loads coalesce.
"""

from types import ModuleType

from gpulib.cuda import Array


def dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def cross(xp: ModuleType, a: Array, b: Array) -> Array:
    return xp.stack(
        [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
    )


def invert_symmetric(xp: ModuleType, tensor: Array) -> Array:
    """Invert by cofactors: at 3 × 3 that is cheaper than a batched solver."""
    x, y, z = tensor[0], tensor[1], tensor[2]
    cofactors = xp.stack([cross(xp, y, z), cross(xp, z, x), cross(xp, x, y)])
    return cofactors / dot(x, cofactors[0])
