"""Scores a `hand` policy in Gymnasium-Robotics' own environment, with its resets and its flag of success.

    python experiments/hand_gymnasium.py RUN [--episodes N]

The policy must be for `access=available`. The environment is v1, which differs from v2 only in its reward.
"""

import argparse
import json
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import farl_jax

HELD = 5  # The steps in a row for which the ball must be at the target.


def with_further_fields(env: Any, obs: np.ndarray) -> np.ndarray:
    """Append the velocities, and the positions of the palm, the ball and the target, to the environment's 39 values."""
    data = env.unwrapped.data
    return np.concatenate(
        [obs, data.qvel, data.site("S_grasp").xpos, data.body("Object").xpos, data.site("target").xpos]
    )


def successes(env: Any, policy: Callable[[np.ndarray], np.ndarray], seed: int) -> list[bool]:
    """Run one episode, and return the environment's flag of success at each step."""
    obs, _ = env.reset(seed=seed)
    flags, truncated = [], False
    while not truncated:
        obs, _, _, truncated, info = env.step(policy(with_further_fields(env, obs)))
        flags.append(bool(info["success"]))
    return flags


def score(run: str, episodes: int) -> dict[str, float]:
    """Return the shares of episodes in which the ball was held at the target, and in which it ended there."""
    env, policy = gymnasium.make("gymnasium_robotics:AdroitHandRelocate-v1"), farl_jax.load_policy(run)
    flags = []
    for seed in range(episodes):
        policy.reset()
        flags.append(successes(env, policy, seed))
    held = np.lib.stride_tricks.sliding_window_view(flags, HELD, axis=1).all(axis=2).any(axis=1)
    return {"episodes": episodes, "relocated": float(held.mean()), "ended_at_target": float(np.mean(flags, axis=0)[-1])}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--episodes", type=int, default=200)
    args = parser.parse_args()
    print(json.dumps(score(args.run, args.episodes)))
