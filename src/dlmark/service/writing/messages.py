"""What a route asks of the writer, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from dlmark.decoding.serving import Terms
from dlmark.key import Key

Json = dict[str, Any]
Reason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True)
class Form:
    """What an answer may or must be, beyond free text."""

    tools: Sequence[Json] = ()  # as chat templates take them
    must_call: Sequence[str] = ()  # one of these
    one_call: bool = False
    strict: Mapping[str, Json] = field(default_factory=dict)  # schemas that calls must fit
    schema: Json | None = None  # that the text must fit
    purpose: str = ""  # of the schema, for the model

    @property
    def is_free(self) -> bool:
        return not self.tools and self.schema is None

    @property
    def may_be_missed(self) -> bool:
        return bool(self.must_call) or self.schema is not None


@dataclass(frozen=True)
class Origin:
    id: str = ""  # of the request
    caller: str = ""  # its name
    account: str = ""  # whose share of the server it uses
    keys: Sequence[Key] = ()  # that the service would try on the answer


@dataclass(frozen=True)
class Brief:
    """`n` outputs for each prompt, which is a text, a list of chat messages or token ids."""

    prompts: Sequence[Any]
    sampling: Mapping[str, Any]  # the caller's settings
    chat: bool | None = None  # None leaves it to the model
    variables: Mapping[str, Any] = field(default_factory=dict)  # for the chat template
    continues: bool = False  # the last message
    effort: str | None = None  # of reasoning, as OpenAI names it
    form: Form = Form()
    n: int = 1
    seed: int | None = None
    tag: int | None = None
    watermarking: bool = True  # as the caller asks
    terms: Terms = field(default_factory=Terms)  # as its token grants
    stops: Sequence[str] = ()
    streams: bool = False
    drafts: bool = False
    length_is_a_cap: bool = False  # so one above the server's limit is cut, and not refused
    # What the route calls a setting, if not by its own name.
    params: Mapping[str, str] = field(default_factory=dict)
    user: str | None = field(default=None, repr=False)  # for the log, which gets a hash
    origin: Origin = Origin()


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON


@dataclass(frozen=True)
class Ending:
    reason: Reason
    text: str
    tokens: int
    exact: bool  # the scheme is exact, and steering changed nothing
    pushed: int
    calls: Sequence[Call] = ()
    treatment: Json = field(default_factory=dict)
    p_value: float = 1.0
    detectable: bool = False


@dataclass(frozen=True)
class Update:
    index: int  # of the output
    delta: str  # newly settled text
    tokens: int  # so far
    draft: str | None = None  # the whole canvas, with blanks for masks
    ending: Ending | None = None
