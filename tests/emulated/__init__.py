"""A CuPy for machines without a GPU, which runs the workloads' CUDA source on the CPU.

g++ compiles the source behind `cuda.h`. Arrays are NumPy's, in a wrapper that keeps device and host
apart as CuPy does. This proves a kernel's logic and its launch, but nothing about races or speed.
"""

import ctypes
import operator
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

SIGNATURE_CODES = {"float64": "d", "float32": "f", "int64": "l", "int32": "i", "uint64": "u"}


def unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("A host array reached the device.")
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap, value))
    return value.data if isinstance(value, DeviceArray) else value


def wrap(value):
    return DeviceArray(value) if isinstance(value, np.ndarray | np.generic) else value


def on_device(function):
    def call(*arguments, **options):
        options = {name: unwrap(value) for name, value in options.items()}
        return wrap(function(*unwrap(arguments), **options))

    return call


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, data):
        self.data = np.asarray(data)

    def __array__(self, *_, **__):
        raise TypeError("A device array reached the host without asnumpy.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_device(getattr(ufunc, method))(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(self.data, name)
        return on_device(found) if callable(found) else wrap(found)

    def __iter__(self):
        return map(wrap, self.data)

    __getitem__, __setitem__ = on_device(operator.getitem), on_device(operator.setitem)
    __len__, __int__, __float__, __bool__ = map(on_device, (len, int, float, bool))


@cache
def build(source, options):
    entries = "".join(f"ENTRY({name})\n" for name in re.findall(r"^KERNEL (\w+)", source, re.M))
    with tempfile.TemporaryDirectory() as folder:
        library, header = Path(folder, "kernels.so"), Path(__file__).with_name("cuda.h")
        command = ["g++", *options, "-O2", "-shared", "-fPIC", "-include", header, "-xc++", "-"]
        subprocess.run([*command, "-o", library], input=source + entries, text=True, check=True)
        return ctypes.CDLL(str(library))


class RawKernel:
    def __init__(self, source, name, options):
        library = build(source, options)
        self.entry = getattr(library, f"launch_{name}")
        self.signature = ctypes.c_char_p.in_dll(library, f"signature_{name}").value.decode()

    def __call__(self, grid, block, arguments):
        # Like CuPy, pass an array's address, an int as 64 bits and a float as a double.
        codes, values = "", []
        for argument in arguments:
            data = np.asarray(unwrap(argument))
            code, is_array = SIGNATURE_CODES[data.dtype.name], isinstance(argument, DeviceArray)
            assert data.flags.c_contiguous
            codes += code.upper() if is_array else code
            values.append(np.array(data.ctypes.data) if is_array else data)
        assert codes == self.signature, "the arguments do not have the kernel's types"
        assert grid[0] > 0
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        self.entry(*grid, *block, addresses)


class Cupy(ModuleType):
    ndarray, RawKernel = DeviceArray, RawKernel

    def __init__(self, gpus=1):
        super().__init__("cupy")
        self.used = []
        self.cuda = SimpleNamespace(
            runtime=SimpleNamespace(getDeviceCount=lambda: gpus),
            Device=lambda index: SimpleNamespace(use=lambda: self.used.append(index)),
        )

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(np, name)
        return on_device(found) if callable(found) and not isinstance(found, type) else found

    def asarray(self, array):
        return array if isinstance(array, DeviceArray) else DeviceArray(np.array(array))

    def asnumpy(self, array):
        return array.data.copy()
