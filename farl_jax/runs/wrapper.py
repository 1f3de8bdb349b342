"""A design's programs around a Gymnasium environment, so that any library can train on them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.designs.design import NATIVE_REWARD
from farl_jax.errors import UserError
from farl_jax.programs.program import call_observe, call_reward, starting_memory
from farl_jax.runs.champion import champion_in, checker_for, read_design, read_interface
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Box


def plain_vector(obs: Any) -> np.ndarray:
    """An array, flattened; or MiniGrid's dict, as its image over 10 and its direction over 3."""
    if not isinstance(obs, Mapping):
        return np.ravel(obs)
    if not obs.keys() >= {"image", "direction"}:
        raise UserError(f"the environment gives a dict of {', '.join(obs)}; pass `raw=`, which makes the task's vector")
    return np.append(obs["image"].ravel() / 10, obs["direction"] / 3)


class DesignWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """`env` with the observation and the weighted reward of the champion in `design`, a run or its champion folder.

    `raw` turns the environment's observation into the task's raw vector. Each step's `info` gains `native_reward` and
    the unweighted `reward_terms`. The programs are checked in a worker, as in a search.
    """

    def __init__(
        self, env: gymnasium.Env, design: str | os.PathLike[str], raw: Callable[[Any], Any] = plain_vector
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, design=design, raw=raw)
        super().__init__(env)
        folder, self._raw = champion_in(Path(design).expanduser()), raw
        found, (self._interface, example) = read_design(folder)[0], read_interface(folder)
        actions, space = self._interface.actions, env.action_space
        if (actions.size,) != (space.shape if isinstance(actions, Box) else (getattr(space, "n", None),)):
            raise UserError(f"the design is for {actions.size} {type(actions).__name__} actions, not for {space}")
        with checker_for(folder, self._interface, example) as checker:
            observer = checker.check(found.observation, "policy")
            reward = checker.check(found.reward, "control" if found.reward == NATIVE_REWARD else "program")
        self._terms, self._blank = list(reward.terms), np.array([starting_memory(reward)], np.int32)
        self._weights = np.array(found.multipliers(self._terms))
        self._observe = jax.jit(lambda obs: call_observe(observer, obs[None, : self._interface.visible])[0])
        self._reward = jax.jit(lambda step, memory: call_reward(reward, jax.tree.map(_batched, step), memory))
        # An entry of `info` that the environment lacks is a fault only if the reward names it.
        self._needed = [
            name for name in self._interface.info if re.search(rf"['\"]{re.escape(name)}['\"]", found.reward)
        ]
        self._needed *= ".info" in found.reward
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observer.width,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._t, self._memory = self._vector(obs), 0, self._blank
        return np.array(self._observe(self._obs)), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, native, terminated, truncated, info = self.env.step(action)
        actions = self._interface.actions
        if missing := [name for name in self._needed if name not in info]:
            raise UserError(f"the reward reads step.info[{missing[0]!r}], which this environment does not give")
        taken = np.clip(action, actions.low, actions.high) if isinstance(actions, Box) else action
        entries = {
            name: np.full(shape, info.get(name, 0), kind) for name, (shape, kind) in self._interface.info.items()
        }
        scalars = np.int32(self._t), np.float32(native), np.bool_(terminated)
        step = Transition(self._obs, np.asarray(taken, actions.zero().dtype), self._vector(obs), *scalars, entries)
        values, self._memory = self._reward(step, self._memory)
        self._obs, self._t, terms = step.next_obs, self._t + 1, np.asarray(values)[0]
        more = {"native_reward": native, "reward_terms": dict(zip(self._terms, terms.tolist(), strict=True))}
        return np.array(self._observe(self._obs)), float(terms @ self._weights), terminated, truncated, info | more

    def _vector(self, obs: Any) -> np.ndarray:
        vector = np.array(self._raw(obs), np.float32)
        if vector.shape != (self._interface.size,):
            raise UserError(
                f"the design reads {self._interface.size} values, and the environment gives shape {vector.shape}; "
                "wrap the task's reference environment, or pass `raw=`, which makes the task's vector"
            )
        return vector


def _batched(x: Any) -> jax.Array:
    return jnp.asarray(x)[None]
