import io
import json
import re
import shutil
import stat
from pathlib import Path

import pytest
from helpers import DREAM, LLADA, MODERNBERT, json_lines, make_key, marked_text
from tiny_models import MASKED, save_masked_lm

from dlmark import Key
from dlmark.generation.calibration import strengths_to_try
from dlmark.steering.strength import LIFTS_THE_LIMITS

SHORT = ("--length", 48, "--block-length", 4, "--seed", 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("model"), *MASKED["BERT, WordPiece"])


@pytest.fixture
def new_key(run, model, tmp_path):
    def new_key(scheme="layered", **settings):
        make_key(scheme, model, **settings).save(tmp_path / "model.key")
        return tmp_path / "model.key"

    return new_key


@pytest.fixture
def stdin(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def assert_one_line_error(outcome, cause):
    status, out, err = outcome
    assert (status, out) == (2, "")
    assert err.startswith("dlmark: error: ")
    assert err.count("\n") == 1
    assert cause in err


def test_keygen_writes_a_private_key_once_and_keeps_its_secret(run, tmp_path):
    path = tmp_path / "new.key"
    status, out, _ = run("keygen", path, "--model", LLADA, "--scheme", "redgreen", "--delta", 2)
    key = Key.load(path)
    assert (status, key.scheme, key.settings.delta) == (0, "redgreen", 2)
    assert "not distortion-free" in out
    assert key.secret.hex() not in out
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_one_line_error(run("keygen", path, "--model", LLADA), "never overwritten")
    assert Key.load(path) == key


@pytest.mark.parametrize("scheme", ["pair", "gumbel", "redgreen"])
def test_what_generate_prints_is_found_by_detect(run, new_key, stdin, scheme):
    key = new_key(scheme)
    stdin('{"id": "a", "prompt": "One"}\n\n{"prompt": "Two more"}\n')
    status, out, err = run("generate", "--prompts", "-", "--key", key, "--json", *SHORT)
    outputs = json_lines(out)
    assert status == 0
    assert [(line["id"], line["prompt"]) for line in outputs] == [("a", "One"), (1, "Two more")]
    assert all(len(line["token_ids"]) == 48 for line in outputs)
    assert "generating: 100%" in err
    assert ("not distortion-free" in err) == (scheme == "redgreen") != outputs[0]["exact"]

    stdin(out)
    status, out, _ = run("detect", "-", "--key", key, "--json")
    assert status == 0
    for output, found in zip(outputs, json_lines(out), strict=True):
        assert (found["id"], found["p_value"]) == (output["id"], output["p_value"])
        assert found["watermarked"]
        assert found["log10_p"] < -4
        assert 30 < found["scored"] <= found["tokens"]


def test_a_seed_repeats_a_run_and_no_seed_does_not(run, new_key):
    command = ("generate", "Once", "--key", new_key(), "--length", 12)
    assert run(*command, "--seed", 5)[1] == run(*command, "--seed", 5)[1] != run(*command)[1]


def test_no_watermark_has_no_p_value(run, model):
    [output] = json_lines(run("generate", "Hi", "--no-watermark", "--model", model, "--json")[1])
    assert output["p_value"] is None


def test_a_weak_output_is_warned_of(run, new_key):
    status, _, err = run("generate", "Hi", "--key", new_key(), "--length", 2, "--seed", 0)
    assert status == 0
    assert "too little evidence" in err
    assert "strength" in err


def test_a_target_is_met_at_temperature_0_and_is_labelled(run, new_key):
    options = ("--temperature", 0, "--target-p", 1e-4, "--json", *SHORT)
    _, out, err = run("generate", "Hi", "--key", new_key("pair"), *options)
    [output] = json_lines(out)
    assert (output["exact"], output["target_met"]) == (False, True)
    assert output["p_value"] <= 1e-4
    assert f"steering changed {output['pushed']} tokens" in err
    assert LIFTS_THE_LIMITS in err  # since 48 tokens are few for this target


def test_a_tag_goes_in_and_comes_out(run, new_key, stdin):
    key = new_key(tags=50)
    stdin(run("generate", "Hi", "--key", key, "--tag", 42, "--strength", 3, *SHORT)[1])
    assert "tag 42" in run("detect", "-", "--key", key)[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Hi", "--temperature", 0, "--policy", "exact"], "temperature 0"),
        (["Hi", "--model", DREAM], "wrong tokenizer"),
        (["Hi", "--model", "/no/such/folder"], "neither a folder nor a hub name"),
        (["word " * 5000], "does not fit"),
        (["Hi", "--tag", 1], "no tags"),
        (["Hi", "--every-step"], "gumbel"),
        (["Hi", "--length", 0], "length"),
        (["Hi", "--temperature", "nan"], "temperature"),
        (["Hi", "--remasking", "sideways"], "invalid choice"),
        (["Hi", "--device", "abacus"], "abacus"),
        (["--prompts", "/no/such/file"], "No such file"),
    ],
)
def test_generate_refuses_in_one_line(run, new_key, arguments, cause):
    status, out, err = run("generate", *arguments, "--key", new_key())
    assert_one_line_error((status, out, err), cause)


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 3}, "newer"), ({"secret": "00" * 32}, "damaged")]
)
def test_a_bad_key_file_is_refused_in_one_line(run, key_file, change, cause):
    path = Path(key_file)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert_one_line_error(run("detect", key_file, "--key", key_file), cause)


def test_a_moved_tokenizer_can_be_named(run, tmp_path, stdin):
    make_key("pair", shutil.copytree(LLADA, tmp_path / "gone")).save(key := tmp_path / "a.key")
    shutil.rmtree(tmp_path / "gone")
    assert_one_line_error(run("detect", "-", "--key", key), "gone")
    stdin("the cat")
    assert run("detect", "-", "--key", key, "--tokenizer", LLADA)[0] == 0


def test_verdicts_are_worded_with_care(run, key_file, marked, human, tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for name, text in {"a.txt": marked, "b.md": human, "c.txt": "Hello there."}.items():
        (folder / name).write_text(text)
    status, out, _ = run("detect", folder, "--key", key_file)
    verdicts = [line.split(": ")[1].split(" (")[0] for line in out.splitlines()]
    assert (status, verdicts) == (
        0,
        ["watermark found", "no watermark found", "too short to judge"],
    )
    assert_one_line_error(run("detect", folder, "--key", key_file, "--fpr", 1), "false-positive")


def test_an_unreadable_file_is_named_and_the_rest_go_on(run, key_file, marked, tmp_path):
    (good := tmp_path / "good.txt").write_text(marked)
    status, out, err = run("detect", tmp_path / "missing.txt", good, "--key", key_file)
    assert status == 1
    assert "missing.txt: No such file" in err
    assert "good.txt: watermark found" in out


def test_the_result_names_the_key_that_matched(run, key_file, stdin, tmp_path):
    (rotated := make_key("gumbel", MODERNBERT, 1)).save(path := tmp_path / "rotated.key")
    stdin(marked_text(rotated))
    [found] = json_lines(run("detect", "-", "--key", key_file, "--key", path, "--json")[1])
    assert (found["key"], found["key_id"]) == (str(path), rotated.id)


def test_passages_are_shown_and_stay_text(run, key_file, marked, human, tmp_path):
    half = marked.index(" ", 200)
    passage = f"{marked[:half]} \x1b[2J<script>alert(1)</script>{marked[half:]}"
    (path := tmp_path / "<b>\x1b.txt").write_text(f"{human} {passage} {human}")
    report = tmp_path / "report.html"
    status, out, _ = run("detect", path, "--key", key_file, "--html", report)
    assert status == 0
    assert "characters 11" in out
    assert "\\x1b[2J" in out
    assert "\x1b" not in out
    page = report.read_text()
    assert "<mark" in page
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "<b>" not in page
    assert_one_line_error(run("detect", path, "--key", key_file, "--html", path), "not overwritten")


def test_the_demo_shows_unmasking_and_verdicts(run, model):
    status, out, _ = run("demo", "--model", model, "--seed", 0)
    rows = {line.strip().split("  ")[0]: line for line in out.splitlines()}
    assert status == 0
    assert "\u2591" in out
    assert "no watermark found" in rows["unmarked"]
    for name in ("marked", "marked, 10% of words edited", "greedy, marked"):
        assert "  watermark found" in rows[name]


def calibrated(run, *options):
    """What was tried, in order. The last is what it recommends."""
    lines = json_lines(run("calibrate", "One", "--json", *options)[1])
    assert [line for line in lines if line["recommended"]] == lines[-1:]
    return lines


def test_calibrate_turns_to_steering_where_sampling_is_too_cold(run, model):
    exact, *_, best = calibrated(run, "--model", model, "--temperature", 0.001, *SHORT)
    assert (exact["variant"], exact["found"] < 4) == ("--policy exact", True)
    assert (best["exact"], best["found"]) == (False, best["outputs"])
    assert best["typical_tokens"] <= 48 < (exact["typical_tokens"] or 1000)


def test_calibrate_tries_the_default_strength_before_it_lifts_the_limits(key):
    assert strengths_to_try(1e-3, 200, key.engine.tries)[0] == 1
    gentler = strengths_to_try(1e-3, 400, key.engine.tries)
    assert (gentler[0] < 1, 1 in gentler) == (True, True)


@pytest.mark.parametrize("scheme", ["layered", "pair"])
def test_calibrate_explains_temperature_0(run, new_key, scheme):
    status, out, _ = run("calibrate", "One", "--key", new_key(scheme), "--temperature", 0, *SHORT)
    assert status == 0
    assert "cannot mark at temperature 0" in out
    assert re.search(r"Recommended: --strength [\d.]+, which is not distortion-free; 8 of 8", out)
    assert LIFTS_THE_LIMITS in out
    assert "of log probability for each token" in out


def test_calibrate_refuses_in_one_line(run, model):
    for options, cause in (
        ((), "prompts"),
        (("One", "--tokens", 900, *SHORT), "--length"),
        (("One", "--scheme", "redgreen", *SHORT), "no strength or policy"),
    ):
        assert_one_line_error(run("calibrate", "--model", model, *options), cause)


def test_calibrate_recommends_more_strength_for_fewer_tokens(run, word_model):
    def strength(tokens):
        options = ("--model", word_model, "--temperature", 0, "--seed", 0, "--tokens", tokens)
        best = calibrated(run, *options)[-1]
        assert best["found"] == best["outputs"]
        assert best["variant"] == f"--strength {best['strength']:g}"
        return best["strength"]

    assert 0.8 < strength(200) < 1.3 < 2 < strength(40)


@pytest.mark.parametrize("scheme", ["layered", "pair"])
def test_calibrate_recommends_an_exact_mark_where_that_is_enough(run, model, scheme):
    [only] = calibrated(run, "--model", model, *SHORT, "--length", 24, "--scheme", scheme)
    assert (only["variant"], only["exact"]) == ("--policy exact", True)


def test_a_rows_tag_is_its_own(run, new_key, stdin):
    key = new_key(tags=50)
    stdin('{"prompt": "One", "tag": 7}\n{"prompt": "Two"}\n')
    stdin(run("generate", "--prompts", "-", "--key", key, "--tag", 3, "--json", *SHORT)[1])
    found = json_lines(run("detect", "-", "--key", key, "--json")[1])
    assert [line["tag"] for line in found] == [7, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Hi", "--field", "a", "--field", "b"], "given twice"),
        (["Hi", "--threshold", 0.5], "set remasking to threshold"),
        (["a [gap: five] b", "--infill"], "write [gap:N]"),
        (["a [gap] b", "--infill", "--system", "Be brief."], "without a system message"),
    ],
)
def test_what_would_have_no_effect_is_refused(run, new_key, arguments, cause):
    assert_one_line_error(run("generate", *arguments, "--key", new_key()), cause)
