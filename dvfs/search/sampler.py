"""The model-guided search, as an Optuna sampler; and Optuna's own."""

import importlib.util
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from dvfs.attribution.profile import Z95
from dvfs.errors import DvfsError
from dvfs.planner.grouping import sum_groups
from dvfs.planner.plan import Plan
from dvfs.results.choice import Choice
from dvfs.search.study import Parameters, optuna_quietly
from dvfs.trace.reader import Array

OPTUNA_SAMPLERS = {
    "tpe": "TPE",
    "nsga2": "NSGAII",
    "nsga3": "NSGAIII",
    "gp": "GP",
    "qmc": "QMC",
    "random": "Random",
}


def _priced(plan: Plan) -> Array:
    """Draws × groups × settings of energy + price × time. At the right price, each group can
    choose by itself."""
    assert plan.costs.draws is not None
    time_s, energy_j = sum_groups(plan.costs.draws, plan.group)
    return np.asarray(energy_j + plan.price_w * time_s)


def regret(plan: Plan) -> float:
    """What knowing every curve exactly would be expected to gain, as a share of the energy."""
    priced = _priced(plan)
    unsure_j = (priced.mean(axis=0).min(axis=1) - priced.min(axis=2).mean(axis=0)).sum()
    slowdown, error = plan.best.changes["time"]
    limit = plan.goal.max_slowdown
    if limit is not None and error and slowdown + 2 * error > limit:
        unsure_j += plan.price_w * plan.best.time_s * error / Z95  # the margin kept for safety
    return float(unsure_j / plan.default.energy_j)


class CurveSampler(BaseSampler):
    """Thompson sampling: take one set of curves that the measurements allow, and try the schedule
    that would be best if they were true. So settings are tried as often as they might win."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.belief: tuple[Choice, Parameters] | None = None

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return self.belief[1].distributions if self.belief else {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if self.belief is None:
            return {}
        choice, parameters = self.belief
        priced = _priced(choice.plan)
        best = priced[self.rng.integers(len(priced))].argmin(axis=1)
        return parameters.encode(choice.schedule(tuple(best[choice.plan.group])))

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        anywhere = optuna.samplers.RandomSampler(int(self.rng.integers(1 << 31)))
        return anywhere.sample_independent(study, trial, param_name, param_distribution)


def make_sampler(name: str, seed: int) -> BaseSampler:
    if name == "model":
        return CurveSampler(seed)
    if name not in OPTUNA_SAMPLERS:
        raise DvfsError(
            f"There is no sampler {name!r}. Choose from model, {', '.join(OPTUNA_SAMPLERS)}."
        )
    # Optuna itself would notice only at its eleventh trial.
    if name == "gp" and not importlib.util.find_spec("torch"):
        raise DvfsError(
            "Optuna's GP sampler needs PyTorch. Install torch, or choose another sampler."
        )
    with optuna_quietly():
        sampler: BaseSampler = getattr(optuna.samplers, f"{OPTUNA_SAMPLERS[name]}Sampler")(
            seed=seed
        )
    return sampler
