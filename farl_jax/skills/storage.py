"""Pretrained backbones and adapters on disk, as Flax's msgpack."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.serialization
import platformdirs

from farl_jax.errors import UserError
from farl_jax.runs.files import write_whole
from farl_jax.runs.ledger import FORMAT, check_format
from farl_jax.skills.backbones import Architecture, SmallBackbone
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.loading import LoadedBenchmark
from farl_jax.skills.policy import Frozen
from farl_jax.skills.pretraining import Pretrained, pretrain
from farl_jax.skills.settings import Pretraining
from farl_jax.tasks.interface import Interface
from farl_jax.tasks.loading import digest_of

BACKBONE = "backbone.msgpack"
_RECIPE = ("backbones.py", "demonstrations.py", "policy.py", "pretraining.py")  # a change in these outdates the cache


class Stored(NamedTuple):
    pretrained: Pretrained
    interface: Interface
    instructions: list[str]


def save_tree(path: Path, tree: Any) -> None:
    """Of dicts, lists, strings and arrays."""
    write_whole(path, flax.serialization.msgpack_serialize(tree))


def load_tree(path: Path) -> Any:
    try:
        return flax.serialization.msgpack_restore(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error


def cached_backbone(
    benchmark: LoadedBenchmark, architecture: Architecture, settings: Pretraining, say: Callable[[str], None]
) -> Path:
    """The file of this pretraining in the user's cache, which is made if it is not there."""
    world, recipe = benchmark.world, [Path(__file__).with_name(name).read_text(encoding="utf-8") for name in _RECIPE]
    digest = digest_of(repr([world.digest, world.physics, settings, recipe]).encode())
    path = Path(platformdirs.user_cache_dir("farl-jax"), "backbones", f"{world.name}-{architecture}-{digest}.msgpack")
    if not path.is_file():
        say(f"pretraining the {architecture} on {settings.demonstrations} demonstrations of each atomic task")
        frozen, base, frames, wandering = pretrain(benchmark, architecture, settings)
        told = [FORMAT, architecture, dataclasses.asdict(world.interface), benchmark.definition.instructions]
        arrays = {"weights": frozen.weights, "base": base, "frames": frames._asdict(), "wandering": wandering}
        save_tree(path, {"about": json.dumps(told), **arrays})
    return path


def load_backbone(path: Path) -> Stored:
    stored = load_tree(path)
    version, *about = json.loads(stored["about"])
    check_format(version, path)
    architecture, interface, instructions = about[0], Interface.from_json(about[1]), about[2]
    backbone = SmallBackbone.of(architecture, interface, instructions)
    frozen = Frozen(backbone, stored["weights"], backbone.encode(instructions))
    pretrained = Pretrained(frozen, stored["base"], Frames(**stored["frames"]), stored["wandering"])
    return Stored(pretrained, interface, instructions)
