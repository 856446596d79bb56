"""What follows from the declarations of the settings stays in step with them."""

import inspect
from typing import Any

import pytest
from helpers import ROOT

import dlmark
from dlmark.cli import reference
from dlmark.core.loading import Loading
from dlmark.core.settings import declared
from dlmark.decoding.settings import Sampling
from dlmark.generation.settings import Prompting
from dlmark.marking.policy import Marking

STALE = "run: python -m dlmark.cli.reference"


def test_the_keywords_and_the_reference_are_up_to_date():
    assert (ROOT / "src/dlmark/core/keywords.py").read_text() == reference.keywords(), STALE
    assert (ROOT / "docs/reference.md").read_text() == reference.reference(), STALE


def test_every_setting_is_a_flag_with_its_help(run):
    shown = "".join(run("generate", "--help-all")[1].split())
    for settings in (Sampling, Marking, Prompting, Loading):
        for setting in declared(settings):
            assert setting.flag in shown
            assert "".join(setting.help.split()) in shown


@pytest.mark.parametrize(
    "name", ["generate", "generate_stream", "sample", "Watermark", "load_model"]
)
def test_no_public_keyword_is_untyped(name):
    parameters = inspect.signature(getattr(dlmark, name)).parameters.values()
    assert not [one for one in parameters if one.kind is one.VAR_KEYWORD and one.annotation is Any]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"length": 1.5}, "length must be a whole number from 1 to 131,072"),
        ({"top_p": 0}, "top_p must be a finite number, above 0 and at most 1"),
        ({"sharpen": float("inf")}, "sharpen must be a finite number, above 0"),
        ({"ban_end": "no"}, "ban_end must be true or false"),
        ({"schedule": "x"}, "schedule must be one of llada, dream"),
    ],
)
def test_an_error_says_what_is_allowed(settings, message):
    with pytest.raises(dlmark.InputError, match=message):
        Sampling(**settings)
