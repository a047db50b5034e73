"""`dvfs.region`, with this process reading its own rings."""

import asyncio
import importlib.util
import inspect
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import dvfs
from dvfs.agent.feed import EVENT, RingFeed
from dvfs.runtime import lane, layout, regions


class Session:
    def __init__(self, folder):
        self.folder, self.feed, self.notes, self.paths = folder, RingFeed(folder), [], {}

    def places(self):
        """Where the threads were after each new event, such as "outer/inner"."""
        news = self.feed.poll()
        self.notes += news.notes
        for note in news.notes:
            if "place" in note:
                parent = self.paths.get((note["lane"], note["parent"]), "")
                self.paths[note["lane"], note["place"]] = f"{parent}/{note['name']}".lstrip("/")
        return [
            self.paths.get((number, code >> layout.PLACE_SHIFT), "")
            for number, records in news.events
            for _, code in EVENT.iter_unpack(records)
            if code & layout.KIND_MASK in (layout.ENTER, layout.EXIT)
        ]

    def noted(self, key):
        self.places()
        return [note[key] for note in self.notes if key in note]


@pytest.fixture
def session(tmp_path, monkeypatch):
    for framework in ("cupy", "torch", "jax"):
        monkeypatch.delitem(sys.modules, framework, raising=False)
    (tmp_path / layout.NOTES_FILE).touch()
    regions.listen(str(tmp_path))
    yield Session(tmp_path)
    regions.listen(None)


@pytest.fixture
def cupy(session, monkeypatch):
    state = SimpleNamespace(context=1, capturing=False, drains=[])
    device = SimpleNamespace(pci_bus_id="0000:07:00.0", synchronize=lambda: state.drains.append(1))
    cuda = SimpleNamespace(
        Device=lambda: device,
        driver=SimpleNamespace(ctxGetCurrent=lambda: state.context),
        get_current_stream=lambda: SimpleNamespace(is_capturing=lambda: state.capturing),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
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


def test_short_lived_threads_share_a_ring(session):
    for _ in range(20):
        thread = threading.Thread(target=visit)
        thread.start()
        thread.join()
    assert session.places() == ["a", ""] * 20 and len(session.noted("version")) < 20


def test_boundaries_drain_only_once_there_is_a_context(session, cupy):
    cupy.context = 0
    visit()
    assert not cupy.drains
    cupy.context = 1
    visit()
    assert len(cupy.drains) == 2 and session.noted("gpus") == [["0000:07:00.0"]]


def test_regions_do_nothing_during_graph_capture(session, cupy):
    cupy.capturing = True
    visit()
    assert not cupy.drains and session.places() == [] and session.noted("notice") == ["captured"]


def test_a_failed_wait_does_not_raise(session, cupy):
    cupy.drains = None
    visit()
    assert session.places() == ["a", ""] and session.noted("notice") == ["wait-failed"]


def test_a_decorator_waits_for_a_jax_result(session, monkeypatch):
    waited = []
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(block_until_ready=waited.append))
    assert bare(1) == 3 and waited == [3]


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


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_regions_inside_a_compiled_graph_break_nothing():
    Path("app.py").write_text(
        "import dvfs, torch\n"
        "inner = dvfs.region('inner')(torch.sin)\n"
        "@torch.compile(fullgraph=True, backend='eager')\n"
        "def step(x):\n"
        "    with dvfs.region('block'):\n"
        "        return inner(x)\n"
        "with dvfs.region('step'):\n"
        "    step(torch.ones(2))\n"
    )
    subprocess.run([sys.executable, "app.py"], check=True)
    words = ["-m", "dvfs", "measure", "--app", "app.py", "--device", "sim:a100", "--out", "out"]
    subprocess.run([sys.executable, *words], check=True)
    assert set(dvfs.load("out").profile["function"]) == {"step", "(no region)"}
