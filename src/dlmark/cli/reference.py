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
from dlmark.marking.policy import Marking
from dlmark.schemes import BUILT_IN

_NOTICE = "Written by `python -m dlmark.cli.reference`; change the declarations instead."
_NAMES = (
    "Key load_model generate generate_stream Output judge detect detect_stream Detection Span "
    "sample Watermark same_choice DlmarkError InputError KeyFileError ModelError"
)
_INTERNAL = ("engine", "vocabulary", "mark", "marker")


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
        "## Settings\n\nEach is a keyword in Python and a flag of the command: `block_length` is "
        "`--block-length`.\nA keyword that is `None` keeps its default. The tables give the "
        "defaults of `sample`;\n[each model has its own](models.md#defaults).",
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
    parts.append(
        "## Python\n\nThe adapters in `dlmark.integrations` are in [models](models.md#adapters)."
    )
    for name in _NAMES.split():
        parts += [f"### `dlmark.{name}`", *_describe(name, getattr(dlmark, name))]
    return "\n\n".join(parts) + "\n"


def _describe(name: str, thing: Any) -> Iterator[str]:
    if not (inspect.isclass(thing) and issubclass(thing, Exception)):
        signature = inspect.signature(thing)
        shown = [
            one.replace(annotation=one.empty)
            for one in signature.parameters.values()
            if one.name != "self" and not one.name.startswith("_")
        ]
        yield f"    {name}{signature.replace(parameters=shown, return_annotation=signature.empty)}"
    if (text := inspect.getdoc(thing)) and not re.match(rf"{name}\(", text):
        yield text
    for member in vars(thing) if inspect.isclass(thing) else ():
        value = getattr(thing, member)
        if not member.startswith("_") and member not in _INTERNAL and inspect.isroutine(value):
            if callable(value):
                yield from _describe(f"{name}.{member}", value)
            else:  # a cached property
                yield from (f"    {name}.{member}", inspect.getdoc(value) or "")


if __name__ == "__main__":
    Path("src/dlmark/core/keywords.py").write_text(keywords(), encoding="utf-8")
    Path("docs/reference.md").write_text(reference(), encoding="utf-8")
