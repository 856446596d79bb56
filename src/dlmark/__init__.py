"""Watermark text from diffusion language models, and detect the mark from the text alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dlmark.core.extras import require_extras
from dlmark.detection.detector import detect, detect_stream, judge
from dlmark.detection.result import Detection, Span
from dlmark.errors import DlmarkError, InputError, KeyFileError, ModelError
from dlmark.key import Key

if TYPE_CHECKING:
    from dlmark.decoding.same_choice import same_choice as same_choice
    from dlmark.decoding.sample import sample as sample
    from dlmark.decoding.watermark import Watermark as Watermark
    from dlmark.generation.generate import generate as generate
    from dlmark.generation.generate import generate_stream as generate_stream
    from dlmark.generation.outputs import Output as Output
    from dlmark.models import load_model as load_model

__version__ = "0.3.0"
__all__ = [
    "Detection",
    "DlmarkError",
    "InputError",
    "Key",
    "KeyFileError",
    "ModelError",
    "Span",
    "detect",
    "detect_stream",
    "judge",
]

# These need PyTorch, so they are imported on first use.
_GENERATION = {
    "Output": "generation.outputs",
    "generate": "generation.generate",
    "generate_stream": "generation.generate",
    "same_choice": "decoding.same_choice",
    "sample": "decoding.sample",
    "Watermark": "decoding.watermark",
    "load_model": "models",
}


def __getattr__(name: str) -> Any:
    if name not in _GENERATION:
        raise AttributeError(f"module 'dlmark' has no attribute {name!r}")
    require_extras("generate")
    return getattr(import_module(f"dlmark.{_GENERATION[name]}"), name)
