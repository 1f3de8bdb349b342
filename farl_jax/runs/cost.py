"""What a run has cost, summed over every process that has worked on it."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax.monitoring

from farl_jax.runs.ledger import Ledger


class Clock:
    """Seconds, starting from those that the ledger holds. Compiling counts in full, even while lanes train."""

    def __init__(self, before: dict[str, float]) -> None:
        self._before, self._began, self._lanes_s = before, time.monotonic(), 0.0
        self._spans: dict[int, list[tuple[float, float]]] = {}

    def hear(self, event: str, start_time: float, end_time: float, **_: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            # A span ends after the traces nested in it, which must not count twice.
            spans = self._spans.setdefault(threading.get_ident(), [])
            while spans and spans[-1][0] >= start_time:
                spans.pop()
            spans.append((start_time, end_time))

    def spent_on_lanes(self, seconds: float) -> None:
        """Training or evaluating, as opposed to waiting for a compile or for the host."""
        self._lanes_s += seconds

    def read(self) -> dict[str, float]:
        spans = [span for own in list(self._spans.values()) for span in list(own)]
        return {
            "wall_s": self._before["wall_s"] + time.monotonic() - self._began,
            "compile_s": self._before["compile_s"] + sum(end - start for start, end in spans),
            "lanes_s": self._before.get("lanes_s", 0.0) + self._lanes_s,
        }


@contextlib.contextmanager
def running_clock(before: dict[str, float] | None = None) -> Iterator[Clock]:
    clock = Clock(before or {"wall_s": 0.0, "compile_s": 0.0})
    jax.monitoring.register_event_time_span_listener(clock.hear)
    try:
        yield clock
    finally:
        jax.monitoring.unregister_event_time_span_listener(clock.hear)


def cost_row(ledger: Ledger, clock: Clock) -> dict[str, float]:
    """`env_steps` counts the probe, sensing, training, and selection and held-out episodes."""
    lanes = {(lane.policies, lane.row): lane.result for entry in ledger.entries() for lane in entry.lanes}
    training = sum(result.trained_steps - result.reused_steps for result in lanes.values())
    selection = sum(result.score.steps for result in lanes.values() if result.score)
    held_out = sum(score["steps"] for scores in ledger.metadata("held_out", {}).values() for score in scores)
    sensing = (ledger.metadata("sensing") or {}).get("steps", 0)
    tokens, usd = ledger.spent()
    return {
        "env_steps": ledger.metadata("probe_steps") + sensing + training + selection + held_out,
        "training_steps": training,
        "source_steps": sum(result.source_steps for result in lanes.values()),
        "tokens": tokens,
        "usd": usd,
        **clock.read(),
    }
