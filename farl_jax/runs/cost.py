"""Measures a run's cost in time, environment steps and LLM tokens, summed over every time it was resumed."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax.monitoring

from farl_jax.runs.ledger import Ledger


class Clock:
    """Counts a run's wall-clock, compile and training seconds, starting from the earlier totals in `before`.

    Compile time counts in full, even where it overlaps with training.
    """

    def __init__(self, before: dict[str, float]) -> None:
        self._before, self._began, self._lanes_s = before, time.monotonic(), 0.0
        # The (start, end) times of JAX's compile events, by thread.
        self._spans: dict[int, list[tuple[float, float]]] = {}

    def on_jax_event(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        """Record a `jax.monitoring` event if it is part of compiling. `running_clock` registers this listener."""
        if event.startswith("/jax/core/compile/"):
            # Nested events are reported before the one that contains them. Drop them, so that none counts twice.
            spans = self._spans.setdefault(threading.get_ident(), [])
            while spans and spans[-1][0] >= start_time:
                spans.pop()
            spans.append((start_time, end_time))

    def add_lane_seconds(self, seconds: float) -> None:
        """Add time that was spent on training or evaluating, as opposed to waiting for a compile or for the host."""
        self._lanes_s += seconds

    def read(self) -> dict[str, float]:
        """Return the total seconds so far: `wall_s`, `compile_s`, and `lanes_s` for training and evaluating."""
        spans = [span for thread_spans in list(self._spans.values()) for span in list(thread_spans)]
        return {
            "wall_s": self._before["wall_s"] + time.monotonic() - self._began,
            "compile_s": self._before["compile_s"] + sum(end - start for start, end in spans),
            "lanes_s": self._before.get("lanes_s", 0.0) + self._lanes_s,
        }


@contextlib.contextmanager
def running_clock(before: dict[str, float] | None = None) -> Iterator[Clock]:
    """Yield a `Clock` that listens to JAX's compile events. `before` is an earlier result of `Clock.read`."""
    clock = Clock(before or {"wall_s": 0.0, "compile_s": 0.0})
    jax.monitoring.register_event_time_span_listener(clock.on_jax_event)
    try:
        yield clock
    finally:
        jax.monitoring.unregister_event_time_span_listener(clock.on_jax_event)


def cost_row(ledger: Ledger, clock: Clock) -> dict[str, float]:
    """Return the `cost` section of result.json.

    `env_steps` counts the steps of the probe, sensing, training, and the selection, studied and held-out episodes.
    `training_steps` leaves out the steps that a promoted lane had already taken in an earlier wave. `source_steps` are
    those among them in which a relay's frozen policy acted.
    """
    # A design that `train` was given twice has two entries but one stored policy, so its lanes count once.
    lanes = {(lane.policies, lane.row): lane.result for entry in ledger.trainings() for lane in entry.lanes}
    training = sum(result.trained_steps - result.reused_steps for result in lanes.values())
    selection = sum(result.score.steps for result in lanes.values() if result.score)
    held_out = sum(score["steps"] for scores in ledger.metadata("held_out", {}).values() for score in scores)
    sensing = (ledger.metadata("sensing") or {}).get("steps", 0)
    studied = sum(ledger.metadata("study_steps", {}).values())
    tokens, usd = ledger.llm_cost()
    return {
        "env_steps": ledger.metadata("probe_steps") + sensing + training + selection + studied + held_out,
        "training_steps": training,
        "source_steps": sum(result.source_steps for result in lanes.values()),
        "tokens": tokens,
        "usd": usd,
        **clock.read(),
    }
