"""Builds signals: scalar functions of one step, which are what a reward's terms pay for."""

from dataclasses import dataclass

import numpy as np

from farl_jax.proposers.builtin.features import Feature, less, round_significant
from farl_jax.runs.episodes import Episodes

# The expressions with which a reward program reads the observation before and after a step.
BEFORE, AFTER = "step.obs", "step.next_obs"
_JUMP = 4  # A feature jumps if it ever changes by this many times its usual largest change.


@dataclass(frozen=True, eq=False)
class Signal:
    """A scalar function of one step. A boolean signal is called an event.

    Attributes:
        name: The name that a reward term made from it gets.
        code: The source code, as an expression over `step`. It is empty for the constant 1.
        values: Its value at each step of the analysed episodes, of shape [steps].
        feature: The feature that it is made from, if there is just one.
    """

    name: str
    code: str
    values: np.ndarray
    feature: Feature | None = None


def level(feature: Feature) -> Signal:
    """Return the signal that is a feature's value after the step."""
    return Signal(feature.name, feature.code(AFTER), feature.after, feature)


def change(feature: Feature) -> Signal:
    """Return the signal that is a feature's change during the step.

    Its sum over an episode is bounded, so a policy cannot farm it. Jumps are clipped, since they come from a target
    that was reached and has moved on, or from an object that was put away.
    """
    code, values = f"{feature.code(AFTER)} - {feature.code(BEFORE)}", feature.after - feature.values[0]
    sizes = np.abs(values[values != 0])
    if feature.form != "level" and sizes.size and sizes.max() > _JUMP * (usual := float(np.quantile(sizes, 0.98))):
        limit = round_significant(2 * usual)
        code, values = f"jnp.clip({code}, {-limit}, {limit})", values.clip(-limit, limit)
    return Signal(f"{feature.name}_change", code, values, feature)


def deviation(feature: Feature, centre: float = 0.0) -> Signal:
    """Return the signal that is a feature's squared deviation from `centre` after the step."""
    code, centre = feature.code(AFTER), round_significant(centre)
    shifted = f"({less(code, centre)})" if centre else code
    return Signal(f"{feature.name}_deviation", f"{shifted} ** 2", (feature.after - centre) ** 2, feature)


def closeness(feature: Feature, scale: float) -> Signal:
    """Return the signal `1 / (1 + (distance / scale) ** 2)`, which is 1 at a distance of 0 and 1/2 at `scale`."""
    scale = round_significant(scale) or 1.0
    code = f"1 / (1 + ({feature.code(AFTER)} / {scale}) ** 2)"
    return Signal(f"{feature.name}_closeness", code, 1 / (1 + (feature.after / scale) ** 2), feature)


def threshold(feature: Feature, above: bool, limit: float) -> Signal:
    """Return the event that a feature is above `limit` after the step, or below it if `above` is false."""
    limit = round_significant(limit, 4)
    code, values = f"{feature.code(AFTER)} {'>' if above else '<'} {limit}", feature.after
    return Signal(
        f"{feature.name}_{'high' if above else 'low'}", code, values > limit if above else values < limit, feature
    )


def conjunction(a: Signal, b: Signal) -> Signal:
    """Return the event that both events happen in the same step."""
    first = a.code if a.code.startswith("(") else f"({a.code})"
    return Signal(f"{a.name}_and_{b.name}"[:60], f"{first} & ({b.code})", a.values & b.values, a.feature or b.feature)


def effort(episodes: Episodes) -> Signal:
    """Return the signal that is the squared norm of a continuous action."""
    return Signal("effort", "jnp.sum(step.action**2)", np.sum(episodes.action**2, axis=1))


def episode_sums(values: np.ndarray, episodes: Episodes) -> np.ndarray:
    """Sum values of shape [..., steps] over each episode, giving [..., episodes]."""
    return np.add.reduceat(values, episodes.starts, axis=-1, dtype=float)


def happened_before(event: Signal, episodes: Episodes) -> np.ndarray:
    """Tell for each step whether the event happened in an earlier step of the same episode."""
    earlier = np.cumsum(event.values) - event.values
    return earlier > np.repeat(earlier[episodes.starts], episodes.length)
