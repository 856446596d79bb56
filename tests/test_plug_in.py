"""A scheme from another package, installed with pip, works in every command."""

import os
import shutil
import subprocess
import sys

import httpx
import pytest
from helpers import ROOT, json_lines
from tiny_models import MASKED, causal_lm, save_masked_lm
from transformers import AutoTokenizer

from dlmark import Key, KeyFileError, schemes
from dlmark.bench.local_server import local_server


def test_the_example_scheme(run, tmp_path, monkeypatch):
    source, site = (
        shutil.copytree(ROOT / "examples" / "trigram_scheme", tmp_path / "src"),
        tmp_path / "site",
    )
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    model, key = save_masked_lm(tmp_path / "model", *MASKED["BERT, WordPiece"]), tmp_path / "a.key"
    short = ("--length", 32, "--block-length", 4, "--seed", 0)

    with monkeypatch.context() as installed:
        installed.syspath_prepend(site)
        installed.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        installed.setattr(schemes, "_known", dict(schemes._known))
        _, out, _ = run("keygen", key, "--model", model, "--scheme", "trigram", "--classes", 999)
        assert "trigram (distortion-free)" in out
        assert Key.load(key).settings.classes == 999

        for options in ((), ("--temperature", 0, "--target-p", 1e-4)):
            text = run("generate", "Hi", "--key", key, *short, *options)[1]
            (path := tmp_path / "text.txt").write_text(text)
            assert json_lines(run("detect", path, "--key", key, "--json")[1])[0]["watermarked"]
        with local_server(key) as server:
            answer = httpx.post(f"{server.url}/v1/detect", json={"text": text}, trust_env=False)
            assert answer.json()["watermarked"]

        (tmp_path / "prompts").mkdir()
        (tmp_path / "prompts" / "a.jsonl").write_text('{"input": "Why"}')
        tokenizer = AutoTokenizer.from_pretrained(model)
        for part in (tokenizer, causal_lm(tokenizer)):
            part.save_pretrained(judge := tmp_path / "judge")
        options = ("--data", tmp_path, "--out", tmp_path / "runs", "--count", 1, "--side-count", 1)
        options += ("--model", model, "--judge", judge, "--scheme", "trigram")
        _, out, _ = run("bench", "open-ended", *options, *short)
        assert "100% (" in out.split("| trigram |")[1].splitlines()[0]

    with pytest.raises(KeyFileError, match="the scheme 'trigram' is not installed"):
        Key.load(key)
