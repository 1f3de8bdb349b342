"""Implements the `report` command, which writes the HTML page of a run or a comparison."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farl_jax.api.keys import Text, split_keys
from farl_jax.console.printing import say
from farl_jax.errors import UserError
from farl_jax.report.pages import write_report
from farl_jax.report.scalars import write_scalars
from farl_jax.runs.ledger import read_ledger


@dataclass(frozen=True)
class ReportKeys:
    """The keys of the `report` command. `run` is the folder to report on."""

    run: Text
    tensorboard: bool = False


def report(raw_keys: dict[str, Any]) -> None:
    """Write report.html in the folder `run`, and TensorBoard scalars too if they are asked for."""
    keys, _ = split_keys(ReportKeys, raw_keys, {})
    folder = Path(keys.run).expanduser()
    try:
        path = write_report(folder, lambda text: say(f"warning: {text}"))
        say(f"wrote {path}")
        if keys.tensorboard:
            with read_ledger(folder) as ledger:
                write_scalars(ledger)
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror}") from error
