"""The stand-in node inside the test's own process, for tests of the devices and the keeper."""

import sys

import pynvml
import pytest

from dvfs.devices import amd_library
from dvfs.devices.select import all_gpus
from standin import gpu
from standin.node import HERE
from standin.ways import Zeusd


@pytest.fixture
def find(node, monkeypatch):
    """Takes on the node's environment, and returns its GPUs as a new process would find them."""
    monkeypatch.setattr(pynvml, "nvmlLib", node.driver)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(gpu, "attach", lambda *_: node.driver)
    monkeypatch.syspath_prepend(HERE / "fake")

    def forget():
        sys.modules.pop("amdsmi", None)
        amd_library.load.cache_clear()

    def find():
        forget()
        for name, value in node.env.items():
            monkeypatch.setenv(name, value)
        gpus = all_gpus()
        assert {each.info.driver for each in gpus} == {"stand-in"}
        monkeypatch.delenv("DVFS_READ_ONLY", raising=False)
        return gpus

    yield find
    forget()


@pytest.fixture
def zeusd(node):
    server = Zeusd(node)
    yield server
    server.stop()
