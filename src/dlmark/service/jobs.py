"""What runs in a worker process, under a cap on memory. It imports no web framework."""

import io
import os
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlmark.detection import detector
from dlmark.documents import Document, Options, Problem, Row, to_documents
from dlmark.documents.base import Item
from dlmark.documents.columns import Survey, cells_of, own_name
from dlmark.documents.files import FileReader
from dlmark.documents.judging import Judged, judge_documents
from dlmark.errors import TooLargeError
from dlmark.service.config import MOST_TEXTS, Config

_MOST_CHARACTERS = 20_000_000  # in all the rows of a file
_config: Config


@dataclass(frozen=True)
class Contents:
    """Of an uploaded file."""

    documents: list[Document | Problem]
    labels: list[dict[str, Any]]  # for each of those, the fields of its result that name it
    table: dict[str, Any]  # the columns and the suggested ones, if it has any


def start(config: Config) -> None:
    global _config
    _config = config
    os.nice(10)  # small requests come first
    warm_up(config)


def warm_up(config: Config) -> None:
    """Load the tables of look-alike letters now, and not during someone's request."""
    judge([Document(0, "", "A short text to start with, in a caf\u00e9.")], config=config)


def read(data: bytes, name: str, options: Options, cells: bool) -> Contents:
    survey, count, characters = Survey(), 0, 0
    items: list[Item] = []
    each: list[list[Document | Problem]] = []
    for item in FileReader().read(io.BytesIO(data), name, options):
        items.append(item)
        survey.add(item)
        each.append(own := to_documents(item, options.field))
        count += len(own)
        characters += sum(len(one.text) for one in own if isinstance(one, Document))
        if count > MOST_TEXTS or characters > _MOST_CHARACTERS:
            raise TooLargeError(
                f"the file holds more than {MOST_TEXTS:,} texts or {_MOST_CHARACTERS:,} characters"
            )
    suggested = {"field": survey.text_column, "id_field": survey.name_column}
    if options.id_field:
        each = _with_ids(items, options.field, options.id_field)
    labels = [_labels(item, options.id_field, cells) for item in items]
    return Contents(
        [document for own in each for document in own],
        [label for label, own in zip(labels, each, strict=True) for _ in own],
        {"columns": survey.columns, "suggested": suggested} if survey.columns else {},
    )


def _with_ids(
    items: list[Item], field: str | None, id_field: str
) -> list[list[Document | Problem]]:
    """Sheets differ, so a missing column of names is a fault only if no row has it."""
    has_it = [isinstance(item, Row) and item.has(id_field) for item in items]
    is_a_fault = not any(has_it)
    return [
        to_documents(item, field, id_field if has or is_a_fault else None)
        for item, has in zip(items, has_it, strict=True)
    ]


def _labels(item: Item, id_field: str | None, cells: bool) -> dict[str, Any]:
    labels: dict[str, Any] = {}
    if isinstance(item, Row) and (own := item.id_from(id_field or "id")) != item.source:
        labels["id"] = own  # for an error: a verdict has its own
    if cells and (short := cells_of(item)):
        labels |= {"cells": short, "name": own_name(item)}
    return labels


def judge(
    documents: list[Document | Problem], tags: bool = False, config: Config | None = None
) -> list[Judged]:
    config, rule = config or _config, partial(detector.judge, tags=tags)
    return list(judge_documents(documents, config.keys, fpr=config.fpr, rule=rule))
