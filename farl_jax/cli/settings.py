"""Each command's keys, as typed records."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import jax
from annotated_types import Ge, Le, MaxLen, MinLen
from omegaconf import DictConfig

from farl_jax.cli.configs import changed, config_of
from farl_jax.errors import UserError, unknown
from farl_jax.learners import LEARNERS, Learner, make_learner
from farl_jax.methods.plan import Budget, EpisodeCount, Seeds, Steps
from farl_jax.proposers.providers.settings import Llm
from farl_jax.records import validated
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.loading import Engine
from farl_jax.tasks.task import HOST_ENGINES

Text = Annotated[str, MinLen(1)]
Seed = Annotated[int, Ge(0), Le(4_000_000)]  # lane seeds are 1000 times this, as uint32
Nested = dict[str, dict[str, Any]]
_LISTS = ("reward", "start", "learners", "methods", "rows", "columns")  # where one value stands for a list of it


@dataclass(frozen=True)
class TaskKeys:
    task: Text
    access: Access = "withheld"
    physics: Engine = "auto"
    goal: Text | None = None
    evaluator: Text | None = None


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
    method: str = "farl"
    llm: Llm = "builtin"
    budget: str = "auto"
    start: tuple[Text, ...] = ()
    learners: Annotated[tuple[str, ...], MinLen(1)] | None = None
    hint: Annotated[str, MaxLen(4000)] = ""
    memory: Text | None = None
    dry_run: bool = False


@dataclass(frozen=True)
class TrainKeys(RunKeys):
    reward: tuple[Text, ...] = ()
    observation: Text | None = None
    learner: str | None = None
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


def automatic_budget(physics: str) -> str:
    """The `gpu` budget needs an accelerator, and an engine that runs on it rather than on the host."""
    return "cpu" if jax.default_backend() == "cpu" or physics in HOST_ENGINES else "gpu"


def load_budget(name: str, changes: Mapping[str, Any], interface: Interface) -> Budget:
    """A config of `experiments/budget`, in the size for this task, with changes such as `rungs.0.steps`."""
    config = config_of("budget", name, "auto")
    small = config.pop("small", None)
    if small is not None and not (isinstance(small, DictConfig) and isinstance(small.get("size"), int)):
        raise UserError("budget.small must be a budget's keys, with a whole number as `size`")
    if small and interface.visible * interface.actions.size <= small.pop("size"):
        config.merge_with(small)
    budget = validated(Budget, changed(config, changes), "budget.")
    depths = [rung.steps for rung in budget.rungs]
    if depths != sorted(set(depths)):
        raise UserError(f"each of budget.rungs must be deeper than the one before, but their steps are {depths}")
    for i, rung in enumerate(budget.rungs):
        if rung.validity and (i > 0 or len(depths) == 1 or rung.tests):
            raise UserError(f"budget.rungs.{i} cannot be a validity rung: only the first of several can, without tests")
        if rung.tests and rung.seeds < 2:
            raise UserError(
                f"budget.rungs.{i} has tests, which need two seeds or more; raise its seeds, or set tests=0"
            )
    for learner in LEARNERS:
        budget_learner(budget, learner)
    return budget


def budget_learner(budget: Budget, name: str) -> Learner:
    return make_learner(name, getattr(budget, name) if name in LEARNERS else {}, f"budget.{name}.")
