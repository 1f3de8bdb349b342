"""Refuses programs that keep state in Python, draw random numbers on the host or read a clock.

A program's Python runs only while it is traced, so any such value would be frozen for the whole of training. Python
cannot branch on traced values, so a call that leaves all state as it found it would do so at every step. One call
therefore shows a counter, however late its count would matter.
"""

import ast
import contextlib
import inspect
import numbers
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from farl_jax.programs.contract import ProgramError
from farl_jax.programs.hooks import OBSERVATION_HOOKS
from farl_jax.programs.python_state import Snapshot
from farl_jax.programs.sandbox import FILENAME

_FROZEN = "A program's Python runs only once, when it is traced, so every step of training would see the same value."
USE_MEMORY = (
    "To keep a value between steps, declare it in `MEMORY`, read it from `step.memory`, and return its next value "
    "from `remember(step)`."
)
_USE_JAX_RANDOM = (
    "For a random constant, draw it at import from `np.random.default_rng(0)`. For noise, use `jax.random` with a key "
    "that you fold `step.t` into, or with one that you keep in `MEMORY` and split in `remember`."
)
_USE_STEP_INDEX = "Measure time with `step.t`, or with a counter in `MEMORY`."
_CLOCKS = {
    *(
        f"time.{name}{unit}"
        for name in ("time", "monotonic", "perf_counter", "process_time", "thread_time", "clock_gettime")
        for unit in ("", "_ns")
    ),
    *("time.localtime", "time.gmtime", "datetime.now", "datetime.utcnow", "datetime.today", "date.today"),
}
# Watching calls slows tracing down, so it is done only for code that has one of these names in it.
_WATCHED_NAMES = {clock.partition(".")[2] for clock in _CLOCKS} | {"default_rng", "Generator", "urandom", "secrets"}
_JITTED = type(jax.jit(abs))


def require_pure(name: str, function: Callable[..., Any], trusted: bool) -> Callable[..., Any]:
    """Wrap a program's function so that its first call, which must be traced, raises an error if it is not pure.

    A `trusted` function may use any library, whose state cannot be seen. So it is traced twice more, and both traces
    must agree.
    """
    code = getattr(inspect.unwrap(function), "__code__", None)
    line = code.co_firstlineno if code and code.co_filename == FILENAME else None
    checked = False

    def call(*arguments: Any) -> Any:
        nonlocal checked
        if checked:
            return function(*arguments)
        untouched, before = jax.tree.map(lambda x: x, arguments), Snapshot(function, name)
        for value in before.objects:
            # A jitted function that has been traced before would not run its Python again.
            if type(value) is _JITTED and before.is_own(getattr(value, "__module__", None)):
                value.clear_cache()  # type: ignore[attr-defined]
        with _unchanged(before, name, line), _watching_calls(before, name) if trusted else contextlib.nullcontext():
            result = function(*arguments)
        if trusted or before.has_caches:
            with _unchanged(Snapshot(function, name), name, line):
                first, second = (_trace_summary(lambda inputs: function(*inputs), untouched) for _ in range(2))
            if first != second:
                cause = (
                    f"`{name}` computes something else each time that it is traced, from Python state or randomness."
                )
                raise ProgramError(f"{cause} {_FROZEN} {USE_MEMORY} {_USE_JAX_RANDOM}", line)
        checked = True
        return result

    return call


def forbid_memory_writes(reward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wrap `reward` so that it raises an error if it assigns to `step.memory`, of which it has only a copy."""

    def call(step: Any) -> Any:
        before = dict(step.memory)
        result = reward(step)
        for key, value in step.memory.items():
            if key not in before or before[key] is not value:
                raise ProgramError(f"`reward` assigns to step.memory[{key!r}], which is not kept. {USE_MEMORY}")
        return result

    return call


@contextlib.contextmanager
def _unchanged(snapshot: Snapshot, name: str, line: int | None) -> Iterator[None]:
    """Raise an error if the block changes the state. It replaces the block's own error, of which state is the cause."""

    def check() -> None:
        if (change := snapshot.first_change()) is None:
            return
        if change.is_random:
            cause = f"`{name}` draws random numbers on the host, from `{change.name}`."
            raise ProgramError(f"{cause} {_FROZEN} {_USE_JAX_RANDOM}", line)
        no_memory = f"`{name}` has no memory: it can read `past`, and only a reward can keep values, in `MEMORY`."
        advice = no_memory if name in OBSERVATION_HOOKS else USE_MEMORY
        raise ProgramError(f"`{name}` changes Python state, in `{change.name}`. {_FROZEN} {advice}", line)

    try:
        yield
    except Exception:
        check()
        raise
    check()


@contextlib.contextmanager
def _watching_calls(snapshot: Snapshot, name: str) -> Iterator[None]:
    """Raise an error if, within the block, the user's own code reads a clock or the operating system's randomness."""
    builtins = {value.__name__ for value in snapshot.objects if type(value) is types.BuiltinFunctionType}
    if sys.getprofile() or not _WATCHED_NAMES & (snapshot.identifiers | builtins):  # Leave a running profiler alone.
        yield
        return
    causes = []

    def watch(frame: Any, event: str, called: Any) -> None:
        if event != "c_call":
            return
        label = f"time.{called.__name__}" if called.__module__ == "time" else called.__qualname__
        if label in _CLOCKS and snapshot.is_own(frame.f_globals.get("__name__")):
            causes.append(f"`{name}` reads a clock, with `{label}`. {_FROZEN} {_USE_STEP_INDEX}")
        elif label == "urandom":
            while frame.f_globals.get("__name__") in ("random", "secrets"):
                frame = frame.f_back
            # `RandomState` asks for a seed even if it was given one. Without one, its two traces differ.
            if snapshot.is_own(frame.f_globals.get("__name__")) and "RandomState" not in frame.f_code.co_names:
                causes.append(f"`{name}` draws random numbers on the host, without a seed. {_FROZEN} {_USE_JAX_RANDOM}")

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)
    if causes:
        raise ProgramError(causes[0])


def _trace_summary(function: Callable[[Any], Any], argument: Any) -> list[Any]:
    """Trace a function afresh, and return its operations and constants in a form that can be compared."""

    def arrays(argument: Any) -> list[Any]:
        result = function(argument)
        leaves = jax.tree.leaves(list(result.values()) if isinstance(result, dict) else result)
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array | float) or _is_numeric(leaf)]

    return list(_operations(jax.make_jaxpr(arrays)(argument)))


def _is_numeric(value: Any) -> bool:
    """Tell whether a value is a number or a NumPy array that JAX accepts."""
    return isinstance(value, numbers.Real | np.ndarray | np.bool_) and np.asarray(value).dtype.kind in "biuf"


def _operations(graph: Any) -> Iterator[Any]:
    """Yield the constants and the names of the operations in a jaxpr, and in those that are nested in it."""
    jaxpr = getattr(graph, "jaxpr", graph)
    variables = [*(var for eqn in jaxpr.eqns for var in eqn.invars), *jaxpr.outvars]
    for value in (*getattr(graph, "consts", ()), *(var.val for var in variables if isinstance(var, core.Literal))):
        is_key = isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)
        if not (is_key or isinstance(value, jax.core.Tracer | jax.Ref)):
            yield np.asarray(value).tobytes()
    for eqn in jaxpr.eqns:
        yield eqn.primitive.name
        for parameter in jax.tree.leaves(list(eqn.params.values())):
            if isinstance(parameter, core.Jaxpr | core.ClosedJaxpr):
                yield from _operations(parameter)


@contextlib.contextmanager
def seeds_required() -> Iterator[None]:
    """Make NumPy refuse to create a generator without a seed, within the block. Only the worker may use this."""

    def refuse(_bits: int) -> int:
        raise ProgramError(
            "a random generator without a seed would give other numbers each time that the program is loaded. "
            + _USE_JAX_RANDOM
        )

    # NumPy gets every missing seed from this function.
    module: Any = np.random.bit_generator
    random_bits, random_state = module.randbits, np.random.RandomState

    class RandomState(np.random.RandomState):
        """NumPy's class asks for a seed even if it was given one, and then discards it."""

        def __init__(self, seed: Any = None) -> None:
            module.randbits = refuse if seed is None else random_bits
            try:
                super().__init__(seed)
            finally:
                module.randbits = refuse

    module.randbits, np.random.RandomState = refuse, RandomState  # type: ignore[misc]
    try:
        yield
    finally:
        module.randbits, np.random.RandomState = random_bits, random_state  # type: ignore[misc]


def forbid_clocks(tree: ast.Module) -> None:
    """Raise an error for `np.datetime64("now")`, which is the only clock in the modules that a program may import."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(args=[ast.Constant("now" | "today"), *_]) if "datetime64" in ast.unparse(node):
                raise ProgramError(f"the program reads a clock. {_FROZEN} {_USE_STEP_INDEX}", node.lineno)
