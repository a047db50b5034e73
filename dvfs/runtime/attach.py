"""Start an agent from inside a running application: `load_policy` and `measure`."""

import atexit
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dvfs.agent.client import Agent
from dvfs.agent.job import MEASURING, Job, probe_for
from dvfs.errors import DvfsError
from dvfs.policy import read_policy
from dvfs.runtime import regions
from dvfs.runtime.gpu_queue import find_queues
from dvfs.runtime.layout import SESSION_VARIABLE
from dvfs.settings import Trial
from dvfs.trace.folder import ResultFolder, Run

if TYPE_CHECKING:
    from dvfs.results import Results

_agent: Agent | None = None
_applies_policy = False
_warned: set[str] = set()


def _warn_once(message: str) -> None:
    # Not `warnings.warn`, which a filter can turn into an exception.
    if message not in _warned:
        _warned.add(message)
        print(f"dvfs: {message}", file=sys.stderr)


def _attach(job: Job) -> None:
    global _agent
    _agent = Agent(job)
    os.environ[SESSION_VARIABLE] = _agent.session  # child processes join in
    regions.listen(_agent.session)


def _detach() -> None:
    global _agent, _applies_policy
    agent, _agent, _applies_policy = _agent, None, False
    if agent:
        regions.listen(None)
        os.environ.pop(SESSION_VARIABLE, None)
        agent.link.send(ended=True)
        while agent.receive():
            pass
        agent.close()


def _disown() -> None:
    global _agent
    if _agent:
        _agent.forget()
        _agent = None


atexit.register(_detach)
os.register_at_fork(after_in_child=_disown)


def _device_in_use() -> str | None:
    queues = find_queues()
    return queues[0].address() if queues else None


def load_policy(path: str | os.PathLike[str], *, device: str | None = None) -> bool:
    """Apply a policy to this process's regions until it exits, and then restore the GPU.

    It never raises. If the policy cannot be applied, it says why on stderr, returns False, and the
    job runs at the default. A second call replaces the first policy.
    """
    global _applies_policy
    if _applies_policy:
        _detach()
    if regions.session:
        _warn_once("load_policy is ignored, because dvfs is already attached to this process.")
        return False
    try:
        schedule, in_use = read_policy(Path(path)).schedule(), _device_in_use()
        job = Job(
            device=device or in_use,
            schedule=schedule,
            probe=probe_for(schedule.settings()),
            policy=os.fspath(path),
            attached=True,
            own_processes=int(in_use is not None or _has_cuda_loaded()),
        )
        _attach(job)
    except (DvfsError, OSError) as error:
        _warn_once(f"{error} The job goes on at the default.")
        return False
    _applies_policy = True
    return True


def _has_cuda_loaded() -> bool:
    """A context made by JAX, Numba or the application's own C counts as a process on the GPU."""
    return b"/libcuda.so" in Path("/proc/self/maps").read_bytes()


class measure:
    """Measure a block of a script or notebook, and the regions inside it. It sets nothing.

    >>> with dvfs.measure() as block:
    ...     solve()
    >>> block.results.profile
    """

    def __init__(
        self,
        name: str = "block",
        *,
        out: str | os.PathLike[str] | None = None,
        device: str | None = None,
    ) -> None:
        self._region, self._device = regions.region(name), device
        self._out = None if out is None else Path(out)
        self._folder: ResultFolder | None = None
        self._results: Results | None = None

    def __enter__(self) -> Self:
        if regions.session:
            _warn_once("dvfs is already attached to this process, so the block is only a region.")
        else:
            device = self._device or _device_in_use()
            folder = ResultFolder.create(self._out, Run("measure", sys.argv, device=device))
            try:
                trace = folder.new_launch({}, Trial(MEASURING, "measure"))
                _attach(Job(trace=str(trace), device=device, attached=True))
            except DvfsError:
                folder.discard_if_unused()
                raise
            self._folder = folder
        self._region.__enter__()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._region.__exit__(kind, error, traceback)
        if self._folder:
            _detach()
            self._folder.end_launch(0 if error is None else 1)
            if error is None:
                from dvfs.results import Results

                self._results = Results(self._folder)
                self._results.save()

    @property
    def results(self) -> "Results":
        if self._results is None:
            raise DvfsError(
                "This block has no results: it has not ended, it raised, or dvfs was already "
                "attached to the process by a command or by load_policy."
            )
        return self._results

    @property
    def time_s(self) -> float:
        return self.results.total_time_s

    @property
    def energy_j(self) -> float | None:
        return self.results.total_energy_j
