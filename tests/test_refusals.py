"""Bad input and an unusable GPU get one clear message, before anything runs."""

import ast
import re
from pathlib import Path

import pytest
from standin.node import APP, UNTOUCHED, read_summary, wait_for, windows_in, write_policy

import dvfs

RUN = "run --app APP --policy policy.json --out out"
SWEEP = "sweep --app APP --out out"
READ_ONLY = {"DVFS_READ_ONLY": "1"}


@pytest.fixture(autouse=True)
def policy(own_folders):
    write_policy({"compute": 900, "memory": 900})


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("measure --app missing.py --out out", "no application 'missing.py'"),
        ("measure --app ~nobody-here/app.py --out out", "no application"),
        (f"measure --app {'x' * 300} --out out", "name too long"),
        ("measure --app policy.json --out out", "chmod +x"),
        ("measure --app APP --device 5 --out out", "Choose one of 0 (GPU-0"),
        ("measure --app APP --out policy.json/out", "--out"),
        ("run --app APP --policy missing.json --out out", "Cannot read the policy missing.json"),
        (f"{SWEEP} --freqs 1400:900", "write 900:1400, the lower first. The Stand-in A supports 3"),
        (f"{SWEEP} --freqs 900:2000", "supports 300 to 1500 MHz"),
        (f"{SWEEP} --power-limits 50,200", "supports 100 to 400 W"),
        ("tune --app APP --mem-freqs 800,1600 --out out", "cannot change its memory clock"),
        ("sweep --resume nowhere", "not a result folder"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input(node, line, said):
    assert said in node.refuses(line)
    assert not node.gpu.writes


def test_an_application_that_cannot_be_started(node):
    Path("job").write_text("no first line says what runs this\n")
    Path("job").chmod(0o755)
    assert "Cannot start" in node.refuses("run --app job --policy policy.json --out out")


def test_earlier_results_are_never_overwritten(node):
    Path("earlier").mkdir()
    Path("earlier/profile.csv").write_text("mine")
    assert "never overwritten" in node.refuses("measure --app APP --out earlier")
    assert [path.read_text() for path in Path("earlier").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("functions", "more", "said"),
    [
        ({"compute": "fast"}, {}, "policy.json is damaged: core_mhz of 'compute' is \"fast\""),
        ({"compute": 900}, {"device": "Stand-in B"}, "made for a Stand-in B"),
        ({"compute": 900}, {"simulated": True}, "made on the simulator"),
        ({"compute": 2000}, {}, "supports 300 to 1500 MHz"),
        ({"compute": {"mem_mhz": 800}}, {}, "cannot change its memory clock"),
    ],
)
def test_a_policy_that_does_not_fit(node, functions, more, said):
    write_policy(functions, **more)
    assert said in node.refuses(RUN)
    assert not node.gpu.writes


@pytest.mark.parametrize(
    ("knobs", "said"),
    [
        ({"no_driver": 1}, "driver is not usable"),
        ({"mig": 1}, "partitioned (MIG)"),
        ({"processes": 1}, "busy with another job"),
        ({"core_lock_mhz": 1100}, "rests at 1100 MHz"),
    ],
)
def test_a_gpu_that_is_not_ours_to_set(node, knobs, said):
    node.gpu.set(**knobs)
    assert said in node.refuses(RUN)
    assert not node.gpu.writes


def test_no_permission(node):
    node.gpu.set(no_permission=1)
    assert "No permission to set the core clock" in node.refuses(SWEEP)
    assert not list(Path("state").glob("*.json"))


def test_force_goes_ahead_on_a_busy_gpu(node):
    node.gpu.set(processes=1)
    node.dvfs(f"{RUN} --force -- --steps 1")
    assert node.gpu.writes and node.gpu.settings() == UNTOUCHED


def test_a_second_dvfs_on_the_same_gpu(node):
    first = node.start("run --app APP --policy policy.json --out first")
    wait_for(lambda: node.gpu.kernels > 2 and node.gpu.core_lock_mhz)
    writes = node.gpu.writes
    assert "Another dvfs is already controlling" in node.dvfs(RUN, 1).said
    assert "Another dvfs is already controlling" in node.dvfs("restore --force", 1).said
    node.dvfs("restore")
    assert "Another dvfs is controlling" in node.dvfs("doctor").out
    assert (node.gpu.writes, node.gpu.core_lock_mhz) == (writes, 900)
    assert first.poll() is None and not Path("out").exists()


@pytest.mark.parametrize("gpus", [0, 1])
def test_an_application_is_never_simulated_silently(node, gpus):
    node.with_gpus(gpus)
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if gpus else {}
    assert "--device sim:a100" in node.refuses("measure --app APP --out out", env=hidden)


def test_no_driver_library(node):
    nothing = {"LD_LIBRARY_PATH": ""}
    assert "--device sim:a100" in node.refuses(RUN, env=nothing)
    assert "sim:a100" in node.dvfs("doctor", env=nothing).out
    assert "nothing to restore" in node.dvfs("restore", env=nothing).said


def test_a_lock_with_no_effect_gives_no_policy(node):
    node.gpu.set(lock_ignored=1)
    command = node.start(f"{SWEEP} --freqs 600:1000 --repeats 50")
    wait_for(lambda: "lock has no effect" in command.said)
    Path("stop").touch()
    command.finish(1)
    assert not Path("out/policy.json").exists() and node.gpu.settings() == UNTOUCHED
    assert read_summary()["conditions"]["launches"] == 1


def test_a_second_dvfs_on_the_same_folder(node):
    node.start(SWEEP)
    wait_for(lambda: node.gpu.kernels)
    assert "Another dvfs is writing to out" in node.dvfs("sweep --resume out", 1).said


def test_a_full_disk_before_the_start(node):
    node.fill_disk("out").touch()
    assert "No space left on device" in node.refuses(RUN)


def test_no_change_without_a_journal(node):
    node.fill_disk("state").touch()
    assert "set DVFS_STATE_DIR" in node.refuses(RUN)
    assert not node.gpu.writes


def test_a_disk_that_fills_up_during_a_sweep(node):
    full = node.fill_disk("out")
    command = node.start(f"{SWEEP} --freqs 600:1400 --repeats 20")
    wait_for(lambda: windows_in() >= 3)
    full.touch()
    wait_for(lambda: "No space left on device" in command.said)
    wait_for(lambda: node.gpu.settings() == UNTOUCHED)
    Path("stop").touch()
    assert command.finish(1).report["steps"]
    assert len(dvfs.load("out").windows) >= 3


@pytest.mark.parametrize(
    "line",
    [
        RUN,
        f"{SWEEP} --ecc on,off --yes --force",
        "tune --app APP --out out",
        "verify --app APP --policy policy.json --out out",
        "restore --force",
    ],
    ids=lambda line: line.split()[0],
)
def test_read_only_refuses_every_command_that_writes(node, line):
    assert "DVFS_READ_ONLY" in node.refuses(line, env=READ_ONLY)
    assert not node.gpu.writes


@pytest.mark.parametrize("gpus", [1, 2])
def test_read_only_stops_load_policy(node, gpus):
    node.with_gpus(gpus)
    done = node.python(APP, "--policy", "policy.json", "--steps", 2, env=READ_ONLY).finish()
    assert done.said.count("DVFS_READ_ONLY") == 1 and done.report["applied"] is False
    assert not node.gpu.writes


def test_read_only_holds_in_the_keeper_itself(node):
    script = """if True:
        from dvfs import DvfsError
        from dvfs.devices.select import visible_gpus
        from dvfs.guardian.keeper import Keeper
        from dvfs.settings import Setting

        with Keeper(visible_gpus()[0]) as keeper:
            for write in (
                lambda: keeper.apply(Setting(900)),
                lambda: keeper.set_pending_ecc(False, True),
                keeper.reset,
                lambda: (keeper.journal.originals.update(core_mhz=None), keeper.restore()),
            ):
                try:
                    write()
                except DvfsError as error:
                    print(error)
    """
    assert node.python("-c", script, env=READ_ONLY).finish().out.count("DVFS_READ_ONLY") == 4
    assert not node.gpu.writes


def functions_that_name(pattern):
    """Where the package has an attribute or a string like this."""
    package, found = Path(dvfs.__file__).parent, set()
    for path in package.rglob("*.py"):
        tree = ast.parse(path.read_text())
        functions = [each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef)]
        for each in ast.walk(tree):
            is_name = isinstance(each, ast.Attribute | ast.Constant | ast.alias)
            if is_name and re.search(pattern, ast.unparse(each)):
                around = [f.name for f in functions if f.lineno <= each.lineno <= f.end_lineno]
                found.add((str(path.relative_to(package)), *around))
    return found


def test_the_hardware_is_written_from_one_place():
    assert functions_that_name(r"nvml\w*(Set|Reset|Clear)") == {("devices/nvidia.py", "write")}
    setters = {("devices/amd.py", name) for name in ("write", "_set_level", "_lock")}
    assert functions_that_name(r"^'set_(gpu|power)_(clk|perf|cap)") == setters
    assert functions_that_name(r"(?i)(gpu\w*(\[\w+\])?|^writer|_writer\(.*\))\.write$") == {
        ("guardian/keeper.py", "_write")
    }
    for name, files in {
        "^pynvml$": {"devices/nvidia.py", "devices/nvidia_gpm.py"},
        "^amdsmi$": {"devices/amd_library.py"},
        "^(Sudo|Zeusd)$": {"devices/control.py", "cli/permission.py"},
        "^open_writer$": {"guardian/keeper.py", "guardian/client.py"},
    }.items():
        assert {place[0] for place in functions_that_name(name)} == files
