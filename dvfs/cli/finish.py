"""Write a command's results, and say what to do next."""

import signal
from pathlib import Path

from dvfs.report.terminal import Terminal
from dvfs.results import Results
from dvfs.search.launcher import Ending


def publish(results: Results) -> None:
    results.save()
    if results.explores:
        from dvfs.search.study import rebuild_study

        rebuild_study(results.folder.path, results.variants, results.run)


def show_plan(terminal: Terminal, results: Results) -> None:
    terminal.summary(results.summary)
    terminal.line(f"Results: {results.folder.shown}")
    if results.no_plan is None:
        terminal.line("Apply the policy with:")
        terminal.command(results.apply_command(Path(results.folder.shown, "policy.json")))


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
