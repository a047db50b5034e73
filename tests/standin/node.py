"""A node with the stand-in driver: its GPUs, and the processes that a test starts on it."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

from standin.gpu import Gpu, attach

HERE = Path(__file__).parent
APP = str(HERE / "app.py")
LIBRARY = "libnvidia-ml.so.1"
PATIENCE_S = float(os.environ.get("STANDIN_PATIENCE_S", 90))
UNTOUCHED = (0, 0, 400, 1)  # as `Gpu.settings` gives them
ASK_DRIVER = "import pynvml as n; n.nvmlInit(); print(n.nvmlSystemGetDriverVersion())"


def build(folder):
    for source, target in (("standin.c", LIBRARY), ("full_disk.c", "full_disk.so")):
        options = ["-O1", "-shared", "-fPIC", "-pthread", "-o", folder / target]
        subprocess.run(["gcc", *options, HERE / source, "-lm"], check=True)
    return folder


def wait_for(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.005)
    return found


def write_policy(functions, path="policy.json", **more):
    """A bare number is a core clock."""
    axes = {n: v if isinstance(v, dict) else {"core_mhz": v} for n, v in functions.items()}
    Path(path).write_text(json.dumps({"format": 1, "functions": axes} | more))
    return path


def write_script(text, path="script.py"):
    Path(path).write_text(textwrap.dedent(text))
    return path


def read_summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_text())


def windows_in(folder="out"):
    """How many trials have reached the trace on disk."""
    notes = Path(folder).glob("trace/*/nodes/*/gpu-*/notes.jsonl")
    return sum(path.read_text().count('{"window"') for path in notes)


class Process(subprocess.Popen):
    """Its output goes to files, which a surviving child cannot keep a test waiting on."""

    def __init__(self, words, env, log, **options):
        self.out_path, self.err_path = log.with_suffix(".out"), log.with_suffix(".err")
        with self.out_path.open("w") as out, self.err_path.open("w") as err:
            usual = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            options = usual | {"start_new_session": True, "preexec_fn": _heed_signals} | options
            super().__init__(list(map(str, words)), env=env, text=True, **options)

    @property
    def out(self):
        return self.out_path.read_text()

    @property
    def said(self):
        """stderr, with wrapped lines joined."""
        return " ".join(self.err_path.read_text().split())

    @property
    def report(self):
        """The last line that app.py printed."""
        return json.loads(self.out.splitlines()[-1])

    def finish(self, status=0):
        """None accepts any status."""
        self.wait(PATIENCE_S)
        assert status in (None, self.returncode), self.err_path.read_text()
        assert "Traceback" not in self.said or "KeyboardInterrupt" in self.said, self.said
        return self


def _heed_signals():
    """A test run in the background hands down "ignored"."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)


class Node:
    def __init__(self, libraries, home):
        self.libraries, self.home, self.state = libraries, home, home / "standin-state"
        self.driver = attach(libraries / LIBRARY, self.state)
        self.driver.standin_create(1)
        self.gpus = [Gpu(self.driver, 0)]
        self.gpu = self.gpus[0]
        self.numbers = itertools.count()
        self.started = []
        self.env = {
            k: v for k, v in os.environ.items() if not k.startswith(("CUDA_", "ROCR_", "HIP_"))
        } | {
            "LD_LIBRARY_PATH": str(libraries),
            "STANDIN_STATE": str(self.state),
            "PYTHONPATH": f"{HERE.parent}:{HERE / 'fake'}",
            "DVFS_STATE_DIR": str(home / "state"),
            # Compiling pandas anew in every process would double the time of these tests.
            "PYTHONPYCACHEPREFIX": str(libraries / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def allow_writes(self):
        answer = subprocess.check_output([sys.executable, "-c", ASK_DRIVER], env=self.env)
        assert answer == b"stand-in\n", "pynvml has found another driver"
        del self.env["DVFS_READ_ONLY"]

    def with_gpus(self, count):
        self.driver.standin_set_gpus(count)
        self.gpus = [Gpu(self.driver, index) for index in range(count)]
        return self.gpus

    def fill_disk(self, folder):
        """The disk is full for as long as the returned file exists."""
        flag = self.home / "disk-is-full"
        self.env["LD_PRELOAD"] = str(self.libraries / "full_disk.so")
        self.env |= {"FULL_FLAG": str(flag), "FULL_FOLDER": str(Path(folder).resolve())}
        return flag

    def python(self, *words, env=None, **options):
        log = self.home / f"log-{next(self.numbers)}"
        self.started.append(
            Process([sys.executable, *words], self.env | (env or {}), log, **options)
        )
        return self.started[-1]

    def start(self, line, **options):
        """A dvfs command line, in which APP stands for app.py."""
        words = [APP if word == "APP" else word for word in line.split()]
        explores = words[0] in ("sweep", "tune", "verify")
        module = "standin.short_windows" if explores else "dvfs"
        return self.python("-m", module, *words, **options)

    def dvfs(self, line, status=0, **options):
        return self.start(line, **options).finish(status)

    def refuses(self, line, **options):
        """Returns the message, once it is clear that nothing ran and nothing was left behind."""
        before = [(gpu.settings(), gpu.kernels) for gpu in self.gpus]
        done = self.dvfs(line, 1, **options)
        assert [(gpu.settings(), gpu.kernels) for gpu in self.gpus] == before
        assert done.said.count("dvfs: ") == 1 and not done.out
        assert not Path("out").exists()
        return done.said

    def _processes(self):
        """Those started on this node, which alone carry its state file in their environment."""
        mark = f"STANDIN_STATE={self.state}".encode()
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                variables = (folder / "environ").read_bytes().split(b"\0")
                if mark in variables:
                    words = (folder / "cmdline").read_text().split("\0")
                    yield int(folder.name), words, variables

    def pids(self):
        """By role."""
        roles = {"dvfs.agent": "agent", "dvfs.guardian": "guardian", APP: "app"}
        return {
            next((roles[word] for word in words[1:4] if word in roles), "other"): pid
            for pid, words, _ in self._processes()
            if "--app" not in words
        }

    def is_quiet(self):
        return not any(self._processes())

    def kill(self, *pids, number=signal.SIGKILL):
        """All at once: none of them gets to see another die."""
        for each in (signal.SIGSTOP, number, signal.SIGCONT):
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, each)

    def kill_everything(self):
        found = list(self._processes())
        self.kill(*(pid for pid, _, _ in found))
        wait_for(self.is_quiet)
        for process in self.started:
            process.wait()
        for variable in {each for _, _, variables in found for each in variables}:
            if variable.startswith(b"DVFS_SESSION=/dev/shm/dvfs."):
                shutil.rmtree(variable.partition(b"=")[2], ignore_errors=True)
