"""Prints the forecast of `search dry_run=true`: the planned waves, and what they would cost."""

from collections.abc import Sequence

from rich.table import Column, Table

from farl_jax.console.printing import console, say
from farl_jax.learners import Learner
from farl_jax.methods.forecast import Forecast, PlannedWave, largest_waves
from farl_jax.methods.plan import FinalSize
from farl_jax.population.footprint import lane_bytes, usable_bytes
from farl_jax.population.layout import padded_width
from farl_jax.tasks.task import LoadedTask

_HEAD = ("waves", "steps per lane", "designs", "seeds", "training steps", "GiB per wave", "LLM calls")


def show_forecast(
    forecast: Forecast, final: FinalSize | None, task: LoadedTask, learners: Sequence[Learner], asks_llm: bool
) -> None:
    """Print a table of the planned waves, and the totals of training steps, device memory and LLM calls.

    `forecast` counts how often each kind of wave occurs, and `final` is the final training, if there is one.
    `asks_llm` says whether the search's proposer is an LLM.
    """
    table = Table(*(Column(name, justify="right") for name in _HEAD), box=None)
    rows = [(f"{times:,}", wave, times) for wave, times in forecast.items()]
    if final:
        for (_, seeds), cost in zip(final.rounds, final.round_costs, strict=True):
            rows.append(("final", PlannedWave(cost // seeds, 1, seeds, envs_factor=final.envs_factor), 1))
    for label, wave, times in rows:
        counts = (f"{count:,}" for count in (wave.steps, wave.designs, wave.seeds, _steps({wave: times})))
        table.add_row(label, *counts, f"{_bytes(wave, task, learners) / 2**30:,.2f}", _calls({wave: times}))
    console().print(table)
    peak = max(_bytes(wave, task, learners) for _, wave, _ in rows)
    steps, waves = _steps(forecast) + (final.cost if final else 0), forecast.total()
    if (calls := _calls(forecast)) != "0":
        calls = f"{calls}, and more for repairs" if asks_llm else f"0; with an LLM, {calls}, and more for repairs"
    say(
        f"steps: at most {steps:,} of training, in {waves:,} wave{'s' * (waves > 1)}"
        f"{' and the final training' if final else ''}; "
        "the probe, any sensing and the evaluations are not included\n"
        f"memory: about {peak / 2**30:,.2f} GiB for the largest wave at once; "
        f"this machine offers {usable_bytes(task) / 2**30:,.1f}, and trains a larger wave in parts\n"
        f"LLM calls: {calls}\n"
        "dry run: nothing was trained, asked or written"
    )


def _steps(waves: dict[PlannedWave, int]) -> int:
    """Return the total training steps of the waves, given how often each occurs."""
    return sum(times * wave.cost for wave, times in waves.items())


def _calls(waves: dict[PlannedWave, int]) -> str:
    """Return the number or the range of LLM calls that the waves need, as text."""
    fewest = sum(times * wave.fewest_calls for wave, times in waves.items())
    most = sum(times * wave.most_calls for wave, times in waves.items())
    return f"{fewest:,} to {most:,}" if fewest < most else f"{most:,}"


def _bytes(wave: PlannedWave, task: LoadedTask, learners: Sequence[Learner]) -> int:
    """Estimate the device memory that a wave needs.

    It assumes the raw observation, and whichever of `learners` needs the most memory, with the budget's settings.
    """
    lanes_and_learners = largest_waves([wave], learners)
    return max(
        lanes * lane_bytes(task, learner, wave.steps, padded_width(task)) for lanes, learner in lanes_and_learners
    )
