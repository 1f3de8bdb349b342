"""Loads a search's method, and chooses the learners that it may use."""

from collections.abc import Mapping, Sequence
from typing import Any

from farl_jax.api.configs import load_config
from farl_jax.api.keys import field_names
from farl_jax.bundled import bundled
from farl_jax.designs.design import NATIVE_REWARD
from farl_jax.errors import UserError, unknown
from farl_jax.learners import Learner, LearnerLike, learners_for
from farl_jax.learners.checking import check_learner
from farl_jax.methods.budget import Budget
from farl_jax.methods.eureka import Eureka
from farl_jax.methods.farl.method import Farl
from farl_jax.methods.first_guess import FirstGuess
from farl_jax.methods.fixed import Control
from farl_jax.methods.halving import Halving
from farl_jax.methods.independent import Independent
from farl_jax.methods.limen import Limen
from farl_jax.methods.method import Method
from farl_jax.methods.r2e import R2e
from farl_jax.methods.revolve import Revolve
from farl_jax.methods.rf_agent import RfAgent
from farl_jax.programs.source import read_source
from farl_jax.records import validated
from farl_jax.references import instantiate, is_reference, reference_to
from farl_jax.tasks.interface import Interface

# The built-in method classes, by the value of `scheme` in a method file.
_SCHEMES: dict[str, Any] = {
    "farl": Farl,
    "halving": Halving,
    "first_guess": FirstGuess,
    "r2e": R2e,
    "eureka": Eureka,
    "limen": Limen,
    "revolve": Revolve,
    "rf_agent": RfAgent,
    "independent": Independent,
    "control": Control,
}
METHOD_KEYS = field_names(*_SCHEMES.values())


def load_method(source: Any, changes: Mapping[str, Any], budget: Budget, task: Any = None) -> tuple[str, Method]:
    """Return a method's name, and the method with the user's changes to its settings.

    Args:
        source: The name of a file in `experiments/method`, a path to such a file, `package.module:Name`, or an object.
        changes: The values of the `method.KEY` keys.
        budget: The budget, which scales the sizes in a generational method's file.
        task: The task as the user gave it, by which the method `sparse` finds its reward.
    """
    if not isinstance(source, str) or (is_reference(source) and not source.lower().endswith((".yaml", ".yml"))):
        method = instantiate(source, changes, "method", ("start",))
        return "farl" if type(method) is Farl else reference_to(type(method)), method
    values = load_config("method", source)
    if (scheme := str(values.pop("scheme", "farl"))) not in _SCHEMES:
        raise UserError(unknown("scheme", scheme, _SCHEMES))
    method = validated(_SCHEMES[scheme], values, "method.")
    if hasattr(method, "scaled"):
        method = method.scaled(budget.baselines)
    method = validated(_SCHEMES[scheme], vars(method) | dict(changes), "method.")
    return source, Control(_control_reward(method.reward, task)) if scheme == "control" else method


def permitted_learners(
    requested: Sequence[LearnerLike] | None,
    method_name: str,
    allows_several: bool,
    budget: Budget,
    interface: Interface,
) -> tuple[Learner, ...]:
    """Return the learners that a search may use, in the order in which it tries them.

    If the user requested none, they are those of the budget's `learners` that fit the task, or all built-in ones that
    fit if it lists none. A method that does not allow several gets PPO alone. Learners that the user wrote come
    before the built-in ones.
    """
    order, by_name = learners_for(interface.actions), dict[str, Learner]()
    if budget.learners and allows_several and not requested:
        if not (fitting := tuple(name for name in budget.learners if name in order)):
            raise UserError(f"none of budget.learners fits this task's actions; add one of {', '.join(order)}")
        order = fitting
    for learner in map(budget.learner, requested or (order if allows_several else ["ppo"])):
        if by_name.setdefault(learner.name, learner) != learner:
            raise UserError(f"two of the learners are named {learner.name!r}; a search tunes each from one of them")
    if len(by_name) > 1 and not allows_several:
        raise UserError(f"method={method_name} trains with one fixed learner; give one in `learners`, or none for ppo")
    for learner in by_name.values():
        check_learner(learner, interface.actions, interface.visible)
    return tuple(
        sorted(by_name.values(), key=lambda learner: order.index(learner.name) if learner.name in order else -1)
    )


def _control_reward(reward: str, task: Any) -> str:
    """Return the source of a control method's fixed reward, which is given as `native`, `sparse` or a file."""
    if reward == "native":
        return NATIVE_REWARD
    if reward != "sparse":
        return read_source(reward)
    paths = {path.parent.name: path for path in bundled("programs").glob("*/sparse.py")}
    if task not in paths:
        name = task if isinstance(task, str) else "this task"
        raise UserError(f"{name} has no sparse reward; give one as method.reward=FILE (in compare, sparse=FILE)")
    return read_source(paths[task])
