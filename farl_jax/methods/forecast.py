"""The waves that a method will ask for, as far as they follow from its budget alone."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from farl_jax.learners import Learner
from farl_jax.methods.farl.generation import operators, shares
from farl_jax.methods.farl.planner import FarlSetup
from farl_jax.methods.generations.schedule import Schedule
from farl_jax.methods.plan import PlannedWave
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.proposers.diagnosis_request import Role
from farl_jax.proposers.proposer import LARGEST_REQUEST

Forecast = Counter[PlannedWave]


def largest_waves(waves: Iterable[PlannedWave], learners: Sequence[Learner]) -> list[tuple[int, Learner]]:
    """Each wave's number of lanes, with each learner as it would train there."""
    return [
        (wave.designs * wave.seeds, dataclasses.replace(own, **RungSettings(wave.envs_factor).changes(own, wave.steps)))
        for wave in waves
        for own in learners
    ]


def of_ladder(setup: FarlSetup) -> Forecast:
    """The first climb stands apart, since given designs can enlarge it."""
    height, waves, forecast = len(setup.budget.rungs), setup.ladder.progress(0).waves, Forecast()
    for wave in range(min(waves, 2 * height)):
        forecast[_on_rung(setup, wave)] += len(range(wave, waves, height)) if wave >= height else 1
    return forecast


def _on_rung(setup: FarlSetup, wave: int) -> PlannedWave:
    """The proposer has the fewest places when promotions and tests fill theirs, and the most when they fill none."""
    rung, size = setup.ladder.rung(wave), setup.ladder.size(wave)
    given, asked = (setup.ladder.given, len(setup.observations)) if wave == 0 else (0, 0)
    least = shares(rung.proposed if wave else size - given, wave > 0 and setup.mechanisms.solver_search)[0]
    most = shares(size - given, False)[0]
    if not (wave and setup.mechanisms.r2e_roles):
        most = max(len(operators(most, parents)) for parents in range(4 if wave else 1))
    asked += len(get_args(Role)) if wave and rung.tests else 0
    return PlannedWave(rung.steps, size, rung.seeds, asked + _requests(least), asked + most, rung.envs_factor)


def of_schedule(schedule: Schedule, given: int) -> Forecast:
    """Places with the same operator and parents share a request."""
    scheme, count, forecast = schedule.scheme, schedule.generations(0), Forecast()
    sizes = scheme.sizes[:count]
    for number, (size, times) in enumerate([*((size, 1) for size in sizes), (scheme.population, count - len(sizes))]):
        places = size - (0 if number else given)
        calls = _requests(places), _requests(places) if scheme.uniform else places
        for stage, (steps, seeds) in enumerate(schedule.stages):
            forecast[PlannedWave(steps, size, seeds, *(() if stage else calls))] += times
    forecast[PlannedWave(schedule.confirmation.steps, 1, schedule.confirmation.seeds)] += 1
    return +forecast


def _requests(places: int) -> int:
    return math.ceil(places / LARGEST_REQUEST)
