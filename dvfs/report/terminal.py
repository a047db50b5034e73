"""The summary on stderr: 80 columns, and plain in a batch log."""

import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from dvfs.goal import LABELS, Goal
from dvfs.report.text import change, changes, printable, quantity, setting_text, variant_text

WIDTH = 80
MAX_ROWS = 20
LOG_EVERY = 20  # trials between the lines of a batch log

Summary = dict[str, Any]


class Terminal:
    def __init__(self, simulated: bool = False, to_stdout: bool = False) -> None:
        self.console = Console(stderr=not to_stdout, markup=False, highlight=False, emoji=False)
        self.console.width = min(self.console.width, WIDTH) if self.console.is_terminal else WIDTH
        self.label = "SIMULATED trials" if simulated else "Trials"
        self.bar: Progress | None = None
        self.logged = 0

    def line(self, text: str = "", style: str = "", indent: str = "") -> None:
        width = self.console.width
        lines = textwrap.wrap(
            printable(text),
            width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        self.console.print(Text("\n".join(lines), style), soft_wrap=True)

    def say(self, text: str) -> None:
        self.line(f"dvfs: {text}", indent="  ")

    def command(self, words: Sequence[str]) -> None:
        """Ready to paste, however long."""
        lines = [" "]
        for word in words:
            quoted = printable(shlex.quote(word))
            if len(lines[-1]) + len(quoted) > WIDTH - 4:
                lines.append("   ")
            lines[-1] += f" {quoted}"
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
        rows = list(rows)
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
        if "policy" in summary:
            self._plan(summary)
        elif "verdict" in summary:
            self._verdict(summary)
        elif "functions" in summary:
            self._profile(summary)
        self.line()
        for note in summary["notes"]:
            self.line(f"- {note}", indent="  ")

    def _profile(self, summary: Summary) -> None:
        time_s, energy_j = summary["time_s"], summary["energy_j"]
        self.line(f"{quantity(time_s, 's')} in all, energy {quantity(energy_j, 'J')}")
        rows = []
        for names, group in _inseparable_together(summary["functions"]):
            known = all(row["energy_j"] is not None for row in group)
            joules = sum(row["energy_j"] * row["calls"] for row in group) if known else None
            share = f"{joules / energy_j:.1%}" if joules is not None and energy_j else ""
            if len(group) > 1:
                rows.append((" & ".join(names), "", "", "together", quantity(joules, "J"), share))
                continue
            (row,) = group
            each = quantity(row["energy_j"], "J")
            if known and row["energy_error_j"] is not None:
                each += f" ±{min(row['energy_error_j'] / row['energy_j'], 9.99):.0%}"
            rows.append(
                (
                    names[0],
                    f"{row['calls']:,}",
                    quantity(row["time_s"], "s"),
                    each,
                    quantity(joules, "J"),
                    share,
                )
            )
        self.table(("function", "calls", "time/call", "energy/call", "energy", "share"), rows)
        if any(row[3] == "together" for row in rows):
            self.line("Functions shown together cannot be told apart in these readings.")

    def _plan(self, summary: Summary) -> None:
        goal = Goal(**summary["goal"])
        shown = ("time", "energy", "ed2p" if goal.objective == "ed2p" else "edp")
        default, single = summary["default"], summary["best_single"]
        self.line(f"Goal: {goal}. Changes are against the baseline, with 95% intervals.")
        base_s, base_j = default["time_s"], default["energy_j"]
        self.table(
            ("", "setting", "time", "energy", LABELS[shown[2]]),
            [
                (
                    "baseline",
                    setting_text(default["setting"]),
                    quantity(base_s, "s"),
                    quantity(base_j, "J"),
                    "",
                ),
                ("best single", setting_text(single["setting"]), *changes(single, shown)),
                ("policy", _policy_text(summary), *changes(summary["policy"], shown)),
            ],
            left=2,
        )
        if summary["kind"] == "per-function":
            rows = [
                (
                    row["function"],
                    setting_text(row["setting"]),
                    f"{row['time_share']:.1%}",
                    *changes(row, shown[:2]),
                )
                for row in summary["functions"]
                if row["setting"] is not None
            ]
            self.table(("function", "setting", "share of time", "time", "energy"), rows, left=2)
        if variants := summary.get("variants"):
            with_ecc = len({row["ecc"] for row in variants}) > 1
            rows = [
                (variant_text(row, with_ecc), "chosen" * row["chosen"], *changes(row, shown[:2]))
                for row in variants
            ]
            self.table(("whole launch, tuned", "", "time", "energy"), rows, left=2)
        if cost := summary.get("ecc_cost"):
            rows = [
                (
                    row["function"],
                    *(change(row[f"extra_{x}"], row[f"extra_{x}_error"]) for x in shown[:2]),
                )
                for row in cost
            ]
            self.table(("cost of ECC", "time", "energy"), rows)

    def _verdict(self, summary: Summary) -> None:
        self.line("Changes are against the default, with 95% intervals.")
        arms = {"single": "best single, measured", "policy": "policy, measured"}
        rows = [(arms[arm], *changes(figures)) for arm, figures in summary["measured"].items()]
        if summary["predicted"]:
            rows.append(("policy, predicted", *changes(summary["predicted"])))
        self.table(("", "time", "energy", "EDP"), rows)
        self.line()
        self.line(f"{summary['verdict'].capitalize()}: {summary['verdict_reason']}.", "bold")


def _heading(summary: Summary) -> str:
    is_simulated = summary["source"] == "simulated"
    device = summary.get("conditions", {}).get("device", f"a {'SIMULATED ' * is_simulated}table")
    caveat = " Not evidence of a saving." * is_simulated
    return f"dvfs {summary['command']} on {device}; energy scope: {summary['scope']}.{caveat}"


def _policy_text(summary: Summary) -> str:
    if summary["kind"] == "per-function":
        return "per function"
    return setting_text(
        summary["default" if summary["kind"] == "default" else "best_single"]["setting"]
    )


def _inseparable_together(rows: list[Summary]) -> list[tuple[list[str], list[Summary]]]:
    """A function too small to matter is not allowed to blur a large one."""
    by_name = {row["function"]: row for row in rows}
    spent_s = {name: (row["time_s"] or 0) * row["calls"] for name, row in by_name.items()}
    groups = {name: [name] for name in by_name}
    for name, row in by_name.items():
        other = row["together_with"]
        if (
            other in groups
            and groups[other] is not groups[name]
            and spent_s[name] > 0.05 * spent_s[other]
        ):
            joined = groups[other] + groups[name]
            groups |= dict.fromkeys(joined, joined)
    distinct = {id(names): names for names in groups.values()}.values()
    return [(names, [by_name[name] for name in names]) for names in distinct]
