import json
import shutil
import string
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import DREAM, LLADA, MODERNBERT, ROOT, SMOLLM, make_key, marked_ids, marked_text
from hypothesis import given
from hypothesis import strategies as st

from dlmark import InputError, Key, detect, detect_stream, judge
from dlmark.bench.edits import EDITS, REFORMATS
from dlmark.core import older_tokenizers
from dlmark.core.hub import Repo
from dlmark.core.vocabulary import Vocabulary
from dlmark.detection.readings import readings
from dlmark.schemes.older import lattice, lattice_compiled, tables

SCHEMES = ["pair", "gumbel", "redgreen"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_only_the_right_key_finds_the_mark(scheme):
    key = make_key(scheme, MODERNBERT)
    text = marked_text(key)
    assert detect(text, key).log10_p < -15
    assert detect(text, make_key(scheme, MODERNBERT, 1)).verdict == "no watermark found"


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("locate", [False, True])
def test_a_short_text_is_not_judged(scheme, locate):
    for found in detect(
        ["", " \n", "Hi", "Hello there, world.", "la " * 5],
        make_key(scheme, MODERNBERT),
        locate=locate,
    ):
        assert (found.watermarked, found.verdict) == (False, "too short to judge")


def test_ids_come_as_lists_arrays_or_tensors():
    key = make_key()
    ids = marked_ids(key)
    found = detect(ids, key)
    assert (found.watermarked, found.tokens) == (True, 200)
    assert detect(np.array(ids), key) == detect(torch.tensor(ids), key) == found
    assert (
        detect(torch.tensor([ids, ids]), key)
        == detect([np.array(ids), torch.tensor(ids)], key)
        == [found] * 2
    )


@pytest.mark.parametrize(
    "text",
    [
        "text for a key without a tokenizer",
        b"bytes",
        None,
        [[1.5]],
        [[-1]],
        [[2**40]],
        [[[1], [1, 2]]],
    ],
)
def test_what_is_not_a_text_is_refused(text):
    with pytest.raises(InputError):
        detect(text, make_key())


def test_limits(key):
    with pytest.raises(InputError, match="limit"):
        detect("a" * 20_000_001, key)
    with pytest.raises(InputError, match="split the text"):
        detect(list(range(100_000)), make_key("pair", tags=65_536))
    for fpr in (0, 1, float("nan")):
        with pytest.raises(InputError, match="false-positive rate"):
            detect("text", key, fpr=fpr)


def test_a_stream_is_read_lazily(key, marked):
    assert next(detect_stream(iter(lambda: marked, None), key)).watermarked


def test_the_papers_score_and_z_match_a_plain_computation():
    for scheme in ("gumbel", "redgreen"):
        key = make_key(scheme, m=7)
        ids = np.random.default_rng(0).integers(400, size=600).tolist()
        tokens, slots = np.array(sorted({(token, place % 7) for place, token in enumerate(ids)})).T
        uniforms = np.array(
            [key.engine.noise.at(tokens, (slots + offset) % 7) for offset in range(7)]
        )
        found = detect(ids, key)
        assert found.scored == len(tokens)
        if scheme == "gumbel":
            assert found.mean_score == pytest.approx(-np.log(uniforms).mean(1).min())
        else:
            green = (uniforms < 0.25).sum(1).max()
            assert found.z == pytest.approx(
                (green - len(tokens) / 4) / np.sqrt(len(tokens) * 3 / 16)
            )


@pytest.mark.parametrize("scheme", ["pair", "gumbel"])
@pytest.mark.parametrize("edit", EDITS)
def test_the_mark_survives_edits(scheme, edit, human):
    key = make_key(scheme, MODERNBERT)
    text = marked_text(key, choices=20).replace("s ", "s. ")
    assert detect(EDITS[edit](text, np.random.default_rng(0), human.split()), key).watermarked


def test_it_is_the_alignment_that_saves_gumbel():
    key = make_key("gumbel")
    ids = np.delete(marked_ids(key, length=400, choices=10), np.arange(0, 400, 5))
    assert key.engine.log_p(*key.engine.best_offset(ids)) > np.log(1e-3)
    assert detect(ids, key).log10_p < -8


@pytest.mark.parametrize("change", REFORMATS)
def test_reformatting_keeps_the_evidence(key, marked, change):
    assert detect(REFORMATS[change](marked), key).log10_p < 0.7 * detect(marked, key).log10_p


@pytest.mark.parametrize(
    ("clean", "damaged"),
    [
        (
            "\u0421\u043e\u0431\u0430\u043a\u0430 \u0431\u0435\u0436\u0438\u0442 "
            "\u0434\u043e\u043c\u043e\u0439",
            REFORMATS["look-alike letters"],
        ),
        (
            "\u65e5\u672c\u8a9e\uff08\u30c6\u30b9\u30c8\uff09\u3067\u3059\uff01",
            lambda text: "\r\n".join(text),
        ),
        ("caf\u00e9 fine print", lambda _: "cafe\u0301 \ufb01ne \uff50rint"),
        (
            "see the docs, it's there",
            lambda _: "> ## see [the docs](http://a.b/c), \u2018it\u2019s\u2019 *there*",
        ),
    ],
    ids=["Russian", "Japanese", "compatibility forms", "Markdown"],
)
def test_tidying_restores_a_text_and_leaves_a_clean_one_alone(clean, damaged):
    assert clean.lower() in [
        reading.text.lower() for reading in readings(damaged(clean), thorough=True)
    ]
    assert {reading.text.lower() for reading in readings(clean, thorough=True)} == {clean.lower()}


AWKWARD = st.text(
    st.sampled_from(
        "ab Z\n\r\t*>#'\"[]()\0\u200b\u00a0\u0430\u0301"
        "\ufb03\u1100\u1161\ufefb\x1b\u0130\u65e5\U0001f600\ud800"
    ),
    max_size=40,
)


@given(AWKWARD | st.text())
def test_every_reading_maps_back_in_order(text):
    views = readings(text, thorough=True, passages=True)
    assert views[0].text == text
    for view in views[1:]:
        assert len(view.origins) == len(view.text)
        assert np.all(np.diff(view.origins) >= 0)
        assert all(0 <= origin < len(text) for origin in view.origins)


@given(AWKWARD | st.text())
def test_any_string_gets_a_p_value(key, text):
    assert 0 < detect(text, key, locate=True).p_value <= 1


def test_a_long_text_is_tokenised_as_if_whole(key, human):
    text = " ".join(human.split()) * 7
    whole = key.vocabulary.tokenizer.encode(text, add_special_tokens=False)
    [encoded] = key.vocabulary.encode_with_offsets([text])
    assert encoded.ids.tolist() == whole.ids
    some = range(0, len(whole.ids), 97)
    assert list(map(encoded.characters, some)) == whole.offsets[::97]


def test_a_tokenizers_own_truncation_is_ignored():
    tokenizer = Vocabulary.of(Vocabulary.of(LLADA).tokenizer).tokenizer
    tokenizer.enable_truncation(8)
    assert detect("x" * 50, make_key("pair", tokenizer)).tokens == 50


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("change", ["CRLF", "zero-width characters", "upper case"])
def test_passages_are_located_in_the_original_text(scheme, change, human):
    key = make_key(scheme, MODERNBERT)
    first, second = (REFORMATS[change](marked_text(key, seed=seed, choices=12)) for seed in (1, 2))
    document = f"\U0001f600 {human} {first} {human[:3000]} {second} {human}"
    found = detect(document, key, locate=True)
    assert found.watermarked
    assert len(found.spans) == 2
    for span, passage in zip(found.spans, (first, second), strict=True):
        start = document.index(passage)
        assert abs(span.start - start) + abs(span.end - start - len(passage)) < 0.2 * len(passage)
        assert span.p_value < 1e-6


def test_a_spans_p_value_pays_for_the_search(key, marked, human):
    [alone] = detect(marked, key, locate=True).spans
    [buried] = detect(f"{human} {marked} {human}", key, locate=True).spans
    assert alone.log10_p > detect(marked, key).log10_p + 3
    assert buried.log10_p < -10
    assert detect(human, key, locate=True).spans == ()


@pytest.mark.parametrize("tag", [None, 0, 65_535])
def test_a_tag_is_read_back(tag):
    key = make_key(tags=65_536)
    found = detect(marked_ids(key, length=80, choices=20, tag=tag), key)
    assert (found.watermarked, found.tag) == (True, tag)


def test_a_tag_is_withheld_when_the_evidence_is_thin():
    key = make_key(tags=16)
    ids = marked_ids(key, length=400, tag=9)
    results = detect([ids[:length] for length in range(2, 400, 8)], key)
    assert {(found.watermarked, found.tag) for found in results} == {
        (False, None),
        (True, None),
        (True, 9),
    }


def test_spliced_passages_keep_their_own_tags_and_keys():
    old, new = make_key("pair", tags=100), make_key("gumbel", number=1)
    ids = marked_ids(old, tag=3, seed=1) + marked_ids(old, tag=77, seed=2) + marked_ids(new, seed=3)
    spans = detect(ids, [old, new], locate=True).spans
    assert [(span.key_id, span.tag) for span in spans] == [
        (old.id, 3),
        (old.id, 77),
        (new.id, None),
    ]


def test_detection_imports_neither_pytorch_nor_transformers(tiny_key_file):
    code = (
        "import sys; from dlmark.cli import main; main(['detect', '-', '--key', sys.argv[1]]);"
        "print({'torch', 'transformers', 'numba', 'pyarrow', 'numpy.random'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, tiny_key_file],
        input="Hello",
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.splitlines()[-1] == "set()"


@pytest.mark.parametrize("one", ["a string", b"bytes", None])
def test_a_stream_is_not_one_text(key, one):
    with pytest.raises(InputError, match="many texts"):
        detect_stream(one, key)


@pytest.mark.parametrize(
    ("clean", "other"), [("korean", "korean-decomposed"), ("arabic", "arabic-shaped")]
)
def test_text_that_looks_the_same_is_read_the_same(clean, other):
    key = Key.create("pair", SMOLLM, secret=bytes(range(32)))
    texts = [(ROOT / "tests" / "cases" / f"{name}.txt").read_text() for name in (clean, other)]
    as_written, changed = detect(texts, key)
    assert as_written.watermarked
    assert changed.log10_p < as_written.log10_p + 0.5


@pytest.mark.parametrize(
    ("clean", "other"),
    [
        (
            "\u30ac\u30e9\u30b9\u306e\u65e5",
            "\uff76\uff9e\uff97\uff7d\u306e\u2f47",
        ),  # kana, a radical
        ("\u05e9\u05c1\u05dc\u05d5\u05dd", "\ufb2a\u05dc\u05d5\u05dd"),  # Hebrew
        ("red text", "\x1b[1;31mred\x1b[0m te\U000e0041xt"),
        *(
            (text, unicodedata.normalize("NFD", text))
            for text in ("ti\u1ebfng Vi\u1ec7t", "\u0b95\u0bca\u0b9f\u0bc1", "\u0623\u0646\u0627")
        ),
    ],
    ids=ascii,
)
def test_other_codes_for_the_same_glyphs_are_undone(clean, other):
    assert clean in [reading.text for reading in readings(other, thorough=False)]


def test_the_rule_pays_for_the_whole_and_for_the_search():
    key, noise = make_key(), np.random.default_rng(0).integers(5000, size=3000).tolist()
    short, whole = marked_ids(key, length=128), marked_ids(key, length=129)
    assert judge(short, key).p_value == detect(short, key).p_value
    assert judge(whole, key).p_value == pytest.approx(
        detect(whole, key).p_value / 0.9, rel=1e-9, abs=0
    )
    buried = noise[:1500] + short[:80] + noise[1500:]
    assert not detect(buried, key).watermarked
    found = judge(buried, key)
    assert found.p_value == pytest.approx(
        5 * detect(buried, key, locate=True, fpr=2e-4).p_value, rel=1e-9, abs=0
    )
    assert (found.watermarked, found.partial, judge(whole, key).partial) == (True, True, False)


def test_a_reading_for_passages_costs_the_whole_text_nothing(key, marked, human):
    text = marked.replace(" ", "\n", 1)
    assert [
        reading.is_for_passages for reading in readings(text, thorough=False, passages=True)
    ] == [
        False,
        True,
    ]
    assert judge(text, key).p_value == pytest.approx(
        detect(text, key).p_value / 0.9, rel=1e-9, abs=0
    )
    text = f"{human} {marked} {human}"  # which has the same readings in both searches
    assert judge(text, key).p_value == pytest.approx(
        5 * detect(text, key, locate=True).p_value, rel=1e-9, abs=0
    )


def test_a_weak_mark_throughout_is_not_called_partial():
    key = make_key()
    ids = (
        marked_ids(key, length=80, choices=40) + marked_ids(key, length=900, choices=2, seed=0)[80:]
    )
    found = judge(ids, key)
    assert found.spans
    assert not found.partial


@pytest.mark.parametrize("name", [MODERNBERT, SMOLLM, LLADA, DREAM])
def test_tokenising_word_by_word_changes_no_id(name):
    vocabulary = Vocabulary.of(name)
    assert len(vocabulary.encoder.words("one two")) == 2
    special = [token.content for token in vocabulary.tokenizer.get_added_tokens_decoder().values()]
    bits = [
        *" \n\r\t\x1c\x85\u00a0\u2003\u3000.,'/1a(*=_s\u0301\u65e5",
        "  ",
        " the",
        "'s",
        "\n\n",
        *special[:3],
    ]

    @given(st.lists(st.lists(st.sampled_from(bits), max_size=30).map("".join), max_size=8))
    def check(texts):
        whole = vocabulary.tokenizer.encode_batch(texts, add_special_tokens=False)
        assert [ids.tolist() for ids in vocabulary.encode(texts)] == [one.ids for one in whole]

    check()


@pytest.mark.parametrize("family", ["Dream", "GPT2", "Roberta", "Bert"])
def test_an_older_tokenizer_is_the_same_without_transformers(family, human, tmp_path):
    if family == "Dream":
        tmp_path = DREAM
    elif family == "Bert":
        pieces = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
        (tmp_path / "vocab.txt").write_text(
            "\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
        )
    else:
        for file in ("vocab.json", "merges.txt"):
            shutil.copy(Path(DREAM, file), tmp_path)
        special = (
            ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
            if family == "Roberta"
            else ["<|endoftext|>"]
        )
        vocabulary = json.loads((tmp_path / "vocab.json").read_bytes())
        vocabulary |= {token: number for number, token in enumerate(special, len(vocabulary))}
        (tmp_path / "vocab.json").write_text(json.dumps(vocabulary))
    if family != "Dream":
        (tmp_path / "tokenizer_config.json").write_text(
            f'{{"tokenizer_class": "{family}Tokenizer"}}'
        )
    theirs, ours = (
        Vocabulary.of(str(tmp_path)),
        Vocabulary("", older_tokenizers.build(Repo(str(tmp_path)))),
    )
    text, every_id = (
        f"{human[:900]} Cafe\u0301 12 <|mask|> [MASK] <mask>",
        np.arange(len(ours.tokens)),
    )
    assert ours.fingerprint == theirs.fingerprint
    assert ours.encode([text])[0].tolist() == theirs.encode([text])[0].tolist()
    assert ours.labels(every_id).tolist() == theirs.labels(every_id).tolist()


@pytest.mark.parametrize("slots", [1, 7, 40, 512])
def test_the_alignment_is_the_same_without_numba(slots):
    rng = np.random.default_rng(slots)
    table, rows = rng.exponential(size=(300, slots)), np.arange(300)
    table[rows[50:250], rows[50:250] % slots] = 1e4  # far past what a float holds unscaled
    for start, end in ((0, 300), (40, 130), (5, 5)):
        plain, compiled = (
            one.forward(rows, table, start, end, True) for one in (lattice, lattice_compiled)
        )
        assert np.logaddexp.reduce(plain[0]) == pytest.approx(np.logaddexp.reduce(compiled[0]))
        assert plain[0][:200] == pytest.approx(compiled[0][:200])
        assert plain[1][:200].tolist() == compiled[1][:200].tolist()


def test_the_screen_loses_no_passage_and_a_batch_changes_no_result(monkeypatch):
    key, rng = make_key(), np.random.default_rng(0)
    texts = []
    for seed in range(24):  # from too weak to be found to plain, among many repeats
        around = rng.integers(5000 if seed % 2 else 25, size=100 + 40 * seed).tolist()
        texts.append(around[:99] + marked_ids(key, length=20 + 2 * seed, seed=seed) + around[99:])
    together = judge(texts, key)
    assert together == [judge(text, key) for text in texts]
    assert 8 < sum(bool(found.spans) for found in together) < 24
    monkeypatch.setattr(tables, "_LEAST_RISE", 0.2)
    assert [found.spans for found in judge(texts, key)] == [found.spans for found in together]
