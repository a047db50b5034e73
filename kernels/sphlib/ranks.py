"""One process alone, or the ranks of an MPI job. Messages pass through the host's memory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np
from gpulib.cuda import Array

import dvfs
from sphlib.particles import SimulationError

Value = TypeVar("Value")

# Open MPI, MPICH and its relatives, and srun. SLURM_NTASKS would be set in a batch script too.
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


class Ranks:
    """One process. It imports no MPI, and has no regions of communication."""

    rank, size, local_rank = 0, 1, 0

    def region(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def gather(self, value: Value) -> list[Value]:
        """Everybody's small value, for everybody."""
        return [value]

    def reduce(self, values: Any, operation: str = "SUM") -> Array:
        return np.asarray(values)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A rank that fails takes the others along, which would otherwise wait for ever."""
        yield


class MpiRanks(Ranks):
    def __init__(self) -> None:
        from mpi4py import MPI

        self.mpi, self.world = MPI, MPI.COMM_WORLD
        self.rank, self.size = self.world.rank, self.world.size
        self.local_rank = self.world.Split_type(MPI.COMM_TYPE_SHARED).rank
        self.grid = MPI.Compute_dims(self.size, 3)

    def region(self, name: str) -> AbstractContextManager[None]:
        return dvfs.region(name)

    def gather(self, value: Value) -> list[Value]:
        return self.world.allgather(value)

    def reduce(self, values: Any, operation: str = "SUM") -> Array:
        result = np.array(values)
        self.world.Allreduce(self.mpi.IN_PLACE, result, getattr(self.mpi, operation))
        return result

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        from mpi4py.run import set_abort_status

        try:
            yield
        except BaseException:
            set_abort_status(1)
            raise

    def counts_coming(self, counts_going: Sequence[int]) -> list[int]:
        return self.world.alltoall(counts_going)

    def exchange(self, outgoing: Sequence[Array], counts_coming: Sequence[int]) -> Array:
        """Send each rank its (particles, fields) array, and join what comes, in order of rank."""
        incoming = np.empty((sum(counts_coming), outgoing[0].shape[1]))
        parts = np.split(incoming, np.cumsum(counts_coming)[:-1])
        requests = [self.world.Irecv(part, rank) for rank, part in enumerate(parts) if part.size]
        requests += [
            self.world.Isend(part, rank) for rank, part in enumerate(outgoing) if part.size
        ]
        self.mpi.Request.Waitall(requests)
        return incoming


def join_ranks() -> Ranks:
    launched = next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), 1)
    if launched == 1 and "PALS_RANKID" not in os.environ:  # Cray's launcher tells no size
        return Ranks()
    try:
        ranks = MpiRanks()
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter without a library
        raise SimulationError(
            f"This is an MPI job, but MPI does not load ({error}). "
            "Load your site's MPI and run `pip install mpi4py`."
        ) from None
    if ranks.size < launched:
        raise SimulationError(
            f"{launched} ranks were launched, but MPI sees {ranks.size}. "
            "Use the launcher of the MPI library that mpi4py loads, or srun's --mpi option."
        )
    return ranks
