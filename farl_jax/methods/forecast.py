"""Predicts the sizes of a method's waves from its budget, before anything has trained.

A dry run prints the forecast, and a search uses it to choose the sizes for which the engine is compiled.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from farl_jax.learners import Learner
from farl_jax.methods.farl.generation import divide_slots, operator_requests
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.farl.planner import FarlSetup
from farl_jax.methods.generations.schedule import Schedule
from farl_jax.methods.plan import PlannedWave
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.proposers.diagnosis_request import Role
from farl_jax.proposers.proposer import MAX_DESIGNS_PER_REQUEST
from farl_jax.proposers.shared_calls import DESIGNS_PER_CALL

Forecast = Counter[PlannedWave]  # Maps each kind of wave to the number of times that it occurs.


def largest_waves(waves: Iterable[PlannedWave], learners: Sequence[Learner]) -> list[tuple[int, Learner]]:
    """Return, for every pair of wave and learner, the wave's most lanes and the learner as it would train there."""
    return [
        (
            wave.designs * wave.seeds,
            dataclasses.replace(learner, **RungSettings(wave.envs_factor).changes(learner, wave.steps)),
        )
        for wave in waves
        for learner in learners
    ]


def forecast_ladder(setup: FarlSetup) -> Forecast:
    """Return the forecast for FARL."""
    return forecast_climbs(setup.ladder, lambda wave: _on_rung(setup, wave))


def forecast_climbs(ladder: Ladder, size_of: Callable[[int], PlannedWave]) -> Forecast:
    """Return the forecast for a ladder, given a function from a wave's number to its size.

    The first climb is counted separately, since the user's own designs can enlarge it. All later climbs are alike.
    """
    height, waves, forecast = ladder.height, ladder.progress(0).waves, Forecast()
    for wave in range(min(waves, 2 * height)):
        forecast[size_of(wave)] += len(range(wave, waves, height)) if wave >= height else 1
    return forecast


def _on_rung(setup: FarlSetup, wave: int) -> PlannedWave:
    """Return the size of one of FARL's waves, with the range of its number of requests to the proposer.

    The proposer has the fewest slots when promotions and tests fill all of theirs, and the most when they fill none.
    """
    rung, size = setup.ladder.rung(wave), setup.ladder.size(wave)
    user_designs, fixed_calls = (setup.given, len(setup.observations)) if wave == 0 else (0, 0)
    can_tune, later = wave > 0 and setup.mechanisms.solver_search, setup.ladder.position(wave)[1] > 0
    fewest_slots = divide_slots(rung.proposed if wave else size - user_designs, can_tune, later)[0]
    most = divide_slots(size - user_designs, False, later)[0]
    if not (wave and setup.mechanisms.r2e_roles):
        most = max(len(operator_requests(most, parents, later)) for parents in range(4 if wave else 1))
    fixed_calls += len(get_args(Role)) if wave and rung.tests else 0
    calls = fixed_calls + shared_calls(fewest_slots), fixed_calls + most + shared_calls(size - user_designs)
    return PlannedWave(rung.steps, size, rung.seeds, *calls, rung.envs_factor)


def forecast_schedule(schedule: Schedule, user_designs: int) -> Forecast:
    """Return the forecast for a generational method whose first generation includes `user_designs` from the user.

    Slots with the same operator and parents share a request, so the number of requests is a range.
    """
    scheme, count, forecast = schedule.scheme, schedule.generations(0), Forecast()
    sizes = scheme.sizes[:count]
    for number, (size, times) in enumerate([*((size, 1) for size in sizes), (scheme.population, count - len(sizes))]):
        slots = size - (0 if number else user_designs)
        calls = fewest_requests(slots), fewest_requests(slots) if scheme.uniform else slots
        for stage, (steps, seeds) in enumerate(schedule.stages):
            forecast[PlannedWave(steps, size, seeds, *(() if stage else calls))] += times
    return +forecast


def shared_calls(slots: int) -> int:
    """Return the fewest calls that can fill this many slots if requests share calls. Their look takes as many again."""
    return math.ceil(slots / DESIGNS_PER_CALL)


def fewest_requests(slots: int) -> int:
    """Return the fewest requests that can fill this many slots."""
    return math.ceil(slots / MAX_DESIGNS_PER_REQUEST)
