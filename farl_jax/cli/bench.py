"""The `bench` command: training steps a second and compile time, beside Stable-Baselines3's."""

import contextlib
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
from rich.console import Console
from rich.table import Table

from farl_jax.cli.bench_physics import physics_rows
from farl_jax.cli.display import console, plain
from farl_jax.cli.settings import Text, split_keys
from farl_jax.errors import RunError, UserError
from farl_jax.learners import PPO, SAC, Learner
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design, Lane
from farl_jax.population.layout import lay_out
from farl_jax.population.training import Training
from farl_jax.programs.checker import CHECK_EPISODES, Checker
from farl_jax.runs.cost import running_clock
from farl_jax.tasks.loading import load_task
from farl_jax.tasks.native import usable_cores
from farl_jax.tasks.rollouts import random_rollouts

# Stable-Baselines3's defaults, with its 2,048 steps a rollout spread over 8 environments on both sides.
SB3_PPO = PPO(
    learning_rate=3e-4,
    learning_rate_decay=0.0,
    gamma=0.99,
    entropy_coefficient=0.0,
    initial_sd=1.0,
    epochs=10,
    normalize_observations=False,
    normalize_rewards=False,
    envs=8,
    rollout=256,
    batch_size=64,
)
TARGET_RATIO = 5.0
_PEER_ITERATIONS = 10


@dataclass(frozen=True)
class BenchKeys:
    suite: Literal["peers", "engine", "tasks"] = "peers"
    peer_python: Text = sys.executable
    out: Text | None = None


class Work(NamedTuple):
    name: str
    task: str
    learner: Learner
    lanes: int
    steps: int


SUITES = {
    "peers": [Work("PPO, DoorKey, Stable-Baselines3's hyperparameters", "doorkey", SB3_PPO, 64, 5 * 2048)],
    "engine": [
        Work("PPO, DoorKey", "doorkey", PPO(), 256, 4096),
        Work("PPO, Ant", "ant", PPO(), 16, 4096),
        Work("SAC, Ant", "ant", SAC(), 16, 4096),
    ],
}


def bench(**given: Any) -> None:
    keys, _ = split_keys(BenchKeys, given, {})
    out = console()
    out.print(f"device {jax.devices()[0].device_kind} | {usable_cores()} cores | jax {jax.__version__}")
    rows = physics_rows(out) if keys.suite == "tasks" else _training_rows(keys, out)
    if keys.out:
        Path(keys.out).mkdir(parents=True, exist_ok=True)
        (Path(keys.out) / "bench.json").write_text(json.dumps(rows, indent=2) + "\n")


def _training_rows(keys: BenchKeys, out: Console) -> list[dict[str, Any]]:
    rows = [measure(work) for work in SUITES[keys.suite]]
    table = Table("work", "engine", "lanes", "steps/s", "compile s", box=None)
    for row in rows:
        table.add_row(
            row["name"],
            row["engine"],
            str(row["lanes"]),
            f"{row['steps_per_s']:,.0f}",
            f"{row['compile_s']:.1f}",
        )
    out.print(table)
    if keys.suite == "peers":
        if peer := measure_peer(keys.peer_python):
            rows[0] |= peer | {
                "ratio": rows[0]["steps_per_s"] / peer["peer_steps_per_s"],
                "target": TARGET_RATIO,
            }
            out.print(f"{peer['peer']}, one process a core: {peer['peer_steps_per_s']:,.0f} steps/s in all")
            out.print(f"ratio {rows[0]['ratio']:.1f}x (target {TARGET_RATIO:g}x)")
        else:
            advice = "install the `bench` extra, or give peer_python=PATH"
            out.print(plain(f"Stable-Baselines3 is unmeasured: {keys.peer_python} lacks it or minigrid; {advice}"))
    return rows


def measure(work: Work) -> dict[str, Any]:
    """Each lane is one seed on the native reward. Steps are counted once, over all lanes."""
    task, chunks = load_task(work.task), []
    lanes = [Lane(Design(RAW_OBSERVATION, NATIVE_REWARD, work.learner), seed) for seed in range(work.lanes)]
    with Checker.on(task.interface, random_rollouts(task, 0, CHECK_EPISODES)) as checker:
        layout, data = lay_out(task, lanes, work.steps, lambda source: checker.check(source, "control"))
    with running_clock() as clock:
        Training(layout, data, work.steps, lambda *chunk: chunks.append(chunk)).finish()
    steps, seconds = map(sum, zip(*chunks, strict=True))
    return {
        "name": work.name,
        "engine": task.physics,
        "lanes": work.lanes,
        "steps_per_s": steps / seconds,
        "compile_s": clock.read()["compile_s"],
    }


def measure_peer(python: str) -> dict[str, Any] | None:
    """The summed rate of one single-threaded process a core; None if `python` lacks the packages."""
    try:
        if subprocess.run([python, "-c", "import stable_baselines3, minigrid"], capture_output=True).returncode:
            return None
    except OSError as error:
        raise UserError(f"cannot run peer_python={python}: {error.strerror}") from error
    sizes = map(str, (SB3_PPO.envs, SB3_PPO.rollout, _PEER_ITERATIONS))
    command = [python, "-P", str(Path(__file__).with_name("sb3_peer.py")), *sizes]
    with contextlib.ExitStack() as stack:
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        peers: list[Any] = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(usable_cores())]
        ready = [next((line for line in peer.stdout if line.startswith("ready ")), "") for peer in peers]
        for peer in peers:
            peer.stdin.close()
        rates = [peer.stdout.read() for peer in peers]
    if any(peer.returncode for peer in peers):
        raise RunError("Stable-Baselines3 failed; its error is above")
    return {"peer": f"Stable-Baselines3 {ready[0].split()[1]}", "peer_steps_per_s": sum(map(float, rates))}
