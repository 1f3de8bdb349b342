"""One process of Stable-Baselines3's PPO on MiniGrid's DoorKey, for `bench`. Prints its steps a second.

It runs by path, in any Python that has the two packages, and imports nothing of ours.
"""

import sys
import time
from typing import Any

import gymnasium
import minigrid  # noqa: F401  registers the environment
import numpy as np
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv


def make() -> Any:
    def flatten(obs: Any) -> np.ndarray:
        return np.append(obs["image"].ravel() / 10, obs["direction"] / 3).astype(np.float32)

    space = gymnasium.spaces.Box(0, 1, (148,), np.float32)
    return gymnasium.wrappers.TransformObservation(gymnasium.make("MiniGrid-DoorKey-5x5-v0"), flatten, space)


def main(envs: int, rollout: int, iterations: int) -> None:
    torch.set_num_threads(1)
    model = stable_baselines3.PPO("MlpPolicy", DummyVecEnv([make] * envs), n_steps=rollout, seed=0, device="cpu")
    model.learn(envs * rollout)
    print(f"ready {stable_baselines3.__version__}", flush=True)
    sys.stdin.readline()  # all processes are timed together
    began = time.perf_counter()
    model.learn(envs * rollout * iterations, reset_num_timesteps=False)
    print(envs * rollout * iterations / (time.perf_counter() - began))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
