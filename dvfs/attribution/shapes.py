"""The shapes that a curve over settings can take.

A setting lies at x = log(top / value) on each axis. A log rate is a straight line in x, plus bends:
its slope wanders with a short memory, which allows knees and plateaus. Some functions also have
small steps anywhere, or one at the edge between the top and every lower setting.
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
    kind: str  # "line", "bends", "steps" or "edge"
    columns: Array  # settings × basis functions, all 0 at x = 0


def positions(settings: Sequence[Setting], tops: Sequence[float | None]) -> Array:
    """Settings × axes. An unlocked axis is at its top."""
    return np.array(
        [
            [np.log(top / value) if top and value else 0.0 for top, value in zip(tops, setting)]  # noqa: B905
            for setting in settings
        ]
    )


def shapes(x: Array, max_bends: int, max_steps: int = 0) -> list[Shape]:
    found, whole = [], []
    for axis, column in zip(AXES, x.T, strict=True):
        if np.ptp(column):
            bends, steps = _wanderings(column)
            found += [
                Shape(axis, "line", column[:, None]),
                Shape(axis, "bends", bends[:, :max_bends]),
                Shape(axis, "steps", steps[:, :max_steps]),
                Shape(axis, "edge", np.sign(column)[:, None][:, : min(max_steps, steps.shape[1])]),
            ]
            whole.append(np.column_stack([column, bends[:, :JOINT_BENDS] / 2]))
    for one, other in itertools.combinations(whole, 2):
        products = (one[:, :, None] * other[:, None, :]).reshape(len(x), -1)
        found.append(Shape("joint", "bends", products))
    return [shape for shape in found if shape.columns.size]


def _wanderings(x: Array) -> list[Array]:
    """Principal components, the largest first: of a slope of unit variance with a short memory,
    and of one with none."""
    knots, place = np.unique(np.append(x, 0.0), return_inverse=True)
    if len(knots) < 3:
        return [np.empty((len(x), 0))] * 2
    middles, widths = (knots[:-1] + knots[1:]) / 2, np.diff(knots)
    integral = np.tri(len(knots), len(middles), -1) * widths
    integral -= integral[place[-1]]
    found = []
    for slopes in (np.exp(-abs(middles[:, None] - middles) / SLOPE_MEMORY), np.diag(1 / widths)):
        variances, vectors = np.linalg.eigh(integral @ slopes @ integral.T)
        found.append((vectors * np.sqrt(variances.clip(0)))[place[:-1], :0:-1])
    return found
