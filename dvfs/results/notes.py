"""What a user has to know about a result, in sentences."""

from collections.abc import Iterable, Iterator

import pandas as pd

from dvfs.attribution.recording import Recording
from dvfs.policy import Policy
from dvfs.results.notices import NOTICES
from dvfs.settings import NO_REGION, OTHER
from dvfs.trace.reader import Notes

MAX_LISTED = 6
NO_ENERGY = (
    "The energy is unknown: neither the counter nor the power reading moved three times. "
    "Run for longer; `dvfs doctor` shows what the sensors do."
)


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def about_recording(recording: Recording) -> Iterator[str]:
    launch, meter = recording.launch, recording.meter
    yield from (NOTICES[notice] for notice in sorted(launch.notices) if notice in NOTICES)
    if launch.dropped_events:
        yield (
            f"{launch.dropped_events:,} events came too fast and were dropped, so some calls "
            "are not counted. Mark a longer stretch of work."
        )
    if launch.was_busy:
        yield "The GPU was busy with another job, whose energy is counted too."
    in_use = {each for each, notes in launch.node.gpu_notes.items() if _is_used(notes)}
    if {note["unclaimed"] for note in launch.noted("unclaimed")} - in_use:
        yield (
            "Other GPUs became busy, and it is not known with whose work, so they are not counted. "
            "If they are the application's, name them all, as in --device 0,1 or --device all."
        )
    if not recording.has_gpu:
        return
    if meter is None:
        yield NO_ENERGY
    elif meter.source != "counter":
        yield "The energy counter is missing or frozen, so energy comes from power readings."
    elif meter.coverage < 0.9:
        yield (
            f"The energy counter was read and working for {meter.coverage:.0%} of the time only: "
            "it froze, was reset, or its GPU was first seen late. Power comes from that part."
        )


def _is_used(notes: Notes) -> bool:
    return bool(notes("ranks") and notes("ranks")[-1]["ranks"])


def about_recordings(recordings: list[Recording], nvtx: tuple[str, ...]) -> Iterator[str]:
    for recording in recordings:
        for remark in about_recording(recording):
            if remark != NO_ENERGY or not any(each.meter for each in recordings):
                yield remark
    has_none = recordings and all(len(recording.timeline.names) == 1 for recording in recordings)
    if has_none and nvtx:
        yield (
            f"--nvtx matched no range: {listed(nvtx)}. Letter case counts. Without the option, "
            "`dvfs measure` lists the ranges that there are."
        )
    elif has_none:
        yield (
            "The application has no regions, so it counts as one function. Mark its functions "
            "with @dvfs.region, NVTX ranges or dvfs.h to see and tune each."
        )


def about_marking(patterns: Iterable[str], matched: set[str]) -> Iterator[str]:
    if unmatched := [pattern for pattern in patterns if pattern not in matched]:
        yield (
            f"--function matched nothing: {listed(unmatched)}. Name a Python function as "
            "module.function or module.Class.method. The application needs Python 3.11 or later, "
            "and must keep PYTHONPATH."
        )


def about_profile(profile: pd.DataFrame) -> Iterator[str]:
    if "throttled" not in profile or profile.empty:
        return
    throttled = profile[profile["throttled"].fillna(False)]
    if len(throttled):
        yield (
            f"Power or heat held the clock down in {listed(throttled['function'])}. "
            "Those rows of profile.csv are marked `throttled`."
        )


def about_policy(policy: Policy, recording: Recording, profile: pd.DataFrame) -> Iterator[str]:
    """Where the application has moved away from what the policy was made for."""
    paths, named = recording.timeline.path_s, policy.functions
    if unnamed := [path[-1] for path in paths if not set(path) & named.keys()]:
        yield f"Not in the policy, and so at {policy.schedule().rest}: {listed(unnamed)}."
    if unmatched := [name for name in named if name not in recording.timeline.names]:
        yield f"In the policy, but never called: {listed(unmatched)}."
    ratios = profile["time_s"] / profile["function"].map(policy.call_s).astype(float)
    matters = profile["time_s"].clip(lower=profile["time_s"] / ratios) > 1e-3
    matters &= ~profile["function"].isin([NO_REGION, OTHER, *policy.keep_current])
    changed = (ratios >= 2) | (ratios <= 0.5)
    pairs = zip(profile["function"][changed & matters], ratios[changed & matters], strict=True)
    if calls := [f"{name} ({ratio:.2g}×)" for name, ratio in pairs]:
        yield (
            f"Calls are far longer or shorter than the policy was made for: {listed(calls)}. "
            "Tune it again at this size."
        )
    if profile["time_s"].isna().any():
        yield (
            "A policy waits for the GPU only at its switches, so some functions' own figures are "
            "unknown. `dvfs measure` gives them."
        )
        expected_s = (profile["calls"] * profile["function"].map(policy.call_s).astype(float)).sum()
        edges_s = recording.timeline.edges_s
        # The last calls' work may end at any time up to the exit.
        shortest_s, longest_s = edges_s[-2] - edges_s[1], edges_s[-1] - edges_s[1]
        if expected_s and (shortest_s >= 2 * expected_s or longest_s <= expected_s / 2):
            yield (
                f"Calls are far longer or shorter than the policy was made for: "
                f"{shortest_s / expected_s:.2g}× in all. Tune it again at this size."
            )
    ranks = recording.peers.ranks if recording.peers else len(recording.launch.ranks)
    if policy.device and ranks != policy.ranks:
        yield f"The policy was made for {policy.ranks} rank(s), and this run has {ranks}."
    ecc = recording.launch.gpu.ecc
    if None not in (policy.ecc, ecc) and policy.ecc != ecc:
        yield f"The policy was made with ECC {'on' if policy.ecc else 'off'}, unlike this run."
