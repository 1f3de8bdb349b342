"""Implements the `bench` command, which runs one suite from `farl_jax.benchmarks`."""

import json
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
from annotated_types import Ge, Le
from rich.table import Table

from farl_jax.api.keys import Text, split_keys
from farl_jax.api.runtime import configure_devices
from farl_jax.benchmarks.accelerator import accelerator_rows
from farl_jax.benchmarks.compiles import compile_rows
from farl_jax.benchmarks.limits import physics_rows
from farl_jax.benchmarks.peers import peer_rows
from farl_jax.benchmarks.split import engine_rows
from farl_jax.benchmarks.work import Row, lane_rows
from farl_jax.console.printing import console, plain
from farl_jax.errors import UserError
from farl_jax.tasks.native import usable_cores


@dataclass(frozen=True)
class BenchKeys:
    """The keys of the `bench` command. `peer_python` is the interpreter that has Stable-Baselines3 and rejax."""

    suite: Literal["peers", "engine", "compile", "lanes", "tasks", "gpu"] = "peers"
    peer_python: Text = sys.executable
    out: Text | None = None
    stage: Annotated[int, Ge(1), Le(3)] | None = None


def bench(raw_keys: dict[str, Any]) -> None:
    """Run a suite and print its rows as tables. With `out`, also write them as JSON."""
    keys, _ = split_keys(BenchKeys, raw_keys, {})
    if keys.stage and keys.suite != "gpu":
        raise UserError(f"only suite=gpu has stages; leave `stage` out for suite={keys.suite}")
    configure_devices()
    jax.config.update("jax_enable_compilation_cache", False)  # A cache hit would falsify the compile times.
    terminal, rows, folder = console(), [], Path(keys.out).expanduser() if keys.out else None
    names = [f"bench-stage{keys.stage}.json"] if keys.stage else [f"bench-{keys.suite}.json", "bench.json"]
    device = f"{jax.local_device_count()} x {jax.devices()[0].device_kind}"
    terminal.print(f"devices {device} | {usable_cores()} cores | jax {jax.__version__}")
    suites: dict[str, Callable[[], Iterable[Row]]] = {
        "peers": lambda: peer_rows(keys.peer_python),
        "engine": engine_rows,
        "compile": compile_rows,
        "lanes": lane_rows,
        "tasks": physics_rows,
        "gpu": lambda: accelerator_rows(keys.stage, keys.peer_python),
    }
    for row in suites[keys.suite]():
        rows.append(row | {"device": device})
        terminal.print(plain(f"{row['name']}: {row.get('unmeasured', 'measured')}", "dim"), soft_wrap=True)
        if folder:  # Write after each row, so that an interrupted suite keeps its results.
            folder.mkdir(parents=True, exist_ok=True)
            for name in names:
                (folder / name).write_text(json.dumps(rows, indent=2) + "\n")
    for table in _tables([row for row in rows if "unmeasured" not in row]):
        terminal.print("", table)


def _tables(rows: list[Row]) -> Iterable[Table]:
    """Return the rows as tables. Rows with the same columns share a table."""
    tables: dict[tuple[str, ...], Table] = {}
    for row in rows:
        names = tuple(name for name in row if name != "device")
        table = tables.setdefault(names, Table(*(name.replace("_", " ") for name in names), box=None))
        table.add_row(*(_cell(row[name]) for name in names))
    return tables.values()


def _cell(value: Any) -> str:
    return str(value) if not isinstance(value, float) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
