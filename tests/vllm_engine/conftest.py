"""vLLM itself, on this machine's CPU. `make test-vllm` runs these tests."""

import on_a_cpu  # noqa: F401 (it sets the environment, before vLLM reads it)
import pytest
from helpers import make_key
from random_models import save_gemma, save_nemotron


@pytest.fixture(scope="session")
def nemotron(tmp_path_factory):
    return save_nemotron(tmp_path_factory.mktemp("nemotron"))


@pytest.fixture(scope="session")
def gemma(tmp_path_factory):
    return save_gemma(tmp_path_factory.mktemp("gemma"))


@pytest.fixture(scope="session")
def key(nemotron):
    """The two models share their tokenizer."""
    return make_key("layered", nemotron, tags=4)


@pytest.fixture(scope="session")
def settings(tmp_path_factory, key):
    """Makes dlmark's YAML file, in a folder of its own."""

    def write(text="", key=key):
        folder = tmp_path_factory.mktemp("settings")
        key.save(folder / "main.key")
        (folder / "dlmark.yaml").write_text(f"key: main.key\n{text}")
        return folder / "dlmark.yaml"

    return write
