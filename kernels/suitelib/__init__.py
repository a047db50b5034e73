"""The programs of `suite.py`. Each kind has a module, and a .cu file of the same name."""

from suitelib.compute import Gemm, MriQ, NBody
from suitelib.irregular import Bfs, Spmv, Sssp
from suitelib.memory import Stencil, Transpose, Triad
from suitelib.program import Program

PROGRAMS: dict[str, type[Program]] = {
    "gemm": Gemm,
    "nbody": NBody,
    "mriq": MriQ,
    "triad": Triad,
    "stencil": Stencil,
    "transpose": Transpose,
    "bfs": Bfs,
    "sssp": Sssp,
    "spmv": Spmv,
}
