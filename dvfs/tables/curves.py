"""From a table's rows to curves."""

import numpy as np
import pandas as pd

from dvfs.attribution.curves import DRAWS, Curves
from dvfs.attribution.shapes import positions, shapes
from dvfs.errors import DvfsError
from dvfs.settings import AXES, Setting, highest
from dvfs.trace.reader import Array

MIN_SMOOTHED = 8  # settings on one curve; fewer cannot tell noise from a knee
MAX_BENDS = 40
SIGNAL_TO_NOISE = np.geomspace(1e-1, 1e12, 66)


def setting_of_rows(table: pd.DataFrame) -> list[Setting]:
    rows = table[list(AXES)].astype(float).fillna(0).itertuples(index=False)
    return [
        Setting(round(core) or None, round(mem) or None, limit or None) for core, mem, limit in rows
    ]


def table_curves(table: pd.DataFrame, raw: bool) -> tuple[Curves, Array]:
    """And each function's calls. Only settings that have a row are available to a function."""
    functions = list(dict.fromkeys(table["function"]))
    calls = table.groupby("function", sort=False)["calls"].median().to_numpy()
    table = table.dropna(subset="energy_j")
    of_rows = setting_of_rows(table)
    settings = sorted(set(of_rows), key=Setting.height)
    numbers = {setting: number for number, setting in enumerate(settings)}
    logs = np.log(table[["time_s", "energy_j"]].to_numpy())
    logs[:, 1] -= logs[:, 0]  # power is smoother than energy, and its noise is its own
    rows = pd.DataFrame(logs).groupby(
        [
            pd.Categorical(table["function"], functions).codes,
            np.array([numbers[setting] for setting in of_rows], int),
        ]
    )
    middle, counts = rows.median(), rows.size()
    cells = tuple(middle.index.get_level_values(level).to_numpy() for level in (0, 1))
    values = np.full((2, len(functions), len(settings)), np.nan)
    values[:, cells[0], cells[1]] = middle.to_numpy().T
    baseline = _baseline(functions, settings, np.isfinite(values[0]))

    # Repeats show the noise. Smoothing shows it too, and the part of it that repeats share.
    errors = np.full_like(values, np.nan)
    pooled = rows.var().groupby(level=0).transform("mean")
    errors[:, cells[0], cells[1]] = np.sqrt(pooled.div(counts, axis=0).to_numpy().T)
    rng = np.random.default_rng(0)
    deviations = errors[..., None] * rng.standard_normal((*errors.shape, DRAWS), np.float32)
    x = positions(settings, highest(settings))
    basis = shapes(x, MAX_BENDS)
    for function in range(0 if raw else len(functions)):
        known = np.flatnonzero(np.isfinite(values[0, function]))
        if max(len(np.unique(axis)) for axis in x[known].T) >= MIN_SMOOTHED:
            straight, bent = (
                np.hstack([shape.columns[known] for shape in basis if shape.kind == kind])
                for kind in ("line", "bends")
            )
            where = np.s_[:, function, known]
            smooth, deviations[where] = _smooth(values[where], straight, bent, rng)
            values[where] = _worse_of(values[where], smooth, int(np.searchsorted(known, baseline)))

    time_s, energy_j = np.exp(np.cumsum(values, axis=0))
    draws = np.exp(np.cumsum(values[..., None] + deviations, axis=0)).transpose(0, 3, 1, 2)
    is_unknown = np.isnan(deviations[np.isfinite(values)]).any()
    if raw or is_unknown or np.nanmax(abs(deviations)) < 1e-6:
        return Curves(functions, settings, baseline, time_s, energy_j), calls
    return Curves(functions, settings, baseline, time_s, energy_j, *draws), calls


def _worse_of(rows: Array, smooth: Array, baseline: int) -> Array:
    """A setting counts as no better than its row, and no better than the curve through its
    neighbours. So a lucky row wins nothing, and every promise can be checked in the table."""
    rows, smooth = np.cumsum(rows, axis=0), np.cumsum(smooth, axis=0)  # time, and energy
    aligned = smooth + (rows - smooth)[:, [baseline]]
    return np.asarray(np.diff(np.maximum(rows, aligned), axis=0, prepend=0))


def _baseline(functions: list[str], settings: list[Setting], known: Array) -> int:
    if not known.any(axis=1).all():
        raise DvfsError(
            f"The table has no energy for {functions[int(known.any(axis=1).argmin())]!r}, and an "
            "unknown energy cannot count as 0. Measure it, or remove that function's rows."
        )
    common = np.flatnonzero(known.all(axis=0))
    if not len(common):
        raise DvfsError(
            "No setting in the table was measured for every function, so there is no baseline to "
            f"compare with; {functions[int(known.sum(axis=1).argmin())]!r} has the fewest. "
            "Add a row for each function with the setting cells empty (the default)."
        )
    if len(settings) == 1:
        raise DvfsError(
            f"The table has one setting only ({settings[0]}), so there is nothing to choose "
            "from. `dvfs sweep` and `dvfs tune` measure others."
        )
    return int(common[-1])  # DEFAULT sorts last


def _smooth(
    values: Array, straight: Array, bent: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """A Gaussian process for each row of `values`, with the ratio of bends to noise that makes
    the row most likely. Exact figures come back as they are. Also returns draws of the error."""
    lines = np.column_stack([np.ones(len(straight)), straight])
    vectors, sizes, _ = np.linalg.svd(lines)
    rank = np.count_nonzero(sizes > 1e-9)
    rest = vectors[:, rank:]  # what no straight line explains
    powers, turn = np.linalg.eigh(rest.T @ bent @ bent.T @ rest)
    modes = rest @ turn
    amplitudes = values @ modes
    variances = 1 + SIGNAL_TO_NOISE[:, None] * powers.clip(0)  # in units of the noise
    noise = (amplitudes[:, None, :] ** 2 / variances).mean(axis=2) + 1e-30
    best = (np.log(noise) + np.log(variances).mean(axis=1)).argmin(axis=1)
    smooth = values - (amplitudes / variances[best]) @ modes.T
    kept = np.hstack([np.ones((len(values), rank)), 1 - 1 / variances[best]])
    sizes = np.sqrt(kept * noise[np.arange(len(values)), best, None])
    normals = rng.standard_normal((*sizes.shape, DRAWS))
    return smooth, np.hstack([vectors[:, :rank], modes]) @ (sizes[..., None] * normals)
