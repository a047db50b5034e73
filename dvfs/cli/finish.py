"""Write a command's results, and say what to do next."""

import signal
from pathlib import Path

from dvfs.cluster.placement import host_name
from dvfs.cluster.shared_folder import SharedFolder, await_nodes
from dvfs.devices.peaks import ensure_peaks, save_peaks
from dvfs.errors import DvfsError
from dvfs.report.terminal import Terminal
from dvfs.results import Results
from dvfs.search.launcher import Ending
from dvfs.trace.folder import ResultFolder


def publish(results: Results) -> None:
    """Also while the application runs, and so without the report."""
    results.save()
    if results.explores:
        from dvfs.search.study import rebuild_study

        rebuild_study(results.folder.path, results.variants, results.run)


def add_peaks(results: Results) -> None:
    """Once the application has left the GPU, and before the summary is first asked for."""
    launch = results.recordings[-1].launch if results.recordings else None
    if launch and launch.is_complete and launch.host == host_name() and not launch.gpu.simulated:
        is_wanted = results.recordings[-1].has_gpu and launch.declared()
        if is_wanted and (peaks := ensure_peaks(launch.gpu)):
            save_peaks(results.folder.path, peaks)


def finish_without_lead(launch: Path) -> None:
    """For the lead's agent, when the launcher has ended the lead, as it does once a rank fails."""
    await_nodes(launch, None)
    results, terminal = Results(ResultFolder.open(launch.parent.parent)), Terminal()
    publish(results)
    terminal.summary(results.summary)
    terminal.line(f"Results: {results.folder.shown}")


def show_plan(terminal: Terminal, results: Results) -> None:
    terminal.summary(results.summary)
    terminal.line(f"Results: {results.folder.shown}")
    if results.no_plan is None:
        launcher = ", after the same launcher," * isinstance(results.folder, SharedFolder)
        terminal.line(f"Apply the policy{launcher} with:")
        terminal.command(results.apply_command(Path(results.folder.shown, "policy.json")))
    _write_report(terminal, results)


def _write_report(terminal: Terminal, results: Results) -> None:
    """Last, since it takes a moment, and the policy stands without it."""
    from dvfs.report.page import REPORT_FILE, write_page

    try:
        write_page([results], results.folder.path / REPORT_FILE)
    except DvfsError as error:
        terminal.say(f"There is no report. {error}")
    else:
        terminal.line(f"Report: {Path(results.folder.shown, REPORT_FILE)}")


def show_ending(terminal: Terminal, ending: Ending) -> None:
    for fault in dict.fromkeys(ending.faults):
        terminal.say(fault)
    if ending.signal:
        terminal.say(
            f"Interrupted by {signal.Signals(ending.signal).name}. What was measured is kept."
        )
    elif ending.status:
        terminal.say(
            f"The application failed with status {ending.status}. What was measured is kept."
        )
