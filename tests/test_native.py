"""NVTX ranges, dvfs.h and dvfs.f90: from real headers to the events, and through the commands."""

import json
import os
import resource
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from standin.node import UNTOUCHED, read_summary, wait_for, write_script

from dvfs.agent.feed import EVENT, RingFeed
from dvfs.errors import DvfsError
from dvfs.instrument import build
from dvfs.instrument.environment import INJECTION_VARIABLE, application_environment
from dvfs.marking import Marking
from dvfs.results.notes import NOTICES
from dvfs.runtime import layout

HERE = Path(__file__).parent / "native"
INCLUDE = build.SOURCES.parent / "include"
NVTX_INCLUDE = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include")
COMPILERS = {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}
DRIVERS = ["libcuda.so.1", "libamdhip64.so.6"]
STATUS = 42  # of script.c


@pytest.fixture(scope="session")
def program(standin_libraries, tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")

    def compile_(compiler, *words):
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        subprocess.run(
            [compiler, f"-I{INCLUDE}", f"-I{NVTX_INCLUDE}", *words], cwd=folder, check=True
        )

    standin = [f"-L{standin_libraries}", "-l:libnvidia-ml.so.1", f"-Wl,-rpath,{standin_libraries}"]
    for name, kind in zip(DRIVERS, ("-DCUDA", "-DHIP"), strict=True):
        compile_("gcc", "-shared", "-fPIC", kind, "-o", name, HERE / "fake_driver.c", *standin)
    compile_("gcc", "-shared", "-fPIC", "-o", "libtorch_cuda.so", HERE / "fake_torch.c")

    @cache
    def program(source, driver=None):
        suffix, target = Path(source).suffix, folder / source.replace(".", "-")
        module = [INCLUDE / "dvfs.f90"] if suffix == ".f90" else []
        linked = [f"-L{folder}", f"-l:{driver}"] if driver else ["-pthread", "-ldl"]
        linked.append(f"-Wl,-rpath,{folder}")
        compile_(COMPILERS[suffix], "-o", target, *module, HERE / source, *linked)
        return target

    return program


class Recorded:
    """What a process leaves in a session, read as the agent reads it."""

    def __init__(self, words, marking, status, env=None, undrained=False, **options):
        self.session = Path(tempfile.mkdtemp(dir=Path.cwd()))
        (self.session / layout.NOTES_FILE).touch()
        if undrained:
            (self.session / layout.UNDRAINED_FILE).touch()
        env = os.environ | application_environment(marking, pytest.fail) | (env or {})
        env[layout.SESSION_VARIABLE] = str(self.session)
        self.done = subprocess.run(words, env=env, capture_output=True, timeout=60, **options)
        assert (self.done.returncode, self.done.stderr) == (status, b"")
        news = RingFeed(self.session).poll()
        self.notes = news.notes
        self.notices = set(self.noted("notice")) - {"no-context-yet"}
        assert self.notices <= NOTICES.keys()
        paths = {(note["lane"], 0): "" for note in self.notes if "version" in note}
        for note in self.notes:
            if "place" in note:
                outer = paths[note["lane"], note["parent"]]
                paths[note["lane"], note["place"]] = f"{outer}/{note['name']}".removeprefix("/")
        self.events = [
            (lane, at_ns, paths[lane, code >> layout.PLACE_SHIFT], code & 0xFF)
            for lane, records in news.events
            for at_ns, code in EVENT.iter_unpack(records)
        ]
        self.places = [path for _, _, path, _ in self.events]
        self.entered = [e[2] for e in self.events if e[3] & layout.KIND_MASK == layout.ENTER]
        self.waited = [bool(flags & layout.WAITED) for *_, flags in self.events]

    def noted(self, key):
        return [note[key] for note in self.notes if key in note]

    @property
    def report(self):
        return json.loads(self.done.stdout)

    def lasting(self):
        """The regions of one thread in which time passed, in their order."""
        pairs = zip(self.events, self.events[1:], strict=False)
        return [event[2] for event, later in pairs if later[1] > event[1] and event[2]]


@pytest.fixture
def play(program):
    def play(script, marking=None, **options):
        words = shlex.split(script) if isinstance(script, str) else script
        return Recorded([program("script.c"), *words], marking or Marking(), STATUS, **options)

    return play


@pytest.fixture
def on_gpu(play, node):
    node.with_gpus(2)

    def on_gpu(script, env=None, **options):
        env = {"STANDIN_STATE": str(node.state)} | (env or {})
        return play(f"{script} report", env=env, **options)

    return on_gpu


def profile(folder="out"):
    return pd.read_csv(f"{folder}/profile.csv").set_index("function")


# ---- Events ----


def test_every_kind_of_nvtx_range_is_a_region(play):
    seen = play(
        "push=a pushw=ß€😀 pop pushex=c pop pushnull pop pop start=d stop=d startw=é stop=é "
        "startex=f stop=f domain=mine dpush=g domainw=mine dpushw=ħ dpop dpop dstart=i dstop=i",
        env={"RANK": "3", "CUDA_VISIBLE_DEVICES": 'x"'},
    )
    assert seen.entered == ["a", "a/ß€😀", "a/c", "a/(unnamed)", "d", "é", "f", "g", "g/ħ", "i"]
    assert seen.places[-1] == "" and all(seen.waited) and not seen.notices
    assert seen.noted("env") == [{"RANK": "3", "CUDA_VISIBLE_DEVICES": 'x"'}]


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.binary(min_size=1) | st.text(min_size=1).map(str.encode), max_size=30))
def test_any_bytes_make_a_name(play, names):
    names = [name.replace(b"\0", b"\xed\xa0\x80").replace(b"%", b"\xc0\x80") for name in names]
    seen = play([word for name in names for word in (b"push=" + name, b"pop")])
    assert seen.noted("name") == [n.decode(errors="backslashreplace") for n in dict.fromkeys(names)]


def test_a_long_name_is_cut(play):
    assert play(f"push={'x' * 3000} pop pushw={'€' * 3000} pop").entered == ["x" * 1024, "€" * 341]


@pytest.mark.parametrize(
    ("script", "places"),
    [
        ("start=a start=b stop=a stop=b", ["a", "a/b", "b", ""]),
        ("domain=x push=a dpush=b pop dpop", ["a", "a/b", "b", ""]),
        ("push=a start=b pop stop=b", ["a", "a/b", "b", ""]),
        ("start=a {1 stop=a } push=b pop", ["a", "", "b", ""]),
        ("{1 start=a } stop=a", ["a", ""]),
        ("push=a push=b push=a pop pop pop", ["a", "a/b", "a", "a/b", "a", ""]),
        ("begin=a begin=b end end", ["a", "a/b", "a", ""]),
    ],
)
def test_ranges_end_in_any_order_and_thread(play, script, places):
    seen = play(script)
    assert seen.places == places and not seen.notices


@pytest.mark.parametrize(
    ("marking", "entered"),
    [
        (Marking(), ["step 17", "step 17/a[0]", "step 17/a[0]/b", "step 17/c"]),
        (Marking(nvtx_depth=0), []),
        (Marking(nvtx_depth=2), ["step 17", "step 17/a[0]", "step 17/c"]),
        (Marking(nvtx=("a[0]", "mine:?")), ["a[0]", "c"]),
        (Marking(nvtx=("b", "c", "a*"), nvtx_depth=1), ["a[0]", "c"]),
        (Marking(nvtx=("step 1", "b"), fold_numbers=True), ["step #", "step #/b"]),
        (Marking(nvtx=("*Reduce",)), []),
        (Marking(nvtx=("NCCL:*",)), ["ncclAllReduce"]),
    ],
)
def test_options_choose_ranges_and_libraries_are_left_out(play, marking, entered):
    seen = play(
        "'push=step 17' push=a[0] push=b pop pop domain=mine dpush=c dpop "
        "domain=NCCL dpush=ncclAllReduce dpop pop",
        marking,
    )
    assert seen.entered == entered and not seen.notices
    assert len(seen.noted("version")) == bool(entered)  # no ring for a thread with no region


def test_folded_counters_take_no_places(play):
    seen = play("[200000 'push=step %d' push=a pop pop ]", Marking(fold_numbers=True))
    assert seen.noted("name") == ["step #", "a"] and not seen.notices
    assert seen.noted("dropped") == [800000 - layout.RING_WORDS // 2]  # nobody was reading


def test_names_beyond_the_places_count_as_the_region_around_them(play):
    seen = play("[140000 push=n%d pop ]")
    assert len(seen.noted("place")) == layout.MAX_PLACES - 1
    assert seen.notices == {"too-many-regions"}


@pytest.mark.parametrize(
    ("script", "notices"),
    [
        ("pop push=a pop pop", {"never-begun"}),
        ("end", {"never-begun"}),
        ("start=a stop=a stop=a", {"never-begun"}),
        ("push=a", {"never-ended"}),
        ("start=a", {"never-ended"}),
        ("{1 push=a } pop", {"never-ended", "never-begun"}),
        ("[20000 push=n%d ] [20000 pop ]", {"never-ended", "never-begun", "too-many-regions"}),
    ],
)
def test_unbalanced_ranges_are_reported(play, script, notices):
    assert play(script).notices == notices


def test_64_threads_lose_nothing_and_hand_their_lanes_on(play):
    seen = play("[3 {64 [50 push=a begin=b end pop ] ms=5 } ]", Marking(nvtx=("*",)))
    assert Counter(seen.entered) == {"a": 3 * 64 * 50, "a/b": 3 * 64 * 50}
    assert len(seen.noted("version")) < 2 * 64 and not seen.notices


def test_a_forked_child_has_a_lane_of_its_own(play):
    seen = play("push=a start=s ( push=b pop pop stop=s ) stop=s pop")
    assert [(lane, path) for lane, _, path, _ in seen.events] == [
        *[(0, "a"), (0, "a/s"), (0, "a"), (0, "")],
        *[(1, "b"), (1, "")],
    ]
    assert len(set(seen.noted("pid"))) == 2 and not seen.notices


def test_forks_among_busy_threads_do_not_hang(play):
    seen = play("{4 [5 [2000 push=a pop ] ( push=b pop ) ] }")
    assert seen.entered.count("b") == 20


def test_a_limit_on_file_size_does_not_kill_the_application(play):
    seen = play(
        "push=a pop", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert seen.notices == {"no-shared-memory"}


@pytest.mark.parametrize("variables", [{}, {"DVFS_SESSION": "/no/such/session"}], ids=str)
def test_marks_are_inert_with_no_agent(program, variables):
    env = os.environ | variables
    words = [program("script.c"), "push=a", "begin=b", "lap=c", "end", "pop"]
    for each in (env, env | application_environment(Marking(), pytest.fail)):
        done = subprocess.run(words, env=each, capture_output=True)
        assert (done.returncode, done.stdout, done.stderr) == (STATUS, b"", b"")


@pytest.mark.parametrize("line", ["gcc -xc -std=c89", "gcc -xc -std=c11", "g++ -xc++ -std=c++11"])
@pytest.mark.parametrize("glibc", ["__GLIBC_MINOR__", "28"])
def test_the_header_needs_no_flags_and_gives_no_warning(line, glibc):
    if not shutil.which(line.split()[0]):
        pytest.skip("needs the compiler")
    old = "#include <dlfcn.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 28\n"
    Path("a.c").write_text(
        f"{old * (glibc == '28')}#include <dvfs.h>\n"
        'int main(void) { dvfs_begin("a"); dvfs_end(); return 0; }\n'
    )
    strict = ["-O2", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*line.split(), *strict, f"-I{INCLUDE}", "a.c"], check=True)
    assert Recorded(["./a.out"], Marking(), 0).entered == ["a"]


# ---- Laps ----


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a", "b", "c", ""]), max_size=40))
def test_each_interval_gets_the_name_of_the_lap_that_ends_it(play, laps):
    seen = play(["lap", *(f"lap={name}" for name in laps)])
    assert seen.lasting() == [name for name in laps if name]
    assert seen.places[-1] == "" and seen.waited[-1]
    assert sorted(seen.events, key=lambda event: event[1]) == seen.events


@pytest.mark.parametrize(
    ("step", "laps"),
    [
        ("lap lap=a lap=b lap=c", ["a", "b", "c"]),
        ("begin=s lap=a lap=b end", ["s", "s/a", "s/b"]),
    ],
)
def test_regular_laps_are_entered_once_each(play, step, laps):
    seen = play(f"[30 {step} ]")
    assert seen.entered == laps * 30 and not seen.notices


def test_a_lap_that_comes_twice_in_a_step_is_guessed_from_the_one_before(play):
    seen = play("lap [30 lap=a lap=halo lap=b lap=halo ]")
    assert len(seen.entered) <= 4 * 30 + 3 and not seen.notices


def test_laps_that_cannot_be_guessed_are_reported(play):
    laps = " ".join(f"lap={digit}" for digit in str(3**200))
    assert play(f"lap {laps}").notices == {"irregular-laps"}
    seen = play("lap [3 lap=a lap=b ] begin=x end lap=c")
    assert seen.notices == {"lap-around-range"}


def test_a_wrong_guess_is_no_call(node, program):
    script = "lap [4 ms=10 lap=a ms=10 lap=b ] ms=10 lap=c ms=10 lap=a"
    node.dvfs(f"measure --out out --app {program('script.c')} -- {script}", STATUS)
    assert profile()["calls"].drop("(no region)").to_dict() == {"a": 5, "b": 4, "c": 1}


# ---- Beside dvfs's own marks, and in Python ----


def test_own_marks_end_nvtx_ranges_unless_they_are_asked_for(play):
    script = "push=a begin=b push=c pop end pop"
    seen = play(script)
    assert seen.places == ["a", "", "b", ""] and seen.notices == {"nvtx-ignored"}
    assert play(script, Marking(nvtx=("*",))).entered == ["a", "a/b", "a/b/c"]


def test_python_annotations_are_regions_in_spawned_workers_too(standin_libraries):
    script = write_script("""
        import multiprocessing, nvtx

        @nvtx.annotate(domain="mine")
        def work():
            with nvtx.annotate("inner"):
                nvtx.end_range(nvtx.start_range("started"))

        if __name__ == "__main__":
            work()
            worker = multiprocessing.get_context("spawn").Process(target=work)
            worker.start()
            worker.join()
    """)
    seen = Recorded([sys.executable, script], Marking(), 0)
    assert seen.entered == ["work", "work/inner", "work/inner/started"] * 2 and not seen.notices


def test_python_regions_never_run_beside_nvtx_ranges(standin_libraries):
    script = write_script("""
        import dvfs, nvtx

        with nvtx.annotate("train"), dvfs.region("step"), nvtx.annotate("inner"):
            pass
    """)
    seen = Recorded([sys.executable, script], Marking(), 0)
    in_order = [path for _, _, path, _ in sorted(seen.events, key=lambda event: event[1])]
    assert in_order == ["train", "", "step", ""] and seen.notices == {"nvtx-ignored"}


# ---- Waiting for the GPU ----


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_thread_waits_once_it_has_a_gpu_and_says_which(on_gpu, driver):
    seen = on_gpu(
        f"push=a pop load={driver} ms=11 push=b pop use=1 ms=11 push=c launch pop use=0 push=d pop"
    )
    assert seen.noted("gpus") == [["0000:08:00.0"], ["0000:07:00.0"]]
    assert "no-context-yet" in seen.noted("notice") and seen.notices == {"stream-wait"}
    assert seen.events[5][1] - seen.events[4][1] > 0.029e9  # the kernel's time
    assert {key: count for key, count in seen.report.items() if count} == {"waits": 4}


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("stream", "is_seen"), [(1, True), (2, False)], ids=["blocking", "non-"])
def test_a_graph_capture_survives_ranges(on_gpu, driver, stream, is_seen):
    seen = on_gpu(f"load={driver} use push=a capture={stream} push=b pop capture=0 pop")
    assert seen.entered == (["a"] if is_seen else ["a", "a/b"])
    assert ("captured" in seen.notices) == is_seen
    assert not any(seen.report[key] for key in ("invalidated", "mode", "last_error"))


def test_pytorchs_current_stream_is_waited_for_and_its_capture_is_seen(on_gpu):
    seen = on_gpu(
        "load=libtorch_cuda.so load=libcuda.so.1 use push=a capture=2 push=b pop capture pop"
    )
    assert seen.entered == ["a"] and "captured" in seen.notices
    assert (seen.report["waits"], seen.report["invalidated"]) == (4, 0)


@pytest.mark.parametrize("driver", DRIVERS)
def test_the_whole_device_is_waited_for_on_request(on_gpu, driver, monkeypatch):
    seen = on_gpu(f"load={driver} use push=a pop", {"DVFS_WAIT": "device"})
    assert (seen.report["waits"], seen.report["device_waits"], seen.notices) == (0, 2, set())
    monkeypatch.setenv("DVFS_WAIT", "yes")
    with pytest.raises(DvfsError, match="streams or device"):
        application_environment(Marking(), pytest.fail)


def test_a_policy_of_one_setting_never_waits(on_gpu):
    seen = on_gpu("load=libcuda.so.1 use push=a pop", undrained=True)
    assert seen.waited == [False, False] and not seen.report["waits"]


@pytest.mark.parametrize(
    ("script", "notice", "last_error"),
    [
        ("load=libcuda.so.1 use push=a break pop", "wait-failed", 0),
        ("load=libamdhip64.so.6 use push=a fail_once pop", "wait-failed", 1),
        ("load=libcuda.so.1 use start=a {1 stop=a }", "ended-elsewhere", 0),
    ],
)
def test_a_call_that_was_not_waited_for_is_marked_so(on_gpu, script, notice, last_error):
    seen = on_gpu(script)
    assert seen.waited == [True, False] and notice in seen.notices
    assert seen.report["last_error"] == last_error


def test_ranges_in_a_thread_that_never_has_a_context_are_reported(on_gpu):
    assert on_gpu("load=libcuda.so.1 {1 use } push=a pop").notices == {"no-context"}


def test_a_forked_child_leaves_its_parents_context_alone(on_gpu):
    assert len(on_gpu("load=libcuda.so.1 use push=a pop ( push=b pop )").noted("gpus")) == 1


# ---- Building ----


@pytest.fixture
def empty_cache(tmp_path, monkeypatch, standin_libraries):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / "cache/dvfs"


def test_ranks_build_at_once_and_later_launches_need_no_compiler(empty_cache, monkeypatch):
    monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-O0", "-Wall", "-Wextra", "-Werror"))
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda _: application_environment(Marking(), pytest.fail), range(3)))
    library = Path(found[0][INJECTION_VARIABLE])
    assert found == [found[0]] * 3 and list(empty_cache.iterdir()) == [library.parent]
    inode = library.stat().st_ino
    build.build(library)
    monkeypatch.setenv("PATH", "")
    assert application_environment(Marking(), pytest.fail) == found[0]
    assert library.stat().st_ino == inode
    monkeypatch.setattr(layout, "VERSION", layout.VERSION + 1)
    assert build.library_path() != library


@pytest.mark.parametrize("open_to_others", ["", ".."])
def test_a_cache_that_others_can_write_to_is_not_used(empty_cache, open_to_others):
    build.library_path()
    (empty_cache / open_to_others).chmod(0o777)
    spare = build.library_path().parent.parent
    assert spare == Path(f"dvfs-{os.geteuid()}").absolute()
    spare.chmod(0o770)
    said = []
    assert INJECTION_VARIABLE not in application_environment(Marking(), said.append)
    assert "XDG_CACHE_HOME" in said[0]


def test_a_library_that_others_could_have_put_in_the_cache_is_not_used(empty_cache, tmp_path):
    planted = build.library_path()
    planted.parent.symlink_to(tmp_path)
    assert not build.library_path().is_relative_to(empty_cache)


def test_with_no_compiler_dvfs_goes_on_and_says_so_where_it_matters(
    empty_cache, program, monkeypatch
):
    words, said = [program("script.c"), "begin=a", "end"], []
    monkeypatch.setenv("PATH", "")
    for marking, times in ((Marking(), 1), (Marking(), 1), (Marking(nvtx=("a",)), 2)):
        variables = application_environment(marking, said.append)
        assert INJECTION_VARIABLE not in variables and len(said) == times
    assert "needs a C compiler" in said[0]
    done = subprocess.run(words, env=variables | {"DVFS_SESSION": "."}, capture_output=True)
    assert done.returncode == STATUS and done.stderr.count(b"needs a C compiler") == 1


def test_another_tool_keeps_the_injection_variable(standin_libraries, monkeypatch):
    said = []
    monkeypatch.setenv(INJECTION_VARIABLE, "/opt/nsight/libToolsInjection64.so")
    variables = application_environment(Marking(), said.append)
    assert INJECTION_VARIABLE not in variables and variables["DVFS_LIBRARY"]
    assert len(said) == 1 and "libToolsInjection64.so" in said[0]
    monkeypatch.setenv(INJECTION_VARIABLE, f"/an/outer/dvfs/{build.LIBRARY_NAME}")
    assert INJECTION_VARIABLE in application_environment(Marking(), pytest.fail)


# ---- Through the commands ----


@pytest.mark.parametrize(
    ("source", "driver", "options"),
    [
        ("steps.c", DRIVERS[1], ""),
        ("steps.cpp", DRIVERS[0], "--fold-numbers"),
        ("steps.f90", DRIVERS[0], ""),
    ],
)
def test_a_program_is_swept_and_run(node, program, source, driver, options):
    app = program(source, driver)
    node.dvfs(
        f"sweep --app {app} {options} --freqs 600,1500 --repeats 2 --out out -- out/summary.json"
    )
    rows = profile().set_index("core_mhz", append=True)
    assert rows.loc[("compute", 600), "time_s"] > 1.5 * rows.loc[("compute", 1500), "time_s"]
    assert rows.loc[("memory", 600), "energy_j"] < 0.8 * rows.loc[("memory", 1500), "energy_j"]

    # The sweep's own choice depends on the machine's load, so the clocks are fixed here.
    policy = json.loads(Path("out/policy.json").read_text())
    policy["functions"] |= {"compute": {"core_mhz": 1500}, "memory": {"core_mhz": 600}}
    Path("policy.json").write_text(json.dumps(policy))
    before = {name: node.gpu.truth(name) for name in ("compute", "memory")}
    done = node.dvfs(f"run --app {app} --policy policy.json --out ran -- 20")
    mean_mhz = {
        name: (node.gpu.truth(name).mhz_s - was.mhz_s) / (node.gpu.truth(name).time_s - was.time_s)
        for name, was in before.items()
    }
    assert mean_mhz["compute"] > mean_mhz["memory"] + 300
    assert profile("ran").loc["memory", "calls"] == 20 and done.report["waits"] >= 30
    assert node.gpu.settings() == UNTOUCHED


def test_the_summary_says_what_was_not_recorded(node, program):
    script = "pop {64 push=a ms=20 pop } ( push=b pop ) push=c"
    node.dvfs(f"measure --out out --app {program('script.c')} -- {script}", STATUS)
    assert profile().loc["a", "calls"] == 64 and profile().loc["b", "calls"] == 1
    assert {NOTICES["never-begun"], NOTICES["never-ended"]} <= set(read_summary()["notes"])


def test_the_application_outlives_its_agent(node, program):
    script = "push=a pop touch=ready until=go [70000 push=a pop ] push=new pop {1 push=b pop }"
    command = node.start(f"measure --out out --app {program('script.c')} -- {script}")
    wait_for(Path("ready").exists)
    node.kill(node.pids()["agent"])
    Path("go").touch()
    assert "agent was ended from outside" in command.finish(STATUS).said
