"""The owner's handle on an agent process. Standard library only."""

import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from dvfs.agent.job import Job
from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError
from dvfs.guardian.keeper import recover
from dvfs.link import Link, Message, socket_pair, spawn
from dvfs.runtime.layout import NOTES_FILE, POLICY_LINK, UNDRAINED_FILE

RESTORE_TIMEOUT_S = 10.0  # well inside the 30 s that Slurm leaves between SIGTERM and SIGKILL
DYING_S = 2.0  # a killed guardian's sockets can close before its lock does
ENDED_FROM_OUTSIDE = (
    "The dvfs agent was ended from outside, so the rest of the launch ran at the default and "
    "was not recorded."
)


class Agent:
    def __init__(self, job: Job) -> None:
        """Returns once the agent is listening, or raises its refusal."""
        try:
            self.session = tempfile.mkdtemp(prefix="dvfs-", dir="/dev/shm")
            Path(self.session, NOTES_FILE).touch(mode=0o600)
            if not job.schedule.waits_everywhere:
                Path(self.session, UNDRAINED_FILE).touch()
            if job.policy and not job.explores:
                Path(self.session, POLICY_LINK).symlink_to(Path(job.policy).absolute())
        except OSError as error:
            raise DvfsError(
                f"Cannot create shared memory in /dev/shm: {error.strerror}. "
                "Free some space there; in a container, raise --shm-size."
            ) from None
        ours, theirs = socket_pair()
        with theirs:
            self.process, self.link = spawn("dvfs.agent", theirs)
        self.lifeline = Link(ours)
        self.gpu_uuid: str | None = None  # set if the agent may have changed a GPU
        try:
            self._start(job)
        except BaseException:  # Ctrl-C too: a notebook lives on after it, and would hold the GPU
            self.close()
            raise

    def _start(self, job: Job) -> None:
        self.link.send(job=asdict(job), session=self.session)
        while (message := self.receive()) and "ready" not in message:
            if "refused" in message:
                raise DvfsError(message["refused"])
        if message is None:
            raise DvfsError("The dvfs agent ended as it started. Any error above says why.")

    def receive(self) -> Message | None:
        message = self.link.receive()
        if message and "gpu" in message:
            self.gpu_uuid = message["gpu"]
        return message

    def restore_now(self) -> None:
        """Returns once the guardian and the agent have both let go of the GPU."""
        self.lifeline.hang_up()
        self.lifeline.receive(RESTORE_TIMEOUT_S)

    def recover(self) -> None:
        """Restore from the journal, in case the agent and the guardian were both killed."""
        if self.gpu_uuid and self.gpu_uuid.startswith("GPU-"):
            recover(visible_gpus(self.gpu_uuid)[0], DYING_S)

    def close(self) -> None:
        self.restore_now()
        self.link.hang_up()
        self.process.wait()
        self.forget()
        shutil.rmtree(self.session, ignore_errors=True)

    def forget(self) -> None:
        """Drop our ends quietly. In a forked child they would keep the guardian waiting."""
        self.link.close()
        self.lifeline.close()
