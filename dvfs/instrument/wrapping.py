"""`--function`, inside the application: make regions of functions as their modules define them.

No import hook sees the main script, and one that waits for a module's end is too late for a table
of stages or a loop at its foot. So a module's own lines are traced, up to the last that can bind a
wanted name. Loaders, source and bytecode stay as they are.
"""

from __future__ import annotations

import dis
import os
import sys
from contextlib import suppress
from fnmatch import fnmatchcase
from types import CodeType, FrameType, FunctionType, MethodType

from dvfs.runtime import regions
from dvfs.runtime.lane import append_note
from dvfs.runtime.layout import FUNCTIONS_VARIABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ASYNC_GENERATOR = 0x200  # a code flag
_STANDARD_LIBRARY = os.__file__.removesuffix("os.py")
_matched: set[str] = set()


def watch_modules() -> None:
    patterns = os.environ.get(FUNCTIONS_VARIABLE, "").split()

    def before_exec(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and type(code := arguments[0]) is CodeType:
            is_file = code.co_name == "<module>" and not code.co_filename.startswith("<")
            if is_file and (wanted := [p for p in patterns if _may_reach(p, code.co_filename)]):
                _Watch(code, wanted)

    sys.addaudithook(before_exec)


def _is_installed(file: str) -> bool:
    in_packages = "/site-packages/" in file or "/dist-packages/" in file
    return in_packages or file.startswith(_STANDARD_LIBRARY)


def _may_reach(pattern: str, file: str) -> bool:
    """An installed package has to be named. `*.forward` is about the application's own code."""
    package = pattern.partition(".")[0]
    if not _is_installed(file):
        return True
    folders = file.removesuffix(".py").split("/")
    return package[0] not in "*?" and any(fnmatchcase(each, package) for each in folders)


class _Watch:
    """One run of a module's own lines."""

    def __init__(self, code: CodeType, patterns: list[str]) -> None:
        self.code, self.patterns, self.outer_tracer = code, patterns, sys.gettrace()
        self.seen: dict[str, object] = {}  # what each name that may match was last bound to
        self.last_line = 0
        sys.settrace(self._begin)

    def _begin(self, frame: FrameType, event: Any, _: object) -> Any:
        module = frame.f_globals.get("__name__")
        if frame.f_code is self.code and type(module) is str and module.split(".")[0] != "dvfs":
            self.module, self.title = module, _title(frame.f_globals, self.code.co_filename)
            self.prefixes = [f"{self.title}."]
            if self.title != module:
                self.prefixes.append("__main__.")
            if not _is_installed(self.code.co_filename):
                self.prefixes.append("")
            self._choose_names()
        if not self.seen:
            sys.settrace(self.outer_tracer)
            return self.outer_tracer and self.outer_tracer(frame, event, None)
        sys.settrace(_ignore_calls)
        return self._before_line

    def _choose_names(self) -> None:
        """Those that `def` or `class` binds and a pattern may take, and those it spells out."""
        spelled = {
            pattern.removeprefix(prefix).partition(".")[0]
            for pattern in self.patterns
            for prefix in self.prefixes
        }
        defined = {
            code.co_name
            for code in self.code.co_consts
            if type(code) is CodeType and any(map(self._matches, _names_in(code)))
        }
        exported = set(filter(self._is_spelled_out, spelled))
        assigned = set(filter(self._matches, spelled & set(self.code.co_names)))
        from_star = exported - set(self.code.co_names)
        self.seen = dict.fromkeys(defined | exported | assigned)
        for step in dis.get_instructions(self.code) if self.seen else ():
            stores = step.opname in ("STORE_NAME", "STORE_GLOBAL") and step.argval in self.seen
            if step.positions and (stores or (from_star and step.opname == "IMPORT_NAME")):
                self.last_line = max(self.last_line, step.positions.end_lineno or 0)

    def _is_spelled_out(self, name: str) -> bool:
        """With its module. Only then does it count if it was imported from another."""
        full = f"{self.title}.{name}."
        return name.isidentifier() and any(f"{p}.".startswith(full) for p in self.patterns)

    def _matches(self, name: str) -> list[str]:
        """As in a shell with hidden files, a wildcard passes over names that begin with _."""
        is_private = name.rpartition(".")[2].startswith("_")
        return [
            pattern
            for pattern in self.patterns
            if any(fnmatchcase(prefix + name, pattern) for prefix in self.prefixes)
            and (pattern.rpartition(".")[2].startswith("_") or not is_private)
        ]

    def _before_line(self, frame: FrameType, event: str, _: object) -> Any:
        names = frame.f_globals
        for name, before in self.seen.items():
            if (value := names.get(name)) is not before:
                with suppress(Exception):  # such as a class that cannot be changed
                    names[name] = value = self._wrapped(name, value)
                self.seen[name] = value
        if event != "return" and (frame.f_lineno or 0) <= self.last_line:
            return self._before_line
        frame.f_trace = None
        if sys.gettrace() is _ignore_calls:  # else a debugger has started since
            sys.settrace(self.outer_tracer)
        self.seen.clear()
        return None

    def _wrapped(self, name: str, value: Any) -> Any:
        kind = type(value)  # `isinstance` would wake a lazy proxy
        if kind in (staticmethod, classmethod):
            inner = self._wrapped(name, value.__func__)
            return value if inner is value.__func__ else kind(inner)
        is_class, is_jitted = issubclass(kind, type), kind.__name__ == "PjitFunction"
        if not (is_class or is_jitted or kind is FunctionType):
            return value
        is_own = getattr(value, "__module__", None) == self.module
        if not (is_own or "." in name or self._is_spelled_out(name)):
            return value
        if is_class:
            self._wrap_members(name, value)
            return value
        patterns = self._matches(name)
        if not patterns or (not is_jitted and value.__code__.co_flags & _ASYNC_GENERATOR):
            return value
        _report(patterns)
        if not is_jitted and value.__code__.co_filename == regions.__file__:  # a region already
            return value
        wrapper: Any = regions.region(f"{self.title}.{name}")(value)
        if is_jitted:
            return _Jitted(value, wrapper, self.module, name)
        wrapper.__module__, wrapper.__qualname__ = self.module, name  # where pickle will look
        return wrapper

    def _wrap_members(self, name: str, owner: type) -> None:
        for member, old in list(vars(owner).items()):
            if issubclass(type(old), type) and old.__qualname__ != f"{owner.__qualname__}.{member}":
                continue  # a class from elsewhere
            if (new := self._wrapped(f"{name}.{member}", old)) is not old:
                setattr(owner, member, new)


class _Jitted:
    """A `jax.jit` function as a region, still with `lower` and its other methods."""

    def __init__(self, function: Any, call: Any, module: str, name: str) -> None:
        self.__wrapped__, self._call = function, call
        self.__module__, self.__qualname__ = module, name

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> str:
        return self.__qualname__


def _ignore_calls(frame: FrameType, event: str, _: object) -> None:
    """A frame's lines are reported only while its thread has a tracer."""


def _title(names: dict[str, Any], file: str) -> str:
    """The main script goes by the name under which it would be imported."""
    if names["__name__"] not in ("__main__", "__mp_main__"):  # the second is a spawned child's
        return str(names["__name__"])
    return getattr(names.get("__spec__"), "name", file.rpartition("/")[2].removesuffix(".py"))


def _names_in(code: CodeType) -> list[str]:
    """Its own, and all that may be members of it."""
    inner = (name for each in code.co_consts if type(each) is CodeType for name in _names_in(each))
    return [code.co_name, *(f"{code.co_name}.{name}" for name in inner)]


def _report(patterns: list[str]) -> None:
    """Matches, not misses: a launcher has none of the functions, and a process can be killed."""
    if not _matched:  # a wrapped function takes two frames for each level of recursion
        sys.setrecursionlimit(min(2 * sys.getrecursionlimit(), 2**31 - 1))
    for pattern in set(patterns) - _matched:
        append_note(str(regions.session), notice="function-matched", pattern=pattern)
    _matched.update(patterns)
