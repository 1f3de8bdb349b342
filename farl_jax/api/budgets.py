"""Loads a search's budget from a name, a file or an object, with the user's changes to it."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from farl_jax.api.configs import load_config, merged, with_changes
from farl_jax.api.keys import field_names
from farl_jax.errors import UserError
from farl_jax.learners import LEARNERS
from farl_jax.methods.budget import Budget
from farl_jax.records import validated
from farl_jax.references import to_json
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.task import HOST_ENGINES

# The valid names in `budget.KEY`. Files, keys and a run's settings put a learner's hyperparameters directly under its
# name (`budget.ppo.gamma`), whereas `Budget` holds them in its `hyperparameters` field.
BUDGET_KEYS = [*(name for name in field_names(Budget) if name != "hyperparameters"), *LEARNERS]


def automatic_budget(physics: str) -> str:
    """Return the budget that `auto` stands for. `gpu` needs an accelerator, and an engine that runs on it."""
    return "cpu" if jax.default_backend() == "cpu" or physics in HOST_ENGINES else "gpu"


def load_budget(
    source: str | Budget, changes: Mapping[str, Any], interface: Interface, learner_names: Iterable[str] = ()
) -> Budget:
    """Return a checked budget.

    Args:
        source: The name of a file in `experiments/budget`, the path of such a file, or a `Budget`.
        changes: New values by dotted key, such as `rungs.0.steps`.
        interface: The task's interface. A file's `small` values replace its others if the observation's size times
            the number of actions is at most `small.size`.
        learner_names: The names of any learners besides the built-in ones, which may then be keys too.
    """
    if not isinstance(source, str | Budget):
        raise UserError(f"budget must be a name, a file or a farl_jax.Budget, not {type(source).__name__}")
    values = load_config("budget", source, "auto") if isinstance(source, str) else budget_as_dict(source)
    small = values.pop("small", None)
    if small is not None and not (isinstance(small, dict) and isinstance(small.get("size"), int)):
        raise UserError("budget.small must be a budget's keys, with a whole number as `size`")
    if small and interface.visible * interface.actions.size <= small.pop("size"):
        values = merged(values, small)
    values = with_changes(values, changes)
    by_learner = {name: values.pop(name) for name in (*LEARNERS, *learner_names) if name in values}
    budget = validated(Budget, {"hyperparameters": by_learner} | values, "budget.")
    budget.check()
    for name in LEARNERS:
        budget.learner(name)
    return budget


def budget_as_dict(budget: Budget) -> dict[str, Any]:
    """Return a budget as nested dicts, laid out as in a budget file."""
    values = dataclasses.asdict(dataclasses.replace(budget, hyperparameters={}))
    del values["hyperparameters"]
    return values | {name: {} for name in LEARNERS} | to_json(budget.hyperparameters)
