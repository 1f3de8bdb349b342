"""Turns the way that a point once took to a subgoal into a feature: the number of waypoints that are left."""

import numpy as np
from scipy.spatial.distance import cdist

from farl_jax.proposers.builtin.features import Feature, round_significant
from farl_jax.proposers.builtin.quantities import Quantity

_WAYPOINTS = 10
_MAX_DEAD_ENDS = 8
_SKIP = 3  # An episode that advances by this many waypoints at once has only come near a later part of the route.


def route(point: Quantity, approach: np.ndarray, failures: list[np.ndarray], name: str) -> Feature | None:
    """Return the waypoints left after the one nearest to a point, or None if the approach is too short for a route.

    Args:
        point: The point that moves.
        approach: The steps of one approach to the subgoal.
        failures: The steps of each of some episodes that did not reach it. Where they came near the route's end without
            following it, as they do behind a wall, a further place marks the dead end.
        name: The subgoal's name.
    """
    path = _without_loops(np.concatenate([point.values[0, approach[:1]], point.values[1, approach]]))
    if len(path) < 4:
        return None
    places = list(path[np.unique(np.linspace(0, len(path) - 1, _WAYPOINTS).astype(int))][::-1])
    left = list(range(len(places)))
    while len(places) < _WAYPOINTS + _MAX_DEAD_ENDS and (
        dead_ends := [found for steps in failures if (found := _dead_end(point.values[1, steps], places, left))]
    ):
        _, place, earned = min(dead_ends, key=lambda found: found[0])
        places, left = [*places, place], [*left, earned]
    rounded = [[round_significant(x) for x in place] for place in places]
    nearest = f"jnp.linalg.norm(jnp.array({rounded}) - {point.template}[None], axis=1).argmin()"
    values = np.array(left, np.float32)[np.stack([cdist(x, rounded).argmin(axis=1) for x in point.values])]
    return Feature(f"{point.name}_route_to_{name}", f"jnp.array({left})[{nearest}]", values, "distance", (point,))


def _without_loops(path: np.ndarray) -> np.ndarray:
    """Shorten a path [steps, size] by always going on to its last point that is within one step's reach."""
    stride, kept = np.linalg.norm(np.diff(path, axis=0), axis=1).max(), [0]
    while (i := kept[-1]) < len(path) - 1:
        within_a_step = np.linalg.norm(path[i + 1 :] - path[i][None], axis=1) <= 1.001 * stride
        kept.append(i + 1 + int(np.flatnonzero(within_a_step)[-1]))
    return path[kept]


def _dead_end(path: np.ndarray, places: list[np.ndarray], left: list[int]) -> tuple[float, np.ndarray, int] | None:
    """Find where a path came closest to a waypoint that it skipped to.

    Return that distance, that position, and the waypoints that were left before the skip, or None if it never skipped.
    """
    distances = cdist(path, places)
    seen = np.array(left)[distances.argmin(axis=1)]
    earned = int(seen[0])
    for count in sorted(set(seen.tolist()), reverse=True):
        earned = count if 0 < earned - count < _SKIP else earned
    if not (skipped := np.flatnonzero(seen < earned)).size:
        return None
    closest = skipped[distances[skipped].min(axis=1).argmin()]
    return float(distances[closest].min()), path[closest], earned
