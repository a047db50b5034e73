"""Read a launch's trace, also while it grows or after a crash. Times become seconds."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dvfs.devices.base import Channel, GpuInfo
from dvfs.errors import DvfsError
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, KIND_MASK, PLACE_SHIFT, WAITED
from dvfs.settings import DEFAULT, MIN_WINDOW_S, Setting, Trial
from dvfs.trace.folder import ResultFolder, read_record
from dvfs.trace.writer import NOTES, SAMPLES, SWITCHES, events_file

Array = NDArray[Any]
RegionPath = tuple[str, ...]

EVENT_TYPE = np.dtype([("at_ns", "<i8"), ("code", "<i8")])
SAMPLE_TYPE = np.dtype([("before", "<i8"), ("at", "<i8"), ("channel", "<i8"), ("value", "<f8")])
SWITCH_TYPE = np.dtype([("request", "<i8"), ("done", "<i8"), ("axes", "<f8", 3)])


class Events(NamedTuple):
    """Of one thread."""

    paths: list[RegionPath]
    at_s: Array
    place: Array  # where the thread is afterwards, as an index into `paths`
    enters: Array
    waited: Array


class Declared(NamedTuple):
    """Of one thread: each entry that declared its work. NaN for an amount that it left out."""

    paths: list[RegionPath]
    at_s: Array
    place: Array
    flops: Array
    bytes: Array


class Readings(NamedTuple):
    """Each value appeared between two times. The first was there from the start."""

    before_s: Array
    at_s: Array
    value: Array


class Switches(NamedTuple):
    request_s: Array
    done_s: Array
    settings: list[Setting]


@dataclass(frozen=True)
class Window:
    trial: Trial
    anchor: str | None  # None if the window is a whole launch
    steps: int
    start_s: float
    end_s: float


def read_launches(folder: ResultFolder) -> list["Launch"]:
    """Those that got as far as starting."""
    launches = []
    for path in folder.launches():
        try:
            lines = (path / NOTES).read_bytes().split(b"\n")[:-1]  # the last may be cut short
            notes = [json.loads(line) for line in lines]
            if any("device" in note for note in notes):
                launches.append(Launch(path, notes))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DvfsError(
                f"The trace in {path} is damaged ({error}). Restore it from a copy, "
                f"or plan from {folder.path / 'profile.csv'}."
            ) from None
    return launches


class Launch:
    def __init__(self, path: Path, notes: list[dict[str, Any]]) -> None:
        self.path, self.notes, self.record = path, notes, read_record(path)
        start = self.noted("device")[-1]
        self.gpu = GpuInfo.from_json(start["device"])
        self.host: str = start["host"]
        self.begin_ns: int = start["begin_ns"]
        end = next(iter(self.noted("end_ns")), None)
        self.end_s: float | None = None if end is None else self.seconds(end["end_ns"])
        self.read_cost_s: float | None = None if end is None else end["read_cost_s"]
        self.faults: list[str] = [note["fault"] for note in self.noted("fault")]
        self.notices: set[str] = {note["notice"] for note in self.noted("notice")}
        self.dropped_events: int = sum(note["dropped"] for note in self.noted("dropped"))
        self.is_complete = end is not None and self.record.status == 0 and not self.faults

    def noted(self, key: str) -> list[dict[str, Any]]:
        return [note for note in self.notes if key in note]

    def seconds(self, time_ns: Any) -> Any:
        return (time_ns - self.begin_ns) / 1e9

    def _records(self, name: str, kind: np.dtype[Any]) -> Array:
        path = self.path / name
        size = path.stat().st_size if path.exists() else 0
        return np.fromfile(path, kind, size // kind.itemsize) if size else np.empty(0, kind)

    @cached_property
    def windows(self) -> list[Window]:
        """A complete launch in which next to nothing repeated is itself one window."""
        windows = [
            Window(
                Trial.from_json(fields["trial"]),
                fields["anchor"],
                max(fields["steps"], 1),
                self.seconds(fields["start_ns"]),
                self.seconds(fields["end_ns"]),
            )
            for fields in (note["window"] for note in self.noted("window"))
            if fields["start_ns"] >= self.begin_ns
        ]
        trial, spent_s = self.record.trial, sum(each.end_s - each.start_s for each in windows)
        too_few = trial.number == 0 and (len(windows) < 2 or spent_s < MIN_WINDOW_S)
        if (too_few or not windows) and self.is_complete and self.end_s:
            if not set(self.switches().settings) <= trial.schedule.settings() | {DEFAULT}:
                trial = replace(trial, purpose="mixed")  # other trials had begun
            return [Window(trial, None, 1, 0.0, self.end_s)]
        return windows

    @property
    def repeats(self) -> bool:
        return any(window.anchor for window in self.windows)

    @cached_property
    def _paths(self) -> dict[int, list[RegionPath]]:
        paths: dict[int, list[RegionPath]] = {note["lane"]: [()] for note in self.noted("version")}
        for note in self.noted("place"):
            known = paths[note["lane"]]
            known.append((*known[note["parent"]], note["name"]))
        return paths

    def declared(self) -> list[Declared]:
        lanes = []
        for lane, known in self._paths.items():
            records = self._records(events_file(lane), EVENT_TYPE)
            code = records["code"]
            is_amount = (code == FLOPS) | (code == BYTES)
            entries = np.flatnonzero(is_amount[:-1] & (code[1:] & KIND_MASK == ENTER)) + 1
            entries = entries[code[entries] >> PLACE_SHIFT < len(known)]
            amounts = np.full((2, len(entries)), np.nan)
            for row, kind in zip(amounts, (FLOPS, BYTES), strict=True):
                for source in ((entries - 2).clip(0), entries - 1):
                    found = code[source] == kind
                    row[found] = records["at_ns"][source[found]].view("<f8")
            if len(entries):
                at_s = np.maximum(self.seconds(records["at_ns"][entries]), 0)
                lanes.append(Declared(known, at_s, code[entries] >> PLACE_SHIFT, *amounts))
        return lanes

    def events(self) -> list[Events]:
        lanes = []
        for lane, known in self._paths.items():
            records = self._records(events_file(lane), EVENT_TYPE)
            kind = records["code"] & KIND_MASK
            records = records[(kind == ENTER) | (kind == EXIT)]
            unnamed = np.flatnonzero(records["code"] >> PLACE_SHIFT >= len(known))
            records = records[: unnamed[0]] if len(unnamed) else records  # newer than our notes
            code = records["code"]
            at_s = np.maximum(self.seconds(records["at_ns"]), 0)
            if len(code):
                enters, waited = code & KIND_MASK == ENTER, code & WAITED != 0
                lanes.append(Events(known, at_s, code >> PLACE_SHIFT, enters, waited))
        return lanes

    @cached_property
    def _samples(self) -> Array:
        return self._records(SAMPLES, SAMPLE_TYPE)

    def readings(self, channel: Channel) -> Readings:
        rows = self._samples[self._samples["channel"] == channel]
        if channel is Channel.LANDED:
            rows = rows[rows["at"] >= self.begin_ns]
        else:  # a first reading starts afresh: those before it are of another GPU
            rows = rows[max(np.flatnonzero(rows["before"] == 0), default=0) :]
        return Readings(self.seconds(rows["before"]), self.seconds(rows["at"]), rows["value"])

    def switches(self) -> Switches:
        rows = self._records(SWITCHES, SWITCH_TYPE)
        rows = rows[rows["request"] >= self.begin_ns]
        settings = [
            Setting(round(core) or None, round(mem) or None, limit_w or None)
            for core, mem, limit_w in np.nan_to_num(rows["axes"]).tolist()
        ]
        return Switches(self.seconds(rows["request"]), self.seconds(rows["done"]), settings)
