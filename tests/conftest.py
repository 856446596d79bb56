import gc
import json
import os
import shutil

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import pytest
import torch
from helpers import LLADA, MODERNBERT, PROSE, json_lines, make_key, marked_text
from huggingface_hub.constants import HF_HOME
from hypothesis import settings

from dlmark.cli import main

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)  # the test models are too small to gain from more


def pytest_collection_finish():
    """Spares the collector many walks over all that PyTorch and transformers hold."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def key():
    """A default key for a real tokenizer."""
    return make_key("layered", MODERNBERT)


@pytest.fixture(scope="session")
def marked(key):
    return marked_text(key, seed=1)


@pytest.fixture
def key_file(key, tmp_path):
    key.save(tmp_path / "main.key")
    return str(tmp_path / "main.key")


@pytest.fixture
def tiny_key_file(tmp_path):
    make_key("layered", LLADA).save(tmp_path / "tiny.key")
    return str(tmp_path / "tiny.key")


@pytest.fixture(scope="session")
def human():
    return PROSE


@pytest.fixture
def run(capsys):
    """Run the command in this process, and give (status, standard output, standard error)."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def ray_environment(tmp_path):
    """Keeps a local Ray on loopback.

    Without a cluster file at home it asks the clouds' metadata services where it runs, even with
    its usage statistics off.
    """
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    local = {"HOME": str(tmp_path), "HF_HOME": HF_HOME, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    return os.environ | local


@pytest.fixture(scope="session")
def word_model(tmp_path_factory):
    """A tiny LLaDA that writes words."""
    from dlmark.bench.random_llada import save_random_llada

    return save_random_llada(tmp_path_factory.mktemp("words"), width=32, layers=1, size=1000)


@pytest.fixture(scope="session")
def word_key(word_model):
    return make_key("layered", word_model, tags=4)


@pytest.fixture(scope="session")
def api(word_model, word_key, tmp_path_factory):
    """A server that writes, with four places in its batch and four in its queue."""
    from serving import TOKENS, running

    word_key.save(path := tmp_path_factory.mktemp("api") / "main.key")
    path.with_suffix(".key.tokens").write_text(TOKENS)
    sizes = ("--batch-size", 4, "--queue-size", 4, "--most-tokens", 1024, "--body-megabytes", 1)
    model = ("--model", word_model, "--served-name", "org/tiny", "--cache", "--ban-end")
    with running(path, *model, *sizes) as site:
        yield site


@pytest.fixture
def logged(api, tmp_path, monkeypatch):
    """Gives the lines of that server's answer log, once it has so many."""
    from serving import wait_until

    from dlmark.generation.answer_log import AnswerLog

    monkeypatch.setattr(api.writer._records, "log", AnswerLog(path := tmp_path / "log"))

    def lines(count):
        wait_until(lambda: path.read_text().count("\n") >= count)
        return json_lines(path.read_text())

    return lines


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="session")
def bench_options(tmp_path_factory):
    """Tiny models, and data in the published formats."""
    from tiny_models import MASKED, causal_lm, save_masked_lm
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = tmp_path_factory.mktemp("bench")
    files = {
        "prompts/a.jsonl": [{"input": f"Why {n}"} for n in range(4)],
        "prompts/b.jsonl": [{"input": "", "context": f"How {n}"} for n in range(4)],
        "human/a.jsonl": [{"text": " ".join(PROSE.split())}] * 3,
        "gsm8k/test.jsonl": [{"question": "1 + 1?", "answer": "1 + 1 = 2\n#### 2"}] * 2,
        "bbh/a.json": [{"examples": [{"input": "not True is", "target": "False"}] * 2}],
    }
    for name, rows in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
    masked = save_masked_lm(folder / "masked", *MASKED["BERT, WordPiece"])
    tokenizer = AutoTokenizer.from_pretrained(masked)
    for part in (tokenizer, causal_lm(tokenizer)):
        part.save_pretrained(causal := folder / "causal")
    labels = dict(enumerate(["contradiction", "neutral", "entailment"]))
    entailer = AutoModelForSequenceClassification.from_pretrained(masked, id2label=labels)
    for part in (tokenizer, entailer):
        part.save_pretrained(folder / "entailer")
    models = [
        "--model",
        masked,
        "--editor",
        masked,
        "--judge",
        causal,
        "--second-judge",
        causal,
        "--rewriter",
        causal,
        "--baseline",
        causal,
        "--entailer",
        folder / "entailer",
    ]
    sizes = ["--count", 2, "--side-count", 2, "--length", 32, "--block-length", 4]
    return ["--data", folder, *models, *sizes]
