"""From `method=NAME` and its keys to a method that is ready to run."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from farl_jax.bundled import bundled
from farl_jax.cli.configs import config_of
from farl_jax.cli.settings import SearchKeys, Text, budget_learner, field_names
from farl_jax.errors import UserError, unknown
from farl_jax.learners import Learner, check_actions, learners_for
from farl_jax.methods.eureka import Eureka
from farl_jax.methods.farl.inheritance import Inheritance
from farl_jax.methods.farl.method import Farl
from farl_jax.methods.farl.turn import FarlSetup, Mechanisms
from farl_jax.methods.forecast import Forecast, Planned, of_ladder, of_schedule
from farl_jax.methods.generations.method import Generational
from farl_jax.methods.generations.schedule import schedule_for
from farl_jax.methods.generations.scheme import Scheme
from farl_jax.methods.given import Given
from farl_jax.methods.independent import Independent
from farl_jax.methods.limen import Limen
from farl_jax.methods.plan import Budget, Method, Plan, lane_seeds
from farl_jax.methods.r2e import R2e
from farl_jax.methods.revolve import Revolve
from farl_jax.methods.rf_agent import RfAgent
from farl_jax.methods.setup import Setup
from farl_jax.population.design import NATIVE_REWARD, RAW_OBSERVATION, Design
from farl_jax.programs.source import program_id, read_source
from farl_jax.proposers.checking import require
from farl_jax.proposers.workshop import Proposer
from farl_jax.records import validated
from farl_jax.runs.entries import Candidate, Origin
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Conditions
from farl_jax.tasks.interface import Actions


@dataclass(frozen=True)
class Control:
    """No search, but one `reward`: `native`, `sparse` or a file."""

    reward: Text


Choice = Mechanisms | Scheme | Control
_KINDS: dict[str, type[Choice]] = {
    "farl": Mechanisms,
    "r2e": R2e,
    "eureka": Eureka,
    "limen": Limen,
    "revolve": Revolve,
    "rf_agent": RfAgent,
    "independent": Independent,
    "control": Control,
}
METHOD_KEYS = field_names(*_KINDS.values())


class Ready(NamedTuple):
    """The method's `settings` as they are stored, and how to `make` it from a proposer and a listener."""

    settings: dict[str, Any]
    make: Callable[[Proposer, Callable[[str], None]], Method]
    forecast: Forecast


def load_method(name: str, changes: Mapping[str, Any], budget: Budget) -> Choice:
    """A config of `experiments/method`, scaled by the budget, and then changed."""
    values: Any = OmegaConf.to_container(config_of("method", name))
    if (scheme := str(values.pop("scheme", "farl"))) not in _KINDS:
        raise UserError(unknown("scheme", scheme, _KINDS))
    choice = validated(kind := _KINDS[scheme], values, "method.")
    choice = choice.scaled(budget.baselines) if isinstance(choice, Scheme) else choice
    return validated(kind, vars(choice) | dict(changes), "method.")


def permitted_learners(keys: SearchKeys, budget: Budget, choice: Choice, actions: Actions) -> tuple[Learner, ...]:
    """In the order in which the search tries them."""
    searched = isinstance(choice, Mechanisms) and choice.solver_search
    if isinstance(choice, Mechanisms) and not searched and keys.learners not in (None, ("ppo",)):
        raise UserError(f"method={keys.method} fixes the learner to ppo, so it takes no other `learners`")
    names = keys.learners or (learners_for(actions) if searched else ["ppo"])
    named = {name: budget_learner(budget, name) for name in names}
    if len(named) > 1 and not searched:
        raise UserError(f"method={keys.method} trains with one fixed learner; give one in `learners`, or none for ppo")
    for name in named:
        check_actions(name, actions)
    return tuple(named[name] for name in learners_for(actions) if name in named)


def control_reward(control: Control, task: str) -> str:
    if control.reward == "native":
        return NATIVE_REWARD
    if control.reward != "sparse":
        return read_source(control.reward)
    paths = {path.parent.name: path for path in bundled("programs").glob("*/sparse.py")}
    if task not in paths:
        raise UserError(f"{task} has no sparse reward; give one as method.reward=FILE (in compare, sparse=FILE)")
    return read_source(paths[task])


def ready_control(source: str, setup: Setup) -> Ready:
    """It trains as deep as the budget's last rung, so no search's champion has had longer."""
    budget, learner = setup.budget, setup.learners[0]
    if source != NATIVE_REWARD:
        require(setup.checker, source, "reward", "method.reward")
    unit, seeds = learner.envs * learner.rollout, budget.baselines.seeds
    if not (steps := min(budget.rungs[-1].steps, budget.steps // seeds // unit * unit)):
        raise UserError(f"budget.steps={budget.steps:,} is less than the {seeds * unit:,} that this method needs")
    design = Design(RAW_OBSERVATION, source, learner)
    plan = Plan(steps, lane_seeds(setup.seed, seeds), budget.baselines.episodes, [Candidate(design, Origin("given"))])
    plan = dataclasses.replace(plan, purposes={design.id: "control"})
    return Ready({"reward": program_id(source)}, lambda *_: Given(plan), Forecast([Planned(steps, 1, seeds)]))


def ready_scheme(scheme: Scheme, setup: Setup, earlier_steps: int | None) -> Ready:
    """A resumed run keeps its depth, so a raised budget buys more generations."""
    if setup.observations:
        raise UserError("this method takes only `start` files that define a reward")
    if len(setup.controls) > scheme.size(0):
        raise UserError(f"`start` has more files than the {scheme.size(0)} places of a generation; raise method.first")
    scheme = dataclasses.replace(scheme, steps=scheme.steps or earlier_steps)
    schedule = schedule_for(scheme, setup.budget, setup.learners[0], Episodes.public(setup.probe).graded)
    settings = vars(scheme) | {"steps": schedule.confirmation.steps}
    return Ready(settings, partial(Generational, setup, schedule), of_schedule(schedule, len(setup.controls)))


def ready_farl(mechanisms: Mechanisms, setup: Setup, conditions: Conditions, inheritance: Inheritance) -> Ready:
    farl = FarlSetup(**vars(setup), conditions=conditions, mechanisms=mechanisms, inheritance=inheritance)
    if (first_wave := farl.ladder.cost(0)) > setup.budget.steps:
        raise UserError(
            f"budget.steps={setup.budget.steps:,} is less than the first wave's {first_wave:,}; "
            "raise it, or choose a smaller budget such as budget=smoke"
        )
    return Ready(vars(mechanisms), partial(Farl, farl), of_ladder(farl))
