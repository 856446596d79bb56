"""A tokenizer as the watermark sees it: text to ids, and ids to labels."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from dlmark.core import fingerprints, older_tokenizers
from dlmark.core.arrays import Ints, Words
from dlmark.core.encoding import Encoded, Encoder
from dlmark.core.extras import require_extras
from dlmark.core.hub import Repo, portable_name
from dlmark.core.labels import label_of, plain_text, weight_of
from dlmark.errors import ModelError, first_line

_UNSEEN = -1


class Vocabulary:
    def __init__(
        self, name: str, tokenizer: Tokenizer, revision: str | None = None, file: str | None = None
    ) -> None:
        self.name, self.revision = name, revision
        self.file = file  # the SHA-256 of the tokenizer.json that it was read from
        self.tokenizer = tokenizer
        # Some tokenizer files ask for these, which would silently cut or pad a document.
        tokenizer.no_truncation()
        tokenizer.no_padding()

    @staticmethod
    def of(source: Any, revision: str | None = None) -> "Vocabulary":
        """From a hub name, a folder, or a tokenizer of `transformers` or `tokenizers`."""
        if isinstance(source, str | Path):
            return _load(Repo.of(source, revision))
        if revision is not None:
            raise ModelError("a revision is for a hub name, and not for a loaded tokenizer")
        if isinstance(source, Vocabulary):
            return source
        backend = getattr(source, "backend_tokenizer", source)
        if not isinstance(backend, Tokenizer):
            raise ModelError(f"{type(source).__name__} is not a name, a folder or a fast tokenizer")
        name = getattr(source, "name_or_path", "")
        return Vocabulary(name and portable_name(name), Tokenizer.from_str(backend.to_str()))

    @cached_property
    def tokens(self) -> list[str | None]:
        """The token of every id up to the largest."""
        count = self.tokenizer.get_vocab_size()
        tokens = list(map(self.tokenizer.id_to_token, range(count)))
        if None in tokens:  # ids with gaps reach past the count
            largest = max(self.tokenizer.get_vocab().values())
            tokens += map(self.tokenizer.id_to_token, range(count, largest + 1))
        return tokens

    @cached_property
    def fingerprint(self) -> str:
        return fingerprints.digest(self.tokens)

    @cached_property
    def identity(self) -> fingerprints.Identity:
        return fingerprints.identify(self.tokenizer, self.tokens, self.file)

    def labels(self, ids: Ints) -> Words:
        """A hash of each token's text without case and formatting; NO_LABEL if none is left."""
        return self.labels_and_weights(ids)[0]

    def labels_and_weights(self, ids: Ints) -> tuple[Words, Ints]:
        labels, weights = self._seen
        ids = np.minimum(ids, len(labels) - 1)  # the last entry stands for any id that is no token
        own_weights = weights.take(ids)
        if np.count_nonzero(is_new := own_weights == _UNSEEN):
            new = np.bincount(ids[is_new]).nonzero()[0].tolist()  # `unique` is slow to import
            texts = (self.tokenizer.decode([token], skip_special_tokens=True) for token in new)
            plain = list(map(plain_text, new, texts))
            labels[new] = np.array(list(map(label_of, plain)), dtype=np.uint64)
            weights[new] = list(map(weight_of, plain))  # last, for another thread may be reading
            own_weights = weights.take(ids)
        return labels.take(ids), own_weights

    @cached_property
    def all_labels_and_weights(self) -> tuple[Words, Ints]:
        return self.labels_and_weights(np.arange(len(self.tokens) + 1))

    @cached_property
    def _seen(self) -> tuple[Words, Ints]:
        size = len(self.tokens)
        return np.zeros(size + 1, dtype=np.uint64), np.append(np.full(size, _UNSEEN), 0)

    def encode(self, texts: Sequence[str]) -> list[Ints]:
        return [encoded.ids for encoded in self.encode_with_offsets(texts)]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Encoded]:
        return self.encoder.encode(texts)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the caches behind when it is sent to another process."""
        return {name: getattr(self, name) for name in ("name", "tokenizer", "revision", "file")}


def home_of_tokenizer(repo: Repo) -> Repo:
    """An adapter that has no tokenizer uses that of its base."""
    has_own = any(map(repo.find, ("tokenizer.json", "tokenizer_config.json")))
    base = None if has_own else repo.adapted()
    if base:
        base.find("tokenizer.json")
    return (base or repo).pinned()


def load_transformers_tokenizer(repo: Repo, *, trust_remote_code: bool = False) -> Any:
    import transformers

    kind = repo.read("tokenizer_config.json").get("tokenizer_class")
    model_type = repo.read("config.json").get("model_type")
    loader: Any = transformers.AutoTokenizer
    options: dict[str, Any] = {"trust_remote_code": trust_remote_code}
    if kind == "DreamTokenizer":  # remote code, which gives the same ids as Qwen's class
        loader = transformers.Qwen2Tokenizer
    elif model_type == "llada":
        loader, options = transformers.PreTrainedTokenizerFast, {}
    elif kind and str(model_type) not in transformers.CONFIG_MAPPING and not trust_remote_code:
        options["config"] = transformers.PreTrainedConfig()  # or it complains of the architecture
    try:
        tokenizer = loader.from_pretrained(repo.name, revision=repo.revision, **options)
    except Exception as error:  # each tokenizer class fails in its own way
        raise ModelError(
            f"cannot load the tokenizer of {repo.name!r}: {first_line(error)}"
        ) from error
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):  # built from defaults, not files
        raise ModelError(f"cannot load the tokenizer of {repo.name!r}: it has no vocabulary file")
    return tokenizer


def _load(repo: Repo) -> Vocabulary:
    home, repo = home_of_tokenizer(repo), repo.pinned()
    if path := home.find("tokenizer.json"):
        return _read(repo, path, path.stat().st_mtime_ns)
    if find_spec("transformers") is None:
        if tokenizer := older_tokenizers.build(home):
            return Vocabulary(repo.name, tokenizer, repo.revision)
        require_extras("generate")
    tokenizer = Vocabulary.of(load_transformers_tokenizer(home)).tokenizer
    return Vocabulary(repo.name, tokenizer, repo.revision)


@lru_cache(maxsize=8)
def _read(repo: Repo, path: Path, _modified: int) -> Vocabulary:
    try:
        file = hashlib.sha256(content := path.read_bytes()).hexdigest()
        return Vocabulary(repo.name, Tokenizer.from_buffer(content), repo.revision, file)
    except Exception as error:  # the library raises no narrower class
        raise ModelError(
            f"tokenizer.json of {repo.name!r} is damaged: {first_line(error)}"
        ) from error
