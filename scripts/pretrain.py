"""The same as `farl pretrain`; `--help` lists the keys."""

import sys

from farl_jax.cli.main import run

if __name__ == "__main__":
    sys.exit(run("pretrain", sys.argv[1:]))
