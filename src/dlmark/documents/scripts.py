"""Finding prose that a page's scripts would show. No script is run."""

import re

_LEAST_CHARACTERS, _LEAST_SHARE = 150, 0.2
_COMMENT_OR_STRING = re.compile(
    r"""//.*|/\*(?:[^*]|\*(?!/))*+|("(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|`[^`]*+`?)"""
)
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrt])")
_RUN = re.compile(r'[^{}\[\]<>=|\\"_/]{50,}')


def supplies_text(scripts: list[tuple[str, str]], shown: str) -> bool:
    """Whether scripts, each after its type, hold much prose that the page has not."""
    words = set(shown.split())
    unseen = 0
    for kind, script in scripts:
        if kind == "application/ld+json":  # for search engines
            continue
        is_code = not kind.startswith("text/") or "script" in kind
        for string in filter(None, _COMMENT_OR_STRING.findall(script)) if is_code else [script]:
            text = _ESCAPE.sub(lambda match: chr(int(match[1] or "20", 16)), string)
            for run in filter(_is_prose, _RUN.findall(text)):
                own = run.strip("'`").split()
                is_shown = sum(word in words for word in own) > 0.8 * len(own)
                unseen += 0 if is_shown else len(run)
    return unseen >= max(_LEAST_CHARACTERS, _LEAST_SHARE * len(shown))


def _is_prose(run: str) -> bool:
    letters = sum(map(str.isalpha, run))
    return letters > 0.7 * len(run) and (run.count(" ") > 0.1 * len(run) or not run.isascii())
