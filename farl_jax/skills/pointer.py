"""The policy network of the backbones `pointer` and `vla`, in which the instruction points at what the task is about.

Whatever it points at arrives at the same inputs of the trunk. So an adapter that learns to reach one thing has learned
to reach the others too. In a network where each thing has inputs of its own, it would not have.
"""

import flax.linen as nn
import jax

ADAPTED_LAYERS = "*/trunk_*"  # An adapter changes how the policy acts, and not what an instruction points at.


class PointerPolicy(nn.Module):
    """A residual MLP that reads the items to which the instruction attends, the whole scene, and the instruction.

    Attributes:
        actions: The number of action outputs.
        pointers: The number of attention heads, each of which picks one item.
        width: The width of the hidden layers.
    """

    actions: int
    pointers: int = 4
    width: int = 128

    @nn.compact
    def __call__(self, items: jax.Array, scene: jax.Array, instruction: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Map `items` [batch, items, values], and `scene` and `instruction` [batch, any], to outputs and features."""
        batch, count, _ = items.shape
        attention = nn.softmax(nn.Dense(self.pointers * count)(instruction).reshape(batch, self.pointers, count))
        x = nn.Dense(self.width, name="trunk_items")((attention @ items).reshape(batch, -1))
        # These start at zero, so that cloning finds the way through the pointers first.
        x += nn.Dense(self.width, use_bias=False, kernel_init=nn.initializers.zeros, name="trunk_scene")(scene)
        x = nn.relu(x + nn.Dense(self.width, use_bias=False, kernel_init=nn.initializers.zeros)(instruction))
        x += nn.relu(nn.Dense(self.width, name="trunk_1")(x))
        x += nn.relu(nn.Dense(self.width, name="trunk_2")(x))
        return nn.Dense(self.actions, name="trunk_out")(x), x
