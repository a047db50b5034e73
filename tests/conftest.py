import os
import shutil
import subprocess
import threading
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("standin")

# Before anything imports dvfs. Only the stand-in's fixture clears it, for its own subprocesses.
os.environ["DVFS_READ_ONLY"] = "1"
for name in ("DVFS_SESSION", "DVFS_SCOPE", "DVFS_CONTROL", "SUDO_UID"):
    os.environ.pop(name, None)
# The tests run side by side, and small matrices gain nothing from threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@cache
def has_gpu():
    if not Path("/dev/nvidiactl").exists() or not shutil.which("nvidia-smi"):
        return False
    return b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("DVFS_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("DVFS_SYSFS", str(tmp_path / "sys"))  # never this machine's sensors
    monkeypatch.setenv("ZEUSD_SOCK_PATH", str(tmp_path / "no-zeusd"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def standin_libraries(tmp_path_factory):
    from standin.node import build

    if Path("/dev/nvidiactl").exists():
        pytest.skip("the stand-in driver is not used beside a real one")
    if not shutil.which("gcc"):
        pytest.skip("the stand-in driver needs gcc")
    return build(tmp_path_factory.mktemp("standin"))


@pytest.fixture
def node(standin_libraries, tmp_path, own_folders):
    """A node with one stand-in GPU, which its processes may write to."""
    from standin.node import Node

    node = Node(standin_libraries, tmp_path)
    node.allow_writes()
    yield node
    node.kill_everything()
    for thread in threading.enumerate():  # it would go on into the next test's state
        if thread.name == "counter check":
            thread.join()
