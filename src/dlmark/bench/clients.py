"""A scratch server, and clients that load it."""

import asyncio
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import psutil

from dlmark.bench.local_server import Server, local_server
from dlmark.bench.timing import WALL
from dlmark.key import Key


@dataclass
class Load:
    seconds: float = 0.0
    server_cpu: float = 0.0
    server_memory: int = 0  # at the end
    statuses: Counter[int | str] = field(default_factory=Counter)
    waits: list[float] = field(default_factory=list)
    errand: str = ""  # how it ended


@contextmanager
def scratch_server(key: Key, *options: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        key.save(key_file := Path(folder, "bench.key"))
        with local_server(key_file, *options) as server:
            yield server


def put_load(
    server: Server,
    route: str,
    bodies: Iterable[dict[str, Any]],
    clients: int,
    *,
    signed_in: bool = True,
    errand: Callable[[aiohttp.ClientSession], Awaitable[str]] | None = None,
) -> Load:
    """The clients share the bodies out, while an errand runs beside them.

    One who is told to wait does so, and tries again.
    """
    load, left, process = Load(), iter(bodies), psutil.Process(server.process.pid)
    headers = {"Authorization": f"Bearer {server.token}"} if signed_in else {}

    async def send(session: aiohttp.ClientSession, body: dict[str, Any]) -> int:
        sent = WALL()
        async with session.post(route, json=body) as response:
            answer = await response.text()
        load.waits.append(WALL() - sent)
        is_cut = response.ok and body.get("stream") and '"length"' not in answer
        load.statuses["cut off" if is_cut else response.status] += 1
        if response.status == 429:
            await asyncio.sleep(int(response.headers["Retry-After"]))
        return response.status

    async def client(session: aiohttp.ClientSession) -> None:
        for body in left:
            while await send(session, body) == 429:
                pass

    async def run() -> None:
        patience = aiohttp.ClientTimeout(total=3600)
        async with aiohttp.ClientSession(server.url, headers=headers, timeout=patience) as session:
            start, cpu = WALL(), sum(process.cpu_times()[:2])
            beside = asyncio.ensure_future(errand(session)) if errand else None
            await asyncio.gather(*(client(session) for _ in range(clients)))
            load.seconds, load.server_cpu = WALL() - start, sum(process.cpu_times()[:2]) - cpu
            load.errand = await beside if beside else ""

    asyncio.run(run())
    load.server_memory = process.memory_info().rss
    return load
