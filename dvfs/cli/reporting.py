"""`report`: one page for a result folder, or a comparison of several. It changes no result."""

import gzip
from pathlib import Path

from threadpoolctl import threadpool_limits

from dvfs.attribution.parts import PART_NAMES
from dvfs.cluster.sacct import Ours, beside_slurm, slurm_energy
from dvfs.errors import DvfsError
from dvfs.report.page import REPORT_FILE, write_page
from dvfs.report.perfetto import write_perfetto
from dvfs.report.terminal import Terminal
from dvfs.report.worth import Tariff, yearly
from dvfs.results import Results, load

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
        slurm = _beside_slurm(runs[0]) if len(runs) == 1 else []
        write_page(runs, page, tariff, slurm)
    for label, text in slurm:
        terminal.line(f"{label}: {text}", indent="  ")
    for run in runs if tariff.is_given else ():
        name = f"{run.folder.shown}{' (SIMULATED)' * run.simulated}"
        terminal.line(f"{name}, per GPU-year: {yearly(run, tariff)}.", indent="  ")
    terminal.line(f"Report: {page}")
    if perfetto:
        terminal.line(f"Timeline, to open in Perfetto: {perfetto}")
    return 0


def _beside_slurm(results: Results) -> list[tuple[str, str]]:
    """Slurm's figure is of whole nodes, so ours is of all that was measured."""
    if not results.launches or results.simulated or not results.job.digests[0]["slurm"][0]:
        return []
    job = results.job
    job_id, step_id = job.digests[0]["slurm"]
    launches = [each.merged for each in results.launches]
    launches = [each for each in launches if each.digests[0]["slurm"] == [job_id, step_id]]
    parts = ["gpu"] * job.has_gpus + job.host_parts
    joules = [each.parts_j[part] for each in launches for part in parts]
    digests = [digest for each in launches for digest in each.digests]
    is_whole = job.parts_j["node"] is not None and job.nodes["is_whole"].all()
    ours = Ours(
        sum(filter(None, joules)) if joules and None not in joules else None,
        " + ".join(PART_NAMES[part] for part in parts) or "no sensor",
        min(digest["epoch_s"] for digest in digests),
        max(digest["epoch_s"] + digest["time_s"] for digest in digests),
        len(job.nodes) if is_whole else 0,
    )
    return beside_slurm(slurm_energy(job_id, step_id), ours)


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
