"""Utilisation and classes, on traces whose truth is known."""

import json
import struct
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin.trace import begin_trace
from test_report import Page
from test_report_folders import CLOCKS

import dvfs
from dvfs.attribution.classes import Response, classify
from dvfs.devices.base import Channel, GpuInfo
from dvfs.devices.peaks import Peaks, device_key, save_peaks
from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.report import figures
from dvfs.report.page import write_page
from dvfs.results.choice import Choice
from dvfs.results.classes import classes
from dvfs.results.utilisation import (
    ALL,
    BIN_COLUMNS,
    bandwidth_shares,
    call_utilisation,
    utilisation,
    utilisation_block,
)
from dvfs.runtime.layout import BYTES, ENTER, EXIT, FLOPS, PLACE_SHIFT, VERSION, WAITED
from dvfs.settings import NO_REGION, Schedule, Setting, Trial
from dvfs.simulator.card import PEAK_BYTES_PER_S, PEAK_FLOPS, Card
from dvfs.simulator.rehearsal import Call, Rehearsal
from dvfs.trace.folder import ResultFolder, Run
from dvfs.trace.reader import SAMPLE_TYPE
from dvfs.trace.writer import NOTES, SAMPLES, events_file

GPU = GpuInfo("A100", "GPU-1")
PEAKS = Peaks(device_key(GPU), {"fp64": 50.0, "fp32": 100.0, "fp16": 1000.0}, 10.0, "cupy")
BEGIN_NS = 10**12
BANDS = ["low", "moderate", "severe", "unknown"]


def call(name, *body, flops=None, moved=None, waited=True, ends=True):
    """The body holds seconds and inner calls."""
    return name, body, flops, moved, waited, ends


def traced(*threads, peaks=PEAKS, shares=(), out="out"):
    """`shares` are readings of FLOP_SHARE, one every 0.1 s from 0."""
    folder = ResultFolder.create(Path(out), Run("measure", ["app"]))
    path = folder.new_launch({}, Trial(Schedule(), "measure"))
    node, gpu = begin_trace(path, GPU, BEGIN_NS)
    node.flush()
    gpu.flush()
    path, notes, end_s = node.folder, [], 0

    def walk(body, parent, now_s):
        def event(place, kind, waited):
            code = place << PLACE_SHIFT | kind | WAITED * waited
            records.append(struct.pack("<qq", BEGIN_NS + round(now_s * 1e9), code))

        for item in body:
            if not isinstance(item, tuple):
                now_s += item
                continue
            name, inner, flops, moved, waited, ends = item
            path = parent[: parent.index(name) + 1] if name in parent else (*parent, name)
            if path not in places:
                places[path] = len(places)
                note = {"lane": lane, "place": places[path], "parent": places[parent], "name": name}
                notes.append(note)
            amounts = ((flops, FLOPS), (moved, BYTES))
            records.extend(struct.pack("<dq", *each) for each in amounts if each[0] is not None)
            now_s += 1e-7
            event(places[path], ENTER, waited)
            now_s = walk(inner, path, now_s) + 1e-7
            if ends:
                event(places[parent], EXIT, waited)
        return now_s

    for lane, body in enumerate(threads):
        notes.append({"lane": lane, "version": VERSION, "pid": 1, "env": {}, "on": [0]})
        records, places = [], {(): 0}
        end_s = max(end_s, walk(body, (), 0.0))
        (path / events_file(lane)).write_bytes(b"".join(records))
    notes.append({"end_ns": BEGIN_NS + round(end_s * 1e9)})
    (path / NOTES).write_text(
        (path / NOTES).read_text() + "".join(json.dumps(note) + "\n" for note in notes)
    )
    times = [0, *(BEGIN_NS + n * 10**8 for n in range(len(shares)))]
    changes = [n for n in range(len(shares)) if n == 0 or shares[n] != shares[n - 1]]
    samples = [(times[n], times[n + 1], Channel.FLOP_SHARE, shares[n]) for n in changes]
    np.array(samples, SAMPLE_TYPE).tofile(gpu.folder / SAMPLES)
    folder.end_launch(0)
    if peaks:
        save_peaks(folder.path, peaks)
    return dvfs.load(out)


def rows(results, resource="flops", source="declared", **options):
    table = utilisation(results, **options)
    return table[(table.resource == resource) & (table.source == source)].set_index("function")


def near(*values):
    return pytest.approx(list(values), abs=1e-4, nan_ok=True)


def test_the_average_hides_what_the_bands_show():
    results = traced([call("f", 1, flops=90), call("f", 1, flops=10), call("g", 1, moved=5), 1])
    whole, f, g = (rows(results).loc[name] for name in (ALL, "f", "g"))
    assert [*whole[BANDS], whole.average, whole.rate_per_s] == near(0.25, 0, 0.25, 0.5, 0.5, 50)
    assert list(f[BIN_COLUMNS]) == near(0.5, 0, 0, 0, 0.5)
    assert [*g[BANDS], g.average] == near(np.nan, np.nan, np.nan, 1, np.nan)
    assert list(rows(results, "bandwidth").loc[ALL, BANDS]) == near(0, 0.25, 0, 0.75)
    calls = call_utilisation(results)
    assert list(calls.function) == ["f", "f", "g"]
    assert [*calls.flop_share, *calls.bandwidth_share] == near(0.9, 0.1, *[np.nan] * 3, 0.5)


def test_work_covers_inner_regions_that_declare_nothing():
    inner = call("plain", 1, call("own", 2, flops=20)), call("own", 1, flops=10)
    table = rows(traced([call("outer", 0.5, *inner, 0.5, flops=180)]))
    assert list(table.loc["outer", ["time_s", "average"]]) == near(2, 0.9)
    assert list(table.loc["own", ["time_s", "average"]]) == near(3, 0.1)


def test_recursion_is_one_call():
    results = traced([call("f", 0.1, call("f", 1, flops=50), 0.9, flops=50)])
    assert list(rows(results).loc["f", BANDS]) == near(0, 1, 0, 0)


@pytest.mark.parametrize(
    "options",
    [{"waited": False}, {"flops": None}, {"flops": -1}, {"flops": np.inf}, {"ends": False}],
)
def test_a_call_that_cannot_be_timed_or_sized_is_unknown(options):
    results = traced([call("f", 1, flops=90), call("f", 1, **{"flops": 90} | options)])
    assert list(rows(results).loc["f", BANDS]) == near(0, 0, 0.5, 0.5)


def test_threads_add_up_unless_one_says_nothing():
    results = traced([call("a", 3, flops=150)], [1, call("a", 1, flops=40)], [2, call("b", 1)])
    assert list(rows(results).loc[ALL, BANDS]) == near(0, 1 / 3, 1 / 3, 1 / 3)


leaf = st.tuples(st.sampled_from("abc"), st.integers(1, 9), st.none() | st.integers(0, 21))


@given(st.lists(st.tuples(st.booleans(), leaf), min_size=1, max_size=12))
def test_bins_hold_the_time_of_their_calls(items):
    body, truth, total_s = [], np.zeros(5), 0
    for wrapped, (name, seconds, level) in items:
        share = None if level is None else level / 20 + 0.01
        each = call(name, seconds, flops=share and 100 * share * seconds)
        body.append(call("step", each, 1) if wrapped else each)
        total_s += seconds + wrapped
        truth[min(int((share or 0) * 5), 4)] += seconds * bool(share)
    with tempfile.TemporaryDirectory() as out:
        table = rows(traced(body, out=out))
    if not truth.any():
        assert table.empty
        return
    assert list(table.loc[ALL, BIN_COLUMNS]) == near(*truth / total_s)
    assert list(table[BANDS].sum(axis=1)) == near(*[1] * len(table))
    assert table.time_s.drop(ALL).sum() == pytest.approx(table.time_s[ALL])


def test_a_rate_above_one_peak_moves_to_the_next_precision():
    results = traced([call("f", 1, flops=500, moved=20)])
    block = utilisation_block(results)
    assert block["precision"] == "fp16" and rows(results).average[ALL] == pytest.approx(0.5)
    assert ["cache" in note for note in block["notes"]] == [True]
    whole = rows(results, precision="fp32").loc[ALL]
    assert list(whole[["average", "severe", "over_peak"]]) == near(5, 1, 1)
    with pytest.raises(DvfsError, match="fp64, fp32, fp16"):
        utilisation(results, "int8")


def test_without_peaks_there_are_rates_and_a_remedy():
    results = traced([call("f", 1, flops=2.5e12)], peaks=None)
    assert list(rows(results).loc["f", BANDS]) == near(np.nan, np.nan, np.nan, 1)
    text = Page("out").text
    assert "2.50 TFLOP/s" in text and "CuPy or PyTorch" in text


def test_without_a_source_there_is_nothing():
    results = traced([call("f", 1)])
    assert utilisation(results).empty and utilisation_block(results) is None
    assert "Utilisation" not in Page("out").sections


def test_a_counter_reading_covers_the_time_before_it():
    shorts = [call(name, 0.02) for name in "ab" * 10]
    shares = [0.3, *[0.9] * 6, 0.1, 0.1, 0.1, 0.1, *[0.4] * 2, *[0.8] * 2]
    results = traced([call("hot", 0.6), call("cold", 0.4), *shorts], shares=shares, peaks=None)
    table = rows(results, source="counters")
    assert list(table.loc[ALL, BANDS]) == near(4 / 14, 4 / 14, 6 / 14, 0)
    assert list(table.average[["hot", "cold", "a", "b"]]) == near(0.9, 0.1, np.nan, np.nan)
    assert rows(results).empty and not utilisation_block(results)["notes"]
    assert "busy" in figures(results)["utilisation/flops/counters"].layout.title.text


WORK = [Call("gemm", 2e12, 2e10), Call("stream", 2e10, 4e11), Call("wait")]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("swept")
    return Rehearsal(WORK * 70, Card()).explore(out, CLOCKS, Goal(), command="sweep")


def test_trials_count_at_the_default_only(swept):
    flops, bandwidth = rows(swept), rows(swept, "bandwidth")
    assert [flops.average["gemm"], bandwidth.average["stream"]] == pytest.approx([1, 1], abs=0.02)
    assert flops.severe["gemm"] == bandwidth.low["gemm"] == pytest.approx(1)
    gemm_s, stream_s = 2e12 / PEAK_FLOPS, 4e11 / PEAK_BYTES_PER_S
    assert flops.severe[ALL] == pytest.approx(gemm_s / (gemm_s + stream_s), abs=0.01)
    assert flops.unknown["wait"] == flops.unknown[NO_REGION] == 1
    assert call_utilisation(swept).query("function == 'gemm'").flop_share.min() < 0.6


def test_the_simulators_scale_multiplies_the_work():
    card = Card(scale=1000)
    results = Rehearsal([Call("f", PEAK_FLOPS / 4e4, PEAK_BYTES_PER_S / 1e4)] * 5, card).run(
        Path("out"), dvfs.policy.Policy({"f": Setting()})
    )
    results.folder.update(device="sim:a100,scale=1000")
    assert rows(dvfs.load("out")).average["f"] == pytest.approx(0.25, abs=0.01)


def test_the_page_draws_the_table(swept):
    bars = figures(swept)["utilisation/flops/declared"].data
    whole = rows(swept).loc[ALL, [*BIN_COLUMNS, "unknown"]]
    assert [bar.x[0] / 100 for bar in bars] == near(*whole)
    text = Page(swept.folder.path).text
    assert "9.70 TFLOP/s (FP64 GEMM)" in text and "memory-bound" in text


def test_the_page_shows_the_comparison_with_slurm():
    write_page([traced([1])], Path("p.html"), slurm=[("Slurm, job 12", "<b>5 kJ")])
    assert "<td>Slurm, job 12</td><td>&lt;b&gt;5 kJ</td>" in Path("p.html").read_text()


def test_the_core_clock_alone_cannot_show_that_memory_is_the_limit(swept):
    found = classes(swept.choice)
    assert [found[name]["class"] for name in ("gemm", "stream")] == [
        *("compute-bound", "not compute-bound")
    ]
    assert found["gemm"]["core_response"] == pytest.approx(1, abs=0.05)
    stream = classes(swept.choice, bandwidth_shares(utilisation_block(swept)))["stream"]
    assert stream["class"] == "memory-bound"
    assert str(swept.policy.functions["stream"]) in stream["why"]
    json.dumps(found, allow_nan=False)


def test_a_table_with_both_clocks_gives_all_three_classes():
    parts = {"gemm": (0.9, 0.1), "stream": (0.1, 0.8), "halo": (0.05, 0.05)}
    table = pd.DataFrame(
        (name, core, mem, np.nan, time_s, time_s * (100 + 200 * (core / 1400) ** 3))
        for name, (on_core, on_mem) in parts.items()
        for core in (1000, 1200, 1400)
        for mem in (800, 1200)
        for time_s in [1 + on_core * (1400 / core - 1) + on_mem * (1200 / mem - 1)]
    )
    table.columns = ["function", "core_mhz", "mem_mhz", "power_limit_w", "time_s", "energy_j"]
    found = classes(Choice.from_table(table.assign(calls=1), Run("plan", [], raw=True)))
    assert [found[name]["class"] for name in parts] == ["compute-bound", "memory-bound", "neither"]


def test_power_limits_alone_class_nothing():
    limits = [Setting(power_limit_w=watts) for watts in (150.0, 200.0)]
    results = Rehearsal(WORK * 30, Card()).explore(Path("out"), limits, Goal(), command="sweep")
    assert {each["class"] for each in classes(results.choice).values()} == {"unknown"}


@pytest.mark.parametrize(
    ("core", "memory", "bandwidth", "expected"),
    [
        ((0.6, 0.3), None, 0.9, "unknown"),
        ((0.9, 0.1), None, 0.9, "compute-bound"),
        ((0.1, 0.1), None, 0.1, "neither"),
        ((0.1, 0.1), None, 0.5, "not compute-bound"),
        ((0.1, 0.1), (0.5, 0.4), None, "not compute-bound"),
        (None, (0.1, 0.1), None, "not memory-bound"),
        ((0.6, 0.02), (0.9, 0.02), None, "memory-bound"),
        ((0.7, 0.1), (0.75, 0.1), None, "unknown"),
    ],
)
def test_a_class_needs_evidence(core, memory, bandwidth, expected):
    assert classify(core and Response(*core), memory and Response(*memory), bandwidth) == expected
