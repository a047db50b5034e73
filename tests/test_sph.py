import math
import os
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import sph
from sphlib import cases, cpu, hydro
from sphlib.octree import build_octree
from sphlib.particles import morton_keys, wrap_and_sort
from sphlib.ranks import Ranks
from sphlib.stirring import Stirring
from sphlib.vectors import dot

HYDRO = [
    "DomainDecompAndSync",
    "FindNeighbors",
    "Density",
    "EquationOfState",
    "IADVelocityDivCurl",
    "MomentumEnergy",
]
REGIONS = {
    "turbulence": [*HYDRO, "Stirring", "Timestep", "UpdateQuantities"],
    "evrard": [*HYDRO, "BuildTree", "Gravity", "Timestep", "UpdateQuantities"],
}


def run(steps, case="turbulence", seed=0, side=sph.MIN_SIDE, xp=np):
    simulation = sph.start(xp, Ranks(), case, side, seed)
    for _ in range(steps):
        sph.step(simulation)
    return simulation


def on_lattice(side=10):
    return run(steps=0, side=side).particles


def disordered(side=10):
    random = np.random.default_rng(1)
    particles = on_lattice(side)
    shape = particles.position.shape
    return replace(
        particles,
        position=(particles.position + random.uniform(-0.4, 0.4, shape) / side) % 1,
        velocity=random.normal(0, 0.3, shape),
        internal_energy=particles.internal_energy * random.uniform(0.5, 1.5, particles.count),
        support=particles.support * random.uniform(0.8, 1.1, particles.count),
    )


def scattered(support, clustering):
    random = np.random.default_rng(2)
    position = random.random((3, 400)) ** clustering
    position[:, 0] = 1.0, 0.0, 1.0  # wrapping can round to either face of the box
    support = support * random.uniform(0.2, 1, 400)
    return replace(on_lattice(), position=position, support=support)


def brute_force_neighbors(particles):
    gap = particles.position[:, None, :] - particles.position[:, :, None]
    distance = np.linalg.norm(gap - np.rint(gap), axis=0)
    return (distance < particles.support[:, None]) & ~np.eye(particles.count, dtype=bool)


def evaluate(particles):
    pairs = cpu.find_neighbors(np, particles, particles.count)
    gas = hydro.equation_of_state(np, particles, cpu.density(np, particles, pairs))
    derivatives = cpu.velocity_derivatives(np, particles, pairs, gas.density)
    return gas, derivatives, cpu.momentum_energy(np, particles, pairs, gas, derivatives)


def test_morton_keys_interleave_the_bits_of_the_coordinates():
    cells = np.random.default_rng(0).integers(2**21, size=(3, 50))
    expected = sum(
        ((cells[axis] >> bit) & 1) << (3 * bit + 2 - axis) for axis in range(3) for bit in range(21)
    )
    np.testing.assert_array_equal(morton_keys(np, (cells + 0.5) / 2**21), expected)


def test_sorting_wraps_and_keeps_each_particle_whole():
    before = disordered()
    before = replace(before, internal_energy=np.arange(before.count))
    boxes = np.random.default_rng(0).integers(-2, 3, before.position.shape)
    after = wrap_and_sort(np, replace(before, position=before.position + boxes))

    origin = after.internal_energy.astype(int)
    assert sorted(origin) == list(range(before.count))
    np.testing.assert_allclose(after.position, before.position[:, origin], atol=1e-14)
    np.testing.assert_array_equal(after.velocity, before.velocity[:, origin])
    assert (np.diff(morton_keys(np, after.position)) > 0).all()


@pytest.mark.parametrize("support", [0.33, 0.07])
@pytest.mark.parametrize("clustering", [1, 3])
def test_neighbor_search_matches_brute_force(support, clustering):
    particles = scattered(support, clustering)
    sees = brute_force_neighbors(particles)
    pairs = cpu.find_neighbors(np, particles, particles.count)
    found = sorted(np.sort([pairs.i, pairs.j], axis=0).T.tolist())
    assert found == np.argwhere(np.triu(sees | sees.T)).tolist()
    assert pairs.visits == sees.sum()


@pytest.mark.parametrize("side", [sph.MIN_SIDE, 12])
def test_a_lattice_has_unit_density_and_no_pressure_force(side):
    particles = on_lattice(side)
    gas, _, rates = evaluate(replace(particles, velocity=0 * particles.velocity))
    np.testing.assert_allclose(gas.density, 1, rtol=0.01)
    np.testing.assert_allclose(gas.sound_speed, 1)
    np.testing.assert_allclose(rates.acceleration, 0, atol=1e-10)


def test_divergence_and_curl_of_a_linear_flow_are_exact():
    particles = disordered()
    gradient = np.array([[0.3, -1.0, 0.5], [2.0, 0.7, -0.2], [1.5, 0.9, -0.4]])
    _, derivatives, _ = evaluate(replace(particles, velocity=gradient @ particles.position))

    # A linear flow jumps at the faces of a periodic box.
    inside = (np.abs(particles.position - 0.5) < 0.5 - particles.support.max()).all(axis=0)
    assert inside.sum() > 10
    np.testing.assert_allclose(derivatives.divergence[inside], 0.6, rtol=1e-4)
    np.testing.assert_allclose(derivatives.curl[:, inside].T - [1.1, -1.0, 3.0], 0, atol=1e-4)


def test_acceleration_follows_the_pressure_gradient():
    particles = on_lattice(16)
    phase = 2 * math.pi * particles.position[0]
    energy = particles.internal_energy * (1 + 0.1 * np.sin(phase))
    _, _, rates = evaluate(
        replace(particles, velocity=0 * particles.velocity, internal_energy=energy)
    )
    peak = 0.1 * 2 * math.pi / particles.gamma
    np.testing.assert_allclose(rates.acceleration[0], -peak * np.cos(phase), atol=0.06 * peak)


def test_forces_conserve_momentum_and_energy():
    particles = disordered()
    _, _, rates = evaluate(particles)
    power = dot(particles.velocity, rates.acceleration)

    assert np.abs(rates.acceleration).mean() > 0.1
    np.testing.assert_allclose(rates.acceleration.mean(axis=1), 0, atol=1e-13)
    assert abs(power.sum()) > 1
    assert rates.heating.sum() == pytest.approx(-power.sum(), rel=1e-11)


def test_viscosity_heats_a_compression_and_spares_a_shear():
    particles = on_lattice()
    wave = 0.3 * np.sin(2 * math.pi * particles.position[0])
    compression, shear = (
        evaluate(replace(particles, velocity=np.outer(direction, wave)))[2].heating.mean()
        for direction in ([1, 0, 0], [0, 1, 0])
    )
    assert compression > 0.01
    assert abs(shear) < 1e-6 * compression


def test_compression_and_acceleration_shorten_the_time_step():
    particles = on_lattice()
    expanding, still, compressing, falling = (
        hydro.timestep(np, particles, divergence, pull * np.ones((3, particles.count)))
        for divergence, pull in [(5.0, 0), (0.0, 0), (-5.0, 0), (0.0, 10)]
    )
    assert expanding == still == pytest.approx(hydro.COURANT * particles.support[0] / 2)
    assert max(compressing, falling) < still / 2


def test_stirring_is_solenoidal_and_keeps_its_strength():
    stirring, position = Stirring(seed=3), cases.lattice(np, 6, Ranks())
    strengths = []
    for _ in range(100):
        stirring.evolve(dt=1.0)
        field = cpu.stir(np, position, stirring)
        strengths.append(dot(field, field).mean())
    assert np.mean(strengths) == pytest.approx(1, rel=0.1)

    spectrum = np.fft.fftn(field.reshape(3, 6, 6, 6), axes=(1, 2, 3))
    wavevector = np.meshgrid(*[np.fft.fftfreq(6)] * 3, indexing="ij")
    np.testing.assert_allclose(dot(wavevector, spectrum), 0, atol=1e-12)


def test_a_driven_run_stays_subsonic_and_conserves_momentum():
    velocity = run(steps=30).particles.velocity
    assert 0.15 < math.sqrt(dot(velocity, velocity).mean()) < 0.6
    np.testing.assert_allclose(velocity.mean(axis=1), 0, atol=1e-14)


def test_the_seed_decides_the_run():
    first, again, other = (run(steps=2, seed=seed).particles.velocity for seed in (5, 5, 6))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_tree_agrees_with_direct_summation():
    position, softening = np.random.default_rng(4).normal(size=(3, 1000)) ** 3, 0.01
    position[:, 1] = position[:, 0]  # no cell can part these two
    gap = position[:, None, :] - position[:, :, None]
    inverse = 1 / np.sqrt(dot(gap, gap) + softening**2)
    exact_pull, exact_potential = (gap * inverse**3).mean(axis=2), -inverse.mean(axis=1)

    tree = build_octree(np, position, mass=1 / 1000)
    pull, potential, visits = cpu.gravity(np, position, tree, softening)
    error = np.linalg.norm(pull - exact_pull, axis=0) / np.linalg.norm(exact_pull, axis=0)
    assert np.median(error) < 0.01 and np.percentile(error, 99) < 0.05
    np.testing.assert_allclose(potential, exact_potential, rtol=0.01)
    assert tree.count < 2000 and visits < 1000**2 / 2

    all_open = replace(tree, opening_squared=np.where(tree.opening_squared > 0, np.inf, 0))
    pull, _, _ = cpu.gravity(np, position, all_open, softening)
    np.testing.assert_allclose(pull, exact_pull, atol=1e-7)


def test_the_evrard_cloud_starts_with_its_known_energy():
    simulation = run(steps=0, case="evrard", side=20)
    expected = [0, 0.05, -2 / 3]
    assert simulation.case.energies(simulation.particles) == pytest.approx(expected, rel=0.01)


def test_the_evrard_cloud_collapses_rebounds_and_conserves_energy():
    simulation, history = run(steps=0, case="evrard"), []
    while simulation.time < 2:
        for _ in range(4):
            sph.step(simulation)
        history.append([simulation.time, *simulation.case.energies(simulation.particles)])
    time, kinetic, thermal, potential = np.array(history).T

    assert 0.9 < time[potential.argmin()] < 1.4
    assert potential.min() < -1.2 and potential[-1] > potential.min() + 0.3
    assert thermal.max() > 0.5
    total = kinetic + thermal + potential
    np.testing.assert_allclose(total, simulation.case.initial_energy, rtol=0.01)


@pytest.fixture
def declared(monkeypatch):
    calls = []

    def region(name, **work):
        calls.append((name, work))
        return nullcontext()

    monkeypatch.setattr(sph.dvfs, "region", region)
    return calls


@pytest.mark.parametrize("case", REGIONS)
def test_each_step_runs_the_regions_in_order(declared, case):
    run(steps=2, case=case)
    assert [name for name, _ in declared] == REGIONS[case] * 2
    # An array here would make a GPU wait.
    assert all(type(work[key]) is int for _, work in declared for key in ("flops", "bytes"))


def test_declared_work_grows_with_the_particles(declared):
    run(steps=1, side=9)
    run(steps=1, side=18)
    for (_, small), (_, large) in zip(declared[:9], declared[9:], strict=True):
        for amount in ("flops", "bytes"):
            assert large[amount] == 8 * small[amount] > 0


@pytest.mark.parametrize(
    ("case", "scale", "shift", "complaint"),
    [
        ("turbulence", math.nan, 0, "not finite"),
        ("turbulence", 4, 0, "subsonic"),
        ("turbulence", 1, 1e-6, "Momentum"),
        ("evrard", 1, 0.2, "Energy"),
    ],
)
def test_the_check_rejects_a_wrong_result(case, scale, shift, complaint):
    simulation = run(steps=0, case=case)
    velocity = scale * simulation.particles.velocity + shift
    simulation.particles = replace(simulation.particles, velocity=velocity)
    with pytest.raises(sph.SimulationError, match=complaint):
        sph.check(simulation)


def test_a_long_collapse_may_drift_further():
    simulation = run(steps=0, case="evrard")
    simulation.case.initial_energy *= 1.05  # what the smallest cloud drifts by time 80
    simulation.time = 80
    assert "energy drift 4.8e-02" in sph.check(simulation)


def test_the_script_runs_from_any_folder(tmp_path):
    command = [sys.executable, sph.__file__, "--backend", "numpy", "--steps", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    first, last = done.stdout.splitlines()
    assert first == "sph: 1,728 particles, 2 steps, on numpy"
    assert "Mach 0.3" in last and "momentum drift" in last


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("--side=8", "at least 9"),
        ("--side=big", "whole number"),
        ("--steps=0", "at least 1"),
        ("--seed=-1", "at least 0"),
        ("--backend=cupy", "Try --backend numpy"),
    ],
)
def test_bad_options_get_advice(option, advice, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SystemExit, match="2"):
        sph.main([option])
    assert advice in capsys.readouterr().err


def test_auto_falls_back_to_numpy_and_says_why(monkeypatch, capsys):
    def no_driver():
        raise RuntimeError("no driver")

    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=no_driver)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    sph.main(["--steps", "1"])
    assert "on numpy (CuPy cannot start: no driver)" in capsys.readouterr().out


def test_a_batch_script_of_many_tasks_is_one_process_without_mpi(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    sph.main(["--steps", "1", "--backend", "numpy"])
    assert "1 steps, on numpy" in capsys.readouterr().out


def test_several_ranks_without_mpi4py_get_advice(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(SystemExit, match="pip install mpi4py"):
        sph.main([])


def test_a_launcher_that_mpi_does_not_know_is_refused():
    environment = {**os.environ, "SLURM_STEP_NUM_TASKS": "4"}
    done = subprocess.run(
        [sys.executable, sph.__file__], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1 and "4 ranks were launched, but MPI sees 1" in done.stderr
