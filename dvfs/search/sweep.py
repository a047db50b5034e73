"""Measure every setting, in shuffled order, with the default among them."""

import random
from collections import Counter

from dvfs.attribution.exploration import MIN_LAUNCHES
from dvfs.search.space import spread_out
from dvfs.search.strategy import Progress
from dvfs.settings import DEFAULT, Schedule, Setting, Trial

DEFAULT_EVERY = 7


class Sweep:
    launches_once = False

    def __init__(self) -> None:
        self.first_trial = 0  # of the present sweep; new work in the application starts another

    def _order(self, progress: Progress) -> list[Setting]:
        run, order = progress.run, []
        rng = random.Random(run.seed)
        for _ in range(run.repeats):
            if progress.takes_launches:  # --max-launches will cut this short
                order += spread_out(run.settings)
                continue
            for index, setting in enumerate(rng.sample(run.settings, len(run.settings))):
                order += [DEFAULT, setting] if index % DEFAULT_EVERY == 0 else [setting]
        while progress.takes_launches and len(order) < MIN_LAUNCHES:
            order += spread_out(run.settings)
        return order if progress.takes_launches else [*order, DEFAULT]

    def propose(self, progress: Progress, count: int) -> list[Trial]:
        trials = progress.trials
        known = len(trials)
        covered = Counter(each.schedule.rest for each in trials[self.first_trial :])
        for setting in self._order(progress):
            covered[setting] -= 1
            if covered[setting] < 0 and len(trials) < known + count:
                is_default = setting == DEFAULT
                trials.append(
                    progress.default_trial(trials)
                    if is_default
                    else progress.trial(setting, "sweep")
                )
        return trials[known:]

    def expected(self, progress: Progress) -> int:
        return self.first_trial + len(self._order(progress))

    def resting(self, progress: Progress) -> tuple[Schedule, list[str] | None]:
        self.first_trial = len(progress.windows)
        return Schedule(), progress.explored_functions()
