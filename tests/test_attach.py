"""`dvfs.load_policy` and `dvfs.measure`, under plain python."""

import json
import textwrap
from pathlib import Path

import pytest
from standin.node import APP, UNTOUCHED, wait_for, write_policy, write_script

PRELUDE = """
import json, multiprocessing, os, sys, threading, time
import dvfs
from standin.gpu import own_gpu

def work_until(name, mhz):
    with dvfs.region(name):
        while True:
            own_gpu().run(name, 0.2)
            if own_gpu().core_lock_mhz == mhz:
                return
"""


@pytest.fixture
def script(node):
    write_policy({"compute": 1200, "memory": 600})
    return lambda text, **options: node.python(
        write_script(PRELUDE + textwrap.dedent(text)), **options
    )


def test_a_policy_holds_until_the_process_exits(node, script):
    done = script("""
        assert dvfs.load_policy("policy.json")
        work_until("compute", 1200)
        work_until("extra", 0)
        work_until("memory", 600)
        print(sorted({"numpy", "pandas", "pynvml"} & sys.modules.keys()))
    """).finish()
    assert done.out == "[]\n" and not done.said
    assert node.gpu.settings() == UNTOUCHED and node.is_quiet()
    assert not Path("dvfs-results").exists()


def test_a_nested_region_without_an_entry_inherits(node, script):
    script("""
        dvfs.load_policy("policy.json")
        with dvfs.region("memory"):
            work_until("extra", 600)
    """).finish()
    assert node.gpu.settings() == UNTOUCHED


def test_a_second_policy_replaces_the_first(node, script):
    write_policy({"compute": 700}, "other.json")
    script("""
        dvfs.load_policy("policy.json")
        work_until("compute", 1200)
        assert dvfs.load_policy("other.json")
        work_until("compute", 700)
    """).finish()
    assert node.gpu.settings() == UNTOUCHED


@pytest.mark.parametrize("gpus", [1, 2])
def test_without_permission_the_job_runs_at_the_default(node, gpus):
    node.with_gpus(gpus)[0].set(no_permission=1)
    job = node.python(APP, "--policy", write_policy({"compute": 900}))
    wait_for(lambda: job.said and node.gpu.kernels > 5)
    Path("stop").touch()
    assert job.finish().said.count("dvfs:") == 1 and "No permission" in job.said
    assert node.gpu.truth("compute").mean_mhz == pytest.approx(1500)


def test_load_policy_never_raises(node, script):
    Path("damaged.json").write_text("{")
    write_policy({"compute": 900}, "other.json", device="Stand-in B")
    done = script("""
        for path in ("missing.json", "missing.json", "damaged.json", "other.json", None, "\\0"):
            assert dvfs.load_policy(path) is False
        work_until("compute", 0)
    """).finish()
    assert done.said.count("The job goes on at the default.") == 5
    assert not node.gpu.writes


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_their_parents_policy(node, script, method):
    done = script(f"""
        assert dvfs.load_policy("policy.json")
        if __name__ == "__main__":
            work_until("compute", 1200)
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                pool.apply(work_until, ("memory", 600))
            work_until("compute", 1200)
    """).finish()
    assert not done.said and node.gpu.settings() == UNTOUCHED


def test_a_forked_child_neither_ends_nor_prolongs_the_policy(node, script):
    job = script("""
        dvfs.load_policy("policy.json")
        if not os.fork():
            sys.exit()
        os.wait()
        work_until("memory", 600)
        if not os.fork():
            time.sleep(1000)
        os._exit(0)
    """)
    job.finish()
    wait_for(lambda: set(node.pids()) == {"other"})
    assert node.gpu.settings() == UNTOUCHED


def test_concurrent_regions_get_the_faster_setting(node, script):
    script("""
        loaders = [threading.Thread(target=dvfs.load_policy, args=["policy.json"]) for _ in "ab"]
        [loader.start() for loader in loaders]
        [loader.join() for loader in loaders]
        with dvfs.region("memory"):
            work_until("memory", 600)
            thread = threading.Thread(target=work_until, args=("compute", 1200))
            thread.start()
            thread.join()
            work_until("memory", 600)
    """).finish()
    assert node.gpu.settings() == UNTOUCHED


def test_a_process_with_a_thousand_open_files(node, script):
    done = script("""
        import resource
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        files = [os.open(os.devnull, os.O_RDONLY) for _ in range(min(1100, most - 50))]
        dvfs.load_policy("policy.json")
        work_until("memory", 600)
    """).finish()
    assert not done.said


def test_a_daemon_without_standard_streams(node, script):
    script("""
        os.closerange(0, 3)
        assert dvfs.load_policy("policy.json")
        work_until("memory", 600)
    """).finish(None)
    assert node.gpu.kernels and node.gpu.settings() == UNTOUCHED


def test_a_session_that_has_ended_is_ignored(node, script):
    text = 'assert dvfs.load_policy("policy.json"); work_until("memory", 600)'
    assert not script(text, env={"DVFS_SESSION": "/dev/shm/long-gone"}).finish().said


@pytest.mark.parametrize("victims", [["app"], ["agent", "guardian"]], ids=str)
def test_whoever_survives_restores(node, victims):
    job = node.python(APP, "--policy", write_policy({"compute": 900, "memory": 900}))
    wait_for(lambda: node.gpu.kernels > 2 and node.gpu.core_lock_mhz)
    node.kill(*(node.pids()[victim] for victim in victims))
    Path("stop").touch()
    job.finish(None)
    wait_for(node.is_quiet)
    assert node.gpu.settings() == UNTOUCHED


def test_measured_blocks(node, script):
    done = script("""
        with dvfs.measure("solve", out="out") as block:
            for _ in range(10):
                with dvfs.region("compute"):
                    own_gpu().run("compute")
            worker = multiprocessing.Process(target=work_until, args=("memory", 0))
            worker.start()
            worker.join()
            if not os.fork():
                sys.exit()
            os.wait()
        calls = dict(zip(block.results.profile["function"], block.results.profile["calls"]))
        print(json.dumps([calls, block.time_s, block.energy_j]))

        try:
            with dvfs.measure() as failed:
                raise KeyError("the block's own")
        except KeyError:
            pass
        try:
            failed.results
        except dvfs.DvfsError as error:
            print(error, file=sys.stderr)
    """).finish()
    calls, time_s, energy_j = json.loads(done.out)
    assert calls["compute"] == 10 and calls["solve"] == 1 and "memory + solve" in calls
    truth_j = node.gpu.truth("compute").energy_j
    assert time_s > 0.3 and 0.7 * truth_j < energy_j < node.gpu.joules
    assert "no results" in done.said and Path("out/profile.csv").exists()
    assert not node.gpu.writes and node.is_quiet()


def test_a_block_without_a_gpu_names_the_simulator(node, script):
    done = script("""
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        try:
            with dvfs.measure(out="out"):
                print("ran")
        except dvfs.DvfsError as error:
            print(error)
    """).finish()
    assert "sim:a100" in done.out and "ran" not in done.out and not Path("out").exists()
