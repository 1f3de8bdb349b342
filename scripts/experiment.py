"""The same as `farl experiment`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("experiment", sys.argv[1:]))
