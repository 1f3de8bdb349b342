"""Instruction-conditioned policies with low-rank adapters: the interface, and two small ones in Flax."""

from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Literal, Protocol, get_args

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.learners.networks import matmul
from farl_jax.references import from_json, instantiate, is_reference, reference_to, to_json
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Actions, Interface

Architecture = Literal["mlp", "transformer"]
RANK, ALPHA = 16, 16


class Backbone(Protocol):
    """An instruction-conditioned policy that SEES adapts. It must be a frozen dataclass, which a run can store."""

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        """Return an array with a row for each instruction. It is always given all of a benchmark's atomic tasks."""

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array, instruction: jax.Array) -> tuple[Any, Any]:
        """Return the backbone's weights, and the parameters of an adapter that changes nothing.

        Args:
            key: A random key.
            actions: The benchmark's action space.
            obs: The demonstrations' observations, of shape [frames, features].
            instruction: The encoded instruction of each frame.

        Returns:
            Two trees of dicts and lists of arrays. The weights are a dict. If it has an entry `params`, that entry is
            trained on the demonstrations; a backbone that is already pretrained keeps its weights under other names.
        """

    def apply(self, weights: Any, lora: Any, obs: jax.Array, instruction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the actions' logits or means [batch, actions], and the features [batch, any] that the heads read.

        `lora` has the adapter's parameters. During behaviour cloning it is an empty dict.
        """


class Linear(nn.Module):
    """x (W + (alpha / r) A B) + b. Without variables in the collection `lora`, x W + b."""

    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        rows, initial = x.reshape(-1, x.shape[-1]), nn.initializers.lecun_normal()
        y = matmul(rows, self.param("w", initial, (x.shape[-1], self.size)))
        if self.is_initializing() or self.has_variable("lora", "a"):
            a = self.variable("lora", "a", lambda: initial(self.make_rng("params"), (x.shape[-1], RANK)))
            b = self.variable("lora", "b", jnp.zeros, (RANK, self.size))
            y += ALPHA / RANK * matmul(matmul(rows, a.value), b.value)
        return (y + self.param("b", nn.initializers.zeros, (self.size,))[None]).reshape(*x.shape[:-1], self.size)


class Mlp(nn.Module):
    """The instruction scales and shifts the input and the first layer (FiLM, Perez et al., 2018)."""

    actions: int
    width: int = 128

    @nn.compact
    def __call__(self, values: jax.Array, bag: jax.Array) -> tuple[jax.Array, jax.Array]:
        x, told = values.reshape(len(values), -1), nn.relu(nn.Dense(32)(bag))
        x = Linear(self.width)(x * nn.sigmoid(nn.Dense(x.shape[-1])(told)) * 2)
        x = nn.relu(x * (1 + nn.Dense(self.width)(told)) + nn.Dense(self.width)(told))
        x += nn.relu(Linear(self.width)(x))
        x += nn.relu(Linear(self.width)(x))
        return Linear(self.actions)(x), x


class Transformer(nn.Module):
    """A token a field. The instruction's token attends to them all, and the last layer computes that one alone."""

    actions: int
    fields: tuple[tuple[int, ...], ...]
    width: int = 48
    heads: int = 4
    layers: int = 2

    @nn.compact
    def __call__(self, values: jax.Array, bag: jax.Array) -> tuple[jax.Array, jax.Array]:
        longest = max(map(len, self.fields))
        index = np.array([own + (values.shape[1],) * (longest - len(own)) for own in self.fields])
        grouped = jnp.pad(values, ((0, 0), (0, 1), (0, 0)))[:, index].reshape(len(values), len(index), -1)
        told = nn.Dense(self.width)(bag)[:, None]
        places = self.param("places", nn.initializers.normal(1.0), (1, len(index), self.width))
        x = jnp.concatenate([told, Linear(self.width)(grouped) + places], axis=1)
        for layer in range(self.layers):
            normed, asking = nn.LayerNorm()(x), 1 if layer == self.layers - 1 else None
            x = x[:, :asking] + Linear(self.width)(self._attention(normed[:, :asking], normed))
            x += Linear(self.width)(nn.relu(Linear(2 * self.width)(nn.LayerNorm()(x))))
        features = nn.relu(Linear(2 * self.width)(nn.LayerNorm()(x[:, 0])))
        return Linear(self.actions)(features), features

    def _attention(self, asking: jax.Array, tokens: jax.Array) -> jax.Array:
        q, k, v = (Linear(self.width)(x).reshape(*x.shape[:2], self.heads, -1) for x in (asking, tokens, tokens))
        return nn.dot_product_attention(q, k, v).reshape(asking.shape)


@dataclass(frozen=True)
class SmallBackbone:
    """Reads the raw observation, and an instruction as a bag of the words in its `vocabulary`."""

    network: nn.Module
    vocabulary: tuple[str, ...]

    @classmethod
    def of(cls, architecture: Architecture, interface: Interface, instructions: Sequence[str]) -> "SmallBackbone":
        fields, actions = tuple(tuple(np.ravel(f.index).tolist()) for f in interface.fields), interface.actions.size
        network = Mlp(actions) if architecture == "mlp" else Transformer(actions, fields)
        return cls(network, tuple(sorted({word for text in instructions for word in words(text)})))

    def init(self, key: jax.Array, actions: Actions, obs: jax.Array, instruction: jax.Array) -> tuple[Any, Any]:
        """Untrained weights that scale observations like `obs`, and a LoRA that changes nothing."""
        weights = {"centre": obs.mean(axis=0), "scale": 1 / jnp.maximum(obs.std(axis=0), 1e-3)}
        variables = self.network.init(key, _values(weights, obs[:1]), instruction[:1])
        return weights | {"params": variables["params"]}, variables["lora"]

    def encode(self, instructions: Sequence[str]) -> np.ndarray:
        return np.array([np.isin(self.vocabulary, words(text)) for text in instructions], np.float32)

    def apply(self, weights: Any, lora: Any, obs: jax.Array, instruction: jax.Array) -> Any:
        """The features include the input: cloning alone drops what tells "done" from the last step before it."""
        values = _values(weights, obs)
        out: Any = self.network.apply({"params": weights["params"], "lora": lora}, values, instruction)
        return out[0], jnp.concatenate([jax.nn.standardize(out[1]), values[..., 0]], axis=1)


def choose_backbone(given: Any) -> tuple[str, Any]:
    """Return a backbone's name, and the JSON from which `build_backbone` makes it.

    `given` is `mlp`, `transformer`, a `Backbone`, or the `package.module:Name` of one.
    """
    if isinstance(given, str) and not is_reference(given):
        if given not in get_args(Architecture):
            raise UserError(f"{unknown('backbone', given, get_args(Architecture))} Or give package.module:Name.")
        return given, given
    backbone = instantiate(given, {}, "backbone", ("encode", "init", "apply"))
    if not (is_dataclass(backbone) and backbone.__hash__):
        raise UserError(f"the backbone {reference_to(type(backbone))} must be a frozen dataclass")
    return reference_to(type(backbone)), to_json(backbone)


def build_backbone(stored: Any, interface: Interface, instructions: Sequence[str]) -> Backbone:
    """Return the backbone that `choose_backbone` described."""
    return SmallBackbone.of(stored, interface, instructions) if isinstance(stored, str) else from_json(stored)  # type: ignore[arg-type]


def _values(weights: Any, obs: jax.Array) -> jax.Array:
    """Each value twice: standardised, and magnified about zero, where an offset to a thing matters most."""
    scale = weights["scale"][None]
    return jnp.stack([jnp.clip((obs - weights["centre"][None]) * scale, -5, 5), jnp.tanh(4 * obs * scale)], axis=-1)
