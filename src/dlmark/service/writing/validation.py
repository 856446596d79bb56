"""Holding answers to callers' JSON Schemas.

A schema is a program: a pattern or a few references can take years. So a process of its own
runs it, under a limit on time.
"""

import asyncio
import json
import multiprocessing
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from textwrap import shorten
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pebble import ProcessExpired, ProcessPool
from referencing import Registry
from referencing.exceptions import Unresolvable

from dlmark.core.processes import become_worker
from dlmark.errors import InputError, first_line
from dlmark.service.refusals import Refusal

SECONDS = 5.0
_SECONDS_IN_QUEUE = 60


class Validator:
    """`param` is the part of the request that holds the schema."""

    def __init__(self) -> None:
        self._pool: Any = None

    async def check_schema(self, schema: dict[str, Any], param: str) -> None:
        await self._run(param, _check_schema, schema)

    async def misfit(self, schema: dict[str, Any], text: str, param: str) -> str | None:
        """Why the text is no JSON that fits, if so."""
        fault: str | None = await self._run(param, _misfit, schema, text)
        return fault

    def close(self) -> None:
        if self._pool:
            self._pool.stop()
            self._pool.join()

    async def _run(self, param: str, job: Callable[..., Any], *arguments: Any) -> Any:
        if not (self._pool and self._pool.active):  # it breaks if its idle worker is killed
            context: Any = multiprocessing.get_context("spawn")
            self._pool = ProcessPool(1, initializer=_start, context=context)
        future = asyncio.wrap_future(self._pool.schedule(job, arguments, timeout=SECONDS))
        try:
            await asyncio.wait([future], timeout=_SECONDS_IN_QUEUE)
            return future.result()
        except InputError as error:
            raise Refusal(422, f"{param}: {error}", param) from None
        except (TimeoutError, ProcessExpired):
            slow = f"{param}: its schema takes more than {SECONDS:g} seconds to check"
            raise Refusal(422, slow, param) from None
        except (asyncio.InvalidStateError, BrokenProcessPool):
            raise Refusal(503, "no schema can be checked now; try again", retry_after=5) from None
        finally:
            future.cancel()


def _start() -> None:
    """Being in this module, it has the worker import it before any job is timed."""
    become_worker()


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
