"""Compare schemes, and run the paper's experiments. A run that is stopped goes on where it was."""

import argparse
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from dlmark.bench.presets import GROUPS, PRESETS
from dlmark.cli import options as shared
from dlmark.cli import reading
from dlmark.cli.prompts import read_prompts
from dlmark.cli.terminal import complain, printable, progress
from dlmark.core.checks import check_integer
from dlmark.core.extras import require_extras
from dlmark.documents import Problem, documents_of
from dlmark.errors import InputError
from dlmark.schemes import scheme_names

if TYPE_CHECKING:
    from dlmark.bench.context import Bench
    from dlmark.models.base import Model

_MODELS = {
    "judge": "gives perplexity (default: GPT-2)",
    "second_judge": "a stronger judge (default: SmolLM2-360M-Instruct)",
    "baseline": "the left-to-right model (default: SmolLM2-135M-Instruct)",
    "editor": "the masked LM that replaces words (default: DistilRoBERTa)",
    "rewriter": "the chat model that rewrites (default: SmolLM2-1.7B-Instruct)",
    "translator": "a T5 that translates to German and back (default: Flan-T5-base)",
    "entailer": "tells whether a source entails a sentence (default: BART-large-MNLI)",
    "embedder": "tells whether a meaning was kept (default: all-MiniLM-L6-v2)",
}
_PASSED_ON = ("count", "side_count", "ours", "schemes", "attacks", "seed", "batch_size", *_MODELS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("presets", metavar="PRESET", nargs="*", help=", ".join([*GROUPS, *PRESETS]))
    add("--out", metavar="FOLDER", type=Path, default=Path("runs"), help="(default: %(default)s)")
    add("--repeat", metavar="MANIFEST", type=Path, help="run again what a manifest.json records")
    add("--model", metavar="NAME", default=shared.DEMO_MODEL, help="(default: %(default)s)")
    add("--count", metavar="N", type=int, help="texts behind a headline figure (default: 100)")
    add("--side-count", metavar="N", type=int, help="texts behind any other (default: 24)")
    add("--ours", metavar="SCHEME", help="what the presets measure as dlmark's (default: layered)")
    add(
        "--scheme",
        dest="schemes",
        metavar="SCHEME",
        action="append",
        help=f"one of {', '.join(scheme_names())}, or a rival: eth, dmark, lr-dwm, unigram. "
        "compare and forgery also take paper, robust, strict, and values to try, as in "
        "layered:strength=1,1.5. May be repeated",
    )
    add_attack(parser, "for compare: remasked, translated, rewritten or all of these, and forged")
    add(
        "--run-model-code",
        action="store_true",
        help="let correctness run the programs that a model wrote, with limits on time and memory "
        "but in no sandbox",
    )
    add("--seed", metavar="N", type=int)
    add("--batch-size", metavar="N", type=int)

    data = add_texts(parser, "data (default: our prompts, and public data as it is needed)")
    source = data.add_mutually_exclusive_group().add_argument
    source("--prompts", metavar="FILE", help="as for generate")
    source("--public-prompts", action="store_true", help="those of WaterBench")
    add_models(parser, _MODELS)
    shared.add_sampling(parser)
    shared.add_loading(parser)


def add_attack(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--attack", dest="attacks", metavar="NAME", action="append", help=text)


def add_texts(parser: argparse.ArgumentParser, title: str) -> "argparse._ArgumentGroup":
    data = parser.add_argument_group(title)
    data.add_argument("--data", metavar="FOLDER", type=Path, help="see docs/benchmarks.md")
    data.add_argument("--human", metavar="FILE", help="human texts, as for detect")
    data.add_argument("--prompt-field", metavar="FIELD", default="prompt", help="(default: prompt)")
    reading.add_file_arguments(parser, "reading --human")
    return data


def add_models(parser: argparse.ArgumentParser, roles: Iterable[str]) -> None:
    models = parser.add_argument_group("other models")
    for role in roles:
        models.add_argument(f"--{role.replace('_', '-')}", metavar="NAME", help=_MODELS[role])


def require() -> None:
    require_extras("bench")


def run(options: argparse.Namespace) -> int:
    if unknown := [name for name in options.presets if name not in (*GROUPS, *PRESETS)]:
        options.parser.error(f"there is no preset {unknown[0]!r}")
    if not (options.presets or options.repeat):
        options.parser.error("name a preset, such as compare or open-ended")
    require()
    from dlmark.bench import manifest, report

    presets = dict.fromkeys(
        name for group in options.presets for name in GROUPS.get(group, [group])
    )
    if options.repeat is None:
        bench = _bench(options, {})
        for name in presets:
            _run_preset(name, bench, options.arguments)
    else:
        _refuse_other_options(options)
        recipes = manifest.read(options.repeat)
        for name in presets or recipes:
            if name not in recipes or name not in PRESETS:
                raise InputError(f"{options.repeat} has no run of {name!r} that can be repeated")
            recorded = options.parser.parse_args(recipes[name].arguments)
            # A manifest may be a stranger's, so it chooses neither the folder nor whom to trust.
            recorded.out, recorded.trust_remote_code = options.out, options.trust_remote_code
            recorded.run_model_code = options.run_model_code
            recorded.ours = recipes[name].ours
            bench = _bench(recorded, recipes[name].revisions)
            recipes[name].check_data(bench)
            for change in recipes[name].changed_versions():
                complain(f"{change}, so the samples may differ")
            _run_preset(name, bench, recipes[name].arguments)
    complain(f"wrote {report.write_report(options.out, list(PRESETS))}")
    return 0


def _refuse_other_options(options: argparse.Namespace) -> None:
    own = ("presets", "repeat", "out", "trust_remote_code", "run_model_code", "given")
    for name, value in vars(options).items():
        if name not in own and value != options.parser.get_default(name):
            raise InputError("--repeat takes its settings from the manifest; give only --out")


def _bench(options: argparse.Namespace, revisions: dict[str, str]) -> "Bench":
    from dlmark.bench.context import Bench
    from dlmark.bench.data import Data

    given = {name: value for name in _PASSED_ON if (value := getattr(options, name)) is not None}
    for name in ("count", "side_count", "batch_size"):
        check_integer(name, given.get(name, 1), 1, 10**6)
    if "count" in given:
        given.setdefault("side_count", min(given["count"], Bench.side_count))
    data = Data(
        options.data,
        prompts_in(options.prompts, options.prompt_field) if options.prompts else None,
        human_texts(options),
        public_prompts=options.public_prompts,
    )

    if options.revision:
        revisions = {options.model: options.revision} | revisions

    sampling = shared.sampling(options)
    return Bench(
        loader(options, revisions),
        options.model,
        data,
        options.out,
        sampling=sampling,
        progress=progress,
        revisions=revisions,
        run_model_code=options.run_model_code,
        **given,
    )


def loader(options: argparse.Namespace, revisions: dict[str, str]) -> Callable[[str], "Model"]:
    from dlmark.bench.context import Bench

    def load(name: str) -> "Model":
        # A preset is for the model that writes, and not for the judges.
        own: dict[str, str | None] = {} if name == options.model else {"preset": "auto"}
        if own and name == (options.judge or Bench.judge):
            own["dtype"] = None  # in bfloat16, GPT-2's logits are rounded to the nearest half
        return shared.load(name, options, revision=revisions.get(name), **own)

    return load


def prompts_in(path: str, field: str) -> list[object]:
    try:
        return [row.prompt for row in read_prompts(path, field)]
    except InputError as error:  # here, --field belongs to --human
        raise InputError(str(error).replace("with --field", "with --prompt-field")) from None


def human_texts(options: argparse.Namespace) -> dict[str, list[str]] | None:
    if not options.human:
        return None
    texts = []
    for document in documents_of(options.human, reading.options_of(options)):
        if isinstance(document, Problem):  # leaving it out would change the measurement unseen
            raise InputError(str(document))
        texts.append(document.text)
    if not any(map(str.strip, texts)):
        raise InputError(f"{options.human} holds no text")
    return {"own": texts}


def _run_preset(name: str, bench: "Bench", arguments: list[str]) -> None:
    from dlmark.bench import manifest, report

    complain(f"running {name}")
    section = import_module(f"dlmark.bench.presets.{name.replace('-', '_')}").run(bench)
    setup = {part: getattr(bench, part) for part in ("count", "side_count", "seed", "sampling")}
    report.save(bench.out, name, section, {"model": bench.model_name, **setup})
    print(printable(report.as_text(name, section)), end="\n\n", flush=True)
    manifest.record(bench, name, arguments)
