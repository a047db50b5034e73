"""Launches and GPU seconds to reach the same EDP saving, on random SIMULATED applications.

`dvfs tune` meets Optuna's default sampler, with one clock a function and one launch a trial.
The baseline gets every advantage: its switches are free and its energy counter is exact.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from applications import CLOCKS, Case, random_case
from numpy.typing import NDArray

from dvfs.simulator import Goal, Policy

STEPS = 40


def true_costs(case: Case) -> NDArray[np.float64]:
    """Time and energy × functions × clocks."""
    responses = [
        [case.card.respond(call.work, True, clock) for clock in CLOCKS] for call in case.step
    ]
    return np.array(
        [[(r.time_s, r.time_s * r.power_w) for r in row] for row in responses]
    ).transpose(2, 0, 1)


def optuna_launches(case: Case, target: float, max_trials: int) -> tuple[int, float, bool]:
    """Until the trial that it believes best truly saves `target`: launches, seconds, success."""
    costs, rng = true_costs(case), np.random.default_rng(case.card.seed)
    functions, base_edp = np.arange(len(case.step)), costs[:, :, -1].sum(axis=1).prod()
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=case.card.seed))
    spent_s, best_seen, saving = 0.0, np.inf, 0.0
    for launch in range(1, max_trials + 1):
        trial = study.ask()
        chosen = costs[
            :, functions, [trial.suggest_int(c.name, 0, len(CLOCKS) - 1) for c in case.step]
        ]
        work = rng.lognormal(0, case.card.noise, (STEPS, len(functions))).sum(axis=0)
        time_s, energy_j = chosen @ work
        study.tell(trial, time_s * energy_j)
        spent_s += time_s
        if time_s * energy_j < best_seen:
            best_seen, saving = time_s * energy_j, 1 - chosen.sum(axis=1).prod() / base_edp
        if saving >= target:
            return launch, spent_s, True
    return max_trials, spent_s, False


def one_case(seed: int, max_trials: int, folder: Path) -> dict[str, float]:
    drawn = random_case(seed)
    case = Case(drawn.step, drawn.card, STEPS)
    results = case.rehearsal().explore(folder / "tune", CLOCKS, Goal())
    base_s, base_j = case.replay(folder / "default", Policy({}))
    time_s, energy_j = case.replay(folder / "policy", results.policy)
    saving, spent = 1 - time_s * energy_j / (base_s * base_j), results.summary["conditions"]
    launches, seconds, reached = optuna_launches(case, saving, max_trials)
    return {
        "functions": len(case.step),
        "EDP saving %": 100 * saving,
        "dvfs launches": spent["launches"],
        "dvfs s": spent["launched_s"],
        "Optuna launches": launches,
        "Optuna s": seconds,
        "reached": reached,
        "seconds ratio": seconds / spent["launched_s"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-trials", type=int, default=300)
    options = parser.parse_args()
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.cases):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(one_case(seed, options.max_trials, Path(folder)))
    table = pd.DataFrame(rows).sort_values("functions")
    print("SIMULATED. Where the saving was not reached, Optuna's figures are lower bounds.")
    print(table.round(1).to_string(index=False))
    print("\nMedians:\n" + table.drop(columns="reached").median().round(1).to_string())


if __name__ == "__main__":
    main()
