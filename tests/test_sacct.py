"""The comparison with Slurm, against a fake `sacct` program."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvfs.cluster import sacct
from dvfs.cluster.sacct import Ours, SlurmEnergy, Usage, beside_slurm, parse_sacct, slurm_energy

T = 1_800_000_000
PROGRAM = """#!{python} -IS
import json, os, sys, time
spec = json.loads({spec!r})
time.sleep(spec.get("sleep_s", 0))
if "error" in spec:
    sys.exit(spec["error"])
assert {{"-n", "-P", "-j"}} <= set(sys.argv) and os.environ["SLURM_TIME_FORMAT"] == "%s"
for row in spec["rows"]:
    cells = dict(zip("JobID JobIDRaw ConsumedEnergyRaw Start End NNodes".split(), row))
    print(*(cells[name] for name in sys.argv[sys.argv.index("-o") + 1].split(",")), sep="|")
"""
PLAIN = [
    ("12", "12", 100_000, T, T + 100, 2),
    ("12.batch", "12.batch", 50_000, T, T + 100, 1),
    ("12.extern", "12.extern", 100_000, T, T + 100, 2),
    ("12.0", "12.0", 90_000, T + 15, T + 95, 2),
    ("12.10", "12.10", 500, T + 96, T + 97, 2),
]
ARRAY = [
    ("12_1", "13", 700, T, T + 9, 1),
    ("12_1.0", "13.0", 600, T + 1, T + 9, 1),
    ("12_2", "12", 900, T, T + 9, 1),
    ("12_2.0", "12.0", 800, T + 1, T + 9, 1),
]
HETEROGENEOUS = [(job.replace("_1", "+1").replace("_2", "+0"), *rest) for job, *rest in ARRAY]
JOB, STEP = Usage(100_000, T, T + 100, 2), Usage(90_000, T + 15, T + 95, 2)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(rows=(), **spec):
        program = tmp_path / "sacct"
        text = json.dumps(spec | {"rows": rows})
        program.write_text(PROGRAM.format(python=sys.executable, spec=text))
        program.chmod(0o755)

    return install


def test_job_and_step_are_read_apart(fake):
    fake(PLAIN)
    assert slurm_energy("12", "0") == SlurmEnergy("12", "0", JOB, STEP)
    assert slurm_energy("12", None) == SlurmEnergy("12", None, JOB)
    assert slurm_energy("12", "1").step is None


@pytest.mark.parametrize(
    ("rows", "job_id", "job_j", "step_j", "nodes"),
    [
        (ARRAY, "12", 900, 800, 1),
        (ARRAY, "13", 700, 600, 1),
        (ARRAY, "12_1", 700, 600, 1),
        (HETEROGENEOUS, "12", 1600, 1400, 2),
        (HETEROGENEOUS, "12+1", 700, 600, 1),
        (HETEROGENEOUS, "13", 700, 600, 1),
    ],
)
def test_tasks_stand_alone_and_components_add_up(fake, rows, job_id, job_j, step_j, nodes):
    fake(rows)
    found = slurm_energy(job_id, "0")
    assert (found.job.energy_j, found.step.energy_j, found.job.nodes) == (job_j, step_j, nodes)


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (None, "cannot be run here"),
        ({"error": "Slurm accounting storage is disabled"}, "storage is disabled"),
        ({"rows": []}, "does not know job 12"),
        ({"rows": [("12", "12", 500, T, "Unknown", 1)]}, "has not ended"),
        ({"rows": [("12", "12", 0, T, T + 5, 1)]}, "AcctGatherEnergyType"),
        ({"rows": [("12", "12", "", T, T + 5, 1)]}, "AcctGatherEnergyType"),
        ({"rows": [("12", "12", 2**64 - 2, T, T + 5, 1)]}, "AcctGatherEnergyType"),
        ({"rows": [*HETEROGENEOUS[:2], ("12+0", "12", 0, T, T + 9, 1)]}, "no energy"),
    ],
)
def test_a_missing_figure_has_its_reason(fake, spec, reason):
    if spec:
        fake(**spec)
    found = slurm_energy("12", None)
    assert found.job is None
    ((_, text),) = beside_slurm(found, Ours(1.0, "GPU", T, T + 1))
    assert reason in text


def test_a_slow_sacct_is_given_up(fake, monkeypatch):
    fake(sleep_s=30)
    monkeypatch.setattr(sacct, "TIMEOUT_S", 0.2)
    assert "no answer" in slurm_energy("12", None).missing


@pytest.mark.parametrize("job_id", ["", "--allusers", "12,13", "12\n"])
def test_only_a_job_number_reaches_sacct(fake, job_id):
    fake(PLAIN)
    assert "not the number" in slurm_energy(job_id, None).missing


def compared(job=JOB, step=None, energy_j=85_000, whole_nodes=2, start_s=T + 20):
    slurm = SlurmEnergy("12", step and "0", job, step, None if job else "The job has not ended.")
    return dict(beside_slurm(slurm, Ours(energy_j, "node", start_s, start_s + 70, whole_nodes)))


def test_whole_nodes_measure_what_was_spent_outside():
    rows = compared()
    assert rows["dvfs against the job"] == "-15.0%"
    assert rows["Outside the application"].startswith("15.0 kJ, 15.0% of the job: measured")
    assert rows["Before it"].startswith("10.0 kJ in 20 s: estimated")
    assert rows["After it"].startswith("5.00 kJ in 10 s: estimated")


@pytest.mark.parametrize("whole_nodes", [0, 1])
def test_what_we_did_not_meter_is_not_taken_for_set_up(whole_nodes):
    rows = compared(energy_j=40_000, whole_nodes=whole_nodes)
    assert "counted a part" in rows["dvfs against the job"]
    assert rows["Outside the application"].startswith("30.0 kJ, 30.0% of the job: estimated")
    rows = compared(step=STEP, energy_j=40_000, whole_nodes=whole_nodes)
    assert rows["Outside the step"].startswith("10.0 kJ: measured")
    assert rows["Outside the application"].startswith("15.0 kJ, 15.0% of the job: estimated")


def test_more_than_slurm_counted_gives_no_negative_energy():
    rows = compared(energy_j=300_000)
    assert "rapl" in rows["dvfs against the job"]
    assert rows["Outside the application"].startswith("30.0 kJ, 30.0% of the job: estimated")


def test_a_step_is_compared_before_its_job_ends():
    rows = compared(job=None, step=STEP)
    assert rows["dvfs against the step"] == "-5.6%"
    assert "has not ended" in rows["Slurm, job 12"] and "Before it" not in rows


def test_another_job_of_the_same_number_is_not_compared():
    (text,) = compared(start_s=T - 86_400).values()
    assert "another job" in text


cell = st.sampled_from(["12", "12.0", "12+0", "0", "", "Unknown", "-5", "²", str(T), str(T + 9)])


@given(st.lists(st.lists(cell, min_size=5, max_size=7).map("|".join) | st.text("12|.\n x")))
def test_any_output_gives_a_figure_or_a_reason(lines):
    found = parse_sacct("\n".join(lines), "12", "0")
    assert (found.job is None) == bool(found.missing)
    assert found.job is None or found.job.energy_j > 0
    assert beside_slurm(found, Ours(None, "GPU", T, T + 5))


@given(st.permutations(PLAIN))
def test_the_order_of_rows_does_not_matter(rows):
    text = "\n".join("|".join(map(str, row)) for row in rows)
    assert parse_sacct(text, "12", "0") == SlurmEnergy("12", "0", JOB, STEP)
