"""Read a launch's trace, also while it grows or after a crash. Times become seconds."""

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dvfs.cluster.placement import placement_in
from dvfs.devices.base import Channel, GpuInfo
from dvfs.devices.host.base import SensorInfo
from dvfs.errors import DvfsError
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, KIND_MASK, PLACE_SHIFT, WAITED
from dvfs.settings import DEFAULT, MIN_WINDOW_S, Setting, Trial
from dvfs.trace.folder import read_record
from dvfs.trace.writer import NOTES, SAMPLES, SWITCHES, events_file, gpu_folder

Array = NDArray[Any]
RegionPath = tuple[str, ...]
Note = dict[str, Any]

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
    first: int = 0  # the entry of the anchor with which it opened
    leads: bool = True


def damaged(path: Path, cause: object) -> DvfsError:
    return DvfsError(
        f"The trace in {path} is damaged ({cause}). Restore it from a copy, "
        "or plan from the folder's profile.csv."
    )


def read_node(path: Path) -> "NodeTrace | None":
    """None if it did not get as far as starting."""
    try:
        notes = Notes(path)
        return NodeTrace(path, notes) if notes("host") else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None


class Notes:
    """Called with a key, it gives the notes that have it."""

    def __init__(self, folder: Path) -> None:
        path = folder / NOTES
        whole_lines = path.read_bytes().rpartition(b"\n")[0] if path.exists() else b""
        self.by_key: defaultdict[str, list[Note]] = defaultdict(list)
        for note in json.loads(b"[" + whole_lines.replace(b"\n", b",") + b"]"):
            for key in note:
                self.by_key[key].append(note)

    def __call__(self, key: str) -> list[Note]:
        return self.by_key.get(key, [])


def _records(path: Path, kind: np.dtype[Any]) -> Array:
    size = path.stat().st_size if path.exists() else 0
    return np.fromfile(path, kind, size // kind.itemsize) if size else np.empty(0, kind)


def _wrong_guesses(at_ns: Array, flags: Array) -> Array:
    """A lap that was entered on a guess is taken back by an exit at the same time, not WAITED."""
    undone = np.flatnonzero(flags[1:] & (WAITED | KIND_MASK) == EXIT)
    undone = undone[(flags[undone] & KIND_MASK == ENTER) & (at_ns[undone] == at_ns[undone + 1])]
    return np.concatenate([undone, undone + 1])


class NodeTrace:
    """What one agent recorded: the application's threads, and the host's sensors."""

    def __init__(self, path: Path, noted: Notes) -> None:
        self.path, self.noted, self.record = path, noted, read_record(path.parent.parent)
        self.start = noted("host")[0]
        self.begin_ns: int = self.start["begin_ns"]
        self.sensors = [SensorInfo(**fields) for fields in self.start["sensors"]]
        self.end_s: float | None = next((self.seconds(n["end_ns"]) for n in noted("end_ns")), None)
        self.faults: list[str] = [note["fault"] for note in noted("fault")]
        placements = {note["lane"]: placement_in(note["env"]) for note in noted("version")}
        self.ranks = {lane: each.rank if each else 0 for lane, each in placements.items()}
        sizes = [each.size for each in placements.values() if each]
        sizes += [note["size"] for note in noted("joined")]
        self.size: int | None = max(filter(None, sizes), default=None)
        self.gpus_of_lane: dict[int, list[int]] = {n["lane"]: n["on"] for n in noted("on")}
        self.paths: dict[int, list[RegionPath]] = {lane: [()] for lane in self.ranks}
        for note in noted("place"):
            known = self.paths[note["lane"]]
            known.append((*known[note["parent"]], note["name"]))
        self.gpu_notes = {
            int(folder.name.removeprefix("gpu-")): Notes(folder) for folder in path.glob("gpu-*")
        }
        self._events: dict[int, Events] = {}

    def seconds(self, time_ns: Any) -> Any:
        return (time_ns - self.begin_ns) / 1e9

    def launches(self) -> list["Launch"]:
        """One for each GPU that the job worked on, in the order of their ranks."""
        try:
            found = [Launch(self, number) for number, n in self.gpu_notes.items() if n("ranks")]
        except (ValueError, KeyError, TypeError) as error:
            raise damaged(self.path, error) from None
        return sorted((each for each in found if each.ranks), key=lambda e: (e.ranks, e.number))

    def events(self, lane: int) -> Events:
        if lane not in self._events:
            known, records = self.paths[lane], _records(self.path / events_file(lane), EVENT_TYPE)
            flags = records.view(np.uint8)[8::16]
            is_boundary = ((flags & KIND_MASK) == ENTER) | ((flags & KIND_MASK) == EXIT)
            if not is_boundary.all():
                records, flags = records[is_boundary], flags[is_boundary]
            if len(guesses := _wrong_guesses(records["at_ns"], flags)):
                records, flags = np.delete(records, guesses), np.delete(flags, guesses)
            place = (records["code"] >> PLACE_SHIFT).astype(np.int32)
            unnamed = np.flatnonzero(place >= len(known))  # newer than our notes
            keep = slice(unnamed[0] if len(unnamed) else None)
            at_s = np.maximum(self.seconds(records["at_ns"][keep]), 0)
            enters, waited = flags[keep] & KIND_MASK == ENTER, flags[keep] & WAITED != 0
            self._events[lane] = Events(known, at_s, place[keep], enters, waited)
        return self._events[lane]

    def declared(self, lane: int) -> Declared:
        known, records = self.paths[lane], _records(self.path / events_file(lane), EVENT_TYPE)
        code = records["code"]
        is_amount = (code == FLOPS) | (code == BYTES)
        entries = np.flatnonzero(is_amount[:-1] & (code[1:] & KIND_MASK == ENTER)) + 1
        entries = entries[code[entries] >> PLACE_SHIFT < len(known)]
        amounts = np.full((2, len(entries)), np.nan)
        for row, kind in zip(amounts, (FLOPS, BYTES), strict=True):
            for source in ((entries - 2).clip(0), entries - 1):
                found = code[source] == kind
                row[found] = records["at_ns"][source[found]].view("<f8")
        at_s = np.maximum(self.seconds(records["at_ns"][entries]), 0)
        return Declared(known, at_s, code[entries] >> PLACE_SHIFT, *amounts)

    def as_readings(self, rows: Array) -> Readings:
        return Readings(self.seconds(rows["before"]), self.seconds(rows["at"]), rows["value"])

    @cached_property
    def _samples(self) -> Array:
        return _records(self.path / SAMPLES, SAMPLE_TYPE)

    def readings(self, sensor: int) -> Readings:
        return self.as_readings(self._samples[self._samples["channel"] == sensor])


class Launch:
    """As one GPU saw it."""

    def __init__(self, node: NodeTrace, number: int) -> None:
        self.node, self.number, self.path = node, number, gpu_folder(node.path, number)
        self._own = own = node.gpu_notes[number]
        self.record, self.seconds, self.end_s = node.record, node.seconds, node.end_s
        self.gpu = GpuInfo.from_json(own("device")[0]["device"])
        self.host: str = node.start["host"]
        self.ranks: list[int] = own("ranks")[-1]["ranks"]
        self.was_busy: bool = own("ranks")[-1]["was_busy"]
        self.read_cost_s: float | None = next((n["read_cost_s"] for n in own("read_cost_s")), None)
        self.faults = node.faults
        self.notices: set[str] = {note["notice"] for note in self.noted("notice")}
        self.dropped_events: int = sum(note["dropped"] for note in self.noted("dropped"))
        self.is_complete = self.end_s is not None and self.record.status == 0 and not self.faults
        self.lanes = [lane for lane, gpus in node.gpus_of_lane.items() if number in gpus]
        if self.record.trial.number >= 0 and self.lanes:
            # Where ranks share a GPU, the steps of the first are what the trials are measured by.
            first = min(node.ranks[lane] for lane in self.lanes)
            self.lanes = [lane for lane in self.lanes if node.ranks[lane] == first]

    def noted(self, key: str) -> list[Note]:
        """Of this GPU, and of its node."""
        return self._own(key) + self.node.noted(key)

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
                fields["first"],
                leads,
            )
            for fields, leads in ((note["window"], note["leads"]) for note in self._own("window"))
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

    def declared(self) -> list[Declared]:
        return [each for each in map(self.node.declared, self.lanes) if len(each.at_s)]

    def events(self) -> list[Events]:
        return [each for each in map(self.node.events, self.lanes) if len(each.at_s)]

    @cached_property
    def _samples(self) -> Array:
        return _records(self.path / SAMPLES, SAMPLE_TYPE)

    def readings(self, channel: Channel) -> Readings:
        return self.node.as_readings(self._samples[self._samples["channel"] == channel])

    def switches(self) -> Switches:
        rows = _records(self.path / SWITCHES, SWITCH_TYPE)
        settings = [
            Setting(round(core) or None, round(mem) or None, limit_w or None)
            for core, mem, limit_w in np.nan_to_num(rows["axes"]).tolist()
        ]
        return Switches(self.seconds(rows["request"]), self.seconds(rows["done"]), settings)
