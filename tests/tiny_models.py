"""Small random models of each family, saved as a user's would be."""

import json

import torch
import transformers
from helpers import LLADA, MODERNBERT

SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
MASKED = {
    "ModernBERT, byte-level BPE": ("modernbert", MODERNBERT),
    "BERT, WordPiece": ("bert", "distilbert/distilbert-base-uncased"),
    "RoBERTa, byte-level BPE": ("roberta", "distilbert/distilroberta-base"),
    "XLM-R, SentencePiece": ("xlm-roberta", "FacebookAI/xlm-roberta-base"),
}


def save_masked_lm(folder, model_type, tokenizer_name, chat_template=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    tokenizer.chat_template = chat_template
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=len(tokenizer),
        pad_token_id=tokenizer.pad_token_id,
        initializer_range=0.2,
        **SHAPE,
    )
    torch.manual_seed(0)
    transformers.AutoModelForMaskedLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def tiny_tokenizer():
    return transformers.PreTrainedTokenizerFast.from_pretrained(LLADA)


def causal_lm(tokenizer):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **SHAPE
    )
    return transformers.LlamaForCausalLM(config).eval()


def keep_to_ascii(module, tokenizer):
    """Random bytes are no text, so rule out every token that is not printable on its own."""
    texts = (tokenizer.decode([token], skip_special_tokens=True) for token in range(len(tokenizer)))
    printable = [
        token for token, text in enumerate(texts) if text and text.isascii() and text.isprintable()
    ]

    def rule_out(_head, _inputs, logits):
        kept = torch.full_like(logits, -1e4)
        kept[..., printable] = logits[..., printable]
        return kept

    module.get_output_embeddings().register_forward_hook(rule_out)
    return module


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def diffusion_gemma(tokenizer, canvas_length=8, spread=0.02):
    """One layer that slides and one that does not."""
    text = {
        **SHAPE,
        "vocab_size": len(tokenizer),
        "num_key_value_heads": 1,
        "head_dim": 16,
        "global_head_dim": 16,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 12,
        "num_experts": 2,
        "top_k_experts": 1,
        "moe_intermediate_size": 16,
        "initializer_range": spread,
        "eos_token_id": tokenizer.eos_token_id,
    }
    vision = {**SHAPE, "num_hidden_layers": 1, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.DiffusionGemmaConfig(
        text_config=text,
        vision_config=vision,
        canvas_length=canvas_length,
        initializer_range=spread,
    )
    torch.manual_seed(0)
    return transformers.DiffusionGemmaForBlockDiffusion(config).eval()
