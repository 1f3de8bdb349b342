"""Implements `bench suite=compile`, which times the compiling of a first wave, and of a second with new programs."""

import itertools
import time
from collections.abc import Iterator

from farl_jax.benchmarks.work import Row
from farl_jax.designs.design import RAW_OBSERVATION, Design, Lane
from farl_jax.learners import PPO
from farl_jax.population.batching import default_batching
from farl_jax.population.lane_data import build_population
from farl_jax.population.planning import settings_for_run
from farl_jax.population.training import Training
from farl_jax.programs.checker import Checker
from farl_jax.proposers.builtin import BuiltinProposer
from farl_jax.proposers.request import Evidence, Proposal, Request, TaskDescription
from farl_jax.runs.cost import running_clock
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.loading import load_for_host, load_task
from farl_jax.tasks.rollouts import random_rollouts

REWARDS, OBSERVATIONS = 32, 4  # The numbers of new reward and observation programs in each wave.
_PROPOSALS = 256  # This many proposals contain enough distinct programs for both waves.


def compile_rows() -> Iterator[Row]:
    """Yield a row for each of two waves, on DoorKey and on MJX's Ant."""
    for name, physics in (("doorkey", "auto"), ("ant", "mjx")):
        yield from _two_waves(name, physics)


def _two_waves(name: str, physics: str) -> Iterator[Row]:
    """Compile two waves of the built-in proposer's programs on a task, and yield the times of each.

    `check_s` is the time to build the population, in which the worker process traces and tests the programs.
    """
    task, learner = load_task(name, physics=physics), PPO()
    probe = random_rollouts(load_for_host(name, "withheld"), 0, 256)
    request = Request(
        "fresh", _PROPOSALS, Evidence(TaskDescription.of(task), Episodes.from_rollouts(probe)), (learner,), 1, (0,)
    )
    proposals = [proposal for proposal in BuiltinProposer().propose([request])[0] if isinstance(proposal, Proposal)]
    rewards = iter(dict.fromkeys(proposal.reward for proposal in proposals))
    observations = iter(
        dict.fromkeys(proposal.observation for proposal in proposals if proposal.observation != RAW_OBSERVATION)
    )
    settings = settings_for_run(task, [(REWARDS, learner)], default_batching())
    with Checker.from_probe(task.interface, probe) as checker:
        for wave in ("first", "second"):
            pairs = zip(itertools.cycle([next(observations) for _ in range(OBSERVATIONS)]), rewards)
            lanes = [Lane(Design(*next(pairs), learner), 0) for _ in range(REWARDS)]
            began = time.perf_counter()
            population = build_population(task, lanes, 1, checker.check, settings=settings)
            check_seconds = time.perf_counter() - began
            with running_clock() as clock:
                Training(population)
            seconds = {"compile_s": clock.read()["compile_s"], "check_s": check_seconds}
            yield {"name": f"{name}, {wave} wave", "engine": task.physics, **seconds}
