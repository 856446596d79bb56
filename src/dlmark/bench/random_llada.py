"""A model of LLaDA's architecture with random weights, whose tokens are made-up words."""

from itertools import islice, product
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

LLADA_VOCABULARY = 126_464
_SYLLABLES = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou")]
_SPECIAL = {"unk_token": "<unk>", "eos_token": "<end>", "mask_token": "<mask>"}
_TEMPLATE = (
    "{% for message in messages %}{{ message.role }} {{ message.content }} <end>{% endfor %}"
    "{{ opening }}"
)
_LOGIT_SPREAD = 2.0


def save_random_llada(folder: Path, width: int, layers: int, size: int = LLADA_VOCABULARY) -> str:
    for part in random_llada(width, layers, size):
        part.save_pretrained(folder)
    return str(folder)


def random_llada(
    width: int, layers: int, size: int, dtype: torch.dtype = torch.float32
) -> tuple[Any, Any]:
    """A module and its tokenizer, which reads a text as it was written, so marks can be found."""
    words = islice(product("\u2581", *[_SYLLABLES] * 3), size - len(_SPECIAL))
    tokens = [*_SPECIAL.values(), *map("".join, words)]
    backend = Tokenizer(models.WordLevel({text: id_ for id_, text in enumerate(tokens)}, "<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE, **_SPECIAL
    )
    config = LlamaConfig(
        vocab_size=size,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=max(2, width // 128),
        max_position_embeddings=4096,
        initializer_range=_LOGIT_SPREAD / width**0.5,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        mask_token_id=tokenizer.mask_token_id,
        dlmark_family="llada",
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(config, dtype=dtype), tokenizer
