"""Success, with no shaping."""

from typing import Any


def reward(step: Any) -> dict[str, Any]:
    return {"open": step.next_obs.drawer_offset > 0.2}
