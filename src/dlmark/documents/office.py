"""The text of Word, PowerPoint, OpenDocument and RTF files, from every part that a reader sees."""

import io
import re
from collections import Counter
from dataclasses import replace
from posixpath import join, normpath
from urllib.parse import unquote
from zipfile import ZipFile

from dlmark.documents.base import MOST_BYTES, MOST_MEGABYTES, Extract, counted, read_whole
from dlmark.documents.legibility import LEAST_PICTURE_BYTES
from dlmark.documents.markup import EMBEDDED, PICTURE, Dialect, Gatherer, tags
from dlmark.errors import InputError, TooLargeError

_OOXML = Dialect(
    blocks=tags("p br cr cm"),
    # Fallback repeats the choice before it, for older programs.
    hidden=tags("del moveFrom Fallback tabs tabLst rt"),
    holders=tags("t text"),
    asides=tags("txbxContent"),
    characters={"tab": " ", "ptab": " ", "noBreakHyphen": "-"},
    unreadable={
        **dict.fromkeys(tags("blip imagedata"), PICTURE),
        **dict.fromkeys(tags("OLEObject oleObj subDoc"), EMBEDDED),
    },
)
_OPEN_DOCUMENT = Dialect(
    blocks=tags("p h line-break"),
    hidden=tags("tracked-changes note-citation ruby-text binary-data creator date title desc"),
    holders=tags("p h"),
    asides=tags("note annotation text-box"),
    characters={"s": " ", "tab": " "},
    unreadable={"image": PICTURE, "object-ole": EMBEDDED},
)
# All other parts are read, so that none with text is missed for having an unusual name.
_UNSEEN_PARTS = re.compile(
    r"(?:^|/)(?:docProps|customXml|glossary|theme|slideLayouts|\w+Masters|META-INF)/"
    r"|^word/(?:styles\w*|numbering|fontTable)\.xml|/diagrams/(?!data)|^(?:meta|settings)\.xml"
)
_BESIDE_TEXT = re.compile("(?:^|/)(?:media/|Pictures/|embeddings/|Object )")
_RELATIONS = "word/_rels/document.xml.rels"
_MAIN_PART = re.compile(r"^word/document|^ppt/slides/|^content\.xml")

_RTF_ASIDES = re.compile(
    r"(?<!\\)\{\s*(?:\\\*\s*)?\\(?:footnote|annotation|(?:head|foot)er[lrf]?|shp(?:inst|txt|grp)?)"
    r"(?![a-z]) ?"
)


def kind_of_zip(archive: ZipFile) -> str:
    """The format of a file that is a zip archive inside."""
    names = archive.namelist()
    if "mimetype" in names:
        with archive.open("mimetype") as member:
            kind = member.read(100)
        if b"opendocument" in kind:
            return "xlsx" if b"spreadsheet" in kind else "odt"
    if "[Content_Types].xml" in names:
        for folder, format in (("word/", "docx"), ("ppt/", "pptx"), ("xl/", "xlsx")):
            if any(name.startswith(folder) for name in names):
                return format
    return "zip"


def ooxml_text(data: bytes) -> Extract:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("the file needs a password, or is in Office's format of before 2007")
    return _package_text(data, _OOXML)


def open_document_text(data: bytes) -> Extract:
    if data.startswith(b"PK"):
        return _package_text(data, _OPEN_DOCUMENT)
    gatherer = Gatherer(_OPEN_DOCUMENT)  # the flat form is one XML file
    gatherer.read_xml(data)
    return replace(gatherer.extract(), bulky=gatherer.unread.total())


def _package_text(data: bytes, dialect: Dialect) -> Extract:
    gatherer = Gatherer(dialect)
    with ZipFile(io.BytesIO(data)) as archive:
        parts = [
            member
            for member in archive.infolist()
            if member.filename.endswith(".xml") and not _UNSEEN_PARTS.search(member.filename)
        ]
        if not any(_MAIN_PART.search(part.filename) for part in parts):
            raise InputError("the file has no pages or slides that can be read without a password")
        if sum(part.file_size for part in parts) > MOST_BYTES:
            raise TooLargeError(f"it unpacks to more than the limit of {MOST_MEGABYTES} MB")
        for part in sorted(parts, key=lambda part: _place(part.filename)):
            with archive.open(part) as member:  # by its stated size, which may be a lie
                if content := member.read(part.file_size):
                    gatherer.read_xml(content)
        bulky = sum(
            member.file_size >= LEAST_PICTURE_BYTES and bool(_BESIDE_TEXT.search(member.filename))
            for member in archive.infolist()
        )
        inner = tuple((name, read_whole(archive.open(name))) for name in _chunks(archive))
    return replace(gatherer.extract(), bulky=min(bulky, gatherer.unread.total()), inner=inner)


def _chunks(archive: ZipFile) -> list[str]:
    """Files in other formats that Word shows as a part of the body."""
    if _RELATIONS not in archive.namelist():
        return []
    relations = read_whole(archive.open(_RELATIONS)).decode(errors="replace")
    targets = re.findall(r"<(?=[^<>]*/a[fF]Chunk\b)[^<>]*\bTarget=[\"']([^\"']*)", relations)
    names = list(dict.fromkeys(normpath(join("/word", unquote(one)))[1:] for one in targets))
    if sum(archive.getinfo(name).file_size for name in names) > MOST_BYTES:
        raise TooLargeError(f"it unpacks to more than the limit of {MOST_MEGABYTES} MB")
    return names


def _place(name: str) -> tuple[bool, str]:
    """The main parts first, and slide 2 before slide 10."""
    return not _MAIN_PART.search(name), re.sub("[0-9]+", lambda match: match[0].zfill(9), name)


def rtf_text(data: bytes) -> Extract:
    from striprtf.striprtf import rtf_to_text

    source = data.decode("cp1252", errors="replace")  # RTF is ASCII, and escapes all else
    if not source.lstrip().startswith("{\\rtf"):
        raise InputError("the file is not RTF, whatever its name says")
    # The library drops notes, headers and text boxes, so they are made plain paragraphs.
    plain = _RTF_ASIDES.sub(r"{\\par ", source)
    text = rtf_to_text(plain, errors="replace")  # type: ignore[no-untyped-call]
    # Word writes each picture twice, the second time for older programs.
    pictures = len(re.findall(r"(?<!\\nonshppict)\{\\pict(?![a-z])", source))
    unread = Counter({PICTURE: pictures, EMBEDDED: source.count("\\objdata")})
    # A character past U+FFFF is written as two halves.
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    bulky = unread.total() if len(source) > 2 * LEAST_PICTURE_BYTES else 0
    return Extract(whole.strip(), counted(unread), bulky=bulky)
