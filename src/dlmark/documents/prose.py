"""The text of a file that holds one document."""

import io
import logging
import zipfile

from dlmark.documents.base import MOST_BYTES, decode
from dlmark.errors import InputError

_HIDDEN_TAGS = ["script", "style", "template", "noscript", "head"]
_BLOCK_TAGS = (
    "address,article,aside,blockquote,br,caption,dd,div,dt,figcaption,footer,h1,h2,h3,h4,h5,h6,"
    "header,hr,li,main,nav,option,p,pre,section,summary,td,th"
)
_MOST_UNPACKED_BYTES = 4 * MOST_BYTES


def html_text(data: bytes) -> str:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(decode(data))
    page.strip_tags(_HIDDEN_TAGS)
    for block in page.css(_BLOCK_TAGS):  # inline tags must not split a word
        block.insert_before("\n")
        block.insert_after("\n")
    lines = page.text().splitlines()
    return "\n".join(filter(None, (" ".join(line.split()) for line in lines)))


def pdf_text(data: bytes) -> str:
    import pypdf

    logging.getLogger("pypdf").setLevel(
        logging.CRITICAL
    )  # it logs every repair, and may quote text
    try:
        text = "\n".join(page.extract_text() for page in pypdf.PdfReader(io.BytesIO(data)).pages)
    except pypdf.errors.FileNotDecryptedError:
        raise InputError("the PDF needs a password") from None
    if not text.strip():
        raise InputError("the PDF has no text; if it is a scan, run OCR on it first")
    return text


def docx_text(data: bytes) -> str:
    import docx

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MOST_UNPACKED_BYTES:
            raise InputError(f"the file unpacks to more than {_MOST_UNPACKED_BYTES // 2**20} MB")
    body = docx.Document(io.BytesIO(data)).element.body
    # By XPath, because `paragraphs` leaves out tables, text boxes and tracked insertions.
    runs = "./w:r | ./*[not(self::w:del or self::w:moveFrom)]/w:r | ./w:sdt/w:sdtContent/w:r"
    return "\n".join(
        "".join(run.text for run in paragraph.xpath(runs)) for paragraph in body.xpath(".//w:p")
    )
