"""The waves that a method will ask for, as far as they follow from its budget alone."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from farl_jax.learners import Learner
from farl_jax.methods.course import Course
from farl_jax.methods.farl.generation import operators, shares
from farl_jax.methods.farl.turn import FarlSetup
from farl_jax.methods.generations.schedule import Schedule
from farl_jax.proposers.inquiry import Role
from farl_jax.proposers.workshop import LARGEST_REQUEST


class Planned(NamedTuple):
    """A wave with every place filled. Its calls to the proposer depend on earlier results, and leave out repairs."""

    steps: int
    designs: int
    seeds: int
    fewest_calls: int = 0
    most_calls: int = 0
    envs_factor: int = 1


Forecast = Counter[Planned]


def largest_waves(waves: Iterable[Planned], learners: Sequence[Learner]) -> list[tuple[int, Learner]]:
    """Each wave's number of lanes, with each learner as it would train there."""
    return [
        (wave.designs * wave.seeds, dataclasses.replace(own, **Course(wave.envs_factor).changes(own, wave.steps)))
        for wave in waves
        for own in learners
    ]


def of_ladder(setup: FarlSetup) -> Forecast:
    """The first climb stands apart, since given designs can enlarge it."""
    height, waves, forecast = len(setup.budget.rungs), setup.ladder.outlook(0).waves, Forecast()
    for wave in range(min(waves, 2 * height)):
        forecast[_on_rung(setup, wave)] += len(range(wave, waves, height)) if wave >= height else 1
    return forecast


def _on_rung(setup: FarlSetup, wave: int) -> Planned:
    """The proposer has the fewest places when promotions and tests fill theirs, and the most when they fill none."""
    rung, size = setup.ladder.rung(wave), setup.ladder.size(wave)
    given, asked = (setup.ladder.given, len(setup.observations)) if wave == 0 else (0, 0)
    least = shares(rung.proposed if wave else size - given, wave > 0 and setup.mechanisms.solver_search)[0]
    most = shares(size - given, False)[0]
    if not (wave and setup.mechanisms.r2e_roles):
        most = max(len(operators(most, parents)) for parents in range(4 if wave else 1))
    asked += len(get_args(Role)) if wave and rung.tests else 0
    return Planned(rung.steps, size, rung.seeds, asked + _requests(least), asked + most, rung.envs_factor)


def of_schedule(schedule: Schedule, given: int) -> Forecast:
    """Places with the same operator and parents share a request."""
    scheme, count, forecast = schedule.scheme, schedule.generations(0), Forecast()
    sizes = scheme.sizes[:count]
    for number, (size, times) in enumerate([*((size, 1) for size in sizes), (scheme.population, count - len(sizes))]):
        places = size - (0 if number else given)
        calls = _requests(places), _requests(places) if scheme.uniform else places
        for stage, (steps, seeds) in enumerate(schedule.stages):
            forecast[Planned(steps, size, seeds, *(() if stage else calls))] += times
    forecast[Planned(schedule.confirmation.steps, 1, schedule.confirmation.seeds)] += 1
    return +forecast


def _requests(places: int) -> int:
    return math.ceil(places / LARGEST_REQUEST)
