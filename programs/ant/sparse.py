"""The outcome itself, with no shaping: forward velocity, whose sum is proportional to displacement."""

from typing import Any


def reward(step: Any) -> dict[str, Any]:
    return {"forward": step.next_obs.velocity[0]}
