"""A text as a Word document or a PDF, for measuring what reading it back loses."""

import io
import textwrap


def as_docx(text: str) -> bytes:
    import docx

    document = docx.Document()
    for paragraph in text.splitlines():
        document.add_paragraph(paragraph)
    document.save(file := io.BytesIO())
    return file.getvalue()


def as_pdf(text: str) -> bytes:
    """Wrapped at 70 characters, also at hyphens, in Helvetica."""
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(file := io.BytesIO())
    lines = [line for part in text.splitlines() for line in textwrap.wrap(part, 70) or [""]]
    for first in range(0, len(lines), 50):
        page = canvas.beginText(60, 790)
        page.textLines(lines[first : first + 50])
        canvas.drawText(page)
        canvas.showPage()
    canvas.save()
    return file.getvalue()
