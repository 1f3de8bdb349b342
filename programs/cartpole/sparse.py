"""The outcome itself, with no shaping: 1 for each step that ends balanced."""

from typing import Any


def reward(step: Any) -> dict[str, Any]:
    return {"balanced": (abs(step.next_obs.position) < 2.4) & (abs(step.next_obs.angle) < 0.2)}
