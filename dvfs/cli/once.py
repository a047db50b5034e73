"""`measure` and `run`: one launch under one schedule."""

from dataclasses import replace
from pathlib import Path

from dvfs.agent.job import MEASURING, Job, probe_for
from dvfs.cli.ranks import follow, is_follower, open_folder, own_placement, tell_faults
from dvfs.cli.target import Target, find_target
from dvfs.errors import DvfsError, say
from dvfs.instrument.environment import application_environment
from dvfs.marking import Marking
from dvfs.policy import read_policy
from dvfs.search.launcher import Ending, ProcessLauncher
from dvfs.settings import DEFAULT, Trial
from dvfs.trace.folder import Run, explain


def measure(
    words: list[str], device: str | None, marking: Marking, at_mhz: int | None, out: Path | None
) -> int:
    target = find_target(words, device, controls=False)
    if (
        at_mhz
        and target.gpu.core_mhz
        and not target.gpu.core_mhz[0] <= at_mhz <= target.gpu.core_mhz[-1]
    ):
        target.gpu.require("core_mhz", at_mhz, "--at")
    run = Run("measure", words, target.device, at_mhz=at_mhz, marking=marking)
    return _launch(target, run, out, Job(schedule=MEASURING), {}).exit_status()


def run_policy(
    words: list[str], path: Path, device: str | None, out: Path | None, force: bool
) -> int:
    policy = read_policy(path)
    schedule = policy.schedule()
    probe = probe_for(schedule.settings())
    target = find_target(words, device, controls=probe != DEFAULT)
    run = Run("run", words, target.device, policy=policy.to_json(), marking=policy.marking)
    job = Job(schedule=schedule, probe=probe, policy=str(path), force=force)
    return _launch(target, run, out, job, policy.params).status  # the job's result is what counts


def _launch(target: Target, run: Run, out: Path | None, job: Job, params: dict[str, str]) -> Ending:
    folder, trial = open_folder(out, run, target), Trial(job.schedule, run.command)
    if is_follower(folder):
        return Ending(follow(folder, target, job, params, trial))
    try:
        variables = application_environment(run.marking, say)
        trace = folder.new_launch(params, trial)
        job = replace(job, trace=str(trace), device=target.device)
        ending = ProcessLauncher(target.words, variables, own_placement(target))(
            job, params, tell_faults
        )
    except DvfsError:
        folder.discard_if_unused()
        raise

    # Only now, so that the application does not wait for these imports.
    from dvfs.cli.finish import add_peaks, show_ending
    from dvfs.report.terminal import Terminal
    from dvfs.results import Results

    terminal = Terminal()
    try:
        folder.end_launch(ending.exit_status(), ending.has_failed)
        results = Results(folder)
        if run.command == "measure":
            add_peaks(results)
        try:
            results.save()  # first, because after a hang-up there is no terminal to write to
        finally:
            terminal.summary(results.summary)
        terminal.line(f"Results: {folder.shown}")
        ending.faults += filter(None, [results.wrong_clock])
    except (DvfsError, OSError) as error:
        ending.faults.append(explain(error))
    show_ending(terminal, ending)
    return ending
