"""Each command's keys, as typed records."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, MaxLen, MinLen

from farl_jax.errors import UserError, unknown
from farl_jax.methods.budget import EpisodeCount, Seeds, Steps
from farl_jax.records import validated
from farl_jax.tasks.interface import Access
from farl_jax.tasks.loading import Engine

Text = Annotated[str, MinLen(1)]
Seed = Annotated[int, Ge(0), Le(4_000_000)]  # lane seeds are 1000 times this, as uint32
Nested = dict[str, dict[str, Any]]
_LISTS = ("reward", "start", "learners", "methods", "rows", "columns")  # where one value stands for a list of it


@dataclass(frozen=True)
class TaskKeys:
    """The keys that choose a task. Here and below, a key of type `Any` also takes objects, and is checked when used."""

    task: Any
    access: Access = "withheld"
    physics: Engine = "auto"
    goal: Text | None = None
    evaluator: Any = None


@dataclass(frozen=True)
class CheckKeys(TaskKeys):
    program: Text | None = None


@dataclass(frozen=True)
class RunKeys(TaskKeys):
    seed: Seed = 0
    out: Text | None = None
    tensorboard: bool = False
    batching: Literal["auto", "serial", "parallel"] = "auto"


@dataclass(frozen=True)
class SearchKeys(RunKeys):
    method: Any = "farl"
    proposer: Any = None
    llm: Any = "builtin"
    budget: Any = "auto"
    start: tuple[Any, ...] = ()
    learners: Annotated[tuple[Any, ...], MinLen(1)] | None = None
    hint: Annotated[str, MaxLen(4000)] = ""
    memory: Text | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class TrainKeys(RunKeys):
    reward: tuple[Any, ...] = ()
    observation: Any = None
    learner: Any = None
    weights: dict[str, float] = field(default_factory=dict)
    design: Text | None = None
    steps: Steps = 100_000
    seeds: Seeds = 1
    episodes: EpisodeCount = 10


def split_keys(kind: Any, keys: Mapping[str, Any], groups: Mapping[str, list[str]]) -> tuple[Any, Nested]:
    """The record `kind`, and for each of the `groups` its own keys, given as `group.key`.

    `groups` lists those keys, so that one which lacks its prefix can be suggested.
    """
    plain: dict[str, Any] = {}
    nested: Nested = {group: {} for group in groups}
    names = [entry.name for entry in dataclasses.fields(kind)]
    for key, value in keys.items():
        group, dot, rest = key.partition(".")
        if dot and group in groups:
            nested[group][rest] = os.fspath(value) if isinstance(value, os.PathLike) else value
        elif dot and group == "weights" and group in names:
            plain.setdefault(group, {})[rest] = value
        elif key not in names:
            raise UserError(unknown("key", key, [*names, *(f"{g}.{k}" for g, ks in groups.items() for k in ks)]))
        elif value is not None:
            listed = key in _LISTS and not isinstance(value, list | tuple)
            plain[key] = _without_paths([value] if listed else value)
    return validated(kind, plain), nested


def _without_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def field_names(*kinds: Any) -> list[str]:
    return list(dict.fromkeys(entry.name for kind in kinds for entry in dataclasses.fields(kind)))
