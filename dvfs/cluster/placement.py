"""Where a process stands in a job of several ranks, from its launcher's variables."""

import hashlib
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dvfs.errors import say

Variables = Mapping[str, str]

SLURM_STEP = ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
# Rank, size, size on this node, and what names the launch. Slurm comes last, because the others
# inherit its variables. A batch script has SLURM_NTASKS, but only a step has SLURM_STEP_NUM_TASKS.
LAUNCHERS = (
    (
        *("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
        ("SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"),
    ),
    (
        *("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
        ("SLURM_JOB_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    ),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", ("PALS_APID", *SLURM_STEP)),
    ("PALS_RANKID", None, "PALS_LOCAL_SIZE", ("PALS_APID",)),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE", SLURM_STEP),
)


@dataclass(frozen=True)
class Placement:
    rank: int
    size: int | None  # None where the launcher does not say
    local_size: int | None
    launch: tuple[str, ...]  # the same in every rank of one launch
    is_reused: bool = False  # the next launch may have the same

    @property
    def is_lead(self) -> bool:
        return self.rank == 0


def placement_in(env: Variables) -> Placement | None:
    """None for a process that is alone."""
    for rank_name, size_name, local_name, launch_names in LAUNCHERS:
        rank, size, local = (_whole(env, name) for name in (rank_name, size_name, local_name))
        if rank is not None and (size is not None or size_name is None):
            launch = tuple(env.get(name, "") for name in launch_names)
            return None if size == 1 else Placement(rank, size, local, launch, rank_name == "RANK")
    return None


def _whole(env: Variables, name: str | None) -> int | None:
    text = env.get(name or "", "")
    return int(text) if text.isdecimal() else None


def say_once(text: str) -> None:
    """What every rank finds, the lead alone says."""
    placement = placement_in(os.environ)
    if placement is None or placement.is_lead:
        say(text)


def host_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def identity(pid: int, env: Variables) -> tuple[str, ...] | None:
    """What a process has in common with the other ranks of its launch, and with nothing else that
    runs now. None if its launcher gives nothing to go by."""
    placement = placement_in(env)
    if placement is None:
        return None
    port = next(_hydra_ports(pid), None) if "HYDI_CONTROL_FD" in env else None
    names = (port,) if port else placement.launch
    return (str(placement.size), *names) if any(names) else None


def job_name(placement: Placement) -> str:
    """The same in every rank of this launch, and fit for a file name."""
    job, step = (os.environ.get(name, "") for name in SLURM_STEP[:2])
    is_slurms = "HYDI_CONTROL_FD" not in os.environ and placement.launch[-3:] == (job, step, "")
    if is_slurms and (job + step).isdecimal():
        return f"job-{job}.{step}"
    digest = short_hash(identity(os.getpid(), os.environ) or (placement.size, placement.launch))
    return f"job-{job}-{digest}" if job.isdecimal() else f"job-{digest}"


def short_hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:10]


def _hydra_ports(pid: int) -> Iterator[str]:
    """MPICH names its launch in no variable. Its daemons all call home to one address."""
    with suppress(OSError):
        while pid:
            words = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
            if "--control-port" in words:
                yield words[words.index("--control-port") + 1]
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def environment_of(pid: int) -> dict[str, str] | None:
    """As the process started with it. Empty for another user's, and None if there is none."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except PermissionError:
        return {}
    except OSError:
        return None
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def reachable_devices() -> list[str]:
    """With `--gpus-per-task` these differ between ranks, and no one agent can serve them all."""
    files = [*Path("/dev").glob("nvidia[0-9]*"), *Path("/dev/dri").glob("renderD*")]
    return sorted(path.name for path in files if os.access(path, os.R_OK))


def holds_all_cpus() -> bool:
    """Slurm lists the job's CPUs as in 72(x2),36. A step may use fewer."""
    allotted = re.findall(r"(?<![x\d])\d+", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return all(int(count) >= (os.cpu_count() or 1) for count in allotted)


def leave_interactive_step() -> None:
    """A shell from `srun -n 4 --pty` is rank 0 of a step whose other ranks run no command."""
    if os.isatty(0):  # steps that are started from it inherit its variables, and not its terminal
        os.environ.pop("SLURM_STEP_NUM_TASKS", None)
