"""Entry points: arguments in, exit status out. JAX loads only once a command runs."""

import importlib
import sys
from collections.abc import Sequence

from farl_jax.errors import RunError, UserError, printable, unknown

_TASK = "[access=withheld|available] [physics=auto|native|mjx|warp|BRAX_PIPELINE] [goal=TEXT] [evaluator=FILE]"
_RUN = f"{_TASK}\n    [seed=0] [out=DIR] [--multirun] [cluster=auto|HOST:PORT cluster.processes=N cluster.process=I]"
_TRAINING, _MULTIRUN = ("search", "compare", "train"), {"-m", "--multirun"}
_LLM = "[llm=builtin|anthropic|openai|manual|replay] [llm.KEY=VALUE]"
_BACKBONE = (
    "task=rooms|tabletop|FILE.py [backbone=mlp|transformer] [physics=auto|native|mjx|warp]\n"
    "    [budget=auto|smoke|cpu|gpu|paper] [budget.KEY=VALUE]"
)
USAGE = {
    "search": (
        "Design, train and return a policy for a task.\n"
        "  farl search task=NAME|FILE.py|LIBRARY:ID [budget=auto|smoke|cpu|gpu|paper] [budget.KEY=VALUE]\n"
        f"    {_LLM}\n"
        "    [method=farl|farl_a1|farl_a2|farl_a3|r2e|r2e_fixed|eureka|limen|revolve|rf_agent|independent|\n"
        "      native|sparse]\n"
        "    [method.KEY=VALUE] [start=[FILE,...]] [learners=[ppo,a2c,sac,td3,ddpg,dqn]] [hint=TEXT] [memory=RUN]\n"
        f"    {_RUN}"
    ),
    "compare": (
        "Run several methods at one budget, and write a table and a plot.\n"
        "  farl compare task=NAME|FILE.py|LIBRARY:ID [methods=[farl,r2e,...]] [repeats=3] [sparse=FILE]\n"
        "    [budget=auto|smoke|cpu|gpu|paper] [budget.KEY=VALUE] [learners=[NAME]] [hint=TEXT]\n"
        f"    {_LLM}\n"
        f"    {_RUN}"
    ),
    "train": (
        "Train given designs, with no search.\n"
        "  farl train task=NAME|FILE.py|LIBRARY:ID [reward=native|FILE|[FILE,...]] [observation=raw|FILE]\n"
        "    [design=DIR] [learner=ppo|a2c|sac|td3|ddpg|dqn] [learner.KEY=VALUE] [weights.TERM=NUMBER]\n"
        "    [steps=100000] [seeds=1] [episodes=10]\n"
        f"    {_RUN}"
    ),
    "evolve": (
        "SEES: find the stages at which a pretrained policy fails composite tasks, and train them away.\n"
        f"  farl evolve {_BACKBONE}\n"
        "    [rounds=3] [selection=bottleneck|random|strongest] [adapters=family|task] [handoff=smoke|cpu|gpu]\n"
        f"    {_LLM} [seed=0] [out=DIR] [--multirun]"
    ),
    "pretrain": (
        "Pretrain and cache the backbone that `evolve` starts from, which otherwise does so itself.\n"
        f"  farl pretrain {_BACKBONE}"
    ),
    "check": (
        "Test a task and print its fields; or, with `program`, check that and print its terms' ranges.\n"
        "  farl check task=NAME|FILE.py|LIBRARY:ID [program=FILE]\n"
        f"    {_TASK}"
    ),
    "draft": (
        "Have an LLM draft a task file, for you to read before you use it.\n"
        "  farl draft model=FILE.xml|env=LIBRARY:ID goal=TEXT out=FILE.py llm=anthropic|openai|manual [llm.KEY=VALUE]"
    ),
    "bench": (
        "Measure speed against peers, its split, the lane sweep, each task's physics, or all that a GPU host should.\n"
        "  farl bench [suite=peers|engine|lanes|tasks|gpu] [peer_python=PATH] [out=DIR]"
    ),
}


def run(command: str, arguments: Sequence[str]) -> int:
    """0 on success, 2 for the user's mistake, 1 for any other known cause, and 130 for Ctrl-C."""
    if {"-h", "--help"} & set(arguments):
        print(USAGE[command])
        return 0
    try:
        _dispatch(command, arguments)
    except (UserError, RunError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        print("interrupted; the same command with the same `out` resumes", file=sys.stderr)
        return 130
    return 0


def _dispatch(command: str, arguments: Sequence[str]) -> None:
    if command in (*_TRAINING, "evolve") and _MULTIRUN & set(arguments):
        from farl_jax.cli.sweep import sweep

        sweep(command, [argument for argument in arguments if argument not in _MULTIRUN])
        return
    from farl_jax.cli.overrides import parse_overrides

    keys, function = parse_overrides(arguments), getattr(importlib.import_module(f"farl_jax.cli.{command}"), command)
    if command in _TRAINING and any(key.partition(".")[0] == "cluster" for key in keys):
        from farl_jax.cli.cluster import run_on_cluster

        run_on_cluster(function, keys)
    else:
        function(**keys)


def farl() -> int:
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print("\n\n".join(USAGE.values()))
        return 0
    if command not in USAGE:
        print(f"error: {unknown('command', command, USAGE)}", file=sys.stderr)
        return 2
    return run(command, arguments)
