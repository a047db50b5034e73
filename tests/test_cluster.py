"""Several GPUs, ranks and nodes, with real MPI, on the stand-in driver."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
from standin.node import (
    HERE,
    UNTOUCHED,
    Process,
    read_summary,
    wait_for,
    write_policy,
    write_script,
)

import dvfs

MPIEXEC, RANK = Path(sys.executable).with_name("mpiexec"), str(HERE / "rank.py")
DVFS = [sys.executable, "-m", "standin.short_windows"]


def mpiexec(node, ranks, *words):
    log = node.home / f"log-{next(node.numbers)}"
    node.started.append(Process([MPIEXEC, "-n", ranks, *words], node.env, log))
    return node.started[-1]


def words_of(line):
    return [RANK if word == "RANK" else word for word in line.split()]


def under_mpi(node, ranks, line):
    return mpiexec(node, ranks, *DVFS, *words_of(line))


def srun(node, hosts, line, step="0"):
    """As Slurm does it: one task on each of the named hosts, and none is killed for another."""
    job = {"SLURM_JOB_ID": "77", "SLURM_STEP_ID": step, "SLURM_STEP_NUM_TASKS": str(len(hosts))}
    return [
        node.python(
            *DVFS[1:],
            *words_of(line),
            env=job | {"SLURM_PROCID": str(n), "SLURM_NODEID": host} | {"SLURMD_NODENAME": host},
        )
        for n, host in enumerate(hosts)
    ]


def true_j(gpus, time_s):
    """The kernels' own, and the idle power for the rest of the time."""
    truths = [gpu.truth(name) for gpu in gpus for name in ("compute", "memory")]
    idle_s = len(gpus) * time_s - sum(each.time_s for each in truths)
    return sum(each.energy_j for each in truths) + 50 * idle_s


def assert_restored(node):
    wait_for(node.is_quiet)
    assert {gpu.settings() for gpu in node.gpus} == {UNTOUCHED}


@pytest.mark.parametrize(
    ("ranks", "per_card", "pick"),
    [
        (1, 1, "variable"),
        (2, 1, "unseen"),
        (2, 2, "context"),
        (4, 1, "context"),
        (4, 2, "variable"),
    ],
)
def test_job_totals_are_the_truth(node, ranks, per_card, pick):
    gpus = node.with_gpus(8)[2 : 2 + ranks // per_card]
    options = f"--steps 20 --first-gpu 2 --per-card {per_card} --pick {pick}"
    done = under_mpi(node, ranks, f"measure --app RANK --out out -- {options}").finish()
    results, summary = dvfs.load("out"), read_summary()
    assert done.said.count("Results:") == 1 and not summary["job"]["partial"]
    assert list(results.job.gpus["uuid"]) == [gpu.uuid for gpu in gpus]
    assert summary["energy_j"] == pytest.approx(true_j(gpus, summary["time_s"]), rel=0.03)
    profile = results.profile.set_index("function")
    assert (profile["calls"] * profile["energy_j"]).sum() == pytest.approx(
        summary["energy_j"], rel=0.03
    )
    assert profile["calls"]["compute"] == 20 * ranks
    assert results.job.ranks["gpu_j"].sum() == pytest.approx(summary["energy_j"])
    assert list(results.job.ranks["gpus"]) == [[2 + rank // per_card] for rank in range(ranks)]
    assert ("only part of a node" in done.said) == (ranks > 1)
    assert not any(gpu.writes for gpu in node.gpus)


def test_dvfs_may_come_before_the_launcher(node):
    gpus = node.with_gpus(2)
    line = (
        f"measure --app {MPIEXEC} --out out -- -n 2 {sys.executable} {RANK} --steps 20 --work 1,2"
    )
    done = node.dvfs(line)
    summary = read_summary()
    assert summary["energy_j"] == pytest.approx(true_j(gpus, summary["time_s"]), rel=0.03)
    imbalance = {row["function"]: row for row in summary["job"]["imbalance"]}
    assert imbalance["compute"]["imbalance"] == pytest.approx(1 / 3, abs=0.07)
    assert (imbalance["compute"]["slowest_rank"], imbalance["halo"]["slowest_rank"]) == (1, 0)
    assert "load imbalance" in done.said and summary["job"]["whole_nodes"]
    assert Path("out/ranks.csv").read_text().count("\n") == 3
    node.dvfs("report out")
    assert "Ranks, GPUs and nodes" in Path("out/report.html").read_text()


def test_sph_exchanges_halos_under_dvfs(node):
    line = "measure --app sph.py --device cpu --out out -- --steps 3 --side 9"
    under_mpi(node, 2, line).finish()
    calls = dvfs.load("out").job.rank_functions.set_index(["function", "rank"])["calls"]
    halos = calls[calls.index.get_level_values(0).str.contains("Halo")]
    assert len(halos) >= 2 and halos.min() >= 3
    assert read_summary()["energy_j"] is None


def test_a_sweep_plans_for_the_rank_that_the_others_wait_for(node):
    gpus = node.with_gpus(2)
    options = (
        "--freqs 600:1500:300 --max-slowdown 5% --out out -- --work 0.5,1 --until out/policy.json"
    )
    done = under_mpi(node, 2, f"sweep --app RANK {options}").finish()
    assert_restored(node)
    results = dvfs.load("out")
    assert results.recordings[0].launch.ranks == [1] and "busiest GPU (number 1" in done.said
    assert results.policy.ranks == 2 and results.policy.functions["compute"].core_mhz is None
    assert results.policy.functions["memory"].core_mhz <= 900
    assert all(gpu.truth("memory").mean_mhz < 1400 for gpu in gpus)
    # Each step: 30 ms at 300 W and 30 ms at 200 W; half of that, and 30 ms idle at 50 W.
    default = results.choice.plan.default
    assert default.energy_j / default.time_s == pytest.approx((15 + 9) / 2 / 0.06, rel=0.1)

    before = [gpu.truth("memory") for gpu in gpus]
    under_mpi(node, 2, "run --app RANK --policy out --out ran -- --steps 30").finish()
    for gpu, old in zip(gpus, before, strict=True):
        new = gpu.truth("memory")
        assert (new.mhz_s - old.mhz_s) / (new.time_s - old.time_s) < 1200
    line = "verify --app RANK --policy out --rounds 3 --out ver -- --until ver/summary.json"
    under_mpi(node, 2, line).finish(None)
    assert read_summary("ver")["measured"]["policy"]["energy_saving"] > 0.05
    assert_restored(node)


def test_nodes_keep_in_step_through_the_result_folder(node):
    gpus = node.with_gpus(2)
    policy = "dvfs-results/tune-job-77.0/policy.json"
    line = f"tune --app RANK --freqs 600:1500:300 --budget 3s -- --no-mpi --until {policy}"
    lead, other = (each.finish() for each in srun(node, ["a", "b"], line))
    results = dvfs.load(Path(policy).parent)
    assert list(results.job.nodes["host"]) == ["a", "b"] and not other.said
    assert "2 ranks, 2 GPUs, 2 nodes" in lead.said
    held = [{tuple(window[:3]) for window in gpu["windows"]} for _, gpu in results.job.gpu_digests]
    assert len(held[0] & held[1]) >= 5 and results.no_plan is None
    assert all(gpu.truth("compute").mean_mhz < 1450 for gpu in gpus)
    assert_restored(node)


def test_ranks_that_share_a_gpu_get_one_setting(node):
    options = "--freqs 600:1500:300 --repeats 1 --objective energy --out out"
    line = f"sweep --app RANK {options} -- --per-card 2 --work 0.4 --until out/policy.json"
    done = under_mpi(node, 2, line).finish()
    (setting,) = set(dvfs.load("out").policy.functions.values())
    assert setting.core_mhz <= 1200 and "Ranks share a GPU" in done.said
    assert_restored(node)


@pytest.mark.parametrize("crashing", [0, 2])
def test_a_crash_ends_the_job_and_leaves_partial_results(node, crashing):
    node.with_gpus(3)
    policy = write_policy({"compute": 900, "memory": 600})
    job = under_mpi(node, 3, f"run --app RANK --policy {policy} --out out -- --crash {crashing}")
    assert job.finish(None).returncode
    assert_restored(node)
    summary = read_summary()
    assert summary["job"]["partial"] and summary["notes"][0].startswith("PARTIAL")
    assert len(summary["job"]["gpus"]) == 3 and summary["energy_j"] > 0


@pytest.mark.parametrize("crashing", [0, 1])
def test_where_the_launcher_spares_the_rest_they_finish(node, crashing):
    node.with_gpus(3)
    line = f"measure --app RANK --out out -- --no-mpi --steps 30 --crash {crashing}"
    tasks = srun(node, ["a", "a", "b"], line)
    assert [task.finish(None).returncode for task in tasks] == [
        3 * (n == crashing) for n in range(3)
    ]
    wait_for(node.is_quiet)
    summary = read_summary()
    assert f"failed or were killed: {crashing}." in summary["notes"][0]
    assert {row["function"]: row["calls"] for row in summary["functions"]}["compute"] == 70


@pytest.mark.parametrize("stray", [0, 2])
def test_a_rank_with_other_regions_holds_nobody_up(node, stray):
    node.with_gpus(3)
    options = f"--freqs 600,900 --out out -- --stray {stray} --until out/policy.json"
    done = under_mpi(node, 3, f"sweep --app RANK {options}").finish()
    assert "1 of the GPUs took no part" in done.said and dvfs.load("out").no_plan is None
    assert_restored(node)


def test_a_signal_to_one_rank_restores_the_node(node):
    gpus = node.with_gpus(2)
    policy = write_policy({"compute": 900, "memory": 900})
    tasks = srun(node, ["a", "a"], f"run --app RANK --policy {policy} -- --no-mpi")
    wait_for(lambda: all(gpu.core_lock_mhz == 900 for gpu in gpus))
    tasks[1].send_signal(signal.SIGTERM)
    tasks[1].finish(-signal.SIGTERM)
    assert {gpu.settings() for gpu in gpus} == {UNTOUCHED}
    Path("stop").touch()
    tasks[0].finish()


@pytest.mark.parametrize("per_card", [1, 2])
def test_ranks_load_a_policy(node, per_card):
    gpus = node.with_gpus(4)
    policy = write_policy({"compute": 900, "memory": 900})
    options = f"--policy {policy} --per-card {per_card} --pick context --first-gpu 1"
    job = mpiexec(node, 2, sys.executable, RANK, *options.split())
    used = gpus[1 : 1 + 2 // per_card]
    wait_for(lambda: all(gpu.core_lock_mhz == 900 for gpu in used))
    Path("stop").touch()
    assert not job.finish().said
    assert_restored(node)
    assert [bool(gpu.writes) for gpu in gpus] == [gpu in used for gpu in gpus]


def test_one_process_on_several_gpus(node):
    gpus = node.with_gpus(4)[1:3]
    script = write_script("""
        import pathlib, sys, cupy, dvfs
        cupy.cuda.Device(1).use()
        for step in range(int(sys.argv[1])):
            for name in ("compute", "memory"):
                with dvfs.region(name):
                    for device in (1, 2):
                        with cupy.cuda.Device(device):
                            cupy.launch(name)
            if pathlib.Path("swept/policy.json").exists():
                break
    """)
    node.dvfs(f"measure --app {script} --out out -- 25")
    summary = read_summary()
    assert [gpu["uuid"] for gpu in summary["job"]["gpus"]] == [gpu.uuid for gpu in gpus]
    assert summary["energy_j"] == pytest.approx(true_j(gpus, summary["time_s"]), rel=0.03)
    node.dvfs(f"sweep --app {script} --freqs 600:1500:450 --repeats 1 --out swept -- 2000")
    assert dvfs.load("swept").policy.functions["memory"].core_mhz < 1500
    assert [bool(gpu.writes) for gpu in node.gpus] == [False, True, True, False]
    assert_restored(node)


def test_each_launch_gets_a_folder_and_none_is_overwritten(node):
    node.with_gpus(3)
    torchrun = {"WORLD_SIZE": "2", "MASTER_ADDR": "here", "MASTER_PORT": "29500"}
    words = ["-m", "dvfs", "measure", "--app", RANK, "--", "--no-mpi", "--steps", "1"]
    for ranks in ("01", "01", "012"):
        torchrun["WORLD_SIZE"] = str(len(ranks))
        for task in [node.python(*words, env=torchrun | {"RANK": rank}) for rank in ranks]:
            task.finish()
    folders = sorted(Path("dvfs-results").iterdir())
    assert sorted(len(dvfs.load(folder).job.ranks) for folder in folders) == [2, 2, 3]
    for task in srun(node, ["a", "b"], f"measure --app RANK --out {folders[0]}"):
        assert "never overwritten" in task.finish(1).said


def test_torchrun(node):
    torch = pytest.importorskip("torch")
    node.with_gpus(2)
    site = Path(torch.__file__).parent.parent
    node.python(
        *("-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", "-m", "dvfs"),
        *words_of("tune --app RANK --budget 4s --out out -- --no-mpi --until out/policy.json"),
        env={"PYTHONPATH": f"{node.env['PYTHONPATH']}:{site}"},
    ).finish()
    assert dvfs.load("out").policy.ranks == 2
    assert_restored(node)


def test_a_block_in_a_rank_is_measured_by_itself(node):
    script = write_script("""
        import dvfs
        with dvfs.measure(out="out"), dvfs.region("inner"):
            pass
    """)
    node.python(script, env={"RANK": "1", "WORLD_SIZE": "4"}).finish()
    assert not read_summary()["job"]["partial"]


@pytest.mark.parametrize("command", ["measure", "run --policy policy.json"])
def test_another_job_of_the_user_is_neither_counted_nor_set(node, command):
    gpus = node.with_gpus(4)
    write_policy({"compute": 900})
    ours = under_mpi(node, 2, f"{command} --app RANK --out out -- --pick context")
    wait_for(lambda: gpus[0].kernels)
    other = mpiexec(node, 2, sys.executable, RANK, "--pick", "context", "--first-gpu", "2")
    wait_for(lambda: gpus[3].kernels > 20)
    Path("stop").touch()
    ours.finish(), other.finish()
    assert list(dvfs.load("out").job.gpus["gpu"]) == [0, 1]
    assert not gpus[2].writes and not gpus[3].writes


def test_a_gpu_that_is_only_guessed_is_not_set_for_ranks(node):
    gpus = node.with_gpus(4)
    policy = write_policy({"(no region)": 900, "compute": 900, "memory": 900})
    under_mpi(
        node, 2, f"run --app RANK --policy {policy} -- --pick unseen --first-gpu 2 --steps 20"
    ).finish()
    assert [bool(gpu.writes) for gpu in gpus] == [False, False, True, True]


def test_a_refusal_in_one_rank_leaves_no_other_waiting(node):
    node.with_gpus(2)
    policy = write_policy({"compute": 900})
    line = [*DVFS, *words_of(f"run --app RANK --policy {policy} --out out -- --steps 10")]
    for rank_0 in ("CUDA_VISIBLE_DEVICES=", "CUDA_VISIBLE_DEVICES=MIG-1"):
        shutil.rmtree("out", ignore_errors=True)
        done = mpiexec(node, 1, "env", rank_0, *line, ":", "-n", 1, *line).finish()
        assert ("is not recorded" in done.said) == ("MIG" in rank_0)
        assert_restored(node)


def test_the_lead_waits_for_other_nodes_after_a_fault_on_its_own(node):
    node.with_gpus(2)[0].set(processes=1)
    policy = write_policy({"compute": 900})
    line = f"run --app RANK --policy {policy} --out out -- --no-mpi --steps 20 --work 0.2,2"
    lead, _ = (task.finish() for task in srun(node, ["a", "b"], line))
    assert "busy with another job" in lead.said and not read_summary()["job"]["partial"]


def test_named_gpus_go_to_the_ranks_that_see_them(node):
    node.with_gpus(4)
    under_mpi(node, 2, "measure --app RANK --device 0,1 --out out -- --steps 5").finish()
    assert list(dvfs.load("out").job.gpus["ranks"]) == [[0], [1]]


def test_folders_at_slurms_clocks_plan_for_the_busiest_gpu(node):
    gpus = node.with_gpus(2)
    for mhz in (1500, 1200, 900):
        for gpu in gpus:
            gpu.set(core_lock_mhz=mhz)
        line = f"measure --app RANK --at {mhz} --out at-{mhz} -- --steps 12 --work 0.3,1"
        under_mpi(node, 2, line).finish()
    node.dvfs("plan at-1500 at-1200 at-900 --max-slowdown 10% --out out")
    policy = dvfs.load("out").policy
    assert (policy.functions["compute"].core_mhz, policy.functions["memory"].core_mhz) == (
        1500,
        900,
    )
    gpus[0].set(core_lock_mhz=0)
    wrong = under_mpi(node, 2, "measure --app RANK --at 900 -- --steps 5").finish(None)
    assert "ran at 1500 MHz" in wrong.said


def test_ranks_cannot_relaunch_themselves(node):
    for task in srun(node, ["a", "b"], "tune --app RANK --param size=1,2"):
        assert "need several launches" in task.finish(1).said


@pytest.mark.parametrize("ranks", [2, 3])
def test_the_dies_of_an_mi250x_count_once(node, ranks):
    for die in node.with_gpus(4):
        die.become_amd(model="MI250X")
    under_mpi(node, ranks, "measure --app RANK --out out -- --steps 20").finish()
    summary, cards = read_summary(), node.gpus[: ranks + ranks % 2]
    assert summary["energy_j"] == pytest.approx(true_j(cards, summary["time_s"]), rel=0.03)


def test_ranks_with_no_regions_are_found_by_the_driver(node):
    gpus = node.with_gpus(4)[1:3]
    script = write_script("""
        import os, time, cupy
        with cupy.cuda.Device(1 + int(os.environ["PMI_RANK"])) as device:
            for _ in range(30):
                cupy.launch("compute")
            device.synchronize()
    """)
    under_mpi(node, 2, f"measure --app {script} --out out").finish()
    summary = read_summary()
    assert [gpu["ranks"] for gpu in summary["job"]["gpus"]] == [[0], [1]]
    assert summary["energy_j"] == pytest.approx(true_j(gpus, summary["time_s"]), rel=0.03)
