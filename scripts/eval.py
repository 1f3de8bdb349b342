"""The same as `farl eval`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("eval", sys.argv[1:]))
