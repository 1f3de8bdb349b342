"""The `llm.KEY` settings, their defaults, and the check that the chosen provider accepts those that were given."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from annotated_types import Ge, Le, MinLen
from pydantic import HttpUrl

from farl_jax.errors import UserError, unknown
from farl_jax.learners.settings import NonNegative
from farl_jax.records import validated
from farl_jax.references import is_reference, reference_to

Llm = Literal["builtin", "anthropic", "openai", "manual", "replay"]
# The price of a million input tokens and of a million output tokens, in US dollars. The SDK does not provide prices.
PRICES = {
    "claude-opus-5-6": (4.0, 20.0),
    "claude-sonnet-5-6": (2.0, 10.0),
    "claude-haiku-5-5": (0.1, 0.5),
    "claude-fable-5-2": (8.0, 40.0),
}
# A run does not store these settings, so they may change when it is resumed. A URL can contain an API key.
_UNSTORED = ("base_url", "concurrency", "retries", "images", "together")
# The settings of the providers that call a server.
_SERVED = ("model", "effort", "max_tokens", "repairs", "max_usd", "max_tokens_total", "usd_per_million", *_UNSTORED)
# The settings that each built-in provider accepts.
_KEYS = {
    "anthropic": _SERVED,
    "openai": _SERVED,
    "manual": ("model", "repairs", "images", "together"),
    "replay": ("replies", "repairs"),
}
# The settings that a user's own provider accepts.
_CUSTOM_KEYS = ("model", "repairs", "max_usd", "max_tokens_total", "concurrency", "retries", "images", "together")
_DEFAULT_MODELS = {"anthropic": "claude-opus-5-6", "manual": "unnamed", "replay": "recorded"}
Name = Annotated[str, MinLen(1)]


@dataclass(frozen=True)
class LlmSettings:
    """The values of the `llm.KEY` settings.

    Attributes:
        model: A model's name, or several names that take requests in turn.
        effort: The reasoning effort, or None for the model's default.
        max_tokens: The maximum number of tokens in one reply, including thinking.
        repairs: The number of attempts to repair one design, and of further calls to get a readable, complete reply.
        max_usd: The spending in US dollars at which the search stops.
        max_tokens_total: The total number of tokens at which the search stops, if any.
        usd_per_million: The prices of a million input and output tokens for all models, or None to use `PRICES`.
        base_url: The server's URL, or None for the SDK's default.
        concurrency: The maximum number of requests in flight.
        retries: The number of further attempts at a request after a transient failure.
        replies: The earlier run or the folder of reply files that `llm=replay` reads.
        images: Whether prompts come with images. None stands for the provider's default.
        together: Whether a wave's requests for designs share calls, and new rewards get a look before they train.
    """

    model: Name | Annotated[tuple[Name, ...], MinLen(1)] = _DEFAULT_MODELS["anthropic"]
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    max_tokens: Annotated[int, Ge(1)] = 32_000
    repairs: Annotated[int, Ge(0), Le(10)] = 2
    max_usd: NonNegative = 25.0
    max_tokens_total: Annotated[int, Ge(0)] | None = None
    usd_per_million: tuple[NonNegative, NonNegative] | None = None
    base_url: HttpUrl | None = None
    concurrency: Annotated[int, Ge(1), Le(256)] = 8
    retries: Annotated[int, Ge(0), Le(20)] = 5
    replies: str | None = None
    images: bool | None = None
    together: bool = True

    @property
    def models(self) -> tuple[str, ...]:
        return (self.model,) if isinstance(self.model, str) else self.model

    @property
    def url(self) -> str | None:
        return str(self.base_url) if self.base_url else None

    def prices(self, model: str) -> tuple[float, float]:
        """Return the model's prices for a million input tokens and a million output tokens, in US dollars."""
        return self.usd_per_million or PRICES[model]

    def stored(self) -> dict[str, Any]:
        """Return the settings that a run stores."""
        return {name: value for name, value in vars(self).items() if name not in _UNSTORED}


def llm_name(llm: Any) -> str:
    """Return the name of a built-in provider, or the reference to a user's own."""
    return llm if isinstance(llm, str) else reference_to(llm if isinstance(llm, type) else type(llm))


def llm_settings(provider: Any, values: Mapping[str, Any]) -> LlmSettings | None:
    """Return the checked `llm.KEY` settings for a provider, or None for the built-in proposer."""
    llm, settings = llm_name(provider), validated(LlmSettings, values, "llm.")
    if is_reference(llm):  # A user's own provider reports what each call cost.
        if unused := sorted(values.keys() - set(_CUSTOM_KEYS)):
            raise UserError(
                f"llm.{unused[0]} has no effect on your own provider, which takes {', '.join(_CUSTOM_KEYS)}"
            )
        return dataclasses.replace(
            settings, model=settings.model if "model" in values else "unnamed", usd_per_million=(0.0, 0.0)
        )
    if llm not in get_args(Llm):
        raise UserError(f"{unknown('llm', llm, get_args(Llm))} Or give your own provider as package.module:Name.")
    for key in values:
        if key not in _KEYS.get(llm, ()):
            accepted_by = " or ".join(f"llm={name}" for name, keys in _KEYS.items() if key in keys)
            raise UserError(f"llm.{key} needs {accepted_by}; llm={llm} has no such setting")
    if llm == "builtin":
        return None
    if "model" not in values:
        if llm == "openai":
            raise UserError("llm=openai needs llm.model=NAME, as the server calls it")
        settings = dataclasses.replace(settings, model=_DEFAULT_MODELS[llm])
    if settings.images is None:  # Another server's model may be unable to see, and such servers fail in many ways.
        sees = llm in ("anthropic", "manual") or (llm == "openai" and not settings.base_url)
        settings = dataclasses.replace(settings, images=sees)
    if llm == "replay" and not settings.replies:
        raise UserError("llm=replay needs llm.replies=DIR: an earlier run, or a folder of reply files")
    if llm in ("manual", "replay"):
        # The high concurrency lets the person who answers see all of a wave's prompts at once.
        return dataclasses.replace(settings, usd_per_million=(0.0, 0.0), concurrency=256)
    if llm == "openai" and urlsplit(settings.url or "").hostname in ("localhost", "127.0.0.1", "::1"):
        return dataclasses.replace(settings, usd_per_million=settings.usd_per_million or (0.0, 0.0))
    for model in settings.models:
        if not (settings.usd_per_million or model in PRICES):
            cause = unknown("llm.model", model, PRICES) if llm == "anthropic" else f"{model!r} has no known price."
            raise UserError(f"{cause} Give its prices as llm.usd_per_million=[INPUT,OUTPUT], or [0,0] if it is free.")
    return settings


def proposer_name(llm: str, settings: LlmSettings | None) -> str:
    """Return the proposer's name for display, with its models or the source of its recorded replies."""
    if settings is None:
        return "builtin (no LLM)"
    return f"{llm} ({settings.replies or ', '.join(settings.models)})"


def describe_limits(settings: LlmSettings | None) -> str:
    """Describe the spending limits as the end of a sentence, such as ", up to $25". Without limits it is empty."""
    if settings is None:
        return ""
    costs_money = any(max(settings.prices(model)) > 0 for model in settings.models)
    tokens = [] if settings.max_tokens_total is None else [f"{settings.max_tokens_total:,} tokens"]
    limits = [f"${settings.max_usd:g}"] * costs_money + tokens
    return f", up to {' or '.join(limits)}" if limits else ""
