"""The timeline in the JSON trace event format, which Perfetto and chrome://tracing open."""

import gzip
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dvfs.attribution.recording import Recording
from dvfs.devices.base import Channel
from dvfs.errors import DvfsError
from dvfs.report import signals
from dvfs.report.style import AXIS_TITLES, source_of
from dvfs.report.text import printable
from dvfs.results import Results
from dvfs.trace.reader import Events

READINGS = {
    Channel.CORE_MHZ: "achieved core clock (MHz)",
    Channel.MEM_MHZ: "achieved memory clock (MHz)",
    Channel.TEMPERATURE_C: "temperature (°C)",
    Channel.THROTTLED: "throttled",
}


def write_perfetto(results: Results, path: Path) -> None:
    """Each launch is a process, and starts at 0. A name that ends in .gz is compressed."""
    if not results.recordings:
        raise DvfsError(
            f"{results.folder.shown} holds no trace of an application, so it has no timeline. "
            "Leave out --perfetto, or name a folder from `dvfs measure`, `sweep` or `tune`."
        )
    try:
        with gzip.open(path, "wt", 3) if path.suffix == ".gz" else path.open("w") as file:
            separator = '{"displayTimeUnit": "ms", "traceEvents": [\n'
            for number, recording in enumerate(results.recordings, 1):
                for event in _launch(recording, number, source_of(results)):
                    file.write(separator + event)
                    separator = ",\n"
            file.write("\n]}\n")
    except OSError as error:
        raise DvfsError(
            f"Cannot write {path}: {error.strerror}. Give --perfetto a file in a folder that "
            "exists and has space."
        ) from None


def _launch(recording: Recording, pid: int, source: str) -> Iterator[str]:
    def event(phase: str, name: str, tid: int, **more: Any) -> str:
        return json.dumps({"ph": phase, "name": name, "pid": pid, "tid": tid, **more})

    launch = recording.launch
    params = "".join(f", {name}={value}" for name, value in launch.record.params.items())
    yield event("M", "process_name", 0, args={"name": f"Launch {pid}{params} ({source})"})
    # Perfetto takes thread numbers to be the machine's, so no two launches may share one.
    trials = pid * 100_000
    if windows := [window for window in launch.windows if window.anchor]:
        yield event("M", "thread_name", trials, args={"name": "trials"})
        for window in windows:
            settings = ", ".join(sorted(map(str, window.trial.schedule.settings())))
            name, args = f"{window.trial.purpose} {window.trial.number}", {"settings": settings}
            yield event("B", name, trials, ts=round(window.start_s * 1e6, 3), args=args)
            yield event("E", name, trials, ts=round(window.end_s * 1e6, 3))
    for number, lane in enumerate(launch.events(), 1):
        yield event("M", "thread_name", trials + number, args={"name": f"regions, thread {number}"})
        yield from _regions(lane, f'"pid":{pid},"tid":{trials + number}', recording.duration_s)

    counters = {"power (W)": signals.power_w(recording)}
    counters |= {f"requested {t}": signals.requested(recording, a) for a, t in AXIS_TITLES.items()}
    counters |= {title: signals.reading(recording, each) for each, title in READINGS.items()}
    for title, steps in counters.items():
        for at_s, value in zip(*steps, strict=True) if steps else ():
            if np.isfinite(value):
                at_us = round(max(at_s, 0) * 1e6, 3)
                yield event("C", title, 0, ts=at_us, args={"value": round(value, 2)})


def _regions(lane: Events, where: str, end_s: float) -> Iterator[str]:
    """From place to place, so that every region that begins also ends, even after a crash."""

    @cache
    def moves(source: int, target: int) -> list[str]:
        old, new = lane.paths[source], lane.paths[target]
        shared = 0
        while shared < min(len(old), len(new)) and old[shared] == new[shared]:
            shared += 1
        begun = [f'"ph":"B","name":{json.dumps(printable(name))}' for name in new[shared:]]
        return ['"ph":"E"'] * (len(old) - shared) + begun

    places, times_s = [*lane.place.tolist(), 0], [*lane.at_s.tolist(), end_s]
    for source, target, at_s in zip([0, *places], places, times_s, strict=False):
        for move in moves(source, target):
            yield f'{{{move},{where},"ts":{at_s * 1e6:.3f}}}'
