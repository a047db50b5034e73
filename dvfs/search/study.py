"""The Optuna study: one trial for each window, with its time and energy per step."""

import math
import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial

from dvfs.devices.base import GpuInfo
from dvfs.results.variants import Variant
from dvfs.settings import AXES, DEFAULT, NO_REGION, OTHER, Schedule, Setting
from dvfs.trace.folder import Run, cannot_write

JOURNAL, NAME = "optuna.journal", "dvfs"
MAX_FUNCTIONS = 60

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Parameters:
    """A schedule as Optuna sees it: one whole number for each function and axis. An unlocked axis
    is shown at its top."""

    def __init__(self, functions: list[str], settings: list[Setting], gpu: GpuInfo) -> None:
        self.tops = {axis: round(gpu.top(axis) or 0) for axis in AXES}
        self.values = {
            axis: sorted({self.tops[axis], *map(round, filter(None, values))})
            for axis, values in zip(AXES, zip(*settings, strict=True), strict=True)
            if any(values)
        }
        named = [name for name in functions if name not in (NO_REGION, OTHER)]
        self.functions = named[:MAX_FUNCTIONS] or [NO_REGION]
        self.distributions: dict[str, BaseDistribution] = {
            f"{function} {axis}": IntDistribution(
                values[0], values[-1], step=math.gcd(*(value - values[0] for value in values)) or 1
            )
            for function in self.functions
            for axis, values in self.values.items()
        }

    def encode(self, schedule: Schedule) -> dict[str, Any]:
        return {
            f"{function} {axis}": round(
                getattr(schedule.setting_of([function]), axis) or self.tops[axis]
            )
            for function in self.functions
            for axis in self.values
        }

    def decode(self, params: dict[str, Any]) -> dict[str, Setting]:
        def snapped(function: str, axis: str) -> Any:
            nearest = min(self.values[axis], key=lambda v: abs(v - params[f"{function} {axis}"]))
            return None if nearest == self.tops[axis] else nearest

        return {
            function: Setting(**{axis: snapped(function, axis) for axis in self.values})
            for function in self.functions
        }


def parameters_of(variant: Variant) -> Parameters:
    """In the order of first calls, so that the names stay the same as the trace grows."""
    exploration = variant.exploration
    timeline, tuned = exploration.typical.timeline, exploration.evidence.functions[:MAX_FUNCTIONS]
    names = [name for name in timeline.names if name in tuned and name not in timeline.joints]
    return Parameters(names, variant.run.settings, exploration.typical.launch.gpu)


def finished_trials(variant: Variant) -> list[FrozenTrial]:
    """Windows whose energy is unknown are left out."""
    windows, run = variant.exploration.windows, variant.run
    if windows.empty or (windows := windows.dropna(subset=["time_s", "energy_j"])).empty:
        return []
    parameters = parameters_of(variant)
    own: dict[str, Any] = {f"--{name}": value for name, value in variant.params.items()}
    kinds: dict[str, BaseDistribution] = {
        f"--{name}": CategoricalDistribution(values) for name, values in run.params.items()
    }
    if run.ecc:
        own["ecc"], kinds["ecc"] = variant.ecc, CategoricalDistribution([True, False])
    default_s = windows["time_s"][[s.settings() == {DEFAULT} for s in windows["schedule"]]]
    baseline_s = default_s.mean() if len(default_s) else windows["time_s"].min()
    limit = run.goal.max_slowdown
    return [
        optuna.trial.create_trial(
            params=parameters.encode(row["schedule"]) | own,
            distributions=parameters.distributions | kinds,
            values=[row["time_s"], row["energy_j"] + run.goal.host_power_w * row["time_s"]],
            constraints=None
            if limit is None
            else {"slowdown": row["time_s"] / baseline_s - 1 - limit},
            user_attrs={key: row[key] for key in ("purpose", "launch", "number", "steps")},
        )
        for row in windows.to_dict("records")
    ]


def _filled(variants: list[Variant], run: Run, **options: Any) -> optuna.Study:
    name = NAME + " SIMULATED" * (run.device or "").startswith("sim:")
    study = optuna.create_study(study_name=name, directions=["minimize", "minimize"], **options)
    with optuna_quietly():
        study.set_metric_names(["time per step (s)", "energy per step (J)"])
    study.set_user_attr("scope", run.goal.scope())
    for variant in variants:
        study.set_user_attr("device", variant.exploration.recordings[0].launch.gpu.name)
        study.add_trials(finished_trials(variant))
    return study


def study_in_memory(variants: list[Variant], run: Run) -> optuna.Study:
    return _filled(variants, run)


def rebuild_study(
    folder: Path,
    variants: list[Variant],
    run: Run,
    sampler: optuna.samplers.BaseSampler | None = None,
) -> optuna.Study:
    """Replace the journal, which a crash can leave torn or behind, by what the trace says."""
    path = folder / JOURNAL
    try:
        for stale in (path, path.with_name(f"{JOURNAL}.lock")):
            stale.unlink(missing_ok=True)
        # The default lock is a symbolic link, which some cluster file systems lack.
        storage = JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
        return _filled(variants, run, storage=storage, sampler=sampler)
    except OSError as error:
        raise cannot_write(path, error) from None


def optuna_quietly() -> Any:
    return warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning)
