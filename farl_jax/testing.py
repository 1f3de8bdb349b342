"""Helps you to write unit tests of your own reward and observation programs.

You can call your functions on single inputs, directly or under `jit` or `vmap`:

    step = testing.make_step("ant", next_obs={"velocity": [2.0, 0.0, 0.0]})
    assert jax.jit(reward)(step)["forward"] == 2.0
    assert observe(testing.make_observation("ant", {"height": 0.5}))[0] == 0.5

Or you can check a program and run it over whole episodes, as training does:

    result = testing.run_program("my_program.py", testing.random_episodes("ant"))
    assert result.reward.sum(axis=1).max() < 100
"""

import dataclasses
import os
import types
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.precision import in_32_bits
from farl_jax.programs.checker import load_program
from farl_jax.programs.contract import Step, as_step, as_terms, is_summed
from farl_jax.programs.episode_memory import as_memory, unpack
from farl_jax.programs.functions import FunctionName, ProgramLike, label_of, trace_user_function
from farl_jax.programs.past import Past, PastArrays, as_past, recorded_pasts
from farl_jax.programs.program import (
    Program,
    call_observe,
    call_reward,
    hooks_of,
    memory_template,
    program_from_json,
    starting_memory,
)
from farl_jax.tasks.episodes import Transition, select
from farl_jax.tasks.interface import Access, Interface
from farl_jax.tasks.loading import TaskLike, load_for_host
from farl_jax.tasks.observation import Observation
from farl_jax.tasks.rollouts import random_rollouts
from farl_jax.tasks.task import LoadedTask

__all__ = [
    "Observation",
    "Past",
    "ProgramOutputs",
    "RecordedEpisodes",
    "Step",
    "make_observation",
    "make_past",
    "make_step",
    "policy_view",
    "random_episodes",
    "random_steps",
    "run_program",
    "total",
]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class RecordedEpisodes:
    """Whole episodes of a task, as a pytree. `random_episodes` makes them, and `run_program` takes them.

    Attributes:
        steps: The transitions, whose arrays have the leading axes [episodes, time]. They are `obs`, `action`,
            `next_obs`, `t`, `native_reward`, `terminated` and the dict `info`. The observations are raw vectors.
        length: The number of steps in each episode, of shape [episodes]. Later entries of `steps` are padding.
    """

    steps: Transition
    length: jax.Array
    _task: LoadedTask = dataclasses.field(metadata={"static": True}, repr=False)

    @property
    def valid(self) -> jax.Array:
        """A mask of shape [episodes, time] of the entries that are not padding."""
        return jnp.arange(self.steps.t.shape[1]) < self.length[:, None]


class ProgramOutputs(NamedTuple):
    """What a program computes at each step. Every array has the leading axes [episodes, time], and is 0 in the padding.

    Attributes:
        features: The policy's input before the step, of shape [episodes, time, features], without normalisation. For a
            program without `observe`, it is the raw observation less its reward-only fields.
        terms: The reward's terms by name, including those that are only logged. It is empty without `reward`.
        reward: The sum of the terms, each with the weight 1, less those that are only logged.
        memory: The episode memory that `reward` sees at the step, by key.
        valid: A mask of the entries that are not padding.
    """

    features: jax.Array
    terms: dict[str, jax.Array]
    reward: jax.Array
    memory: dict[str, jax.Array]
    valid: jax.Array


@in_32_bits
def make_step(
    task: TaskLike,
    *,
    obs: Any = None,
    action: Any = None,
    next_obs: Any = None,
    t: int = 0,
    memory: Mapping[str, Any] | None = None,
    access: Access = "withheld",
    native_reward: float = 0.0,
    terminated: bool = False,
    info: Mapping[str, Any] | None = None,
    progress: float = 1.0,
) -> Step:
    """Build one transition from the values that you give. Everything else is zero.

    A scalar is broadcast to the shape of the observation, field, action or `info` entry that it is given for.

    Args:
        task: The task, in any form that `load_task` accepts.
        obs: The observation before the step, as a raw vector or as a dict of values by field name. A categorical
            field's value may be the name of a category.
        action: The action. A discrete one may be given by name.
        next_obs: The observation after the step, in the same forms as `obs`.
        t: The step's index in its episode, from 0.
        memory: The program's episode memory, as a dict of values by name.
        access: `available` lets the program read the next three arguments, and `withheld` does not.
        native_reward: The task's own reward.
        terminated: Whether the step terminates the episode.
        info: Values for entries of the task's `info`, by name.
        progress: The share of training that is done.

    Returns:
        The `Step` that a reward program takes. Its observations have the reward-only fields, so pass one through
        `policy_view` before you give it to `observe`.
    """
    interface = load_for_host(task, access).interface
    zero_action, info_values = interface.actions.zero(), info or {}
    if isinstance(action, str):
        action = _look_up("action", action, {name: i for i, name in enumerate(interface.actions.names)})
    for name in info_values:
        _look_up("info key", name, interface.info)
    transition = Transition(
        obs=_raw_observation(interface, obs),
        action=_as_array("action", zero_action if action is None else action, zero_action.shape, zero_action.dtype),
        next_obs=_raw_observation(interface, next_obs),
        t=jnp.int32(t),
        native_reward=jnp.float32(native_reward),
        terminated=jnp.bool_(terminated),
        info={
            name: _as_array(name, info_values.get(name, 0), *shape_and_dtype)
            for name, shape_and_dtype in interface.info.items()
        },
    )
    return as_step(interface, transition, as_memory(memory or {}, "memory"), jnp.float32(progress))


@in_32_bits
def make_past(task: TaskLike, *, action: Any = 0, t: int = 0, obs: Sequence[Any] = ()) -> Past:
    """Build the `past` that `observe` and `transform_action` take.

    Args:
        task: The task, in any form that `load_task` accepts.
        action: The policy's last output.
        t: The index of the step that comes next.
        obs: The earlier observations, newest first, each in a form that `make_step` takes.

    Returns:
        The past, without the reward-only fields.
    """
    interface = load_for_host(task, "withheld").interface
    zero, rows = interface.actions.zero(), [_raw_observation(interface, row) for row in obs or [None]]
    last, history = _as_array("action", action, zero.shape, zero.dtype), jnp.stack(rows)[:, : interface.visible]
    return as_past(interface, PastArrays(last, jnp.int32(t), history), len(obs))


@in_32_bits
def make_observation(task: TaskLike, obs: Any = None) -> Observation:
    """Build the input of `observe` from the values that you give. Everything else is zero.

    Args:
        task: The task, in any form that `load_task` accepts.
        obs: A raw vector, or a dict of values by field name, as for `make_step`.

    Returns:
        The observation as `observe` gets it in training, which is without the reward-only fields.
    """
    return policy_view(make_step(task, obs=obs).obs)


def policy_view(obs: Observation) -> Observation:
    """Remove the reward-only fields from a step's observation, as training does before it calls `observe`.

    Args:
        obs: The `obs` or `next_obs` of a `Step`. It may have leading axes.

    Returns:
        An observation whose vector ends before the first reward-only field. Reading such a field raises an error.
    """
    end = min((int(np.min(field.index)) for field in obs._fields if field.reward_only), default=None)
    return Observation(obs.vector[..., :end], obs._fields)


@in_32_bits
def random_steps(
    task: TaskLike,
    *,
    episodes: int = 4,
    seed: int = 0,
    program: ProgramLike | Program | Mapping[str, Any] | None = None,
    memory: Mapping[str, Any] | None = None,
    access: Access = "withheld",
) -> Step:
    """Run episodes of uniformly random actions, and return all of their transitions.

    Args:
        task: The task, in any form that `load_task` accepts.
        episodes: The number of episodes.
        seed: The seed of the episodes' starts and actions.
        program: A program, in any form that `run_program` accepts. Each transition then has the episode memory that it
            would have in training: `MEMORY` at an episode's start, and afterwards what `remember` returned.
        memory: In place of `program`, an episode memory that every transition gets unchanged.
        access: `available` lets the program read the native reward, `terminated` and `info`. `withheld` does not.

    Returns:
        A `Step` whose arrays have the leading axis [transitions], for use with `jax.vmap`.
    """
    if program is not None and memory is not None:
        raise UserError(
            "give either `program`, whose `remember` advances its MEMORY, or a fixed `memory`, but not both"
        )
    recorded = random_episodes(task, episodes=episodes, seed=seed, access=access)
    with jax.core.eval_context():  # The number of transitions must be known, even inside the caller's `jit`.
        valid = np.asarray(recorded.valid)
        if program is None:
            fixed = as_memory(memory or {}, "memory")
            memories = {key: jnp.broadcast_to(entry, valid.shape + entry.shape) for key, entry in fixed.items()}
        else:
            memories = run_program(program, recorded).memory
        steps, memories = jax.tree.map(lambda x: jnp.asarray(np.asarray(x)[valid]), (recorded.steps, memories))
    return as_step(recorded._task.interface, steps, memories, jnp.ones(len(steps.t)))


@in_32_bits
def random_episodes(
    task: TaskLike, *, episodes: int = 4, seed: int = 0, access: Access = "withheld"
) -> RecordedEpisodes:
    """Run episodes of uniformly random actions, and return them whole, for `run_program`.

    Args:
        task: The task, in any form that `load_task` accepts.
        episodes: The number of episodes.
        seed: The seed of the episodes' starts and actions.
        access: `available` lets the program read the native reward, `terminated` and `info`. `withheld` does not.

    Returns:
        The episodes, padded to the length of the longest. They are those of `random_steps` with the same arguments.
    """
    if episodes < 1:
        raise UserError(f"`episodes` must be at least 1, not {episodes}")
    with jax.core.eval_context():
        loaded = load_for_host(task, access)
        rollouts = random_rollouts(loaded, seed, episodes)
        return RecordedEpisodes(jax.tree.map(jnp.asarray, rollouts.steps), jnp.asarray(rollouts.length), loaded)


@in_32_bits
def run_program(program: ProgramLike | Program | Mapping[str, Any], episodes: RecordedEpisodes) -> ProgramOutputs:
    """Check a program, and run it over whole episodes in the exported form that training runs.

    Each episode starts from `MEMORY`, and `remember` advances it after every step. `observe` does not see the
    reward-only fields, its `past.action` is the recorded action, and `step.progress` is 1. To use `jit` or
    `chex.variants`, bind the program first, with `functools.partial`.

    Args:
        program: The path of a program file, or the result of `load_program`; or a module, object or dict that has
            `observe`, `reward`, `remember` and `MEMORY`, or some of them; or one function, which is taken for `reward`
            unless it is named `observe`.
        episodes: The result of `random_episodes`.

    Returns:
        The features, terms, reward and episode memory at every step.

    Raises:
        ProgramError: If the program is refused, for example because it keeps state in Python.
    """
    if not isinstance(episodes, RecordedEpisodes):
        raise UserError(f"`episodes` must be the result of `random_episodes(task)`, not a {type(episodes).__name__}")
    with jax.core.eval_context():  # The checks need concrete values, even inside the caller's `jit`.
        checked = _checked(program, episodes._task)
    valid, features = episodes.valid, episodes.steps.obs[..., : episodes._task.interface.visible]
    if checked.width:
        rows = hooks_of(checked).past_rows
        past = recorded_pasts(episodes._task.interface.actions, episodes.steps, rows) if rows else None
        obs, past = jax.tree.map(lambda x: x.reshape(valid.size, *x.shape[2:]), (features, past))
        features = call_observe(checked, obs, past).reshape(*valid.shape, checked.width)
    terms, memory = _run_reward(checked, episodes.steps) if checked.terms else ({}, {})
    reward = sum((values for name, values in terms.items() if is_summed(name)), jnp.zeros(valid.shape, jnp.float32))
    outputs = ProgramOutputs(features, terms, reward, memory, valid)
    return select(valid, outputs, jax.tree.map(jnp.zeros_like, outputs))


def total(result: Any) -> jax.Array:
    """Add up a reward program's result for one transition, as training does when every term has the weight 1.

    Args:
        result: What `reward` returned: a dict of terms, a scalar, or `(total, terms)`.

    Returns:
        The scalar reward. Terms whose names begin with `_` are only logged, and so are left out.
    """
    return jnp.stack([value for name, value in as_terms(result).items() if is_summed(name)]).sum()


def _checked(program: Any, task: LoadedTask) -> Program:
    """Check and export a program as `train` does: a file in the worker, and a Python object in this process."""
    if isinstance(program, Program):
        return program
    if isinstance(program, str | os.PathLike):
        return load_program(program, task)
    if isinstance(program, Mapping):
        program = types.SimpleNamespace(**program)
    name: FunctionName = "observe" if label_of(program) == "observe" else "reward"
    return program_from_json("", trace_user_function(program, name, task.interface))


def _run_reward(program: Program, steps: Transition) -> tuple[dict[str, jax.Array], dict[str, jax.Array]]:
    """Return a program's terms and episode memory at each of the transitions, whose axes are [episodes, time]."""

    def advance(words: jax.Array, transition: Transition) -> tuple[jax.Array, Any]:
        values, next_words = call_reward(program, transition, words)
        memory = jax.vmap(lambda row: unpack(row, memory_template(program)))(words)
        return next_words, (dict(zip(program.terms, values.T, strict=True)), memory)

    def swap_axes(tree: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    first = np.tile(np.array(starting_memory(program), np.int32), (len(steps.t), 1))
    return swap_axes(jax.lax.scan(advance, jnp.asarray(first), swap_axes(steps))[1])


def _raw_observation(interface: Interface, obs: Any) -> jax.Array:
    """Return the raw observation for a vector, a dict of values by field name, or None, which gives zeros."""
    if not isinstance(obs, Mapping):
        return _as_array("an observation", 0 if obs is None else obs, (interface.size,), "float32")
    vector = jnp.zeros(interface.size)
    for name, value in obs.items():
        field = _look_up("field", name, {field.name: field for field in interface.fields})
        if isinstance(value, str):
            value = _look_up(f"category of {name}", value, field.categories or {})
        vector = vector.at[np.asarray(field.index)].set(_as_array(name, value, field.shape, "float32") / field.scale)
    return vector


def _as_array(what: str, value: Any, shape: tuple[int, ...], dtype: Any) -> jax.Array:
    """Return `value` as an array of this shape and dtype. Only a scalar is broadcast; `what` names it in errors."""
    array = jnp.asarray(value, dtype)
    if array.shape not in ((), shape):
        raise UserError(f"{what} has shape {shape}, but the value given has {array.shape}")
    return jnp.broadcast_to(array, shape)


def _look_up(what: str, name: str, known: Mapping[str, Any]) -> Any:
    """Return `known[name]`, or raise a `UserError` that lists the valid names."""
    if name not in known:
        raise UserError(unknown(what, name, known))
    return known[name]
