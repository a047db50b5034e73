"""`dvfs.region`: inert without an agent, and never the source of an exception."""

from __future__ import annotations

import os
import sys
from _thread import _local as thread_local

from dvfs.runtime.layout import SESSION_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    from dvfs.runtime.lane import Lane

    Function = TypeVar("Function", bound=Callable[..., Any])

_COROUTINE, _GENERATOR = 0x80, 0x20  # code flags; `inspect` is slow to import
_MAX_CACHED = 4096

session = os.environ.get(SESSION_VARIABLE) or None
_threads = thread_local()
_spare_lanes: list[Lane] = []
_cached: dict[object, Region] = {}


def listen(folder: str | None) -> None:
    """Send events to this session from now on, or to none."""
    global session, _threads, _spare_lanes
    session, _threads, _spare_lanes = folder, thread_local(), []


# A forked child must not write into its parent's rings.
os.register_at_fork(after_in_child=lambda: listen(session))


class _Loan:
    """Hands a finished thread's lane to the next, so that short-lived threads cost no memory."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.spares = lane, _spare_lanes

    def __del__(self) -> None:
        self.spares.append(self.lane)


def _open_lane() -> Lane | None:
    if sys.is_finalizing():  # in a `__del__` at exit, when nothing can be imported
        return None
    from dvfs.runtime.lane import Lane, append_note

    folder, lane = session, None
    try:
        lane = _spare_lanes.pop()
        lane.queues = []  # a CUDA context is current in one thread only
    except IndexError:
        try:
            lane = Lane(folder) if folder else None
        except OSError:
            append_note(str(folder), notice="no-shared-memory")
    _threads.lane, _threads.loan = lane, lane and _Loan(lane)
    return lane


def _is_traced() -> bool:
    """`torch.compile` follows this code, and can take nothing that a region does into a graph."""
    compiler = sys.modules["torch.compiler"] if "torch.compiler" in sys.modules else None  # noqa: SIM401
    return hasattr(compiler, "is_compiling") and compiler.is_compiling()  # type: ignore[union-attr]


class Region:
    __slots__ = ("bytes", "flops", "name")

    def __init__(self, name: str, flops: float | None, moved_bytes: float | None) -> None:
        self.name, self.flops, self.bytes = name, flops, moved_bytes

    def __enter__(self) -> None:
        if session and not _is_traced():
            try:
                lane = _threads.lane
            except AttributeError:
                lane = _open_lane()
            if lane:
                lane.enter(self.name or "(unnamed)", self.flops, self.bytes)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if session and not _is_traced():
            lane = getattr(_threads, "lane", None)
            if lane:
                lane.exit(self.name or "(unnamed)")

    def __call__(self, function: Function) -> Function:
        from functools import wraps

        method: Any = function
        if isinstance(method, staticmethod | classmethod):
            return type(method)(self(method.__func__))  # type: ignore[return-value]
        if isinstance(method, property) and method.fget:
            return method.getter(self(method.fget))  # type: ignore[return-value]
        name = self.name or getattr(function, "__qualname__", type(function).__name__)
        named = Region(name, self.flops, self.bytes)

        def call(*args: Any, **kwargs: Any) -> Any:
            if not session or _is_traced():
                return function(*args, **kwargs)
            with named:
                result = function(*args, **kwargs)
                if "jax" in sys.modules:
                    _wait_for_jax(result)
                return result

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with named:
                return await function(*args, **kwargs)

        def call_generator(*args: Any, **kwargs: Any) -> Any:
            """The region covers each stretch between yields, and not the consumer's work."""
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with named:
                        item = resume(value)
                except StopIteration as end:
                    return end.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:  # close() arrives as GeneratorExit
                    resume, value = generator.throw, error

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        wrappers = {_COROUTINE: call_coroutine, _GENERATOR: call_generator}
        wrapper: Any = wraps(function)(wrappers.get(flags & (_COROUTINE | _GENERATOR), call))
        return wrapper  # type: ignore[no-any-return]


def _wait_for_jax(result: object) -> None:
    from dvfs.runtime.gpu_queue import wait_for_jax

    lane = getattr(_threads, "lane", None)
    if lane:
        lane.notice("jax")
    if lane and lane.waits_for_results():
        wait_for_jax(result)


def _amount(declared: Any) -> float | None:
    try:
        amount = float(declared)
    except Exception:  # each array library has an error of its own
        return None
    return amount if 0 <= amount < float("inf") else None


if TYPE_CHECKING:

    @overload
    def region(name: Function, /) -> Function: ...
    @overload
    def region(
        name: str = "", /, *, flops: float | None = None, bytes: float | None = None
    ) -> Region: ...


def region(name: Any = "", /, *, flops: Any = None, bytes: Any = None) -> Any:
    """Mark a function or a block, so that it is measured and can get clocks of its own.

    Use it as `@region`, `@region("name")` or `with region("name"):`. `flops` and `bytes` declare
    the work of one call, from which the simulator takes its time.
    """
    if type(name) is not str:
        if callable(name) or isinstance(name, classmethod | property):
            return Region("", None, None)(name)
        name = str(name)
    if "torch" in sys.modules and _is_traced():
        return Region(name, None, None)
    if flops is not None or bytes is not None:
        return Region(name, _amount(flops), _amount(bytes))
    found = _cached.get(name)
    if found is None:
        found = Region(name, None, None)
        if len(_cached) < _MAX_CACHED:
            _cached[name] = found
    return found
