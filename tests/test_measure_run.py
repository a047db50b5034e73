"""`doctor`, `measure` and `run`, through the real pynvml."""

import subprocess
from pathlib import Path

import pandas as pd
import pytest
from standin.node import UNTOUCHED, read_summary, wait_for, write_policy, write_script

MEASURE = "measure --app APP --out out --"
RUN = "run --app APP --policy policy.json --out out --"


def profile():
    return pd.read_csv("out/profile.csv").set_index("function")


def notes():
    return " ".join(read_summary()["notes"])


def assert_true_to_the_gpu(gpu):
    for name in ("compute", "memory"):
        row, truth = profile().loc[name], gpu.truth(name)
        assert row["calls"] == truth.calls
        assert row["energy_j"] == pytest.approx(truth.energy_j / truth.calls, rel=0.25)


def test_doctor_lists_the_axes_and_writes_nothing(node):
    text = " ".join(node.dvfs("doctor").out.split())
    assert "the counter steps every" in text
    assert "core clock: 300 to 1500 MHz" in text and "power limit: 100 to 400 W" in text
    assert "memory clock: cannot be changed at run time" in text
    assert not node.gpu.writes and not Path("state").exists()


def test_doctor_says_what_is_in_the_way(node):
    first, second = node.with_gpus(2)
    first.set(counter_frozen=1, mig=1, processes=2, mem_switches=1)
    second.set(no_counter=1, no_power=1, ecc=-1)
    text = " ".join(node.dvfs("doctor").out.split())
    for said in ("does not move", "(MIG)", "Processes on it: 2", "800, 1600 MHz", "is unknown"):
        assert said in text
    assert not first.writes and not second.writes


@pytest.mark.parametrize("knobs", [{}, {"no_counter": 1}, {"counter_frozen": 1}], ids=str)
def test_measure_finds_each_energy_and_writes_nothing(node, knobs):
    node.gpu.set(**knobs)
    node.dvfs(f"{MEASURE} --steps 20")
    assert_true_to_the_gpu(node.gpu)
    assert ("comes from power readings" in notes()) == bool(knobs)
    assert not node.gpu.writes and not Path("state").exists()


def test_measure_writes_nothing_for_an_application_that_loads_a_policy(node):
    done = node.dvfs(f"{MEASURE} --steps 1 --policy {write_policy({'compute': 900})}")
    assert "load_policy is ignored" in done.said and not node.gpu.writes


def test_a_counter_that_is_reset(node):
    command = node.start(f"{MEASURE} --steps 20")
    wait_for(lambda: node.gpu.kernels > 10)
    node.gpu.set(counter_j=0)
    command.finish()
    assert_true_to_the_gpu(node.gpu)


def test_energy_without_a_sensor_is_unknown(node):
    node.gpu.set(counter_frozen=1, no_power=1, processes=1)
    said = node.dvfs(f"{MEASURE} --steps 3").said
    assert "energy is unknown" in said and "busy with another job" in said
    assert read_summary()["energy_j"] is None and profile()["energy_j"].isna().all()
    assert profile().loc["compute", "time_s"] >= 0.03


def test_an_application_with_no_regions_is_one_function(node):
    assert "@dvfs.region" in node.dvfs(f"{MEASURE} --steps 10 --no-regions").said
    assert list(profile().index) == ["(no region)"] and profile()["energy_j"].iloc[0] > 50


@pytest.mark.parametrize("command", ["measure", "run --policy policy.json"])
def test_streams_arguments_and_status_pass_through(node, command):
    write_policy({"compute": 900})
    write_script("""
        import sys
        print(sys.argv[1:], sys.stdin.read())
        print("the application's own complaint", file=sys.stderr)
        sys.exit(7)
    """)
    process = node.start(f"{command} --app script.py -- --out x -h", stdin=subprocess.PIPE)
    with process.stdin:
        process.stdin.write("its input")
    assert process.finish(7).out == "['--out', 'x', '-h'] its input\n"
    assert "own complaint" in process.said and "failed with status 7" in process.said
    assert node.gpu.settings() == UNTOUCHED


def test_run_applies_the_policy_and_reports_what_does_not_match(node):
    durations = {"compute": 0.15, "memory": 0.01}
    write_policy({"compute": 1200, "memory": 600, "gone": 900}, call_s=durations)
    node.dvfs(f"{RUN} --functions compute,memory,extra --steps 4 --work 4")
    for name, mhz in {"compute": 1200, "memory": 600, "extra": 1500}.items():
        assert node.gpu.truth(name).mean_mhz == pytest.approx(mhz, abs=290)
    assert "Not in the policy, and so at default: extra." in notes()
    assert "never called: gone." in notes()
    assert "the policy was made for: memory (" in notes()
    assert node.gpu.settings() == UNTOUCHED


def test_a_policy_that_changes_nothing_needs_no_permission(node):
    write_policy({"compute": None})
    assert node.dvfs(f"{RUN} --steps 2", env={"DVFS_READ_ONLY": "1"}).report["steps"] == 2
    assert not node.gpu.writes


def test_asynchronous_work_is_charged_to_the_region_that_launched_it(node):
    node.dvfs(f"{MEASURE} --cupy 0 --steps 20")
    assert_true_to_the_gpu(node.gpu)
    assert (profile().loc[["compute", "memory"], "time_s"] > 0.029).all()


def test_a_policy_of_one_setting_never_drains(node):
    write_policy({"compute": 900, "memory": 900, "read input": 900})
    assert node.dvfs(f"{RUN} --cupy 0 --steps 10").report["drains"] == 0
    assert node.gpu.truth("memory").mean_mhz < 1200


def test_a_policy_drains_only_where_the_setting_changes(node):
    write_policy({"compute": 1400, "extra": 1400, "memory": 600})
    done = node.dvfs(f"{RUN} --cupy 0 --functions compute,extra,memory --steps 10")
    assert 10 <= done.report["drains"] <= 24  # of 60 boundaries


def test_the_gpu_is_the_one_with_the_context(node):
    gpus = node.with_gpus(4)
    gpus[0].set(processes=1)  # somebody else's
    write_policy({"compute": 900, "memory": 900})
    node.dvfs(f"{RUN} --cupy 2 --steps 15")
    assert [bool(gpu.writes) for gpu in gpus] == [False, False, True, False]
    assert read_summary()["conditions"]["uuid"] == gpus[2].uuid
    assert gpus[2].settings() == UNTOUCHED


def test_a_context_that_the_runtime_cannot_see_shows_as_a_process(node):
    first, second = node.with_gpus(2)
    write_policy({"compute": 900})
    write_script("""
        import cupy, dvfs
        from standin.gpu import own_gpu

        dvfs.load_policy("policy.json")
        own_gpu().set(processes=1)
        while not own_gpu().core_lock_mhz:
            with dvfs.region("compute"):
                own_gpu().run("compute")
    """)
    node.python("script.py").finish()
    assert first.writes and not second.writes


def test_a_gpu_other_than_the_named_one_is_not_set(node):
    _, second = node.with_gpus(2)
    write_policy({"compute": 900, "memory": 900})
    done = node.dvfs("run --app APP --policy policy.json --device 0 -- --cupy 1 --steps 5")
    assert "not the GPU that --device names" in done.said and not second.writes


@pytest.mark.parametrize("visible", ["2", "GPU-2000", "2,1"])
def test_only_the_first_visible_gpu_is_set(node, visible):
    gpus = node.with_gpus(4)
    write_policy({"compute": 900, "memory": 900})
    command = node.start(RUN, env={"CUDA_VISIBLE_DEVICES": visible})
    wait_for(lambda: gpus[2].kernels > 2 and gpus[2].core_lock_mhz)
    command.kill()
    wait_for(lambda: "guardian" not in node.pids())
    assert [bool(gpu.writes) for gpu in gpus] == [False, False, True, False]


def test_a_policy_is_checked_against_the_gpu_with_the_context(node):
    first, second = node.with_gpus(2)
    second.set(other_model=1)
    write_policy({"compute": 900}, device="Stand-in A")
    node.dvfs(f"{RUN} --cupy 1 --steps 10")
    trace = next(Path().glob("out/trace/001/nodes/*/notes.jsonl")).read_text()
    assert trace.count("made for a Stand-in A") == 1
    assert not first.writes and not second.writes
