"""`bench suite=engine`: the step as one program against its stages compiled apart, and where its time goes."""

import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax

from farl_jax.cli.bench.limits import matmul_row
from farl_jax.cli.bench.work import Row, Work, compiled, laid_out, measure, row_of
from farl_jax.learners import PPO, SAC
from farl_jax.population.data import Population
from farl_jax.population.stages import Stage, apart
from farl_jax.population.step import Step
from farl_jax.population.training import placed

WORKS = [
    Work("PPO, DoorKey", "doorkey", PPO(), 8, 32768, 8),
    Work("PPO, DoorKey", "doorkey", PPO(), 256, 4096, 16),
    Work("PPO, Ant", "ant", PPO(), 16, 4096, 16),
    Work("SAC, Ant", "ant", SAC(warmup=0), 16, 4096, 16),
]
_PARTS = {
    "physics": ("simulate", "reset_worlds"),
    "programs": ("run_programs",),
    "acting": ("begin_step", "act", "record"),
    "learner": ("sample_replay", "learn"),
}


def split_rows() -> Iterator[Row]:
    yield matmul_row()
    yield from map(split, WORKS)


def split(work: Work) -> Row:
    fused, staged = measure(work), compiled(work._replace(fused=False))
    staged.training.finish()
    seconds = _stage_seconds(laid_out(staged.work))
    parts = {part: sum(seconds[name] for name in names) for part, names in _PARTS.items()}
    return {
        **{key: fused[key] for key in ("name", "engine", "lanes", "steps_per_s", "compile_s")},
        **{f"staged_{key}": row_of(staged)[key] for key in ("steps_per_s", "compile_s")},
        **{f"{part}_share": own / sum(parts.values()) for part, own in parts.items()},
    }


def _stage_seconds(population: Population) -> dict[str, float]:
    """Train one group from its start, and wait for each stage in turn. The stages must be compiled already."""
    layout, data, seconds = population.layout, placed(population), defaultdict[str, float](float)

    def timed(stage: Stage, *static: Hashable) -> Callable[..., Any]:
        function = apart(layout.mesh)(stage, *static)

        def call(*rows: Any) -> Any:
            began = time.perf_counter()
            results = jax.block_until_ready(function(*rows))
            seconds[stage.function.__name__] += time.perf_counter() - began
            return results

        return call

    step = Step(layout, data.weights.shape[1], timed)
    carry = step.start(data)
    for _ in range(population.data.schedule.iterations[0]):
        for _ in range(layout.rollout):
            carry = step.collect(data, carry, [0])
        carry = step.learn(data, carry, 0)
    return seconds
