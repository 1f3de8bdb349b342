"""The `report` command."""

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
    run: Text
    tensorboard: bool = False


def report(given: dict[str, Any]) -> None:
    keys, _ = split_keys(ReportKeys, given, {})
    folder = Path(keys.run).expanduser()
    try:
        say(f"wrote {write_report(folder)}")
        if keys.tensorboard:
            with read_ledger(folder) as ledger:
                write_scalars(ledger)
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror}") from error
