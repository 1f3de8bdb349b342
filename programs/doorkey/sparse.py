"""The outcome itself, with no shaping: 1 on reaching the goal."""

from typing import Any

GOAL, FORWARD = 8, 2


def reward(step: Any) -> dict[str, Any]:
    if hasattr(step, "info"):
        return {"goal": step.info["success"]}
    return {"goal": (step.obs.ahead == GOAL) & (step.action == FORWARD)}
