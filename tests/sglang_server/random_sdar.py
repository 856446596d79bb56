"""A model that SGLang takes for SDAR, with random weights and made-up words for tokens."""

from itertools import islice, product

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

MASK_ID, WIDTH = 151_669, 151_936  # SGLang fixes the first; logits past it are padding
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 16,
}
CPU = {"SGLANG_USE_CPU_ENGINE": "1", "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}
_SPECIAL = {"unk_token": "<unk>", "eos_token": "<end>", "mask_token": "<mask>"}
_SYLLABLES = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou")]
_TEMPLATE = "{% for message in messages %}{{ message.content }} <end>{% endfor %}"
_LOGIT_SPREAD = 4.0


def word_tokenizer(mask_id):
    words = islice(product("\u2581", *[_SYLLABLES] * 3), mask_id + 1 - len(_SPECIAL))
    tokens = [*map("".join, words), *_SPECIAL.values()]
    backend = Tokenizer(models.WordLevel({text: id_ for id_, text in enumerate(tokens)}, "<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=_TEMPLATE, **_SPECIAL
    )


def save_random_sdar(folder, shape=TINY):
    tokenizer = word_tokenizer(MASK_ID)
    config = transformers.Qwen3Config(
        vocab_size=WIDTH,
        max_position_embeddings=2048,
        initializer_range=_LOGIT_SPREAD / shape["hidden_size"] ** 0.5,
        eos_token_id=tokenizer.eos_token_id,
        **shape,
    )
    torch.manual_seed(0)
    transformers.Qwen3ForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    config.architectures = ["SDARForCausalLM"]
    for part in (config, tokenizer):
        part.save_pretrained(folder)
    return str(folder)
