"""The record of a checked program, and the functions that call its exported functions."""

import base64
import functools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np

from farl_jax.programs.past import PastArrays, within_range
from farl_jax.programs.source import program_id
from farl_jax.tasks.episodes import Transition

# The role says how a source is traced:
# - `program` is an ordinary observation or reward program.
# - `control` is a baseline, which may read the native reward whatever the access setting.
# - `policy` has only its `observe` and `transform_action` traced, which is all that a trained policy needs.
# - `predicate` defines `success(obs)`, which is exported as an observation of one value.
Role = Literal["program", "control", "policy", "predicate"]


class TermRange(NamedTuple):
    """The minimum, mean and maximum of a reward term over the checker's random-action steps."""

    low: float
    mean: float
    high: float


class Hooks(NamedTuple):
    """The optional parts of a program. A function that it does not define is empty.

    Attributes:
        past_rows: The number of earlier observations to keep for it, which is 0 only if it reads no past.
        takes_past: The names of the functions that take a past.
        critic_width: The number of features that `observe_critic` returns.
        reads_progress: Whether the reward program reads `step.progress`.
        observe_critic: The exported function of that name.
        transform_action: The same.
        end_episode: The same.
    """

    past_rows: int = 0
    takes_past: tuple[str, ...] = ()
    critic_width: int = 0
    reads_progress: bool = False
    observe_critic: bytes = b""
    transform_action: bytes = b""
    end_episode: bytes = b""


@dataclass(frozen=True)
class Program:
    """A program that has passed the checks for one task and access setting, with its exported functions.

    Attributes:
        source: The program's text.
        width: The number of features that `observe` returns, or 0 if the program has no `observe`.
        terms: The reward's terms by name, each with its `low`, `mean` and `high` value per step under random actions.
            It is empty if the program has no `reward`.
    """

    source: str = field(repr=False)
    width: int = field(compare=False)
    terms: dict[str, TermRange] = field(compare=False)
    _memory: tuple[int, ...] = field(repr=False)
    _observe: bytes = field(repr=False)
    _reward: bytes = field(repr=False)
    _sums: Any = field(default=(), repr=False, compare=False)
    _memory_entries: Any = field(default=(), repr=False, compare=False)
    _hooks: Hooks = field(default=Hooks(), repr=False)

    @property
    def id(self) -> str:
        """A short hash of the source, which identifies the program."""
        return program_id(self.source)


def program_from_json(source: str, traced: dict[str, Any]) -> Program:
    """Build a `Program` from its source and from the JSON that `trace_functions` returned for it."""
    terms = {name: TermRange(*values) for name, values in traced["terms"].items()}
    observe, reward = (base64.b64decode(traced[name]) for name in ("observe", "reward"))
    memory, entries = tuple(traced["memory"]), traced.get("memory_entries", ())
    hooks = Hooks(
        traced.get("past_rows", 0),
        tuple(traced.get("takes_past", ())),
        traced.get("critic_width", 0),
        traced.get("reads_progress", False),
        *(base64.b64decode(traced.get(name, "")) for name in ("observe_critic", "transform_action", "end_episode")),
    )
    return Program(source, traced["width"], terms, memory, observe, reward, traced["sums"], entries, hooks)


def hooks_of(program: Program | None) -> Hooks:
    """Return a program's optional parts. None stands for the raw observation, which has none."""
    return program._hooks if program else Hooks()


def flat_inputs(transition: Transition) -> list[Any]:
    """Return a transition as a list of plain arrays, because exported functions take no custom pytrees."""
    return jax.tree.leaves(transition)


def starting_memory(program: Program) -> tuple[int, ...]:
    """Return the packed episode memory with which the program starts each episode."""
    return program._memory


def memory_template(program: Program) -> dict[str, Any]:
    """Return zeros with the keys, shapes and dtypes of the program's episode memory, with which to unpack it."""
    return {key: np.zeros(shape, dtype) for key, shape, dtype in program._memory_entries}


def episode_sums(program: Program) -> np.ndarray:
    """Return each term's sum over each of the checker's episodes, with shape [term, episode]."""
    return np.array(program._sums)


def call_observe(program: Program, obs: jax.Array, past: PastArrays | None = None) -> jax.Array:
    """Map raw observations [batch, visible size] to the program's features [batch, width]."""
    return _deserialize(program._observe).call(obs, *_past_inputs(program, "observe", obs, past))


def call_observe_critic(program: Program, obs: jax.Array, past: PastArrays | None) -> jax.Array:
    """Map whole raw observations [batch, raw size] to the critic's features [batch, critic width]."""
    return _deserialize(program._hooks.observe_critic).call(obs, *_past_inputs(program, "observe_critic", obs, past))


def call_transform(program: Program | None, action: jax.Array, obs: jax.Array, past: PastArrays | None) -> jax.Array:
    """Apply any `transform_action` to a batch of a policy's outputs. The results are on the same scale as those."""
    if not (program and program._hooks.transform_action):
        return action
    inputs = within_range(action), obs, *_past_inputs(program, "transform_action", obs, past)
    return _deserialize(program._hooks.transform_action).call(*inputs)


def _past_inputs(program: Program, name: str, obs: jax.Array, past: PastArrays | None) -> tuple[Any, ...]:
    """Return the arrays of the past that the function `name` takes, with no more of each observation than `obs` has."""
    if name not in program._hooks.takes_past:
        return ()
    assert past is not None
    return past._replace(obs=past.obs[:, : program._hooks.past_rows, : obs.shape[1]])


def call_predicate(program: Program, obs: jax.Array) -> jax.Array:
    """Map raw observations [batch, raw size] to a success predicate's boolean results [batch]."""
    return call_observe(program, obs)[:, 0] > 0


def call_reward(
    program: Program, transition: Transition, memory: jax.Array, progress: Any = 1.0
) -> tuple[jax.Array, jax.Array]:
    """Return the terms [batch, terms] and the next episode memory for a batch of transitions.

    The episode memory is packed, and has shape [batch, words]. `progress` is a scalar, or has shape [batch].
    """
    return _deserialize(program._reward).call(*_step_inputs(program, transition, memory, progress))


def call_end_episode(program: Program, transition: Transition, memory: jax.Array, progress: Any = 1.0) -> jax.Array:
    """Tell for a batch of transitions whether the program ends the episode. The arguments are `call_reward`'s."""
    if not program._hooks.end_episode:
        return jnp.zeros(len(memory), bool)
    return _deserialize(program._hooks.end_episode).call(*_step_inputs(program, transition, memory, progress))


def _step_inputs(program: Program, transition: Transition, memory: jax.Array, progress: Any) -> list[Any]:
    shares = [jnp.full(len(memory), progress, jnp.float32)] if program._hooks.reads_progress else []
    return [memory, *flat_inputs(transition), *shares]


@functools.lru_cache(maxsize=1024)
def _deserialize(serialized: bytes) -> Any:
    return jax.export.deserialize(bytearray(serialized))
