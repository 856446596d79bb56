"""The bodies of detection's requests and answers, as the OpenAPI document shows them."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from dlmark.service.config import MOST_TEXTS, MOST_VALUES


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError(
            "the text holds half of a surrogate pair, so it has no UTF-8 form"
        ) from None
    return text


Text = Annotated[str, AfterValidator(_whole_characters)]
Watermarking = Annotated[bool, Field(strict=True, description="False needs the role unmarked.")]


def example(**body: Any) -> ConfigDict:
    """For /docs, which would else make one up from all fields, and that would be refused."""
    return ConfigDict(json_schema_extra={"examples": [body]})


class Bounded(BaseModel):
    """A whole body. Its values are checked in the event loop, where many would hold up everyone."""

    @model_validator(mode="before")
    @classmethod
    def _has_few_values(cls, body: Any) -> Any:
        values, left = [cls._to_count(body)], MOST_VALUES
        while values:
            if isinstance(value := values.pop(), dict | list):
                if (left := left - len(value)) < 0:
                    raise ValueError(f"it holds more than the limit of {MOST_VALUES:,} values")
                values += value.values() if isinstance(value, dict) else value
        return body

    @staticmethod
    def _to_count(body: Any) -> Any:
        return body


class _Request(Bounded):
    model_config = ConfigDict(extra="forbid")  # so that nobody believes they have set the threshold


class _DetectOptions(_Request):
    locate: bool = Field(
        False,
        description="Refuse a caller who would not be shown the passages. No verdict changes.",
    )


class DetectRequest(_DetectOptions):
    model_config = example(text="The text to check.")

    text: Text


class BatchRequest(_DetectOptions):
    model_config = example(texts=["One text to check.", "Another."])

    texts: list[Text] = Field(min_length=1, max_length=MOST_TEXTS)


_CONFIRMED = (
    "The seal, which is hard to forge, passes alone: the marked wording comes in large part from "
    "this key's model. It may still have been changed, or put together from several answers."
)
_COMPROMISED = "The date from which others may hold a key that matched."


class SpanResult(BaseModel):
    """The fields from `p_value` on are given only to tokens with the role `scores`."""

    start: int = Field(description="In Unicode code points.")
    end: int
    text: str
    confirmed: bool = Field(description=_CONFIRMED)
    compromised_since: str | None = Field(None, description=_COMPROMISED)
    p_value: float | None = None
    log10_p: float | None = None
    key_id: str | None = None
    tag: int | None = None
    token_name: str | None = None


class _Labelled(BaseModel):
    id: str | int | None = Field(None, description="The row's own.")
    cells: dict[str, str] | None = Field(None, description="The row's short ones, if asked for.")
    name: str | None = Field(None, description="The one of `cells` that seems to name the row.")


class Result(_Labelled):
    """`spans` and `places` need the role `checker` or `scores`, and all after them `scores`."""

    watermarked: bool
    verdict: str
    confirmed: bool = Field(description=_CONFIRMED)
    caveat: str | None = Field(None, description="What this finding can be, in plain words.")
    compromised_since: str | None = Field(None, description=_COMPROMISED)
    keys_not_tried: list[str] | None = Field(None, description="Their marks were not looked for.")
    partial: bool = Field(description="Passages are marked, and a test shows that the rest is not.")
    fpr: float
    part: str | None = Field(None, description="The member of an archive, attachment or sheet.")
    row: int | None = Field(None, description="As a spreadsheet shows it.")
    field: str | None = None
    unread: list[str] | None = Field(None, description="What a reader sees, but was not judged.")
    guessed_encoding: str | None = None
    skipped: list[str] | None = Field(None, description="What was passed over on purpose.")
    left_out: list[str] | None = Field(None, description="The row's unjudged columns of prose.")
    receipt: dict[str, Any]
    spans: list[SpanResult] | None = None
    places: list[str] | None = Field(None, description="The paths in a record that are marked.")
    p_value: float | None = None
    log10_p: float | None = None
    pairs_log10_p: float | None = Field(None, description="Of the layer that outlasts edits.")
    seal_log10_p: float | None = None
    tokens: int | None = None
    scored: int | None = None
    key_id: str | None = None
    tag: int | None = None
    tag_note: str | None = Field(None, description="Why a key with tags names none.")
    token_name: str | None = Field(None, description="Of the bearer token that has this tag.")


class Unreadable(_Labelled):
    source: str
    error: str
    skipped: bool = Field(False, description="It was passed over on purpose.")


class Suggested(BaseModel):
    field: str | None
    id_field: str | None


class Results(BaseModel):
    results: list[Result | Unreadable] = Field(
        description="One for each text or cell of prose, in order."
    )
    summary: dict[str, Any] | None = Field(None, description="The counts, for a file.")
    columns: list[str] | None = Field(None, description="To choose `field` from, for a table.")
    suggested: Suggested | None = Field(None, description="The likeliest of those columns.")


class Session(BaseModel):
    signed_in: bool
    name: str | None = Field(description="The token's.")
    roles: list[str]
    sees_passages: bool
    sees_scores: bool
    can_generate: bool
    can_trace: bool
    limit: str = Field(description="On detection, in words.")
