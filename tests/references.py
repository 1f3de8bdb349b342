"""The real Gymnasium and MiniGrid environments, with the raw observations that policies take."""

import runpy
import warnings
from pathlib import Path

import gymnasium
import jax
import minigrid  # noqa: F401
import numpy as np

from farl_jax.bundled import bundled


def ant():
    with warnings.catch_warnings(action="ignore"):  # v4 is not the newest version
        return gymnasium.make("Ant-v4")


def doorkey(size=5):
    return gymnasium.make(f"MiniGrid-DoorKey-{size}x{size}-v0")


def flat(obs):
    return np.append(obs["image"].ravel() / 10, obs["direction"] / 3).astype(np.float32)


def outcomes(task, policy, episodes):
    env, results = (ant if task == "ant" else doorkey)(), []
    for seed in range(episodes):
        obs, _ = env.reset(seed=seed)
        origin, ended = env.unwrapped.data.qpos[0] if task == "ant" else None, False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(policy(obs if task == "ant" else flat(obs)))
            ended = terminated or truncated
        results.append(env.unwrapped.data.qpos[0] - origin if task == "ant" else float(reward > 0))
    return np.array(results)


def recorded_start(name, task):
    """The three recorded episodes of `door` or `hand`, and the task's worlds at their starts."""
    recorded = np.load(Path(__file__).parent / f"tasks/recorded/{name}.npz")
    start_with = runpy.run_path(str(bundled("envs") / f"{name}.py"))["start_with"]
    starts = jax.vmap(start_with)(*[part for part in np.split(recorded["start"], [2], axis=1) if part.size])
    return recorded, task.simulator.place(starts, np.ones(3, bool))
