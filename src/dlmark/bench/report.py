"""Results on disk: each preset's JSON file and exports, and a report of all that a folder holds."""

import base64
import json
import os
import platform
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dlmark import __version__
from dlmark.bench.exports import export, file_name
from dlmark.bench.plots import draw
from dlmark.bench.results import Estimate, Section, Table
from dlmark.core.files import write_whole
from dlmark.documents.pages import template

_ESTIMATE_FIELDS = set(Estimate.__dataclass_fields__)


def save(out: Path, name: str, section: Section, setup: dict[str, Any]) -> None:
    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    record = {
        "preset": name,
        "setup": {**setup, "machine": machine, "dlmark": __version__},
        **asdict(section),
    }
    path = out / "results" / f"{name}.json"
    write_whole(path, json.dumps(record, indent=1))
    export(out / "exports" / name, _read(path)["blocks"])


def _read(path: Path) -> Any:
    def revive(fields: dict[str, Any]) -> Any:
        return Estimate(**fields) if set(fields) == _ESTIMATE_FIELDS else fields

    return json.loads(path.read_bytes(), object_hook=revive)


def write_report(out: Path, order: list[str]) -> Path:
    paths = [path for name in order if (path := out / "results" / f"{name}.json").exists()]
    return _write_page(out / "report.html", "dlmark benchmarks", list(map(_read, paths)))


def write_audit(out: Path, sections: dict[str, Section]) -> Path:
    """One page that stands alone, and the same as JSON."""
    records = [{"title": title, **asdict(section)} for title, section in sections.items()]
    document = {"format": "dlmark-audit", "version": 1, "sections": records}
    write_whole(out / "audit.json", json.dumps(document, indent=1))
    saved = _read(out / "audit.json")["sections"]
    return _write_page(out / "audit.html", "Watermark test report", saved)


def _write_page(path: Path, title: str, sections: list[dict[str, Any]]) -> Path:
    def picture(section: dict[str, Any], number: int) -> str:
        block = section["blocks"][number - 1]
        drawn = (
            path.parent / "exports" / section.get("preset", "") / f"{file_name(number, block)}.svg"
        )
        image = drawn.read_bytes() if drawn.exists() else draw(block).encode()
        return "data:image/svg+xml;base64," + base64.b64encode(image).decode()

    values = {"heading": title, "sections": sections, "picture": picture, "version": __version__}
    write_whole(path, template("bench.html").render(values))
    return path


def as_text(name: str, section: Section) -> str:
    """In Markdown, without the plots."""
    tables = [markdown(block) for block in section.blocks if isinstance(block, Table)]
    return "\n\n".join([f"## {name}", section.method, *tables])


def markdown(table: Table) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.rows]
    lines = ("| " + " | ".join(" ".join(str(cell).split()) for cell in row) + " |" for row in rows)
    return f"{table.title}\n\n" + "\n".join(lines)
