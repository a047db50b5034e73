"""Build the native library on first use, and keep it. Standard library only."""

import json
import os
import shutil
import stat
import subprocess
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from dvfs.errors import DvfsError
from dvfs.instrument import variables
from dvfs.runtime import layout

SOURCES = Path(__file__).parent / "native"
LIBRARY_NAME = "libdvfs-native.so"
# `cc` comes last: on a Cray it is a wrapper that links MPI into whatever it builds.
COMPILERS = ("gcc", "clang", "cc")
FLAGS = ("-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread")
LINK_FLAGS = ("-Wl,-z,nodelete", "-ldl")  # the ends of threads call into it

# These libraries put a range around each of their calls. Those are too short to tune, and a wait
# for the GPU inside a collective can deadlock. Patterns for NVTX domains, in any letter case.
LIBRARY_DOMAINS = (
    *("nccl*", "rccl*", "nvshmem*", "mpi", "ucx", "ucc", "hpcx*"),
    *("cccl*", "cub", "thrust", "cuda", "cudart", "npp", "nvjpeg*", "nvcomp*", "optix"),
    *("cublas*", "cudnn*", "cudss*", "cufft*", "cufile*", "curand*", "cusolver*", "cusparse*"),
    *("cutensor*", "custatevec*", "cuquantum*", "tensorrt*", "dali", "tsl", "xla"),
    *("libcudf", "cudf*", "librmm", "rmm", "libkvikio", "raft", "cuml*", "cuvs"),
)


def constants_header() -> str:
    """So that the layout and the variables' names are written once, in Python."""
    values = vars(layout) | vars(variables) | {"LIBRARY_DOMAINS": LIBRARY_DOMAINS}
    return "".join(
        f"#define {name} {json.dumps(value).strip('[]')}\n"
        for name, value in values.items()
        if name.isupper() and isinstance(value, int | str | tuple)
    )


def _is_private(folder: Path) -> bool:
    """No other user can put a library there, or swap a folder on the way to it."""
    owners = (os.geteuid(), Path("/").stat().st_uid)  # root has another number in a container
    for path in (folder, *folder.parents):
        status = path.lstat()
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        is_sticky = status.st_mode & stat.S_ISVTX and path != folder
        if status.st_uid not in owners or (is_shared and not is_sticky):
            return False
    return True


def _cache_for(version: str) -> Path:
    """Where the home is read-only or open to a group, the node's temporary folder serves."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    spare = Path(os.environ.get("TMPDIR") or "/tmp", f"dvfs-{os.geteuid()}")
    for folder in filter(Path.is_absolute, (Path(home, "dvfs"), spare)):
        with suppress(OSError):
            folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            folder = folder.resolve()
            can_run = not os.statvfs(folder).f_flag & os.ST_NOEXEC
            is_built = os.path.lexists(folder / version)
            can_serve = is_built or os.access(folder, os.W_OK)
            if can_run and can_serve and _is_private(folder / version if is_built else folder):
                return folder
    raise DvfsError(
        "There is no safe place for its library. Set XDG_CACHE_HOME to a folder that you alone "
        "can write to."
    )


def library_path() -> Path:
    """Where the library for these sources and this kind of machine is, or will be."""
    texts = (path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]")))
    digest = zlib.crc32(b"".join(texts) + repr((constants_header(), FLAGS, LINK_FLAGS)).encode())
    libc = "libc"
    with suppress(OSError, ValueError):  # musl does not say
        libc = str(os.confstr("CS_GNU_LIBC_VERSION")).replace(" ", "")
    version = f"native-{os.uname().machine}-{libc}-{digest:08x}"
    return _cache_for(version) / version / LIBRARY_NAME


def build(library: Path) -> None:
    """Any number of ranks may do this at once, with no lock for a shared file system to lose.

    The first to rename its folder wins. A library is never replaced, since on NFS that would pull
    it from under the processes of other nodes.
    """
    with tempfile.TemporaryDirectory(dir=library.parent.parent, ignore_cleanup_errors=True) as work:
        made = Path(work, "made")
        made.mkdir(0o700)
        Path(work, "constants.h").write_text(constants_header())
        _compile(Path(work), made / LIBRARY_NAME)
        try:
            made.rename(library.parent)
        except OSError:
            if not library.exists():
                raise


def _compile(headers: Path, target: Path) -> None:
    trouble = "Its library needs a C compiler, once. Put gcc or clang on PATH."
    for compiler in filter(None, map(shutil.which, COMPILERS)):
        sources = sorted(SOURCES.glob("*.c"))
        done = subprocess.run(
            [compiler, *FLAGS, f"-I{headers}", "-o", target, *sources, *LINK_FLAGS],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if not done.returncode:
            return
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        trouble = f"{compiler} could not build its library ({cause}). Put a working gcc on PATH."
    raise DvfsError(trouble)
