"""Turns Gymnasium's observation spaces into fields, and its action spaces into a task's actions."""

import itertools
import keyword
import math
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from farl_jax.errors import UserError
from farl_jax.flattening import Part
from farl_jax.tasks.adapters import foreign
from farl_jax.tasks.interface import Actions, Discrete, DiscreteGrid, PartField
from farl_jax.tasks.quantities import identifier

MAX_COMBINATIONS = 1024  # A policy has an output for each combination of the entries of a MultiDiscrete action.
MAX_ONE_HOT = 512  # A discrete part of an observation gets no one-hot code if that would be longer than this.
_MAX_CATEGORIES = 32  # Categories are listed in prompts, so a discrete part with more values is described by its range.
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_OBSERVATIONS = "a Box that is not an image, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of those"
_ACTIONS = f"Discrete, MultiDiscrete, MultiBinary, or {foreign.BOX_ACTIONS}"


def actions_of(space: Any, model: Any = None) -> Actions:
    """Convert an action space. Each combination of the entries of a discrete one becomes one action."""
    if not isinstance(space, _DISCRETE):
        return foreign.actions_of(space, model, _ACTIONS)
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Discrete(foreign.default_action_names(int(space.n)))
    ranges = _ranges(space)
    if space.shape and math.prod(count for _, count in ranges) > MAX_COMBINATIONS:
        raise UserError(
            f"the action space {space} has more than {MAX_COMBINATIONS:,} combinations, which is the limit. In a task "
            "file, register a wrapper that has fewer, or that rounds a Box, and give that id to `environment_task`."
        )
    combinations = itertools.product(*(range(low, low + count) for low, count in ranges))
    names = tuple("_".join(["action", *map(_number_name, values)]) for values in combinations)
    return DiscreteGrid(names, ranges, tuple(map(int, space.shape or ())), np.dtype(space.dtype).name)


def fields_of(space: Any) -> tuple[PartField, ...]:
    """Return a field for each array or number in an observation space, followed by the discrete ones' one-hot codes."""
    leaves = dict(_leaves(space, ()))
    if not leaves:
        raise foreign.unsupported("observation", space, "a space that holds at least one number")
    fields: list[PartField] = []
    names, size = _names(list(leaves)), 0

    def add(name: str, part: Part, shape: tuple[int, ...], doc: str, **details: Any) -> None:
        nonlocal size
        fields.append(PartField(name, size + np.arange(part.width).reshape(shape), doc, part=part, **details))
        size += part.width

    for path, leaf in leaves.items():
        part = Part(path, math.prod(map(int, leaf.shape)))
        if isinstance(leaf, spaces.Box):
            add(names[path], part, leaf.shape, part.label)
            continue
        ranges = _ranges(leaf)
        values = range(min(low for low, _ in ranges), max(low + count for low, count in ranges))
        categories = {_number_name(value): value for value in values} if len(values) <= _MAX_CATEGORIES else None
        doc = f"{part.label}, from {values[0]} to {values[-1]}"
        add(names[path], part, leaf.shape, doc, categories=categories, integer=True)
    for field in [field for field in fields if field.integer]:
        code = field.part._replace(one_hot=_ranges(leaves[field.part.path]))
        if 2 * code.size < code.width <= MAX_ONE_HOT:  # A flag needs no code.
            name = identifier(f"{field.name}_one_hot", [other.name for other in fields])
            add(name, code, (code.width,), f"the one-hot code of {'each entry of ' * bool(field.shape)}{field.name}")
    return tuple(fields)


def _leaves(space: Any, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    """Yield the path and the space of each array or number in an observation space, in Gymnasium's order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            if not isinstance(key, str | int | np.integer):
                raise foreign.unsupported("observation", space, f"keyed by strings or integers, not by {key!r}")
            yield from _leaves(child, (*path, str.__str__(key) if isinstance(key, str) else int(key)))
    elif isinstance(space, _DISCRETE) or (isinstance(space, spaces.Box) and not _is_image(space)):
        if math.prod(space.shape or ()):
            yield path, space
    else:
        where = f" at {Part(path, 0).label}" * bool(path)
        raise foreign.unsupported("observation", space, _OBSERVATIONS, where)


def _is_image(space: spaces.Box) -> bool:
    return len(space.shape) >= 3 and space.dtype == np.uint8


def _names(paths: list[tuple[str | int, ...]]) -> dict[tuple[str | int, ...], str]:
    """Name each path by its keys, joined with `_`. Where names clash, a key that needs no change keeps its name."""
    joined = {path: "_".join(map(str, path)) or "state" for path in paths}
    joined |= {path: f"item_{joined[path]}" for path in paths if path and isinstance(path[0], int)}
    names: dict[tuple[str | int, ...], str] = {}
    for path in sorted(paths, key=lambda path: (not _is_usable(joined[path]), path != (joined[path],))):
        is_free = _is_usable(name := joined[path]) and name not in names.values()
        names[path] = name if is_free else identifier(name, names.values())
    return names


def _is_usable(name: str) -> bool:
    """Tell whether a program can read a field of this name as `obs.NAME`."""
    is_reserved = keyword.iskeyword(name) or name.startswith("_") or name == "vector"
    return name.isidentifier() and unicodedata.is_normalized("NFKC", name) and not is_reserved


def _ranges(space: Any) -> tuple[tuple[int, int], ...]:
    """Return the lowest value and the number of values of each entry of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        return ((0, 2),) * math.prod(space.shape)
    counts = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n
    return tuple(zip(np.ravel(space.start).tolist(), np.ravel(counts).tolist(), strict=True))


def _number_name(value: int) -> str:
    return str(value).replace("-", "minus")
