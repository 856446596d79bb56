"""Reading the final answer out of a worked one, for GSM8K and BIG-Bench Hard."""

import re
from decimal import Decimal

_NUMBER = re.compile(r"(?<![\w.)])-?\$?(?:\d+(?:,\d{3})*(?:\.\d+)?|\.\d+)")
_ANSWER_MARK = re.compile(r"####|\\boxed\{|answer is\b:?|answer\W{0,2}:", re.IGNORECASE)
_WORD_PAIRS = ({"yes", "no"}, {"true", "false"})


def final_number(text: str) -> Decimal | None:
    """The first number after the last mark of an answer, or else the last number."""
    *before, after = _ANSWER_MARK.split(text)
    numbers = (_NUMBER.findall(after)[:1] if before else []) or _NUMBER.findall(text)
    return Decimal(re.sub("[$,]", "", numbers[-1])) if numbers else None


def gsm8k_is_right(output: str, solution: str) -> bool:
    number = final_number(output)
    return number is not None and number == final_number(solution)


def bbh_is_right(output: str, target: str) -> bool:
    """The target shows what kind of answer to look for: a letter, a number, yes or no, or words."""
    *before, after = _ANSWER_MARK.split(output)
    pick = 0 if before else -1
    if re.fullmatch(r"-?\d+", target):
        return final_number(output) == Decimal(target)
    if re.fullmatch(r"\([A-Z]\)", target):
        letters = re.findall(r"\(([A-Z])\)", after) or re.findall(r"^\W*([A-Z])\W*$", after)
        return bool(letters) and letters[pick] == target[1]
    words, wanted = (re.findall(r"[\w'&]+(?:\.\w+)*", text.lower()) for text in (after, target))
    for pair in _WORD_PAIRS:
        if target.lower() in pair:
            said = [word for word in words if word in pair]
            return bool(said) and said[pick] == target.lower()
    return (words[: len(wanted)] if before else words[-len(wanted) :]) == wanted
