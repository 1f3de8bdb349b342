"""Records the Python state that a function can reach, in order to tell afterwards whether a call has changed it.

The state is what the user's own code refers to: globals, closures, default arguments, attributes, and the contents of
containers, arrays, iterators and random generators. A library's internals are left out, because its caches and loggers
change without affecting any result. `purity.py` turns a change into a refusal.
"""

import array
import collections
import contextlib
import functools
import gc
import inspect
import operator
import pickle
import random
import re
import sys
import types
import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_RandomState = np.random.RandomState  # `purity.seeds_required` replaces the attribute of `np.random` with a subclass.
_GENERATORS = (np.random.Generator, _RandomState, np.random.BitGenerator, random.Random)
# The generators behind the functions of these modules, which any code can reach.
_GLOBAL_GENERATORS = {"np.random": np.random.normal.__self__, "random": random.gauss.__self__}  # type: ignore[attr-defined]
# The library modules whose classes only hold the user's data, such as `SimpleNamespace` and `UserDict`.
_DATA_MODULES = ("types", "collections", "argparse", "queue")
# The attributes through which Python's own wrappers refer to what they wrap.
_WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
}
_LRU_CACHE = type(functools.cache(abs))
_RESERVED = re.compile(r"_.+_")  # Python and its `enum` module keep their own records under such names.
_UNSET = object()


class Change(NamedTuple):
    """A piece of state that has changed: its name in the code, and whether it is a random generator."""

    name: str
    is_random: bool


class _Contents(NamedTuple):
    """What one object refers to directly.

    Attributes:
        names: Its variables and attributes. An attribute's name begins with a dot.
        items: Its unnamed contents, in order.
        links: Other objects that may hold state. Which objects these are may change, as the entries of a cache do.
    """

    names: dict[str, Any]
    items: list[Any]
    links: list[Any]


class Snapshot:
    """The state that `function`, which is called `name` in messages, can reach at this moment.

    Attributes:
        objects: Everything that was reached, apart from numbers and strings.
        identifiers: The global and attribute names that appear in the user's own functions among those objects.
    """

    def __init__(self, function: Any, name: str) -> None:
        # The function's package is the user's own, even if it is installed like a library.
        inner = inspect.unwrap(function)
        home = str(getattr(inner, "__module__", "")).partition(".")[0]
        is_wrapper = isinstance(inner, functools.partial) or home in ("farl_jax", "jax", "builtins")
        self._home = None if is_wrapper else home
        self.objects: list[Any] = []
        self.identifiers: set[str] = set()
        self._records: list[tuple[str, _Contents]] = []
        queue, seen = collections.deque([(name, function), *_GLOBAL_GENERATORS.items()]), set()
        while queue:
            path, value = queue.popleft()
            if id(value) in seen:
                continue
            seen.add(id(value))
            self.objects.append(value)
            self._records.append((path, contents := self._contents(value)))
            queue.extend((_join(path, key), part) for key, part in contents.names.items() if type(part) not in _ATOMS)
            queue.extend((path, part) for part in (*contents.items, *contents.links) if type(part) not in _ATOMS)

    @property
    def has_caches(self) -> bool:
        """Whether there is a `functools` cache. Filling one is no change, but changing a value in it is."""
        return any(type(value) in (_LRU_CACHE, functools.cached_property) for value in self.objects)

    def first_change(self) -> Change | None:
        """Return a piece of state that differs from what was recorded, or None if there is none."""
        for value, (path, before) in zip(self.objects, self._records, strict=True):
            after = self._contents(value)
            if len(before.items) != len(after.items) or not _all_same(before.items, after.items):
                return Change(path, issubclass(type(value), _GENERATORS))
            for key in before.names | after.names:
                if _same(before.names.get(key, _UNSET), after.names.get(key, _UNSET)):
                    continue
                # A new attribute is harmless if it is a cached property's value, or a module that was just imported.
                is_cached = isinstance(inspect.getattr_static(type(value), key[1:], None), functools.cached_property)
                if key in before.names or not (is_cached or inspect.ismodule(after.names[key])):
                    return Change(_join(path, key), False)
        return None

    def is_own(self, module_name: Any) -> bool:
        """Tell whether a module is the user's own, and not part of Python or of an installed library."""
        package = str(module_name).partition(".")[0]
        return package == self._home or not _is_library(package)

    def _contents(self, value: Any) -> _Contents:
        """Return what an object refers to directly."""
        kind, attributes = type(value), _attributes(value)
        if issubclass(kind, types.ModuleType):
            return _Contents(attributes if self.is_own(vars(value).get("__name__")) else {}, [], [])
        if issubclass(kind, type):
            own = self.is_own(value.__module__)
            return _Contents(attributes, [], [*value.__bases__, kind]) if own else _Contents({}, [], [])
        links = [getattr(value, key) for base, keys in _WRAPPERS.items() if issubclass(kind, base) for key in keys]
        if kind is types.FunctionType:
            variables = _closure(value)
            if self.is_own(value.__globals__.get("__name__")):
                identifiers = _identifiers(value.__code__)
                self.identifiers.update(identifiers)
                global_values = {key: value.__globals__[key] for key in identifiers if key in value.__globals__}
                imported = [sys.modules[key] for key in identifiers if key in sys.modules]
                return _Contents(global_values | variables | _defaults(value) | attributes, [], imported)
            links += filter(callable, variables.values())  # A library's decorator may wrap a function of the user's.
        if kind is _LRU_CACHE:
            links += _cached_values(value)
        if self.is_own(kind.__module__):
            links.append(kind)
        elif ".__wrapped__" in attributes or kind.__module__ in _DATA_MODULES or kind is functools.partial:
            attributes = {key: part for key, part in attributes.items() if key[1] != "_" or key == ".__wrapped__"}
        else:
            attributes = {}
        return _Contents(attributes, _items(value), links)


@functools.cache
def _is_library(package: str) -> bool:
    if package in sys.stdlib_module_names or package == "farl_jax":
        return True
    module = sys.modules.get(package)
    location = str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
    return "site-packages" in location or "dist-packages" in location


def _join(path: str, key: str) -> str:
    """Return the name of an object's variable or attribute, given the name of the object."""
    if key.startswith(".__") and key.endswith("__"):
        return path
    return path + key if key.startswith(".") else key


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _ATOMS and a == b)


def _all_same(first: list[Any], second: list[Any]) -> bool:
    return all(map(operator.is_, first, second)) or all(map(_same, first, second))


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes, without running its code and without those in which Python keeps its records."""
    found: dict[Any, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):
        found |= vars(value) if issubclass(type(value), type) else object.__getattribute__(value, "__dict__")
    for base in type(value).__mro__:
        for key, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[key] = slot.__get__(value)
    return {f".{key}": part for key, part in found.items() if callable(part) or not _RESERVED.fullmatch(str(key))}


def _identifiers(code: types.CodeType) -> list[str]:
    """Return the global and attribute names in a function's code, and in that of the functions nested in it."""
    nested = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return [*code.co_names, *(name for inner in nested for name in _identifiers(inner))]


def _closure(function: types.FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    return variables


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    parameters = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(parameters), reversed(function.__defaults__ or ()), strict=False)
    return dict(positional) | (function.__kwdefaults__ or {})


def _cached_values(wrapper: Any) -> list[Any]:
    """Return the results that an `lru_cache` holds, among other things. Only the garbage collector can list them."""
    referents = [part for part in gc.get_referents(wrapper) if part is not vars(wrapper)]
    table = next((part for part in reversed(referents) if type(part) is dict), {})
    return [*table.values(), *(part for part in referents if part is not table)]


def _items(value: Any) -> list[Any]:
    """Return a container's elements, or values that change whenever an array, a generator or an iterator does."""
    kind = type(value)
    for base in (collections.OrderedDict, dict, types.MappingProxyType):
        if issubclass(kind, base):  # The base class's methods are used, because a subclass's may build new objects.
            return [*base.keys(value), *base.values(value)]
    for container in (list, tuple, set, frozenset, collections.deque):
        if issubclass(kind, container):
            return list(container.__iter__(value))
    if issubclass(kind, bytearray | array.array):
        return [bytes(value)]
    if issubclass(kind, np.ndarray) and value.flags.writeable and not issubclass(kind, np.memmap):
        return list(value.flat) if value.dtype == object else [str(value.shape), zlib.crc32(value.tobytes())]
    if issubclass(kind, _GENERATORS) and not issubclass(kind, random.SystemRandom):
        return [pickle.dumps(_generator_state(value))]
    if kind is types.GeneratorType:
        frame = value.gi_frame
        # The referents include the iterator of a `for` loop, which is in no variable.
        loops = [part for part in gc.get_referents(value) if isinstance(part, Iterator)]
        return [frame.f_lasti, *frame.f_locals.values(), *loops] if frame else []
    if kind is np.flatiter or kind is np.nditer:
        return [value.index if kind is np.flatiter else value.finished or value.iterindex]
    if issubclass(kind, Iterator) and kind.__module__ in ("builtins", "itertools", "collections", "_collections"):
        # A built-in iterator shows its position only in the form in which it would be pickled.
        with contextlib.suppress(TypeError), warnings.catch_warnings(action="ignore"):
            return _flattened(value.__reduce__()[1:], depth=4)
    return []


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, _RandomState):
        return generator.get_state(legacy=False)
    bits = getattr(generator, "bit_generator", generator)
    return bits.state, getattr(bits.seed_seq, "n_children_spawned", 0)


def _flattened(value: Any, depth: int) -> list[Any]:
    if depth and type(value) in (tuple, list):
        return [leaf for part in value for leaf in _flattened(part, depth - 1)]
    return [value]
