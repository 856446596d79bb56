"""A watermark in your own sampler: the lines marked `# dlmark` are all that it takes.

Run: python examples/own_sampler.py [MODEL]
"""

import re
import sys

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import dlmark

PROMPT = "The village had changed a great deal since my last visit, and"


@torch.no_grad()
def write(model, tokenizer, prompt, key, length=64, block=4):
    mask = tokenizer.mask_token_id
    *start, separator = tokenizer(prompt).input_ids
    x = torch.tensor([start + [mask] * length])
    # A small masked LM would fill its canvas with dots, so this toy sampler keeps it to words.
    texts = (tokenizer.decode([token]) for token in range(model.config.vocab_size))
    not_a_word = torch.tensor([not re.fullmatch(" ?[a-z]+", text) for text in texts])

    watermark = dlmark.Watermark(key, prompts=[start])  # dlmark
    for step in range(length):
        seen = x[:, : len(start) + (step // block + 1) * block]  # up to the end of the block
        logits = model(torch.cat([seen, torch.tensor([[mask, separator]])], 1)).logits[:, :-2]
        logits = logits.masked_fill(not_a_word, -torch.inf)
        # This takes the place of drawing candidates and keeping the most confident.
        chosen, tokens = watermark.step(logits, seen == mask, remasking="low_confidence")  # dlmark
        seen[chosen] = tokens
    return tokenizer.decode(x[0, len(start) :])


def main(name="distilbert/distilroberta-base"):
    model = AutoModelForMaskedLM.from_pretrained(name)
    key = dlmark.Key.create(tokenizer=name)  # dlmark
    text = write(model, AutoTokenizer.from_pretrained(name), PROMPT, key)
    found = dlmark.detect(text, key)  # dlmark
    print(f"{PROMPT}{text}\n\n{found.verdict}, p = {found.p_value:.2g}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
