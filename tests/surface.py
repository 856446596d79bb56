"""What programs can rely on, as sets of facts that a later version may only add to."""

import contextlib
import dataclasses
import inspect
import io
import json
import os
import re
import typing
from importlib import import_module
from unittest import mock

from dlmark.cli import main

_KINDS = inspect.Parameter


def _resolve(path):
    module, _, names = path.partition(":")
    found = import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def _packed_keywords(function, annotation):
    """The keys of `**options: Unpack[TypedDict]`."""
    if isinstance(annotation, str):
        annotation = eval(annotation, inspect.unwrap(function).__globals__)
    if typing.get_origin(annotation) is not typing.Unpack:
        return set()
    [options] = typing.get_args(annotation)
    return options.__required_keys__ | options.__optional_keys__


def of_name(path):
    """What `module:name` offers, and which arguments it requires."""
    thing = _resolve(path)
    offers, requires = set(), set()
    if inspect.isclass(thing):
        if issubclass(thing, Exception):
            return {f"is a {base.__name__}" for base in thing.__mro__}, requires
        offers |= {f"has {name}" for name in dir(thing)}
        if dataclasses.is_dataclass(thing):
            offers |= {f"has {field.name}" for field in dataclasses.fields(thing)}
        thing = thing.__init__
    if callable(thing):
        for place, (name, one) in enumerate(inspect.signature(thing).parameters.items()):
            if one.kind is _KINDS.VAR_KEYWORD:
                offers |= {f"keyword {key}" for key in _packed_keywords(thing, one.annotation)}
            elif one.kind is not _KINDS.VAR_POSITIONAL:
                if one.kind is not _KINDS.POSITIONAL_ONLY:
                    offers.add(f"keyword {name}")
                if one.kind is not _KINDS.KEYWORD_ONLY:
                    offers.add(f"position {place} {name}")
                if one.default is _KINDS.empty:
                    requires.add(name)
    return offers, requires


def printed_by(*arguments):
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
        mock.patch.dict(os.environ, COLUMNS="10000"),
        contextlib.suppress(SystemExit),
    ):
        main(list(map(str, arguments)))
    return out.getvalue()


def words_of_help(command):
    names = command.split()
    text = printed_by(*names, "--help-all") or printed_by(*names, "--help")
    return set(re.findall(r"[\w-]+", text))


def fields(value, path=""):
    """The path of every field in a JSON value."""
    if isinstance(value, list):
        return {field for item in value for field in fields(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {
        field
        for name, item in value.items()
        for field in (f"{path}.{name}", *fields(item, f"{path}.{name}"))
    }


def fields_of_lines(text):
    return {field for line in text.splitlines() for field in fields(json.loads(line))}


def exchange(client, request, token):
    """The status, the media type and the JSON fields of the answer to a recorded request.

    The request's `token` is its own, or true for the one given here.
    """
    request = dict(request)
    sent = request.pop("token", False)
    headers = {"Authorization": f"Bearer {token if sent is True else sent}"} if sent else {}
    response = client.request(**request, headers=headers)
    media, text = response.headers["content-type"].partition(";")[0], response.text
    if media == "text/event-stream":
        text = "\n".join(re.findall(r"(?m)^data: (\{.*)", text))
    elif "json" not in media or request["url"] == "/openapi.json":
        text = ""
    return response.status_code, media, fields_of_lines(text)


def metrics(text):
    """The name of each series, and of each of its labels."""
    series = re.findall(r"(?m)^(dlmark_\w+)(\{.*\})? ", text)
    return {name for name, _ in series} | {
        f"{name} {label}" for name, labels in series for label in re.findall(r'(\w+)="', labels)
    }
