"""Times one process of Stable-Baselines3 at its default settings, and prints its steps per second.

`benchmarks.peers` runs this file as a script, in any Python that has its packages, so it imports nothing from farl_jax.
"""

import json
import sys
import time
import warnings
from typing import Any

import gymnasium
import minigrid  # noqa: F401  registers the environment
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv


def doorkey() -> Any:
    """Return MiniGrid's DoorKey, with its observation flattened to 148 values between 0 and 1."""

    def flatten(obs: Any) -> np.ndarray:
        return np.append(obs["image"].ravel() / 10, obs["direction"] / 3).astype(np.float32)

    space = gymnasium.spaces.Box(0, 1, (148,), np.float32)
    return gymnasium.wrappers.TransformObservation(gymnasium.make("MiniGrid-DoorKey-5x5-v0"), flatten, space)


def ant() -> Any:
    with warnings.catch_warnings(action="ignore"):  # Gymnasium warns that Ant-v5 exists.
        return gymnasium.make("Ant-v4")


def main(job: dict[str, Any]) -> None:
    """Warm up the learner that `job` describes, report being ready, wait for standard input, and time its training."""
    torch.set_num_threads(1)
    envs = DummyVecEnv([{"doorkey": doorkey, "ant": ant}[job["task"]]] * job["envs"])
    if job["learner"] == "ppo":
        model = stable_baselines3.PPO("MlpPolicy", envs, n_steps=job["rollout"], seed=0, device="cpu")
    else:
        model = stable_baselines3.SAC("MlpPolicy", envs, seed=0, device="cpu")
    model.learn(150)  # This covers PPO's first rollout, or SAC's warm-up and first updates.
    print(f"ready {stable_baselines3.__version__} 0", flush=True)
    sys.stdin.readline()  # Wait until all processes are ready, so that they are timed together.
    began = time.perf_counter()
    model.learn(job["steps"], reset_num_timesteps=False)
    print(job["steps"] / (time.perf_counter() - began))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
