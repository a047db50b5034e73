"""Plan for a job from one of its GPUs: the one that the others wait for.

A job is as slow as its busiest GPU, so that GPU's curves give the time. The others do a part of
its work in each function and wait for the rest, which gives the energy.
"""

from collections import Counter

import numpy as np
import pandas as pd

from dvfs.attribution.recording import Peers
from dvfs.cluster.merge import Merged

SLIP = 0.1  # of a window's steps, by which a GPU may miss its start or end


def _follows(merged: Merged) -> list[int]:
    """Rows of the GPUs that took part in the trials. One that calls other regions does not."""
    counts = [len(gpu["windows"]) for _, gpu in merged.gpu_digests]
    return [row for row, count in enumerate(counts) if 4 * count >= max(counts)]


def _spent_s(rows: pd.DataFrame) -> "pd.Series[float]":
    """In the trials, where there were any."""
    return rows["explored_s"] if rows["explored_s"].any() else rows["time_s"] * rows["calls"]


def busiest(merged: Merged) -> int:
    """Its row of `gpus`. Waiting draws little, so time is weighted by each function's power."""
    rows = merged.gpu_functions
    usual_w = rows.groupby("function")["power_w"].transform("mean").fillna(1.0)
    work = (_spent_s(rows) * usual_w).groupby(rows["owner"]).sum()
    steps = [sum(window[2] for window in gpu["windows"]) or 1 for _, gpu in merged.gpu_digests]
    follows = _follows(merged)
    return follows[int((work / steps).reindex(follows).fillna(0).argmax())]


def peers_of(merged: Merged, pacing: int) -> Peers:
    follows = _follows(merged)
    windows = [merged.gpu_digests[row][1]["windows"] for row in follows]
    own = {number: (first, steps) for number, first, steps, _ in windows[follows.index(pacing)]}
    in_step: Counter[int] = Counter()
    joules: Counter[int] = Counter()
    for row, each in zip(follows, windows, strict=True):
        for number, (first, steps, energy_j) in {w[0]: w[1:] for w in each}.items():
            own_first, own_steps = own.get(number, (0, 0))
            slip = max(abs(first - own_first), abs(first + steps - own_first - own_steps))
            if number in own and slip <= SLIP * steps:
                in_step[number] += 1
                joules[number] += energy_j * merged.gpu_shares[row] * own_steps / steps
    windows_j = {n: joules[n] / len(follows) for n in own if in_step[n] == len(follows)}
    scale, waiting_w = _energy_terms(merged, pacing, follows)
    return Peers(
        gpus=merged.gpu_count,
        ranks=len(merged.ranks),
        strays=len(merged.gpu_digests) - len(follows),
        windows_j=windows_j,
        scale=scale,
        waiting_w=waiting_w,
    )


def _energy_terms(
    merged: Merged, pacing: int, follows: list[int]
) -> tuple[dict[str, float], dict[str, float]]:
    rows = merged.gpu_functions
    steps = pd.Series([sum(w[2] for w in gpu["windows"]) or 1 for _, gpu in merged.gpu_digests])
    rows = rows[rows["owner"].isin(follows)].set_index(["owner", "function"])
    spent_s = _spent_s(rows).unstack(fill_value=0).div(steps[follows], axis=0)
    power_w = rows["power_w"].unstack()
    power_w = power_w.fillna(power_w.mean())
    own_s, own_w = spent_s.loc[pacing], power_w.loc[pacing] / merged.gpu_shares[pacing]
    common_s = spent_s.clip(upper=pd.Series(own_s), axis=1)
    # Time beyond the busiest GPU's is spent waiting, and what a GPU draws then is known from that.
    surplus_s, short_s = spent_s - common_s, own_s - common_s
    waits_w = (surplus_s * power_w).sum(axis=1) / surplus_s.sum(axis=1)
    waits_w = waits_w.fillna(power_w.min(axis=1))
    scale = (common_s * power_w).mean(skipna=False) / (own_s * own_w)
    waiting_w = short_s.mul(waits_w, axis=0).mean(skipna=False) / own_s
    known = np.isfinite(scale) & np.isfinite(waiting_w)
    terms = pd.concat([scale, waiting_w], axis=1)[known].to_numpy().T.tolist()
    names = list(map(str, scale.index[known]))
    return dict(zip(names, terms[0], strict=True)), dict(zip(names, terms[1], strict=True))
