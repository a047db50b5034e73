"""The real PyTorch and JAX, on the CPU. The recipes are read from docs/python.md."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from standin.session import Session

import dvfs
from dvfs.instrument.functions import function_variables
from dvfs.runtime.layout import SESSION_VARIABLE

TUNE_S = 8  # of steps: enough for some trials
DOCS = (Path(__file__).parents[1] / "docs/python.md").read_text()
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def python(*words, **variables):
    """With both frameworks kept off any GPU."""
    on_one_core = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    env = os.environ | on_one_core | variables
    done = subprocess.run([sys.executable, *words], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def simulate(command, script, *options):
    Path("train.py").write_text(textwrap.dedent(script))
    words = ["--app", "train.py", "--device", "sim:a100", "--out", command, *options]
    return python("-m", "dvfs", command, *words), dvfs.load(command)


def calls_in(results):
    calls = dict(zip(results.profile["function"], results.profile["calls"], strict=True))
    del calls["(no region)"]
    return calls


def says_to_mark_the_call(results):
    return any("Mark the call" in note for note in results.summary["notes"])


@pytest.mark.parametrize(
    ("section", "stages"),
    [
        pytest.param("PyTorch", ["forward", "backward", "optimizer"], marks=needs_torch),
        pytest.param("JAX", ["gradient", "update"], marks=needs_jax),
    ],
)
def test_a_recipe_is_measured_and_tuned(section, stages):
    recipe = DOCS.split(f"\n## {section}\n")[1].split("```python\n")[1].split("```")[0]
    done, results = simulate("measure", recipe, "--", "200")
    assert done.stdout.startswith("loss ") and calls_in(results) == dict.fromkeys(stages, 200)
    assert not says_to_mark_the_call(results)
    steps = int(TUNE_S / results.profile.set_index("function")["time_s"][stages].sum())
    _, results = simulate("tune", recipe, "--max-slowdown", "2%", "--", str(steps))
    assert set(stages) <= set(results.profile["function"]) and Path("tune/policy.json").exists()


@needs_torch
def test_regions_inside_torch_compile_break_nothing():
    script = """
        import dvfs, torch
        whole = torch.compile(fullgraph=True, backend="eager")
        inner = dvfs.region("inner")(torch.sin)

        @dvfs.region
        def parts(x):
            yield x

        @whole
        def step(x):
            with dvfs.region("block"), dvfs.region("declared", flops=x.numel()):
                return inner(dvfs.region("late")(sum)(parts(x)))

        @torch.compile(backend="eager")
        def broken(x):
            with dvfs.region("broken"):
                x = x + 1
                torch._dynamo.graph_break()
                return inner(x)

        def double(x):
            return 2 * x

        x = torch.ones(2)
        for _ in range(3):
            with dvfs.region("step"):
                assert step(x).equal(x.sin()) and broken(x).equal((x + 1).sin())
        for number in range(10):  # more than it compiles for one code object
            assert whole(dvfs.region(eval(f"lambda x: x + {number}")))(x).equal(x + number)
        assert torch.jit.script(dvfs.region(double))(x).equal(2 * x)
    """
    done, results = simulate("measure", script)
    assert calls_in(results)["step"] == 3 and "block" not in calls_in(results)
    assert says_to_mark_the_call(results) and "dynamo" not in done.stderr.lower()
    python("train.py")


@needs_jax
def test_jax_is_waited_for_outside_jit_and_left_alone_inside():
    script = """
        import dvfs, jax

        @jax.jit
        @dvfs.region("inner")
        def step(x):
            with dvfs.region("block"):
                return x @ x @ x

        for _ in range(3):
            with dvfs.region("step"):
                x = step(jax.numpy.eye(1000))
            assert x.is_ready() and x.trace() == 1000
    """
    _, results = simulate("measure", script)
    assert calls_in(results) == {"step": 3} and says_to_mark_the_call(results)


@needs_jax
def test_function_takes_a_jitted_function(tmp_path):
    script = """
        import jax, pickle
        step = jax.jit(lambda x: 2 * x)
        assert step(2.0) == 4 and step.lower(1.0) and pickle.loads(pickle.dumps(step)) is step
        assert jax.jit(jax.grad(step))(1.0) == 2
    """
    Path("train.py").write_text(textwrap.dedent(script))
    session = Session(tmp_path)
    python("train.py", **function_variables(["step"]), **{SESSION_VARIABLE: str(tmp_path)})
    assert session.places() == ["train.step", ""]
