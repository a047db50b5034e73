"""Utilisation beyond the average: the share of time that it is low, moderate and severe."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from dvfs.attribution.recording import Recording
from dvfs.attribution.utilisation import (
    BINS,
    RESOURCES,
    Spans,
    at_default,
    bin_of,
    counter_shares,
    declared_rates,
    threads,
)
from dvfs.devices.peaks import Peaks, device_key, read_peaks, simulated_peaks
from dvfs.errors import DvfsError
from dvfs.simulator.card import Card
from dvfs.trace.reader import Array

if TYPE_CHECKING:
    from dvfs.results.results import Results

ALL = "(all)"
BANDS = {"low": (0, 1), "moderate": (2, 3), "severe": (4,)}
BIN_COLUMNS = [f"bin_{20 * n}_{20 * n + 20}" for n in range(BINS)]
SUMS = ["time_s", "known_s", "work", "busy_s", "over_s", *BIN_COLUMNS]
OVER = 1.1  # of the peak: beyond the noise of a call that runs at it
NOTABLE = 0.05  # of the time
MAX_FUNCTIONS = 100
NO_PEAKS = (
    "The GPU's peaks are not known, so only absolute rates are given. With CuPy or PyTorch "
    "installed beside dvfs, they are measured when an application that declares work has ended."
)
OVER_PEAK = {
    "flops": "arithmetic of lower precision, or `flops=` is too high",
    "bandwidth": "data that comes from a cache, or `bytes=` is too high",
}

Sums = defaultdict[tuple[str, str], list[pd.DataFrame]]  # by resource and source: SUMS by function


class _Tally(NamedTuple):
    table: pd.DataFrame
    precision: str | None
    peaks: list[Peaks | None]  # of each kind of GPU on which work was declared


def utilisation(results: "Results", precision: str | None = None) -> pd.DataFrame:
    """One row for each function, resource and source, after those of the whole, `(all)`.

    The bands and `unknown` are shares of `time_s`, and add up to 1. `average` and `rate_per_s`
    are over the known time. `precision` names the GEMM peak: "fp64", "fp32" or "fp16".
    """
    return _tally(results, precision).table


def utilisation_block(results: "Results") -> dict[str, Any] | None:
    """For summary.json. None if no work was declared and the GPU has no counters."""
    table, precision, peaks = _tally(results, None)
    if table.empty:
        return None
    notes = [NO_PEAKS] * (None in peaks)
    for row in table[(table["function"] == ALL) & (table["over_peak"] > NOTABLE)].itertuples():
        notes.append(
            f"For {row.over_peak:.0%} of the time the declared {row.resource} rate is above the "
            f"peak, and counts as severe. The cause is {OVER_PEAK[str(row.resource)]}."
        )
    shown = table[table["function"].isin(table["function"].unique()[: MAX_FUNCTIONS + 1])]
    return {
        "at": "the default setting" if _has_trials(results) else "the whole run",
        "precision": precision,
        "peaks": [asdict(each) for each in peaks if each],
        "rows": json.loads(shown.to_json(orient="records", double_precision=6)),
        "notes": notes,
    }


def bandwidth_shares(block: dict[str, Any] | None) -> dict[str, float]:
    """Each function's mean, where most of its time is known. Counters go before declarations."""
    rows = sorted(block["rows"] if block else [], key=lambda row: row["source"] == "counters")
    return {
        row["function"]: row["average"]
        for row in rows
        if row["resource"] == "bandwidth" and row["unknown"] < 0.5
    }


def call_utilisation(results: "Results", precision: str | None = None) -> pd.DataFrame:
    """Every call that declares its work, at whatever setting it ran. `recording` is an index
    into `results.recordings`."""
    precision, tables = precision or _tally(results, None).precision, []
    known = read_peaks(results.folder.path)
    for number, recording in enumerate(results.recordings):
        peaks = _peak_rates(_peaks_of(recording, known), precision)
        for events, calls in threads(recording):
            if calls:
                names = np.array([path[-1] if path else "" for path in events.paths], object)
                rates = calls.rates * _scale(results, recording)
                columns = {"recording": number, "function": names[calls.place]}
                columns |= {"start_s": calls.start_s, "time_s": calls.time_s}
                columns |= {"flops_per_s": rates[0], "bytes_per_s": rates[1]}
                shares = {"flop_share": rates[0] / peaks[0], "bandwidth_share": rates[1] / peaks[1]}
                tables.append(pd.DataFrame(columns | shares))
    if not tables:
        raise DvfsError("No call declared its work. Give a region `flops=` or `bytes=`.")
    return pd.concat(tables).sort_values(["recording", "start_s"], ignore_index=True)


def _has_trials(results: "Results") -> bool:
    return results.explores or results.run.command == "verify"


def _counted(results: "Results") -> Iterator[tuple[Recording, Array, Array]]:
    """With the segments whose rates count, and the seconds that each segment stands for."""
    recordings = results.recordings
    if results.explores and results.variants:
        recordings = results.variant.exploration.recordings
    for recording in recordings:
        if _has_trials(results):
            yield recording, *at_default(recording)
        else:
            lengths_s = recording.timeline.lengths_s
            yield recording, np.ones(len(lengths_s), bool), lengths_s


def _peaks_of(recording: Recording, known: dict[str, Peaks]) -> Peaks | None:
    gpu = recording.launch.gpu
    return simulated_peaks(gpu) if gpu.simulated else known.get(device_key(gpu))


def _scale(results: "Results", recording: Recording) -> float:
    """The simulator multiplies declared work."""
    spec = results.run.device if recording.launch.gpu.simulated else None
    return Card.from_spec(spec).scale if spec else 1.0


def _peak_rates(peaks: Peaks | None, precision: str | None) -> tuple[float, float]:
    if peaks is None:
        return np.nan, np.nan
    if precision is None:
        return np.nan, peaks.bytes_per_s
    if precision not in peaks.flops_per_s:
        raise DvfsError(
            f"There is no {precision!r} peak. Choose from {', '.join(peaks.flops_per_s)}."
        )
    return peaks.flops_per_s[precision], peaks.bytes_per_s


def _tally(results: "Results", precision: str | None) -> _Tally:
    known = read_peaks(results.folder.path)
    sums: Sums = defaultdict(list)
    used: dict[str, Peaks | None] = {}
    chosen = precision
    for recording, counted, seconds in _counted(results):
        timeline, peaks = recording.timeline, _peaks_of(recording, known)
        if declared := declared_rates(recording):
            used[device_key(recording.launch.gpu)] = peaks
            # A declaration does not name its precision. On cards made for FP64, GEMM is about
            # as fast in FP32; on the others, FP64 is far too low a bar for most programs.
            if peaks and not chosen:
                chosen = "fp32" if "fp32" in peaks.flops_per_s else next(iter(peaks.flops_per_s))
            function, rates = declared
            rates *= _scale(results, recording)
            spent_s = np.bincount(function, seconds, len(timeline.names))
            for resource, rate, peak in zip(
                RESOURCES, rates, _peak_rates(peaks, chosen), strict=True
            ):
                kept = np.flatnonzero(np.isfinite(rate) & counted)
                spans = Spans(function[kept], seconds[kept], rate[kept])
                _add(sums, timeline.names, (resource, "declared"), spent_s, spans, peak)
        spent_s = timeline.total(timeline.lengths_s * counted)
        for resource, channel in RESOURCES.items():
            readings = counter_shares(recording, channel, counted)
            _add(sums, timeline.names, (resource, "counters"), spent_s, readings, 1.0)
            if not declared:
                _add(sums, timeline.names, (resource, "declared"), spent_s, None, np.nan)
    whole = sum((each.iloc[0] for each in sums["flops", "declared"]), pd.Series(0.0, SUMS))
    has_half = all("fp16" in peaks.flops_per_s for peaks in used.values() if peaks)
    if chosen == "fp32" != precision and has_half and whole["over_s"] > NOTABLE * whole["known_s"]:
        return _tally(results, "fp16")
    return _Tally(_table(sums), chosen, list(used.values()))


def _add(
    sums: Sums,
    names: list[str],
    kind: tuple[str, str],
    spent_s: Array,
    spans: Spans | None,
    peak: float,
) -> None:
    """Add one recording to the sums of its functions, and to those of the whole."""
    count = len(names) + 1  # the last is for readings that belong to no one function
    rows = np.zeros((count, len(SUMS)))
    rows[:-1, 0] = spent_s
    if spans:
        function, seconds = spans.function % count, spans.seconds
        rows[:, 1] = np.bincount(function, seconds, count)
        rows[:, 2] = np.bincount(function, seconds * spans.value, count)
        if np.isfinite(peak):
            share = spans.value / peak
            rows[:, 3] = rows[:, 2] / peak
            rows[:, 4] = np.bincount(function, seconds * (share > OVER), count)
            cells = np.bincount(function * BINS + bin_of(share), seconds, count * BINS)
            rows[:, 5:] = cells.reshape(count, BINS)
    own = pd.DataFrame(rows[:-1], names, SUMS).drop(ALL, errors="ignore")
    sums[kind].append(pd.concat([pd.DataFrame([rows.sum(axis=0)], [ALL], SUMS), own]))


def _table(sums: Sums) -> pd.DataFrame:
    """Without the sources that said nothing. The longest functions come first."""
    said = {
        kind: pd.concat(parts).groupby(level=0, sort=False).sum()
        for kind, parts in sums.items()
        if any(each["known_s"].iloc[0] > 0 for each in parts)
    }
    nothing = {("", ""): pd.DataFrame(columns=SUMS, dtype=float)}
    total = pd.concat(said or nothing, names=["resource", "source", "function"])
    total = total[total["time_s"] > 0].reset_index()
    table = total[["function", "resource", "source"]].copy()
    time_s, binned_s = total["time_s"], total[BIN_COLUMNS].sum(axis=1)
    bins = total[BIN_COLUMNS].div(time_s, axis=0).where(binned_s > 0)
    table["time_s"] = time_s
    table["rate_per_s"] = (total["work"] / total["known_s"]).where(table["source"] == "declared")
    table["average"] = total["busy_s"] / binned_s
    for band, fifths in BANDS.items():
        table[band] = bins.iloc[:, list(fifths)].sum(axis=1, skipna=False)
    table["unknown"] = (1 - binned_s / time_s).clip(0)
    table[BIN_COLUMNS] = bins
    table["over_peak"] = (total["over_s"] / time_s).where(binned_s > 0)
    longest_s = time_s.groupby(table["function"]).transform("max")
    alphabetical, _ = pd.factorize(table["function"], sort=True)
    by = (table["source"] != "declared", table["resource"] != "flops", alphabetical)
    order = np.lexsort((*by, -longest_s, table["function"] != ALL))
    return table.iloc[order].reset_index(drop=True)
