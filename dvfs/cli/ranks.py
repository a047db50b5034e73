"""Under srun, mpiexec or torchrun every rank runs the command. Rank 0 leads, and the others only
launch their application beside the agent of their node."""

import os
from dataclasses import replace
from pathlib import Path

from dvfs.agent.job import Job
from dvfs.cli.target import Target
from dvfs.cluster.placement import Placement, placement_in
from dvfs.cluster.shared_folder import SharedFolder
from dvfs.errors import DvfsError, say
from dvfs.instrument.environment import application_environment
from dvfs.link import Message
from dvfs.search.launcher import ProcessLauncher, run_alone, with_params
from dvfs.settings import Trial
from dvfs.trace.folder import FolderTakenError, ResultFolder, Run, launch_number


def own_placement(target: Target) -> Placement | None:
    """None if this command works alone. So does rank 0 on the simulator, which has one GPU."""
    return None if target.gpu.simulated else placement_in(os.environ)


def open_folder(out: Path | None, run: Run, target: Target, resumes: bool = False) -> ResultFolder:
    placement = placement_in(os.environ)
    if placement and (run.ecc or any(len(values) > 1 for values in run.params.values())):
        raise DvfsError(
            "--param and --ecc need several launches, and ranks cannot launch themselves again. "
            "On one node, put dvfs first: dvfs tune --app mpiexec ... -- -n 4 APP."
        )
    if placement and target.gpu.simulated and not placement.is_lead:
        run_alone(with_params(target.words, first_params(run)))
    if placement and own_placement(target):
        try:
            return SharedFolder.join(out, run, placement, resumes)
        except FolderTakenError:
            raise
        except DvfsError as error:
            run_alone(with_params(target.words, first_params(run)), error)
    return ResultFolder(out, run) if out and resumes else ResultFolder.create(out, run)


def first_params(run: Run) -> dict[str, str]:
    return {name: values[0] for name, values in run.params.items()}


def is_follower(folder: ResultFolder) -> bool:
    return isinstance(folder, SharedFolder) and not folder.placement.is_lead


def tell_faults(message: Message) -> None:
    if "fault" in message:
        say(f"{message['fault']} The application goes on at the default.")


def follow(
    folder: ResultFolder, target: Target, job: Job, params: dict[str, str], trial: Trial
) -> int:
    """The lead reports for all. Returns the application's status."""
    trace = folder.new_launch(params, trial)
    job = replace(job, trace=str(trace), launch=launch_number(trace), device=target.device)
    variables = application_environment(folder.run.marking, lambda _: None)
    launcher = ProcessLauncher(target.words, variables, own_placement(target), target.directory)
    return launcher(job, params, tell_faults).status
