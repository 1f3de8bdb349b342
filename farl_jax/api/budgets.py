"""Loads a search's budget from a name, a file or an object, with the user's changes to it."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import jax

from farl_jax.api.configs import load_config, merged, with_changes
from farl_jax.api.keys import field_names
from farl_jax.bundled import bundled_configs
from farl_jax.errors import UserError
from farl_jax.learners import LEARNERS
from farl_jax.methods.budget import Budget
from farl_jax.programs.source import program_id
from farl_jax.records import validated
from farl_jax.references import to_json
from farl_jax.tasks.dynamics import Functions
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.metrics import limits_of
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

# The valid names in `budget.KEY`. Files, keys and a run's settings put a learner's hyperparameters directly under its
# name (`budget.ppo.gamma`), whereas `Budget` holds them in its `hyperparameters` field.
BUDGET_KEYS = [*(name for name in field_names(Budget) if name != "hyperparameters"), *LEARNERS]
PRESET_DIGEST = "budget_preset"  # The key, in a run's settings, of the digest of the bundled budget that it began with.
_LOG = logging.getLogger(__name__)


def automatic_budget(physics: str) -> str:
    """Return the budget that `auto` stands for. `gpu` needs an accelerator, and an engine that runs on it."""
    return "cpu" if jax.default_backend() == "cpu" or physics in HOST_ENGINES else "gpu"


def load_budget(
    source: str | Budget,
    changes: Mapping[str, Any],
    interface: Interface,
    learner_names: Iterable[str] = (),
    cheap: bool = False,
    limited: bool = False,
) -> Budget:
    """Return a checked budget.

    Args:
        source: The name of a file in `experiments/budget`, the path of such a file, or a `Budget`.
        changes: New values by dotted key, such as `rungs.0.steps`. If they change rungs, and fit only the preset of the
            same name in `experiments/budget/earlier`, that one is used, with a warning.
        interface: The task's interface. A file's `small` values replace its others if the observation's size times
            the number of actions is at most `small.size`.
        learner_names: The names of any learners besides the built-in ones, which may then be keys too.
        cheap: Whether the task `is_cheap`. A file's `cheap` values, if it has any, are then used instead of `small`.
        limited: Whether the task's evaluator has limits. A file's `limited` values then apply, unless its `cheap` or
            `small` ones do.
    """
    try:
        return _checked_budget(_values_for_task(source, interface, cheap, limited), changes, learner_names)
    except UserError as error:
        earlier = bundled_configs("budget/earlier").get(source) if isinstance(source, str) else None
        # A key such as `rungs.3.steps` depends on the preset's other rungs, which an earlier release had otherwise.
        if earlier and any(key.startswith("rungs.") for key in changes):
            with contextlib.suppress(UserError):
                budget = load_budget(str(earlier), changes, interface, learner_names, cheap)
                _LOG.warning("Your keys do not fit budget=%s (%s), so they apply to %s", source, error, earlier)
                return budget
        raise


def load_run_budget(
    source: str | Budget,
    changes: Mapping[str, Any],
    task: LoadedTask,
    learner_names: Iterable[str],
    stored: Mapping[str, Any],
) -> tuple[Budget, str | None]:
    """Return a search's budget, and the digest of the bundled preset that it is based on, if any.

    `stored` has the settings of the run that is being resumed, and is otherwise empty. If that run began with the same
    preset, and the preset has changed since, `changes` apply to the run's stored budget instead.
    """
    cheap, limited, digest = is_cheap(task), bool(limits_of(task.definition.metrics)), None
    if isinstance(source, str) and source in bundled_configs("budget"):
        digest = program_id(json.dumps(_values_for_task(source, task.interface, cheap, limited), sort_keys=True))
        stored_values = dict(stored.get("budget", {}))
        if stored_values.pop("name", None) == source and stored.get(PRESET_DIGEST) != digest:
            return _checked_budget(stored_values, changes, learner_names), stored.get(PRESET_DIGEST)
    return load_budget(source, changes, task.interface, learner_names, cheap, limited), digest


def is_cheap(task: LoadedTask) -> bool:
    """Tell whether the task's dynamics are plain JAX functions, as gymnax's are, with no physics engine behind them."""
    if task.physics != "jax" or not isinstance(dynamics := task.definition.dynamics, Functions):
        return False

    def from_an_engine(node: Any) -> bool:
        return type(node).__module__.startswith(("brax", "mujoco"))

    # A task file can wrap a Brax or Playground environment in `Functions`, which then shows only in its state.
    state = jax.eval_shape(jax.jit(dynamics.reset), jax.random.key(0))
    return not any(map(from_an_engine, jax.tree.leaves(state, is_leaf=from_an_engine)))


def _values_for_task(source: str | Budget, interface: Interface, cheap: bool, limited: bool) -> dict[str, Any]:
    """Return a budget's values, with those of its `cheap`, `small` or `limited` section if one applies to the task."""
    if not isinstance(source, str | Budget):
        raise UserError(f"budget must be a name, a file or a farl_jax.Budget, not {type(source).__name__}")
    values = load_config("budget", source, "auto") if isinstance(source, str) else budget_as_dict(source)
    if_small, if_cheap, if_limited = (values.pop(name, None) for name in ("small", "cheap", "limited"))
    if if_small is not None and not (isinstance(if_small, dict) and isinstance(if_small.get("size"), int)):
        raise UserError("budget.small must be a budget's keys, with a whole number as `size`")
    for name, section in (("cheap", if_cheap), ("limited", if_limited)):
        if section is not None and not isinstance(section, dict):
            raise UserError(f"budget.{name} must be a budget's keys, such as `{name}: {{steps: 1000000}}`")
    if if_cheap and cheap:
        values = merged(values, if_cheap)
    elif if_small and interface.visible * interface.actions.size <= if_small.pop("size"):
        values = merged(values, if_small)
    elif if_limited and limited:
        values = merged(values, if_limited)
    return values


def _checked_budget(values: dict[str, Any], changes: Mapping[str, Any], learner_names: Iterable[str]) -> Budget:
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
