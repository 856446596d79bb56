"""The guard leaves alone what has one right form, and lets prose through wherever it stands."""

import ast
import json
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from helpers import PROSE, SMOLLM
from hypothesis import given
from hypothesis import strategies as st

from dlmark.core.vocabulary import Vocabulary
from dlmark.steering import guard
from dlmark.steering.guard import Guard, classes_of, may_enter, settle, survey
from dlmark.steering.guard.classes import SIMPLE
from dlmark.steering.guard.lexicon import SLOTS

LONG = "The river runs past the old mill and on through quiet fields"
FREE = " on through quiet fields"


@pytest.fixture(scope="module")
def vocabulary():
    return Vocabulary.of(SMOLLM)


class Reading:
    """A text's permits: `ahead` with the whole text in view, or else token by token."""

    def __init__(self, vocabulary, text, prompt="", ahead=False):
        self.vocabulary, self.classes = vocabulary, classes_of(vocabulary)
        self.text, self.state = text, np.empty(guard.STATE_WORDS, np.int64)
        encoding = vocabulary.tokenizer.encode(text, add_special_tokens=False)
        self.ids, self.offsets = np.array(encoding.ids), encoding.offsets
        self.permits = np.zeros(len(self.ids), np.uint8)
        guard.start(vocabulary, vocabulary.encode([prompt])[0], self.state)
        if ahead:
            survey(self.classes, self.state, self.ids, self.permits)
        for at, token in enumerate([] if ahead else self.ids):
            survey(self.classes, self.state, self.ids[at : at + 1], self.permits[at : at + 1])
            settle(self.classes, self.state, token)

    @property
    def shown(self):
        """The text, with bars over what is guarded."""
        chars = list(self.text)
        for permit, (start, end) in zip(self.permits, self.offsets, strict=True):
            chars[start:end] = chars[start:end] if permit else "|" * (end - start)
        return "".join(chars)

    def showing(self, part):
        """How each occurrence of a part is shown."""
        return [self.shown[slice(*each.span())] for each in re.finditer(part, self.text)]

    def entering(self, at, words):
        """Those of these one-token words that may replace a token."""
        permit = self.permits[at]
        tokens = [ids.item() for ids in self.vocabulary.encode(words)]
        allowed = [may_enter(self.classes, self.state, permit, token) for token in tokens]
        return [word for word, is_allowed in zip(words, allowed, strict=True) if is_allowed]


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(
    ("before", "fixed"),
    [
        ("Try this:\n", "```python\nfor item in items:\n  print the item\n```\n"),
        ("Try this:\n", "~~~\nSome words stand here\n~~~\n"),
        ("Try this:\n", f"```bash\necho {LONG}\n\nThen ~~~ the rest of it\n```\n"),
        ("Try this:\n", "```zig\nconst total = first + second;\n\npub fn main() void {}\n```\n"),
        ("Try this:\n", "sudo apt install git curl wget vim\n"),
        ("", "for (const item of items) {\n  show(item);\n\n  Total += item;\n}\n"),
        ("You can call ", "`sort the list`"),
        ("You can call ", "``sort the list``"),
        ("", '{"name": "a } brace", "tags": ["some words", {"more": "text"}]}'),
        ("", '["some words", "and more"]'),
        ("", '<tool_call>\n{"name": "look up the weather"}\n</tool_call>\n'),
        ("", "def add(first, second):\n    return first or second\n\n"),
        ("", "for each in items:\n\tshow each\n"),
        ("", "$ make clean docs\n"),
        ("So ", "$$\nArea is width times height\n$$"),
        ("So ", "\\[\nArea is width times height\n\\]"),
        ("So ", "\\( area is width times height \\)"),
        ("So ", "$a times b$"),
        ("It costs ", "1,250.50 dollars"),
        ("It is ", "12 kiloparsecs"),
        ("She has ", "seventeen"),
        ("It is ", "not"),
        ("It ", "doesn't"),
        ("The capital is ", "Paris"),
        ("It rained. ", "Wojciechowska"),
        ("It is at ", "www3.example.org/some/page"),
        ("Pass it ", "--quiet"),
    ],
)
def test_what_has_one_right_form_is_guarded(vocabulary, before, fixed, ahead):
    text = before + fixed + " " * (fixed[-1] != "\n") + LONG.lower()
    shown = Reading(vocabulary, text, "Tell me about Wojciechowska.", ahead).shown
    inside = shown[len(before) : len(before + fixed)]
    # From the left, the first word of an address is not yet known to be one.
    assert not re.search(r"\w", inside if ahead else inside.removeprefix("www"))
    assert shown.endswith(" the old mill and" + FREE)


def test_a_line_is_guarded_whole_once_it_shows_itself_to_be_code(vocabulary):
    assert Reading(vocabulary, "Total cost = price").shown == "Total cost||||||||"
    assert set(Reading(vocabulary, "Total cost = price", ahead=True).shown) == {"|"}


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(
    "before",
    [
        *["My 401(k) grew. ", "Ask your friend(s). ", "Time = money. ", "Buy $AAPL now. "],
        *["It costs $$ now. ", "So ~~~ ", "~~~\n", "Dear \\[Name], ", "Dear \\[Name, ", "A { "],
        *["A \\( ", "A ` ", "It lies in [0, 1). ", "Use <code> here. ", "Use ```python here. "],
        *["<|channel>thought\n<channel|>", "<think>\nSo.\n</think>\n", "</think>", "<p>"],
        *["1. First\n\n    ", "- First\n  ", "```text\n", "```markdown\n", "```\n"],
        *["summary: ", "```yaml\nsummary: |\n  ", '```html\n<p class="lead">', "# Title\n"],
        *['He said "time = money" and left. ', "The 401(k)'s fee. ", 'A """ ', "/* ", "> "],
        *['A { "open\n', 'A r""" b\n\n', "def f():\n    return 1\n"],
    ],
)
def test_a_guess_of_code_ends_where_the_text_reads_as_prose(vocabulary, before, ahead):
    first, second = Reading(vocabulary, f"{before}{LONG}.\n\n{LONG}", ahead=ahead).showing(LONG)
    assert first.endswith(" mill and" + FREE)
    assert second.endswith(" old mill and" + FREE)


@pytest.mark.parametrize("before", ["Time = money", "A {", "$$", "</think>", "```text", "x = 1"])
def test_a_guess_of_code_ends_at_a_paragraph(vocabulary, before):
    assert Reading(vocabulary, f"{before}\n\n{LONG}").shown.endswith(LONG)


def test_a_guess_of_code_ends_in_a_language_whose_words_are_unknown(vocabulary):
    text = "Waktu = uang " + "kata orang tua kami yang tinggal dekat sungai besar itu " * 2
    assert Reading(vocabulary, text).shown.endswith("tinggal dekat sungai besar itu|")


def test_an_answer_may_close_a_fence_that_the_prompt_opened(vocabulary):
    code = "    return first or second\n```\n"
    shown = Reading(vocabulary, code + LONG, "```python\ndef pick(first, second):\n").shown
    assert shown == "|" * len(code) + LONG


@pytest.mark.parametrize(
    "form", ["%s", "1. %s", "- **%s**", "## %s", "- First\n\n    %s", "It was 1999. %s", "> %s"]
)
def test_markdown_costs_no_word(vocabulary, form):
    assert LONG in Reading(vocabulary, form % LONG, ahead=True).shown


def test_a_sign_late_in_a_paragraph_leaves_the_prose_before_it_free(vocabulary):
    assert Reading(vocabulary, f"{LONG} near my 401(k)", ahead=True).shown.startswith(LONG)
    assert Reading(vocabulary, f"{LONG}\n\nTime = money", ahead=True).shown.startswith(LONG)


def test_wrapped_prose_is_free_and_the_next_key_of_yaml_is_not(vocabulary):
    shown = Reading(vocabulary, f"note: {LONG}\n  {LONG.lower()}\nmode: fast").shown
    assert shown.endswith(" runs past the old mill and" + FREE + "\n" + "|" * 10)


CLEAN = (
    "When the committee finally met, several members argued that the proposal was unnecessarily "
    "expensive. Their chairman disagreed, and promised a thorough review of the accounts before "
    "the autumn, which seemed to satisfy most of the people in the room."
)
TYPOS = {"finally": "finaly", "argued": "arguedd", "unnecessarily": "unecesarilly", ",": ""}
TYPOS |= {"Their": "There", "thorough": "thourough", "of the acc": "ofthe acc", "most": "mots"}


@pytest.mark.parametrize("lead", ["", LONG + ". Here it is:\n\n", LONG + ', or "'])
@pytest.mark.parametrize("change", [str, str.lower, str.upper, lambda t: textwrap.fill(t, 30)])
def test_a_proofreading_is_guarded(vocabulary, lead, change):
    draft = re.sub("|".join(TYPOS), lambda word: TYPOS[word[0]], CLEAN)
    shown = Reading(vocabulary, lead + CLEAN, "Fix the typos:\n" + change(draft), ahead=True).shown
    assert set(shown[len(lead) :]) == {"|"}
    assert (FREE in shown) == bool(lead)


def test_a_copy_is_guarded_from_the_left_and_the_text_after_it_is_not(vocabulary):
    draft = CLEAN.replace("proposal", "propsal").replace("thorough", "thourough")
    shown = Reading(vocabulary, f"So:\n{CLEAN} {LONG}. {LONG}", "Fix: " + draft).shown
    assert set(shown[4 : 4 + len(CLEAN)]) == {"|"}
    assert shown.endswith(LONG)


def test_each_extracted_item_is_guarded(vocabulary):
    items = ["several members", "chairman, accounts, room", "a thorough review of the accounts"]
    text = "".join(f"- {item}\n{LONG[4:].capitalize()}\n" for item in items)
    shown = Reading(vocabulary, text, CLEAN).shown
    for item in items:
        assert set(shown[text.index(item) :][: len(item)]) == {"|"}
    assert shown.count(FREE) == len(items)


def test_a_quotation_inside_a_sentence_is_guarded_whole_under_a_draft(vocabulary):
    text = "Others say that several members argued loudly"
    assert Reading(vocabulary, text, CLEAN).shown == text.replace(" argued", "|" * 7)
    assert Reading(vocabulary, text, CLEAN, True).shown == "Others say that" + "|" * 23 + " loudly"


def test_the_common_pairs_of_a_long_prompt_leave_prose_free(vocabulary):
    alone, after = (Reading(vocabulary, CLEAN, prompt).permits for prompt in ("", PROSE))
    assert np.count_nonzero(after) >= 0.85 * np.count_nonzero(alone)


def test_a_prompt_of_any_length_fits_and_leaves_prose_free(vocabulary):
    reading = Reading(vocabulary, " ".join(PROSE.split())[:3000], ahead=True)
    prompt = np.random.default_rng(0).integers(40_000, size=500_000)
    permits = np.zeros_like(reading.permits)
    guard.start(vocabulary, prompt, reading.state)
    survey(reading.classes, reading.state, reading.ids, permits)
    assert np.count_nonzero(permits) > 0.85 * np.count_nonzero(reading.permits)
    assert reading.state.nbytes <= 64_000


@pytest.mark.parametrize("ahead", [False, True])
@pytest.mark.parametrize(
    "form",
    [
        '{"text": "%s"}',
        '{"a": [1, {"b": 2}], "lines": ["short", "%s"]}',
        '```json\n{\n  "text": "He said \\"go\\".\\n\\n%s"\n}\n```',
        '<tool_call>\n{"name": "send", "arguments": {"body": "%s"}}\n</tool_call>',
        '"%s"',
        "```python\nx = a // b  # %s\n```",
        '```python\ndef f():\n    """Flow.\n\n    %s\n    """\n```',
        "def f():\n    '''%s'''\n",
        "print('%s')",
        "```js\nlet x = 1; // %s\n```",
        "```c\n/* Flow.\n * %s */\nint x;\n```",
        "```sql\nSELECT 1 -- %s\n```",
    ],
)
def test_prose_is_free_in_long_strings_and_comments(vocabulary, form, ahead):
    shown = Reading(vocabulary, form % LONG, ahead=ahead).shown
    start = form.index("%s")
    assert shown[start : start + len(LONG)].endswith(FREE)
    assert not re.search(r"[^|]", shown[:start] + shown[start + len(LONG) :])


@pytest.mark.parametrize(
    "text",
    [
        f'{{"{LONG}": 1}}',
        f'{{"a": ["b"], "{LONG}": 1}}',
        f'x = table["{LONG}"]',
        f'x = b"{LONG}"',
        f'x = r"{LONG}"',
        'x = f"{first if second and third else fourth or the}"',
        '{"run": "sudo apt install git curl wget vim less make"}',
        '{"query": "select name from users where age is not null order by name"}',
        '{"code": "def pick(the, of):\\n    return the or of\\n"}',
        '"""\n>>> show(the, of)\nsome words\n"""',
        "```python\nx = (a\n    // the_b if the list is long else c)\n```",
        "```c\n# define the list of all words\n```",
        "x = 1  # type: ignore",
    ],
)
def test_other_strings_and_comments_are_guarded(vocabulary, text):
    assert set(Reading(vocabulary, text).shown) == {"|"}


def test_what_may_enter(vocabulary):
    words = [" very", ",", "ly", "'s", "\n", " Then", " Maria", " not", " three", "'t", "7", ' "']

    def showing(self, part):
        """How each occurrence of a part is shown."""
        return [self.shown[slice(*each.span())] for each in re.finditer(part, self.text)]

    def entering(text):
        return Reading(vocabulary, text, "Ask Maria.").entering(-1, [*words, "<|im_end|>"])

    assert entering("It is quite") == words[:5]
    assert entering("It is. So") == words[:6]
    assert entering("It is not quite") == [" very", ",", "\n"]  # "not" must stay a word
    assert entering('{"text": "' + LONG) == words[:3]
    assert entering("It is not") == []


@pytest.mark.parametrize(
    "text",
    [
        "Das ist [nicht] so, denn er hat [kein] Geld und [zwanzig] oder [elf] Ideen",
        "Il y a dans les champs [seize] ou [trois] vaches, qui [ne] dorment [pas] bien",
        "Hay en el campo [once] o [dos] vacas, pero [nunca] duermen [sin] luz",
        "Ci sono [due] o [sei] gatti che [non] dormono [mai] bene",
        "Ela tem uma casa com [dois] ou [dez] gatos e [nem] dorme",
        "Het is [niet] waar dat er [twee] katten zijn",
        "Ona ma [dwa] koty i [nie] ma psa",
        "我[不]是他的[三]个人",
    ],
)
def test_numbers_and_negations_of_other_languages_are_guarded(vocabulary, text):
    plain = re.sub(r"[][]", "", text)
    shown = Reading(vocabulary, plain, ahead=True).shown
    for count, word in enumerate(re.finditer(r"\[(\w+)]", text)):
        start = word.start() - 2 * count
        assert set(shown[start : start + len(word[1])]) == {"|"}, word[1]
    assert shown.count("|") < 0.6 * len(shown)


def test_a_word_that_is_harmless_in_english_is_fixed_only_in_its_own_language(vocabulary):
    text = "The rent is due once they come, and it is a sin to seize the elf"
    words = [" due", " once"]
    assert Reading(vocabulary, text).shown == text
    assert Reading(vocabulary, text).entering(-1, words) == words
    assert Reading(vocabulary, "Sono gatti di casa").entering(-1, words) == [" once"]
    assert Reading(vocabulary, "Son", prompt="Dime los gatos.").entering(0, words) == [" due"]


def test_chinese_and_japanese_words_are_known_inside_longer_tokens():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    free, fixed = ["我们", "一些", "非常", "食べ", "。"], ["没有", "三个", "ません", "しない"]
    tokens = ["a", *free, *fixed]
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "a"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.WhitespaceSplit(), decoders.Fuse()
    reading = Reading(Vocabulary("wide", tokenizer), " ".join(free + fixed))
    assert (reading.permits > 0).tolist() == [True] * len(free) + [False] * len(fixed)
    assert reading.entering(0, free + fixed) == free


def test_a_survey_changes_nothing_and_agrees_with_settling(vocabulary):
    whole = Reading(vocabulary, f'So: {{"text": "{LONG}", "n": 3}} and {LONG}', ahead=True)
    state, permits = whole.state, np.zeros_like(whole.permits)
    for at, token in enumerate(whole.ids):
        before = state.copy()
        survey(whole.classes, state, whole.ids[at:], permits[at:])
        assert np.array_equal(state, before)
        assert np.array_equal(permits, whole.permits)
        settle(whole.classes, state, token)


def test_unknown_tokens_are_guarded_and_never_enter(vocabulary):
    reading = Reading(vocabulary, LONG, ahead=True)
    past = len(vocabulary.tokens)
    reading.ids[[2, 4, 5]] = -1, past, past + 10**6
    survey(reading.classes, reading.state, reading.ids, reading.permits)
    assert np.flatnonzero(reading.permits == 0).tolist() == [2, 4, 5]
    for token in (-1, past, past + 10**6):
        assert not may_enter(reading.classes, reading.state, reading.permits[-1], token)


def test_unknown_tokens_do_not_end_a_guess(vocabulary):
    reading = Reading(vocabulary, '{"a": ' + "1, " * 40 + '"some words": 2}', ahead=True)
    reading.ids[4:-8] = -1
    survey(reading.classes, reading.state, reading.ids, reading.permits)
    assert not reading.permits.any()


def test_without_a_vocabulary_only_the_end_is_guarded():
    options = Guard(None, [1, 2], [9]).options(
        {0: 5, 3: 9}, {1: 6, 2: 9, 4: 6}, {1: [7, 9, 10**6], 2: [7], 4: [7]}
    )
    assert options == {1: [True, False, True]}


def test_the_guard_of_one_output_settles_what_is_known(vocabulary):
    words = [" very", " not", " Paris", " {", "<|im_end|>"]
    tokens = [ids.item() for ids in vocabulary.encode(words)]
    known = dict(enumerate(vocabulary.encode(["It is"])[0].tolist()))
    guesses = {2: tokens[0], 3: tokens[1]}
    options = Guard(vocabulary, [], tokens[-1:]).options(known, guesses, {2: tokens, 3: tokens})
    assert options == {2: [True] + [False] * 4}


def test_the_settings_need_no_numba():
    program = "import sys, dlmark.marking.policy; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


HAZARDS = [*"\"'\\\n\t{}[]#`$%:,\u00e9\u4e2d", "\\n", '"""', "*/", "//", "it's", "a_b", "12", "if"]
PROSE_WITH_HAZARDS = st.lists(
    st.sampled_from(HAZARDS) | st.sampled_from([LONG, " " + LONG, FREE, " "]), max_size=6
).map("".join)
RECORDS = st.recursive(
    PROSE_WITH_HAZARDS | st.integers() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(PROSE_WITH_HAZARDS, inner, max_size=3)
    ),
    max_leaves=5,
)
INTRUDERS = [
    " very",
    "n",
    "u",
    "ly",
    ",",
    ":",
    "-",
    "'",
    "'s",
    "\n",
    " The",
    "\u00e9",
    '"',
    "\\",
    "#",
]


def swaps(vocabulary, text, ahead):
    """The text with each intruder put wherever it may stand: alone at a few places, and at all."""
    reading = Reading(vocabulary, text, ahead=ahead)
    free = np.flatnonzero(reading.permits)
    allowed = {at: reading.entering(at, INTRUDERS) for at in free}
    for word in INTRUDERS:
        places = [at for at in free if word in allowed[at]]
        for chosen in filter(None, [places, places[:1], places[-1:], places[::3]]):
            ids = reading.ids.copy()
            ids[chosen] = vocabulary.encode([word])[0].item()
            yield vocabulary.tokenizer.decode(ids.tolist())


def outline(value):
    """All but the words in the values' strings."""
    if isinstance(value, dict):
        return {name: outline(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(outline, value))
    return re.sub(r"[^\d\"'\\\n{}_]", "", value) if isinstance(value, str) else value


@given(RECORDS, st.sampled_from([None, 2]), st.booleans(), st.booleans())
def test_any_permitted_swap_keeps_json_valid(vocabulary, record, indent, ascii_only, ahead):
    record = {"record": record, "note": LONG}
    text = json.dumps(record, indent=indent, ensure_ascii=ascii_only)
    swapped = list(swaps(vocabulary, text, ahead))
    assert swapped
    assert all(outline(json.loads(other)) == outline(record) for other in swapped)


def statements(text):
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    line = text.replace("\n", " ")
    return st.sampled_from(
        [
            f"# {line}\nfirst, second = second, first",
            f"total = first // second if first and second else third  # {line}",
            f"total = 1  #{line}",
            f'def work(first):\n    """{escaped}"""\n    return first or second and not third',
            f'note = """{escaped}"""',
            f"print({text!r}, {text.encode()!r}, end=first if second else third)",
            f"table = {{{text!r}: [{text!r}], 2: other[{LONG!r}]}}",
            f"note = f'{LONG} {{first if second else third}} {LONG}'",
            "total = (\n    first\n    - second if the else of\n    // third if the else of\n)",
        ]
    )


def outline_of_program(program):
    tree = ast.parse(program)
    keys = {key for node in ast.walk(tree) for key in getattr(node, "keys", ())}
    keys |= {node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node not in keys:
            node.value = outline(node.value)
    return ast.dump(tree)


@given(st.lists(PROSE_WITH_HAZARDS.flatmap(statements), max_size=3), st.booleans(), st.booleans())
def test_any_permitted_swap_keeps_python_valid(vocabulary, lines, is_fenced, ahead):
    program = "\n\n".join([*lines, f"done = True  # {LONG}\n"])
    opening, closing = ("```python\n", "```") if is_fenced else ("", "")
    swapped = list(swaps(vocabulary, opening + program + closing, ahead))
    expected = outline_of_program(program)
    assert swapped
    for other in swapped:
        assert outline_of_program(other.removeprefix(opening).removesuffix(closing)) == expected


@given(st.lists(st.sampled_from([*HAZARDS, *" <=(/.", "```", "code", LONG, FREE]), max_size=20))
def test_the_short_way_for_simple_tokens_changes_nothing(vocabulary, parts):
    reading = Reading(vocabulary, "So" + "".join(parts), ahead=True)
    entries, permits = reading.classes.entries.copy(), np.zeros_like(reading.permits)
    entries[SLOTS:] &= ~SIMPLE
    survey(reading.classes._replace(entries=entries), reading.state, reading.ids, permits)
    assert np.array_equal(permits, reading.permits)
