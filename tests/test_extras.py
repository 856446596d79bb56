"""Whatever needs an extra says which, and how to add it to this installation."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest
from helpers import LLADA

import dlmark
from dlmark.cli import COMMANDS
from dlmark.core import extras
from dlmark.errors import MissingExtraError

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))
DECLARED = PROJECT["project"]["optional-dependencies"]
# Runs each line as if those modules were not installed, and prints what it said.
WITHOUT = """
import contextlib, io, json, sys
hidden, lines = json.loads(sys.argv[1])
sys.modules.update(dict.fromkeys(hidden))
from dlmark.cli import main
for line in lines:
    with contextlib.redirect_stderr(said := io.StringIO()), contextlib.redirect_stdout(said):
        try:
            exec(line) if "import " in line else main(line.split())
        except (ImportError, SystemExit) as error:
            print(error)
    print(json.dumps(said.getvalue()))
"""
NEEDS = {
    "demo": "generate extra",
    "generate Hello --key tiny.key": "generate extra",
    "calibrate Hello --key tiny.key": "generate extra",
    "serve --key tiny.key": "serve extra",
    "serve --key tiny.key --model any": "generate and serve extras",
    "scan prompts.txt out --key tiny.key --ray": "ray extra",
    "bench steady": "bench extra",
    "audit prompts.txt --key tiny.key": "bench extra",
    **{f"from dlmark import {name}": "generate extra" for name in dlmark._GENERATION},
    **{
        f"import dlmark.integrations.{name}": "generate extra"
        for name in ("left_to_right", "llada2", "diffusion_gemma", "sglang", "vllm")
    },
}


def said_without(hidden, lines, folder):
    command = [sys.executable, "-c", WITHOUT, json.dumps([hidden, lines])]
    printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return dict(zip(lines, map(json.loads, printed.splitlines()), strict=True))


def packages_of(extra):
    names = set()
    for line in DECLARED[extra]:
        name, others = re.match(r"([\w-]+)(?:\[(.*)\])?", line).groups()
        names |= set().union(*map(packages_of, others.split(","))) if name == "dlmark" else {name}
    return names


@pytest.mark.usefixtures("tiny_key_file")
def test_without_extras_each_command_and_import_works_or_names_its_extra(tmp_path):
    (tmp_path / "prompts.txt").write_text("Write about a harbour.\n")
    hidden = [*{module for modules in extras.EXTRAS.values() for module in modules}, "rich"]
    works = {f"{name} --help": "usage: " for name in COMMANDS} | {
        f"keygen other.key --model {Path(LLADA).absolute()}": "Wrote other.key",
        "detect prompts.txt --key tiny.key": "too short to judge",
        "scan prompts.txt plain --key tiny.key --workers 1": "0 of 1 documents flagged",
    }
    expected = works | {line: f"needs dlmark's {extra} (" for line, extra in NEEDS.items()}
    said = said_without(hidden, list(expected), tmp_path)
    assert {line: said[line] for line in said if expected[line] not in said[line]} == {}


@pytest.mark.parametrize(
    ("module", "use"),
    [
        ("numba", lambda: dlmark.Watermark),  # as beside one's own PyTorch and transformers
        ("accelerate", lambda: dlmark.load_model(LLADA, device_map="auto")),
    ],
)
def test_an_extra_that_is_there_in_part_is_named(module, use, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None if name == module else name)
    with pytest.raises(MissingExtraError, match=rf"generate extra \(missing: {module}\)"):
        use()


def test_the_modules_that_are_looked_for_are_those_of_the_extras():
    assert set(extras.EXTRAS) == set(DECLARED) - {"dev"}
    owners = packages_distributions()
    for extra, modules in extras.EXTRAS.items():
        sought = {owners[module][0].lower().replace("_", "-") for module in modules}
        assert sought - packages_of(extra) <= {"pandas"}  # of ray[data]
        assert packages_of(extra) - sought <= {"accelerate", "llvmlite", "rich"}


GIT = {"url": "https://git.example/dlmark", "vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("installer", "home", "source", "command"),
    [
        ("pip", "venv", "clone", "PYTHON -m pip install HERE/clone[serve]"),
        ("pip", "venv", "editable", "PYTHON -m pip install --editable HERE/clone[serve]"),
        ("pip", "venv", "git", f"PYTHON -m pip install 'dlmark[serve] @ git+{GIT['url']}@abc'"),
        ("pip", "venv", "deleted", "PYTHON -m pip install fastapi>=1"),
        ("uv", "venv", "clone", "uv pip install --python PYTHON HERE/clone[serve]"),
        ("uv", "app/.venv", "clone", "uv add --project HERE/app HERE/clone[serve]"),
        ("uv", "clone/.venv", "editable", "uv sync --project HERE/clone --inexact --extra serve"),
        ("uv", "tool", "clone", "uv tool install HERE/clone[generate,serve,fast]"),
        ("uv", "tool", "deleted", "uv pip install --python PYTHON fastapi>=1"),
    ],
)
def test_the_command_suits_the_way_in_which_dlmark_was_installed(
    installer, home, source, command, tmp_path, monkeypatch
):
    here = tmp_path / "my files"
    folder = (here / ("gone" if source == "deleted" else "clone")).as_uri()
    record = {"url": folder, "dir_info": {"editable": source == "editable"}}
    for name, content in {
        "app/uv.lock": "",
        "clone/uv.lock": "",
        "tool/uv-receipt.toml": "",
        "info/INSTALLER": f"{installer}\n",
        "info/direct_url.json": json.dumps(GIT if source == "git" else record),
        "info/METADATA": "Requires-Dist: fastapi>=1; extra == 'serve'\nRequires-Dist: numpy\n",
    }.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(content)
    monkeypatch.setattr(sys, "prefix", str(here / home))
    monkeypatch.setattr(extras, "_installed", lambda: PathDistribution(here / "info"))
    monkeypatch.setattr(extras, "find_spec", lambda name: name in extras.EXTRAS["generate"] or None)

    with pytest.raises(MissingExtraError) as caught:
        extras.require_extras("generate", "serve")
    problem, _, remedy = str(caught.value).partition("; run: ")
    assert problem == "this needs dlmark's serve extra (missing: fastapi)"
    assert shlex.split(remedy) == [
        word.replace("PYTHON", sys.executable).replace("HERE", str(here))
        for word in shlex.split(command)
    ]
