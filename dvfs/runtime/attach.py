"""Start an agent from inside a running application: `load_policy` and `measure`."""

import atexit
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dvfs.agent.client import ENDED_FROM_OUTSIDE, Agent, open_agent
from dvfs.agent.job import MEASURING, Job, probe_for
from dvfs.cluster.placement import Placement, placement_in
from dvfs.errors import DvfsError
from dvfs.marking import Marking
from dvfs.policy import read_policy
from dvfs.runtime import regions
from dvfs.runtime.gpu_queue import find_queues
from dvfs.runtime.layout import POLICY_LINK, SESSION_VARIABLE
from dvfs.settings import Trial
from dvfs.trace.folder import ResultFolder, Run

if TYPE_CHECKING:
    from dvfs.results import Results

_agent: Agent | None = None
_applies_policy = False
_warned: set[str] = set()
_loading = threading.Lock()


def _warn_once(message: str) -> None:
    # Not `warnings.warn`, which a filter can turn into an exception.
    if message not in _warned:
        _warned.add(message)
        with suppress(OSError, ValueError):  # stderr is closed
            print(f"dvfs: {message}", file=sys.stderr)


def _is_attached() -> bool:
    """A job that was submitted from inside another inherits the name of a session long gone."""
    return regions.session is not None and Path(regions.session).is_dir()


def _attach(job: Job, placement: Placement | None = None) -> None:
    global _agent
    _agent = open_agent(job, placement)
    os.environ[SESSION_VARIABLE] = _agent.session  # child processes join in
    regions.listen(_agent.session)


def _detach() -> None:
    global _agent, _applies_policy
    agent, _agent, _applies_policy = _agent, None, False
    if agent:
        regions.listen(None)
        os.environ.pop(SESSION_VARIABLE, None)
        agent.application_ended(0)
        while agent.receive():
            pass
        if not agent.has_finished:
            _warn_once(ENDED_FROM_OUTSIDE)
            try:
                agent.let_go()
            except DvfsError as error:
                _warn_once(str(error))
        agent.close()


def _disown() -> None:
    global _agent, _loading
    _loading = threading.Lock()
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
    try:
        with _loading:
            return _load_policy(Path(path), device)
    except Exception as error:
        cause = error if isinstance(error, DvfsError) else f"load_policy failed: {error!r}."
        _warn_once(f"{cause} The job goes on at the default.")
        return False


def _load_policy(path: Path, device: str | None) -> bool:
    global _applies_policy
    if _applies_policy:
        _detach()
    if _is_attached():
        if Path(str(regions.session), POLICY_LINK).resolve() == path.resolve():
            return True  # a worker that runs its parent's script again
        _warn_once("load_policy is ignored, because dvfs is already attached to this process.")
        return False
    policy, in_use = read_policy(path), _device_in_use()
    if policy.marking != Marking():
        raise DvfsError(
            "This policy was made with --function or --nvtx, whose regions exist only under "
            "`dvfs run`. Apply it with that."
        )
    schedule = policy.schedule()
    # Ranks share an agent, since they may share a GPU. Each simulates a GPU of its own.
    placement = None if (device or "").startswith("sim:") else placement_in(os.environ)
    job = Job(
        device=device or (None if placement else in_use),
        schedule=schedule,
        probe=probe_for(schedule.settings()),
        policy=str(path),
        attached=True,
        own_processes=int(in_use is not None or _has_cuda_loaded()),
    )
    _attach(job, placement)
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
        self._folder = self._results = None
        if _is_attached():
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
        if self._folder and _agent:  # a forked child has none, and leaves the folder alone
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
