"""Spend each measurement where it could change the decision, and stop when none could."""

from dataclasses import replace
from pathlib import Path

import optuna

from dvfs.attribution.curves import candidates
from dvfs.devices.base import GpuInfo
from dvfs.results import load
from dvfs.search.sampler import CurveSampler, make_sampler, regret
from dvfs.search.space import spread_out
from dvfs.search.strategy import Progress
from dvfs.search.study import finished_trials, parameters_of, rebuild_study
from dvfs.settings import AXES, DEFAULT, NO_REGION, Schedule, Trial, axes_varied
from dvfs.trace.folder import Run

OPENING, OPENING_PER_AXIS = 2, 4  # trials with one setting throughout, before there is a model
DEFAULT_EVERY, DEFAULT_EVERY_UNDER_LIMIT = 5, 3  # a limit rests on knowing the default's time
MIN_TRIALS, MAX_TRIALS = 30, 120  # with fewer, the model is often sure of a curve that has a kink
# Stop once all that is still to be learned is worth less than this share of the energy, or of
# what the policy gains over the best single setting.
ENOUGH, ENOUGH_OF_GAIN = 0.001, 0.025


class Tune:
    launches_once = True

    def __init__(self, folder: Path, run: Run, gpu: GpuInfo) -> None:
        self.folder, self.sampler = folder, make_sampler(run.sampler, run.seed)
        settings = candidates(run.settings, [gpu.top(axis) for axis in AXES])
        axes = axes_varied(settings)
        self.opening = spread_out(settings)[: OPENING + OPENING_PER_AXIS * axes]
        has_limit = run.goal.max_slowdown is not None
        self.default_every = DEFAULT_EVERY_UNDER_LIMIT if has_limit else DEFAULT_EVERY
        self.study: optuna.Study | None = None
        self.asked: dict[int, optuna.Trial] = {}  # by the number that the window will carry
        self.told: set[tuple[int, int]] = set()
        self.first_trial = 0  # of the present search; new work in the application starts another
        self.is_sure = False

    def propose(self, progress: Progress, count: int) -> list[Trial]:
        trials = progress.trials
        known = len(trials)
        if self.is_sure and progress.pending:
            return []
        done = len(progress.windows) - self.first_trial
        has_model = done >= min(len(self.opening) - 2, 4) and progress.variant.has_plan
        if has_model and done >= (len(self.opening) if progress.takes_launches else MIN_TRIALS):
            plan = progress.variant.choice.plan
            best, single = (each.changes[plan.goal.objective] for each in (plan.best, plan.single))
            self.is_sure = regret(plan) < max(ENOUGH, ENOUGH_OF_GAIN * (single.value - best.value))
            if self.is_sure:
                return []
        if has_model:
            self._update_study(progress)
        while len(trials) < min(known + count, self.first_trial + MAX_TRIALS):
            index = len(trials) - self.first_trial
            if index >= len(self.opening) and (index - len(self.opening)) % self.default_every == 0:
                trials.append(progress.default_trial(trials))
            elif index >= len(self.opening) and has_model:
                trials.append(self._ask(progress, len(trials)))
            elif index >= len(self.opening) and trials[len(progress.windows) :]:
                break  # the model needs what is being measured now
            elif (setting := self.opening[index % len(self.opening)]) == DEFAULT:
                trials.append(progress.default_trial(trials))
            else:
                trials.append(progress.trial(setting, "opening"))
        return trials[known:]

    def _update_study(self, progress: Progress) -> None:
        finished = {
            (trial.user_attrs["launch"], trial.user_attrs["number"]): trial
            for trial in finished_trials(progress.variant)
        }
        if self.study is None:
            has_variants = progress.run.params or progress.run.ecc
            others = [
                each
                for each in (load(self.folder).variants if has_variants else ())
                if (each.params, each.ecc) != (progress.params, progress.ecc)
            ]
            self.study = rebuild_study(self.folder, others, progress.run, self.sampler)
        for key in sorted(finished.keys() - self.told):
            self.told.add(key)
            trial, asked = finished[key], self.asked.pop(key[1], None)
            if asked is None:
                self.study.add_trial(trial)
                continue
            for name, value in trial.constraints.items():
                asked.set_constraint(name, value)
            self.study.tell(asked, trial.values)

    def _ask(self, progress: Progress, number: int) -> Trial:
        assert self.study is not None
        choice, parameters = progress.variant.choice, parameters_of(progress.variant)
        if isinstance(self.sampler, CurveSampler):
            self.sampler.belief = choice, parameters
        asked = self.asked[number] = self.study.ask(parameters.distributions)
        best = choice.schedule(choice.plan.best.schedule)
        functions = best.functions | parameters.decode(asked.params)
        schedule = replace(best, functions=functions, rest=functions.get(NO_REGION, DEFAULT))
        return progress.trial(schedule, progress.run.sampler)

    def expected(self, progress: Progress) -> None:
        return None

    def resting(self, progress: Progress) -> tuple[Schedule, list[str] | None]:
        self.study, self.told, self.asked = (
            None,
            set(),
            {},
        )  # saving the results rebuilds the journal
        self.first_trial, self.is_sure = len(progress.windows), False
        if not progress.variant.has_plan:
            return Schedule(), None
        choice = progress.variant.choice
        return choice.schedule(choice.plan.best.schedule), progress.explored_functions()
