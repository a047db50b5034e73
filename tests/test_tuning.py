"""Exploration and policies on the simulator, judged by replaying them."""

import random
from dataclasses import replace
from pathlib import Path

import optuna
import pytest

from dvfs.search.study import JOURNAL, rebuild_study
from dvfs.settings import DEFAULT, SwitchTiming
from dvfs.simulator import Call, Card, Goal, Policy, Rehearsal, Setting

CLOCKS = [Setting(mhz) for mhz in range(900, 1411, 30)]
WITHIN_2 = Goal("energy", 0.02)


def memory(name, seconds, *inner):
    return Call(name, bytes=seconds * 2.0e12, inner=inner)


def compute(name, seconds, *inner):
    return Call(name, flops=seconds * 9.7e12, inner=inner)


STEP = [memory("stream", 0.2), compute("gemm", 0.25), memory("stencil", 0.1)]


def explore(calls, goal=WITHIN_2, card=None, settings=CLOCKS, **options):
    return Rehearsal(calls, card or Card()).explore(Path("explored"), settings, goal, **options)


def replay(calls, policy, card=None):
    """The slowdown and the energy saving. Both runs meet the same noise."""
    rehearsal, count = Rehearsal(calls, card or Card()), len(list(Path().iterdir()))
    base, run = (
        rehearsal.run(Path(f"run{count}-{n}"), p) for n, p in enumerate([Policy({}), policy])
    )
    return run.total_time_s / base.total_time_s - 1, 1 - run.total_energy_j / base.total_energy_j


def clocks(results):
    return {name: each.core_mhz or 1410 for name, each in results.policy.functions.items()}


def assert_keeps_its_word(calls, results, least_saving, card=None):
    slowdown, saving = replay(calls, results.policy, card)
    assert slowdown <= 0.021 and saving >= least_saving
    assert results.policy.predicted["energy_saving"] == pytest.approx(saving, abs=0.015)


def test_one_launch_saves_twice_what_the_best_single_clock_does():
    results = explore(STEP * 40)
    assert results.summary["conditions"]["launches"] == 1
    assert_keeps_its_word(STEP * 40, results, 2 * results.summary["best_single"]["energy_saving"])
    assert clocks(results)["stream"] <= 1110 and clocks(results)["gemm"] >= 1350


def test_switch_timing_and_counter_step_are_learned():
    card = Card(tick_ms=37, setter_ms=3, lag_ms=42)
    found = explore(STEP * 20, card=card).summary["conditions"]
    learned_s = [found[key] for key in ("sensor_step_s", "setter_s", "lag_s")]
    assert learned_s == pytest.approx([0.037, 0.003, 0.042], abs=0.0015)


def test_growing_work_is_not_taken_for_an_effect_of_the_clock():
    calls = [
        replace(call, flops=call.flops * (1 + step / 80), bytes=call.bytes * (1 + step / 80))
        for step in range(40)
        for call in STEP
    ]
    assert_keeps_its_word(STEP * 40, explore(calls), 0.09)


def test_sweep_measures_every_setting_and_launches_again_for_the_rest():
    results = explore(STEP * 20, command="sweep")
    rows = results.profile[results.profile["function"] == "gemm"]
    assert rows["core_mhz"].fillna(0).tolist() == [each.core_mhz for each in CLOCKS] + [0]
    assert results.summary["conditions"]["launches"] == 3
    true_s = [Card().respond(STEP[1].work, True, each).time_s for each in [*CLOCKS, DEFAULT]]
    assert rows["time_s"].tolist() == pytest.approx(true_s, rel=0.03)


def test_functions_too_short_to_switch_for_get_one_setting():
    results = explore([memory("a", 0.003), compute("b", 0.004)] * 1500, Goal())
    assert len(set(clocks(results).values())) == 1
    assert any("too short" in note for note in results.summary["notes"])


def test_a_slow_switch_is_asked_for_ahead_of_time():
    card, calls = Card(lag_ms=80), STEP[:2] * 40
    policy = Policy({"stream": Setting(1020), "gemm": DEFAULT}, switch=SwitchTiming(0.005, 0.08))
    assert replay(calls, policy, card)[0] < 0.008  # on entry it would be 5%


def test_an_erratic_order_is_no_worse_than_switching_on_entry(monkeypatch):

    rng, card = random.Random(0), Card(lag_ms=30)
    calls = [*STEP * 10, *(rng.choice(STEP) for _ in range(200))]
    functions = {"stream": Setting(1020), "gemm": DEFAULT, "stencil": Setting(1050)}
    policy = Policy(functions, switch=SwitchTiming(0.005, 0.03))
    slowdown, saving = replay(calls, policy, card)
    monkeypatch.setattr("dvfs.agent.forecast.Habit.is_trusted", lambda _: False)
    slowdown_on_entry, saving_on_entry = replay(calls, policy, card)
    assert (1 + slowdown) * (1 - saving) <= (1 + slowdown_on_entry) * (1 - saving_on_entry)


def test_a_long_set_up_stays_at_the_default_and_spends_no_budget():
    results = explore([compute("mesh", 30), *STEP * 40], budget_s=15)
    assert results.policy.functions["mesh"] == DEFAULT and clocks(results)["stream"] <= 1110
    assert any("Set-up" in note and "mesh" in note for note in results.summary["notes"])


@pytest.mark.parametrize(("command", "loops"), [("tune", 29), ("tune", 60), ("sweep", 60)])
def test_a_set_up_that_loops_does_not_end_the_search(command, loops):
    calls = [compute("assemble", 0.6)] * loops + STEP * 50
    results = explore(calls, Goal(), command=command)
    assert clocks(results)["stream"] <= 1110 and clocks(results)["assemble"] >= 1110


def test_branches():
    calls = [c for step in range(60) for c in STEP + [memory("output", 0.3)] * (step % 5 == 0)]
    results = explore(calls)
    assert_keeps_its_word(calls, results, 0.09)
    assert clocks(results)["output"] <= 1200


def test_nested_regions():
    calls = [
        Call("main", inner=[Call("step", inner=[STEP[0], compute("solve", 0.1, *STEP[1:])])] * 40)
    ]
    assert_keeps_its_word(calls, explore(calls), 0.08)


def test_a_function_called_from_several_places_at_several_sizes():
    step = [memory("axpy", 0.05), compute("gemm", 0.2), memory("axpy", 0.25), compute("fft", 0.1)]
    assert_keeps_its_word(step * 50, explore(step * 50), 0.09)


def test_a_short_helper_that_is_called_from_all_over_keeps_the_current_setting():
    step = [call for each in STEP for call in (each, compute("halo", 0.002))]
    results = explore(step * 40)
    assert results.policy.keep_current == ("halo",)
    assert_keeps_its_word(step * 40, results, 0.09)


def test_a_function_called_once_stays_at_the_default():
    calls = [*STEP * 12, memory("checkpoint", 1.0), *STEP * 28]
    results = explore(calls)
    assert results.policy.functions["checkpoint"] == DEFAULT
    assert_keeps_its_word(calls, results, 0.09)


def test_a_job_far_longer_than_the_budget_runs_on_under_the_policy():
    results = explore(STEP * 250, budget_s=12)
    assert results.summary["conditions"]["explored_s"] == pytest.approx(12, abs=1.5)
    assert (
        results.total_energy_j
        < 0.92 * Rehearsal(STEP * 250, Card()).run(Path("base"), Policy({})).total_energy_j
    )


@pytest.mark.parametrize("log_calls", [0, 5])
def test_an_application_in_which_nothing_repeats_gets_a_launch_for_each_trial(log_calls):
    calls = [*[memory("log", 0.001)] * log_calls, memory("load", 2), compute("solve", 3)]
    results = explore(calls, Goal())
    assert 3 <= results.summary["conditions"]["launches"] <= 12
    assert clocks(results)["load"] <= 1110 < clocks(results)["solve"] + 60


def test_memory_clocks_and_power_limits_are_axes():
    settings = [Setting(c, m, w) for c in (1050, 1410) for m in (800, 1593) for w in (200, 400)]
    results = explore(STEP * 50, Goal(), Card(low_mem_mhz=800), settings)
    chosen = results.policy.functions
    assert chosen["stream"][:2] == (1050, None) and chosen["gemm"].mem_mhz == 800


@pytest.mark.parametrize("sampler", ["model", "tpe"])
def test_the_study_has_a_trial_for_each_window_and_is_rebuilt_from_the_trace(sampler):
    results = explore(STEP * 24, sampler=sampler)
    (results.folder.path / JOURNAL).write_text('{"op_code": 0, "torn')
    study = rebuild_study(results.folder.path, results.variants, results.run)
    assert study.directions == [optuna.study.StudyDirection.MINIMIZE] * 2
    assert len(study.trials) == len(results.windows)
    assert sampler in {trial.user_attrs["purpose"] for trial in study.trials}
    assert set(study.trials[0].params) == {f"{call.name} core_mhz" for call in STEP}
    slowest = max(study.trials, key=lambda trial: trial.values[0])
    assert slowest.constraints["slowdown"] > 0 and slowest not in study.best_trials


def test_a_function_that_is_brief_in_one_place_holds_up_no_switch_there():
    step = [memory("copy", 0.2), compute("gemm", 0.2), memory("copy", 0.001), compute("fft", 0.2)]
    card = Card(lag_ms=60)
    results = explore(step * 40, card=card)
    assert_keeps_its_word(step * 40, results, 0.08, card)


def test_three_steps_are_too_few_for_windows_and_get_launches():
    results = explore(STEP * 3, Goal())
    assert results.summary["conditions"]["launches"] > 2 and clocks(results)["stream"] <= 1110


def test_set_up_inside_an_enclosing_region_runs_at_the_default():
    loop = [compute("gemm", 0.25), memory("stream", 0.3)] * 40
    calls = [compute("main", 5, *loop)]
    results = explore(calls)
    assert replay(calls, results.policy)[0] <= 0.021
    assert any("Set-up" in note for note in results.summary["notes"])
