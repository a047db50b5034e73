"""The owner's handle on an agent process. Standard library only."""

import os
import shutil
import subprocess
import threading
from dataclasses import asdict, replace
from pathlib import Path

from dvfs import privilege
from dvfs.agent.door import SHARED_MEMORY, knock, new_session, private_folder, turn_at
from dvfs.agent.job import Job
from dvfs.cluster.placement import (
    Placement,
    host_name,
    identity,
    reachable_devices,
    short_hash,
)
from dvfs.errors import DvfsError
from dvfs.guardian.client import recover_after_agent
from dvfs.link import Link, Message, socket_pair, spawn
from dvfs.runtime.layout import LANE_VARIABLES, NOTES_FILE, POLICY_LINK, UNDRAINED_FILE

RESTORE_TIMEOUT_S = 10.0  # well inside the 30 s that Slurm leaves between SIGTERM and SIGKILL
ENDED_FROM_OUTSIDE = (
    "The dvfs agent was ended from outside, so the rest of the launch ran at the default and "
    "was not recorded."
)
ENDED_AT_START = "The dvfs agent ended as it started. Any error above says why."


def open_agent(job: Job, placement: Placement | None) -> "Agent":
    """Returns once the agent is listening, or raises its refusal."""
    agent = SharedAgent(placement) if placement else Agent()
    try:
        agent.open(job)
    except BaseException as error:  # Ctrl-C too: a notebook lives on, and would hold the GPU
        if agent.session:
            agent.close()
        if isinstance(error, OSError):
            raise DvfsError(
                f"Cannot create shared memory in {SHARED_MEMORY}: {error.strerror}. "
                "Free some space there; in a container, raise --shm-size."
            ) from None
        raise
    return agent


class Agent:
    link: Link
    lifeline: Link

    def __init__(self) -> None:
        self.session = ""
        self.hold: int | None = None  # on the session, against the sweep of dead ones
        self.process: subprocess.Popen[bytes] | None = None
        self.gpu_uuids: set[str] = set()  # that the agent may have changed
        self.early: list[Message] = []  # what it said before it was ready
        self.has_finished = False

    def open(self, job: Job) -> None:
        self._spawn(job)
        if not self._await("ready"):
            raise DvfsError(ENDED_AT_START)

    def _spawn(self, job: Job) -> None:
        session, self.hold = new_session()
        Path(session, NOTES_FILE).touch(mode=0o600)
        if not job.schedule.waits_everywhere:
            Path(session, UNDRAINED_FILE).touch()
        if job.policy and not job.explores:
            Path(session, POLICY_LINK).symlink_to(Path(job.policy).absolute())
        ours, theirs = socket_pair()
        has_warden = privilege.hand_down(ours)
        with theirs:
            self.process, self.link = spawn("dvfs.agent", theirs)
        self.lifeline, self.session = Link(ours), session
        self.link.send(job=asdict(job), session=session, has_warden=has_warden)

    def _await(self, key: str) -> Message | None:
        while (message := self._receive()) and key not in message:
            if "refused" in message:
                raise DvfsError(message["refused"])
            self.early.append(message)
        return message

    def _receive(self) -> Message | None:
        message = self.link.receive()
        if message and "gpu" in message:
            self.gpu_uuids.add(message["gpu"])
        self.has_finished |= bool(message and "finished" in message)
        return message

    def receive(self) -> Message | None:
        """None once the agent has finished with us, or has gone."""
        if self.early:
            return self.early.pop(0)
        message = None if self.has_finished else self._receive()
        return None if self.has_finished else message

    def application_ended(self, status: int) -> None:
        self.link.send(ended=True)

    def restore_now(self) -> None:
        """Returns once the guardians and the agent have all let go of the GPUs."""
        self.lifeline.hang_up()
        self.lifeline.receive(RESTORE_TIMEOUT_S)

    def let_go(self) -> None:
        """And restore from the journal, in case the agent and a guardian were both killed."""
        self.restore_now()
        self.link.hang_up()
        self._recover()

    def _recover(self) -> None:
        failure = None
        for uuid in sorted(self.gpu_uuids):
            try:
                if not uuid.startswith("SIM"):
                    recover_after_agent(uuid)
            except DvfsError as error:  # the other GPUs still get their turn
                failure = error
        if failure:
            raise failure

    def close(self) -> None:
        self.restore_now()
        self.link.hang_up()
        if self.process:
            self.process.wait()
        self.forget()
        shutil.rmtree(self.session, ignore_errors=True)

    def forget(self) -> None:
        """Drop our ends quietly. In a forked child they would keep the guardian waiting."""
        self.link.close()
        self.lifeline.close()
        if self.hold is not None:
            os.close(self.hold)
            self.hold = None


class SharedAgent(Agent):
    """One rank's seat with the agent of its node. The first rank to come starts it."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self.placement, self.is_attached = placement, False

    def open(self, job: Job) -> None:
        self.is_attached = job.attached
        same_agent = (job.trace, job.policy and Path(job.policy).resolve(), job.device)
        launch = identity(os.getpid(), os.environ) or os.getppid()
        key = (launch, host_name(), reachable_devices(), same_agent)
        door = private_folder() / short_hash(key)
        env = {name: os.environ[name] for name in LANE_VARIABLES if name in os.environ}
        with turn_at(door):
            link, lifeline = knock(door), knock(door)
            if link and lifeline:
                self.link, self.lifeline = link, lifeline
                if self._join(env):
                    return
                self.forget()  # it was just ending
            for _ in range(2):  # a rank that alone does not start leaves the others waiting
                self._spawn(replace(job, door=str(door), ranks=self.placement.size))
                if self._await("listening") and self._join(env):
                    return
                self.forget()
            raise DvfsError(ENDED_AT_START)

    def _join(self, env: dict[str, str]) -> bool:
        self.link.send(join=env, rank=self.placement.rank, attached=self.is_attached)
        if ready := self._await("ready"):
            self.session = ready["session"]
        return ready is not None

    def application_ended(self, status: int) -> None:
        """The lead stays to report on the whole job, unless the others may be stuck without it."""
        stays = self.placement.is_lead and not status and not self.is_attached
        self.link.send(ended=True, status=status, stays=stays)

    def restore_now(self) -> None:
        self.lifeline.send(restore=True)
        self.lifeline.receive(RESTORE_TIMEOUT_S)

    def let_go(self) -> None:
        if not self.has_finished:
            super().let_go()

    def close(self) -> None:
        """The agent goes on for the other ranks."""
        if not self.link.is_open and not self.has_finished:
            shutil.rmtree(self.session, ignore_errors=True)
        if self.placement.is_lead and not self.is_attached:
            self.lifeline.connection.detach()  # open until we exit, with results written or not
        self.forget()
        if self.process:
            threading.Thread(target=self.process.wait, daemon=True).start()
