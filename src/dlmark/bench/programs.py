"""Small programming tasks with tests, and running a model's answer against them."""

import ast
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass

from dlmark.errors import InputError

SECONDS, MEGABYTES = 10, 512
_PASSED = 42  # an answer that merely exits gives 0
_FENCED = re.compile(r"```(?:python|py)?\n(.*?)(?:```|\Z)", re.DOTALL)
# This stops a model's blunders, and is no sandbox: code that is meant to get out can.
_RUNNER = f"""
import builtins, resource, sys
for name, most in ("AS", {MEGABYTES} << 20), ("CPU", {SECONDS}), ("FSIZE", 0), ("CORE", 0):
    resource.setrlimit(getattr(resource, "RLIMIT_" + name), (most, most))
def only(name, *rest, real=builtins.__import__, **more):
    if name not in ("math", "re", "collections", "itertools", "functools", "string", "typing"):
        raise ImportError(name)
    return real(name, *rest, **more)
barred = ("open", "exec", "eval", "compile", "input", "breakpoint", "exit", "quit")
safe = dict(item for item in vars(builtins).items() if item[0] not in barred)
scope = dict(__builtins__=dict(safe, __import__=only), __name__="answer")
exec(sys.stdin.read(), scope)
sys.exit({_PASSED} if eval(sys.argv[1], scope) is True else 1)
"""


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
    """Where the limits cannot be set, every answer would seem wrong."""
    if not _passes("", "True"):
        raise InputError("--run-model-code: this system cannot limit a program's time and memory")


def _code_of(answer: str) -> str:
    return match[1] if (match := _FENCED.search(answer)) else answer


def _passes(code: str, test: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _RUNNER, test],
                input=code.encode(errors="replace"),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd=folder,
                env={},
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            return False
    return result.returncode == _PASSED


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
