"""`dvfs.region`, with this process reading its own rings."""

import asyncio
import inspect
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin.session import Session

import dvfs
from dvfs.runtime import lane, layout, regions


@pytest.fixture
def session(tmp_path, monkeypatch):
    for framework in ("cupy", "torch", "jax", "jax._src.xla_bridge"):
        monkeypatch.delitem(sys.modules, framework, raising=False)
    regions.listen(str(tmp_path))
    yield Session(tmp_path)
    regions.listen(None)


@pytest.fixture
def torch(session, monkeypatch):
    """As much of PyTorch as the runtime asks. Tests change what it answers."""
    state = SimpleNamespace(contexts={0}, current=0, capturing=False, drains=[], hip=None)
    cuda = SimpleNamespace(
        is_initialized=lambda: bool(state.contexts),
        current_device=lambda: state.current,
        device_count=lambda: 4,
        get_device_properties=lambda index: SimpleNamespace(
            uuid=index, pci_domain_id=0, pci_bus_id=0xC1 + index, pci_device_id=0
        ),
        is_current_stream_capturing=lambda: state.capturing,
        synchronize=lambda index: state.drains.append(index),
    )
    module = SimpleNamespace(
        cuda=cuda,
        version=state,
        compiler=SimpleNamespace(is_compiling=lambda: False),
        _C=SimpleNamespace(_cuda_hasPrimaryContext=lambda index: index in state.contexts),
    )
    monkeypatch.setitem(sys.modules, "torch", module)
    monkeypatch.setattr(lane, "LOOK_EVERY_NS", 0)
    monkeypatch.setattr(lane, "QUIET_NS", 0)  # these contexts take no time to make
    for name in layout.LANE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return state


@dvfs.region
def bare(x, y=2):
    """Adds."""
    return x + y


def visit(name="a"):
    with dvfs.region(name):
        pass


def test_every_form(session):
    with dvfs.region("block"):
        assert bare(1, y=5) == 6
        assert dvfs.region("named", flops=1e9, bytes=1e6)(lambda: 7)() == 7
    assert session.places() == ["block", "block/bare", "block", "block/named", "block", ""]


def test_a_decorated_function_looks_the_same():
    assert (bare.__name__, bare.__doc__, bare(1)) == ("bare", "Adds.", 3)
    assert list(inspect.signature(bare).parameters) == ["x", "y"]
    assert pickle.loads(pickle.dumps(bare)) is bare


def test_methods_of_every_kind(session):
    class Solver:
        @dvfs.region("plain")
        def plain(self):
            return self

        @dvfs.region("static")
        @staticmethod
        def static(x):
            return x

        @dvfs.region
        @classmethod
        def make(cls):
            return cls

        @dvfs.region("size")
        @property
        def size(self):
            return 3

    solver = Solver()
    assert (solver.plain(), solver.static(1), solver.make(), solver.size) == (solver, 1, Solver, 3)
    names = [place.rpartition(".")[2] for place in session.places()[::2]]
    assert names == ["plain", "static", "make", "size"]


def test_an_exception_passes_and_ends_the_region(session):
    with pytest.raises(TypeError):
        bare(None)
    assert session.places() == ["bare", ""]


def test_a_generator_is_in_its_region_only_while_it_runs(session):
    @dvfs.region("g")
    def doubled():
        try:
            received = yield 1
            yield 2 * received
        except KeyError:
            return "caught"

    assert inspect.isgeneratorfunction(doubled)
    generator = doubled()
    assert next(generator) == 1
    visit("consumer")
    assert generator.send(4) == 8
    with pytest.raises(StopIteration, match="caught"):
        generator.throw(KeyError())
    assert session.places() == ["g", "", "consumer", "", "g", "", "g", ""]
    generator = doubled()
    next(generator)
    generator.close()
    assert session.places() == ["g", "", "g", ""]


def test_coroutines_may_leave_out_of_order(session):
    async def both():
        first, second = (dvfs.region(name)(pause) for name in "ab")
        assert inspect.iscoroutinefunction(first)
        return await asyncio.gather(first(1), second(2))

    async def pause(value):
        await asyncio.sleep(0)
        return value

    assert asyncio.run(both()) == [1, 2]
    assert session.places() == ["a", "a/b", "b", ""]


def test_recursion_adds_no_places(session):
    @dvfs.region("f")
    def descend(depth):
        return depth and descend(depth - 1)

    descend(50)
    assert session.places() == ["f"] * 101 + [""]


class Unwilling:
    def __float__(self):
        raise RuntimeError("an array of many numbers")


@pytest.mark.parametrize(
    "odd", [None, 3, "", "two\nlines", "\udc80", b"x", -1.0, 10**400, Unwilling()]
)
def test_odd_names_and_amounts_do_not_raise(session, odd):
    with dvfs.region(odd, flops=odd, bytes=odd):
        pass
    inside, after = session.places()
    assert inside and not after


def test_a_session_that_has_gone_does_not_raise(session):
    regions.listen(str(session.folder / "gone"))
    assert bare(1) == 3
    assert session.places() == []


def test_a_region_whose_name_cannot_be_sent_counts_as_the_enclosing_one(session):
    with dvfs.region("outer"):
        assert session.places() == ["outer"]
        (session.folder / layout.NOTES_FILE).unlink()
        visit("inner")
    assert session.places() == ["outer", "outer", ""]


def test_a_note_that_was_cut_short_is_skipped(session):
    (session.folder / layout.NOTES_FILE).write_text('{"lane": "1-\n')
    visit()
    assert session.places() == ["a", ""] and session.noted("notice") == ["no-shared-memory"]


def test_a_full_ring_drops_and_counts(session):
    for _ in range(layout.RING_WORDS // 4 + 5):
        visit()
    assert session.noted("dropped") == [10]
    visit("b")
    assert session.places() == ["b", ""]


def test_endless_names_are_cut_off(session, monkeypatch):
    monkeypatch.setattr(lane, "MAX_PLACES", 4)
    for step in range(10):
        visit(f"step {step}")
    assert len(session.noted("place")) == 3 and session.noted("notice") == ["too-many-regions"]


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def test_short_lived_threads_share_a_ring(session):
    for _ in range(20):
        in_thread(visit)
    assert session.places() == ["a", ""] * 20 and len(session.noted("version")) < 20


def test_a_region_left_open_ends_with_its_thread(session):
    in_thread(dvfs.region("open").__enter__)
    in_thread(visit)
    assert session.places() == ["open", "", "a", ""] and session.noted("notice") == ["unbalanced"]


def test_deeper_regions_count_as_the_enclosing_one(session, monkeypatch):
    monkeypatch.setattr(lane, "MAX_DEPTH", 2)
    with dvfs.region("a"), dvfs.region("b"), dvfs.region("b", flops=1), dvfs.region("c"):
        visit("a")
    assert session.places() == ["a", "a/b", "a", ""] and session.noted("notice") == ["too-deep"]


@given(st.lists(st.tuples(st.booleans(), st.sampled_from("abcd")), max_size=40))
def test_any_order_of_entries_and_exits_agrees_with_a_plain_stack(steps):
    with TemporaryDirectory() as folder, patch.multiple(lane, MAX_DEPTH=4, MAX_KEPT_COPIES=2):
        session, stack, too_deep, expected = Session(Path(folder)), [], [], []
        regions.listen(folder)
        for enters, name in steps:
            before = list(stack)
            if enters:
                dvfs.region(name).__enter__()
                (too_deep if too_deep or len(stack) == 4 else stack).insert(0, name)
            else:
                dvfs.region(name).__exit__(None, None, None)
                with suppress(ValueError):
                    (too_deep if name in too_deep else stack).remove(name)
            if stack != before:
                expected.append(stack[0] if stack else "")
        places = session.places()
        regions.listen(None)
        assert [place.rpartition("/")[2] for place in places] == expected


def test_boundaries_drain_only_once_there_is_a_context(session, torch):
    torch.contexts = set()
    visit()
    assert not torch.drains
    torch.contexts = {0}
    visit()
    assert len(torch.drains) == 2 and session.noted("gpus") == [["GPU-0"]]


@pytest.mark.parametrize(
    ("contexts", "current", "ranks", "run", "expected"),
    [
        ({0, 1, 2}, 1, 1, visit, [1, 0, 2]),
        ({0, 1, 2}, 1, 4, visit, [1, 2]),
        ({0, 1}, 0, 4, visit, [0, 1]),
        ({1}, 0, 1, visit, [1]),
        ({0, 1, 2}, 2, 1, lambda: in_thread(visit), [2]),
    ],
)
def test_a_boundary_drains_the_gpus_of_its_thread(
    session, torch, monkeypatch, contexts, current, ranks, run, expected
):
    torch.contexts, torch.current = contexts, current
    monkeypatch.setenv("WORLD_SIZE", str(ranks))
    run()
    assert torch.drains == 2 * expected
    assert session.noted("gpus") == [[f"GPU-{index}" for index in expected]]


def test_a_rank_that_picks_its_gpu_late_is_followed_at_once(session, torch, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setattr(lane, "LOOK_EVERY_NS", 10**12)
    visit()
    torch.contexts, torch.current = {0, 3}, 3
    visit()
    assert torch.drains == [0, 0, 3, 3] and session.noted("gpus") == [["GPU-0"], ["GPU-3"]]


def test_a_gpu_that_joins_later_is_noted_once(session, torch):
    visit()
    torch.contexts = {0, 1}
    for torch.current in (0, 1, 0):
        visit()
    assert session.noted("gpus") == [["GPU-0"], ["GPU-0", "GPU-1"]]


def test_rocm_gives_a_pci_address(session, torch):
    torch.hip, torch.contexts = "6.4", {1}
    visit()
    assert session.noted("gpus") == [["0000:c2:00.0"]]


def test_cupy_threads_have_a_gpu_each_and_the_main_thread_all(session, node):
    gpus = node.with_gpus(3)
    script = """if True:
        import cupy, dvfs, threading
        together = threading.Barrier(2)
        def work(index):
            with cupy.cuda.Device(index), dvfs.region("work"):
                together.wait()
            with cupy.cuda.Device(index):
                cupy.launch("compute")
        with dvfs.region("all"):
            threads = [threading.Thread(target=work, args=[index]) for index in (1, 2)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
        assert cupy.state.contexts == {1, 2}
    """
    done = node.python("-c", script, env={layout.SESSION_VARIABLE: str(session.folder)}).finish()
    first, second = "0000:08:00.0", "0000:09:00.0"
    assert sorted(session.noted("gpus")) == [[first], [first, second], [second]]
    assert [gpu.truth("compute").calls for gpu in gpus] == [0, 1, 1]
    assert (gpus[1].first_pid, gpus[1].processes) == (done.pid, 0)


def test_regions_do_nothing_during_graph_capture(session, torch):
    torch.capturing = True
    visit()
    assert not torch.drains and session.places() == [] and session.noted("notice") == ["captured"]


def test_a_failed_wait_does_not_raise(session, torch):
    torch.drains = None
    visit()
    assert session.places() == ["a", ""] and session.noted("notice") == ["wait-failed"]


def test_boundaries_wait_for_jax_once_it_has_started(session, monkeypatch):
    waited, bridge = [], SimpleNamespace(_backends={})
    array = SimpleNamespace(block_until_ready=lambda: waited.append(1))
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(live_arrays=lambda: [array]))
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    monkeypatch.setattr(lane, "QUIET_NS", 0)
    visit()
    assert not waited
    bridge._backends["gpu"] = None
    visit()
    assert len(waited) == 2 and session.noted("notice") == ["jax"]


def test_the_runtime_imports_the_standard_library_only(session):
    script = """if True:
        import sys
        before = set(sys.modules)
        import dvfs
        with dvfs.region("a"):
            dvfs.load_policy, dvfs.measure
        print(*{name.partition(".")[0] for name in sys.modules.keys() - before})

        class Late:
            __del__ = dvfs.region("at exit")(lambda self: None)
        late = Late()
    """
    env = {layout.SESSION_VARIABLE: str(session.folder)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert set(done.stdout.split()) - sys.stdlib_module_names == {"dvfs"} and not done.stderr
    assert session.places()[:2] == ["a", ""]


def test_a_name_from_an_undecodable_file_name_can_be_stored():
    script = "import dvfs\nwith dvfs.region('b\\udc80'): pass"
    Path("app.py").write_text(script)
    words = ["-m", "dvfs", "measure", "--app", "app.py", "--device", "sim:a100", "--out", "out"]
    subprocess.run([sys.executable, *words], check=True, capture_output=True)
    assert "b\\udc80" in dvfs.load("out").profile["function"].tolist()
