"""Write a test report on your model, prompts and key. A stopped run goes on where it was."""

import argparse
from pathlib import Path

from dlmark.cli import bench
from dlmark.cli import options as shared
from dlmark.cli.flags import add_settings, settings_from
from dlmark.cli.terminal import complain, printable, progress
from dlmark.core.checks import check_integer
from dlmark.detection.detector import check_fpr
from dlmark.errors import InputError
from dlmark.generation.settings import Prompting
from dlmark.marking.policy import Marking

_COUNT, _SIDE_COUNT, _LENGTH = 200, 48, 384
_HELPERS = ("judge", "rewriter", "translator")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="PROMPTS", nargs="+", help="a file for each kind of use, as for generate")
    add("--key", metavar="KEYFILE", help=shared.KEY_HELP)
    add("--model", metavar="NAME", help="the model to test (default: the key's)")
    add("--out", metavar="FOLDER", type=Path, default=Path("audit"), help="(default: %(default)s)")
    add("--count", metavar="N", type=int, default=_COUNT, help="prompts of a file (default: 200)")
    shared.add_fpr(parser)
    bench.add_attack(parser, f"on {_SIDE_COUNT} answers: remasked, translated, rewritten or all")
    bench.add_texts(parser, "data (default: public human texts, which are fetched)")
    bench.add_models(parser, _HELPERS)
    add_settings(parser, "prompts", Prompting, only=("system", "chat", "seed", "batch_size"))
    add_settings(parser, "marking, as you serve", Marking)
    shared.add_sampling(parser)
    shared.add_loading(parser)


def run(options: argparse.Namespace) -> int:
    check_fpr(options.fpr)
    check_integer("count", options.count, 1, 10**6)
    sampling, marking = shared.sampling(options), settings_from(options, Marking)
    prompting, prompts = settings_from(options, Prompting), _prompts(options)
    if "steps" not in sampling:
        sampling.setdefault("length", _LENGTH)
    key = shared.marking_key(options.key, options.model, options.revision)
    if not (name := options.model or key.tokenizer):
        raise InputError("this key names no model; give --model")
    options.model, options.revision = name, options.revision or key.revision_of(name)
    # Fail now, and not after gigabytes have been loaded.
    key = key.with_tokenizer(name, revision=options.revision)
    Marking(**marking).check(key, sampling.get("temperature", 1))
    bench.require()
    from dlmark.bench import report
    from dlmark.bench.audit.pairs import write_pairs
    from dlmark.bench.audit.sections import sections
    from dlmark.bench.audit.subject import Audit
    from dlmark.bench.data import Data

    revisions = {name: options.revision} if options.revision else {}
    audit = Audit(
        bench.loader(options, revisions),
        name,
        Data(options.data, human=bench.human_texts(options)),
        options.out,
        count=options.count,
        side_count=_SIDE_COUNT,
        attacks=options.attacks or (),
        revisions=revisions,
        sampling=sampling,
        seed=prompting.pop("seed", 0),
        batch_size=prompting.pop("batch_size", Prompting.batch_size),
        progress=progress,
        tested=key,
        prompts=prompts,
        fpr=options.fpr,
        marking=marking,
        prompting=prompting,
        **{role: getattr(options, role) for role in _HELPERS if getattr(options, role)},
    )
    parts, answers = sections(audit)
    page, pairs = report.write_audit(options.out, parts), write_pairs(options.out, answers)
    print(printable(report.as_text("Summary", parts["Summary"])))
    complain(f"wrote {page} for the auditor, and {pairs} for you to read")
    complain("keep private/, samples/ and work/ to yourself, as they hold marked answers")
    return 0


def _prompts(options: argparse.Namespace) -> dict[str, list[object]]:
    """By the file's name, or by its path where names repeat."""
    paths = list(dict.fromkeys(options.files))
    names = [Path(path).name for path in paths]
    return {
        name if names.count(name) == 1 else path: bench.prompts_in(path, options.prompt_field)
        for name, path in zip(names, paths, strict=True)
    }
