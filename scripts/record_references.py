"""Records the reference environments' trajectories that the tests compare `door` and `hand` with.

Meta-World 3.1.2 asks for an older MuJoCo than this project, so run this in an environment of its own:

    pip install mujoco==3.17.0 gymnasium-robotics==1.4.2 scipy && pip install --no-deps metaworld==3.1.2
    python scripts/record_references.py tests/tasks/recorded

Starts are rounded to float32, in which this project draws them.
"""

import sys
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

Policy = Callable[[np.ndarray, int], np.ndarray]
# Where the hand goes, in metres from the ball, and its joints' angles.
GRIP = {"x": 0.0, "y": 0.19, "pitch": 0.27, "wrist": -0.27}
GRIP |= {"J2": 1.1, "J1": 1.1, "J0": 0.55, "THJ4": 0.35, "THJ3": 1.3, "THJ1": -0.35, "THJ0": -0.75}


def episode(env: Any, obs: np.ndarray, policy: Policy, steps: int) -> dict[str, Any]:
    rows: list[tuple[Any, ...]] = []
    for t in range(steps):
        action = np.clip(policy(rows[-1][1] if rows else obs, t), -1, 1).astype(np.float32)
        after, reward, _, _, info = env.step(action)
        rows.append((action, after.copy(), reward, info["success"]))
    return {"first": obs, **dict(zip(("action", "obs", "reward", "success"), zip(*rows, strict=True), strict=True))}


def door_episodes(rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Meta-World's scripted policy, the same with noise, and random actions."""
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
    from metaworld.policies import SawyerDoorOpenV3Policy

    for seed, (skill, noise) in enumerate([(1, 0), (1, 0.5), (0, 1)]):
        env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE["door-open-v3-goal-observable"](seed=seed)
        env._last_rand_vec[:2] = env._last_rand_vec[:2].astype(np.float32)

        def policy(obs: np.ndarray, t: int, skill: float = skill, noise: float = noise) -> np.ndarray:
            scripted = np.clip(SawyerDoorOpenV3Policy().get_action(obs.copy()), -1, 1)
            return skill * scripted + noise * rng.uniform(-1, 1, 4)

        yield {"start": env._last_rand_vec[:2], **episode(env, env.reset()[0], policy, 500)}


def hand_episodes(rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    """A scripted grasp, the same with noise, and random actions.

    Gymnasium-Robotics 1.4.2 has only v1, which adds 0.1 times the palm's distance from the ball where v2
    takes it away. That is the one difference, and it is made here.
    """
    for seed, (skill, noise) in enumerate([(1, 0), (1, 0.1), (0, 1)]):
        env: Any = gymnasium.make("gymnasium_robotics:AdroitHandRelocate-v1").unwrapped
        env.reset(seed=seed)
        ball, target = env.model.body("Object").pos[:2], env.model.site("target").pos
        ball[:], target[:] = ball.astype(np.float32), target.astype(np.float32)
        env.set_state(env.init_qpos, env.init_qvel)

        def policy(obs: np.ndarray, t: int, env: Any = env, skill: float = skill, noise: float = noise) -> np.ndarray:
            return skill * grasp(env, t) + noise * rng.uniform(-1, 1, 30)

        recorded = episode(env, env._get_obs(), policy, 200)
        recorded["reward"] -= 0.2 * np.linalg.norm(np.array(recorded["obs"])[:, 30:33], axis=1)
        yield {"start": np.concatenate([ball, target]), **recorded}


def grasp(env: Any, t: int) -> np.ndarray:
    """Bring the open hand over the ball, tip the forearm down, close the hand, and carry the ball to the target."""

    def over(place: np.ndarray) -> dict[str, float]:  # the arm's servos aim at 2.5 times their control
        return {"ARTx": (GRIP["x"] - place[0]) / 2.5, "ARTz": (GRIP["y"] + place[1]) / 2.5}

    target = env.model.site("target").pos
    above = over(env.model.body("Object").pos) | {"THJ3": GRIP["THJ3"]}
    down = above | {"ARRx": GRIP["pitch"] / 2.5, "WRJ0": GRIP["wrist"]}
    closed = down | {f"{finger}F{joint}": GRIP[joint] for finger in "FMRL" for joint in ("J2", "J1", "J0")}
    closed |= {joint: GRIP[joint] for joint in ("THJ4", "THJ1", "THJ0")}
    raised = closed | {"ARRx": 0.0}
    carried = raised | over(target) | {"ARTy": (target[2] + 0.12) / 2.5}
    poses = {0: {}, 30: above, 50: above, 75: down, 85: down, 105: closed, 125: raised, 165: carried}
    names = [env.model.actuator(i).name.removeprefix("A_") for i in range(30)]
    control = [np.interp(t, list(poses), [pose.get(name, 0.0) for pose in poses.values()]) for name in names]
    return (np.array(control) - env.act_mean) / env.act_rng


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, package, record in [("door", "metaworld", door_episodes), ("hand", "gymnasium-robotics", hand_episodes)]:
        episodes = list(record(np.random.default_rng(0)))
        arrays: dict[str, Any] = {key: np.array([e[key] for e in episodes], np.float32) for key in episodes[0]}
        versions = ", ".join(f"{each} {version(each)}" for each in (package, "mujoco"))
        np.savez_compressed(folder / f"{name}.npz", versions=versions, **arrays)
        print(f"{name} ({versions}): successful steps by episode {arrays['success'].sum(axis=1)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
