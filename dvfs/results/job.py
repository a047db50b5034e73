"""What a summary says of the whole job: its ranks, GPUs and nodes, and the host's energy."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from dvfs.attribution.parts import PART_NAMES
from dvfs.attribution.recording import Recording
from dvfs.cluster.merge import Merged
from dvfs.goal import Goal
from dvfs.results.notes import listed

MAX_ROWS = 64  # the CSV files have them all
MIN_SHARE = 0.05  # of the time, before a function's imbalance is worth a word
GAPS = {
    "failed": "PARTIAL: these ranks failed or were killed: {}. What every rank had done is kept.",
    "missing": "PARTIAL: nothing was recorded of these ranks: {}. Across nodes, the launcher has "
    "to come first (srun dvfs ...), and the result folder has to be on a shared file system.",
    "unfinished": "PARTIAL: the recording broke off, or still goes on, on {}.",
}


def job_tables(merged: Merged) -> dict[str, pd.DataFrame]:
    """By file name. A job of one rank on one GPU has none."""
    if len(merged.ranks) == 1 and len(merged.gpus) == 1:
        return {}
    return {
        "ranks.csv": merged.ranks.assign(gpus=merged.ranks["gpus"].map(_joined)),
        "gpus.csv": merged.gpus.assign(ranks=merged.gpus["ranks"].map(_joined)),
        "nodes.csv": merged.nodes,
        "rank_functions.csv": merged.rank_functions,
    }


def _joined(numbers: list[int]) -> str:
    return " ".join(map(str, numbers))


def _rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = json.loads(table.head(MAX_ROWS).to_json(orient="records"))
    return rows


def job_summary(merged: Merged) -> dict[str, Any]:
    times_s = merged.rank_functions.groupby("function")["time_s"].sum()
    large = merged.imbalance[times_s.reindex(merged.imbalance.index) > MIN_SHARE * times_s.sum()]
    return {
        "rank_count": len(merged.ranks),
        "gpu_count": merged.gpu_count * merged.has_gpus,
        "node_count": len(merged.nodes),
        "whole_nodes": bool(merged.nodes["is_whole"].all()),
        "partial": any(merged.gaps()),
        "time_s": merged.time_s,
        "energy_j": merged.parts_j,
        "imbalance": _rows(large.sort_values("imbalance", ascending=False).reset_index())
        if len(merged.ranks) > 1
        else [],
        "discrepancies": merged.discrepancies,
        "nodes": _rows(merged.nodes),
        "gpus": _rows(merged.gpus) if merged.has_gpus else [],
        "ranks": _rows(merged.ranks),
    }


def about_job(merged: Merged, goal: Goal | None) -> Iterator[str]:
    """`goal` is that of a plan."""
    for kind, which in merged.gaps():
        yield GAPS[kind].format(listed(map(str, which)))
    if len(merged.digests) > 1:
        faults: dict[str, list[str]] = {}
        for digest in merged.digests:
            for fault in digest["faults"]:
                faults.setdefault(fault, []).append(digest["host"])
        yield from (f"On {listed(hosts)}: {fault}" for fault, hosts in list(faults.items())[:3])
    reasons = {part: why for d in merged.digests for part, why in d["not_measured"].items()}
    for why in dict.fromkeys(reasons.values()):
        parts = " and ".join(PART_NAMES[part] for part in reasons if reasons[part] == why)
        yield f"The {parts} energy is not measured. {why}"
    if merged.includes_cpu:
        yield "This GPU's sensor covers the CPU on its module too, so the CPU is not added again."
    cards = [(node["host"], gpu["card"]) for node, gpu in merged.gpu_digests if gpu["card"]]
    if cards:
        yield "The dies of one card have one sensor. Each card counts once, with all of its dies."
    if len(merged.ranks) > 1 and merged.has_gpus and not merged.ranks["gpus"].map(len).all():
        without = merged.ranks["rank"][merged.ranks["gpus"].map(len) == 0]
        yield f"No GPU was seen in use by these ranks: {listed(map(str, without))}."
    if not merged.nodes["is_whole"].all() and (merged.host_parts or len(merged.ranks) > 1):
        text = "The job holds only part of a node."
        if merged.host_parts:
            text += " The host's figures are the whole node's, with other jobs and GPUs in them."
        if merged.host_parts and goal and not goal.host_power_w and goal.counts == "auto":
            text += " The plan leaves them out; --scope node counts them."
        yield text
    if goal and goal.counts == "node" and not goal.host_power_w:
        yield "--scope node has no effect, since the host is not measured. Give --host-power."


def about_peers(recording: Recording) -> Iterator[str]:
    """Of an exploration."""
    peers, launch = recording.peers, recording.launch
    if len(launch.ranks) > 1 and recording.has_gpu:
        yield "Ranks share a GPU, and so its clocks. They get one setting for all functions."
    if peers is None:
        return
    yield (
        f"Time is that of the busiest GPU (number {launch.number} on {launch.host}), and energy is "
        f"the mean of the job's {peers.gpus} GPUs."
    )
    if late := len(launch.windows) - len(peers.windows_j):
        yield f"{late} of {len(launch.windows)} trials are left out: not every GPU kept in step."
    if peers.strays:
        yield (
            f"{peers.strays} of the GPUs took no part in the trials, and are not in the plan. "
            "Their ranks call other regions, ended early, or could not be set."
        )
