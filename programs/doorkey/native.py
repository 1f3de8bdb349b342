"""MiniGrid's own reward: 1 - 0.9 * steps / 250 on reaching the goal. Exact under either access setting."""

from typing import Any

GOAL, FORWARD, HORIZON = 8, 2, 250


def reward(step: Any) -> dict[str, Any]:
    if hasattr(step, "native_reward"):
        return {"goal": step.native_reward}
    reached = (step.obs.ahead == GOAL) & (step.action == FORWARD)
    return {"goal": reached * (1 - 0.9 * (step.t + 1) / HORIZON)}
