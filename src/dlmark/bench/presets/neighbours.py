"""How much longer a caller waits beside a careless one."""

import asyncio
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp

from dlmark.bench import timing
from dlmark.bench.clients import scratch_server
from dlmark.bench.context import Bench
from dlmark.bench.local_server import Server
from dlmark.bench.random_llada import save_random_llada
from dlmark.bench.results import Cell, Section, Table
from dlmark.errors import DlmarkError
from dlmark.generation.generate import generate

_WIDTH, _LAYERS, _WORDS, _TAGS = 128, 2, 1000, 65_536
_TOKENS, _ROUNDS = 200, 5
_PAUSE, _LEAD = 0.1, 1.0  # seconds after each careless request, and before the timed one
_FLAGS = ("--cache", "--ban-end", "--store-megabytes", "1", "--anonymous-rate", "1000000/minute")
_ROUTE = "/v1/responses"


@dataclass(frozen=True)
class _Careless:
    route: str
    body: dict[str, Any]
    clients: int
    is_anonymous: bool = False


def run(bench: Bench) -> Section:
    with tempfile.TemporaryDirectory() as scratch:
        name = save_random_llada(Path(scratch), _WIDTH, _LAYERS, _WORDS)
        key = bench.key(model=name, tags=_TAGS)
        marked = generate(name, "bababa", key, length=2 * _TOKENS, ban_end=True, seed=0).text
        with scratch_server(key, "--model", name, *_FLAGS) as server:
            rows = asyncio.run(_rows(server, marked))
    columns = ["The other caller", "Beside it", "Alone", *timing.COLUMNS[3:], "It got"]
    return Section(
        f"One token asks for {_TOKENS} tokens of JSON, going on from a response that it has "
        f"stored. It does so alone and beside a careless caller, in turns, {_ROUNDS} times. That "
        f"caller's clients each wait {_PAUSE:g} seconds after an answer, whatever they are told. "
        f"The model is a random LLaDA, {_WIDTH} wide and {_LAYERS} deep, on a CPU. The batch and "
        "the queue have their default sizes, and the store has 1 MB. Times are medians on the "
        "wall clock, with the clients on the same machine.",
        [Table("Beside a careless caller", columns, rows)],
    )


async def _rows(server: Server, marked: str) -> list[list[Cell]]:
    async with aiohttp.ClientSession(server.url) as session:
        brief = {"input": "bababa", "max_output_tokens": 1}
        ours = await _ask(session, server.clients_token, brief)
        timed = _with_schema(2) | {"max_output_tokens": _TOKENS, "store": False}
        timed["previous_response_id"] = ours
        await _ask(session, server.clients_token, timed)  # which starts a worker
        rows = []
        large = brief | {"input": "a" * 200_000}  # one unknown word
        for what, careless in _cases(large, marked).items():
            if "references" in what:
                stored = await _ask(session, server.token, large)
                careless.body["input"] = [{"type": "item_reference", "id": stored}] * 4096
            statuses: Counter[int] = Counter()
            pairs = [
                await _round(session, server, timed, careless, statuses) for _ in range(_ROUNDS)
            ]
            got = ", ".join(f"{count} of {status}" for status, count in sorted(statuses.items()))
            rows.append([*timing.row(what, pairs), got or "no answer yet"])
    return rows


def _cases(large: dict[str, Any], marked: str) -> dict[str, _Careless]:
    many = {"prompt": "bababa", "n": 8, "max_tokens": 2048}
    long = {"prompt": "bababa " * 1024, "max_tokens": 512, "block_length": 512}
    return {
        "fills the batch and the queue": _Careless("/v1/completions", many, 12),
        "sends long prompts, with one large block": _Careless("/v1/completions", long, 1),
        "fills the store": _Careless(_ROUTE, large, 1),
        "sends 4,096 references to 200 kB": _Careless(_ROUTE, {}, 1),
        "sends schemas that take seconds to check": _Careless(_ROUTE, _with_schema(20_000), 4),
        f"checks marked text under {_TAGS:,} tags": _Careless(
            "/v1/detect", {"text": marked}, 2, True
        ),
    }


def _with_schema(fields: int) -> dict[str, Any]:
    schema = {"properties": {f"p{number}": {"type": "string"} for number in range(fields)}}
    return {"input": "bababa", "text": {"format": {"type": "json_schema", "schema": schema}}}


async def _round(
    session: aiohttp.ClientSession,
    server: Server,
    timed: dict[str, Any],
    careless: _Careless,
    statuses: Counter[int],
) -> tuple[float, float]:
    async def seconds() -> float:
        await asyncio.sleep(_LEAD)
        start = timing.WALL()
        await _ask(session, server.clients_token, timed)
        return timing.WALL() - start

    async def client() -> None:
        headers = {} if careless.is_anonymous else {"Authorization": f"Bearer {server.token}"}
        while True:
            async with session.post(careless.route, json=careless.body, headers=headers) as answer:
                await answer.read()
            statuses[answer.status] += 1
            await asyncio.sleep(_PAUSE)

    alone = await seconds()
    clients = [asyncio.create_task(client()) for _ in range(careless.clients)]
    try:
        return await seconds(), alone
    finally:
        for one in clients:
            one.cancel()
        await asyncio.wait(clients)


async def _ask(session: aiohttp.ClientSession, token: str, body: dict[str, Any]) -> str:
    """The response's id."""
    headers = {"Authorization": f"Bearer {token}"}
    async with session.post(_ROUTE, json=body, headers=headers) as answer:
        if not answer.ok:
            raise DlmarkError(f"a request was refused: {await answer.text()}")
        return str((await answer.json())["id"])
