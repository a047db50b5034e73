"""As much of CuPy as dvfs and the tests use. Work goes to the stand-in's queue, and returns."""

import atexit
from types import SimpleNamespace

from standin.gpu import KERNELS, own_gpu

float32 = "float32"
FLOPS_PER_S, BYTES_PER_S = 2e13, 1e12
state = SimpleNamespace(device=0, has_context=False, capturing=False, drains=0)


def _gpu():
    if not state.has_context:
        state.has_context = True
        own_gpu(state.device).set(processes=own_gpu(state.device).processes + 1)
        atexit.register(own_gpu(state.device).set, processes=0)
    return own_gpu(state.device)


class Device:
    def __init__(self, index=None):
        self.id = state.device if index is None else index

    @property
    def pci_bus_id(self):
        return f"0000:{7 + own_gpu(self.id).index:02X}:00.0"

    def use(self):
        state.device = self.id
        _gpu()

    def synchronize(self):
        if state.capturing:
            raise RuntimeError("operation not permitted when stream is capturing")
        state.drains += 1
        _gpu().synchronize()


cuda = SimpleNamespace(
    Device=Device,
    driver=SimpleNamespace(ctxGetCurrent=lambda: int(state.has_context)),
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
