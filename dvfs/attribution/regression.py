"""Solve `amount = Σ seconds × rate` for rates that cannot be observed one at a time.

The amount is joules in a counter step, with power as the rate; or calls in a window, with speed
as the rate. Log rates are linear in weights with Gaussian priors. The variance of an amount is
taken to grow in step with it, which makes the fitted amounts add up to the observed ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import ThreadpoolController

from dvfs.trace.reader import Array

MAX_ROUNDS = 16
SETTLED = 2e-4  # in log rate
PRIOR_NOISE = 0.02  # relative; counts as a fraction of one observation
POOLING = 3  # observations' worth of pull towards the noise of the other groups
SCALE_WEIGHT = 2  # observations' worth of pull of a learned scale towards its first value
OUTLIER = 3.0  # standard deviations


@dataclass(frozen=True)
class Equations:
    seconds: sparse.csr_array  # equations × cells
    amounts: Array
    group: Array  # equations of one group are equally noisy
    in_sequence: bool = False  # neighbours may share their errors


@dataclass(frozen=True)
class Term:
    columns: sparse.csr_array  # one row for each cell, or for each equation
    scale: float  # prior standard deviation of each weight
    learned: bool = True
    scales: int = 1  # the columns form this many equal blocks, each with its own scale


@dataclass(frozen=True)
class Fit:
    log_rate: Array  # of each cell
    weights: Array  # of the cells' terms
    root: Array  # weights + root @ (standard normals) is a draw from the posterior
    log_drift: Array  # of each equation
    variance: Array  # of each equation's relative error
    misfit: float  # root mean square of the relative errors


def stack(terms: list[Term], rows: int) -> sparse.csr_array:
    blocks = [term.columns for term in terms]
    return sparse.hstack(blocks, format="csr") if blocks else sparse.csr_array((rows, 0))


def indicator(index: Array, count: int) -> sparse.csr_array:
    """A 1 in the given column of each row."""
    rows = len(index)
    return sparse.csr_array((np.ones(rows), index, np.arange(rows + 1)), shape=(rows, count))


_THREADS = ThreadpoolController()


def regress(
    equations: Equations,
    prior_log_rate: Array,
    cell_terms: list[Term],
    drift_terms: list[Term] | None = None,
    *,
    robust: bool = False,
    like: Fit | None = None,
) -> Fit:
    """Gauss-Newton steps, between which the noise and the learned scales are updated.

    `like` is a fit of the same equations, whose drift and noise are taken as known.
    """
    with _THREADS.limit(limits=1):  # on matrices this small, threads only wait for each other
        return _regress(equations, prior_log_rate, cell_terms, drift_terms or [], robust, like)


def _regress(
    equations: Equations,
    prior_log_rate: Array,
    cell_terms: list[Term],
    drift_terms: list[Term],
    robust: bool,
    like: Fit | None,
) -> Fit:
    seconds, amounts = equations.seconds, equations.amounts
    terms = [*cell_terms, *drift_terms]
    of_cells, of_drift = stack(cell_terms, 0), stack(drift_terms, len(amounts))
    design = sparse.block_diag([of_cells, sparse.eye_array(of_drift.shape[1])], format="csr")
    blocks = [each for each in terms for _ in range(each.scales)]
    term = np.repeat(
        np.arange(len(blocks)), [each.columns.shape[1] // each.scales for each in blocks]
    )
    first_scales = np.array([each.scale for each in blocks])
    learned = np.array([each.learned for each in blocks])
    scales, weights, split = first_scales, np.zeros(len(term)), of_cells.shape[1]
    noise = _Noise(equations, robust)
    variance = like.variance if like else noise.first_variance()
    known_drift = like.log_drift if like else 0.0

    for round_number in range(MAX_ROUNDS):
        parts = seconds * np.exp(prior_log_rate + of_cells @ weights[:split])
        sums = parts.sum(axis=1)
        expected = sums * np.exp(known_drift + of_drift @ weights[split:])
        errors = amounts / expected - 1
        # Summing over equations before expanding to weights keeps the cost of long traces low.
        slopes = sparse.hstack([parts * (1 / sums)[:, None], of_drift], format="csr")
        if not like:
            variance = noise.variance(expected, errors if round_number > 1 else None)
        weighted = slopes * (1 / variance)[:, None]
        curvature = design.T @ ((slopes.T @ weighted).tocsr() @ design).toarray()
        prior_precision = scales[term] ** -2
        curvature[np.diag_indices_from(curvature)] += prior_precision
        root, _ = linalg.lapack.dtrtri(linalg.cholesky(curvature, check_finite=False))
        gradient = design.T @ (errors @ weighted.tocsc()) - prior_precision * weights
        step = root @ (root.T @ gradient)
        moved = abs(slopes @ (design @ step)).max()
        weights = weights + step / max(abs(design @ step).max(), 1.0)
        if moved < SETTLED and (like or round_number > 3):
            break
        if round_number and not like:
            determined = 1 - (root**2).sum(axis=1) * prior_precision
            noise.learn(errors - slopes @ (design @ step), expected, variance, slopes, design, root)
            squares = np.bincount(term, weights**2, len(blocks)) + SCALE_WEIGHT * first_scales**2
            counts = np.bincount(term, determined, len(blocks)) + SCALE_WEIGHT
            scales = np.where(learned, np.sqrt(squares / counts), first_scales)

    return Fit(
        log_rate=prior_log_rate + of_cells @ weights[:split],
        weights=weights[:split],
        root=root[:split],
        log_drift=known_drift + of_drift @ weights[split:],
        variance=variance,
        misfit=float(np.sqrt(np.mean(errors**2))),
    )


class _Noise:
    """Each group's variance for one unit of the amount."""

    def __init__(self, equations: Equations, robust: bool) -> None:
        self.equations, self.robust = equations, robust
        _, self.group = np.unique(equations.group, return_inverse=True)
        self.counts = np.bincount(self.group)
        self.typical = np.bincount(self.group, equations.amounts) / self.counts
        self.unit_variance = PRIOR_NOISE**2 * self.typical
        self.inflation = 1.0

    def first_variance(self) -> Array:
        return self.variance(self.equations.amounts, None)

    def variance(self, expected: Array, errors: Array | None) -> Array:
        variance: Array = self.unit_variance[self.group] / expected
        if self.robust and errors is not None:  # a hiccup of the machine says nothing of a clock
            variance = variance * np.maximum(errors**2 / (OUTLIER**2 * variance), 1)
        return variance * self.inflation

    def learn(
        self,
        errors: Array,
        expected: Array,
        variance: Array,
        slopes: sparse.csr_array,
        design: sparse.csr_array,
        root: Array,
    ) -> None:
        squares = errors**2 * expected
        if self.robust:
            squares = np.minimum(squares, OUTLIER**2 * self.unit_variance[self.group])
        # Each equation uses up the share of a degree of freedom that it fits by itself.
        sample = (
            slice(None, None, len(errors) // 2000 + 1) if len(self.counts) == 1 else slice(None)
        )
        leverage = ((slopes[sample] @ (design @ root)) ** 2).sum(axis=1) / variance[sample]
        used = np.bincount(self.group[sample], leverage) / np.bincount(self.group[sample])
        freedom = self.counts * np.maximum(1 - used, 0)
        relative = np.bincount(self.group, squares) / self.typical
        alone = (relative + 0.05 * PRIOR_NOISE**2) / (freedom + 0.05)
        pooled = (relative + POOLING * np.median(alone)) / (freedom + POOLING)
        self.unit_variance = pooled * self.typical
        if self.equations.in_sequence and len(errors) > 10:
            signed = np.sign(errors) * np.sqrt(squares)
            shared = np.clip(signed[1:] @ signed[:-1] / (signed @ signed + 1e-300), 0, 0.9)
            self.inflation = (1 + shared) / (1 - shared)
