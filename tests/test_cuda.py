"""The workloads' CUDA source: compiled by NVRTC, and run on the CPU and on a GPU against NumPy."""

import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sph
import suite
from cuda.bindings import nvrtc
from emulated import Cupy
from gpulib.cuda import COMPILER_OPTIONS, read_source
from sphlib import gpu
from suitelib import PROGRAMS
from test_sph import brute_force_neighbors, run, scattered

SOURCES = sorted(Path(sph.__file__).parent.rglob("*.cu"))


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    return Cupy() if request.param == "emulated" else pytest.importorskip("cupy")


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_nvrtc_compiles_it_without_a_warning(path):
    _, program = nvrtc.nvrtcCreateProgram(read_source(path).encode(), path.name.encode(), 0, [], [])
    options = [option.encode() for option in (*COMPILER_OPTIONS, "--gpu-architecture=sm_80")]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    assert log.decode().strip("\0") == ""
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.parametrize("support", [0.33, 0.07])
@pytest.mark.parametrize("clustering", [1, 3])
def test_the_cell_search_matches_brute_force(cupy, support, clustering):
    host = scattered(support, clustering)
    moved = replace(host, position=cupy.asarray(host.position), support=cupy.asarray(host.support))
    found = gpu.find_neighbors(cupy, moved, owned=300)
    lists = np.split(cupy.asnumpy(found.index), cupy.asnumpy(found.first)[1:-1])
    expected = brute_force_neighbors(host)[:300]
    assert [sorted(row) for row in lists] == [list(np.flatnonzero(row)) for row in expected]


@pytest.mark.parametrize("case", sph.CASES)
def test_sph_agrees_with_numpy(cupy, case):
    expected, found = (run(steps=8, case=case, side=11, xp=xp) for xp in (np, cupy))
    sph.check(found)
    assert found.time == pytest.approx(expected.time, rel=1e-10)
    states = cupy.asnumpy(found.particles.packed(cupy)), expected.particles.packed(np)
    # Rounding decides the order of particles that lie on a face of a cell.
    np.testing.assert_allclose(*np.sort(states, axis=2), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("case", sph.CASES)
def test_the_memory_of_sph_is_linear_in_the_particles(case):
    cupy, bytes_per_particle = Cupy(), []
    run(steps=1, case=case, xp=cupy)  # compiles
    for side in (14, 28):
        tracemalloc.start()
        count = run(steps=1, case=case, side=side, xp=cupy).particles.count
        bytes_per_particle.append(tracemalloc.get_traced_memory()[1] / count)
        tracemalloc.stop()
    small, large = bytes_per_particle
    assert large < min(1.15 * small, 1500)


def test_a_rank_takes_the_gpu_of_its_place_on_the_node(monkeypatch):
    cupy = Cupy(gpus=4)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(sph.Ranks, "local_rank", 6)
    sph.main(["--side", "9", "--steps", "1"])
    assert cupy.used == [2]


@pytest.mark.parametrize("variant", suite.VARIANTS, ids=lambda variant: variant.region)
def test_the_suite_agrees_with_numpy(cupy, variant):
    kind = PROGRAMS[variant.program]
    # A last block or tile is partly empty, and there are several.
    elements = 77**2 if variant.program in ("gemm", "transpose", "stencil") else 333
    expected, found = (
        kind(xp, variant.implementation, variant.input, elements / kind.elements[xp.__name__], 0)
        for xp in (np, cupy)
    )
    for program in (expected, found, found):
        program.run()
    assert found.is_right()
    limit = kind.tolerance * np.abs(expected.result).max()
    np.testing.assert_allclose(cupy.asnumpy(found.result), expected.result, rtol=0, atol=limit)
    assert found.flops == expected.flops
    # A relaxation can use a distance of the same round, so its work depends on the threads' order.
    assert found.bytes == pytest.approx(expected.bytes, rel=0.5 if variant.program == "sssp" else 0)


def test_the_suite_runs_on_cupy_from_its_command_line(cupy, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    suite.main(["--size", "1e-5", "--steps", "1", "--repeats", "2"])
    assert capsys.readouterr().out.endswith("on cupy\nsuite: all results are right\n")
