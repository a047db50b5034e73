"""`dvfs.region`: inert without an agent, and never the source of an exception."""

from __future__ import annotations

import atexit
import os
import sys
from _thread import _local as thread_local
from _thread import get_native_id

from dvfs.runtime.layout import BYTES, FLOPS, SESSION_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar, overload

    from dvfs.runtime.lane import Lane

    Function = TypeVar("Function", bound=Callable[..., Any])

_COROUTINE, _GENERATOR = 0x80, 0x20  # code flags; `inspect` is slow to import
_MAX_CACHED = 4096
_UNNAMED = "(unnamed)"

session = os.environ.get(SESSION_VARIABLE) or None
_threads = thread_local()
_spare_lanes: list[Lane] = []
_cached: dict[str, Region] = {}


def listen(folder: str | None) -> None:
    """Send events to this session from now on, or to none."""
    global session, _threads, _spare_lanes
    session, _spare_lanes, _threads = folder, [], thread_local()


# A forked child must not write into its parent's rings.
os.register_at_fork(after_in_child=lambda: listen(session))


class _Loan:
    """Hands a finished thread's lane to the next, so that short-lived threads cost no memory."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.spares = lane, _spare_lanes

    def __del__(self) -> None:
        if not sys.is_finalizing() and self.spares is _spare_lanes:  # else the thread may live on
            self.lane.end_thread()
            self.spares.append(self.lane)


@atexit.register
def _end_main_thread() -> None:
    if lane := getattr(_threads, "lane", None):
        lane.end_thread()


def _open_lane() -> Lane | None:
    if sys.is_finalizing():  # in a `__del__` at exit, when nothing can be imported
        return None
    from dvfs.runtime.lane import Lane, append_note

    folder, lane = session, None
    try:
        lane = _spare_lanes.pop()
    except IndexError:
        try:
            lane = Lane(folder) if folder else None
        except OSError:
            append_note(str(folder), notice="no-shared-memory")
    _threads.lane = lane
    if lane and get_native_id() != lane.pid:
        _threads.loan = _Loan(lane)
    return lane


def _own_lane() -> Lane | None:
    return _threads.lane if hasattr(_threads, "lane") else _open_lane()


def _notice_captured() -> None:
    if session and (lane := _own_lane()):
        lane.notice("captured")


# `torch.compile` follows the code that it meets, and can take nothing that a region does into a
# graph. Two attributes steer it at no cost to other calls, and without importing it: it runs a
# "constant" function once as it compiles, and follows a function's "inline" one in its place.
vars(_notice_captured)["_dynamo_marked_constant"] = True


def _leave_out(*arguments: object) -> None:
    _notice_captured()


def _undecorated(region: object, function: Function) -> Function:
    _notice_captured()
    return function


def _when_compiled(substitute: Callable[..., object]) -> Callable[[Function], Function]:
    def mark(function: Function) -> Function:
        vars(function)["_torchdynamo_inline"] = substitute
        return function

    return mark


class Region:
    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name or _UNNAMED

    # These two take the usual case themselves, since each further call would add a tenth.
    @_when_compiled(_leave_out)
    def __enter__(self) -> None:
        if session:
            try:
                lane = _threads.lane
                place = lane.place.children[self.name]
            except (AttributeError, KeyError):
                if lane := _own_lane():
                    lane.enter(self.name)
            else:
                lane.move(place, place.entered)

    @_when_compiled(_leave_out)
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if session:
            try:
                lane = _threads.lane
                place = lane.place
            except AttributeError:
                place = None
            if place is not None and place.name == self.name:
                lane.move(place.parent, place.left)
            elif lane := _own_lane():
                lane.exit(self.name)

    def renamed(self, name: str) -> Region:
        return Region(name)

    @_when_compiled(_undecorated)
    def __call__(self, function: Function) -> Function:
        from functools import wraps

        method: Any = function
        if isinstance(method, staticmethod | classmethod):
            return type(method)(self(method.__func__))  # type: ignore[return-value]
        if isinstance(method, property) and method.fget:
            return method.getter(self(method.fget))  # type: ignore[return-value]
        own_name = getattr(function, "__qualname__", type(function).__name__)
        named = self.renamed(own_name) if self.name == _UNNAMED else self

        def call(*args: Any, **kwargs: Any) -> Any:
            if not session:
                return function(*args, **kwargs)
            named.__enter__()  # `with` takes longer, and `torch.compile` would refuse it here
            try:
                return function(*args, **kwargs)
            finally:
                named.__exit__(None, None, None)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with named:
                return await function(*args, **kwargs)

        def call_generator(*args: Any, **kwargs: Any) -> Any:
            """The region covers each stretch between yields, and not the consumer's work."""
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                named.__enter__()
                try:
                    item = resume(value)
                except StopIteration as end:
                    return end.value
                finally:
                    named.__exit__(None, None, None)
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as error:  # close() arrives as GeneratorExit
                    resume, value = generator.throw, error

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        wrappers = {_COROUTINE: call_coroutine, _GENERATOR: call_generator}
        wrapper: Any = wraps(function)(wrappers.get(flags & (_COROUTINE | _GENERATOR), call))
        # `torch.compile` keeps its graphs by code object, and gives up on one that has too many.
        wrapper.__code__ = wrapper.__code__.replace()
        wrapper.__prepare_scriptable__ = lambda: function  # what TorchScript is to compile
        return wrapper  # type: ignore[no-any-return]


class _DeclaringRegion(Region):
    __slots__ = ("bytes", "flops")

    def __init__(self, name: str, flops: float | None, moved_bytes: float | None) -> None:
        self.name, self.flops, self.bytes = name or _UNNAMED, flops, moved_bytes

    @_when_compiled(_leave_out)
    def __enter__(self) -> None:
        if session and (lane := _own_lane()):
            lane.declare(FLOPS, self.flops)
            lane.declare(BYTES, self.bytes)
            lane.enter(self.name)

    def renamed(self, name: str) -> Region:
        return _DeclaringRegion(name, self.flops, self.bytes)


def _amount(declared: Any) -> float | None:
    try:
        amount = float(declared)
    except Exception:  # each array library has an error of its own
        return None
    return amount if 0 <= amount < float("inf") else None


def _compiled_region(name: Any = "", /, flops: Any = None, bytes: Any = None) -> Any:
    """It can enter only a block that it has seen being made."""
    return _undecorated(None, name) if callable(name) else Region("")


if TYPE_CHECKING:

    @overload
    def region(name: Function, /) -> Function: ...
    @overload
    def region(
        name: str = "", /, *, flops: float | None = None, bytes: float | None = None
    ) -> Region: ...


@_when_compiled(_compiled_region)
def region(name: Any = "", /, flops: Any = None, bytes: Any = None) -> Any:
    """Mark a function or a block, so that it is measured and can get clocks of its own.

    Use it as `@region`, `@region("name")` or `with region("name"):`. `flops` and `bytes` declare
    the work of one call, from which the simulator takes its time.
    """
    if type(name) is not str:
        if callable(name) or isinstance(name, classmethod | property):
            return Region("")(name)
        name = str(name)
    if flops is not None or bytes is not None:
        return _DeclaringRegion(name, _amount(flops), _amount(bytes))
    try:
        return _cached[name]
    except KeyError:
        found = Region(name)
    if len(_cached) < _MAX_CACHED:
        _cached[name] = found
    return found
