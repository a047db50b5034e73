"""`sweep`, `tune` and `verify`: check what is asked for, and open its folder."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from dvfs.agent.job import Job, probe_for
from dvfs.cli.ranks import first_params, follow, is_follower, open_folder
from dvfs.cli.target import Target, find_target
from dvfs.errors import DvfsError, say
from dvfs.goal import Goal
from dvfs.marking import Marking
from dvfs.policy import read_policy
from dvfs.search.space import Wanted, make_settings
from dvfs.settings import DEFAULT, Schedule, Trial
from dvfs.trace.folder import ResultFolder, Run


@dataclass(frozen=True)
class Limits:
    max_launches: int
    budget_s: float | None
    force: bool
    confirmed: bool = False  # to change the ECC mode


def start(
    run: Run, wanted: dict[str, Wanted], ecc_modes: set[bool], out: Path | None, limits: Limits
) -> int:
    target = find_target(run.app, run.device, controls=True)
    if run.command == "tune" and run.sampler != Run.sampler:
        from dvfs.search.sampler import make_sampler

        make_sampler(run.sampler, run.seed)  # refuses before anything runs
    settings, modes = make_settings(wanted, target.gpu), _ecc_modes(ecc_modes, target)
    run = replace(run, device=target.device, settings=settings, ecc=modes)
    job = Job(probe=probe_for(set(settings)))
    return _explore(open_folder(out, run, target), target, job, limits)


def _ecc_modes(wanted: set[bool], target: Target) -> list[bool]:
    if not wanted:
        return []
    from dvfs.cli import ecc

    return ecc.plan_modes(wanted, target)


def resume(
    asked: Run,
    wanted: dict[str, Wanted],
    ecc_modes: set[bool],
    path: Path,
    out: Path | None,
    new_goal: Callable[[Goal], Goal],
    limits: Limits,
) -> int:
    from dvfs.cluster.launches import first_gpu

    folder = ResultFolder.open(path)
    run, command, earlier = folder.run, asked.command, first_gpu(folder)
    if run.command != command:
        raise DvfsError(
            f"{path} holds the results of `dvfs {run.command}`, "
            f"which `dvfs {command}` cannot carry on."
        )
    directory = run.directory if Path(run.directory).is_dir() else None
    with contextlib.chdir(directory or "."):
        target = find_target(run.app, asked.device or run.device, controls=True)
    target = replace(target, directory=directory)
    if earlier and earlier.name != target.gpu.name:
        raise DvfsError(
            f"{path} was measured on a {earlier.name}, and this GPU is a {target.gpu.name}. "
            "Resume on the same model, or start afresh."
        )
    repeated = {
        "--app": asked.app in ([], run.app),
        "--param": asked.params in ({}, run.params),
        "--repeats": asked.repeats in (Run.repeats, run.repeats),
        "--sampler": asked.sampler in (Run.sampler, run.sampler),
        "--seed": asked.seed in (Run.seed, run.seed),
        "what counts as a region": asked.marking in (Marking(), run.marking),
        "--ecc": ecc_modes <= {*run.ecc, target.gpu.ecc},
        "--out": out is None or out.resolve() == path.resolve(),
        "the settings": not wanted or make_settings(wanted, target.gpu) == run.settings,
    }
    if changed := [what for what, is_same in repeated.items() if not is_same]:
        raise DvfsError(f"--resume cannot change {changed[0]}. Leave that out, or start afresh.")
    if earlier and not run.ecc and earlier.ecc != target.gpu.ecc:
        raise DvfsError(f"The ECC mode has changed since {path} was measured. Start afresh.")
    run = replace(run, goal=new_goal(run.goal), device=target.device)
    folder = open_folder(path, run, target, resumes=True)
    if not is_follower(folder):
        folder.hold()
        folder.update()
    return _explore(folder, target, Job(probe=probe_for(set(run.settings))), limits)


def _explore(folder: ResultFolder, target: Target, job: Job, limits: Limits) -> int:
    job = replace(job, device=target.device, model=target.gpu.name, force=limits.force)
    if is_follower(folder):
        trial = Trial(job.schedule, "default", number=0)
        return follow(folder, target, replace(job, explores=True), first_params(folder.run), trial)
    from dvfs.cli import conduct  # the analysis is slow to import, and only the lead needs it

    lead = conduct.verify if folder.run.command == "verify" else conduct.search
    return lead(folder, target, job, limits)


def verify(
    words: list[str], path: Path, device: str | None, rounds: int, out: Path | None, limits: Limits
) -> int:
    policy = read_policy(path)
    probe = probe_for(policy.schedule().settings() | {policy.best_single or DEFAULT})
    if policy.schedule().settings() == {DEFAULT}:
        say("The policy leaves every function at the default, so there is nothing to verify.")
        return 0
    target = find_target(words, device, controls=True)
    goal = Goal(policy.objective, policy.max_slowdown, policy.host_power_w)
    params = {name: [value] for name, value in policy.params.items()}
    run = Run(
        "verify",
        words,
        target.device,
        goal=goal,
        params=params,
        repeats=rounds,
        policy=policy.to_json(),
        marking=policy.marking,
    )
    folder = open_folder(out, run, target)
    job = Job(schedule=Schedule(), probe=probe, policy=str(path))
    return _explore(folder, target, job, limits)
