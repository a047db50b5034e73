"""Options as people type them, and the settings that they stand for."""

import math
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin.inside import find  # noqa: F401

from dvfs import DvfsError
from dvfs.cli import values
from dvfs.devices.base import GpuInfo
from dvfs.devices.select import visible_gpus
from dvfs.goal import Goal
from dvfs.search.space import Span, make_settings
from dvfs.settings import AXES

GPU = GpuInfo(
    "card",
    "GPU-0",
    core_mhz=tuple(range(210, 1411, 15)),
    mem_mhz=(810, 1215),
    mem_switches=True,
    power_range_w=(87.4, 262.6),
)
PIECES = [*"0123456789", *":,;-–.% =\n", "1005", "1410", "200", "GHz", "mhz", "W", "m", "s", "e9"]
typed = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=12)
clocks = st.sampled_from(GPU.core_mhz)


def chosen(text, axis="core_mhz"):
    settings = make_settings({axis: values.parse_axis(text, axis)}, GPU)
    return [getattr(setting, axis) for setting in settings]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("1005:1410", Span(1005, 1410)),
        ("1005 - 1410 MHz", Span(1005, 1410)),
        ("1005..1410", Span(1005, 1410)),
        ("1005:1410:45", Span(1005, 1410, 45)),
        ("1.005-1.41GHz", Span(1005, 1410)),
        ("1005, 1200,", [1005, 1200]),
        ("1005 1200 MHz", [1005, 1200]),
    ],
)
def test_ways_to_write_clocks(text, wanted):
    assert values.parse_axis(text, "core_mhz") == wanted


@pytest.mark.parametrize("text", ["1410", " 1410 MHz", "1.41GHz", "1,41 ghz"])
def test_ways_to_write_one_clock(text):
    assert values.parse_clock(text) == 1410


@pytest.mark.parametrize("text", ["90 minutes", "1.5 hours", "1:30:00"])
def test_ways_to_write_a_budget(text):
    assert values.parse_budget(text) == 5400


@pytest.mark.parametrize(
    ("parse", "text", "asked"),
    [
        (values.parse_clock, "1.41", "Did you mean 1.41GHz"),
        (values.parse_budget, "1:30", "1h30m or 1m30s"),
        (chosen, "1,2GHz", "1.2GHz, or 1GHz,2GHz"),
    ],
)
def test_what_is_ambiguous_is_asked_about(parse, text, asked):
    with pytest.raises(DvfsError, match=asked):
        parse(text)


def test_ways_to_name_gpus(node, find):  # noqa: F811
    first, second, third = (gpu.uuid for gpu in node.with_gpus(3))
    find()
    assert [each.info.uuid for each in visible_gpus(f"0, {third.lower()}")] == [first, third]
    assert [each.info.uuid for each in visible_gpus("all")] == [first, second, third]
    with pytest.raises(DvfsError, match="Which is meant"):
        visible_gpus("cuda:1")


@given(clocks, clocks)
def test_a_range_holds_every_supported_clock_between_its_ends(one, other):
    low, high = sorted((one, other))
    between = list(range(low, high + 1, 15))
    assert chosen(f"{low}:{high}") == chosen(f"{low / 1e3}:{high / 1e3}GHz") == between


@given(st.lists(st.integers(210, 1410), min_size=1, max_size=6))
def test_a_list_is_snapped_to_the_nearest_clocks(asked):
    assert chosen(",".join(map(str, asked))) == sorted({round(mhz / 15) * 15 for mhz in asked})


def test_power_limits_stay_inside_the_range():
    assert chosen("87.4,262.6", "power_limit_w") == [88, 262]


@given(typed, st.sampled_from(AXES))
def test_any_axis_is_supported_or_refused(text, axis):
    with suppress(DvfsError):
        found, choices = chosen(text, axis), GPU.choices(axis)
        assert found and all(choices[0] <= value <= choices[-1] for value in found)


@given(typed)
def test_any_other_option_is_sensible_or_refused(text):
    with suppress(DvfsError):
        assert 0 <= values.parse_slowdown(text) < math.inf
    with suppress(DvfsError):
        assert 0 < values.parse_budget(text) < math.inf
    with suppress(DvfsError):
        assert all(name and all(each) for name, each in values.parse_params([text]).items())
    with suppress(DvfsError):
        assert 0 <= values.parse_goal(Goal(), None, None, text, None).host_power_w < math.inf


@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 59))
def test_a_budget_adds_its_parts(hours, minutes, seconds):
    assert values.parse_budget(f"{hours}h{minutes}m {seconds}s") == (
        3600 * hours + 60 * minutes + seconds
    )


@pytest.mark.parametrize("text", ["2.5%", "2,5 %", "0.025"])
def test_a_slowdown_alone_means_least_energy(text):
    assert values.parse_goal(Goal(), None, text, None, None) == Goal("energy", 0.025)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ((None, "2", None, None), "could mean 2% or 200%"),
        ((None, "-2%", None, None), "Cannot read --max-slowdown"),
        ((None, "", None, None), "Cannot read --max-slowdown"),  # as from an unset shell variable
        (("speed", None, None, None), "no objective"),
        ((None, None, "lots", None), "Cannot read --host-power"),
        ((None, None, None, "rack"), "no scope"),
    ],
)
def test_a_goal_that_is_unclear_is_refused(options, said):
    with pytest.raises(DvfsError, match=said):
        values.parse_goal(Goal(), *options)
