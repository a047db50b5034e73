import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvfs.attribution.curves import Curves
from dvfs.attribution.order import Order, Transition
from dvfs.goal import Goal
from dvfs.planner import plan as planning
from dvfs.planner.costs import Costs
from dvfs.planner.grouping import group_functions
from dvfs.planner.plan import make_plan
from dvfs.settings import Setting

GOALS = [
    Goal(),
    Goal("ed2p"),
    Goal("energy"),
    Goal("energy", 0.02),
    Goal("edp", 0.3),
    Goal("edp", None, 50),
]


def costs_of(time_s, energy_j, calls=None, order=None, host_power_w=0.0, draws=()):
    time_s, energy_j = np.array(time_s, float), np.array(energy_j, float)
    functions, settings = time_s.shape
    clocks = [Setting(1000 + 15 * index) for index in range(settings)]
    curves = Curves(
        [f"f{n}" for n in range(functions)], clocks, settings - 1, time_s, energy_j, *draws
    )
    calls = np.ones(functions) if calls is None else np.array(calls, float)
    return Costs(curves, calls, order or Order(), host_power_w)


def ring(functions, **slips):
    return [Transition(n, (n + 1) % functions, 1, **slips) for n in range(functions)]


def smooth_curves(rng, functions, settings):
    clock = np.linspace(0.55, 1, settings)
    bound = rng.random((functions, 1))
    time_s = rng.lognormal(-3, 0.7, (functions, 1)) * (bound / clock + 1 - bound)
    return time_s, time_s * (rng.uniform(60, 150, (functions, 1)) + 200 * clock**4)


@st.composite
def tables(draw):
    """Whole numbers, so that there are ties; with holes everywhere but at the baseline."""
    functions, settings = draw(st.integers(1, 4)), draw(st.integers(2, 5))
    cells = st.lists(
        st.integers(1, 30), min_size=functions * settings, max_size=functions * settings
    )
    time_s, energy_j, holes = (
        np.reshape(draw(cells), (functions, settings)) * 1.0 for _ in range(3)
    )
    time_s[:, :-1][holes[:, :-1] > 25] = np.nan
    return (
        time_s,
        energy_j,
        draw(st.lists(st.integers(1, 5), min_size=functions, max_size=functions)),
    )


def every_schedule(time_s, energy_j, calls, host_power_w=0.0, stall_s=0.0):
    energy_j = energy_j + host_power_w * time_s
    power_w = (calls @ energy_j[:, -1]) / (calls @ time_s[:, -1])
    for schedule in itertools.product(range(time_s.shape[1]), repeat=len(calls)):
        lost_s = stall_s * sum(a != b for a, b in zip(schedule, np.roll(schedule, 1), strict=True))
        time, energy = (calls @ each[range(len(calls)), schedule] for each in (time_s, energy_j))
        if np.isfinite(time):
            yield time + lost_s, energy + lost_s * power_w


@given(tables())
def test_front_equals_brute_force(table):
    points = set(every_schedule(*table))
    unbeaten = {
        p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points)
    }
    front = make_plan(costs_of(*table), Goal()).front
    assert [(each.time_s, each.energy_j) for each in front] == sorted(unbeaten)


@given(tables(), st.sampled_from(GOALS), st.sampled_from([0.0, 0.5, 4.0]))
def test_choice_equals_brute_force(table, goal, stall_s):
    order = Order(ring(len(table[2])), stall_s=stall_s)
    plan = make_plan(costs_of(*table, order, goal.host_power_w), goal)
    deadline_s = plan.default.time_s * (1 + (goal.max_slowdown or np.inf))
    points = every_schedule(*table, goal.host_power_w, stall_s)
    least = min(goal.score(*point) for point in points if point[0] <= deadline_s)
    assert goal.score(plan.best.time_s, plan.best.energy_j) == pytest.approx(least)
    assert plan.best.time_s <= deadline_s


@pytest.mark.parametrize("goal", [Goal(), Goal("energy", 0.02)], ids=str)
@pytest.mark.parametrize("seed", range(6))
def test_search_with_switch_costs_comes_near_the_exhaustive_answer(seed, goal, monkeypatch):
    order = Order(ring(5, early_s=0.001, late_s=0.002), stall_s=0.0005)
    costs = costs_of(*smooth_curves(np.random.default_rng(seed), 5, 7), order=order)
    exact = make_plan(costs, goal).best.changes[goal.objective].value
    monkeypatch.setattr(planning, "MAX_EXHAUSTIVE", 0)
    assert make_plan(costs, goal).best.changes[goal.objective].value == pytest.approx(
        exact, abs=1e-3
    )


def test_edp_belongs_to_the_whole_run():
    # By itself the short function would take the slow setting: 2 × 4 < 1 × 10.
    plan = make_plan(costs_of([[2, 1], [1, 1]], [[4, 10], [1000, 1000]]), Goal())
    assert plan.best.schedule[0] == 1


def test_host_power_turns_a_saving_into_a_loss():
    time_s, energy_j = [[1.2, 1.0]], [[80, 100]]
    assert make_plan(costs_of(time_s, energy_j), Goal("energy")).reason == "single"
    assert (
        make_plan(costs_of(time_s, energy_j, host_power_w=150), Goal("energy")).reason == "default"
    )


def test_a_late_switch_runs_the_start_of_a_call_at_the_old_setting():
    order = Order([Transition(0, 1, 1, late_s=0.2)])
    costs = costs_of([[1, 1], [2, 1]], [[50, 100], [160, 100]], order=order)
    # 0.2 s at the low clock do a tenth of the call.
    assert costs.of(np.array([[0, 1]]))[:, 0] == pytest.approx([1 + 0.2 + 0.9, 50 + 16 + 90])


@given(st.integers(0, 1000), st.integers(2, 12), st.floats(0.001, 0.5))
def test_every_setting_is_held_long_enough(seed, functions, hold_s):
    time_s, energy_j = smooth_curves(np.random.default_rng(seed), functions, 6)
    costs = costs_of(time_s, energy_j, order=Order(ring(functions), hold_s=hold_s))
    group = group_functions(costs, 200.0)
    for number in set(group) if group.max() else ():
        stays = np.count_nonzero((group == number) & (np.roll(group, 1) != number))
        assert time_s[group == number, -1].sum() / stays > hold_s


def test_a_short_function_joins_the_neighbour_that_it_agrees_with():
    memory_bound, compute_bound = ([1, 1], [50, 100]), ([2, 1], [150, 100])
    rows = [memory_bound, np.multiply(compute_bound, 0.01), compute_bound]
    costs = costs_of(*np.transpose(rows, (1, 0, 2)), order=Order(ring(3), hold_s=0.1))
    assert make_plan(costs, Goal()).best.schedule == (0, 1, 1)


def test_the_limit_has_to_hold_with_confidence():
    time_s, energy_j = np.array([[1.019, 1.005, 1.0]]), np.array([[70.0, 90.0, 100.0]])
    noise = np.exp(np.random.default_rng(0).normal(0, 0.002, (256, 1, 3)))
    unsure = costs_of(time_s, energy_j, draws=(time_s * noise, energy_j * noise))
    assert make_plan(costs_of(time_s, energy_j), Goal("energy", 0.02)).best.schedule == (0,)
    assert make_plan(unsure, Goal("energy", 0.02)).best.schedule == (1,)


def test_a_thinned_front_still_holds_the_optimum():
    time_s, energy_j = smooth_curves(np.random.default_rng(1), 60, 40)
    plan = make_plan(costs_of(time_s, energy_j), Goal("energy", 0.02))
    # No schedule within the deadline can beat this bound, at any price of time.
    prices_w = np.geomspace(10, 1e4, 2000)[:, None, None]
    bounds_j = (energy_j + prices_w * time_s).min(axis=2).sum(axis=1)
    bound_j = (bounds_j - prices_w.ravel() * 1.02 * plan.default.time_s).max()
    assert bound_j <= plan.best.energy_j <= 1.001 * bound_j


def test_any_switch_forfeits_the_overlap_that_one_setting_keeps():
    time_s, energy_j = [[1, 1], [2, 1]], [[50, 100], [150, 100]]
    costs = costs_of(time_s, energy_j, order=Order(ring(2), overlap_s=0.2))
    assert costs.of(np.array([[1, 1], [0, 1]]))[0] == pytest.approx([1.8, 2.0])
    assert make_plan(costs, Goal("energy", 0.05)).reason == "default"
