"""Real MPI. Run as a script, this file is the ranks' program."""

import os
import pickle
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import sph
from emulated import Cupy
from gpulib.cuda import to_host
from scipy.spatial import KDTree
from sphlib.ranks import join_ranks

CASES = ("turbulence", "evrard")
STEPS = 5
COMMUNICATION = {
    "MigrateParticles",
    "HaloParticles",
    "HaloDensity",
    "HaloDerivatives",
    "ReduceTimestep",
    "ReduceStirring",
    "GatherPositions",
}


def mpiexec(ranks, *words):
    launcher = Path(sys.executable).with_name("mpiexec")
    command = [launcher, "-n", str(ranks), sys.executable, *words]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def simulate(xp, ranks, case):
    simulation = sph.start(xp, ranks, case, side=12, seed=0)
    for _ in range(STEPS):
        sph.step(simulation)
    return simulation.time, to_host(xp, simulation.particles.packed(xp))


@pytest.mark.parametrize(("size", "backend"), [(2, "numpy"), (4, "numpy"), (3, "cuda")])
def test_any_number_of_ranks_gives_the_same_physics(size, backend):
    done = mpiexec(size, __file__, backend)
    assert done.returncode == 0, done.stderr
    ranks = pickle.loads(Path("ranks.pickle").read_bytes())

    assert [rank["local_rank"] for rank in ranks] == list(range(size))
    assert all(rank["regions"] >= COMMUNICATION for rank in ranks)
    for case in CASES:
        time, expected = simulate(np, sph.Ranks(), case)
        times, states = zip(*(rank[case] for rank in ranks), strict=True)
        assert times == pytest.approx([time] * size, rel=1e-10)
        found = np.hstack(states)
        twin = KDTree(found[:3].T).query(expected[:3].T)[1]
        assert sorted(twin) == list(range(found.shape[1]))
        np.testing.assert_allclose(found[:, twin], expected, rtol=1e-9, atol=1e-9)
        # Each rank has a fair share, and a part of space.
        whole = np.ptp(expected[:3], axis=1).prod()
        for state in states:
            assert state.shape[1] == pytest.approx(found.shape[1] / size, rel=0.25)
            assert np.ptp(np.percentile(state[:3], [5, 95], axis=1), axis=0).prod() < whole / size


def test_only_the_first_rank_speaks():
    done = mpiexec(2, sph.__file__, "--steps", "1", "--backend", "numpy")
    first, last = done.stdout.splitlines()
    assert first == "sph: 1,728 particles, 1 steps, 2 ranks, on numpy"
    assert done.returncode == 0 and "Mach 0.3" in last


def test_a_rank_that_fails_ends_the_job():
    program = (
        "import os, sph\n"
        "if os.environ['PMI_RANK'] == '1': sph.hydro.timestep = lambda *_: 0.0\n"
        "sph.main(['--backend', 'numpy'])"
    )
    done = mpiexec(2, "-c", program)
    assert done.returncode and "The time step became 0" in done.stderr


if __name__ == "__main__":
    ranks, regions = join_ranks(), set()
    sph.dvfs.region = lambda name, **work: nullcontext(regions.add(name))
    xp = Cupy() if sys.argv[1] == "cuda" else np
    own = {case: simulate(xp, ranks, case) for case in CASES}
    everyone = ranks.gather({**own, "regions": regions, "local_rank": ranks.local_rank})
    if ranks.rank == 0:
        Path("ranks.pickle").write_bytes(pickle.dumps(everyone))
