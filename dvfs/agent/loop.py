"""The one loop behind measuring, sweeping, tuning, verifying and running."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from dvfs.agent.job import Job
from dvfs.agent.node import Node
from dvfs.agent.roster import Roster
from dvfs.agent.sampler import FROZEN_NS, MS, HostSampler
from dvfs.agent.station import Station
from dvfs.agent.trials import Trials
from dvfs.cluster.placement import holds_all_cpus, host_name, placement_in
from dvfs.devices.select import unknown_order_error
from dvfs.errors import DvfsError
from dvfs.link import Message
from dvfs.policy import read_policy
from dvfs.runtime.layout import GPU_VARIABLES
from dvfs.settings import DEFAULT, SwitchTiming
from dvfs.trace.writer import TraceWriter, new_node_folder

STEERING_POLL_NS, WATCHING_POLL_NS = 2 * MS, 4 * MS
LISTEN_NS, FLUSH_NS, PULSE_NS = 10 * MS, 250 * MS, 3000 * MS
FLUSH_BYTES = 1 << 19  # writing more at once would let a ring fill up meanwhile


class Owner(Protocol):
    """The command or application that started the agent, or all the node's ranks together."""

    @property
    def is_open(self) -> bool: ...

    def send(self, **message: Any) -> None: ...

    def receive(self, timeout_s: float | None = None) -> Message | None: ...


class Loop:
    def __init__(self, job: Job, node: Node, owner: Owner, released: Callable[[], None]) -> None:
        self.job, self.node, self.owner, self.released = job, node, owner, released
        self.policy = read_policy(Path(job.policy)) if job.policy else None
        self.folder = new_node_folder(Path(job.trace), host_name()) if job.trace else None
        self.trace = TraceWriter(self.folder)
        self.stations = [
            Station(node, number, self.folder, job.schedule) for number in range(len(node.gpus))
        ]
        self.roster = Roster(node, self.stations, self.trace, bool(job.door))
        self.host = HostSampler(node.now_ns, node.host.sensors, self.trace)
        self.trials = Trials(job, self.roster, owner.send)
        self.may_control = job.probe != DEFAULT
        # `dvfs.measure` in a rank is about that process, and no other rank is missing from it.
        self.is_lone_rank = job.attached and not job.door and bool(placement_in(os.environ))
        self.is_starting = False  # some guardian is
        self.listen_ns = self.flush_ns = self.pulse_ns = 0
        self.wake_ns = math.inf

    def prepare(self) -> None:
        """Whatever can be refused before the application starts is refused here. Not so in a job
        of several ranks, where one that does not start would leave the others waiting."""
        node = self.node
        if not self.job.door:
            self.roster.join()
            self.trials.lead()
            if self.policy:
                self.policy.check_fits(node.gpus[node.visible[0]].info)
            try:
                self._take_stock()
            except DvfsError:
                for station in self.stations:
                    station.let_go()
                raise
        if self.job.attached and self.job.trace and not node.gpus[0].info.simulated:
            self._await_first_step()
        self.trace.note(
            host=host_name(),
            begin_ns=node.now_ns(),
            epoch_s=time.time(),
            installed_gpus=node.installed,
            holds_all_cpus=holds_all_cpus(),
            sensors=[asdict(sensor.info) for sensor in node.host.sensors],
            unreadable=node.host.unreadable,
            slurm=[os.environ.get(name) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID")],
        )
        self.host.poll(math.inf)
        self._flush()

    def _await_first_step(self) -> None:
        """A block starts at once, and what comes before the counter's first step is not seen."""
        start_ns = self.node.now_ns()
        while not self._has_stepped_since(start_ns) and self.node.now_ns() < start_ns + FROZEN_NS:
            for station in self.roster.watched:
                station.sampler.poll(self.node.now_ns())
            self.node.wait(self.node.now_ns() + WATCHING_POLL_NS)

    def _has_stepped_since(self, time_ns: int) -> bool:
        return all(each.sampler.has_stepped_since(time_ns) for each in self.roster.in_use)

    def run(self) -> None:
        node = self.node
        try:
            self._ask_for_trials()
            while not self._is_over():
                poll_ns = STEERING_POLL_NS if self.may_control else WATCHING_POLL_NS
                moved = node.wait(int(min(node.now_ns() + poll_ns, self.wake_ns)))
                try:
                    self._turn(moved)
                except DvfsError as error:
                    self._fail(error)
        finally:
            self._release()
        self.host.poll(math.inf)
        if self.roster.assignment.is_guess and not self.roster.guess_is_safe():
            self.trace.note(notice="gpu-unknown")
        for station in self.roster.in_use:
            station.trace.note(read_cost_s=station.sampler.read_cost_s())
        self.trace.note(end_ns=node.ended_ns or node.now_ns())
        try:
            self._flush()
        except DvfsError as error:
            self._fail(error)

    def _is_over(self) -> bool:
        """The counter's last step has to be waited for: it holds the end of the application."""
        ended_ns = self.node.ended_ns
        if ended_ns is None:
            return not self.owner.is_open
        late = self.node.now_ns() > ended_ns + FROZEN_NS
        return late or not self.job.trace or self._has_stepped_since(ended_ns)

    def _turn(self, moved: bool) -> None:
        node, now_ns = self.node, self.node.now_ns()
        if node.control_is_revoked():
            self._release()
        if now_ns >= self.listen_ns or not moved:
            self.listen_ns = now_ns + LISTEN_NS
            self._listen()
        if not moved:
            return
        changed = self._take_news()
        if node.ended_ns is not None:
            self._release()
        if self.is_starting:
            self._await_control(0)
        self.wake_ns = math.inf
        for station in self.roster.in_use:
            if station.switcher:
                self.wake_ns = min(self.wake_ns, station.switch(station.switcher))
        if self.job.trace:
            for station in self.roster.watched:
                station.sampler.poll(now_ns)
            self.host.poll(now_ns)
        if changed:
            self._steer()
            self._ask_for_trials()
        if now_ns >= self.flush_ns or self.trace.event_bytes > FLUSH_BYTES:
            self.flush_ns = now_ns + FLUSH_NS
            self._do_chores(now_ns)

    def _do_chores(self, now_ns: int) -> None:
        if self.job.door and now_ns >= self.pulse_ns:  # tells the lead that this node is alive
            self.pulse_ns = now_ns + PULSE_NS
            self.trace.note(pulse_ns=now_ns)
        self._flush()
        self.trials.keep_up(now_ns / 1e9)

    def _flush(self) -> None:
        for station in self.stations:
            station.trace.flush()
        self.trace.flush()

    def _steer(self) -> None:
        for station in self.roster.in_use:
            station.pilot.steer()

    def _take_news(self) -> bool:
        news, roster = self.node.feed.poll(), self.roster
        for note in news.notes:
            if "env" in note and self.is_lone_rank:
                note["env"] = {k: v for k, v in note["env"].items() if k in GPU_VARIABLES}
            self.trace.note(**note)
            roster.learn(note)
        for lane, records in news.events:
            self.trace.events(lane, records)
        is_reassigned = roster.update(self.node.now_ns())
        if is_reassigned:
            self.trials.choose_lead()
        for lane, records in news.events if self.may_control else ():
            for number in roster.assignment.of_lane[lane]:
                self.stations[number].pilot.follow(lane, records)
            if self.job.explores:
                roster.threads[lane].counts.update(roster.threads[lane].entries_in(records))
        if is_reassigned or (news.notes and roster.assignment.is_guess):
            self._take_control()
        return bool(news.notes or news.events or is_reassigned)

    def _take_stock(self) -> None:
        self.roster.update(self.node.now_ns())
        self.trials.choose_lead()
        self._take_control()
        self._await_control(None)  # before an application starts

    def _take_control(self) -> None:
        roster, job = self.roster, self.job
        is_unsure = roster.assignment.is_guess and not roster.guess_is_safe()
        for station in self.stations:
            if is_unsure or not station.ranks:
                station.let_go()
        if is_unsure or not self.may_control:
            return
        if roster.assignment.is_guess and not self.node.shown_to(os.environ)[1]:
            raise unknown_order_error(roster.in_use[0].info)
        for station in roster.in_use:
            if station.setter is None:
                self._check_fits(station)
                self.owner.send(gpu=station.info.uuid)
                station.take_control(job.probe)
        self._await_control(0)

    def _await_control(self, timeout_s: float | None) -> None:
        timing = self.policy.switch if self.policy else SwitchTiming()
        for station in self.roster.in_use:
            station.await_control(timing, timeout_s)
        self.is_starting = any(station.is_starting for station in self.roster.in_use)
        self.trials.hold_back(self.is_starting)

    def _check_fits(self, station: Station) -> None:
        info = station.info
        if self.node.named and not self.job.attached and station.number not in self.node.visible:
            raise DvfsError(
                f"The application works on {info.uuid}, which is not the GPU "
                "that --device names. Leave --device out, or set CUDA_VISIBLE_DEVICES."
            )
        if self.policy:
            self.policy.check_fits(info)
        if self.job.model not in (None, info.name):
            raise DvfsError(
                f"The settings were chosen for a {self.job.model}, and the application uses a "
                f"{info.name}. Name that GPU with --device."
            )

    def _release(self) -> None:
        """Restore the GPUs for good. Recording goes on."""
        if self.may_control:
            self.may_control, self.wake_ns = False, math.inf
            self.trials.end()
            self._steer()
        for station in self.stations:
            try:
                station.let_go()
            except DvfsError as error:
                self.owner.send(unrestored=str(error))
        self.released()

    def _fail(self, error: DvfsError) -> None:
        self.trace.note(fault=str(error))
        self.owner.send(fault=str(error))
        self._release()

    def _ask_for_trials(self) -> None:
        if not self.trials.wants_more():
            return
        self._flush()
        self.trials.ask(self.folder.name if self.folder else None)
        while self.node.gpus[0].info.simulated and self.trials.is_awaiting and self.owner.is_open:
            self.node.wait(0)  # virtual time stands still, which keeps a seeded run repeatable
            self._listen(0.002)

    def _listen(self, timeout_s: float = 0) -> None:
        while message := self.owner.receive(timeout_s):
            timeout_s = 0
            if "join" in message:
                self._admit(message)
            elif "left" in message:
                self.trace.note(**message, at_ns=self.node.now_ns())
            elif "ended" in message:
                self.node.application_ended()
            elif "restore" in message:
                self._release()
            else:
                self.trials.hear(message, self.node.now_ns() / 1e9)
                self._steer()

    def _admit(self, message: Message) -> None:
        """One more rank, which starts its application once this returns."""
        self.trace.note(joined=message["rank"], size=self.job.ranks)
        self.roster.join(message["join"])
        if message["rank"] == 0 and self.may_control:
            self.trials.lead()
        self._take_stock()
