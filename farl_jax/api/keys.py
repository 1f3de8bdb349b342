"""Defines the `key=value` arguments of `search`, `train` and `check` as typed records.

Every command uses `split_keys` to check the user's keys against such a record. docs/commands.md describes each key.
"""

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
Seed = Annotated[int, Ge(0), Le(4_000_000)]  # Lane seeds start at 1000 times this, and must fit in a uint32.
Nested = dict[str, dict[str, Any]]  # Dotted keys by their prefix: `budget.steps=5` is {"budget": {"steps": 5}}.
# The keys that take a list. A single value is accepted too, as a list of one.
_LIST_KEYS = ("reward", "start", "learners", "methods", "rows", "columns")


@dataclass(frozen=True)
class TaskKeys:
    """The keys that choose a task.

    In this record and its subclasses, a key of type `Any` also takes Python objects, and is checked when it is used.
    """

    task: Any
    access: Access = "withheld"
    physics: Engine = "auto"
    goal: Text | None = None
    evaluator: Any = None


@dataclass(frozen=True)
class CheckKeys(TaskKeys):
    """The keys of the `check` command."""

    program: Text | None = None


@dataclass(frozen=True)
class RunKeys(TaskKeys):
    """The keys that `search`, `compare` and `train` share."""

    seed: Seed = 0
    out: Text | None = None
    tensorboard: bool = False
    batching: Literal["auto", "serial", "parallel"] = "auto"
    wandb: bool = False


@dataclass(frozen=True)
class SearchKeys(RunKeys):
    """The keys of the `search` command."""

    method: Any = "farl"
    proposer: Any = None
    llm: Any = "builtin"
    budget: Any = "auto"
    start: tuple[Any, ...] = ()
    learners: Annotated[tuple[Any, ...], MinLen(1)] | None = None
    hint: Annotated[str, MaxLen(4000)] = ""
    memory: Text | None = None
    dry_run: bool = False
    finish: bool = False
    controllers: bool = True


@dataclass(frozen=True)
class TrainKeys(RunKeys):
    """The keys of the `train` command."""

    reward: tuple[Any, ...] = ()
    observation: Any = None
    learner: Any = None
    weights: dict[str, float] = field(default_factory=dict)
    design: Text | None = None
    steps: Steps = 100_000
    seeds: Seeds = 1
    episodes: EpisodeCount = 10
    init: Text | None = None


def split_keys(record_type: Any, keys: Mapping[str, Any], groups: Mapping[str, list[str]]) -> tuple[Any, Nested]:
    """Check a command's keys, and split them into a typed record and the dotted keys of each group.

    Args:
        record_type: The dataclass that declares the command's undotted keys.
        keys: The keys as the user gave them. An undotted key whose value is None takes its default.
        groups: For each prefix that dotted keys may have, such as `budget`, the names that may follow it. The names
            only serve to suggest `budget.steps` to a user who typed `steps`; the caller checks the dotted keys.

    Returns:
        An instance of `record_type`, and for each group the values of its keys, without their prefix.
    """
    top_level: dict[str, Any] = {}
    nested: Nested = {group: {} for group in groups}
    names = [entry.name for entry in dataclasses.fields(record_type)]
    for key, value in keys.items():
        group, dot, rest = key.partition(".")
        if dot and group in groups:
            nested[group][rest] = os.fspath(value) if isinstance(value, os.PathLike) else value
        elif dot and group == "weights" and group in names:
            top_level.setdefault(group, {})[rest] = value
        elif key not in names:
            raise UserError(unknown("key", key, [*names, *(f"{g}.{k}" for g, ks in groups.items() for k in ks)]))
        elif value is not None:
            is_single_value = key in _LIST_KEYS and not isinstance(value, list | tuple)
            top_level[key] = _paths_to_strings([value] if is_single_value else value)
    return validated(record_type, top_level), nested


def _paths_to_strings(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_paths_to_strings, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def field_names(*record_types: Any) -> list[str]:
    """Return the field names of the dataclasses, in order and without duplicates."""
    return list(dict.fromkeys(entry.name for record_type in record_types for entry in dataclasses.fields(record_type)))
