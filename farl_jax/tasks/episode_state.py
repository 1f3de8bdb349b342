"""Keeps what a `mujoco_task` needs beside the physics: commands, pushes, targets, sensor noise and times in the air."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.tasks.conditions import Command, Pushes, next_push, no_push
from farl_jax.tasks.dynamics import Sim
from farl_jax.tasks.readings import Reading


@dataclass(frozen=True)
class EpisodeState:
    """The functions that begin and advance `Sim.extra`, which is a dict.

    Attributes:
        hz: The number of steps per second.
        commands: The commands, by name.
        pushes: The pushes, or None.
        home: The actuators' first targets, in the order of the actions.
        targets: A function `targets(sim, action)` that returns their next ones.
        noise: The standard deviation of the noise on each value of the observation, or None.
        air_times: The readings that count a time in the air, each with its shape.
    """

    hz: float
    commands: Mapping[str, Command]
    pushes: Pushes | None
    home: np.ndarray
    targets: Callable[[Sim, jax.Array], jax.Array]
    noise: np.ndarray | None
    air_times: Sequence[tuple[Reading, tuple[int, ...]]]

    def first(self, key: jax.Array) -> dict[str, Any]:
        """Return the state at an episode's start."""
        noise_key, *keys = jax.random.split(key, 1 + len(self.commands))
        return {
            "t": jnp.int32(0),
            "commands": {name: command.draw(k) for (name, command), k in zip(self.commands.items(), keys, strict=True)},
            "push": self.pushes and no_push(),
            "targets": jnp.asarray(self.home, jnp.float32),
            "noise": self._draw_noise(noise_key),
            "air_times": {reading.name: jnp.zeros(shape) for reading, shape in self.air_times},
        }

    def update(self, before: Sim, action: jax.Array, after: Sim, key: jax.Array) -> dict[str, Any]:
        """Return the state after a step."""
        state, (noise_key, push_key, *keys) = before.extra, jax.random.split(key, 2 + len(self.commands))
        t, commands = state["t"] + 1, dict(state["commands"])
        for (name, command), k in zip(self.commands.items(), keys, strict=True):
            if command.seconds:
                is_due = t % max(1, round(command.seconds * self.hz)) == 0
                commands[name] = jnp.where(is_due, command.draw(k), commands[name])
        return {
            "t": t,
            "commands": commands,
            "push": self.pushes and next_push(self.pushes, state["push"], push_key, self.hz),
            "targets": self.targets(before, action),
            "noise": self._draw_noise(noise_key),
            "air_times": {
                name: (state["air_times"][name] + 1 / self.hz) * (1 - touching(after))
                for (name, *_, touching), _ in self.air_times
                if touching
            },
        }

    def _draw_noise(self, key: jax.Array) -> jax.Array | None:
        return None if self.noise is None else self.noise * jax.random.normal(key, self.noise.shape)
