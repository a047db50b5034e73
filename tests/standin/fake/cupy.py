"""As much of CuPy as dvfs and the tests use. Work goes to the stand-in's queue, and returns."""

import atexit
import ctypes
import fcntl
import os
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from standin.gpu import KERNELS, own_gpu

float32 = "float32"
FLOPS_PER_S, BYTES_PER_S = 2e13, 1e12
CONTEXT_S = 0.01  # a real one takes far longer to make
state = SimpleNamespace(contexts=set(), capturing=False, drains=0)


class Thread(threading.local):
    device, has_context, pushed = 0, False, None


_thread = Thread()


@contextmanager
def _holders(gpu):
    """The processes with a context on a GPU, to be changed. The driver shows two of them."""
    with Path(f"{os.environ['STANDIN_STATE']}.holders-{gpu.index}").open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        before = list(map(int, file.read().split()))
        pids = [pid for pid in before if Path(f"/proc/{pid}").exists()]
        yield pids
        file.truncate(0)
        file.write(" ".join(map(str, pids)))
        foreign = max(0, gpu.processes - len(before))  # that a test has set
        if pids:
            gpu.set(first_pid=gpu.first_pid if foreign else pids[0], last_pid=pids[-1])
        gpu.set(processes=foreign + len(pids))


def _release(gpu):
    with _holders(gpu) as pids:
        pids[:] = [pid for pid in pids if pid != os.getpid()]


def _gpu(index=None):
    """Like the CUDA runtime, it makes a context where it finds none."""
    index = _thread.device if index is None else index
    gpu, _thread.has_context = own_gpu(index), True
    if index not in state.contexts:
        state.contexts.add(index)
        time.sleep(CONTEXT_S)
        with _holders(gpu) as pids:
            pids += {os.getpid()} - set(pids)
        atexit.register(_release, gpu)
    return gpu


def _drain(gpu):
    if state.capturing:
        raise RuntimeError("operation not permitted when stream is capturing")
    state.drains += 1
    gpu.synchronize()


class Device:
    def __init__(self, index=None):
        self.id = _thread.device if index is None else index

    @property
    def pci_bus_id(self):
        return f"0000:{7 + own_gpu(self.id).index:02X}:00.0"

    def use(self):
        _thread.device = self.id
        _gpu()

    def __enter__(self):
        vars(_thread).setdefault("outer", []).append(_thread.device)
        self.use()
        return self

    def __exit__(self, *error):
        _thread.device = _thread.outer.pop()
        _thread.has_context = _thread.device in state.contexts

    def synchronize(self):
        _drain(_gpu(self.id))
        _gpu()  # it switches back


class Driver:
    """What dvfs asks of the libcuda that the real CuPy loads. Nothing returned means success."""

    def cuDeviceGetCount(self, count):
        count[0] = max(state.contexts, default=-1) + 1

    def cuDevicePrimaryCtxGetState(self, index, flags, active):
        active[0] = index in state.contexts

    def cuDevicePrimaryCtxRetain(self, context, index):
        assert index in state.contexts
        context[0] = index + 1

    def cuDevicePrimaryCtxRelease_v2(self, index):
        pass

    def cuCtxPushCurrent_v2(self, context):
        _thread.pushed = context.value - 1

    def cuCtxPopCurrent_v2(self, context):
        _thread.pushed = None

    def cuCtxSynchronize(self):
        _drain(own_gpu(_thread.pushed))


class Library(ctypes.CDLL):
    def __new__(cls, name, *more, **options):
        return Driver() if name == "libcuda.so.1" else super().__new__(cls)


ctypes.CDLL = Library
cuda = SimpleNamespace(
    Device=Device,
    driver=SimpleNamespace(ctxGetCurrent=lambda: int(_thread.has_context)),
    runtime=SimpleNamespace(is_hip=False, getDevice=lambda: _thread.device),
    get_current_stream=lambda: SimpleNamespace(is_capturing=lambda: state.capturing),
)


def launch(name, work=1.0):
    _gpu().launch(KERNELS[name], work)


class ndarray:
    def __init__(self, side):
        self.side = side

    def __matmul__(self, other):
        launch("compute", 2 * self.side**3 / FLOPS_PER_S / KERNELS["compute"].top_s)
        return self

    def __add__(self, other):
        launch("memory", 12 * self.side**2 / BYTES_PER_S / KERNELS["memory"].top_s)
        return self


def ones(shape, dtype):
    _gpu()
    return ndarray(shape[0])
