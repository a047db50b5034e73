"""Run the default, the best single setting and the policy in turns."""

import random
from dataclasses import replace

from dvfs.policy import Policy
from dvfs.search.strategy import UNDRAINED_STEPS, Progress
from dvfs.settings import Schedule, Trial

MIN_WINDOW_S = 1.5  # long enough for a counter step at either end not to matter
MIN_WINDOW_LEADS = 30


class Verify:
    launches_once = False

    def __init__(self, policy: Policy) -> None:
        self.arms = {"default": Schedule(), "policy": policy.schedule()}
        if policy.best_single is not None:
            self.arms["single"] = Schedule(rest=policy.best_single)
        self.min_s = max(MIN_WINDOW_S, MIN_WINDOW_LEADS * policy.switch.lead_s())

    def propose(self, progress: Progress, count: int) -> list[Trial]:
        rng, arms = random.Random(progress.run.seed), list(self.arms)
        order = [arm for _ in range(progress.run.repeats) for arm in rng.sample(arms, len(arms))]
        if progress.takes_launches:  # the first launch began at the default
            order.remove("default")
            order.insert(0, "default")
        left = order[sum(each.purpose in arms for each in progress.trials) :]
        if progress.takes_launches:
            return [Trial(self.arms[arm], arm) for arm in left[:count]]
        if left and not (progress.recordings and progress.recordings[-1].launch.windows):
            # The agent has to learn how long each call takes.
            return [] if progress.pending else [Trial(self.arms["policy"], "warm-up", self.min_s)]
        trials = []
        for arm in left[:count]:
            trial = Trial(self.arms[arm], arm, self.min_s)
            if progress.is_asynchronous:  # a window's first step still waits as the last one did
                trials += [
                    Trial(trial.schedule, "warm-up"),
                    replace(trial, min_steps=UNDRAINED_STEPS),
                ]
            else:
                trials.append(trial)
        return trials

    def expected(self, progress: Progress) -> int:
        warm_ups = sum(each.purpose == "warm-up" for each in progress.trials)
        return progress.run.repeats * len(self.arms) + warm_ups

    def resting(self, progress: Progress) -> tuple[Schedule, None]:
        return Schedule(), None
