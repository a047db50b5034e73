"""A result folder: what was asked for, and one trace for each launch. Standard library only."""

import errno
import fcntl
import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.marking import Marking
from dvfs.settings import Setting, Trial
from dvfs.trace.writer import NOTES, node_folders

FORMAT = 1
RUN_FILE, LAUNCH_FILE = "run.json", "launch.json"
DEFAULT_PARENT = Path("dvfs-results")


@dataclass(frozen=True)
class Run:
    command: str
    app: list[str]  # the application and its arguments
    device: str | None = None
    directory: str = field(default_factory=lambda: str(Path.cwd()))
    goal: Goal = field(default_factory=Goal)
    settings: list[Setting] = field(default_factory=list)  # to explore, besides the default
    params: dict[str, list[str]] = field(default_factory=dict)
    ecc: list[bool] = field(default_factory=list)  # modes to measure, the original first
    repeats: int = 2
    sampler: str = "model"
    seed: int = 0
    policy: dict[str, Any] | None = None  # the one that was run or verified
    table: str | None = None  # the name of the table that was planned from
    switch_s: float | None = None  # a stall for each switch, given by the user
    raw: bool = False  # do not smooth the table
    at_mhz: int | None = None  # a core clock that was set from outside
    made_on: tuple[str, int] | None = None  # the GPU model and ranks behind a table
    marking: Marking = field(default_factory=Marking)

    def to_text(self) -> str:
        return json.dumps({"format": FORMAT} | asdict(self)) + "\n"


@dataclass(frozen=True)
class LaunchRecord:
    params: dict[str, str]
    trial: Trial  # in force outside windows; it counts as a trial if the launch has none
    status: int | None  # None while it runs, or if dvfs was killed


def write_whole(path: Path, text: str) -> None:
    """Readers, and whoever comes after a crash, see the old file or the new one."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise cannot_write(path, error) from None


def cannot_write(path: Path, error: OSError) -> DvfsError:
    return DvfsError(
        f"Cannot write {path}: {error.strerror or error}. "
        "Free some space there, or choose another place with --out."
    )


def explain(error: DvfsError | OSError) -> str:
    """Libraries write into the result folder too, and raise the system's own errors."""
    if isinstance(error, DvfsError):
        return str(error)
    where = f" ({error.filename})" if error.filename else ""
    return (
        f"{error.strerror or error}{where}. "
        "Check the path, its permissions and the free space, or choose another place with --out."
    )


class ResultFolder:
    def __init__(self, path: Path, run: Run) -> None:
        self.path, self.run = path.absolute(), run  # an attached application may change folder
        self.shown = str(path)
        self._lock: int | None = None

    @classmethod
    def create(cls, out: Path | None, run: Run) -> Self:
        try:
            return cls(_claim(out, run) if out else _new_folder(run), run)
        except OSError as error:
            raise cannot_write(out or DEFAULT_PARENT, error) from None

    @classmethod
    def open(cls, path: Path) -> Self:
        try:
            fields = json.loads((path / RUN_FILE).read_bytes())
            if (found := fields.pop("format")) != FORMAT:
                raise DvfsError(
                    f"{path} has format {found!r}, and this dvfs reads format {FORMAT}. "
                    "Upgrade dvfs to open it."
                )
            fields["goal"] = Goal(**fields["goal"])
            fields["marking"] = Marking.from_json(fields["marking"])
            fields["settings"] = [Setting(*axes) for axes in fields["settings"]]
            return cls(path, Run(**fields))
        except OSError as error:
            raise DvfsError(
                f"{path} is not a result folder: cannot read its {RUN_FILE} ({error.strerror}). "
                f"Name a folder that dvfs wrote; by default they are in {DEFAULT_PARENT}/."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DvfsError(
                f"{path / RUN_FILE} is damaged ({error}). Restore it from a copy, "
                f"or plan from {path / 'profile.csv'}."
            ) from None

    def hold(self) -> None:
        """Until this process ends, so that two commands never add launches to one folder."""
        if self._lock is None:
            self._lock = os.open(self.path, os.O_RDONLY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise DvfsError(
                    f"Another dvfs is writing to {self.shown}. Wait for it to end."
                ) from None
            except OSError:  # some cluster file systems have no locks
                return

    def update(self, **changes: Any) -> None:
        self.run = replace(self.run, **changes)
        write_whole(self.path / RUN_FILE, self.run.to_text())

    def launches(self) -> list[Path]:
        found = (path.parent for path in self.path.glob(f"trace/*/{LAUNCH_FILE}"))
        return sorted(filter(launch_number, found), key=launch_number)

    def new_launch(self, params: dict[str, str], trial: Trial) -> Path:
        last = max(map(launch_number, self.launches()), default=0)
        path = self.path / "trace" / f"{last + 1:03}"
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise cannot_write(path, error) from None
        write_record(path, LaunchRecord(params, trial, None))
        return path

    def end_launch(self, status: int, has_failed: bool = False) -> None:
        path = self.launches()[-1]
        write_record(path, replace(read_record(path), status=status))

    def discard_if_unused(self) -> None:
        """After a refusal, so that the same command can be given again."""
        with suppress(OSError):  # the refusal is what the user has to see
            for path in self.launches():
                notes = [node / NOTES for node in node_folders(path)]
                if not any(each.exists() and each.stat().st_size for each in notes):
                    shutil.rmtree(path)
            if not self.launches():
                shutil.rmtree(self.path / "trace", ignore_errors=True)
                (self.path / RUN_FILE).unlink(missing_ok=True)
                if self.path != Path.cwd():
                    self.path.rmdir()


def launch_number(launch: Path) -> int:
    """0 for what is no launch. The name of a job can follow the number."""
    number = launch.name.partition("-")[0]
    return int(number) if number.isdecimal() else 0


def write_record(launch: Path, record: LaunchRecord) -> None:
    write_whole(launch / LAUNCH_FILE, json.dumps(asdict(record)) + "\n")


def read_record(launch: Path) -> LaunchRecord:
    fields = json.loads((launch / LAUNCH_FILE).read_bytes())
    fields["trial"] = Trial.from_json(fields["trial"])
    return LaunchRecord(**fields)


def make_folder(path: Path, run: Run, inside: Path = Path()) -> bool:
    """It appears with its run.json, so it opens whenever we are killed. False if it exists."""
    if os.path.lexists(path):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".dvfs-{os.urandom(4).hex()}")
    draft.mkdir()
    try:
        (draft / inside).mkdir(parents=True, exist_ok=True)
        (draft / RUN_FILE).write_text(run.to_text())
        draft.rename(path)
    except OSError as error:
        shutil.rmtree(draft, ignore_errors=True)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):  # another command was quicker
            return False
        raise
    return True


def _claim(out: Path, run: Run) -> Path:
    if make_folder(out, run):
        return out
    if not any(out.iterdir()):
        text = run.to_text()
        try:
            with (out / RUN_FILE).open("x") as file:  # two commands may race for one folder
                file.write(text)
            return out
        except FileExistsError:
            pass
        except OSError:
            (out / RUN_FILE).unlink(missing_ok=True)
            raise
    raise not_empty(out)


class FolderTakenError(DvfsError):
    """Every rank of a job meets it alike."""


def not_empty(out: Path) -> DvfsError:
    return FolderTakenError(
        f"{out} is not empty, and earlier results are never overwritten. "
        "Choose another --out, or carry on a sweep or a tuning with --resume."
    )


def default_paths(name: str) -> Iterator[Path]:
    yield DEFAULT_PARENT / name
    yield from (DEFAULT_PARENT / f"{name}-{number}" for number in itertools.count(2))


def _new_folder(run: Run) -> Path:
    paths = default_paths(f"{run.command}-{time.strftime('%Y%m%d-%H%M%S')}")
    return next(path for path in paths if make_folder(path, run))
