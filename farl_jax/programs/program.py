"""The record of a checked program, and the functions that call its exported `observe` and `reward`."""

import base64
import functools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.export
import numpy as np

from farl_jax.programs.source import program_id
from farl_jax.tasks.episodes import Transition

# The role says how a source is traced:
# - `program` is an ordinary observation or reward program.
# - `control` is a baseline, which may read the native reward whatever the access setting.
# - `policy` has only its `observe` traced, which is all that a trained policy needs.
# - `predicate` defines `success(obs)`, which is exported as an observation of one value.
Role = Literal["program", "control", "policy", "predicate"]


class TermRange(NamedTuple):
    """The minimum, mean and maximum of a reward term over the checker's random-action steps."""

    low: float
    mean: float
    high: float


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

    @property
    def id(self) -> str:
        """A short hash of the source, which identifies the program."""
        return program_id(self.source)


def program_from_json(source: str, traced: dict[str, Any]) -> Program:
    """Build a `Program` from its source and from the JSON that `trace_functions` returned for it."""
    terms = {name: TermRange(*values) for name, values in traced["terms"].items()}
    observe, reward = (base64.b64decode(traced[name]) for name in ("observe", "reward"))
    memory, entries = tuple(traced["memory"]), traced.get("memory_entries", ())
    return Program(source, traced["width"], terms, memory, observe, reward, traced["sums"], entries)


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


def call_observe(program: Program, obs: jax.Array) -> jax.Array:
    """Map raw observations [batch, raw size] to the program's features [batch, width]."""
    return _deserialize(program._observe).call(obs)


def call_predicate(program: Program, obs: jax.Array) -> jax.Array:
    """Map raw observations [batch, raw size] to a success predicate's boolean results [batch]."""
    return call_observe(program, obs)[:, 0] > 0


def call_reward(program: Program, transition: Transition, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the terms [batch, terms] and the next episode memory for a batch of transitions.

    The episode memory is packed, and has shape [batch, words].
    """
    return _deserialize(program._reward).call(memory, *flat_inputs(transition))


@functools.lru_cache(maxsize=1024)
def _deserialize(serialized: bytes) -> Any:
    return jax.export.deserialize(bytearray(serialized))
