"""The exact schemes on a model that is as sharp as a real one."""

from dlmark.bench import comparison
from dlmark.bench.context import Arm, Bench
from dlmark.bench.results import Section

_SETTINGS = ((2, 256), (3, 300))  # sharpness, and tokens
_OTHERS = ("layered:policy=exact", "pair", "gumbel")


def run(bench: Bench) -> Section:
    block = bench.model().settings(**bench.sampling).block_length
    few = [f"{name}:count={bench.side_count}" for name in (*_OTHERS, *bench.schemes)]
    choices = [f"far:distance={block}" if block else "far", *few]
    samplers = [
        Arm(None, options={"length": length, "temperature": 1, "sharpen": sharpen})
        for sharpen, length in _SETTINGS
    ]
    fields = [comparison.field_of(bench, choices, plain, sweep=False) for plain in samplers]
    return comparison.section(bench, fields)
