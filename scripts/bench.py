"""The same as `farl bench`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("bench", sys.argv[1:]))
