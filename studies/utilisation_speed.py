"""How long utilisation takes for a long trace: python studies/utilisation_speed.py [CALLS]"""

import json
import resource
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np

import dvfs
from dvfs.results.utilisation import utilisation
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, PLACE_SHIFT, VERSION, WAITED
from dvfs.settings import Schedule, Trial
from dvfs.simulator.card import PEAK_BYTES_PER_S, PEAK_FLOPS, Card
from dvfs.trace.folder import ResultFolder, Run
from dvfs.trace.writer import NOTES, events_file

FUNCTIONS, CALL_NS = 50, 100_000


def write_trace(out: Path, calls: int) -> None:
    """Calls follow one another at shares of the peak that are spread evenly from 0 to 1."""
    folder = ResultFolder.create(out, Run("measure", []))
    path = folder.new_launch({}, Trial(Schedule(), "measure"))
    number, words = np.arange(calls), np.empty((calls, 8), np.int64)
    busy_s = np.random.default_rng(0).random(calls) * (CALL_NS - 1) / 1e9
    words[:, 0], words[:, 1] = (busy_s * PEAK_FLOPS).view(np.int64), FLOPS
    words[:, 2], words[:, 3] = (busy_s * PEAK_BYTES_PER_S).view(np.int64), BYTES
    words[:, 4] = number * CALL_NS + 1
    words[:, 5] = (number % FUNCTIONS + 1) << PLACE_SHIFT | ENTER | WAITED
    words[:, 6], words[:, 7] = (number + 1) * CALL_NS, EXIT | WAITED
    words.tofile(path / events_file(0))
    notes = [
        {"device": asdict(Card().info()), "host": "", "begin_ns": 0},
        {"lane": 0, "version": VERSION, "pid": 0, "env": {}},
        *({"lane": 0, "place": n + 1, "parent": 0, "name": f"f{n}"} for n in range(FUNCTIONS)),
        {"end_ns": calls * CALL_NS, "read_cost_s": None},
    ]
    (path / NOTES).write_text("".join(json.dumps(note) + "\n" for note in notes))
    folder.end_launch(0)


def main() -> None:
    calls = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with tempfile.TemporaryDirectory() as out:
        write_trace(Path(out), calls)
        results = dvfs.load(out)
        start_s = time.process_time()
        _ = results.recordings[0].timeline
        timeline_s = time.process_time()
        table = utilisation(results)
        end_s = time.process_time()
    print(table[["resource", "average", "low", "moderate", "severe"]].head(2).round(3))
    most_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{calls:,} calls, CPU time: timeline {timeline_s - start_s:.1f} s, utilisation "
        f"{end_s - timeline_s:.1f} s; {most_gb:.1f} GB"
    )


if __name__ == "__main__":
    main()
