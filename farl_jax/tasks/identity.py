"""Lists what a task is made from, so that a changed task is never taken for the same one, and the change is named.

The list is the task's `Parts`: for each kind of part, such as `model` or `modules`, a digest of each item of that kind.
"""

import copy
import dataclasses
import functools
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from farl_jax.tasks.digests import function_digest, initial_state, model_digests, value_digest
from farl_jax.tasks.dynamics import Functions, Mujoco
from farl_jax.tasks.environment_identity import environment_parts
from farl_jax.tasks.evaluator import measure_step
from farl_jax.tasks.task import LoadedTask, Task

Parts = dict[str, dict[str, str]]
# How a message names each kind of part. `{}` stands for the items that have changed.
_NAMES = {
    "files": "the {} file",
    "modules": "the module {}",
    "evaluator modules": "the evaluator's module {}",
    "model": "the model ({})",
    "environment": "the environment's registration ({})",
    "options": "the task's options ({})",
    "functions": "what the task's functions or its evaluator compute",
}
_CONSEQUENCES = ("options", "functions")  # These often change only because another part has.
_NAMED_ITEMS = 4


@dataclass(frozen=True, eq=False)
class IdentifiedTask(LoadedTask):
    """A `LoadedTask` that knows what it was made from.

    Attributes:
        parts: The digest of everything that it was made from.
        format1_digest: A function that returns the digest that a run which stored no parts has for this task.
    """

    parts: Parts = dataclasses.field(repr=False)
    format1_digest: Callable[[], str] = dataclasses.field(repr=False)


def identified(task: LoadedTask, digest: str, parts: Parts, format1_digest: Callable[[], str]) -> IdentifiedTask:
    """Return a task with its digest and its parts."""
    fields: dict[str, Any] = {field.name: getattr(task, field.name) for field in dataclasses.fields(LoadedTask)}
    fields["digest"] = digest
    return IdentifiedTask(**fields, parts=parts, format1_digest=format1_digest)


def parts_of(task: LoadedTask) -> Parts:
    """Return a task's parts. A `LoadedTask` that the user has put together has none."""
    return task.parts if isinstance(task, IdentifiedTask) else {}


def joined(*all_parts: Parts) -> Parts:
    """Return the items of several `Parts` together. Where they have the same item, the last one's digest counts."""
    kinds = dict.fromkeys(kind for parts in all_parts for kind, items in parts.items() if items)
    return {kind: {k: v for parts in all_parts for k, v in parts.get(kind, {}).items()} for kind in kinds}


def parts_digest(parts: Parts) -> str:
    """Return one digest of all the parts. The machine that a digest of functions is filed under does not enter it."""
    return value_digest(parts | {"functions": list(parts.get("functions", {}).values())})


def definition_parts(task: Task) -> Parts:
    """Return the parts that can be read from a `Task` without tracing it: its options, model and environment."""
    options, parts = option_digests(task), environment_parts(task)
    options["metrics"] = value_digest({name: option_digests(metric) for name, metric in task.metrics.items()})
    for name in ("metrics", "observe_exact"):  # A task without these keeps the digest that earlier releases gave it.
        if not getattr(task, name):
            del options[name]
    if isinstance(dynamics := task.dynamics, Mujoco):
        options |= {name: d for name, d in option_digests(dynamics).items() if name != "delay" or dynamics.delay}
        parts = {"model": model_digests(dynamics.model)}
        if dynamics.mjx_edit:
            dynamics.mjx_edit(edited := copy.copy(dynamics.model))
            options["mjx_edit"] = value_digest(model_digests(edited))
    return joined(parts, {"options": options})


def option_digests(record: Any) -> dict[str, str]:
    """Return a digest of each field of a dataclass, apart from its dynamics and its model. All functions look alike."""

    def other(value: Any) -> Any:
        return initial_state(value) if isinstance(value, mujoco.MjData) else "object"

    names = [field.name for field in dataclasses.fields(record) if field.name not in ("dynamics", "model")]
    return {name: value_digest(getattr(record, name), other) for name in names}


def function_parts(task: LoadedTask, has_source: bool, more: Callable[[jax.Array], Any] = lambda key: ()) -> Parts:
    """Return the digest of what a task's functions compute, which covers the values that they read from elsewhere.

    Args:
        task: The task.
        has_source: Whether the functions' source is among the parts. If so, the digest is compared only on the same
            kind of machine with the same JAX and the same code in this package, since a trace may differ otherwise.
        more: A function of a random key whose results count too.

    Returns:
        The part `functions`.
    """
    definition, dynamics, active = task.definition, task.definition.dynamics, jnp.ones(1, bool)

    def results(key: jax.Array, physics: Any, before: Any, action: jax.Array, after: Any) -> Any:
        values: list[Any] = [definition.observe(after), definition.feedback(before, action, after), more(key)]
        if callable(definition.score_after_end):
            values.append(definition.score_after_end(before, action, after))
        if definition.metrics:
            values.append(measure_step(definition, before, action, after, values[1]))
        if isinstance(dynamics, Functions):
            values += [dynamics.reset(key), dynamics.step(before, action, key)]
        elif isinstance(dynamics, Mujoco):
            start, inputs = dynamics.start(key), dynamics.inputs(before, action)
            values += [start, inputs, dynamics.followed(before, action, after, key)]
        elif not type(dynamics).__module__.startswith("farl_jax."):
            values += [dynamics.reset(key[None], active), dynamics.step(physics, action[None], key[None], active)]
        return jax.tree.leaves(values)

    key = jax.random.key(0)
    physics = jax.eval_shape(lambda: task.simulator.reset(key[None], active))
    state = jax.eval_shape(lambda physics: jax.tree.map(lambda x: x[0], physics.state), physics)
    digest = function_digest(results, key, physics, state, definition.actions.zero(), state)
    machine = f"jax {jax.__version__} {jax.default_backend()} {platform.machine()} {_own_code_digest()}"
    return {"functions": {machine if has_source else "any machine": digest}}


@functools.cache
def _own_code_digest() -> str:
    """Return a digest of this package's source, which is part of what a task's functions trace to."""
    return value_digest([path.read_text(encoding="utf-8") for path in sorted(Path(__file__).parent.rglob("*.py"))])


def what_changed(task: LoadedTask, digest: str, parts: Mapping[str, Mapping[str, str]] | None) -> str | None:
    """Compare a task with the one that a run stored.

    Only the items that both have are compared, so an array or an option that an upgrade adds is not a change.

    Args:
        task: The task as it is now.
        digest: The stored digest.
        parts: The stored parts, or None if the run has only a digest.

    Returns:
        Words for what has changed, such as `the model (opt.gravity)`, or None if nothing has.
    """
    if not (parts and isinstance(task, IdentifiedTask)):
        same = digest == task.digest or (isinstance(task, IdentifiedTask) and digest == task.format1_digest())
        return None if same else "the task's file, its model or its evaluator"
    changes = {}
    for kind in _NAMES:
        old, new = parts.get(kind, {}), task.parts.get(kind, {})
        names = old.keys() | new.keys() if kind == "files" else old.keys() & new.keys()
        if changed := sorted(name for name in names if old.get(name) != new.get(name)):
            changes[kind] = ", ".join(changed[:_NAMED_ITEMS]) + ", ..." * (len(changed) > _NAMED_ITEMS)
    causes = [kind for kind in changes if kind not in _CONSEQUENCES] or list(changes)[:1]
    return " and ".join(_NAMES[kind].format(changes[kind]) for kind in causes) or None
