"""Each function's time and energy at every setting, fitted from few."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dvfs.attribution.evidence import Evidence, Observed
from dvfs.attribution.recording import POWER_SPREAD
from dvfs.attribution.regression import Equations, Fit, Term, indicator, regress, stack
from dvfs.attribution.shapes import Shape, positions, shapes
from dvfs.devices.base import GpuInfo
from dvfs.settings import AXES, DEFAULT, Setting
from dvfs.trace.reader import Array

DRAWS = 256
MAX_BENDS, MAX_STEPS = 6, 10
ROUGHNESS = {"steps": 0.015, "edge": 0.003}  # usual; each function gets a scale of its own
MAX_ROUGH_CURVES = 20
MAX_OWN_CURVES = 40  # lesser functions follow the common curve


class Prior(NamedTuple):
    """Of the slope of a log rate along one axis."""

    mean: float
    shared: float  # standard deviation of the part that all functions share
    own: float
    shared_bends: float
    own_bends: float


# Speed falls between not at all and in step with a clock. Power falls with the core clock and
# with the square of its voltage, and a limit acts only on the functions that reach it.
SPEED = {
    "core_mhz": Prior(-0.5, 0.25, 0.35, 0.1, 0.2),
    "mem_mhz": Prior(-0.4, 0.2, 0.35, 0.1, 0.2),
    "power_limit_w": Prior(-0.15, 0.15, 0.15, 0.2, 0.2),
    "joint": Prior(0, 0, 0, 0.2, 0.3),
}
POWER = {
    "core_mhz": Prior(-1.3, 0.6, 0.35, 0.6, 0.3),
    "mem_mhz": Prior(-0.25, 0.15, 0.15, 0.1, 0.1),
    "power_limit_w": Prior(-0.5, 0.3, 0.3, 0.3, 0.4),
    "joint": Prior(0, 0, 0, 0.3, 0.3),
}


@dataclass(frozen=True)
class Curves:
    """Arrays are functions × settings, for one call. NaN is not available."""

    functions: list[str]
    settings: list[Setting]
    baseline: int
    time_s: Array
    energy_j: Array
    time_draws_s: Array | None = None  # draws × functions × settings: what else may be true
    energy_draws_j: Array | None = None


@dataclass(frozen=True)
class Model:
    curves: Curves  # of one stretch, at the candidate settings
    cells: Array  # those of the evidence that the two fits are about
    speed: Fit
    power: Fit | None  # None if no energy was metered


def default_tops(evidence: Evidence, gpu: GpuInfo) -> list[float | None]:
    """Some cards stay below their highest clock when unlocked, without being throttled."""
    tops = [gpu.top(axis) for axis in AXES]
    achieved, count = evidence.achieved, len(evidence.settings)
    unlocked = achieved[achieved.index % count == evidence.settings.index(DEFAULT)]
    clocks = unlocked["achieved_core_mhz"].dropna()
    if len(clocks) and not unlocked["throttled"].any() and clocks.max() > 0.7 * (tops[0] or 0):
        tops[0] = float(clocks.max())
    return tops


def candidates(settings: list[Setting], tops: list[float | None]) -> list[Setting]:
    """With the default, and without locks that only repeat what an axis does when left alone."""
    plain = {
        setting._replace(
            **{a: None for a, top in zip(AXES, tops, strict=True) if top == getattr(setting, a)}
        )
        for setting in settings
    }
    return sorted(plain | {DEFAULT}, key=Setting.height)


def only_cells(equations: Equations, cells: Array) -> Equations:
    seconds = equations.seconds[:, cells]
    return Equations(seconds, equations.amounts, equations.group, equations.in_sequence)


def fit_curves(evidence: Evidence, wanted: list[Setting], gpu: GpuInfo) -> Model:
    tops = default_tops(evidence, gpu)
    settings = candidates(wanted, tops)
    x = positions([*evidence.settings, *settings], tops)
    basis = shapes(x, MAX_BENDS, MAX_STEPS)
    count, seen = len(evidence.functions), len(evidence.settings)
    cells = np.unique(evidence.speed.equations.seconds.indices)
    grid = np.divmod(np.arange(count * len(settings)), len(settings))
    rng = np.random.default_rng(0)

    def fit(
        observed: Observed, priors: dict[str, Prior], level: Array, spread: float
    ) -> tuple[Fit, Array, Array]:
        expected = x @ [priors[axis].mean for axis in AXES]

        def prior(function: Array, setting: Array) -> tuple[Array, list[Term]]:
            terms = _curve_terms(basis, priors, function, setting, count)
            return level[function] + expected[setting], [
                Term(indicator(function, count), spread, False),
                *terms,
            ]

        equations = only_cells(observed.equations, cells)
        found = regress(
            equations, *prior(*np.divmod(cells, seen)), _drift_terms(observed), robust=True
        )
        mean, terms = prior(grid[0], seen + grid[1])
        design = stack(terms, 0)
        deviations = (design @ (found.root @ rng.standard_normal((found.root.shape[1], DRAWS)))).T
        log_rate = (mean + design @ found.weights).reshape(count, -1)
        return found, log_rate, log_rate + deviations.reshape(DRAWS, count, -1)

    stretches = evidence.speed.equations
    spent_s = np.bincount(stretches.group, stretches.seconds.sum(axis=1), count)
    level = np.log(np.bincount(stretches.group, stretches.amounts, count) / spent_s)
    speed, log_speed, speed_draws = fit(evidence.speed, SPEED, level, 1.0)
    joules = evidence.power.equations
    power, log_power, power_draws = None, np.full_like(log_speed, np.nan), speed_draws * np.nan
    if len(joules.amounts):
        level = np.full(count, np.log(joules.amounts.sum() / joules.seconds.sum()))
        power, log_power, power_draws = fit(evidence.power, POWER, level, POWER_SPREAD)
    curves = Curves(
        evidence.functions,
        settings,
        settings.index(DEFAULT),
        np.exp(-log_speed),
        np.exp(log_power - log_speed),
        np.exp(-speed_draws),
        np.exp(power_draws - speed_draws),
    )
    return Model(curves, cells, speed, power)


def _for_each(columns: Array, owner: Array, owners: int) -> sparse.csr_array:
    """A copy of the columns for each owner, used by its own rows alone."""
    rows, width = np.flatnonzero(owner < owners), columns.shape[1]
    where = (np.repeat(rows, width), (owner[rows, None] * width + np.arange(width)).ravel())
    return sparse.csr_array((columns[rows].ravel(), where), shape=(len(owner), owners * width))


def _curve_terms(
    basis: list[Shape], priors: dict[str, Prior], function: Array, setting: Array, count: int
) -> list[Term]:
    terms = []
    for shape in basis:
        prior, columns = priors[shape.axis], shape.columns[setting]
        if usual := ROUGHNESS.get(shape.kind):
            owners = min(count, MAX_ROUGH_CURVES)
            terms.append(Term(sparse.csr_array(columns), usual))
            terms.append(Term(_for_each(columns, function, owners), usual, scales=owners))
            continue
        shared, own = prior[1:3] if shape.kind == "line" else prior[3:]
        terms.append(Term(sparse.csr_array(columns), shared))
        terms.append(Term(_for_each(columns, function, min(count, MAX_OWN_CURVES)), own))
    return terms


def _drift_terms(observed: Observed) -> list[Term]:
    """Warm-up, growing work, and whatever else is not the setting's doing. They average to 0."""
    launch, progress, group = observed.launch, observed.progress, observed.equations.group
    launches = launch.max() + 1
    terms = [Term(indicator(observed.window, observed.window.max() + 1), 0.002)]
    if progress.any():
        waves = np.polynomial.legendre.legvander(progress, 5)[:, 1:] * (progress != 0)[:, None]
        terms.append(Term(_for_each(waves[:, :1], launch, launches), 0.02))
        terms.append(Term(_for_each(waves[:, 1:] / [1, 2, 3, 4], launch, launches), 0.004))
        if group.any():
            owners = min(group.max() + 1, MAX_OWN_CURVES)
            terms.append(Term(_for_each(waves[:, :2] / [1, 3], group, owners), 0.003))
        if launches > 1:
            terms.append(Term(indicator(launch, launches), 0.01))
    return terms
