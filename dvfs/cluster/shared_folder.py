"""The result folder of a job in which every rank runs the command. No rank waits for another."""

import time
from pathlib import Path
from typing import Self

from dvfs.cluster.placement import Placement, job_name
from dvfs.errors import DvfsError
from dvfs.settings import Trial
from dvfs.trace.folder import (
    LAUNCH_FILE,
    RUN_FILE,
    LaunchRecord,
    ResultFolder,
    Run,
    cannot_write,
    default_paths,
    launch_number,
    make_folder,
    not_empty,
    read_record,
    write_record,
)
from dvfs.trace.writer import DIGEST, NOTES, node_folders

RANKS = "ranks"  # an empty file for each rank that has joined
SILENCE_S = 10.0  # a node whose trace has not grown for this long is dead
LATE_RANK_S = 3.0


class SharedFolder(ResultFolder):
    """It gets exactly one launch: ranks never relaunch themselves."""

    placement: Placement
    launch: Path

    @classmethod
    def join(cls, out: Path | None, run: Run, placement: Placement, resumes: bool = False) -> Self:
        job = job_name(placement)
        for path in [out] if out else default_paths(f"{run.command}-{job}"):
            try:
                make_folder(path, run, _launch_path(1, job))
                launch = _claim(path, job, placement, resumes)
            except OSError as error:
                raise cannot_write(path, error) from None
            if launch:
                folder = cls(path, run)
                folder.placement, folder.launch = placement, launch.absolute()
                if placement.is_lead or not (path / RUN_FILE).exists():
                    folder.update()
                return folder
        raise not_empty(path)

    def new_launch(self, params: dict[str, str], trial: Trial) -> Path:
        if self.placement.is_lead or not (self.launch / LAUNCH_FILE).exists():
            write_record(self.launch, LaunchRecord(params, trial, None))
        return self.launch

    def end_launch(self, status: int, has_failed: bool = False) -> None:
        if (
            not has_failed
        ):  # else the others may be waiting for this rank, and it must not hang them
            await_nodes(self.launch, self.placement.size)
        super().end_launch(status)

    def discard_if_unused(self) -> None:
        """Other ranks may be using it."""


def _launch_path(number: int, job: str) -> Path:
    return Path("trace", f"{number:03}-{job}")


def _has_ended(launch: Path) -> bool:
    return (launch / LAUNCH_FILE).exists() and read_record(launch).status is not None


def _claim(path: Path, job: str, placement: Placement, resumes: bool) -> Path | None:
    """The launch's folder is the first thing that any rank makes, so all agree on it."""
    is_empty = not any(each.name != "trace" or any(each.iterdir()) for each in path.glob("*"))
    launches = [each for each in path.glob("trace/*") if launch_number(each)]
    rank = placement.rank
    # Some launchers give the same name to one launch after another.
    joinable = [
        each
        for each in launches
        if each.name.endswith(f"-{job}")
        and not (each / RANKS / str(rank)).exists()
        and not (placement.is_reused and _has_ended(each))
    ]
    if not (joinable or is_empty or resumes):
        return None
    number = max(map(launch_number, launches), default=0) + 1
    launch = max(joinable, default=path / _launch_path(number, job))
    (launch / RANKS).mkdir(parents=True, exist_ok=True)
    try:
        (launch / RANKS / str(rank)).touch(exist_ok=False)
    except FileExistsError:
        raise DvfsError(f"Two commands claim rank {rank} in {path}. Give each an --out.") from None
    return launch


def await_nodes(launch: Path, size: int | None) -> None:
    """Until every node has summed up its trace, or has stopped writing to it."""
    begin_s, last_bytes = time.monotonic(), -1
    alive_s = begin_s
    while time.monotonic() < alive_s + SILENCE_S:
        running = [node for node in node_folders(launch) if not (node / DIGEST).exists()]
        is_early = time.monotonic() < begin_s + LATE_RANK_S
        if not running and not (is_early and len(list((launch / RANKS).iterdir())) < (size or 0)):
            return
        notes = (node / NOTES for node in running)
        if (written := sum(path.stat().st_size for path in notes if path.exists())) != last_bytes:
            alive_s, last_bytes = time.monotonic(), written
        time.sleep(min(0.05 + 0.1 * (time.monotonic() - begin_s), 2.0))
