"""policy.json is edited by hand, so it is read with care."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvfs import DvfsError
from dvfs.policy import Policy, read_policy
from dvfs.settings import Setting, SwitchTiming

names = st.text(min_size=1, max_size=8)
clocks = st.none() | st.integers(100, 3000)
settings = st.builds(Setting, clocks, clocks, st.none() | st.floats(50, 1000))
seconds = st.floats(1e-6, 10)
policies = st.builds(
    Policy,
    functions=st.dictionaries(names, settings, max_size=4),
    keep_current=st.lists(names, max_size=2).map(tuple),
    device=st.none() | names,
    ecc=st.none() | st.booleans(),
    params=st.dictionaries(names, names, max_size=2),
    call_s=st.dictionaries(names, seconds, max_size=2),
    switch=st.builds(SwitchTiming, st.none() | seconds, st.none() | seconds),
    max_slowdown=st.none() | st.floats(0, 1),
    best_single=st.none() | settings,
)
keys = st.sampled_from(["core_mhz", "power_limit_w", "lag_s", "slowdown", "f"])
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=4,
)
SAMPLE = Policy({"Dichteß": Setting(1200)})


def read(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.json").write_bytes(data.encode() if isinstance(data, str) else data)
        return read_policy(Path(folder))


@given(policies)
def test_what_is_written_is_read_back(policy):
    assert read(policy.to_text()) == policy


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding):
    assert read(SAMPLE.to_text().replace("\n", "\r\n").encode(encoding)) == SAMPLE


@pytest.mark.parametrize("key", SAMPLE.to_json())
@given(value=anything)
def test_any_value_is_usable_or_refused(key, value):
    try:
        policy = read(json.dumps(SAMPLE.to_json() | {key: value}))
    except DvfsError as error:
        assert "is damaged" in str(error)
    else:
        assert read(json.dumps(policy.to_json(), allow_nan=False)) == policy


@given(policies, st.data())
def test_a_file_that_is_cut_short_is_refused(policy, data):
    whole = policy.to_text().encode().rstrip()
    with pytest.raises(DvfsError, match="is damaged"):
        read(whole[: data.draw(st.integers(0, len(whole) - 1))])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"format": 2, "functions": {}}', "reads format 1"),
        ('{"format": 1, "functions": null}', "needs"),
        ('{"format": 1, "functions": {"f": 1200}}', "should look like"),
        ('{"format": 1, "functions": {"f": {"core": 1200}}}', "not one of core_mhz"),
        ('{"format": 1, "functions": {"f": {"core_mhz": 0}}}', "null for unlocked"),
        ('{"format": 1, "functions": {"f": {}, "f": {}}}', "2 times"),
        ('{"format": 1, "functions": {}, "switch": {"lag_s": 1e300}}', "that slow"),
        ("[" * 100_000, "nest hundreds deep"),
        ('{"format": "1", "functions": {}}', "'1' in quotes"),
        ('{"format": 1,\n"functions": {},\n}', "line 3, at '}'"),
        ('{"format": 1, "functions": {}, "keep_curent": []}', "'keep_curent', which is not"),
        ('{"format": 1, "functions": {}, "marking": {"function": ["f"]}}', "not one of functions"),
        ('{"format": 1, "functions": {"f": {"core_mhz": 1.41}}}', "Write it in MHz"),
    ],
    ids=lambda text: text[-24:],
)
def test_mistakes_are_named(text, said):
    with pytest.raises(DvfsError, match=said):
        read(text)


def test_a_whole_number_may_have_a_point():
    assert read('{"format": 1.0, "functions": {}, "ranks": 2.0}').ranks == 2


def test_the_limits():
    with pytest.raises(DvfsError, match="131,073 functions"):
        read(json.dumps({"format": 1, "functions": dict.fromkeys(range(131_073), {})}))  # noqa: RUF024
    with pytest.raises(DvfsError, match="larger than 32 MB"):
        read_policy(Path("/dev/zero"))
