"""The optional parts of dlmark, and the command that adds one to this very installation."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from dlmark.errors import MissingExtraError

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_GENERATE = ("torch", "transformers", "numba")
_SERVE = (
    *("fastapi", "uvicorn", "cachetools", "fastapi_offline", "jsonschema", "limits"),
    *("prometheus_client", "referencing"),
)
_BENCH = ("aiohttp", "docx", "matplotlib", "pooch", "psutil", "reportlab", "scipy", "tabulate")
# The modules without which an extra does not work.
EXTRAS = {
    "generate": _GENERATE,
    "serve": _SERVE,
    "bench": (*_GENERATE, *_SERVE, *_BENCH),
    "ray": ("ray", "pandas"),
    "fast": ("numba",),
}


def require_extras(*extras: str, also: str | None = None) -> None:
    """`also` is a module that those extras install, but that only this caller needs."""
    lacking = {extra: module for extra in extras if (module := _missing(extra, also))}
    if lacking:
        names = " and ".join(lacking) + (" extras" if len(lacking) > 1 else " extra")
        raise MissingExtraError(
            f"this needs dlmark's {names} (missing: {', '.join(lacking.values())}); "
            f"run: {_command_for_extras(list(lacking))}"
        )


def require_package(name: str, why: str) -> None:
    """For one that no extra holds."""
    if find_spec(name) is None:
        raise MissingExtraError(f"{why}, which needs {name}; run: {_command([name])}")


def _missing(extra: str, also: str | None = None) -> str | None:
    return next((one for one in (*EXTRAS[extra], also) if one and find_spec(one) is None), None)


def _command_for_extras(extras: list[str]) -> str:
    """It never names a bare `dlmark`, since whatever an index has under that name is not ours."""
    installed = _installed()
    source, is_editable = _source(installed)
    if source is None:
        return _command(_packages(installed, extras) or [f".[{','.join(extras)}]"])
    if _uv_project() == source:
        flags = [word for extra in extras for word in ("--extra", extra)]
        return shlex.join(["uv", "sync", "--project", str(source), "--inexact", *flags])
    is_tool = Path(sys.prefix, "uv-receipt.toml").exists()
    if is_tool:  # it is installed anew, and keeps only the extras that are named
        extras = [one for one in EXTRAS if one in extras or not _missing(one)]
    names = f"[{','.join(extras)}]"
    wanted = ["--editable"] * is_editable
    wanted.append(f"{source}{names}" if isinstance(source, Path) else f"dlmark{names} @ {source}")
    return shlex.join(["uv", "tool", "install", *wanted]) if is_tool else _command(wanted)


def _command(wanted: Sequence[str]) -> str:
    if project := _uv_project():  # uv sync would remove what the project does not list
        return shlex.join(["uv", "add", "--project", str(project), *wanted])
    if _is_by_uv():
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *wanted])
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def _installed() -> "Distribution | None":
    from importlib.metadata import distributions  # slow to import

    return next(iter(distributions(name="dlmark")), None)


def _is_by_uv() -> bool:
    installed = _installed()
    return bool(installed and (installed.read_text("INSTALLER") or "").strip() == "uv")


def _uv_project() -> Path | None:
    folder = Path(sys.prefix).parent
    is_its_own = Path(sys.prefix).name == ".venv" and (folder / "uv.lock").exists()
    return folder if is_its_own and _is_by_uv() else None


def _source(installed: "Distribution | None") -> tuple[Path | str | None, bool]:
    """Where dlmark was installed from, if that is still there, and whether it is editable."""
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    record = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    url, repository = record.get("url"), record.get("vcs_info")
    if repository:
        return f"{repository['vcs']}+{url}@{repository['commit_id']}", False
    if not url or not url.startswith("file:"):
        return url, False
    path = Path(url2pathname(urlsplit(url).path))
    return (path if path.exists() else None), record.get("dir_info", {}).get("editable", False)


def _packages(installed: "Distribution | None", extras: list[str]) -> list[str]:
    declared = [line.partition(";") for line in (installed and installed.requires) or ()]
    named = "|".join(extras)
    return [name.strip() for name, _, when in declared if re.search(f"['\"]({named})['\"]", when)]
