"""Are the error bars honest? Tune random SIMULATED applications, and compare with the truth."""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from applications import CLOCKS, Case, random_case

from dvfs.simulator import Goal, Policy, Results, Setting

LIMIT = 0.02


def profile_covers(case: Case, results: Results) -> pd.DataFrame:
    """Whether each row's intervals hold the card's true figures."""
    calls = {call.name: call for call in case.step}
    rows = results.profile[results.profile["function"].isin(calls)]
    true = [
        case.card.respond(calls[name].work, True, Setting(int(mhz) or None))
        for name, mhz in zip(rows["function"], rows["core_mhz"].fillna(0), strict=True)
    ]
    time_s, energy_j = [each.time_s for each in true], [e.time_s * e.power_w for e in true]
    covers = {
        "time of a function": (rows["time_s"] - time_s).abs() <= rows["time_error_s"],
        "energy of a function": (rows["energy_j"] - energy_j).abs() <= rows["energy_error_j"],
    }
    return pd.DataFrame(covers)[rows["energy_j"].notna()]


def one_run(seed: int, folder: Path) -> dict[str, float]:
    case = random_case(seed)
    goal = Goal("energy", LIMIT) if seed % 2 else Goal()
    results = case.rehearsal().explore(folder / "tune", CLOCKS, goal)
    base_s, base_j = case.replay(folder / "default", Policy({}))
    time_s, energy_j = case.replay(folder / "policy", results.policy)
    time, energy = time_s / base_s, energy_j / base_j
    truth = {"slowdown": time - 1, "energy_saving": 1 - energy, "edp_saving": 1 - time * energy}
    said = results.policy.predicted
    row = {
        f"predicted {key}": float(abs(said[key] - value) <= said[f"{key}_error"])
        for key, value in truth.items()
    }
    if goal.max_slowdown:
        row["2% limit kept"] = float(truth["slowdown"] <= LIMIT)
    if not case.growth:  # else a function has no one true cost
        row |= {str(key): share for key, share in profile_covers(case, results).mean().items()}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for seed in range(options.first_seed, options.first_seed + options.runs):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(one_run(seed, Path(folder)))
    print("SIMULATED. Share of 95% intervals that hold the truth:")
    for name, column in pd.DataFrame(rows).items():
        print(f"  {name:<26}{column.mean():7.1%} of {column.count()} runs")


if __name__ == "__main__":
    main()
