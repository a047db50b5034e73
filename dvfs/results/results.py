"""Everything that follows from a result folder, computed when first asked for."""

import json
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dvfs.attribution.exploration import TooLittleError
from dvfs.attribution.windows import measure_windows
from dvfs.cluster.launches import read_launches, with_host
from dvfs.cluster.merge import Merged
from dvfs.errors import DvfsError
from dvfs.planner.plan import Outcome
from dvfs.policy import Policy
from dvfs.results.choice import Choice, figures
from dvfs.results.job import job_tables
from dvfs.results.utilisation import utilisation
from dvfs.results.variants import Variant, best_variant, split_variants, with_common_limit
from dvfs.settings import NO_REGION
from dvfs.tables.files import read_table, write_table
from dvfs.trace.folder import ResultFolder, write_whole

if TYPE_CHECKING:
    import optuna

TABLE_FILE = "profile.csv"
CLOCK_TOLERANCE = 0.01  # a driver takes the nearest clock that it supports


def load(path: str | os.PathLike[str]) -> "Results":
    """Open a result folder. It works on one that is still growing, or was left by a crash."""
    return Results(ResultFolder.open(Path(path)))


class Results:
    def __init__(self, folder: ResultFolder, only_node: str | None = None) -> None:
        self.folder, self.run = folder, folder.run
        self.launches = [] if self.run.table else read_launches(folder, only_node)
        self.recordings = [launch.recording for launch in self.launches]
        self.explores = bool(self.run.settings)
        if self.explores:
            self.run = replace(self.run, goal=with_host(self.run.goal, self.launches))

    def __repr__(self) -> str:
        return f"<dvfs results of {self.run.command} in {self.folder.shown}>"

    @property
    def simulated(self) -> bool:
        if self.run.table:
            return "source" in self.profile
        return any(recording.launch.gpu.simulated for recording in self.recordings)

    @cached_property
    def variants(self) -> list[Variant]:
        """One for each combination of `--param` values and ECC mode."""
        return with_common_limit(split_variants(self.recordings, self.run)) if self.explores else []

    @cached_property
    def variant(self) -> Variant:
        """The one that the policy is for."""
        if not self.variants:
            raise TooLittleError("The application never started, so nothing was measured.")
        return best_variant(self.variants)

    @cached_property
    def choice(self) -> Choice:
        if self.run.table:
            return Choice.from_table(self.profile, self.run)
        if not self.explores:
            raise DvfsError(
                f"{self.folder.shown} holds the results of `dvfs {self.run.command}`, which does "
                "not explore settings. A plan needs those of `dvfs sweep` or `dvfs tune`."
            )
        return self.variant.choice

    @cached_property
    def no_plan(self) -> str | None:
        """Why there is no front and no policy; None if there is."""
        try:
            _ = self.choice
        except DvfsError as error:
            return str(error)
        return None

    @cached_property
    def job(self) -> Merged:
        """The longest launch, taken as one measurement on all of its GPUs and nodes."""
        if not self.launches:
            raise DvfsError(f"{self.folder.shown} holds no launch of an application.")
        return max(self.launches, key=lambda launch: launch.recording.duration_s).merged

    @property
    def total_time_s(self) -> float:
        return self.job.time_s

    @property
    def total_energy_j(self) -> float | None:
        return self.job.energy_j

    @cached_property
    def achieved_mhz(self) -> int | None:
        """The core clock that a GPU's work saw for longest, on the GPU furthest from `--at`."""
        table = self.job.gpu_functions.dropna(subset="achieved_core_mhz")
        marked = table[table["function"] != NO_REGION]
        table = marked if len(marked) else table
        table = table.assign(spent_s=table["time_s"] * table["calls"])
        spent_s = table.groupby(["owner", "achieved_core_mhz"], as_index=False)[["spent_s"]].sum()
        clocks = spent_s.sort_values("spent_s").groupby("owner")["achieved_core_mhz"].last()
        asked_mhz = self.run.at_mhz or 0
        above = [mhz for mhz in clocks if mhz > asked_mhz * (1 + CLOCK_TOLERANCE)]
        return int(max(above, default=clocks.min())) if len(clocks) else None

    @cached_property
    def wrong_clock(self) -> str | None:
        """Why `--at` does not hold. A clock that power or heat holds below it is normal."""
        asked_mhz = self.run.at_mhz
        if asked_mhz is None or (achieved_mhz := self.achieved_mhz) is None:
            return None
        is_held_down = achieved_mhz < asked_mhz and self.job.profile["throttled"].any()
        if abs(achieved_mhz / asked_mhz - 1) <= CLOCK_TOLERANCE or is_held_down:
            return None
        return (
            f"--at says {asked_mhz} MHz, and the GPU ran at {achieved_mhz} MHz, so the rows are "
            f"not labelled with it. Set the clock first, as with srun --gpu-freq={asked_mhz}."
        )

    @cached_property
    def profile(self) -> pd.DataFrame:
        """One row for each function and requested setting, with means per call."""
        if self.run.table:
            return read_table(self.folder.path / TABLE_FILE)
        if self.explores and any(recording.launch.windows for recording in self.recordings):
            try:
                return self.variant.exploration.profile
            except TooLittleError:
                pass
        if self.explores or self.run.command == "verify":
            unswitched = all(len(each.in_force.settings) == 1 for each in self.recordings)
            return self.job.profile if unswitched else self.job.profile.iloc[:0]
        if self.run.at_mhz and not self.wrong_clock:
            return self.job.profile.assign(core_mhz=self.run.at_mhz)
        return self.job.profile

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The fitted time and energy of one call, for each function at every setting."""
        curves, exploration = self.choice.plan.costs.curves, self.choice.exploration
        per_call = exploration.stretches / exploration.calls if exploration else 1.0
        table = pd.DataFrame(curves.settings * len(curves.functions), dtype=float)
        table.insert(0, "function", np.repeat(curves.functions, len(curves.settings)))
        table["time_s"] = (curves.time_s.T * per_call).T.ravel()
        table["energy_j"] = (curves.energy_j.T * per_call).T.ravel()
        table["is_baseline"] = table.index % len(curves.settings) == curves.baseline
        return table.dropna(subset="time_s").reset_index(drop=True)

    @cached_property
    def front(self) -> pd.DataFrame:
        """The Pareto front of whole schedules, the fastest first."""
        return pd.DataFrame(
            {
                "time_s": each.time_s,
                "energy_j": each.energy_j,
                "edp_js": each.time_s * each.energy_j,
            }
            | figures(each)
            for each in self.choice.plan.front
        )

    @cached_property
    def policy(self) -> Policy:
        return self.policy_of(self.choice.plan.best)

    def policy_of(self, outcome: Outcome) -> Policy:
        policy = self.choice.policy(outcome)
        if self.run.made_on:
            policy = replace(policy, device=self.run.made_on[0], ranks=self.run.made_on[1])
        return replace(policy, simulated=self.simulated, marking=self.run.marking)

    def policy_at(self, row: int) -> Policy:
        """For a row of `front`. Its `to_text()` is a policy.json."""
        return self.policy_of(self.choice.plan.front[row])

    def apply_command(self, policy: Path) -> list[str]:
        app, *arguments = self.run.app or ["APP"]
        device = ["--device", self.run.device] if self.run.device else []
        words = ["dvfs", "run", "--app", app, "--policy", str(policy), *device]
        return [*words, "--", *arguments] if arguments else words

    @cached_property
    def utilisation(self) -> pd.DataFrame:
        """Shares of time in each band of FLOP rate and bandwidth, for the whole and by function."""
        return utilisation(self)

    @cached_property
    def windows(self) -> pd.DataFrame:
        """Each trial as it was measured, with the time and energy of one step."""
        if self.explores and self.variants:
            return self.variant.exploration.windows
        return measure_windows(self.recordings)

    @cached_property
    def study(self) -> "optuna.Study":
        """A copy in memory, made from the trace."""
        from dvfs.search.study import study_in_memory

        if not self.explores:
            raise DvfsError("Only `dvfs sweep` and `dvfs tune` make an Optuna study.")
        return study_in_memory(self.variants, self.run)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds."""
        from dvfs.results.summary import summarise

        return summarise(self)

    def save(self) -> None:
        path = self.folder.path
        if not self.run.table:
            write_table(self.profile, path / TABLE_FILE, self.simulated)
        for name, table in job_tables(self.job).items() if self.launches else ():
            write_table(table, path / name, self.simulated)
        if self.no_plan is None:
            write_whole(path / "policy.json", self.policy.to_text())
        text = json.dumps(self.summary, indent=2, ensure_ascii=False, allow_nan=False)
        write_whole(path / "summary.json", text + "\n")
