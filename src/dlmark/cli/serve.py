"""Serve detection, with a web page and signed receipts, and marked text to OpenAI's clients."""

import argparse
import ipaddress
import logging
import os
from contextlib import ExitStack, closing
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dlmark.cli import options as shared
from dlmark.cli.flags import add_settings, flag_options, settings_from
from dlmark.cli.terminal import complain
from dlmark.core.checks import check_integer, check_number
from dlmark.core.extras import require_extras
from dlmark.core.settings import declared, given
from dlmark.decoding.serving import OPERATORS_SETTINGS, operators_marking
from dlmark.detection.detector import check_fpr
from dlmark.errors import InputError
from dlmark.marking.policy import Marking
from dlmark.service.config import Config, Limits
from dlmark.service.settings import Serving, parse_origins

if TYPE_CHECKING:
    from dlmark.service.server import Server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_detection(parser)
    add = parser.add_argument
    add(
        "--port",
        metavar="N",
        type=int,
        default=8000,
        help="the port to listen on; 0 takes a free one (default: %(default)s)",
    )
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add(
        "--tokens",
        metavar="FILE",
        type=Path,
        help="the file of bearer tokens, which is made if missing (default: KEYFILE.tokens)",
    )
    add(
        "--signing-key",
        metavar="FILE",
        type=Path,
        help="the key that signs receipts, which is made if missing (default: KEYFILE.signing)",
    )
    add(
        "--trust-proxy",
        metavar="ADDRESSES",
        help="take the caller's address from these reverse proxies",
    )
    add(
        "--cors-origins",
        metavar="ORIGINS",
        help="let pages from these origins call it: https://a.example,https://b.example or *",
    )
    add("--model", metavar="NAME", help="also write marked text with this model")
    about = "the answer log, or a folder of them, for the role trace (default: --answer-log)"
    add("--trace-log", metavar="LOG", type=Path, help=about)
    add("--index", metavar="FILE", type=Path, help="the index of those logs (default: beside them)")
    add = parser.add_argument_group("limits").add_argument
    add(
        "--anonymous-rate",
        metavar="RATE",
        default=Limits.anonymous_rate,
        help="texts that one address may check (default: %(default)s)",
    )
    add(
        "--token-rate",
        metavar="RATE",
        default=Limits.token_rate,
        help="texts that one bearer token may check (default: %(default)s)",
    )
    add(
        "--checker-rate",
        metavar="RATE",
        default=Limits.checker_rate,
        help="texts that one token with the role checker may check (default: %(default)s)",
    )
    add(
        "--body-megabytes",
        metavar="N",
        type=float,
        default=Limits.body_megabytes,
        help="the largest body of a request (default: %(default)s)",
    )
    add(
        "--upload-seconds",
        metavar="N",
        type=float,
        default=Limits.upload_seconds,
        help="the time to send one body (default: %(default)s)",
    )
    add(
        "--uploads-megabytes",
        metavar="N",
        type=float,
        default=Limits.uploads_megabytes,
        help="the size of all bodies held at one time (default: %(default)s)",
    )
    add(
        "--job-seconds",
        metavar="N",
        type=float,
        default=Limits.job_seconds,
        help="the time to read a file or judge a long text (default: %(default)s)",
    )
    add(
        "--job-megabytes",
        metavar="N",
        type=int,
        default=Limits.job_megabytes,
        help="the memory for such a job (default: %(default)s)",
    )
    add(
        "--drain-seconds",
        metavar="N",
        type=float,
        default=25,
        help="the time that requests have to finish after SIGTERM (default: %(default)s)",
    )
    add = parser.add_argument_group("marking").add_argument
    for one in declared(Marking):
        if one.name in OPERATORS_SETTINGS:  # `operators_marking` checks them, and says what to do
            unchecked: dict[str, Any] = {**flag_options(one), "choices": None}
            add(one.flag, **unchecked)
    add_settings(parser, "writing", Serving, with_defaults=True)
    shared.add_sampling(parser)
    shared.add_loading(parser)


def run(options: argparse.Namespace) -> int:
    logging.getLogger("dlmark").addHandler(_TO_TERMINAL)
    logging.getLogger("dlmark").setLevel(logging.INFO)
    server = make_server(options)
    from dlmark.service.server import listen

    with closing(server.service), listen(options.host, options.port) as listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        complain(f"listening on http://{host}:{listener.getsockname()[1]}")
        server.run([listener])
    return 0


def make_server(options: argparse.Namespace) -> "Server":
    """All that can be checked is checked before the weights are loaded."""
    require_extras(*(("generate", "serve") if options.model else ("serve",)))
    # Batches are small here, and the other cores have requests and uploads to see to.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    from dlmark.generation.answer_log import AnswerLog
    from dlmark.receipts import Signer
    from dlmark.service.keys import KeySource
    from dlmark.service.reloading import Reloader, Sources
    from dlmark.service.server import Server, listen
    from dlmark.service.state import Service
    from dlmark.service.tokens import (
        check_tokens,
        make_tokens_if_missing,
        read_tokens,
        warn_of_strengths,
    )
    from dlmark.service.tracer import Tracer
    from dlmark.trace import logs
    from dlmark.trace.secrets import WritingSecret

    limits, (serving, marking, sampling) = _limits(options), _writing(options)
    _check_proxies(options.trust_proxy)
    listen(options.host, options.port).close()
    beside = Path(options.key[0] if options.key else "dlmark.key")
    tokens_path = options.tokens or Path(f"{beside}.tokens")
    signing_path = options.signing_key or Path(f"{beside}.signing")

    paths, read = list(map(Path, options.key or ())), partial(shared.read_keys, options.key)
    keys = KeySource(paths, read, options.tokenizer or None, options.model, options.revision)
    sources = Sources(keys, tokens_path, signing_path)
    stamp, held = sources.stamp(), keys.load()
    config = Config(held.keys, options.fpr, limits, parse_origins(options.cors_origins))
    make_tokens_if_missing(tokens_path)
    tokens, signer, model = read_tokens(tokens_path), Signer.from_file(signing_path), None
    log = None
    if serving.answer_log is not None:
        log = AnswerLog(serving.answer_log, WritingSecret(paths, held.marking))
    if options.trace_log:
        logs.check(options.trace_log.expanduser())
    if options.model:  # also while no key may mark, so that a new one needs no restart
        if held.marking:
            check_tokens(tokens, held.marking)
        model = shared.load_writer(options.model, held.keys[0], options)
        keys.model, keys.revision = model.vocabulary, None

    with ExitStack() as undo:
        service = undo.enter_context(closing(Service(config, held, tokens, signer)))
        if named := options.trace_log or serving.answer_log:
            traced = Path(named).expanduser().absolute()
            service.tracer = Tracer(traced, options.index, paths, limits.job_seconds)
        if model:
            from dlmark.service.writing.writer import Writer

            service.writer = Writer(
                model, held, config.fpr, serving, marking, sampling, service.metrics, log
            )
        undo.pop_all()
    complain(f"bearer tokens are in {tokens_path}; the signing key is in {signing_path}")
    held.announce()
    warn_of_strengths(tokens)
    reloader = Reloader(service, sources, stamp)
    return Server(service, reloader, options.drain_seconds, options.trust_proxy)


def _check_proxies(addresses: str | None) -> None:
    """uvicorn takes anything, and a mistyped proxy would leave all callers under one limit."""
    for address in addresses.split(",") if addresses and addresses != "*" else ():
        try:
            ipaddress.ip_network(address.strip())
        except ValueError:
            raise InputError(
                f"--trust-proxy takes addresses or networks like 10.0.0.0/8, or *, not {address!r}"
            ) from None


def _limits(options: argparse.Namespace) -> Limits:
    check_fpr(options.fpr)
    check_integer("--port", options.port, 0, 65_535)
    values = {limit.name: getattr(options, limit.name) for limit in fields(Limits)}
    for name, value in {**values, "drain_seconds": options.drain_seconds}.items():
        if not isinstance(value, str):
            check_number(f"--{name.replace('_', '-')}", value, 0, 1e9)
    return Limits(**values)


def _writing(options: argparse.Namespace) -> tuple[Serving, Marking, dict[str, Any]]:
    serving, sampling = settings_from(options, Serving), shared.sampling(options)
    marking = given(Marking, vars(options))
    if not options.model and (idle := [*serving, *marking, *sampling]):
        raise InputError(f"--{idle[0].replace('_', '-')} is for writing, and needs --model")
    if options.policy == "exact" and len(marking) > 1:
        raise InputError(
            "--strength, --target-p and --guard are for steering, which --policy exact rules out"
        )
    served = Serving(**{"served_name": options.model, **serving})
    return served, operators_marking(marking), sampling


class _ToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(record.getMessage())


_TO_TERMINAL = _ToTerminal()
