"""Runs a command from its command-line arguments, and returns its exit status.

The `farl` executable calls `farl`, and the files in `scripts/` call `run`. JAX is imported only once a command runs.
"""

import io
import pkgutil
import sys
from collections.abc import Sequence

from farl_jax.cli.signals import INTERRUPTED_MESSAGE, exit_on_signal
from farl_jax.cli.usage import COMMANDS, help_for
from farl_jax.errors import RunError, UserError, printable, unknown

# The function behind each command, which takes its keys as a dict.
_FUNCTIONS = {
    "search": "api.search:search_from_keys",
    "train": "api.train:train_from_keys",
    "eval": "api.evaluate:evaluate_from_keys",
    "evolve": "api.evolve:evolve_from_keys",
    "pretrain": "api.pretrain:pretrain",
    "compare": "studies.compare:compare",
    "experiment": "studies.experiment:experiment",
    **{name: f"cli.{name}:{name}" for name in ("report", "check", "draft", "bench")},
}
_CLUSTER_COMMANDS, _MULTIRUN_FLAGS = ("search", "compare", "train"), {"-m", "--multirun"}


def run(command: str, arguments: Sequence[str]) -> int:
    """Run a command, and return 0 on success, 2 for a mistake in the input, and 1 for any other known failure.

    Ctrl-C and SIGTERM end the process without returning.
    """
    if {"-h", "--help"} & set(arguments):
        print(help_for(command))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A character that the terminal cannot show must not end a run.
    try:
        with exit_on_signal():
            _dispatch(command, arguments)
    except (UserError, RunError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:  # Raised without a signal, as by a sweep whose job was interrupted.
        print(INTERRUPTED_MESSAGE, file=sys.stderr)
        return 130
    return 0


def _dispatch(command: str, arguments: Sequence[str]) -> None:
    """Run the command as a sweep, on a cluster, or in this process alone, as its arguments ask."""
    if command in (*_CLUSTER_COMMANDS, "evolve") and _MULTIRUN_FLAGS & set(arguments):
        from farl_jax.cli.sweep import sweep

        sweep(command, [argument for argument in arguments if argument not in _MULTIRUN_FLAGS])
        return
    from farl_jax.cli.overrides import parse_overrides
    from farl_jax.precision import in_32_bits

    keys, function = parse_overrides(arguments), in_32_bits(pkgutil.resolve_name(f"farl_jax.{_FUNCTIONS[command]}"))
    if command in _CLUSTER_COMMANDS and any(key.partition(".")[0] == "cluster" for key in keys):
        from farl_jax.cli.cluster import run_on_cluster

        run_on_cluster(function, keys)
    else:
        function(keys)


def farl() -> int:
    """Run `farl COMMAND key=value ...` from `sys.argv`, and return the exit status."""
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(help_for(*COMMANDS))
        return 0
    if command not in COMMANDS:
        print(f"error: {unknown('command', command, COMMANDS)}", file=sys.stderr)
        return 2
    return run(command, arguments)
