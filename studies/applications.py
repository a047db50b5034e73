"""Random applications and cards for the simulator, and what policies really do on them."""

import random
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dvfs.simulator import Call, Card, Policy, Rehearsal, Results, Setting

CLOCKS = [Setting(mhz) for mhz in range(900, 1411, 15)]
FLOPS_PER_S, BYTES_PER_S = 9.7e12, 2.0e12  # of the simulated A100
TRUTH_STEPS = 40


@dataclass(frozen=True)
class Case:
    step: list[Call]
    card: Card
    steps: int
    growth: float = 0.0  # of the work, in each step

    def rehearsal(self) -> Rehearsal:
        calls = [
            replace(call, flops=call.flops * size, bytes=call.bytes * size)
            for size in 1 + self.growth * np.arange(self.steps)
            for call in self.step
        ]
        return Rehearsal(calls, self.card)

    def replay(self, folder: Path, policy: Policy) -> tuple[float, float]:
        """Seconds and joules once the agent has learned the order of calls. Every policy meets the
        same noise, so the ratio of two replays is free of it."""
        results = Rehearsal(self.step * TRUTH_STEPS, self.card).run(folder, policy, launch=1000)
        return _steady_part(results)


def _steady_part(results: Results) -> tuple[float, float]:
    recording = results.recordings[0]
    starts_s = recording.timeline.edges_s[:-1][recording.timeline.function == 1]
    assert recording.meter is not None
    energy_j = recording.meter.between(starts_s[4:5], starts_s[-1:])[0]
    return float(starts_s[-1] - starts_s[4]), float(energy_j)


def random_case(seed: int, steps: int = 60) -> Case:
    """3 to 12 functions of about 100 ms, anywhere between memory-bound and compute-bound."""
    rng = random.Random(seed)
    step = []
    for number in range(rng.randint(3, 12)):
        seconds, ratio = rng.lognormvariate(-2.3, 0.6), 10 ** rng.uniform(-1.2, 0.8)
        compute_s, memory_s = seconds * min(ratio, 1), seconds * min(1 / ratio, 1)
        step.append(Call(f"f{number}", compute_s * FLOPS_PER_S, memory_s * BYTES_PER_S))
    card = Card(
        seed=seed,
        tick_ms=rng.choice([20, 50, 100]),
        lag_ms=rng.choice([5, 10, 20, 50]),
        noise=rng.choice([0.005, 0.01, 0.02]),
    )
    return Case(step, card, steps, growth=rng.choice([0, 0, 0.003]))
