"""Writes what follows from the declarations: the keywords' types and the reference.

Run `python -m dlmark.cli.reference` in a clone after changing a setting or a public signature.
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dlmark.core.loading import Loading
from dlmark.core.settings import declared
from dlmark.decoding.settings import Sampling
from dlmark.generation.settings import Prompting
from dlmark.key import Key
from dlmark.marking.policy import Marking
from dlmark.schemes import BUILT_IN

_NOTICE = "Written by `python -m dlmark.cli.reference`; change the declarations instead."
_SETTINGS = """\
This page lists every setting and all of the Python API. The [glossary](glossary.md) explains the
words, and `dlmark COMMAND --help-all` lists a command's other options.

## Settings

Each setting is both a keyword in Python and a flag of the command, so `block_length=32` is
`--block-length 32`. Passing `None` keeps the default. The tables give the defaults of `sample`, and
[each model has its own](models.md#defaults).
A key's settings go to `dlmark keygen` or `Key.create`."""
_PYTHON = """\
## Python

`Key`, the detectors and the errors need no extra. Everything else needs the `generate` extra.
[Detection](detection.md#fields-of-a-result) explains the fields of a result, and
[models](models.md#adapters) shows the adapters for other libraries. A method that is not listed
here is internal, and may change in any release."""
# What is public, with the members of each class. Any other name may change in any release.
PUBLIC = {
    "Key": "create load from_json to_json save keep_tokenizer with_state with_tokenizer id",
    "load_model": "",
    "generate": "",
    "generate_stream": "",
    "Output": "",
    "judge": "",
    "detect": "",
    "detect_stream": "",
    "Detection": "to_dict",
    "Span": "",
    "sample": "",
    "Watermark": "step commit observe boost propose pushed",
    "same_choice": "",
    "DlmarkError": "",
    "InputError": "",
    "KeyFileError": "",
    "ModelError": "",
}


def keywords() -> str:
    lines = [f'"""{_NOTICE}"""', "", "from typing import TypedDict"]
    for settings in (Sampling, Marking, Prompting):
        lines += ["", "", f"class {settings.__name__}Keywords(TypedDict, total=False):"]
        lines += [f"    {one.name}: {one.kind.__name__} | None" for one in declared(settings)]
    return "\n".join(lines) + "\n"


def reference() -> str:
    import dlmark

    parts = [
        f"# Reference\n\n<!-- {_NOTICE} -->",
        _SETTINGS,
    ]
    groups: dict[str, Any] = {one.__name__: one for one in (Sampling, Marking, Prompting, Loading)}
    groups |= {f"Keys of `{scheme.name}`": scheme.Settings for scheme in BUILT_IN}
    for title, settings in groups.items():
        rows = [
            f"| `{one.name}` | `{one.default!r}` | {one.allowed} | {one.help} |"
            for one in declared(settings)
        ]
        head = ["| Setting | Default | Values | Meaning |", "|---|---|---|---|"]
        parts += [f"### {title}", "\n".join([*head, *rows])]
    parts.append(_PYTHON)
    for name, members in PUBLIC.items():
        thing = getattr(dlmark, name)
        parts += [f"### `dlmark.{name}`", *_describe(name, thing)]
        for member in members.split():
            parts += _describe(f"{name}.{member}", getattr(thing, member))
    return "\n\n".join(parts) + "\n"


def _describe(name: str, thing: Any) -> Iterator[str]:
    if not callable(thing):  # a property
        yield f"    {name}"
    elif thing is not Key and not (inspect.isclass(thing) and issubclass(thing, Exception)):
        signature = inspect.signature(thing)
        shown = [
            one.replace(annotation=one.empty)
            for one in signature.parameters.values()
            if one.name != "self" and not one.name.startswith("_")
        ]
        yield f"    {name}{signature.replace(parameters=shown, return_annotation=signature.empty)}"
    if (text := inspect.getdoc(thing)) and not re.match(rf"{name}\(", text):
        yield text


if __name__ == "__main__":
    Path("src/dlmark/core/keywords.py").write_text(keywords(), encoding="utf-8")
    Path("docs/reference.md").write_text(reference(), encoding="utf-8")
