"""A Gymnasium wrapper that applies a champion's programs, so that any RL library can train with them."""

import functools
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
from farl_jax.flattening import as_number, as_raw_vector
from farl_jax.precision import in_32_bits
from farl_jax.programs.past import first_past, next_past
from farl_jax.programs.program import (
    call_end_episode,
    call_observe,
    call_observe_critic,
    call_reward,
    call_transform,
    hooks_of,
    starting_memory,
)
from farl_jax.runs.champion import checker_for, find_champion_folder, read_design, read_interface
from farl_jax.tasks.adapters.spaces import actions_of
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Actions, Box, DiscreteGrid


def plain_vector(obs: Any) -> np.ndarray:
    """Convert a Gymnasium observation to the task's raw vector. This is the default `raw` of `DesignWrapper`.

    An array is flattened. MiniGrid's dict becomes its flattened image divided by 10, followed by its direction divided
    by 3.
    """
    if not isinstance(obs, Mapping):
        return np.ravel(obs)
    if not obs.keys() >= {"image", "direction"}:
        raise UserError(
            f"the environment gives a dict of {', '.join(obs)}; pass `raw=`, a function to the task's raw vector"
        )
    return np.append(obs["image"].ravel() / 10, obs["direction"] / 3)


class DesignWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """A Gymnasium environment with a champion's observation program, action transform, weighted reward and early ends.

    The programs are checked in a worker process, as in a search. The design's learner, normalisation, exploration,
    relay and `episode_limit` are not applied.

    Args:
        env: The environment to wrap. It must have the actions of the task that the design was made for.
        design: The folder of a finished run, or its `champion` folder.
        raw: A function from an observation of `env` to the task's raw observation vector. The default flattens an
            array, converts MiniGrid's dict, and flattens a Gymnasium task's observations as its training did.

    Attributes:
        progress: What the reward reads as `step.progress`. It is 1 unless you set it, as your training goes on.
    """

    @in_32_bits
    def __init__(
        self, env: gymnasium.Env, design: str | os.PathLike[str], raw: Callable[[Any], Any] = plain_vector
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, design=design, raw=raw)
        super().__init__(env)
        folder, self._raw = find_champion_folder(Path(design).expanduser()), raw
        champion, (self._interface, example) = read_design(folder)[0], read_interface(folder)
        self._env_actions = _matching_actions(self._interface.actions, env.action_space)
        if raw is plain_vector and (parts := self._interface.parts(self._interface.size)):
            self._raw = functools.partial(as_raw_vector, parts)
        with checker_for(folder, self._interface, example) as checker:
            checker.stored |= champion.sources
            observer = checker.check(
                champion.observation, "program" if "observe_critic" in champion.observation else "policy"
            )
            reward = checker.check(champion.reward, "control" if champion.reward == NATIVE_REWARD else "program")
        self._terms, self._initial_memory = list(reward.terms), np.array([starting_memory(reward)], np.int32)
        self._weights = np.array(champion.multipliers(self._terms))
        self.progress, self._hooks, visible = 1.0, hooks_of(observer), self._interface.visible

        def observe(obs: jax.Array, past: Any) -> tuple[jax.Array, dict[str, jax.Array]]:
            info = (
                {"critic_features": call_observe_critic(observer, obs[None], past)[0]}
                if self._hooks.critic_width
                else {}
            )
            return call_observe(observer, obs[None, :visible], past)[0], info

        def judge(step: Transition, *inputs: Any) -> Any:
            step = jax.tree.map(_batched, step)
            return *call_reward(reward, step, *inputs), call_end_episode(reward, step, *inputs)[0]

        self._observe, self._reward, self._next_past = jax.jit(observe), jax.jit(judge), jax.jit(next_past)
        self._transform = jax.jit(lambda output, obs, past: call_transform(observer, output, obs[None, :visible], past))
        # The environment must supply an entry of `info` only if the reward's source uses `.info` and quotes that
        # entry's name. Any other missing entry is filled with zeros.
        self._required_info = [
            name for name in self._interface.info if re.search(rf"['\"]{re.escape(name)}['\"]", champion.reward)
        ]
        self._required_info *= ".info" in champion.reward
        if champion.reward in checker.exported and self._interface.access == "available":
            self._required_info = list(self._interface.info)  # A function's source may not show all that it reads.
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observer.width,), np.float32)

    @in_32_bits
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode, and reset the reward program's episode memory.

        Args:
            seed: The seed for the wrapped environment.
            options: The options for the wrapped environment.

        Returns:
            The observation program's features, of shape [features], and the wrapped environment's `info`.
        """
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._t, self._memory = self._vector(obs), 0, self._initial_memory
        rows = self._hooks.past_rows
        self._past = first_past(self._interface.actions, self._obs[None], rows) if rows else None
        features, critic_info = jax.tree.map(np.array, self._observe(self._obs, self._past))
        return features, info | critic_info

    @in_32_bits
    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Step the wrapped environment, and apply the design's programs to the transition.

        Args:
            action: An action of the wrapped environment, which gets it after any `transform_action`. The reward program
                sees a continuous action clipped to the task's bounds, and a discrete one as its index from 0.

        Returns:
            Gymnasium's `(observation, reward, terminated, truncated, info)`. The observation is the program's features,
            of shape [features], and the reward is the weighted sum of its terms. `info` gains the environment's
            `native_reward`, and `reward_terms`, which has each term's unweighted value by name. If the design has
            `observe_critic`, it also gains `critic_features`. The design's `end_episode` counts as termination.
        """
        if self._past:
            output = self._interface.actions.to_policy(self._as_programs_see(action)[None])
            if self._hooks.transform_action:
                action = self._as_env_takes(self._transform(output, self._obs, self._past)[0])
            self._past = self._next_past(self._past, self._obs[None], output)
        obs, native_reward, terminated, truncated, info = self.env.step(action)
        native_reward = as_number(native_reward, "reward")
        terminated, truncated = (bool(as_number(flag, "flag that ends an episode")) for flag in (terminated, truncated))
        if missing := [name for name in self._required_info if name not in info]:
            raise UserError(f"the reward reads step.info[{missing[0]!r}], which this environment does not give")
        step_info = {
            name: np.full(shape, info.get(name, 0), dtype) for name, (shape, dtype) in self._interface.info.items()
        }
        scalars = np.int32(self._t), np.float32(native_reward), np.bool_(terminated)
        step = Transition(self._obs, self._as_programs_see(action), self._vector(obs), *scalars, step_info)
        values, self._memory, ends = self._reward(step, self._memory, np.float32(self.progress))
        self._obs, self._t, terms = step.next_obs, self._t + 1, np.asarray(values)[0]
        extra_info = {
            "native_reward": native_reward,
            "reward_terms": dict(zip(self._terms, terms.tolist(), strict=True)),
        }
        features, critic_info = jax.tree.map(np.array, self._observe(self._obs, self._past))
        reward = float(terms @ self._weights)
        return features, reward, terminated or bool(ends), truncated, info | extra_info | critic_info

    def _as_programs_see(self, action: Any) -> np.ndarray:
        """Return an action of the wrapped environment within the task's bounds, or as its index."""
        if isinstance(actions := self._interface.actions, Box):
            action = np.clip(np.ravel(action), actions.low, actions.high)
        elif isinstance(self._env_actions, DiscreteGrid):
            action = self._env_actions.index_of(action)
        return np.asarray(action, actions.zero().dtype)

    def _as_env_takes(self, output: jax.Array) -> Any:
        """Return an action on the policy's scale as the wrapped environment takes it."""
        if isinstance(self._env_actions, DiscreteGrid):
            return self._env_actions.values[int(output)]
        action = np.asarray(self._interface.actions.from_policy(output))
        return action.reshape(self.env.action_space.shape or ()) if action.ndim else int(action)

    def _vector(self, obs: Any) -> np.ndarray:
        """Return the task's raw vector for an observation of the wrapped environment, after checking its shape."""
        vector = np.array(self._raw(obs), np.float32)
        if vector.shape != (self._interface.size,):
            raise UserError(
                f"the design reads {self._interface.size} values, and the environment gives shape {vector.shape}; "
                "wrap the task's reference environment, or pass `raw=`, a function to the task's raw vector"
            )
        return vector


def _matching_actions(actions: Actions, space: gymnasium.Space) -> Actions:
    """Return how an action space numbers its actions, after checking that they are those of the design."""
    if isinstance(actions, Box):
        if isinstance(space, gymnasium.spaces.Box) and (space.shape or (1,)) == (actions.size,):
            return actions
    elif not isinstance(space, gymnasium.spaces.Box) and _counts(own := actions_of(space)) == _counts(actions):
        return own
    described = f"{' by '.join(map(str, _counts(actions)))} {'Box' if isinstance(actions, Box) else 'Discrete'}"
    raise UserError(f"the design is for {described} actions, not for {space}")


def _counts(actions: Actions) -> list[int]:
    return [count for _, count in actions.ranges] if isinstance(actions, DiscreteGrid) else [actions.size]


def _batched(x: Any) -> jax.Array:
    return jnp.asarray(x)[None]
