"""What each window cost as a whole, straight from the clock and the meter."""

import numpy as np
import pandas as pd
from scipy import sparse

from dvfs.attribution.recording import Recording
from dvfs.settings import NO_REGION


def measure_windows(recordings: list[Recording]) -> pd.DataFrame:
    """One row for each window. Time and energy are for an average step: a window that took a
    costly branch is scaled down by the work that it did."""
    numbers = {NO_REGION: 0}
    for recording in recordings:
        for name in recording.timeline.names:
            numbers.setdefault(name, len(numbers))
    rows, counts, spent_s = [], [], np.zeros(len(numbers))
    for launch_number, recording in enumerate(recordings):
        timeline, windows, meter = recording.timeline, recording.launch.windows, recording.meter
        inside = recording.window_of_segment >= 0
        window, lengths_s = recording.window_of_segment[inside], timeline.lengths_s[inside]
        function = np.array([numbers[name] for name in timeline.names])[timeline.function[inside]]
        shape = (len(windows), len(numbers))
        counts.append(sparse.csr_array((np.ones(len(window)), (window, function)), shape=shape))
        spent_s += np.bincount(function, lengths_s, len(numbers))
        inexact = np.bincount(window, ~timeline.exact[inside], len(windows))
        drained = inexact <= 0.1 * np.bincount(window, minlength=len(windows))
        start_s, end_s = np.reshape([(w.start_s, w.end_s) for w in windows], (-1, 2)).T
        energy_j = meter.between(start_s, end_s) if meter else start_s * np.nan
        if peers := recording.peers:
            energy_j = np.array([peers.windows_j.get(w.trial.number, np.nan) for w in windows])
        for index, each in enumerate(windows):
            rows.append(
                {
                    "launch": launch_number,
                    "number": each.trial.number,
                    "purpose": each.trial.purpose,
                    "schedule": each.trial.schedule,
                    "start_s": each.start_s,
                    "end_s": each.end_s,
                    "steps": each.steps,
                    "drained": drained[index],
                    "time_s": each.end_s - each.start_s,
                    "energy_j": energy_j[index],
                }
            )
    table = pd.DataFrame(rows)
    if rows:
        stretches = sparse.vstack(counts, format="csr")
        work_s = stretches @ (spent_s / np.maximum(stretches.sum(axis=0), 1))
        counted = table["steps"][work_s > 0].sum()
        steps = np.where(work_s > 0, work_s / (work_s.sum() or 1) * counted, np.nan)
        table["time_s"] /= steps
        table["energy_j"] /= steps
    return table
