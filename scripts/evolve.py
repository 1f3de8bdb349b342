"""The same as `farl evolve`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("evolve", sys.argv[1:]))
