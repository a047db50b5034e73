import math
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import sph
from sphlib import hydro
from sphlib.neighbors import find_pairs
from sphlib.particles import lattice, morton_keys, wrap_and_sort
from sphlib.stirring import Stirring
from sphlib.vectors import dot

REGIONS = [
    "DomainDecompAndSync",
    "FindNeighbors",
    "Density",
    "EquationOfState",
    "IADVelocityDivCurl",
    "MomentumEnergy",
    "Timestep",
    "UpdateQuantities",
]


def on_lattice(side=10):
    return sph.start(np, side, seed=0).particles


def disordered(side=10):
    random = np.random.default_rng(1)
    particles = on_lattice(side)
    shape = particles.position.shape
    return replace(
        particles,
        position=(particles.position + random.uniform(-0.4, 0.4, shape) / side) % 1,
        velocity=random.normal(0, 0.3, shape),
        internal_energy=particles.internal_energy * random.uniform(0.5, 1.5, particles.count),
    )


def evaluate(particles):
    pairs = find_pairs(np, particles.position, particles.support)
    gas = hydro.equation_of_state(np, particles, hydro.compute_density(np, particles, pairs))
    derivatives = hydro.velocity_derivatives(np, particles, pairs, gas.density)
    return gas, derivatives, hydro.momentum_energy(np, particles, pairs, gas, derivatives)


def run(xp, steps, seed=0, side=sph.MIN_SIDE):
    simulation = sph.start(xp, side, seed)
    for _ in range(steps):
        sph.step(xp, simulation)
    return simulation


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

    origin = after.internal_energy
    assert sorted(origin) == list(range(before.count))
    np.testing.assert_allclose(after.position, before.position[:, origin], atol=1e-14)
    np.testing.assert_array_equal(after.velocity, before.velocity[:, origin])
    assert (np.diff(morton_keys(np, after.position)) > 0).all()


@pytest.mark.parametrize("support", [0.33, 0.25, 0.07])
@pytest.mark.parametrize("clustering", [1, 3])
def test_neighbor_search_matches_brute_force(support, clustering):
    position = np.random.default_rng(2).random((3, 400)) ** clustering
    position[:, 0] = 1.0, 0.0, 1.0  # wrapping can round to either face of the box
    gap = position[:, None, :] - position[:, :, None]
    gap -= np.rint(gap)
    expected = np.argwhere(np.triu(np.linalg.norm(gap, axis=0) < support, k=1))

    pairs = find_pairs(np, position, support)
    assert sorted(np.sort([pairs.i, pairs.j], axis=0).T.tolist()) == expected.tolist()
    np.testing.assert_allclose(pairs.gap, gap[:, pairs.i, pairs.j])


def test_neighbor_search_refuses_a_box_under_three_cells_wide():
    with pytest.raises(ValueError, match="more particles"):
        find_pairs(np, lattice(np, 4), support=0.4)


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
    inside = (np.abs(particles.position - 0.5) < 0.5 - particles.support).all(axis=0)
    assert inside.sum() > 20
    np.testing.assert_allclose(derivatives.divergence[inside], 0.6)
    np.testing.assert_allclose(derivatives.curl[:, inside].T - [1.1, -1.0, 3.0], 0, atol=1e-10)


def test_acceleration_follows_the_pressure_gradient():
    particles = on_lattice(16)
    phase = 2 * math.pi * particles.position[0]
    energy = particles.internal_energy * (1 + 0.1 * np.sin(phase))
    _, _, rates = evaluate(
        replace(particles, velocity=0 * particles.velocity, internal_energy=energy)
    )
    peak = 0.1 * 2 * math.pi / hydro.GAMMA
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


def test_compression_shortens_the_time_step():
    particles = on_lattice()
    gas, derivatives, _ = evaluate(particles)
    expanding, still, compressing = (
        hydro.courant_timestep(
            np, gas, replace(derivatives, divergence=np.full(particles.count, divergence)), 0.2
        )
        for divergence in (5.0, 0.0, -5.0)
    )
    assert expanding == still == pytest.approx(hydro.COURANT * 0.2 / 2)
    assert compressing < still / 2


def test_stirring_is_solenoidal_and_keeps_its_strength():
    stirring, position = Stirring(seed=3), lattice(np, 6)
    strengths = []
    for _ in range(100):
        stirring.evolve(dt=1.0)
        field = stirring.field(np, position)
        strengths.append(dot(field, field).mean())
    assert np.mean(strengths) == pytest.approx(1, rel=0.1)

    spectrum = np.fft.fftn(field.reshape(3, 6, 6, 6), axes=(1, 2, 3))
    wavevector = np.meshgrid(*[np.fft.fftfreq(6)] * 3, indexing="ij")
    np.testing.assert_allclose(dot(wavevector, spectrum), 0, atol=1e-12)


def test_a_driven_run_stays_subsonic_and_conserves_momentum():
    particles = run(np, steps=30).particles
    assert 0.15 < sph.mach_number(particles) < 0.6
    assert sph.momentum_drift(particles) < 1e-14


def test_the_seed_decides_the_run():
    first, again, other = (run(np, steps=2, seed=seed).particles.velocity for seed in (5, 5, 6))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.fixture
def declared(monkeypatch):
    calls = []

    def region(name, **work):
        calls.append((name, work))
        return nullcontext()

    monkeypatch.setattr(sph.dvfs, "region", region)
    return calls


def test_each_step_runs_the_regions_in_order(declared):
    run(np, steps=2)
    assert [name for name, _ in declared] == REGIONS * 2


def test_declared_work_is_host_integers_that_grow_with_the_particles(declared):
    run(np, steps=1, side=9)
    run(np, steps=1, side=18)
    for (_, small), (_, large) in zip(declared[:8], declared[8:], strict=True):
        for amount in ("flops", "bytes"):
            assert type(small[amount]) is int  # an array here would make a GPU wait
            assert large[amount] == 8 * small[amount] > 0


@pytest.mark.parametrize(
    ("scale", "shift", "complaint"),
    [(math.nan, 0, "not finite"), (4, 0, "subsonic"), (1, 1e-6, "Momentum")],
)
def test_the_check_rejects_a_wrong_result(scale, shift, complaint):
    particles = on_lattice()
    with pytest.raises(sph.SimulationError, match=complaint):
        sph.check(np, replace(particles, velocity=scale * particles.velocity + shift))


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


@pytest.mark.gpu
def test_cupy_agrees_with_numpy():
    cupy = pytest.importorskip("cupy")
    expected, found = run(np, steps=5, side=12), run(cupy, steps=5, side=12)

    sph.check(cupy, found.particles)
    assert found.time == pytest.approx(expected.time, rel=1e-10)
    for field in ("position", "velocity", "internal_energy"):
        np.testing.assert_allclose(
            cupy.asnumpy(getattr(found.particles, field)),
            getattr(expected.particles, field),
            rtol=1e-9,
            atol=1e-9,
        )
