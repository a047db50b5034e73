"""Run the application once beside an agent, and leave the GPU as it was. Standard library only."""

import atexit
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, Protocol

from dvfs.agent.client import ENDED_FROM_OUTSIDE, Agent, open_agent
from dvfs.agent.job import Job
from dvfs.cluster.placement import Placement, placement_in
from dvfs.errors import DvfsError, say
from dvfs.link import ENDINGS, Message
from dvfs.runtime.layout import SESSION_VARIABLE
from dvfs.trace.folder import explain

PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)  # schedulers ask for a checkpoint with these
FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
PR_SET_PDEATHSIG = 1

Listener = Callable[[Message], Message | None]


@dataclass
class Ending:
    status: int = 0  # the application's, as a shell reports it
    signal: int | None = None  # that dvfs itself received
    faults: list[str] = field(default_factory=list)

    @property
    def is_clean(self) -> bool:
        return not self.exit_status()

    @property
    def has_failed(self) -> bool:
        """The application did, as opposed to dvfs."""
        return bool(self.status or self.signal)

    def exit_status(self) -> int:
        return self.status or (128 + self.signal if self.signal else int(bool(self.faults)))


class Launcher(Protocol):
    def __call__(self, job: Job, params: dict[str, str], listen: Listener) -> Ending:
        """`listen` gets each of the agent's messages, and may return a reply."""


def with_params(words: list[str], params: dict[str, str]) -> list[str]:
    """A value takes the place of `{NAME}`, or else is added as `--NAME VALUE`."""
    for name, value in params.items():
        if any(f"{{{name}}}" in word for word in words):
            words = [word.replace(f"{{{name}}}", value) for word in words]
        else:
            words = [*words, f"--{name}", value]
    return words


def run_alone(words: list[str], cause: DvfsError | None = None) -> NoReturn:
    """Become the application. A rank that did not start would leave the others waiting for it."""
    if cause:
        say(f"{cause} This rank runs on at the default, and is not recorded.")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    os.execv(words[0], words)


@dataclass(frozen=True)
class ProcessLauncher:
    words: list[str]
    variables: dict[str, str]  # added to the environment
    placement: Placement | None = None  # if every rank runs this command
    directory: str | None = None

    def __call__(self, job: Job, params: dict[str, str], listen: Listener) -> Ending:
        try:
            agent, ending = open_agent(job, self.placement), Ending()
        except DvfsError as error:
            if not self.placement:
                raise
            os.chdir(self.directory or ".")
            run_alone(with_params(self.words, params), error)
        is_rank = placement_in(os.environ) is not None
        try:
            try:
                app = subprocess.Popen(
                    with_params(self.words, params),
                    env=os.environ | self.variables | {SESSION_VARIABLE: agent.session},
                    cwd=self.directory,
                    close_fds=False,  # MPI launchers talk to their ranks through descriptors
                    preexec_fn=_tie_to_us() if is_rank else None,
                )
            except OSError as error:
                agent.close()
                if job.trace and not self.placement:  # of a launch that never was
                    shutil.rmtree(job.trace, ignore_errors=True)
                raise DvfsError(
                    f"Cannot start {self.words[0]}: {error.strerror}. "
                    "--app takes a Python file, a program, or a script with a #! line."
                ) from None
            handlers = _forward_signals(app, agent, ending)
            waiter = threading.Thread(target=_report_end, args=(app, agent, bool(self.placement)))
            waiter.start()
            try:
                _converse(agent, listen, ending)
            finally:  # whatever went wrong on our side, the application finishes
                _restore(agent, ending)
                waiter.join()
                for number, handler in handlers.items():
                    signal.signal(number, handler)
            ending.status = _status(app)
            if app.returncode < 0 and is_rank:
                atexit.register(_die_by, -app.returncode)
        finally:
            agent.close()
        return ending


def _status(app: subprocess.Popen[bytes]) -> int:
    return app.returncode if app.returncode >= 0 else 128 - app.returncode


def _tie_to_us() -> Callable[[], None]:
    """To the launcher we are the rank. An application that outlived us could wait for ever in
    MPI_Finalize, and the launcher for it."""
    import ctypes

    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def in_child() -> None:
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)

    return in_child


def _die_by(number: int) -> None:
    """As the rank did. If it dies before MPI_Init, MPICH ends the job for a signal, and leaves the
    other ranks waiting for ever for an exit status."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the application's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _report_end(app: subprocess.Popen[bytes], agent: Agent, is_rank: bool) -> None:
    app.wait()
    agent.application_ended(_status(app))
    # MPICH ends a job when a rank leaves without MPI_Finalize, and sees that by this descriptor.
    if is_rank and not app.returncode and os.environ.get("PMI_FD", "").isdecimal():
        with suppress(OSError):
            os.close(int(os.environ.pop("PMI_FD")))


def _forward_signals(app: subprocess.Popen[bytes], agent: Agent, ending: Ending) -> dict[int, Any]:
    def forward(number: int, _: object) -> None:
        if number in ENDINGS:
            ending.signal = number
            agent.restore_now()  # first, because a scheduler's SIGKILL follows and spares nobody
        if not (number in FROM_TERMINAL and _is_in_foreground()):  # else it has had its own
            app.send_signal(number)

    heeded = (n for n in (*ENDINGS, *PASSED_ON) if signal.getsignal(n) != signal.SIG_IGN)  # nohup
    return {number: signal.signal(number, forward) for number in heeded}


def _is_in_foreground() -> bool:
    _, _, group, _, _, foreground, *_ = (
        Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    )
    return group == foreground


def _converse(agent: Agent, listen: Listener, ending: Ending) -> None:
    while message := agent.receive():
        if fault := message.get("fault") or message.get("refused") or message.get("unrestored"):
            ending.faults.append(fault)
        try:
            if reply := listen(message):
                agent.link.send(**reply)
        except (DvfsError, OSError) as error:
            ending.faults.append(explain(error))
            agent.restore_now()
            agent.link.send(trials=[])
            with suppress(OSError):  # now, since the application may run on for hours
                listen({"fault": ending.faults[-1]})
            listen = lambda message: {"trials": []} if "need" in message else None  # noqa: E731
    if not agent.has_finished:
        ending.faults.append(ENDED_FROM_OUTSIDE)


def _restore(agent: Agent, ending: Ending) -> None:
    try:
        agent.let_go()
    except DvfsError as error:
        ending.faults.append(str(error))
