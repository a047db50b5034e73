"""What a user has to know about a result, in sentences."""

from collections.abc import Iterable, Iterator

import pandas as pd

from dvfs.attribution.recording import Recording
from dvfs.policy import Policy
from dvfs.settings import NO_REGION, OTHER

MAX_LISTED = 6
NOTICES = {
    "captured": "Some regions ran while a graph was captured or compiled, and were left out. "
    "Mark the call that replays the graph instead.",
    "wait-failed": "Waiting for the GPU failed at some boundaries, so their calls were left out.",
    "too-many-regions": "There were too many distinct regions; the later ones count as the region "
    "around them. Leave counters out of region names, or use --fold-numbers for NVTX ranges.",
    "never-ended": "Some ranges were begun and never ended, so their last calls were not measured "
    "and later ranges count as inside them. Give each push its pop.",
    "never-begun": "Some ranges were ended that had not been begun in that thread and domain. "
    "Those ends were ignored.",
    "ended-elsewhere": "Some ranges were ended by a thread that does not use their GPU, so it was "
    "not waited for and those calls were left out.",
    "nvtx-ignored": "The application has regions of dvfs's own, so its NVTX ranges were ignored "
    "from then on. --nvtx NAME takes them as well.",
    "stream-wait": "Ranges waited for the default stream and blocking streams. If work is left "
    "running on non-blocking streams, and no graph is captured on them, set DVFS_WAIT=device.",
    "no-context": "No thread with ranges had a GPU context, so the GPU was not waited for, and "
    "work may count towards a later range. Wait for it inside each range.",
    "old-driver": "The GPU's driver library is too old to be waited for safely, so work may count "
    "towards a later range. It takes CUDA 10.1 or a HIP with graph capture.",
    "irregular-laps": "Laps came in no regular order, so some ran at the setting of another. Mark "
    "them with dvfs_begin and dvfs_end.",
    "lap-around-range": "Some laps came out of order and had regions inside, so part of their time "
    "counts towards another lap. Mark them with dvfs_begin and dvfs_end.",
    "no-shared-memory": "Some threads got no shared memory and were not recorded. Free some space "
    "in /dev/shm.",
    "other-version": "The application imports another version of dvfs, and was not recorded. "
    "Install the same one.",
    "several-gpus": "The application uses several GPUs, and only the first was measured and set.",
}


def listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def about_recordings(recordings: list[Recording]) -> Iterator[str]:
    for recording in recordings:
        launch, meter = recording.launch, recording.meter
        yield from (NOTICES[notice] for notice in sorted(launch.notices) if notice in NOTICES)
        if launch.dropped_events:
            yield (
                f"{launch.dropped_events:,} events came too fast and were dropped, so some calls "
                "are not counted. Mark a longer stretch of work."
            )
        if meter is None:
            if any(each.meter for each in recordings):
                continue
            yield (
                "The energy is unknown: neither the counter nor the power reading moved three "
                "times. Run for longer; `dvfs doctor` shows what the sensors do."
            )
        elif meter.source != "counter":
            yield "The energy counter is missing or frozen, so energy comes from power readings."
        elif meter.coverage < 0.9:
            yield (
                f"The energy counter froze or was reset, and worked for {meter.coverage:.0%} of "
                "the time. Each function's power comes from that part."
            )
    if recordings and all(len(recording.timeline.names) == 1 for recording in recordings):
        yield (
            "The application has no regions, so it counts as one function. Mark its functions "
            "with @dvfs.region to see and tune each."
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
    ecc = recording.launch.gpu.ecc
    if None not in (policy.ecc, ecc) and policy.ecc != ecc:
        yield f"The policy was made with ECC {'on' if policy.ecc else 'off'}, unlike this run."
