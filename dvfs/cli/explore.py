"""`sweep`, `tune` and `verify`: launches whose schedule changes as they run."""

import contextlib
import signal
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from dvfs.agent.job import Job, probe_for
from dvfs.attribution.exploration import TooLittleError
from dvfs.cli import ecc
from dvfs.cli.finish import publish, show_ending, show_plan
from dvfs.cli.target import Target, find_target
from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.instrument.environment import application_environment
from dvfs.marking import Marking
from dvfs.policy import read_policy
from dvfs.report.terminal import Terminal
from dvfs.results import Results
from dvfs.search.campaign import Campaign
from dvfs.search.launcher import Ending, ProcessLauncher
from dvfs.search.space import Wanted, make_settings
from dvfs.search.strategy import Strategy
from dvfs.search.sweep import Sweep
from dvfs.search.verify import Verify
from dvfs.settings import DEFAULT, Schedule
from dvfs.trace.folder import ResultFolder, Run, explain
from dvfs.trace.reader import read_launches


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
    if run.command == "tune":
        from dvfs.search.sampler import make_sampler

        make_sampler(run.sampler, run.seed)  # refuses before anything runs
    settings, modes = make_settings(wanted, target.gpu), ecc.plan_modes(ecc_modes, target)
    run = replace(run, device=target.device, settings=settings, ecc=modes)
    return _explore(ResultFolder.create(out, run), target, limits)


def resume(
    asked: Run,
    wanted: dict[str, Wanted],
    ecc_modes: set[bool],
    path: Path,
    out: Path | None,
    new_goal: Callable[[Goal], Goal],
    limits: Limits,
) -> int:
    folder = ResultFolder.open(path)
    run, command, launches = folder.run, asked.command, read_launches(folder)
    if run.command != command:
        raise DvfsError(
            f"{path} holds the results of `dvfs {run.command}`, "
            f"which `dvfs {command}` cannot carry on."
        )
    folder.hold()
    with contextlib.chdir(run.directory if Path(run.directory).is_dir() else "."):
        target = find_target(run.app, asked.device or run.device, controls=True)
    if launches and (earlier := launches[0].gpu).name != target.gpu.name:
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
    if launches and not run.ecc and launches[0].gpu.ecc != target.gpu.ecc:
        raise DvfsError(f"The ECC mode has changed since {path} was measured. Start afresh.")
    folder.update(goal=new_goal(run.goal), device=target.device)
    return _explore(folder, target, limits)


def _campaign(
    folder: ResultFolder,
    target: Target,
    job: Job,
    new_strategy: Callable[[], Strategy],
    limits: Limits,
) -> tuple[Terminal, Ending, bool]:
    terminal = Terminal(target.gpu.simulated)
    directory = folder.run.directory if Path(folder.run.directory).is_dir() else None
    variables = application_environment(folder.run.marking, terminal.say)
    campaign = Campaign(
        folder,
        ProcessLauncher(target.words, variables, directory),
        replace(job, device=target.device, model=target.gpu.name, force=limits.force),
        new_strategy,
        lambda: publish(Results(folder)),
        terminal,
        limits.max_launches,
        limits.budget_s,
        target.gpu.ecc,
    )
    try:
        folder.hold()
        with threadpool_limits(1):  # the other cores are the application's
            ending = campaign.run()
    except KeyboardInterrupt:  # between launches
        ending, campaign.is_unfinished = Ending(signal=signal.SIGINT), True
    except DvfsError:
        folder.discard_if_unused()
        raise
    finally:
        terminal.close_bar()
    return terminal, ending, campaign.is_unfinished


def _explore(folder: ResultFolder, target: Target, limits: Limits) -> int:
    run = folder.run

    def new_strategy() -> Strategy:
        if run.command == "sweep":
            return Sweep()
        from dvfs.search.tune import Tune

        return Tune(folder.path, run, target.gpu)

    job = Job(probe=probe_for(set(run.settings)))
    terminal, ending, is_unfinished = _campaign(folder, target, job, new_strategy, limits)
    results = Results(folder)
    try:
        if results.recordings:
            publish(results)
            show_plan(terminal, results)
    except (DvfsError, OSError) as error:
        ending.faults.append(explain(error))
    if results.no_plan and results.recordings and not ending.faults:
        ending.faults.append(f"There is no policy. {results.no_plan}")
    show_ending(terminal, ending)
    if _can_go_on(results, is_unfinished):
        terminal.line("Carry on with:")
        terminal.command(["dvfs", run.command, "--resume", folder.shown])
    if run.ecc:
        ecc.next_step(terminal, results, target, ending.is_clean, limits.confirmed)
    return ending.exit_status()


def _can_go_on(results: Results, is_unfinished: bool) -> bool:
    try:
        _ = results.choice
    except DvfsError as error:  # more launches do not cure a lock with no effect
        return isinstance(error, TooLittleError)
    return is_unfinished


def verify(
    words: list[str], path: Path, device: str | None, rounds: int, out: Path | None, limits: Limits
) -> int:
    policy = read_policy(path)
    probe = probe_for(policy.schedule().settings() | {policy.best_single or DEFAULT})
    if policy.schedule().settings() == {DEFAULT}:
        Terminal().say(
            "The policy leaves every function at the default, so there is nothing to verify."
        )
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
    folder = ResultFolder.create(out, run)
    job = Job(schedule=Schedule(), probe=probe, policy=str(path))
    terminal, ending, _ = _campaign(folder, target, job, lambda: Verify(policy), limits)
    results = Results(folder)
    terminal.summary(results.summary)
    publish(results)
    if results.summary["verdict"] == "cannot tell yet":
        terminal.line(f"More rounds narrow the intervals: --rounds {4 * rounds} halves them.")
    terminal.line(f"Results: {folder.shown}")
    show_ending(terminal, ending)
    return ending.exit_status() or int(results.summary["verdict"] == "failed")
