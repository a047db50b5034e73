"""Host sensors, on sysfs trees whose true energy is known."""

import os
import subprocess
import sys
import time
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin.sysfs import Sysfs

from dvfs.devices.host import cray, find_host
from dvfs.devices.host.sysfs import parse_number

ALL = {"cpu", "memory", "node"}
# How to build it, the parts that it measures, and the files that they come from.
TREES = {
    "rapl": (lambda t: t.rapl(extras=True), {"cpu", "memory"}, "class/powercap/*/energy_uj"),
    "rapl amd": (lambda t: t.rapl(sockets=1, dram=False), {"cpu"}, "class/powercap/*/energy_uj"),
    "cray": (lambda t: t.cray(), ALL, "cray/*/*energy"),
    "cray plain": (lambda t: t.cray(timestamps=False), ALL, "cray/*/*energy"),
    "cray gh200": (lambda t: t.cray(sockets=4, memory=False), {"cpu", "node"}, "cray/*/*energy"),
    "amd_energy": (lambda t: t.amd_energy(), {"cpu"}, "class/hwmon/*/*_input"),
    "grace": (lambda t: t.grace(sockets=2), {"cpu"}, "class/hwmon/*/device/*_average"),
    "all": (lambda t: t.rapl(extras=True).cray().amd_energy(), ALL, "**/*energy*"),
}
every_tree = pytest.mark.parametrize(("build", "parts", "files"), TREES.values(), ids=TREES)


@pytest.fixture
def tree(tmp_path):
    tree = Sysfs(tmp_path / "sys", gpu_j=lambda: [250 * tree.elapsed_s] * 2)
    return tree  # with two cards


@pytest.fixture
def as_a_user(monkeypatch):
    """Root reads anything, so hold it to the files' modes."""
    real = os.open

    def checked(path, *args, **options):
        if os.access(path, os.F_OK) and not os.stat(path).st_mode & 0o444:  # noqa: PTH116
            raise PermissionError(13, "Permission denied")
        return real(path, *args, **options)

    monkeypatch.setattr(os, "open", checked)


def measured_j(tree, steps=10, step_s=0.5):
    sensors = [sensor for sensor in find_host().sensors if sensor.info.counts]
    joules = Counter()
    last = [sensor.read() for sensor in sensors]
    for _ in range(steps):
        tree.advance(step_s)
        now = [sensor.read() for sensor in sensors]
        for sensor, before, after in zip(sensors, last, now, strict=True):
            joules[sensor.info.part] += after - before if sensor.info.is_counter else after * step_s
        last = now
    return joules


@every_tree
def test_each_part_is_counted_once(tree, build, parts, files):
    build(tree)
    assert measured_j(tree) == pytest.approx({part: tree.truth_j(part) for part in parts}, abs=1)
    host = find_host()
    assert not host.unreadable
    assert len({sensor.info.name for sensor in host.sensors}) == len(host.sensors)


@every_tree
def test_no_permission_is_not_measured_and_has_a_remedy(tree, as_a_user, build, parts, files):
    build(tree).deny(files)
    host = find_host()
    assert not any(sensor.info.counts for sensor in host.sensors)
    assert host.unreadable.keys() == parts
    for reason in host.unreadable.values():
        assert "No permission" in reason and "administrator" in reason


@every_tree
@pytest.mark.parametrize("text", ["", "N/A", "-1", None])
def test_a_failed_reading_is_none_and_the_next_one_works(tree, build, parts, files, text):
    build(tree)
    sensors = [sensor for sensor in find_host().sensors if sensor.info.counts]
    for sensor in sensors:
        sensor.path.unlink() if text is None else sensor.path.write_text(text)
    assert {sensor.read() for sensor in sensors} == {None}
    tree.advance(1)
    assert all(sensor.read() > 0 for sensor in sensors)


@every_tree
def test_a_moving_tree_is_never_read_torn(tree, build, parts, files):
    build(tree)
    readings = {sensor: [] for sensor in find_host().sensors if sensor.info.counts}
    with tree:
        while tree.elapsed_s < 0.25:
            for sensor, values in readings.items():
                values.append(sensor.read())
            time.sleep(0.001)
    for sensor, values in readings.items():
        assert values == sorted(values)
        assert sensor.read() > values[0] or not sensor.info.is_counter


def test_a_machine_without_sensors_has_none():
    host = find_host()
    assert (host.sensors, host.unreadable) == ([], {})


def test_second_views_stay_for_comparison(tree):
    tree.rapl(sockets=1, extras=True).cray(sockets=1).grace()
    others = {s.info.name: s.info.part for s in find_host().sensors if not s.info.counts}
    assert others == {
        "cray accel0_energy": "gpu",
        "cray accel1_energy": "gpu",
        "cray cpu0_energy": "cpu",
        "cray power": "node",
        "rapl package-0": "cpu",
        "rapl dram-0": "memory",
        "rapl psys": "node",
        "hwmon Grace Power Socket 0": "cpu",
        "hwmon Module Power Socket 0": "gpu",
    }


def test_one_socket_of_two_is_not_the_cpu(tree, as_a_user):
    tree.rapl().deny("class/powercap/intel-rapl:1/energy_uj")
    assert measured_j(tree).keys() == {"memory"}
    assert "chmod" in find_host().unreadable["cpu"]
    tree.amd_energy()
    before_j = tree.truth_j("cpu")
    assert measured_j(tree)["cpu"] == pytest.approx(tree.truth_j("cpu") - before_j)
    assert not find_host().unreadable


def test_crays_sockets_count_where_it_has_no_total(tree):
    tree.cray(sockets=4)
    for path in tree.root.glob("cray/*/cpu_*"):
        path.unlink()
    assert measured_j(tree)["cpu"] == pytest.approx(tree.truth_j("cpu"), abs=4)


@pytest.mark.parametrize("range_j", [31, 50, 97.3])
def test_rapl_wraps_many_times(tree, range_j):
    tree.rapl(range_uj=int(range_j * 1e6))
    assert measured_j(tree, steps=40)["cpu"] == pytest.approx(2400)


@pytest.mark.parametrize("stated", [None, "0", "junk", "1000"])
def test_a_wrap_of_unknown_range_steps_down(tree, stated):
    tree.rapl(sockets=1, dram=False, range_uj=100_000_000, range_file=False)
    if stated:
        tree.write("class/powercap/intel-rapl:0/max_energy_range_uj", stated)
    (sensor,) = find_host().sensors
    values = [sensor.read()]
    for _ in range(20):
        tree.advance(0.25)
        values.append(sensor.read())
    assert {round(after - before) for before, after in pairwise(values)} == {30, -70}


def test_a_restarted_counter_is_not_taken_for_a_wrap(tree):
    tree.rapl(sockets=1, dram=False)
    (sensor,) = find_host().sensors
    before_j = sensor.read()
    tree.write("class/powercap/intel-rapl:0/energy_uj", 5)
    assert sensor.read() < before_j


@pytest.mark.parametrize(("freshness", "expected"), [("122", 1000), ("1234", None)])
def test_cray_reads_again_when_an_update_came_between(tree, monkeypatch, freshness, expected):
    tree.cray()
    sensor = next(s for s in find_host().sensors if s.info.name == "cray energy")
    answers = list(freshness)
    monkeypatch.setattr(cray, "read_text", lambda path: answers.pop(0))
    assert sensor.read() == expected
    assert not answers


@given(st.integers(0, 2**64), st.sampled_from(["", "\n", " J", " W\n", " J 1700000000123456 us\n"]))
def test_lines_give_their_first_number(number, rest):
    assert parse_number(f"{number}{rest}") == number


@given(st.text() | st.text("0123456789 .-eJ\n"))
def test_other_text_is_no_reading(text):
    number = parse_number(text)
    assert number is None or (number >= 0 and number == int(text.split()[0]))


def test_the_agent_can_import_it_without_numpy():
    code = "import sys, dvfs.devices.host; assert not {'numpy', 'pynvml'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
