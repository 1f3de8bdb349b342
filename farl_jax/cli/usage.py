"""Holds the text that `--help` prints.

To start quickly, it imports no library. The dotted keys are therefore written out here, and a test checks them against
the code.
"""

import textwrap

from farl_jax.bundled import builtin_benchmarks, builtin_tasks, bundled_configs

_TASK = "[access=withheld|available] [physics=auto|native|mjx|warp|BRAX_PIPELINE] [goal=TEXT] [evaluator=FILE]"
_RUN = (
    f"{_TASK} [seed=0] [out=DIR] [tensorboard=false] [wandb=false] [batching=auto|serial|parallel] [--multirun] "
    "[cluster=auto|HOST:PORT cluster.processes=N cluster.process=I]"
)
_LLM = "[llm=builtin|anthropic|openai|manual|replay|CLASS] [llm.KEY=VALUE]"
_SEARCH = (
    f"[budget=BUDGET] [budget.KEY=VALUE] {_LLM} [proposer=CLASS] [proposer.FIELD=VALUE] "
    f"[learners=[ppo,a2c,sac,td3,ddpg,dqn,CLASS]] [hint=TEXT] [controllers=true] {_RUN}"
)
_BACKBONE = (
    "task=BENCHMARK [backbone=auto|pointer|vla|mlp|transformer|CLASS] [physics=auto|native|mjx|warp] [budget=SIZE] "
    "[budget.PART=VALUE]"
)
# For each command, its purpose and the keys that it takes.
COMMANDS = {
    "search": (
        "Design, train and return a policy for a task.",
        f"task=TASK [method=METHOD] [method.KEY=VALUE] [start=[FILE,...]] [memory=RUN] [dry_run=false] "
        f"[finish=false] {_SEARCH}",
    ),
    "compare": (
        "Run several methods at one budget, and write a table, a plot and a report.",
        f"task=TASK [methods=[METHOD,...]] [repeats=3] [sparse=FILE] {_SEARCH}",
    ),
    "experiment": (
        "Run a protocol's searches or trainings, and write their table. Other keys go to every run.",
        "protocol=FILE.yaml [rows=[NAME,...]] [columns=[NAME,...]] [repeats=N] [seed=0] [out=DIR] [dry_run=false]",
    ),
    "train": (
        "Train given designs, with no search.",
        "task=TASK [reward=native|FILE|[FILE,...]] [observation=raw|FILE] [design=DIR] [init=RUN] "
        "[learner=ppo|a2c|sac|td3|ddpg|dqn|CLASS] [learner.KEY=VALUE] [weights.TERM=NUMBER] "
        f"[steps=100000] [seeds=1] [episodes=10] {_RUN}",
    ),
    "eval": (
        "Score a saved policy, also on another task, evaluator or engine, or over a grid of physical values.",
        "run=RUN [episodes=50] [task=TASK] [evaluator=FILE] [physics=auto|native|mjx|warp|BRAX_PIPELINE] [seed=N] "
        "[policy=N] [vary.delay=[SECONDS,...]] [vary.NAME.PROPERTY=[VALUE,...]] [out=DIR]",
    ),
    "evolve": (
        "SEES: find the subtasks at which a pretrained policy fails longer tasks, and train it on those.",
        f"{_BACKBONE} [rounds=3] [selection=bottleneck|random|strongest] [adapters=family|task] [handoff=BUDGET] "
        f"{_LLM} [seed=0] [out=DIR] [--multirun]",
    ),
    "pretrain": (
        "Pretrain and cache the backbone that `evolve` starts from, which otherwise does so itself.",
        _BACKBONE,
    ),
    "report": ("Write DIR/report.html for a run or a comparison, even one in progress.", "run=DIR [tensorboard=false]"),
    "check": (
        "Test a task and print its fields; or, with `program`, check that and print its terms' ranges.",
        f"task=TASK [program=FILE] {_TASK}",
    ),
    "draft": (
        "Have an LLM draft a task file, for you to read before you use it.",
        "model=FILE.xml|env=LIBRARY:ID goal=TEXT out=FILE.py llm=anthropic|openai|manual [llm.KEY=VALUE]",
    ),
    "bench": (
        "Run a suite of speed benchmarks, such as the comparison with other libraries or the compile times.",
        "[suite=peers|engine|compile|lanes|tasks|gpu] [stage=1|2|3] [peer_python=PATH] [out=DIR]",
    ),
}
# For each placeholder of a dotted key, the names that it stands for.
KEYS = {
    "budget.KEY": (
        "steps rungs probe_episodes held_out_episodes minutes target populations restart sensing baselines final "
        "learners best_episodes rank_with_training warm_starts ppo a2c sac td3 ddpg dqn"
    ),
    "llm.KEY": (
        "model effort max_tokens repairs max_usd max_tokens_total usd_per_million base_url concurrency retries replies "
        "images together"
    ),
    "method.KEY": (
        "solver_search rich_evidence diversity r2e_roles candidates population first steps elites schedule islands "
        "bins migration short_share threshold seeds capacity reset_chance depth reward"
    ),
    "learner.KEY": (
        "learning_rate learning_rate_decay gamma episode_limit normalize_observations hidden activation network envs "
        "rollout gae_lambda entropy_coefficient value_coefficient max_gradient_norm initial_sd normalize_rewards "
        "clip_range epochs batch_size tau n_step warmup layer_norm updates replay_size recency initial_alpha "
        "target_entropy target_entropy_share policy_delay action_noise target_noise target_noise_clip "
        "saturation_penalty final_epsilon exploration_share"
    ),
    "budget.PART": ("pretraining rollouts held_out_episodes steps checkpoints validation_states worlds ppo"),
}


def help_for(*commands: str) -> str:
    """Return each command's purpose and usage, followed by the values that its placeholders can take."""
    usages = [f"{COMMANDS[name][0]}\n{_wrapped(f'farl {name} {COMMANDS[name][1]}')}" for name in commands]
    choices = {
        "TASK": [*builtin_tasks(), "FILE.py", "brax:ID", "gymnax:ID", "playground:ID", "gymnasium:ID"],
        "METHOD": [*bundled_configs("method"), "FILE.yaml", "CLASS"],
        "BUDGET": ["auto", *bundled_configs("budget"), "FILE.yaml"],
        "BENCHMARK": [*builtin_benchmarks(), "FILE.py"],
        "SIZE": ["auto", *bundled_configs("evolve"), "FILE.yaml"],
        "CLASS": ["your own, as package.module:Name"],
        **{name: keys.split() for name, keys in KEYS.items()},
    }
    legend = [_wrapped(f"{name}: {', '.join(values)}") for name, values in choices.items() if name in "".join(usages)]
    footer = "A key in brackets is optional, and a value in lower case is its default or the first of its choices.\n"
    footer += "Any key can also come from config=FILE.yaml. The manual's docs/commands.md explains each key."
    return "\n\n".join([*usages, "\n".join([*legend, footer])])


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)
