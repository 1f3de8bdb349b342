"""Implements `bench suite=peers`, which compares our training speed with that of other libraries (the peers).

The peers are Stable-Baselines3 and rejax. The suite also compares with bare physics, and with our own engine on fewer
lanes or programs.
"""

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
from farl_jax.benchmarks.work import Row, Workload, compile_workload, measure, measure_in_turn, row_of, sweep_workload
from farl_jax.errors import RunError, UserError
from farl_jax.learners import PPO, SAC
from farl_jax.population.mesh import to_host
from farl_jax.population.training import CHECKPOINTS
from farl_jax.tasks.native import usable_cores

# Stable-Baselines3's defaults, with its 2,048 steps per rollout spread over 8 environments in both libraries.
_SHARED_SETTINGS: Any = {
    "learning_rate": 3e-4,
    "learning_rate_decay": 0.0,
    "gamma": 0.99,
    "normalize_observations": False,
    "normalize_rewards": False,
}
SB3_PPO = PPO(
    **_SHARED_SETTINGS,
    entropy_coefficient=0.0,
    initial_sd=1.0,
    epochs=10,
    rollout=256,
    batch_size=64,
)
# SAC updates every network once after each step. Both libraries are timed after their warm-up.
_EACH_STEP: Any = {"envs": 1, "rollout": 1, "updates": 1, "policy_delay": 1, "n_step": 1, "warmup": 0}
SB3_SAC = SAC(
    **_SHARED_SETTINGS, **_EACH_STEP, tau=0.005, initial_alpha=1.0, hidden=(256, 256), layer_norm=False, batch_size=256
)
REJAX_PPO = PPO(**_SHARED_SETTINGS, entropy_coefficient=0.01, envs=16, rollout=128, batch_size=512)
_PACKAGES = {"sb3": "stable_baselines3, minigrid", "rejax": "rejax"}
_NAMES = {"sb3": "Stable-Baselines3", "rejax": "rejax"}


def peer_rows(python: str) -> Iterator[Row]:
    """Yield the suite's rows. `python` is the interpreter in which the peers run.

    Each row's `ratio` is our speed divided by the other side's, and meets its `target` if it is at least that large.
    The last row compares device memory instead, as lanes per byte.
    """
    compare_with = functools.partial(_compare_with_peer, python)
    work = Workload("PPO, DoorKey", "doorkey", SB3_PPO, 64, 5 * 2048)
    yield compare_with("sb3", measure(work), work, 10 * 2048, 10)

    ours, bare = _measure_with_bare_physics(work := Workload("PPO, Ant", "ant", SB3_PPO, 16, 5 * 2048))
    if bare:
        yield _ratio_row("PPO, Ant, against bare native physics", ours, bare, 0.7)
    yield compare_with("sb3", ours, work, 8 * 2048, 2.5)

    work = Workload("SAC, Ant", "ant", SB3_SAC, usable_cores(), 1500)
    yield compare_with("sb3", measure(work), work, 1500, 1.2)
    yield rejax_row(python)

    one_program, many_programs = measure_in_turn(
        *(Workload("", "doorkey", PPO(epochs=1), 256, 5120, programs) for programs in (1, 64))
    )
    yield _ratio_row(
        "PPO for one epoch, DoorKey, 64 programs against 1", many_programs, one_program | {"peer": "1 program"}, 0.9
    )
    few_lanes, many_lanes = measure_in_turn(sweep_workload(64), sweep_workload(1024))
    few_lanes["peer"] = "64 lanes"
    yield _ratio_row("PPO, DoorKey, 1,024 lanes against 64: speed", many_lanes, few_lanes, 1 / 1.3)
    memory_ratio = {"ratio": few_lanes["MiB_a_lane"] / many_lanes["MiB_a_lane"]}
    yield _ratio_row("PPO, DoorKey, 1,024 lanes against 64: lanes a byte", many_lanes, few_lanes, 1) | memory_ratio


def rejax_row(python: str) -> Row:
    """Compare PPO on gymnax's CartPole with rejax's PPO."""
    work = Workload("PPO, gymnax CartPole", "gymnax:CartPole-v1", REJAX_PPO, 64, 12 * 2048)
    return _compare_with_peer(python, "rejax", measure(work), work, work.steps, 1.25)


def _compare_with_peer(python: str, peer: str, ours: Row, work: Workload, steps: int, target: float) -> Row:
    """Time a peer for `steps` steps, and compare `ours` with it. A peer that is not installed is left unmeasured."""
    name = f"{work.name}, against {_NAMES[peer]}"
    if not _can_import(python, _PACKAGES[peer]):
        advice = f"{python} lacks {_PACKAGES[peer]}; install the `bench` extra, or give peer_python=PATH"
        return _ratio_row(name, ours, None, target) | {"unmeasured": f"unmeasured, since {advice}"}
    return _ratio_row(name, ours, _peer(python, peer, work, steps), target)


def _measure_with_bare_physics(work: Workload) -> tuple[Row, Row | None]:
    """Train a workload, and return its row and a row for bare physics (None unless the engine is native MuJoCo).

    At each checkpoint, bare physics is timed from the states that training has reached.
    """
    workload, rates = compile_workload(work), []
    layout = workload.training.population.layout
    for _ in workload.training.checkpoints(CHECKPOINTS):
        if layout.task.physics == "native":
            states = to_host(layout.mesh, layout.rows, workload.training.state.rollout.env_state.physics.hidden)
            rates.append(bare_rate(layout.task, [states] * 100))
    bare = {"peer": "mujoco.batch", "steps_per_s": statistics.harmonic_mean(rates), "compile_s": 0.0} if rates else None
    return row_of(workload), bare


def _ratio_row(name: str, ours: Row, other: Row | None, target: float) -> Row:
    """Return the row that compares our speed with another's. Without `other`, the ratio is None."""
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
def _can_import(python: str, packages: str) -> bool:
    try:
        return subprocess.run([python, "-c", f"import {packages}"], capture_output=True).returncode == 0
    except OSError as error:
        raise UserError(f"cannot run peer_python={python}: {error.strerror}") from error


def _peer(python: str, peer: str, work: Workload, steps: int) -> Row:
    """Run a peer's script in subprocesses that are timed together, and return their summed speed.

    Stable-Baselines3 gets one process per core, and rejax gets one process. Each prints `ready VERSION
    COMPILE_SECONDS`, waits until its standard input is closed, trains, and prints its steps per second.
    """
    job = {"task": work.task, "lanes": work.lanes, "steps": steps, "learner": work.learner.name}
    script = Path(__file__).with_name(f"{peer}_peer.py")
    command = [python, "-P", str(script), json.dumps(job | work.learner.hyperparameters())]
    with contextlib.ExitStack() as stack:
        options: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        options["env"] = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Our process holds most GPU memory.
        count = usable_cores() if peer == "sb3" else 1
        processes: list[Any] = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(count)]
        ready_lines = [
            next((line for line in process.stdout if line.startswith("ready ")), "") for process in processes
        ]
        for process in processes:
            process.stdin.close()
        rates = [process.stdout.read() for process in processes]
    if any(process.returncode for process in processes):
        raise RunError(f"{_NAMES[peer]} failed; its error is above")
    _, version, seconds = ready_lines[0].split()
    return {"peer": f"{_NAMES[peer]} {version}", "steps_per_s": sum(map(float, rates)), "compile_s": float(seconds)}
