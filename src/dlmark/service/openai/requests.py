"""What the bodies of all requests share. A field that is not declared is refused by name."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from dlmark.core.settings import Setting, declared, given
from dlmark.decoding.settings import Sampling
from dlmark.generation.answer_log import user_of
from dlmark.service.schemas import Bounded, Watermarking
from dlmark.service.writing.messages import Brief
from dlmark.service.writing.sampling import OPERATORS_ONLY

# Clients send these by default. With such a value they ask for nothing, so they can be honoured.
_ASKS_NOTHING: dict[str, list[Any]] = {
    "annotations": [[]],
    "background": [False],
    "best_of": [1],
    "echo": [False],
    "function_call": ["none", "auto"],
    "functions": [[]],
    "ignore_eos": [False],
    "include": [[], ["reasoning.encrypted_content"]],
    "include_obfuscation": [False],
    "include_stop_str_in_output": [False],
    "length_penalty": [1],
    "logit_bias": [{}],
    "logprobs": [False, []],
    "max_tokens": [-1],
    "min_p": [0],
    "min_tokens": [0],
    "modalities": [["text"]],
    "parallel_tool_calls": [True],
    "repetition_penalty": [1],
    "response_format": [{"type": "text"}],
    "service_tier": ["auto", "default"],
    "skip_special_tokens": [True],
    "stop_token_ids": [[]],
    "suffix": [""],
    "tool_calls": [[]],
    "tool_choice": ["auto"],
    "tools": [[]],
    "top_a": [0],
    "top_k": [-1],
    "top_logprobs": [0],
    "truncation": ["disabled"],
    "typical_p": [1],
    "use_beam_search": [False],
    "verbosity": ["medium"],
}
_LABELS = (  # they change no output
    "cache_control",
    "metadata",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "user",
)
_LEAST_TOP_P = 1e-9  # OpenAI takes 0 for the likeliest token alone
_MOST_FLOAT = 1e30  # logits are float32, which ends at 3e38


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    # Beyond the above, for this part of a request.
    asks_nothing: ClassVar[dict[str, list[Any]]] = {}
    labels: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if not cls._is_idle(name, value)}

    @classmethod
    def _is_idle(cls, name: str, value: Any) -> bool:
        if name == "logprobs" and value == 0:  # 0 asks for something, though it equals false
            return value is False
        idle = [None, *_ASKS_NOTHING.get(name, ()), *cls.asks_nothing.get(name, ())]
        return value in idle or (name in (*_LABELS, *cls.labels) and name not in cls.model_fields)


def _field_of(one: Setting) -> tuple[Any, Any]:
    kind: Any = Literal[tuple(one.choices)] if one.choices else one.kind
    bounds: dict[str, Any] = {"ge": one.least, "gt": one.above, "le": one.most, "lt": one.below}
    if one.kind is float and one.most is None:
        bounds["le"] = _MOST_FLOAT
    return kind | None, Field(None, description=one.help, **bounds)


if TYPE_CHECKING:
    _Diffusion = Body
else:
    _Diffusion = create_model(
        "Diffusion",
        __base__=Body,
        **{
            one.name: _field_of(one)
            for one in declared(Sampling)
            if one.name not in ("length", *OPERATORS_ONLY)
        },
    )


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_stops(value: Any) -> Any:
    stops = as_list(value)
    return [stop for stop in stops if stop != ""] if isinstance(stops, list) else stops


class StreamOptions(Body):
    include_usage: bool = False
    include_drafts: bool = Field(
        default=False, description="Add the partly masked answer at each step."
    )


class Asking(Bounded, _Diffusion):
    """What all routes take."""

    model: str | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    n: int = Field(1, ge=1, le=128)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Annotated[
        list[Annotated[str, Field(max_length=256)]],
        Field(max_length=16),
        BeforeValidator(_as_stops, json_schema_input_type=str | list[str]),
    ] = []  # noqa: RUF012 (pydantic copies it)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    tag: int | None = Field(None, description="One of the token's. Its own overrides it.")
    watermarking: Watermarking = True
    user: Any = Field(None, description="The answer log gets a keyed hash of it.")
    safety_identifier: Any = Field(None, description="Likewise, if there is no `user`.")

    @abstractmethod
    def brief(self) -> Brief: ...

    def _brief(self, prompts: list[Any], length: dict[str, int | None], **more: Any) -> Brief:
        [(name, tokens)] = length.items()
        sampling = given(Sampling, {**vars(self), "length": tokens})
        if self.top_p == 0:
            sampling["top_p"] = _LEAST_TOP_P
        return Brief(
            prompts,
            sampling,
            n=self.n,
            seed=self.seed,
            tag=self.tag,
            watermarking=self.watermarking,
            user=user_of(vars(self)),
            stops=self.stop,
            streams=self.stream,
            drafts=self.stream and self.stream_options.include_drafts,
            length_is_a_cap=True,
            params={"length": name, **more.pop("params")},
            **more,
        )
