"""What the settings of a `pair` key do to its exact mark."""

from dlmark.bench import comparison
from dlmark.bench.context import Bench
from dlmark.bench.results import Section

_DESIGNS = ("pair", "pair:buckets=64,4096", "pair:streams=1,4,128")


def run(bench: Bench) -> Section:
    choices = [f"{design}:count={bench.side_count}" for design in _DESIGNS]
    return comparison.section(bench, [comparison.field_of(bench, choices, sweep=False)])
