"""Entry points: arguments in, exit status out. JAX loads only once a command runs."""

import io
import pkgutil
import sys
from collections.abc import Sequence

from farl_jax.cli.signals import FAREWELL, prompt_exit
from farl_jax.cli.usage import COMMANDS, help_for
from farl_jax.errors import RunError, UserError, printable, unknown

# The function behind each command, which takes its keys as a dict.
_FUNCTIONS = {
    "search": "api.search:search_from_keys",
    "train": "api.train:train_from_keys",
    "evolve": "api.evolve:evolve_from_keys",
    "pretrain": "api.pretrain:pretrain",
    "compare": "studies.compare:compare",
    "experiment": "studies.experiment:experiment",
    **{name: f"cli.{name}:{name}" for name in ("report", "check", "draft", "bench")},
}
_TRAINING, _MULTIRUN = ("search", "compare", "train"), {"-m", "--multirun"}


def run(command: str, arguments: Sequence[str]) -> int:
    """0 on success, 2 for the user's mistake, and 1 for any other known cause. A signal ends the process."""
    if {"-h", "--help"} & set(arguments):
        print(help_for(command))
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a character that the terminal lacks must not end a run
    try:
        with prompt_exit():
            _dispatch(command, arguments)
    except (UserError, RunError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print(FAREWELL, file=sys.stderr)
        return 130
    return 0


def _dispatch(command: str, arguments: Sequence[str]) -> None:
    if command in (*_TRAINING, "evolve") and _MULTIRUN & set(arguments):
        from farl_jax.cli.sweep import sweep

        sweep(command, [argument for argument in arguments if argument not in _MULTIRUN])
        return
    from farl_jax.cli.overrides import parse_overrides

    keys, function = parse_overrides(arguments), pkgutil.resolve_name(f"farl_jax.{_FUNCTIONS[command]}")
    if command in _TRAINING and any(key.partition(".")[0] == "cluster" for key in keys):
        from farl_jax.cli.cluster import run_on_cluster

        run_on_cluster(function, keys)
    else:
        function(keys)


def farl() -> int:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(help_for(*COMMANDS))
        return 0
    if command not in COMMANDS:
        print(f"error: {unknown('command', command, COMMANDS)}", file=sys.stderr)
        return 2
    return run(command, arguments)
