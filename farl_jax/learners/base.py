"""The interface between a learning algorithm and the population engine."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import flax.struct
import jax
from pydantic import BeforeValidator

from farl_jax.learners.networks import Layers, apply_network, init_network, load_module
from farl_jax.learners.settings import Activation, Count, Fraction, Hidden, Rate, StepCount, static_field
from farl_jax.references import to_json
from farl_jax.tasks.interface import Actions, Box, Discrete

# The exploration profiles of FARL's Table A9. The engine adds the novelty bonus of the last two itself.
Profile = Literal["native", "entropy", "coverage", "long_warmup", "novelty", "targeted_novelty"]
NOVELTY_PROFILES: tuple[Profile, ...] = ("novelty", "targeted_novelty")


class SearchRange(NamedTuple):
    """The interval in which a hyperparameter is tuned, and whether it is sampled on a logarithmic scale."""

    low: float
    high: float
    log: bool = False


class ReplaySettings(NamedTuple):
    """What the engine needs to know to keep a replay buffer for a learner. `OffPolicyLearner` explains each field."""

    size: int
    updates: int
    batch_size: int
    n_step: int
    warmup: int
    normalize_rewards: bool = False
    recency: float = 0.0


class MlpPolicy(NamedTuple):
    """A deterministic policy as plain layers. `squashed` says that continuous actions pass through tanh."""

    layers: Layers
    layer_norm: bool = False
    squashed: bool = False


class Learner(flax.struct.PyTreeNode):
    """A learning algorithm with its hyperparameters. It is written for one policy, and the engine batches it.

    A subclass becomes a frozen dataclass and a pytree, and must define `init`, `act`, `greedy_action` and `update`.
    Its fields are its hyperparameters, and each needs a default. A `float`, `int` or `bool` field is traced, so lanes
    that differ in it share one compiled step and a search can tune it. A field that fixes an array's shape is declared
    with `static_field`.

    Attributes:
        name: The learner's name in keys, prompts and results. It defaults to the class's name in lower case.
        metric_names: The names of the numbers that `update` reports, at most eight.
        action_spaces: The kinds of action that the learner supports.
        search_space: The ranges in which FARL tunes hyperparameters if the proposer gives none.
        resumable: Whether a short training is the beginning of a longer one, so that a promoted lane can resume.
        takes_critic_features: Whether `init` and `update` read their observations through `for_actor` and `for_critic`,
            so that a design's `observe_critic` can feed the critic. A subclass does not inherit this.
        learning_rate: The initial step size.
        learning_rate_decay: The share of the learning rate that `learning_rate_at` has removed by the end of training.
        gamma: The discount factor.
        episode_limit: The step at which training episodes are truncated, or 0 for the task's own horizon.
        normalize_observations: Whether the engine scales observations by their running mean and variance.
        hidden: The widths of the default MLP's hidden layers.
        activation: The default MLP's activation function.
        network: A Flax module that replaces the MLP's hidden layers. A linear output layer is added to it.
        envs: The number of environments that each lane steps in parallel.
        rollout: The number of steps in each environment between two calls of `update`.
    """

    name: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]] = ()
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    search_space: ClassVar[Mapping[str, SearchRange]] = {
        "learning_rate": SearchRange(1e-4, 3e-3, log=True),
        "gamma": SearchRange(0.95, 0.999),
    }
    resumable: ClassVar[bool] = True
    takes_critic_features: ClassVar[bool] = False

    learning_rate: Rate = 1e-3
    learning_rate_decay: Fraction = 0.9
    gamma: Fraction = 0.98
    episode_limit: StepCount = 0
    normalize_observations: bool = True
    hidden: Hidden = static_field((64, 64))
    activation: Activation = static_field("tanh")
    network: Annotated[Any, BeforeValidator(load_module)] = static_field(None)
    envs: Count = static_field(8)
    rollout: Count = static_field(64)

    def __init_subclass__(cls) -> None:
        defined = vars(cls)
        cls.name = defined.get("name", cls.__name__.lower())
        cls.takes_critic_features = defined.get("takes_critic_features", False)
        # These two describe a parent's networks, so they no longer hold for a subclass that has its own.
        for method, description in (("greedy_action", "as_mlp"), ("init", "accepts_padding")):
            if method in defined and description not in defined:
                setattr(cls, description, getattr(Learner, description))
        super().__init_subclass__()

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array) -> Any:
        """Return the learner's first state.

        Args:
            key: A random key.
            actions: The task's action space.
            obs: An example observation of shape [features]. It is all ones, unless the learner `accepts_padding`.

        Returns:
            A pytree with an attribute `actor`, such as a NamedTuple. The actor is all that is stored as the policy,
            and must be nested dicts and lists of arrays.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `init`")

    def act(self, actor: Any, actions: Actions, obs: jax.Array, key: jax.Array) -> jax.Array:
        """Return exploring actions for observations of shape [batch, features].

        Discrete actions have shape [batch]. Continuous ones have shape [batch, actions.size], and the engine clips
        them to [-1, 1] and maps that onto the task's bounds.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `act`")

    def greedy_action(self, actor: Any, actions: Actions, obs: jax.Array) -> jax.Array:
        """Return the deterministic actions by which the policy is scored, with the same shapes as `act`."""
        raise NotImplementedError(f"{type(self).__name__} does not define `greedy_action`")

    def update(self, state: Any, actions: Actions, data: Any, key: jax.Array, progress: jax.Array) -> tuple[Any, Any]:
        """Learn from one iteration's data.

        Args:
            state: The state from `init` or from the last update.
            actions: The task's action space.
            data: The last rollout, as an `Experience` of shape [rollout, envs, ...]. A learner with a `replay` gets a
                `ReplayBatch` of shape [updates, batch_size, ...] instead.
            key: A random key.
            progress: The share of training that is done, from 0 to 1.

        Returns:
            The next state, and a vector with a value for each of `metric_names`.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define `update`")

    def init_network(self, key: jax.Array, obs: jax.Array, outputs: int, gain: float = 1.0, bias: Any = 0.0) -> Any:
        """Return the parameters of the learner's `network` or MLP, for inputs like `obs` of shape [features].

        The last layer has `outputs` units. Its initial weights are scaled by `gain`, and its biases are `bias`.
        """
        return init_network(key, self.network, self.hidden, obs, outputs, gain, bias)

    def apply_network(self, params: Any, x: jax.Array, layer_norm: bool = False) -> jax.Array:
        """Map inputs [batch, features] to [batch, outputs] with parameters from `init_network`."""
        return apply_network(self.network, params, x, self.activation, layer_norm)

    def learning_rate_at(self, progress: jax.Array) -> jax.Array:
        """Return the learning rate when the share `progress` of training is done."""
        return self.learning_rate * (1 - self.learning_rate_decay * progress)

    def check(self) -> None:
        """Raise a `UserError` for hyperparameters that are valid one by one, but not together."""

    @property
    def replay(self) -> ReplaySettings | None:
        """The replay buffer that the engine keeps for the learner, or None if it learns from the last rollout."""
        return None

    @property
    def sample_reuse(self) -> float:
        """How often each environment step is learned from. Of two designs with equal scores, the lower one wins."""
        return 1

    def accepts_padding(self) -> bool:
        """Tell whether zeros appended to the observation leave the learner's results unchanged.

        If so, lanes with different observation programs share one compiled update, and `init` gets an example
        that is zero in the padding. Otherwise the learner sees exactly its observation program's features.
        """
        return False

    def with_profile(self, profile: Profile, steps: int) -> Self:
        """Return the learner as it runs under an exploration profile, in a training of `steps` steps."""
        return self

    def as_mlp(self, actor: Any) -> MlpPolicy | None:
        """Return the deterministic policy as plain layers for the NumPy export, or None if it is no such MLP."""
        return None

    def hyperparameters(self) -> dict[str, Any]:
        """Return every hyperparameter in the form in which a run stores it."""
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        network = values.pop("network")
        return values if network is None else values | {"network": to_json(network)}
