"""The energy that Slurm accounted to a job, and how it compares with ours."""

import os
import re
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from dvfs.report.text import change, printable, quantity

FIELDS = "JobID,JobIDRaw,ConsumedEnergyRaw,Start,End,NNodes"
JOB_ID = re.compile(r"[0-9]+([_+][0-9]+)?")  # also a task of an array, or a component
TIMEOUT_S = 20.0
NO_VALUE = 2**64 - 2  # Slurm's mark for a number that was never set
SLACK_S = 60  # between the clocks of the controller and a node


class Usage(NamedTuple):
    """Times are seconds since the epoch, and whole."""

    energy_j: float
    start_s: float
    end_s: float
    nodes: int


@dataclass(frozen=True)
class SlurmEnergy:
    job_id: str
    step_id: str | None = None
    job: Usage | None = None
    step: Usage | None = None  # it lies inside the job, and can be known before the job ends
    missing: str | None = None  # why `job` is None, with the remedy


class Ours(NamedTuple):
    energy_j: float | None
    scope: str  # what it covers, in words
    start_s: float  # since the epoch
    end_s: float
    whole_nodes: int = 0  # if the figure is that of whole nodes which the job held: how many


class _Row(NamedTuple):
    job: str  # as 12, 12_3 or 12+1
    raw_job: str  # the number that the task or component has to itself, as in SLURM_JOB_ID
    step: str
    numbers: list[int | None]  # those of a Usage


def slurm_energy(job_id: str, step_id: str | None = None) -> SlurmEnergy:
    def missing(reason: str) -> SlurmEnergy:
        return SlurmEnergy(job_id, step_id, missing=reason)

    if not JOB_ID.fullmatch(job_id):
        return missing(f"{job_id!r} is not the number of a Slurm job.")
    try:
        done = subprocess.run(
            ["sacct", "-j", job_id, "-n", "-P", "-o", FIELDS],
            env=os.environ | {"SLURM_TIME_FORMAT": "%s"},  # whatever the time zone
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return missing(f"sacct gave no answer within {TIMEOUT_S:g} s. Try `dvfs report` later.")
    except OSError as error:
        return missing(
            f"sacct cannot be run here ({error.strerror}). Run `dvfs report` on the cluster."
        )
    if done.returncode:
        said = next(iter(done.stderr.strip().splitlines()), f"status {done.returncode}")
        return missing(f"sacct failed: {printable(said[:200])}. Ask an administrator about it.")
    return parse_sacct(done.stdout, job_id, step_id)


def parse_sacct(text: str, job_id: str, step_id: str | None) -> SlurmEnergy:
    rows = [_row(cells) for line in text.splitlines() if len(cells := line.split("|")) == 6]
    # The number of an array is also that of one of its tasks, and sacct lists them all.
    # That of a heterogeneous job stands for all its components, which have nodes of their own.
    rows = [r for r in rows if job_id in (r.job, r.raw_job) or r.job.startswith(f"{job_id}+")]
    jobs = [row for row in rows if not row.step]
    job = _usage(jobs)
    step = _usage([row for row in rows if row.step == step_id]) if step_id else None
    reason = None
    if not jobs:
        reason = f"sacct does not know job {job_id}. Run `dvfs report` on the job's own cluster."
    elif any(row.numbers[2] is None for row in jobs):
        reason = "The job has not ended. Run `dvfs report` again when it has."
    elif job is None:
        reason = (
            "Slurm recorded no energy for the job. It does so only where an administrator has "
            "set AcctGatherEnergyType."
        )
    return SlurmEnergy(job_id, step_id, job, step, reason)


def _row(cells: list[str]) -> _Row:
    (job, _, step), (raw_job, _, _) = (cell.strip().partition(".") for cell in cells[:2])
    numbers = [int(c) if re.fullmatch(r"\s*[0-9]{1,20}\s*", c) else 0 for c in cells[2:]]
    # A step that spans components is listed as 0+0, 0+1 and so on.
    return _Row(
        job, raw_job, step.partition("+")[0], [n if 0 < n < NO_VALUE else None for n in numbers]
    )


def _usage(rows: list[_Row]) -> Usage | None:
    """Of one job or one step, over its components. None unless all of it is known."""
    if not rows or any(None in row.numbers for row in rows):
        return None
    energies_j, starts_s, ends_s, nodes = zip(*(row.numbers for row in rows), strict=True)
    return Usage(sum(energies_j), min(starts_s), max(ends_s), sum(nodes))


def beside_slurm(slurm: SlurmEnergy, ours: Ours) -> list[tuple[str, str]]:
    """Labels and values, as plain text."""
    job, step, title = slurm.job, slurm.step, f"Slurm, job {slurm.job_id}"
    if (known := job or step) and not (
        known.start_s - SLACK_S <= ours.start_s and ours.end_s <= known.end_s + SLACK_S
    ):
        return [(title, "not compared: it ran at another time, so it is another job or attempt.")]
    rows = [(title, _spent(job) if job else f"not known. {slurm.missing}")]
    if step:
        rows.append((f"Slurm, step {slurm.step_id}", _spent(step)))
    if not known:
        return rows
    rows.append((f"dvfs, {ours.scope}", _spent(ours)))
    nearest = step or known
    if ours.energy_j is not None:
        text = change(ours.energy_j / nearest.energy_j - 1)
        if ours.energy_j > 1.05 * nearest.energy_j:
            text += ". Slurm may not see the GPUs here: its rapl plugin does not."
        elif ours.whole_nodes != nearest.nodes:
            text += ". Slurm counts whole nodes, with any other job on them; dvfs counted a part."
        rows.append((f"dvfs against the {'step' if step else 'job'}", text))
    return rows + (_outside(job, step, ours) if job else [])


def _spent(usage: Usage | Ours) -> str:
    return f"{quantity(usage.energy_j, 'J')} in {quantity(usage.end_s - usage.start_s, 's')}"


def _outside(job: Usage, step: Usage | None, ours: Ours) -> list[tuple[str, str]]:
    """Slurm gives one total, so at best the sum of before and after is a measurement."""
    before_s, after_s = max(ours.start_s - job.start_s, 0), max(job.end_s - ours.end_s, 0)
    if not before_s + after_s:
        return []
    outside_s, rows = before_s + after_s, []
    if ours.whole_nodes == job.nodes and ours.energy_j and ours.energy_j < job.energy_j:
        energy_j = job.energy_j - ours.energy_j
        how = "measured, as the job less dvfs; any disagreement of the two meters is in it"
    elif (
        step
        and step.nodes == job.nodes
        and step.energy_j < job.energy_j
        and (rest_s := (job.end_s - job.start_s) - (step.end_s - step.start_s)) > 0
    ):
        rest_j = job.energy_j - step.energy_j
        rows.append(("Outside the step", f"{quantity(rest_j, 'J')}: measured, by Slurm"))
        energy_j = min(rest_j * outside_s / rest_s, job.energy_j)
        how = "estimated, at the mean power outside the step"
    else:
        energy_j = job.energy_j * min(outside_s / max(job.end_s - job.start_s, 1), 1)
        how = "estimated, at the job's mean power; too high if the GPUs were idle then"
    share = energy_j / job.energy_j
    rows.append(
        ("Outside the application", f"{quantity(energy_j, 'J')}, {share:.1%} of the job: {how}")
    )
    for label, seconds in (("Before it", before_s), ("After it", after_s)):
        part = quantity(energy_j * seconds / outside_s, "J")
        rows.append((label, f"{part} in {seconds:.0f} s: estimated, by its share of that time"))
    return rows
