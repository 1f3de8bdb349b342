"""Describes a task's observation fields as a table, for the prompts and for the `check` command."""

import numpy as np

from farl_jax.proposers.coordinates import responsiveness
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.interface import Field, Interface

_DESCRIBED_ENTRIES = 12  # A field with more values gets one range of starts for all of them.


def field_table(
    interface: Interface, probe: Episodes, sensed: Episodes | None = None, with_starts: bool = False
) -> list[list[str]]:
    """Return a table of the observation's fields as rows of text, with the heading first.

    The ranges of values come from the `probe` and, if given, from the explorer's episodes `sensed`. With
    `with_starts`, a column shows how the probe's episodes begin.
    """
    shares, episodes_by_heading = responsiveness(probe, interface), {"Range under random actions": probe}
    if sensed:
        episodes_by_heading["Under the explorer"] = sensed
    headings = [*["At the start"] * with_starts, *episodes_by_heading, "Share of its change that actions explain"]
    rows = [["Field", "Shape", "Read from", "Meaning", *headings]]
    for field in interface.fields:
        location = _index_text(field) + (f" * {field.scale:g}" if field.scale != 1 else "")
        notes = [f"int32 codes {field.categories}"] * bool(field.categories) + ["for rewards only"] * field.reward_only
        range_texts = [_start_text(field.read(probe.obs[probe.starts]))] if with_starts else []
        range_texts += [_range_text(field.read(episodes.next_obs)) for episodes in episodes_by_heading.values()]
        share = shares[np.ravel(field.index)].max()
        rows.append(
            [field.name, str(field.shape), location, "; ".join([field.doc, *notes]), *range_texts, f"{share:.2f}"]
        )
    return rows


def _index_text(field: Field) -> str:
    """Describe where a field lies in the raw observation, such as `obs[3:6]`."""
    index = np.ravel(field.index)
    if len(index) == 1:
        return f"obs[{index[0]}]"
    stride = index[1] - index[0]
    if stride < 1 or np.any(np.diff(index) != stride):
        return "scattered entries of the vector"
    return f"obs[{index[0]}:{index[-1] + 1}{f':{stride}' if stride > 1 else ''}]"


def _start_text(values: np.ndarray) -> str:
    """Describe a field's first values [episodes, ...], entry by entry if it has few. A wide gap in a range is shown."""

    def ranges(column: np.ndarray) -> str:
        column = np.sort(column)
        parts = np.split(column, np.flatnonzero(np.diff(column) > np.ptp(column) / 4) + 1)
        return " or ".join(_range_text(part) if np.ptp(part) else f"{part[0]:.3g}" for part in parts)

    columns = values.reshape(len(values), -1).T
    return "; ".join(map(ranges, columns)) if len(columns) <= _DESCRIBED_ENTRIES else _range_text(values)


def _range_text(values: np.ndarray) -> str:
    return f"{values.min():.3g} to {values.max():.3g}"
