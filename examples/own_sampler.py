"""An exact watermark in your own sampler: the lines marked `# dlmark` are all that it takes.

Run: python examples/own_sampler.py [MODEL]
"""

import sys

import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import dlmark

PROMPT = "The village had changed a great deal since my last visit, and"


@torch.no_grad()
def write(model, tokenizer, prompt, key, length=64, block=4):
    mask = tokenizer.mask_token_id
    *start, separator = tokenizer(prompt).input_ids
    x = torch.tensor([start + [mask] * length + [separator]])
    watermark = dlmark.Watermark(key)  # dlmark
    for step in range(length):
        block_end = len(start) + (step // block + 1) * block
        logits = model(x).logits[:, :block_end]
        logits[..., tokenizer.all_special_ids] = -torch.inf
        law = logits.softmax(-1)
        candidates = torch.multinomial(law[0], 1)[None]
        confidence = law.gather(-1, candidates)[..., 0]
        confidence[x[:, :block_end] != mask] = -torch.inf
        chosen = torch.zeros_like(confidence, dtype=torch.bool)
        chosen[0, confidence.argmax()] = True

        # Without a watermark, the loop would now commit candidates[chosen].
        eligible = dlmark.same_choice(law[chosen], confidence, chosen)  # dlmark
        tokens = watermark.commit(chosen.nonzero(), law[chosen] * eligible)  # dlmark
        x[:, :block_end][chosen] = tokens
    return tokenizer.decode(x[0, len(start) :], skip_special_tokens=True)


def main(name="distilbert/distilroberta-base"):
    model, tokenizer = (
        AutoModelForMaskedLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    key = dlmark.Key.create(tokenizer=name)  # dlmark
    text = write(model, tokenizer, PROMPT, key)
    found = dlmark.detect(text, key)  # dlmark
    print(f"{PROMPT}{text}\n\n{found.verdict}, p = {found.p_value:.2g}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
