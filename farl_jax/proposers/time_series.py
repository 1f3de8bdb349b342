"""Turns one episode into a few short, named rows of text, in which a model can read what the policy did."""

import numpy as np

from farl_jax.proposers.builtin.hints import reads
from farl_jax.proposers.coordinates import coordinate_name
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Discrete, Interface

_TIMES = 10  # A row has the values at this many steps, which lie closer together early in the episode.
_MAX_ROWS = 20
_MAX_FIELD = 4  # A field with more values than this gets no rows.
_CONSECUTIVE = (
    60  # Flags and discrete actions are shown for this many steps in a row, since samples would hide a rhythm.
)


def sampled_rows(episode: Episodes, interface: Interface, reward: str, paid: np.ndarray) -> list[list[str]]:
    """Return a table of a single episode, with the heading first.

    It has the reward `paid` [steps], and the values of the small fields, first those that the `reward` program reads.
    """
    times = np.unique((np.linspace(0, 1, _TIMES) ** 2 * (len(paid) - 1)).round().astype(int))
    return _table(episode, interface, reward, {"reward": paid}, times)


def first_steps(episode: Episodes, interface: Interface) -> list[list[str]]:
    """Return a table of a single episode's first steps, which shows what an action does in one step."""
    actions = {"action": episode.action} if isinstance(interface.actions, Discrete) else {}
    return _table(episode, interface, "", actions, np.arange(min(_TIMES, len(episode.obs))))


def _table(
    episode: Episodes, interface: Interface, reward: str, rows: dict[str, np.ndarray], times: np.ndarray
) -> list[list[str]]:
    fields = sorted(interface.fields, key=lambda field: (not reads(reward, [field.name]), np.size(field.index)))
    for field in fields:
        values = field.read(episode.next_obs).reshape(len(episode.obs), -1)
        if values.shape[1] <= _MAX_FIELD and len(rows) + values.shape[1] <= _MAX_ROWS and not _is_flags(values):
            rows |= {f"{field.name}{[i] if field.shape else ''}": column for i, column in enumerate(values.T)}
    if not isinstance(interface.actions, Discrete):
        small = interface.actions.size <= _MAX_FIELD
        rows |= {f"action[{i}]": column for i, column in enumerate(episode.action.T) if small}
        rows |= {} if small else {"mean size of the actions": np.abs(episode.action).mean(axis=1)}
    return [
        ["after step", *map(str, times)],
        *([name, *(f"{x:.3g}" for x in row[times])] for name, row in rows.items()),
    ]


def consecutive_rows(episode: Episodes, interface: Interface) -> dict[str, str]:
    """Return a string of a single episode's first steps for any discrete action, and for each flag that switches."""
    rows = {}
    if isinstance(interface.actions, Discrete):
        rows["action"] = (" " * (interface.actions.size > 10)).join(map(str, episode.action[:_CONSECUTIVE]))
    for field in interface.fields:
        values = field.read(episode.next_obs).reshape(len(episode.obs), -1)
        if values.shape[1] <= 2 * _MAX_FIELD and _is_flags(values):
            for index, column in zip(np.ravel(field.index), values[:_CONSECUTIVE].astype(int).T, strict=True):
                rows[coordinate_name(interface, index)] = "".join(map(str, column))
    return dict(list(rows.items())[:_MAX_ROWS])


def _is_flags(values: np.ndarray) -> bool:
    """Tell whether values [steps, size] are all 0 or 1, and some switch."""
    return bool(np.isin(values, (0, 1)).all() and np.ptp(values, axis=0).any())
