"""Traces are written here from known truth, as the agent would write them."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standin.trace import begin_trace

import dvfs
from dvfs.agent.feed import EVENT
from dvfs.agent.job import MEASURING
from dvfs.attribution.timeline import cut
from dvfs.devices.base import Channel, GpuInfo
from dvfs.runtime.layout import ENTER, EXIT, PLACE_SHIFT, WAITED
from dvfs.settings import NO_REGION, Trial
from dvfs.trace.folder import ResultFolder, Run

BEGIN_S, POLL_S, IDLE_W = 1000.0, 0.004, 55.0


def ns(seconds):
    return round((BEGIN_S + seconds) * 1e9)


class Trace:
    def __init__(self):
        self.folder = ResultFolder.create(Path(mkdtemp(dir=".")), Run("measure", []))
        launch = self.folder.new_launch({}, Trial(MEASURING, "measure"))
        self.writer, self.gpu = begin_trace(launch, GpuInfo("test", "GPU-0"), ns(0))
        self.lanes = 0

    def thread(self, events):
        """Each event is a time, and the path that the thread is in afterwards."""
        lane, places, depth = self.lanes, {(): 0}, 0
        self.lanes += 1
        self.writer.note(lane=lane, version=1, env={}, on=[0])
        for at_s, path in events:
            if path not in places:
                places[path] = len(places)
                self.writer.note(
                    lane=lane, place=places[path], parent=places[path[:-1]], name=path[-1]
                )
            kind, depth = ENTER if len(path) > depth else EXIT, len(path)
            self.writer.events(
                lane, EVENT.pack(ns(at_s), places[path] << PLACE_SHIFT | WAITED | kind)
            )

    def sensor(self, channel, steps_s, values, rng):
        self.gpu.sample(0, ns(0), channel, values[0])
        for at_s, value, last in zip(steps_s[1:], values[1:], values, strict=False):
            if value != last:
                seen_s = at_s + rng.uniform(0, POLL_S)
                self.gpu.sample(ns(seen_s - POLL_S), ns(seen_s), channel, value)

    def finish(self, end_s):
        self.writer.note(end_ns=ns(end_s))
        self.gpu.flush()
        self.writer.flush()
        self.folder.end_launch(0)
        return dvfs.load(self.folder.path)


def measured(
    functions, steps=200, step_s=0.1003, jitter=0.02, seed=0, counter=None, reading_share=None
):
    """`functions` maps names to seconds and watts. Returns the results and the true joules."""
    rng, trace = np.random.default_rng(seed), Trace()
    names = list(functions) * steps
    lengths_s = np.array([functions[n][0] for n in names]) * rng.lognormal(0, jitter, len(names))
    edges_s = 0.3 + np.append(0, np.cumsum(lengths_s))
    trace.thread(
        event
        for name, start_s, end_s in zip(names, edges_s, edges_s[1:], strict=False)
        for event in ((start_s, (name,)), (end_s, ()))
    )
    times_s = np.concatenate([[-1], edges_s, [edges_s[-1] + 1]])
    watts = [IDLE_W, *(functions[name][1] for name in names), IDLE_W]
    joules = np.append(0, np.cumsum(np.diff(times_s) * watts))
    steps_s = np.arange(-rng.uniform(0.1, 0.9) * step_s, edges_s[-1] + step_s, step_s)
    counted_j = np.interp(steps_s, times_s, joules)
    if reading_share:
        span_s = reading_share * step_s
        readings_w = (counted_j - np.interp(steps_s - span_s, times_s, joules)) / span_s
        trace.sensor(Channel.POWER_W, steps_s, readings_w.round(3), rng)
    trace.sensor(Channel.ENERGY_J, steps_s, counter(counted_j) if counter else counted_j, rng)
    return trace.finish(edges_s[-1]), joules[-2] - IDLE_W


def powers(results):
    return results.profile.set_index("function")["power_w"]


FUNCTIONS = {"a": (0.004, 120), "b": (0.023, 300), "c": (0.047, 180)}


@settings(max_examples=20)
@given(
    st.lists(st.tuples(st.floats(0.002, 0.15), st.floats(60, 400)), min_size=1, max_size=6),
    st.floats(0.02, 0.11),
    st.integers(0, 100),
)
def test_functions_add_up_to_the_counter_and_error_bars_hold_the_truth(costs, step_s, seed):
    functions = {f"f{number}": cost for number, cost in enumerate(costs)}
    steps = int(8 / sum(seconds for seconds, _ in costs))
    results, true_j = measured(functions, steps, step_s, seed=seed)
    profile = results.profile.set_index("function")
    assert (profile["energy_j"] * profile["calls"]).sum() == pytest.approx(true_j, rel=0.005)
    for name, (seconds, watts) in functions.items():
        row = profile.loc[name]
        assert row["calls"] == steps
        mistimed_j = 1e-4 * max(watts for _, watts in costs)  # the grid's phase is not exact
        assert abs(row["energy_j"] - seconds * watts) < 2.5 * row["energy_error_j"] + mistimed_j


def test_functions_shorter_than_a_counter_step_get_their_own_power():
    found = powers(measured(FUNCTIONS)[0])
    assert found["a"] == pytest.approx(120, rel=0.1)
    assert found[["b", "c"]].tolist() == pytest.approx([300, 180], rel=0.01)


@pytest.mark.parametrize("share", [0.25, 1.0])
def test_a_frozen_counter_gives_way_to_power_readings(share):
    results, true_j = measured(FUNCTIONS, counter=np.zeros_like, reading_share=share)
    assert powers(results)[["b", "c"]].tolist() == pytest.approx([300, 180], rel=0.02)
    assert results.total_energy_j == pytest.approx(true_j, rel=0.01)
    assert results.summary["conditions"]["energy_from"] == "power readings"


@pytest.mark.parametrize(
    "fault",
    [
        lambda j: np.append(j[:70], j[70:] - j[70]),
        lambda j: np.concatenate([j[:40], np.full(30, j[39]), j[70:] - j[69] + j[39]]),
    ],
    ids=["reset", "frozen for a while"],
)
def test_a_faulty_counter_loses_no_energy(fault):
    results, true_j = measured(FUNCTIONS, counter=fault)
    assert results.total_energy_j == pytest.approx(true_j, rel=0.005)


def test_without_sensors_energy_is_unknown_and_not_zero():
    results, _ = measured(FUNCTIONS, counter=np.zeros_like)
    assert results.total_energy_j is None
    assert results.profile["energy_j"].isna().all()
    assert any("energy is unknown" in note for note in results.summary["notes"])


def test_functions_that_always_mix_alike_are_reported_together():
    results, true_j = measured({"a": (0.0001, 100), "b": (0.0001, 300)}, steps=15_000, jitter=0)
    together = results.profile.set_index("function")["together_with"]
    assert together["a"] == "b"
    assert results.total_energy_j == pytest.approx(true_j, rel=0.005)


def test_nested_regions_are_exclusive_with_inclusive_figures_beside():
    trace = Trace()
    trace.thread([(1, ("outer",)), (2, ("outer", "inner")), (5, ("outer",)), (6, ())])
    profile = trace.finish(7).profile.set_index("function")
    assert profile["time_s"].to_dict() == pytest.approx({"inner": 3, "outer": 2, NO_REGION: 1})
    assert profile.loc["outer", ["calls", "inclusive_time_s"]].tolist() == pytest.approx([1, 5])


def test_concurrent_regions_form_one_joint_segment():
    trace = Trace()
    trace.thread([(0, ("a",)), (4, ())])
    trace.thread([(3, ("b",)), (9, ())])
    trace.thread([(5, ("b",)), (6, ())])
    profile = trace.finish(9).profile.set_index("function")
    assert (profile["time_s"] * profile["calls"]).to_dict() == pytest.approx(
        {"a": 3, "a + b": 1, "b": 5}
    )


@given(
    st.lists(
        st.lists(st.integers(0, 50), min_size=2, max_size=8).map(sorted), min_size=1, max_size=3
    )
)
def test_pieces_fill_the_first_partition_and_cross_no_edge(partitions):
    whole = partitions[0]
    lengths, parts = cut(*(np.array(each, float) for each in partitions))
    assert lengths.sum() == whole[-1] - whole[0]
    ends = whole[0] + np.cumsum(lengths)
    for edges, part in zip(partitions, parts, strict=True):
        bounds = np.array([-np.inf, *edges, np.inf])
        assert ((bounds[part + 1] <= ends - lengths) & (ends <= bounds[part + 2])).all()


@settings(max_examples=25)
@given(st.sampled_from(["events-0.bin", "gpu-0/samples.bin", "notes.jsonl"]), st.floats(0.6, 1))
def test_a_trace_that_is_cut_anywhere_opens(name, share):
    results, _ = measured(FUNCTIONS, steps=30)
    path = results.folder.launches()[0] / "nodes/node" / name
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    reopened = dvfs.load(results.folder.path)
    assert reopened.summary["time_s"] > 1
    assert not (reopened.profile["energy_j"] == 0).any()


def test_a_long_function_gets_its_own_steps_beside_an_unsteady_one():
    trace, steps_s = Trace(), np.arange(0, 4.3, 0.1)
    trace.thread([(0.001, ("uneven",)), (3.0, ()), (3.0, ("steady",)), (4.0, ())])
    middle_s = steps_s[1:] - 0.05
    power_w = np.where((abs(middle_s - 1.5) < 0.5) | (abs(middle_s - 3.5) < 0.5), 300, 50)
    joules = np.append(0, np.cumsum(0.1 * power_w))
    trace.sensor(Channel.ENERGY_J, steps_s, joules, np.random.default_rng(0))
    row = trace.finish(4.1).profile.set_index("function").loc["steady"]
    assert row["energy_j"] == pytest.approx(300, rel=0.01) and row["energy_error_j"] < 30


def test_energy_is_not_lost_where_the_counter_was_not_read():
    trace = Trace()
    trace.thread([(1.0, ("unseen",)), (2.0, ())])
    steps_s = np.arange(0, 3.3, 0.1)
    joules = 50 * steps_s + 250 * (steps_s - 1).clip(0, 1)
    seen = (steps_s < 0.75) | (steps_s > 2.25)
    trace.gpu.sample(0, ns(0), Channel.ENERGY_J, 0.0)
    for before_s, at_s, value in zip(
        steps_s[seen], steps_s[seen][1:], joules[seen][1:], strict=False
    ):
        last_read_s = before_s + POLL_S if at_s - before_s > 0.2 else at_s - POLL_S
        trace.gpu.sample(ns(last_read_s), ns(at_s + POLL_S), Channel.ENERGY_J, value)
    assert trace.finish(3.0).total_energy_j == pytest.approx(400, rel=0.02)
