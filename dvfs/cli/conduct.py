"""Lead the launches whose schedule changes as they run, and show what came of them."""

import signal
from collections.abc import Callable

from threadpoolctl import threadpool_limits

from dvfs.agent.job import Job
from dvfs.attribution.exploration import TooLittleError
from dvfs.cli import ecc
from dvfs.cli.explore import Limits
from dvfs.cli.finish import add_peaks, publish, show_ending, show_plan
from dvfs.cli.ranks import own_placement
from dvfs.cli.target import Target
from dvfs.cluster.shared_folder import SharedFolder
from dvfs.errors import DvfsError
from dvfs.instrument.environment import application_environment
from dvfs.policy import policy_from_json
from dvfs.report.terminal import Terminal
from dvfs.results import Results
from dvfs.search.campaign import Campaign
from dvfs.search.launcher import Ending, ProcessLauncher
from dvfs.search.strategy import Strategy
from dvfs.search.sweep import Sweep
from dvfs.search.verify import Verify
from dvfs.trace.folder import ResultFolder, explain

ONE_LAUNCH = (
    "No region repeats, so each setting needs a launch, and ranks cannot launch themselves again. "
    "Put one region around the body of the main loop; or launch once for each clock with "
    "`srun --gpu-freq=MHZ dvfs measure --at MHZ`, and give `dvfs plan` those folders."
)


def _campaign(
    folder: ResultFolder,
    target: Target,
    job: Job,
    new_strategy: Callable[[], Strategy],
    limits: Limits,
) -> tuple[Terminal, Ending, bool]:
    terminal = Terminal(target.gpu.simulated)
    variables = application_environment(folder.run.marking, terminal.say)
    campaign = Campaign(
        folder,
        ProcessLauncher(target.words, variables, own_placement(target), target.directory),
        job,
        new_strategy,
        lambda node: publish(Results(folder, node)),
        terminal,
        limits.max_launches,
        limits.budget_s,
        target.gpu.ecc,
        launch=folder.launch if isinstance(folder, SharedFolder) else None,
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


def search(folder: ResultFolder, target: Target, job: Job, limits: Limits) -> int:
    run = folder.run

    def new_strategy() -> Strategy:
        if run.command == "sweep":
            return Sweep()
        from dvfs.search.tune import Tune

        return Tune(folder.path, run, target.gpu)

    terminal, ending, is_unfinished = _campaign(folder, target, job, new_strategy, limits)
    results = Results(folder)
    try:
        if results.recordings:
            add_peaks(results)
            publish(results)
            show_plan(terminal, results)
    except (DvfsError, OSError) as error:
        ending.faults.append(explain(error))
    if results.no_plan and results.recordings and not ending.faults:
        ending.faults.append(f"There is no policy. {results.no_plan}")
    show_ending(terminal, ending)
    repeats = any(recording.launch.repeats for recording in results.recordings)
    if isinstance(folder, SharedFolder) and not repeats:
        if results.recordings and results.recordings[-1].launch.is_complete:
            terminal.say(ONE_LAUNCH)
    elif _can_go_on(results, is_unfinished):
        terminal.line(
            "Carry on with" + ", under the same launcher" * bool(own_placement(target)) + ":"
        )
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


def verify(folder: ResultFolder, target: Target, job: Job, limits: Limits) -> int:
    policy, rounds = policy_from_json(folder.run.policy), folder.run.repeats
    terminal, ending, _ = _campaign(folder, target, job, lambda: Verify(policy), limits)
    results = Results(folder)
    terminal.summary(results.summary)
    publish(results)
    if results.summary["verdict"] == "cannot tell yet":
        terminal.line(f"More rounds narrow the intervals: --rounds {4 * rounds} halves them.")
    terminal.line(f"Results: {folder.shown}")
    show_ending(terminal, ending)
    return ending.exit_status() or int(results.summary["verdict"] == "failed")
