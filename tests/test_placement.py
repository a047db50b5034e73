"""Who is who in a job, and which GPU each thread is about."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dvfs.agent.assignment import Process, assign
from dvfs.agent.threads import Thread
from dvfs.cluster.placement import LAUNCHERS, Placement, holds_all_cpus, job_name, placement_in
from dvfs.devices.host import installed_gpus

STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2"}
NODE = SimpleNamespace(named=False, visible=[0, 1, 2, 3])


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # a batch script
        ({"RANK": "3"}, None),
        ({"RANK": "0", "WORLD_SIZE": "1"}, None),
        (STEP, (1, 2)),
        (STEP | {"RANK": "5", "WORLD_SIZE": "8"}, (5, 8)),
        (STEP | {"OMPI_COMM_WORLD_RANK": "6", "OMPI_COMM_WORLD_SIZE": "8"}, (6, 8)),
        (STEP | {"PMI_RANK": "7", "PMI_SIZE": "8"}, (7, 8)),
        ({"PALS_RANKID": "2"}, (2, None)),
    ],
)
def test_the_innermost_launcher_decides(env, expected):
    found = placement_in(env)
    assert (found and (found.rank, found.size)) == expected


@given(st.dictionaries(st.sampled_from([n for row in LAUNCHERS for n in row[:3] if n]), st.text()))
def test_any_variables_are_survived(env):
    found = placement_in(env)
    assert found is None or found.rank >= 0


def test_ranks_of_open_mpi_agree_on_their_job_inside_and_outside_a_step():
    mpi = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_NAMESPACE": "a/b", "SLURM_JOB_ID": "7"}
    local = placement_in(mpi | {"OMPI_COMM_WORLD_RANK": "0"})
    remote = placement_in(mpi | STEP | {"OMPI_COMM_WORLD_RANK": "1"})
    assert job_name(local) == job_name(remote) and "/" not in job_name(local)


def thread(pid, rank, visible=NODE.visible, contexts=()):
    return Thread(pid, Placement(rank, 4, None, ()), list(visible), True, list(contexts))


def test_each_kind_of_evidence_finds_a_gpu():
    threads = {
        0: thread(10, 0, contexts=[3]),
        1: thread(10, 0),  # another thread of that process
        2: thread(11, 0),  # its data loader
        3: thread(12, 1),
        4: thread(13, 2, visible=[1]),
        5: thread(14, 3),  # it uses none
    }
    seen = {10: Process(0, [0, 3]), 12: Process(1, [2])}
    found = assign(NODE, threads, [], seen)
    assert found.of_lane == {0: [3], 1: [3], 2: [3], 3: [2], 4: [1], 5: []}
    assert found.ranks == {3: [0], 2: [1], 1: [2]} and not found.is_guess


def test_with_no_evidence_the_first_gpu_is_a_guess():
    found = assign(NODE, {0: thread(10, 0, visible=[2, 1])}, [], {})
    assert found.ranks == {2: [0]} and found.is_guess


def test_a_thread_gets_the_other_gpus_that_its_process_drives():
    alone = Thread(10, None, NODE.visible, True, [3])
    assert assign(NODE, {0: alone}, [], {10: Process(0, [0, 1, 3])}).of_lane == {0: [3, 0, 1]}
    named = SimpleNamespace(named=True, visible=[2, 3])
    assert assign(named, {0: alone}, [], {}).of_lane == {0: [3, 2]}


@pytest.mark.parametrize(("listed", "holds"), [("", True), ("64(x2)", True), ("64(x2),32", False)])
def test_a_job_holds_a_node_by_the_cpus_of_its_allocation(monkeypatch, listed, holds):
    monkeypatch.setenv("SLURM_JOB_CPUS_PER_NODE", listed)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    assert holds_all_cpus() == holds


def test_gpus_that_a_container_hides_are_counted_on_the_bus(tmp_path):
    for slot, kind in enumerate(["0x030200", "0x030200", "0x068000"]):  # two GPUs and a switch
        device = tmp_path / f"sys/bus/pci/devices/{slot}"
        device.mkdir(parents=True)
        (device / "vendor").write_text("0x10de\n")
        (device / "class").write_text(f"{kind}\n")
    assert installed_gpus() == 2
