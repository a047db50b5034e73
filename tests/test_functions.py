"""`--function` and `--app MODULE`: Python applications that have never heard of dvfs."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from standin.node import read_summary
from standin.session import Session

from dvfs.cli.application import find_app
from dvfs.errors import DvfsError
from dvfs.instrument.functions import function_variables
from dvfs.runtime.layout import SESSION_VARIABLE

HYDRO = """
    def density(x): return x + 1
    def _helper(): pass
    STAGES = [density]

    class Solver:
        def __init__(self): _helper()
        def step(self): return self
        @staticmethod
        def flat(x): return x
        @classmethod
        def make(cls): return cls()
        class Inner:
            def step(self): pass
"""
USES_HYDRO = """
    import json, pickle, sim
    from sim.hydro import STAGES, Solver, density

    assert STAGES[0](1) == 2 and Solver.make().step().flat(3) == 3
    Solver.Inner().step()
    assert all(pickle.loads(pickle.dumps(f)) is f for f in (density, sim.density, Solver.step))
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


@pytest.fixture
def session(tmp_path):
    write({"sim/__init__.py": "from sim.hydro import *", "sim/hydro.py": HYDRO})
    return Session(tmp_path)


def run(session, patterns, *words):
    """Whatever the application does and prints, it does the same without dvfs."""
    variables = function_variables(patterns.split()) | {SESSION_VARIABLE: str(session.folder)}
    plain, wrapped = (
        subprocess.run([sys.executable, *words], env=os.environ | more, capture_output=True)
        for more in ({}, variables)
    )
    assert (wrapped.returncode, wrapped.stdout) == (plain.returncode, plain.stdout), wrapped.stderr
    assert wrapped.stderr == plain.stderr == b""
    return set(session.places()) - {""}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ("sim.hydro.density", "density"),
        ("density", "density"),
        ("sim.hydro.*", "density Solver.make Solver.step Solver.flat Solver.Inner.step"),
        ("*.step *.loads", "Solver.step Solver.Inner.step"),
        ("Solver.?lat sim.*._h*", "Solver.flat _helper"),
    ],
)
def test_patterns_choose_functions_and_methods(session, patterns, expected):
    write({"app.py": USES_HYDRO})
    assert run(session, patterns, "app.py") == {f"sim.hydro.{name}" for name in expected.split()}


def test_a_name_can_be_the_one_that_a_package_exports(session):
    write({"app.py": "import sim; sim.density(1); sim.Solver().step()"})
    wanted = "sim.density sim.Solver.step"
    assert run(session, wanted, "app.py") == set(wanted.split())


def test_an_installed_package_can_be_named(session):
    write({"app.py": "import colorsys; colorsys.rgb_to_hsv(0, 0, 0)"})
    assert run(session, "colorsys.*", "app.py") == {"colorsys.rgb_to_hsv"}


@pytest.mark.parametrize(
    ("pattern", "words", "name"),
    [
        ("step", "sim/main.py", "main.step"),
        ("main.step", "sim/main.py", "main.step"),
        ("__main__.*", "sim/main.py", "main.step"),
        ("sim.main.step", "-m sim.main", "sim.main.step"),
    ],
)
def test_the_main_script_is_wrapped_and_otherwise_unchanged(session, pattern, words, name):
    script = """
        import sys
        @(lambda function: function)
        def step(depth,
                 by=1):
            return depth and step(depth - by)
        try:
            step(900)
        except RecursionError:
            print("too deep")
        print(sys.argv, sys.path, sys.gettrace(), __file__, __spec__ is None, sorted(globals()))
        import json
        sys.exit(7)
    """
    write({"sim/main.py": script})
    assert run(session, pattern, *words.split(), "--size", "3") == {name}


def test_spawned_and_forked_children_and_subprocesses_are_wrapped(session):
    script = """
        import multiprocessing, subprocess, sys
        def square(x): return x * x
        if __name__ == "__main__":
            for way in ("spawn", "fork"):
                with multiprocessing.get_context(way).Pool(1) as pool:
                    print(pool.map(square, [2, 3]))
            subprocess.run([sys.executable, "-c", "import sim; sim.density(1)"])
    """
    write({"my-app.py": script})
    assert run(session, "my-app.square density", "my-app.py") == {
        "my-app.square",
        "sim.hydro.density",
    }
    assert len(set(session.noted("pid"))) == 3


def test_the_sites_own_sitecustomize_still_runs(session, monkeypatch):
    write({"site/sitecustomize.py": "print('site'); NAME = 1"})
    write({"app.py": "import sim, sitecustomize; print(sim.density(sitecustomize.NAME))"})
    monkeypatch.setenv("PYTHONPATH", "site")
    assert run(session, "density", "app.py") == {"sim.hydro.density"}


def test_only_patterns_that_match_are_noted_and_a_region_stays_one(session):
    write({"app.py": "import dvfs\n@dvfs.region('own')\ndef f(): pass\ng = len\nf(), g('')"})
    assert run(session, "f g sim.typo", "app.py") == {"own"}
    assert session.noted("pattern") == ["f"]


def test_the_command_measures_a_modules_functions(node):
    write({"sim/main.py": "import time\ndef step(): time.sleep(0.01)\nfor _ in range(5): step()"})
    assert "'sim.main:step'" in node.refuses("measure --app sim.main --function sim.main:step")
    node.dvfs("measure --app sim.main --function step --out out")
    functions = read_summary()["functions"]
    assert {each["function"]: each["calls"] for each in functions}["sim.main.step"] == 5


@pytest.mark.parametrize("pattern", ["", "a..b", "a.", "a:b", "a,b", "a b", "a/b.c", "a.py", "f()"])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(DvfsError, match="not the name of a function"):
        function_variables(["good.name", pattern])


@pytest.mark.parametrize(
    ("app", "words"),
    [
        ("pkg.deep.mod", "-m pkg.deep.mod"),
        ("pkg", "-m pkg"),
        ("json.tool", "-m json.tool"),
        ("-m pkg", "-m pkg"),
        (f"{sys.executable} -m pkg.deep.mod --size 3", "-m pkg.deep.mod --size 3"),
        ("pkg --size 3", "-m pkg --size 3"),
    ],
)
def test_a_module_is_found_without_being_imported(app, words):
    write(dict.fromkeys(["pkg/__init__.py", "pkg/__main__.py", "pkg/deep/mod.py"], "1 / 0"))
    assert find_app(app) == ([sys.executable, *words.split()], False)


@pytest.mark.parametrize(
    ("app", "cause"),
    [
        ("json.missing", "no application"),
        ("missing.py --size 3", "no application 'missing.py'"),
        ("json", "no __main__.py"),
        ("true > log", "needs a shell"),
        ("SIZE=3 true", "needs a shell"),
        ("true 'open", "No closing quotation"),
    ],
)
def test_what_cannot_be_run_is_refused(app, cause):
    with pytest.raises(DvfsError, match=cause):
        find_app(app)
