"""`bench suite=compile`: what a wave of new programs costs in compiling, after a first wave."""

import itertools
import time
from collections.abc import Iterator

from farl_jax.benchmarks.work import Row
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.learners import PPO
from farl_jax.population.batching import default_batching
from farl_jax.population.lane_data import build_population
from farl_jax.population.planning import reserve
from farl_jax.population.training import Training
from farl_jax.programs.checker import Checker
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.request import Evidence, Proposal, Request, TaskDescription
from farl_jax.runs.cost import running_clock
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.loading import load_for_host, load_task
from farl_jax.tasks.rollouts import random_rollouts

REWARDS, OBSERVATIONS = 32, 4
_PROPOSALS = 256  # among which there are enough distinct programs for both waves


def compile_rows() -> Iterator[Row]:
    for name, physics in (("doorkey", "auto"), ("ant", "mjx")):
        yield from _two_waves(name, physics)


def _two_waves(name: str, physics: str) -> Iterator[Row]:
    """The programs are the built-in proposer's. `check_s` is the worker's time for tracing and trying them."""
    task, learner = load_task(name, physics=physics), PPO()
    probe = random_rollouts(load_for_host(name, "withheld"), 0, 256)
    request = Request(
        "fresh", _PROPOSALS, Evidence(TaskDescription.of(task), Episodes.public(probe)), (learner,), 1, (0,)
    )
    proposals = [found for found in BuiltinProposer().propose([request])[0] if isinstance(found, Proposal)]
    rewards = iter(dict.fromkeys(found.reward for found in proposals))
    observations = iter(dict.fromkeys(found.observation for found in proposals if found.observation != RAW_OBSERVATION))
    settings = reserve(task, [(REWARDS, learner)], default_batching())
    with Checker.on(task.interface, probe) as checker:
        for wave in ("first", "second"):
            pairs = zip(itertools.cycle([next(observations) for _ in range(OBSERVATIONS)]), rewards)
            lanes = [Lane(Design(*next(pairs), learner), 0) for _ in range(REWARDS)]
            began = time.perf_counter()
            population = build_population(task, lanes, 1, checker.check, settings=settings)
            checked = time.perf_counter() - began
            with running_clock() as clock:
                Training(population)
            seconds = {"compile_s": clock.read()["compile_s"], "check_s": checked}
            yield {"name": f"{name}, {wave} wave", "engine": task.physics, **seconds}
