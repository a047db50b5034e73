"""The summary on stderr: 80 columns, and plain in a batch log."""

import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from dvfs.goal import Goal
from dvfs.report import job, tables
from dvfs.report.tables import Summary
from dvfs.report.text import printable, quantity, shell_word

WIDTH = 80
MAX_ROWS = 20
LOG_EVERY = 20  # trials between the lines of a batch log


class Terminal:
    def __init__(self, simulated: bool = False, to_stdout: bool = False) -> None:
        self.console = Console(stderr=not to_stdout, markup=False, highlight=False, emoji=False)
        self.console.width = min(self.console.width, WIDTH) if self.console.is_terminal else WIDTH
        self.label = "SIMULATED trials" if simulated else "Trials"
        self.bar: Progress | None = None
        self.logged = 0

    def line(self, text: str = "", style: str = "", indent: str = "", cut: bool = False) -> None:
        """A word longer than the line stays whole, as a path has to, unless `cut`."""
        width = self.console.width
        lines = textwrap.wrap(
            printable(text),
            width,
            subsequent_indent=indent,
            break_long_words=cut,
            break_on_hyphens=False,
        )
        self.console.print(Text("\n".join(lines), style), soft_wrap=True)

    def say(self, text: str) -> None:
        self.line(f"dvfs: {text}", indent="  ")

    def command(self, words: Sequence[str]) -> None:
        """Ready to paste, however long."""
        phrases: list[str] = []
        for before, word in zip(["", *words], words, strict=False):
            quoted = shell_word(word)
            is_value = before.startswith("--") and not word.startswith("-")
            if is_value and len(phrases[-1]) + len(quoted) < WIDTH - 8:
                phrases[-1] += f" {quoted}"
            else:
                phrases.append(quoted)
        lines = [" "]
        for phrase in phrases:
            if len(lines[-1]) + len(phrase) > WIDTH - 4:
                lines.append("   ")
            lines[-1] += f" {phrase}"
        self.console.print(Text(" \\\n".join(lines), "bold"), soft_wrap=True)

    def advance(self, done: int, total: int | None) -> None:
        if not sys.stderr.isatty():
            if done >= self.logged + LOG_EVERY:
                self.logged = done
                self.say(f"{self.label}: {done}" + (f" of {total}" if total else ""))
            return
        if self.bar is None:
            columns = (self.label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
            self.bar = Progress(
                *columns, console=self.console, transient=True, refresh_per_second=2
            )
            self.bar.add_task("")
            self.bar.start()
        self.bar.update(self.bar.task_ids[0], completed=done, total=total)

    def close_bar(self) -> None:
        if self.bar:
            self.bar.stop()
            self.bar = None

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
        for index, title in enumerate(header):
            table.add_column(
                title,
                justify="left" if index < left else "right",
                overflow="fold",
                no_wrap=index >= left,
            )
        if not (rows := list(rows)):
            return
        for row in rows[:MAX_ROWS]:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self.console.print()
        self.console.print(table)
        if len(rows) > MAX_ROWS:
            self.line(f"and {len(rows) - MAX_ROWS} more, in summary.json")

    def summary(self, summary: Summary) -> None:
        self.close_bar()
        self.line()
        self.line(_heading(summary), "bold")
        if counts := job.job_line(summary):
            self.line(counts)
        if "policy" in summary:
            self._plan(summary)
        elif "verdict" in summary:
            self._verdict(summary)
        elif "functions" in summary:
            self._profile(summary)
        if "time_s" in summary:
            for table in (job.parts_table(summary), job.gpus_table(summary)):
                self.table(*table)
        if "job" in summary:
            self.table(*job.imbalance_table(summary))
        self.line()
        if srun := job.srun_line(summary):
            self.console.print(Text(srun.replace(" (", "\n  (")), soft_wrap=True)
        for note in summary["notes"]:
            self.line(f"- {note}", indent="  ", cut=True)

    def _profile(self, summary: Summary) -> None:
        time_s, energy_j = summary["time_s"], summary["energy_j"]
        self.line(f"{quantity(time_s, 's')} in all, energy {quantity(energy_j, 'J')}")
        table = tables.profile_table(summary)
        self.table(*table)
        if any(row[3] == tables.TOGETHER for row in table.rows):
            self.line(tables.TOGETHER_NOTE)

    def _plan(self, summary: Summary) -> None:
        goal = Goal(**summary["goal"])
        self.line(f"Goal: {goal}. {tables.against(summary)}")
        self.table(*tables.plan_table(summary))
        if summary["kind"] == "per-function":
            self.table(*tables.schedule_table(summary))
        for table in tables.variant_tables(summary):
            self.table(*table)

    def _verdict(self, summary: Summary) -> None:
        self.line("Changes are against the default, with 95% intervals.")
        self.table(*tables.verdict_table(summary))
        self.line()
        self.line(f"{summary['verdict'].capitalize()}: {summary['verdict_reason']}.", "bold")


def _heading(summary: Summary) -> str:
    is_simulated = summary["source"] == "simulated"
    device = summary.get("conditions", {}).get("device", f"a {'SIMULATED ' * is_simulated}table")
    caveat = " Not evidence of a saving." * is_simulated
    return f"dvfs {summary['command']} on {device}; energy scope: {summary['scope']}.{caveat}"
