"""Append to a launch's trace. Files only grow, so a killed run leaves a readable prefix."""

import json
import math
import struct
from collections import defaultdict
from pathlib import Path
from typing import Any

from dvfs.errors import DvfsError
from dvfs.settings import Setting

NOTES, SAMPLES, SWITCHES = "notes.jsonl", "samples.bin", "switches.bin"
SAMPLE = struct.Struct("<qqqd")  # the reading changed between two times: both, channel, value
SWITCH = struct.Struct("<qqddd")  # requested, driver's call returned, three axes (NaN: unlocked)


def events_file(lane: int) -> str:
    return f"events-{lane}.bin"


class TraceWriter:
    """With no folder, as under `load_policy`, nothing is kept."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.buffers: defaultdict[str, bytearray] = defaultdict(bytearray)

    def note(self, **note: Any) -> None:
        self.buffers[NOTES] += json.dumps(note).encode() + b"\n"

    def events(self, lane: int, records: bytes) -> None:
        self.buffers[events_file(lane)] += records

    def sample(self, before_ns: int, at_ns: int, channel: int, value: float) -> None:
        self.buffers[SAMPLES] += SAMPLE.pack(before_ns, at_ns, channel, value)

    def switch(self, request_ns: int, done_ns: int, setting: Setting) -> None:
        axes = (math.nan if value is None else value for value in setting)
        self.buffers[SWITCHES] += SWITCH.pack(request_ns, done_ns, *axes)

    def flush(self) -> None:
        buffers, self.buffers = self.buffers, defaultdict(bytearray)
        folder = self.folder
        if folder is None:
            return
        try:
            for name in sorted(buffers, key=lambda name: name != NOTES):  # names before their use
                with (folder / name).open("ab") as file:
                    file.write(buffers[name])
        except OSError as error:
            self.folder = None
            raise DvfsError(
                f"Cannot write the trace in {folder}: {error.strerror}. What was recorded so far "
                "is kept. Free some space, or choose another place with --out."
            ) from None
