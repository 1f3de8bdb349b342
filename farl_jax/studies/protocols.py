"""A protocol file: a grid of searches or trainings, each given by its command's keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, MaxLen, MinLen

from farl_jax.api.configs import dotted, read_config
from farl_jax.errors import UserError
from farl_jax.records import validated

Keys = dict[str, Any]
Repeats = Annotated[int, Ge(1), Le(100)]
_NAME = re.compile(r"\w[\w.=+-]{0,63}")  # it is a folder's too


@dataclass(frozen=True)
class Protocol:
    """A run has the `keys`, then its column's, then its row's. A row's `paper` is a published figure, for the table."""

    rows: Annotated[dict[str, Keys], MinLen(1), MaxLen(100)]
    columns: Annotated[dict[str, Keys], MaxLen(100)] = field(default_factory=dict)
    keys: Keys = field(default_factory=dict)
    command: Literal["search", "train"] = "search"
    repeats: Repeats = 1

    def keys_of(self, row: str, column: str, changes: Mapping[str, Any]) -> Keys:
        """Another `budget` among the `changes` replaces the protocol's whole."""
        layers = self.keys, self.columns.get(column, {}), self.rows[row]
        own = {key: value for layer in layers for key, value in dotted(layer) if key != "paper"}
        kept = {key: value for key, value in own.items() if not ("budget" in changes and key.startswith("budget."))}
        return kept | dict(changes)

    @property
    def published(self) -> dict[str, str]:
        return {row: str(keys.get("paper", "")) for row, keys in self.rows.items()}


def read_protocol(path: str) -> Protocol:
    protocol = validated(Protocol, read_config(path), f"{path}: ")
    for name in (*protocol.rows, *protocol.columns):
        if not _NAME.fullmatch(name):
            raise UserError(f"{path}: {name!r} cannot name a folder; use up to 64 letters, digits and _ . = + -")
    for keys in (protocol.keys, *protocol.rows.values(), *protocol.columns.values()):
        if taken := {"seed", "out", "dry_run"} & set(keys):
            raise UserError(f"{path}: `{min(taken)}` belongs on the command line, not in a protocol")
    return protocol
