"""Launch the application until a strategy has what it needs."""

import itertools
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

from dvfs.agent.job import Job
from dvfs.cluster.launches import JobLaunch, read_launches, with_host
from dvfs.link import Message
from dvfs.search.launcher import Ending, Launcher
from dvfs.search.strategy import Progress, Strategy
from dvfs.settings import Trial
from dvfs.trace.folder import ResultFolder, launch_number

BATCH = 3


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def advance(self, done: int, total: int | None) -> None: ...


@dataclass
class Campaign:
    folder: ResultFolder
    launcher: Launcher
    job: Job  # what all launches have in common
    new_strategy: Callable[[], Strategy]
    publish: Callable[[str], None]  # write the results so far, from what this node has seen
    display: Display
    max_launches: int  # for each variant
    budget_s: float | None = None  # of exploring, for each variant
    ecc: bool | None = None  # the mode that the GPU is in
    is_unfinished: bool = False
    launch: Path | None = None  # that other ranks have joined, and so the one and only

    def run(self) -> Ending:
        params, worst = self.folder.run.params, Ending()
        for values in itertools.product(*params.values()):
            ending = _Search(self, dict(zip(params, values, strict=True))).run()
            if not ending.is_clean:
                self.is_unfinished, worst = True, ending
            # The application may reject one value, and that says nothing of the next.
            if ending.signal or ending.faults:
                break
        return worst


class _Search:
    """Of one variant."""

    def __init__(self, campaign: Campaign, params: dict[str, str]) -> None:
        self.campaign, self.params, self.strategy = campaign, params, campaign.new_strategy()
        self.sent: list[Trial] = []  # in the present launch
        self.earlier = self._launches()
        self.path: Path | None = None  # of the present launch
        self.resumed_windows = self.done = len(self._progress().windows)
        self.total: int | None = None
        self.is_done = False

    def _launches(self) -> list[JobLaunch]:
        folder = self.campaign.folder
        return [
            each
            for each in read_launches(folder, without=self.campaign.launch)
            if each.recording.launch.record.params == self.params
            and (each.recording.launch.gpu.ecc == self.campaign.ecc or not folder.run.ecc)
        ]

    def _progress(self, node: str | None = None) -> Progress:
        """`node` is the folder in which the agent is recording the present launch."""
        live = [JobLaunch(self.path, node)] if self.path and node else []
        live = [each for each in live if each.nodes]
        launches, run = self.earlier + live, self.campaign.folder.run
        measured = {window.trial.number for each in live for window in each.trials_measured()}
        pending = [trial for trial in self.sent if trial.number not in measured]
        recordings = [each.recording for each in launches]
        windows = [window for each in launches for window in each.trials_measured()]
        # The application may choose a GPU whose mode is not that of the first.
        ecc = recordings[-1].launch.gpu.ecc if recordings else self.campaign.ecc
        run = replace(run, goal=with_host(run.goal, launches))
        return Progress(run, self.params, ecc, recordings, windows, pending)

    def _affordable(self, progress: Progress) -> int:
        budget_s = self.campaign.budget_s
        lengths_s = [w.end_s - w.start_s for w in progress.windows[self.resumed_windows :]]
        if budget_s is None:
            return BATCH
        if not lengths_s:
            return 2 - len(progress.pending)
        left = (budget_s - sum(lengths_s)) / (sum(lengths_s) / len(lengths_s))
        return min(BATCH, round(left) - len(progress.pending))

    def _propose(self, progress: Progress, count: int) -> list[Trial]:
        count = min(count, self._affordable(progress))
        self.total, first = self.strategy.expected(progress), len(progress.trials)
        trials = self.strategy.propose(progress, count) if count > 0 else []
        return [replace(trial, number=first + index) for index, trial in enumerate(trials)]

    def run(self) -> Ending:
        campaign, ending = self.campaign, Ending()
        if campaign.launch:
            return self._launch(None)
        for launch in range(campaign.max_launches + 1):
            progress = self._progress()
            tuned = self.strategy.launches_once and not progress.takes_launches
            if self.is_done or (tuned and (launch or self._has_ended_well(progress))):
                break
            trials = [] if tuned else self._propose(progress, 1)
            if not (tuned or trials):
                campaign.is_unfinished |= self.total is not None and self.done < self.total
                break
            if launch == campaign.max_launches:
                campaign.display.say(f"Stopping at {launch} launches (--max-launches).")
                campaign.is_unfinished = True
                break
            if launch and not progress.takes_launches:
                campaign.display.say(
                    f"The application ended after {self.done} of {self.total} trials. "
                    f"Launching it again ({launch + 1} of at most {campaign.max_launches})."
                )
            elif launch == 1:
                campaign.display.say(
                    "No region repeats for long enough, so each trial takes a launch."
                )
            ending = self._launch(trials[0] if progress.takes_launches else None)
            if not ending.is_clean:
                break
        return ending

    def _has_ended_well(self, progress: Progress) -> bool:
        """Resuming a campaign of several variants does not tune the finished ones again."""
        run = progress.run
        several = bool(run.params or run.ecc)
        return several and any(each.launch.is_complete for each in progress.recordings)

    def _launch(self, whole: Trial | None) -> Ending:
        campaign, folder = self.campaign, self.campaign.folder
        trial = whole or Trial(campaign.job.schedule, "default", number=self.done)
        trace = self.path = folder.new_launch(self.params, trial)
        job = replace(
            campaign.job,
            trace=str(trace),
            launch=launch_number(trace),
            schedule=trial.schedule,
            explores=whole is None,
        )
        ending = campaign.launcher(job, self.params, self._listen)
        folder.end_launch(ending.exit_status(), ending.has_failed)
        if campaign.launch:
            campaign.is_unfinished |= not self.is_done and self.total is not None
            return ending
        self.sent, self.earlier = [], self._launches()
        self.done = len(self._progress().windows)
        campaign.display.advance(self.done, self.total)
        return ending

    def _listen(self, message: Message) -> Message | None:
        display = self.campaign.display
        if "fault" in message:
            display.say(f"{message['fault']} The application goes on at the default.")
        if "window" in message:
            self.done += 1
            display.advance(self.done, self.total)
        if "need" not in message:
            return None
        progress = self._progress(message["need"])
        trials = self._propose(progress, BATCH)
        self.sent += trials
        if trials or progress.pending:
            return {"trials": [asdict(trial) for trial in trials]}
        self.is_done = True
        has_budget = self._affordable(progress) > 0
        self.campaign.is_unfinished |= not has_budget and self.total is not None
        schedule, known = self.strategy.resting(progress)
        self.campaign.publish(message["need"])
        display.say(
            f"{'Done exploring' if has_budget else 'The budget is spent'} after {self.done} "
            f"trials. The results are in {self.campaign.folder.shown}, and the application runs on"
            f"{' under the policy' if schedule.functions else ''}."
        )
        return {"hold": asdict(schedule), "known": known if has_budget else None}
