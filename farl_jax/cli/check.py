"""The `check` command."""

from typing import Any

from rich.table import Table

from farl_jax.cli.display import console, plain
from farl_jax.cli.settings import CheckKeys, split_keys
from farl_jax.programs.checker import CHECK_EPISODES, load_program
from farl_jax.programs.contract import is_summed


def check(**given: Any) -> None:
    keys, _ = split_keys(CheckKeys, given, {})
    program, out = load_program(keys.program, keys.task, keys.access), console()
    out.print(plain(f"{keys.program} passes for {keys.task} with access={keys.access}."), soft_wrap=True)
    if program.width:
        out.print(f"observe returns {program.width} values.")
    if program.terms:
        table = Table("term", "summed", "min", "mean", "max", box=None)
        for name, values in program.terms.items():
            table.add_row(plain(name), "yes" if is_summed(name) else "no", *(f"{value:.4g}" for value in values))
        out.print(f"reward, over {CHECK_EPISODES} episodes of random actions:", table)
