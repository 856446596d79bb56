"""The text of a PDF: its pages, and the notes and form fields on them."""

import contextlib
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from dlmark.documents.base import Extract, Gap, counted
from dlmark.documents.legibility import (
    FEWEST_CHARACTERS,
    GIBBERISH,
    LEAST_PICTURE_BYTES,
    faults,
    is_scrambled,
)
from dlmark.documents.pdf_columns import Lines, by_columns
from dlmark.errors import InputError

_MOST_PAGES_NAMED = 20
_NO_TEXT, _STAMPED = "no text, as in a scan", "hardly any text beside a picture or outlines"
# To tell the gaps between words from those between letters. Widths are in thousandths of an em.
_OTHER_WAYS = ({"space_width": 250}, {"space_width": 700}, {"extraction_mode": "layout"})
_LEAST_COVER = 0.1  # the share of a page that a picture of a text takes, and a logo does not
_CURVES_OF_A_TEXT = 800  # a letter in outlines has about ten
_MOST_FORM_DEPTH = 8


def pdf_text(data: bytes) -> Extract:
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        pages = list(reader.pages)
    except pypdf.errors.FileNotDecryptedError:
        raise InputError("the PDF needs a password") from None
    texts: list[str] = []
    illegible: defaultdict[str, list[int]] = defaultdict(list)
    others = Counter({"picture": 0, "embedded file": len(reader.attachments)})
    for number, page in enumerate(pages, 1):
        text, fault = _page_text(page)
        texts.append(text)
        if fault := fault or _only_drawn(page, text):
            illegible[fault].append(number)
        else:
            others["picture"] += len(page.images)
    others["embedded file"] += sum(
        note.get("/Subtype") == "/FileAttachment" for note in _annotations(*pages)
    )
    notes = dict.fromkeys(note for page in pages for note in _notes(page))
    text = "\n".join([*texts, *notes])
    if not text.strip():
        raise InputError("the PDF has no text; if it is a scan, run OCR on it first")

    gaps = [Gap(f"{_named(own)} ({fault}; run OCR)") for fault, own in illegible.items()]
    catalog = reader.root_object
    if "/Collection" in catalog or catalog.get("/NeedsRendering") == True:  # noqa: E712 (pypdf's own)
        gaps.append(Gap("the files of a portfolio, or a dynamic form (print each to PDF)"))
    bulky = sum(
        len(file) >= LEAST_PICTURE_BYTES for own in reader.attachments.values() for file in own
    )
    return Extract(text, (*gaps, *counted(others)), bulky=bulky)


def _page_text(page: Any) -> tuple[str, str | None]:
    """The text, and what is wrong with it if no way of reading gives words."""
    unmapped: list[str] = []

    def note(text: str, _cm: Any, _tm: Any, font: Any, _size: Any) -> None:
        if font and "/ToUnicode" not in font and str(font.get("/Encoding")).startswith("/Identity"):
            unmapped.append(text)

    lines = Lines()
    text = page.extract_text(visitor_text=note, visitor_operand_before=lines.note)
    glyphs = "".join(unmapped)  # their numbers, unless the font happens to be in Unicode's order
    if len(glyphs) >= FEWEST_CHARACTERS / 2 and glyphs.count(" ") < 0.06 * len(glyphs):
        return text, GIBBERISH
    if lines.may_join_columns:
        with contextlib.suppress(Exception):  # pypdf's layout mode fails on more pages
            laid_out = page.extract_text(extraction_mode="layout", layout_mode_strip_rotated=False)
            text = by_columns(laid_out, text)
    if (fault := _fault_of(text)) in (None, GIBBERISH):
        return text, fault
    for way in _OTHER_WAYS:
        with contextlib.suppress(Exception):  # the page has been read, and its fault will be named
            other = re.sub(" +", " ", page.extract_text(**way))
            if other.strip() and not _fault_of(other):
                return other, None
    return text, fault


def _fault_of(text: str) -> str | None:
    return next((fault for _, fault in faults(text)), GIBBERISH if is_scrambled(text) else None)


def _only_drawn(page: Any, text: str) -> str | None:
    """Whether pictures or outlines show what the page says, and how."""
    length = len(text.strip())
    if length >= 4 * FEWEST_CHARACTERS or "/Contents" not in page:
        return None
    area, curves = _drawn(page.get_contents(), page, page.pdf, {}, 0)
    cover = min(1, area / max(1, abs(page.mediabox.width * page.mediabox.height)))
    if not length:
        return _NO_TEXT if area or curves >= _CURVES_OF_A_TEXT / 8 else None
    is_pictured = cover >= _LEAST_COVER and length < FEWEST_CHARACTERS * (1 + 3 * cover)
    is_outlined = curves >= _CURVES_OF_A_TEXT and length < 2 * FEWEST_CHARACTERS
    return _STAMPED if is_pictured or is_outlined else None


def _drawn(
    content: Any, owner: Any, pdf: Any, known: dict[int, tuple[float, int]], depth: int
) -> tuple[float, int]:
    """The area of the pictures, and the number of curves. `known` has those of forms."""
    from pypdf.generic import ContentStream

    things = _entry(_entry(owner, "/Resources"), "/XObject")
    scales, area, curves = [1.0], 0.0, 0
    for operands, operator in content.operations if content is not None else ():
        if operator == b"q":
            scales.append(scales[-1])
        elif operator == b"Q" and len(scales) > 1:
            scales.pop()
        elif operator == b"cm":
            scales[-1] *= _scale(operands)
        elif operator in (b"c", b"v", b"y"):
            curves += 1
        elif operator in (b"Do", b"INLINE IMAGE"):
            thing = _entry(things, operands[0]) if operator == b"Do" and operands else None
            if _entry(thing, "/Subtype") != "/Form":
                area += scales[-1]
            elif depth < _MOST_FORM_DEPTH:
                if id(thing) not in known:
                    known[id(thing)] = _drawn(
                        ContentStream(thing, pdf), thing, pdf, known, depth + 1
                    )
                area += known[id(thing)][0] * scales[-1] * _scale(_entry(thing, "/Matrix"))
                curves += known[id(thing)][1]
    return area, curves


def _scale(matrix: Any) -> float:
    """Of areas."""
    try:
        a, b, c, d = map(float, matrix[:4])
    except (TypeError, ValueError):
        return 1
    return abs(a * d - b * c)


def _entry(entries: Any, name: str) -> Any:
    """A dictionary's own `get` does not follow references."""
    return entries[name] if isinstance(entries, dict) and name in entries else None


def _annotations(*pages: Any) -> Iterator[Any]:
    for page in pages:
        listed = _entry(page, "/Annots")
        for reference in listed if isinstance(listed, list) else ():
            if isinstance(annotation := reference.get_object(), dict):
                yield annotation


def _notes(page: Any) -> Iterator[str]:
    from dlmark.documents.markup import html_text

    for annotation in _annotations(page):
        contents, value = _text(annotation, "/Contents"), _text(annotation, "/V")
        if not value and "/Parent" in annotation:  # a field that is shown in several places
            value = _text(annotation["/Parent"], "/V")
        if not contents and (rich := _text(annotation, "/RC")):
            contents = html_text(rich.encode(errors="replace"), "utf-8").text
        yield from filter(None, (contents, value))


def _text(entries: Any, name: str) -> str:
    from pypdf.generic import StreamObject, TextStringObject, create_string_object

    value = _entry(entries, name)
    if isinstance(value, StreamObject):
        value = create_string_object(value.get_data())
    return str(value) if isinstance(value, TextStringObject) else ""


def _named(pages: list[int]) -> str:
    listed = ", ".join(map(str, pages[:_MOST_PAGES_NAMED]))
    more = len(pages) - _MOST_PAGES_NAMED
    return f"page{'s' * (len(pages) > 1)} {listed}" + f" and {more:,} more" * (more > 0)
