"""`bench suite=peers`: ratios to Stable-Baselines3, to rejax, to bare physics, and between sizes of our own."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from farl_jax.benchmarks.limits import bare_rate
from farl_jax.benchmarks.work import Row, Work, compiled, measure, measure_in_turn, row_of, swept
from farl_jax.errors import RunError, UserError
from farl_jax.learners import PPO, SAC
from farl_jax.population.mesh import fetch
from farl_jax.population.training import CHECKPOINTS
from farl_jax.tasks.native import usable_cores

# Stable-Baselines3's defaults, with its 2,048 steps a rollout spread over 8 environments on both sides.
_PLAIN: Any = {"learning_rate": 3e-4, "learning_rate_decay": 0.0, "gamma": 0.99, "normalize_observations": False}
SB3_PPO = PPO(
    **_PLAIN, entropy_coefficient=0.0, initial_sd=1.0, epochs=10, normalize_rewards=False, rollout=256, batch_size=64
)
# One update of every network after each step. Both sides are timed after their warm-up.
_EACH_STEP: Any = {"envs": 1, "rollout": 1, "updates": 1, "policy_delay": 1, "n_step": 1, "warmup": 0}
SB3_SAC = SAC(**_PLAIN, **_EACH_STEP, tau=0.005, initial_alpha=1.0, hidden=(256, 256), layer_norm=False, batch_size=256)
REJAX_PPO = PPO(**_PLAIN, entropy_coefficient=0.01, normalize_rewards=False, envs=16, rollout=128, batch_size=512)
_PACKAGES = {"sb3": "stable_baselines3, minigrid", "rejax": "rejax"}
_NAMES = {"sb3": "Stable-Baselines3", "rejax": "rejax"}


def peer_rows(python: str) -> Iterator[Row]:
    """Each ratio is ours over the other's, and meets its target if it is at least that."""
    against = functools.partial(_against, python)
    work = Work("PPO, DoorKey", "doorkey", SB3_PPO, 64, 5 * 2048)
    yield against("sb3", measure(work), work, 10 * 2048, 10)

    ours, bare = _beside_bare(work := Work("PPO, Ant", "ant", SB3_PPO, 16, 5 * 2048))
    if bare:
        yield _ratio("PPO, Ant, against bare native physics", ours, bare, 0.7)
    yield against("sb3", ours, work, 8 * 2048, 2.5)

    work = Work("SAC, Ant", "ant", SB3_SAC, usable_cores(), 1500)
    yield against("sb3", measure(work), work, 1500, 1.2)
    yield rejax_row(python)

    one, many = measure_in_turn(*(Work("", "doorkey", PPO(epochs=1), 256, 5120, programs) for programs in (1, 64)))
    yield _ratio("PPO for one epoch, DoorKey, 64 programs against 1", many, one | {"peer": "1 program"}, 0.9)
    few, most = measure_in_turn(swept(64), swept(1024))
    few["peer"] = "64 lanes"
    yield _ratio("PPO, DoorKey, 1,024 lanes against 64: speed", most, few, 1 / 1.3)
    memory = {"ratio": few["MiB_a_lane"] / most["MiB_a_lane"]}
    yield _ratio("PPO, DoorKey, 1,024 lanes against 64: lanes a byte", most, few, 1) | memory


def rejax_row(python: str) -> Row:
    work = Work("PPO, gymnax CartPole", "gymnax:CartPole-v1", REJAX_PPO, 64, 12 * 2048)
    return _against(python, "rejax", measure(work), work, work.steps, 1.25)


def _against(python: str, peer: str, ours: Row, work: Work, steps: int, target: float) -> Row:
    name = f"{work.name}, against {_NAMES[peer]}"
    if not _has(python, _PACKAGES[peer]):
        advice = f"{python} lacks {_PACKAGES[peer]}; install the `bench` extra, or give peer_python=PATH"
        return _ratio(name, ours, None, target) | {"unmeasured": f"unmeasured, since {advice}"}
    return _ratio(name, ours, _peer(python, peer, work, steps), target)


def _beside_bare(work: Work) -> tuple[Row, Row | None]:
    """After each iteration, bare physics steps from the states that training has reached."""
    ready, rates = compiled(work), []
    layout = ready.training.population.layout
    for _ in ready.training.checkpoints(CHECKPOINTS):
        if layout.task.physics == "native":
            states = fetch(layout.mesh, layout.rows, ready.training.state.rollout.env_state.physics.hidden)
            rates.append(bare_rate(layout.task, [states] * 100))
    bare = {"peer": "mujoco.batch", "steps_per_s": statistics.harmonic_mean(rates), "compile_s": 0.0} if rates else None
    return row_of(ready), bare


def _ratio(name: str, ours: Row, other: Row | None, target: float) -> Row:
    return {
        "name": name,
        "ratio": other and ours["steps_per_s"] / other["steps_per_s"],
        "target": float(target),
        **{key: ours[key] for key in ("engine", "lanes", "steps_per_s", "compile_s")},
        "peer": other and other["peer"],
        "peer_steps_per_s": other and other["steps_per_s"],
        "peer_compile_s": other and other["compile_s"],
    }


@functools.cache
def _has(python: str, packages: str) -> bool:
    try:
        return subprocess.run([python, "-c", f"import {packages}"], capture_output=True).returncode == 0
    except OSError as error:
        raise UserError(f"cannot run peer_python={python}: {error.strerror}") from error


def _peer(python: str, peer: str, work: Work, steps: int) -> Row:
    """The summed rate of processes that are timed together: one a core for Stable-Baselines3, and one for rejax."""
    job = {"task": work.task, "lanes": work.lanes, "steps": steps, "learner": work.learner.name}
    script = Path(__file__).with_name(f"{peer}_peer.py")
    command = [python, "-P", str(script), json.dumps(job | work.learner.hyperparameters())]
    with contextlib.ExitStack() as stack:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        pipes["env"] = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # this process holds most of a GPU
        count = usable_cores() if peer == "sb3" else 1
        peers: list[Any] = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(count)]
        ready = [next((line for line in each.stdout if line.startswith("ready ")), "") for each in peers]
        for each in peers:
            each.stdin.close()
        rates = [each.stdout.read() for each in peers]
    if any(each.returncode for each in peers):
        raise RunError(f"{_NAMES[peer]} failed; its error is above")
    _, version, seconds = ready[0].split()
    return {"peer": f"{_NAMES[peer]} {version}", "steps_per_s": sum(map(float, rates)), "compile_s": float(seconds)}
