"""Append to a launch's trace. Files only grow, so a killed run leaves a readable prefix."""

import itertools
import json
import math
import re
import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvfs.errors import DvfsError
from dvfs.settings import Setting

NODES, DIGEST = "nodes", "digest.json"
NOTES, SAMPLES, SWITCHES = "notes.jsonl", "samples.bin", "switches.bin"
SAMPLE = struct.Struct("<qqqd")  # the reading changed between two times: both, channel, value
SWITCH = struct.Struct("<qqddd")  # requested, driver's call returned, three axes (NaN: unlocked)


def events_file(lane: int) -> str:
    return f"events-{lane}.bin"


def gpu_folder(node: Path, number: int) -> Path:
    return node / f"gpu-{number}"


def node_folders(launch: Path) -> list[Path]:
    return sorted(path for path in launch.glob(f"{NODES}/*") if path.is_dir())


def new_node_folder(launch: Path, host: str) -> Path:
    """A host has several where its ranks cannot reach one another's GPUs."""
    name = re.sub(r"[^\w.-]|^\.", "_", host)
    try:
        for number in itertools.count(1):
            with suppress(FileExistsError):
                path = launch / NODES / (name if number == 1 else f"{name}+{number}")
                path.mkdir(parents=True)
                break
    except OSError as error:
        raise _cannot_write(launch, error) from None
    return path


def _cannot_write(folder: Path, error: OSError) -> DvfsError:
    return DvfsError(
        f"Cannot write the trace in {folder}: {error.strerror}. What was recorded so far "
        "is kept. Free some space, or choose another place with --out."
    )


class TraceWriter:
    """Of a node or of one GPU. With no folder, as under `load_policy`, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
        self.event_bytes = 0  # not yet written

    def note(self, **note: Any) -> None:
        self.buffers[NOTES] += json.dumps(note).encode() + b"\n"

    def events(self, lane: int, records: bytes) -> None:
        if self.folder:
            self.buffers[events_file(lane)] += records
            self.event_bytes += len(records)

    def sample(self, before_ns: int, at_ns: int, channel: int, value: float) -> None:
        self.buffers[SAMPLES] += SAMPLE.pack(before_ns, at_ns, channel, value)

    def switch(self, request_ns: int, done_ns: int, setting: Setting) -> None:
        axes = (math.nan if value is None else value for value in setting)
        self.buffers[SWITCHES] += SWITCH.pack(request_ns, done_ns, *axes)

    def flush(self) -> None:
        buffers, self.buffers = self.buffers, defaultdict(bytearray)
        folder, self.event_bytes = self.folder, 0
        if folder is None:
            return
        try:
            if NOTES in buffers:  # the first thing written is a note
                folder.mkdir(exist_ok=True)
            for name in sorted(buffers, key=lambda name: name != NOTES):  # names before their use
                with (folder / name).open("ab") as file:
                    file.write(buffers[name])
        except OSError as error:
            self.folder = None
            raise _cannot_write(folder, error) from None
