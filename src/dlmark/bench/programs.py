"""Small programming tasks with tests, and running a model's answer against them."""

import ast
import builtins
import os
import re
import tempfile
from dataclasses import dataclass
from typing import Any

from dlmark.core.processes import Workers
from dlmark.errors import InputError

SECONDS, MEGABYTES = 10, 512
_FENCED = re.compile(r"```(?:python|py)?\n(.*?)(?:```|\Z)", re.DOTALL)
_MODULES = ("math", "re", "collections", "itertools", "functools", "string", "typing")
_BARRED = ("open", "exec", "eval", "compile", "input", "breakpoint", "exit", "quit")


@dataclass(frozen=True)
class Task:
    signature: str
    purpose: str
    test: str  # an expression that is true of a right answer

    @property
    def prompt(self) -> str:
        return f"Write a Python function {self.signature} that returns {self.purpose}."

    def is_solved_by(self, answer: str) -> bool:
        """This runs the answer's code."""
        return _passes(_code_of(answer), self.test)


def is_valid_python(answer: str) -> bool:
    try:
        return bool(ast.parse(_code_of(answer)).body)
    except (SyntaxError, ValueError):
        return False


def check_limits() -> None:
    """Or every answer would seem wrong, or run without limits."""
    if not _passes("", "True") or _passes(f"bytes({MEGABYTES} << 20)", "True"):
        raise InputError("--run-model-code: this system cannot limit a program's time and memory")


def _code_of(answer: str) -> str:
    return match[1] if (match := _FENCED.search(answer)) else answer


def _passes(code: str, test: str) -> bool:
    with (
        tempfile.TemporaryDirectory() as folder,
        Workers(seconds=SECONDS, megabytes=MEGABYTES) as worker,
    ):
        try:
            return worker.run(_run, code, test, folder)
        except (ValueError, OSError):  # whatever it raises, and either limit
            return False


def _run(code: str, test: str, folder: str) -> bool:
    """This stops a model's blunders, and is no sandbox: code that is meant to get out can."""
    import resource

    os.chdir(folder)
    os.environ.clear()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    allowed = {name: value for name, value in vars(builtins).items() if name not in _BARRED}
    scope = {"__builtins__": allowed | {"__import__": _import}, "__name__": "answer"}
    exec(code, scope)
    return eval(test, scope) is True


def _import(name: str, *rest: Any, **more: Any) -> Any:
    if name not in _MODULES:
        raise ImportError(name)
    return __import__(name, *rest, **more)


TASKS = [
    Task(
        "is_prime(n)",
        "whether n is prime",
        "[n for n in range(12) if is_prime(n)] == [2, 3, 5, 7, 11]",
    ),
    Task("factorial(n)", "the factorial of n", "(factorial(0), factorial(5)) == (1, 120)"),
    Task("gcd(a, b)", "the greatest common divisor", "(gcd(12, 18), gcd(7, 5)) == (6, 1)"),
    Task("digit_sum(n)", "the sum of the digits of n", "digit_sum(9045) == 18"),
    Task("count_vowels(s)", "the number of vowels in s", "count_vowels('education') == 5"),
    Task(
        "reverse_words(s)", "the words of s in reverse order", "reverse_words('a bc d') == 'd bc a'"
    ),
    Task("evens(xs)", "a list of the even numbers in xs", "evens([1, 2, 4, 7]) == [2, 4]"),
    Task("unique(xs)", "xs without repeats, in order", "unique([3, 1, 3, 2]) == [3, 1, 2]"),
    Task("flatten(xs)", "a list of lists as one list", "flatten([[1], [2, 3]]) == [1, 2, 3]"),
    Task("median(xs)", "the median of xs", "(median([3, 1, 2]), median([4, 1, 2, 3])) == (2, 2.5)"),
    Task("is_leap(year)", "whether it is a leap year", "is_leap(2000) and not is_leap(1900)"),
    Task("longest_word(s)", "the longest word in s", "longest_word('a ccc bb') == 'ccc'"),
    Task("running_sum(xs)", "the cumulative sums of xs", "running_sum([1, 2, 3]) == [1, 3, 6]"),
    Task(
        "clamp(x, low, high)",
        "x kept within the bounds",
        "(clamp(9, 0, 5), clamp(-1, 0, 5)) == (5, 0)",
    ),
    Task("divisors(n)", "a sorted list of all divisors of n", "divisors(6) == [1, 2, 3, 6]"),
    Task(
        "are_anagrams(a, b)",
        "whether a and b are anagrams",
        "are_anagrams('ab', 'ba') and not are_anagrams('a', 'b')",
    ),
]
