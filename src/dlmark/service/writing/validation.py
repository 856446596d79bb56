"""Holding answers to callers' JSON Schemas.

A schema is a program: a pattern or a few references can take years. So a process of its own
runs it, under a limit on time. An account that sends a slow one is served apart for a while, by a
worker of low priority.
"""

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from textwrap import shorten
from typing import Any

from cachetools import TTLCache
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from dlmark.core.processes import LimitError, WorkerError, Workers
from dlmark.errors import InputError, first_line
from dlmark.service.refusals import Refusal
from dlmark.service.shares import Shares

_SECONDS, _SECONDS_IN_QUEUE, _MEGABYTES = 5, 60, 1024
_QUICK_WORKERS, _QUICK_SECONDS = 3, 0.5  # an account takes one worker at a time
_SECONDS_APART = 600


class Validator:
    """`param` is the part of the request that holds the schema, and `account` its sender's."""

    def __init__(self) -> None:
        self._quick = Workers(_QUICK_WORKERS, seconds=_QUICK_SECONDS, megabytes=_MEGABYTES)
        self._workers = Workers(
            1, seconds=_SECONDS, megabytes=_MEGABYTES, start=partial(os.nice, 10)
        )
        self._apart: TTLCache[str, bool] = TTLCache(2**16, _SECONDS_APART)
        self._shares = Shares(1)

    async def check_schema(self, account: str, schema: dict[str, Any], param: str) -> None:
        await self._run(account, param, _check_schema, schema)

    async def misfit(
        self, account: str, schema: dict[str, Any], text: str, param: str
    ) -> str | None:
        """Why the text is no JSON that fits, if so."""
        fault: str | None = await self._run(account, param, _misfit, schema, text)
        return fault

    def close(self) -> None:
        self._quick.close()
        self._workers.close()

    async def _work(self, account: str, job: Callable[..., Any], *arguments: Any) -> Any:
        if account not in self._apart:
            with suppress(LimitError):
                return await asyncio.wrap_future(self._quick.submit(job, *arguments))
            self._apart[account] = True
        return await asyncio.wrap_future(self._workers.submit(job, *arguments))

    async def _run(self, account: str, param: str, job: Callable[..., Any], *arguments: Any) -> Any:
        share = self._shares.of(account)
        try:
            await asyncio.wait_for(share.acquire(), _SECONDS_IN_QUEUE)
            work = asyncio.create_task(self._work(account, job, *arguments))
            # The worker stays busy if the caller hangs up, and so the share stays taken.
            work.add_done_callback(lambda _: share.release())
            return await asyncio.shield(work)
        except LimitError as error:
            raise Refusal(422, f"{param}: checking its schema {error}", param) from None
        except InputError as error:
            raise Refusal(422, f"{param}: {error}", param) from None
        except (TimeoutError, WorkerError):
            raise Refusal(503, "no schema can be checked now; try again", retry_after=5) from None


def _kind(schema: dict[str, Any]) -> Any:
    is_named = isinstance(schema.get("$schema"), str)
    return validator_for(schema, Draft202012Validator) if is_named else Draft202012Validator


def _check_schema(schema: dict[str, Any]) -> None:
    try:
        _kind(schema).check_schema(schema)
    except SchemaError as error:
        raise InputError(f"this is no JSON Schema: {_in_words(error)}") from None
    except (ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"its schema cannot be used: {first_line(error)}") from None


def _misfit(schema: dict[str, Any], text: str) -> str | None:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        return f"it is not JSON ({first_line(error)})"
    try:
        validator = _kind(schema)(schema, registry=Registry())  # an empty one fetches nothing
        fault = best_match(validator.iter_errors(value))
    except Unresolvable:
        raise InputError("its schema has a $ref to something that it does not hold") from None
    except Exception as error:  # such as a reference to itself, or to what is no schema
        raise InputError(f"its schema cannot be used: {first_line(error)}") from None
    return None if fault is None else _in_words(fault)


def _in_words(error: Any) -> str:
    return shorten(f"at {error.json_path}, {error.message}", 300).encode(errors="replace").decode()
