"""The shapes that a curve over settings can take.

A setting lies at x = log(top / value) on each axis. A log rate is a straight line in x, plus bends:
its slope wanders with a short memory, which allows knees and plateaus but no jumps.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dvfs.settings import AXES, Setting
from dvfs.trace.reader import Array

SLOPE_MEMORY = 0.2  # in x: a slope persists over about a fifth of the clock
JOINT_BENDS = 4  # of each axis, in the terms that join two axes


class Shape(NamedTuple):
    axis: str  # or "joint"
    is_straight: bool
    columns: Array  # settings × basis functions, all 0 at x = 0


def positions(settings: Sequence[Setting], tops: Sequence[float | None]) -> Array:
    """Settings × axes. An unlocked axis is at its top."""
    return np.array(
        [
            [np.log(top / value) if top and value else 0.0 for top, value in zip(tops, setting)]  # noqa: B905
            for setting in settings
        ]
    )


def shapes(x: Array, max_bends: int) -> list[Shape]:
    found, whole = [], []
    for axis, column in zip(AXES, x.T, strict=True):
        if np.ptp(column):
            bends = _bends(column)
            found.append(Shape(axis, True, column[:, None]))
            if bends.shape[1]:
                found.append(Shape(axis, False, bends[:, :max_bends]))
            whole.append(np.column_stack([column, bends[:, :JOINT_BENDS] / 2]))
    for one, other in itertools.combinations(whole, 2):
        found.append(
            Shape("joint", False, (one[:, :, None] * other[:, None, :]).reshape(len(x), -1))
        )
    return found


def _bends(x: Array) -> Array:
    """Integrals of a slope of unit variance, as principal components with the largest first."""
    knots, place = np.unique(np.append(x, 0.0), return_inverse=True)
    if len(knots) < 3:
        return np.empty((len(x), 0))
    middles = (knots[:-1] + knots[1:]) / 2
    slopes = np.exp(-abs(middles[:, None] - middles) / SLOPE_MEMORY)
    integral = np.tri(len(knots), len(middles), -1) * np.diff(knots)
    integral -= integral[place[-1]]
    variances, vectors = np.linalg.eigh(integral @ slopes @ integral.T)
    components: Array = (vectors * np.sqrt(variances.clip(0)))[place[:-1], :0:-1]
    return components
