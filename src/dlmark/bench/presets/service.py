"""The service under load from local clients."""

import asyncio
import io
import tempfile
import time
from itertools import cycle
from pathlib import Path

import aiohttp
import numpy as np

from dlmark.bench.context import Bench
from dlmark.bench.local_server import Server, local_server
from dlmark.bench.results import Cell, Section, Table
from dlmark.bench.timing import duration
from dlmark.bench.windows import text_windows

_CLIENTS, _UPLOAD_BYTES = 32, 9_000_000


def run(bench: Bench) -> Section:
    texts, length = text_windows(bench, 200), bench.count / 10
    english = "\n\n".join(bench.data.english).encode()
    upload = (
        (english * (_UPLOAD_BYTES // len(english) + 1))[:_UPLOAD_BYTES]
        .decode(errors="ignore")
        .encode()
    )
    with tempfile.TemporaryDirectory() as folder:
        bench.key("pair").save(key_file := Path(folder, "bench.key"))
        with local_server(
            key_file, "--anonymous-rate", "1000000/minute", "--token-rate", "1000000/minute"
        ) as server:
            asyncio.run(_load(server, texts, length / 3, True, b"To start the worker."))
            cases = {
                "anonymous": (False, None),
                "with a token": (True, None),
                "with a token, during a 9 MB upload": (True, upload),
            }
            rows = [
                [name, *asyncio.run(_load(server, texts, length, *case))]
                for name, case in cases.items()
            ]
    return Section(
        f"{_CLIENTS} clients send human texts of 200 tokens to /v1/detect for {length:g} seconds, "
        "from the same machine. Every answer has a signed receipt. The rate limits are raised "
        "out of the way.",
        [
            Table(
                "Load",
                [
                    "Callers",
                    "Requests a second",
                    "Errors",
                    "Median wait",
                    "99th percentile",
                    "Upload",
                ],
                rows,
            )
        ],
    )


async def _load(
    server: Server, texts: list[str], length: float, signed_in: bool, upload: bytes | None
) -> list[Cell]:
    waits, errors, next_text = [], 0, cycle(texts)
    headers = {"Authorization": f"Bearer {server.token}"} if signed_in else {}
    async with aiohttp.ClientSession(server.url, headers=headers) as session:
        start = time.perf_counter()

        async def client() -> None:
            nonlocal errors
            while (sent := time.perf_counter()) < start + length:
                async with session.post("/v1/detect", json={"text": next(next_text)}) as response:
                    await response.read()
                    errors += response.status != 200
                waits.append(time.perf_counter() - sent)

        async def send_file(data: bytes) -> str:
            async with session.post(
                "/v1/detect/file?name=large.txt", data=io.BytesIO(data)
            ) as response:
                return f"status {response.status} after {duration(time.perf_counter() - start)}"

        uploading = upload and asyncio.create_task(send_file(upload))
        await asyncio.gather(*(client() for _ in range(_CLIENTS)))
        rate = len(waits) / (time.perf_counter() - start)
        outcome = await uploading if uploading else ""
    return [
        round(rate),
        errors,
        *(duration(float(wait)) for wait in np.quantile(waits, [0.5, 0.99])),
        outcome,
    ]
