"""A checked program, and the flat signature of its exported functions."""

import base64
import functools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import jax.export
import numpy as np

from farl_jax.programs.source import program_id
from farl_jax.tasks.episodes import Transition

# `control` may read the native reward whatever the access setting; `policy` has only its `observe` traced.
# A `predicate` defines `success(obs)`, which is exported as an observation of one value.
Role = Literal["program", "control", "policy", "predicate"]


class Range(NamedTuple):
    """A quantity over the checker's random rollouts."""

    low: float
    mean: float
    high: float


@dataclass(frozen=True)
class Program:
    """A program that has passed the check for one task and access setting.

    `width` is the length of its observation, and `terms` its reward's terms with their ranges under
    random actions: 0 and empty where it lacks that function.
    """

    source: str = field(repr=False)
    width: int = field(compare=False)
    terms: dict[str, Range] = field(compare=False)
    _memory: tuple[int, ...] = field(repr=False)
    _observe: bytes = field(repr=False)
    _reward: bytes = field(repr=False)
    _sums: Any = field(default=(), repr=False, compare=False)

    @property
    def id(self) -> str:
        """A short digest of the source."""
        return program_id(self.source)


def program_from_json(source: str, traced: dict[str, Any]) -> Program:
    """Return the program of a source and of what `trace_functions` made of it."""
    terms = {name: Range(*values) for name, values in traced["terms"].items()}
    observe, reward = (base64.b64decode(traced[name]) for name in ("observe", "reward"))
    return Program(source, traced["width"], terms, tuple(traced["memory"]), observe, reward, traced["sums"])


def flat_inputs(transition: Transition) -> list[Any]:
    """A transition as plain arrays: exported functions take no custom pytrees."""
    return jax.tree.leaves(transition)


def starting_memory(program: Program) -> tuple[int, ...]:
    return program._memory


def episode_sums(program: Program) -> np.ndarray:
    """Each term's sum over each of the checker's episodes, as [term, episode]."""
    return np.array(program._sums)


def call_observe(program: Program, obs: jax.Array) -> jax.Array:
    """[batch, raw size] -> [batch, width]."""
    return _exported(program._observe).call(obs)


def call_predicate(program: Program, obs: jax.Array) -> jax.Array:
    """[batch, raw size] -> [batch] flags."""
    return call_observe(program, obs)[:, 0] > 0


def call_reward(program: Program, transition: Transition, memory: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A batch of transitions and packed memories -> [batch, terms] and the memories that follow."""
    return _exported(program._reward).call(memory, *flat_inputs(transition))


@functools.lru_cache(maxsize=1024)
def _exported(serialized: bytes) -> Any:
    return jax.export.deserialize(bytearray(serialized))
