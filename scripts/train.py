"""The same as `farl train`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("train", sys.argv[1:]))
