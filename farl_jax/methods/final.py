"""Sizes and plans the final training, in which a search's champion trains from scratch on fresh seeds.

The champion may have been lucky on the seeds that selected it, so the policies that a search delivers and reports are
those of this training. The host loop carries it out after the method's last wave.

Seeds of one design can settle early into very different behaviours. So more seeds may start than are delivered, and the
training then has rounds, after each of which the worse half stop.
"""

import dataclasses
import itertools
from collections.abc import Sequence

from farl_jax.designs.results import violation_of
from farl_jax.methods.budget import MAX_SEEDS, Budget
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.farl.merit import by_merit, late_in_training
from farl_jax.methods.plan import FinalSize, Plan
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.population.layout import EngineSettings
from farl_jax.runs.entries import FINAL, Entry, ranked
from farl_jax.tasks.task import HOST_ENGINES, LoadedTask

# On a CPU, physics in JAX steps the padding too. This many such steps take about as long as compiling again.
_MAX_PADDING_STEPS = 2_000_000
_ROUND_EPISODES = 2  # The most selection episodes after any round but the last. They only show progress.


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
    steps, seeds = final.steps or last.steps, final.seeds or last.seeds
    size = FinalSize(steps, seeds, episodes, last.envs_factor, final.checkpoints, final.starts or 0)
    if (needed := sum(map(ladder.cost, range(ladder.height))) + size.cost) > budget.steps:
        steps = min(size.steps * budget.steps // needed, size.steps * (budget.steps - ladder.cost(0)) // size.cost)
        if len(size.rounds) > 1:
            steps -= steps % 10  # Rounding the ends of the rounds could otherwise overspend the budget.
        if steps < budget.rungs[0].steps:
            return budget, None
        size = size._replace(steps=steps)
    return dataclasses.replace(budget, steps=budget.steps - size.cost), size


def size_for(champion: Entry, size: FinalSize, task: LoadedTask) -> FinalSize:
    """Return the size of this champion's final training. No extra seeds start if its lanes cannot resume."""
    settings = RungSettings(size.envs_factor, (size.steps,))
    resumes = task.physics != "host" and settings.can_resume(champion.design, size.rounds[0][0])
    return size if resumes else size._replace(starts=0)


def fresh_seeds(seed: int, entries: Sequence[Entry], count: int) -> tuple[int, ...]:
    """Return lane seeds that none of the `entries` used.

    They start halfway through the lane seeds of the run with this `seed`, so that every method gets the same ones.
    """
    used = {lane.seed for entry in entries for lane in entry.lanes}
    unused = itertools.filterfalse(used.__contains__, itertools.count(seed * MAX_SEEDS + MAX_SEEDS // 2))
    return tuple(itertools.islice(unused, count))


def best_seeds(entry: Entry, count: int) -> tuple[int, ...]:
    """Return the seeds of the entry's `count` best lanes, in increasing order. Faulty lanes rank last.

    The lanes have one design, so their training episodes compare, and those are far more than the selection episodes.
    """
    best = by_merit(ranked([dataclasses.replace(entry, lanes=[lane]) for lane in entry.lanes]), [late_in_training])
    best.sort(key=lambda alone: alone.violation)
    ordered = dict.fromkeys(lane.seed for alone in [*best, entry] for lane in alone.lanes)
    return tuple(sorted(list(ordered)[:count]))


def final_plan(champion: Entry, size: FinalSize, steps: int, seeds: tuple[int, ...]) -> Plan:
    """Return the plan for the round of the champion's final training that takes these seeds to `steps`."""
    later = tuple(end for end, _ in size.rounds if end > steps)
    return Plan(
        steps=steps,
        seeds=seeds,
        episodes=min(size.episodes, _ROUND_EPISODES) if later else size.episodes,
        candidates=[champion.candidate],
        purposes={champion.design.id: FINAL},
        rung_settings=RungSettings(size.envs_factor, later),
        checkpoints=1 if later else size.checkpoints,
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


def final_failure(final: Entry, champion: Entry) -> str | None:
    """Say why a final training cannot be delivered in place of the champion's own policies, or return None.

    It may have a fault. Or it is of another design, and even its best seed breaks the limits more than the champion.
    """
    if final.status != "ok":
        return final.status
    least = min(violation_of([score]) for score in final.selection_scores)
    return "it breaks the limits" if final.design.id != champion.design.id and least > champion.violation else None


def stored_round(finals: Sequence[Entry], champion: Entry, steps: int, seeds: int) -> Entry | None:
    """Return the one of a run's `finals` that has the champion's design and this size, if there is one."""
    wanted = champion.design.id, steps, seeds
    return next((entry for entry in finals if (entry.design.id, entry.steps, len(entry.lanes)) == wanted), None)
