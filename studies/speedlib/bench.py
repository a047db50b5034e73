"""Run a program in a fresh process, and say what it cost."""

import itertools
import json
import os
import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from dvfs.devices.select import visible_gpus
from dvfs.errors import DvfsError

APPS = Path(__file__).with_name("apps")
PYTHON, DVFS = (sys.executable,), (sys.executable, "-m", "dvfs")
SIMULATOR = ("--device", "sim:a100")
PEERS = ("zeus", "perun")


class Row(NamedTuple):
    what: str
    target: str
    dvfs: str
    zeus: str = ""
    perun: str = ""
    is_met: bool | None = None


@dataclass(frozen=True)
class Done:
    started_s: float  # by the monotonic clock, which all processes share
    wall_s: float
    output: str

    @property
    def figures(self) -> Any:
        """The last line of JSON that the program printed."""
        return json.loads([line for line in self.output.splitlines() if line[:1] == "{"][-1])


class Bench:
    def __init__(self, folder: Path, quick: bool, seed: int, sets_clocks: bool) -> None:
        self.folder, self.quick, self.seed, self._numbers = folder, quick, seed, itertools.count()
        self.env = dict(os.environ)
        if not sets_clocks:
            self.env["DVFS_READ_ONLY"] = "1"
        # An installed package has its bytecode compiled, so every tool gets that here.
        if self.env.pop("PYTHONDONTWRITEBYTECODE", None) and not quick:
            self.env.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        try:
            self.gpu = visible_gpus(None)[0].info
        except DvfsError:
            self.gpu = None  # type: ignore[assignment]
        self.device = () if self.gpu else SIMULATOR
        self.sets_clocks = sets_clocks and bool(self.gpu)

    def conditions(self) -> str:
        gpu = f"{self.gpu.name}, driver {self.gpu.driver}" if self.gpu else "SIMULATED A100"
        if self.gpu and not any(Path("/dev", name).exists() for name in ("nvidiactl", "kfd")):
            gpu += " (a STAND-IN: there is no GPU device)"
        return (
            f"GPU: {gpu}. Python {platform.python_version()}, {os.cpu_count()} cores, load "
            f"{os.getloadavg()[0]:.1f} at the start, seed {self.seed}."
            + " QUICK: the inputs are tiny."
            * self.quick
        )

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def new_path(self, suffix: str = "") -> Path:
        return self.folder / f"{next(self._numbers)}{suffix}"

    def run(self, *words: object) -> Done:
        started_s = time.monotonic()
        done = subprocess.run(
            list(map(str, words)), cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{done.args} failed:\n{done.stderr[-2000:]}")
        return Done(started_s, time.monotonic() - started_s, done.stdout)

    def measure(self, app: Path, *arguments: object) -> tuple[Done, Path]:
        out = self.new_path()
        words = ("measure", *self.device, "--out", out, "--app", app, "--", *arguments)
        return self.run(*DVFS, *words), out

    def under(self, tool: str, app: Path, *arguments: object) -> Done:
        """Zeus has no command, so the application starts its monitor."""
        if tool == "dvfs":
            return self.measure(app, *arguments)[0]
        command = ("-m", "perun", "monitor") if tool == "perun" else ()
        return self.run(*PYTHON, *command, app, *arguments)

    def lacks(self, tool: str) -> str | None:
        """Why a tool cannot be timed."""
        if tool == "dvfs":
            return None
        return "not installed" if not find_spec(tool) else None if self.gpu else "needs a GPU"
