"""The service under load from local clients."""

import io
from functools import partial
from itertools import cycle, takewhile

import aiohttp
import numpy as np

from dlmark.bench.clients import put_load, scratch_server
from dlmark.bench.context import Bench
from dlmark.bench.local_server import Server
from dlmark.bench.results import Cell, Section, Table
from dlmark.bench.timing import WALL, duration
from dlmark.bench.windows import text_windows

_CLIENTS, _UPLOAD_BYTES = 32, 9_000_000
_RATES = ("--anonymous-rate", "1000000/minute", "--token-rate", "1000000/minute")
_COLUMNS = ["Callers", "Requests a second", "Errors", "Median wait", "99th percentile", "Upload"]


def run(bench: Bench) -> Section:
    texts, length = text_windows(bench, 200), bench.count / 10
    english = "\n\n".join(bench.data.english).encode()
    large = (english * (_UPLOAD_BYTES // len(english) + 1))[:_UPLOAD_BYTES].decode(errors="ignore")
    cases = {
        "anonymous": (False, ""),
        "with a token": (True, ""),
        f"with a token, during a {_UPLOAD_BYTES / 1e6:g} MB upload": (True, large),
    }
    with scratch_server(bench.key(), *_RATES) as server:
        _cells(server, texts, length / 3, True, "To start the worker.")
        rows = [[name, *_cells(server, texts, length, *case)] for name, case in cases.items()]
    return Section(
        f"{_CLIENTS} clients send human texts of 200 tokens to /v1/detect for {length:g} seconds, "
        f"from the same machine, under a {bench.ours} key. Every answer has a signed receipt. The "
        "rate limits are raised out of the way.",
        [Table("Load", _COLUMNS, rows)],
    )


def _cells(
    server: Server, texts: list[str], length: float, signed_in: bool, upload: str
) -> list[Cell]:
    end = WALL() + length
    bodies = takewhile(lambda _: WALL() < end, ({"text": text} for text in cycle(texts)))
    errand = partial(_send_file, upload.encode()) if upload else None
    load = put_load(server, "/v1/detect", bodies, _CLIENTS, signed_in=signed_in, errand=errand)
    waits = (duration(float(wait)) for wait in np.quantile(load.waits, [0.5, 0.99]))
    sent = load.statuses.total()
    return [round(sent / load.seconds), sent - load.statuses[200], *waits, load.errand]


async def _send_file(data: bytes, session: aiohttp.ClientSession) -> str:
    start = WALL()
    async with session.post("/v1/detect/file?name=large.txt", data=io.BytesIO(data)) as response:
        return f"status {response.status} after {duration(WALL() - start)}"
