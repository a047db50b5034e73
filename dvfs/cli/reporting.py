"""`report`: one page for a result folder, or a comparison of several. It changes no result."""

import gzip
from pathlib import Path

from threadpoolctl import threadpool_limits

from dvfs.errors import DvfsError
from dvfs.report.page import REPORT_FILE, write_page
from dvfs.report.perfetto import write_perfetto
from dvfs.report.terminal import Terminal
from dvfs.report.worth import Tariff, yearly
from dvfs.results import load

COMPARISON_FILE = "comparison.html"
MAX_RUNS = 24


def report(
    folders: list[Path],
    price: str | None,
    carbon: str | None,
    perfetto: Path | None,
    out: Path | None,
) -> int:
    tariff = Tariff.parse(price, carbon)
    if len(folders) > MAX_RUNS:
        raise DvfsError(f"A page can compare {MAX_RUNS} runs, not {len(folders)}. Name fewer.")
    if perfetto and len(folders) > 1:
        raise DvfsError("--perfetto exports one run's timeline. Name one folder with it.")
    for folder in folders:
        if folder.is_file():
            raise DvfsError(
                f"{folder} is a file, and a report needs a result folder. "
                "For a table, `dvfs plan TABLE.csv` writes one with its report."
            )
    runs, terminal = [load(folder) for folder in folders], Terminal()
    default = folders[0] / REPORT_FILE if len(folders) == 1 else Path(COMPARISON_FILE)
    page = out / default.name if out and out.is_dir() else out or default
    _check_page(page)
    if perfetto:
        _check_export(perfetto)
        write_perfetto(runs[0], perfetto)
    with threadpool_limits(1):  # small matrices, and often a busy login node
        write_page(runs, page, tariff)
    for run in runs if tariff.is_given else ():
        name = f"{run.folder.shown}{' (SIMULATED)' * run.simulated}"
        terminal.line(f"{name}, per GPU-year: {yearly(run, tariff)}.", indent="  ")
    terminal.line(f"Report: {page}")
    if perfetto:
        terminal.line(f"Timeline, to open in Perfetto: {perfetto}")
    return 0


def _check_page(page: Path) -> None:
    if page.suffix.lower() not in (".html", ".htm") or page.is_dir():
        raise DvfsError(f"--out {page} is not a page. Name a .html file, or a folder that exists.")
    if not page.parent.is_dir():
        raise DvfsError(f"There is no folder {page.parent}. Make it, or choose another --out.")


def _check_export(path: Path) -> None:
    """A slip of the hand must not replace a policy or an application."""
    if path.is_file() and path.stat().st_size:
        try:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                start = file.read(100)
        except (OSError, EOFError):
            start = b""
        if b"traceEvents" not in start:
            raise DvfsError(f"{path} exists and is no timeline. Give --perfetto another name.")
