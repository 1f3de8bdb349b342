"""Sizes and plans the final training, in which a search's champion trains from scratch on fresh seeds.

The champion may have been lucky on the seeds that selected it, so the policies that a search delivers and reports are
those of this training. The host loop carries it out after the method's last wave.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from farl_jax.methods.budget import MAX_SEEDS, Budget
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.plan import FinalSize, Plan
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.population.layout import EngineSettings
from farl_jax.runs.entries import FINAL, Entry
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

# On a CPU, physics in JAX steps the padding too. This many such steps take about as long as compiling again.
_MAX_PADDING_STEPS = 2_000_000


def set_aside_final(budget: Budget, given: int = 0) -> tuple[Budget, FinalSize | None]:
    """Divide a budget's steps between a method's waves and the final training.

    If one climb of the ladder and the final training do not both fit, the final training is shortened in proportion,
    and further if the first wave needs the steps. It is dropped if it is then shorter than the first rung.

    Args:
        budget: The whole search's budget.
        given: The number of the user's own programs, which can enlarge the first wave.

    Returns:
        The budget for the waves, and the size of the final training or None.
    """
    if budget.final is None:
        return budget, None
    last, ladder = budget.rungs[-1], Ladder(budget, given)
    final = budget.final
    # A choice among checkpoints needs more episodes than a rung's, and this many share the held-out ones' shape.
    episodes = budget.held_out_episodes if final.checkpoints > 1 else last.episodes
    size = FinalSize(
        final.steps or last.steps, final.seeds or last.seeds, episodes, last.envs_factor, final.checkpoints
    )
    if (needed := sum(map(ladder.cost, range(ladder.height))) + size.cost) > budget.steps:
        steps = min(size.steps * budget.steps // needed, (budget.steps - ladder.cost(0)) // size.seeds)
        if steps < budget.rungs[0].steps:
            return budget, None
        size = size._replace(steps=steps)
    return dataclasses.replace(budget, steps=budget.steps - size.cost), size


def final_plan(champion: Entry, size: FinalSize, seed: int, entries: Sequence[Entry]) -> Plan:
    """Return the plan that trains the champion's design on seeds that none of the `entries` used.

    They start halfway through the lane seeds of the run with this `seed`, so that every method gets the same ones.
    """
    used = {lane.seed for entry in entries for lane in entry.lanes}
    unused = itertools.filterfalse(used.__contains__, itertools.count(seed * MAX_SEEDS + MAX_SEEDS // 2))
    return Plan(
        steps=size.steps,
        seeds=tuple(itertools.islice(unused, size.seeds)),
        episodes=size.episodes,
        candidates=[champion.candidate],
        purposes={champion.design.id: FINAL},
        rung_settings=RungSettings(size.envs_factor),
        checkpoints=size.checkpoints,
    )


def final_settings(settings: EngineSettings, task: LoadedTask, envs: int, size: FinalSize) -> EngineSettings:
    """Return the engine settings for a final training whose lanes have `envs` environments each.

    They are the run's `settings`, so that it reuses the waves' compiled stages. It is compiled at its own size only if
    the padding would take longer than that, or if lanes that could train as one batch would have to take turns.
    """
    padding = settings.capacity.get(envs, size.seeds) - size.seeds
    if settings.batching == "parallel":
        own_size = padding < 0
    else:
        own_size = task.physics not in HOST_ENGINES and padding * size.steps > _MAX_PADDING_STEPS
    return EngineSettings(settings.batching) if own_size else dataclasses.replace(settings, keeps_best=False)


def stored_final(finals: Sequence[Entry], champion: Entry, size: FinalSize) -> Entry | None:
    """Return the one of a run's final trainings that has the champion's design and this size, if there is one."""
    wanted = champion.design.id, size.steps, size.seeds
    return next((entry for entry in finals if (entry.design.id, entry.steps, len(entry.lanes)) == wanted), None)
