"""DiffusionGemma in our loop, held to transformers' own model and sampler, and its processor."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from helpers import DREAM, make_key
from serving import ALL, running
from tiny_models import diffusion_gemma
from transformers.models.diffusion_gemma import generation_diffusion_gemma as upstream

from dlmark import InputError, ModelError, detect, generate, load_model
from dlmark.decoding.decoder import Decoder
from dlmark.decoding.sequence import Sequence, SpecialIds
from dlmark.integrations.diffusion_gemma import DiffusionGemmaProcessor
from dlmark.steering.strength import limits


@pytest.fixture(scope="module")
def model(tmp_path_factory, word_model):
    folder = tmp_path_factory.mktemp("gemma")
    tokenizer = transformers.AutoTokenizer.from_pretrained(word_model)
    diffusion_gemma(tokenizer, spread=0.2).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return load_model(folder)


def upstreams(model, prompt, length, steps, sharpen, monkeypatch):
    """Its output and each step's logits, with our noise, and an argmax in place of its draws."""
    rng, seen = np.random.default_rng(0), []

    def noise(self, batch_size, device):
        return torch.from_numpy(rng.integers(self.vocab_size, size=(1, self.canvas_length)))

    def note(_ids, scores):
        seen.append(scores[0].clone())
        return scores * sharpen

    def first_noise(self, **inputs):
        """A block's last step draws noise that is never used. Ours does not."""
        rng.bit_generator.state = states[-1]
        return prepare(self, **inputs)

    def renoise(self, *arguments):
        states.append(rng.bit_generator.state)
        return renoise_canvas(self, *arguments)

    sampler, mixin = upstream.EntropyBoundSampler, upstream.DiffusionGemmaGenerationMixin
    states = [rng.bit_generator.state]
    prepare, renoise_canvas = mixin._prepare_denoiser_inputs, sampler.renoise_canvas
    with monkeypatch.context() as patch:
        patch.setattr(sampler, "initialize_canvas", noise)
        patch.setattr(sampler, "renoise_canvas", renoise)
        patch.setattr(mixin, "_prepare_denoiser_inputs", first_noise)
        patch.setattr(torch, "multinomial", lambda law, **_: law.argmax(-1, keepdim=True))
        output = model.module.generate(
            torch.tensor([prompt]),
            max_new_tokens=length,
            max_denoising_steps=steps,
            eos_token_id=[-1],
            logits_processor=transformers.LogitsProcessorList([note]),
        )
    return output.sequences[0, len(prompt) :][:length].tolist(), seen


@pytest.mark.parametrize("sharpen", [1, 60], ids=["until the last step", "until it settles"])
def test_logits_and_greedy_outputs_are_upstreams_in_any_batch(model, sharpen, monkeypatch):
    cases = [([5, 6, 7], 20, 3, 6), (list(range(10, 40)), 8, None, 48), ([9], 16, 2, 10)]
    theirs = [
        upstreams(model, prompt, length, steps, sharpen, monkeypatch)
        for prompt, length, _, steps in cases
    ]
    assert (len(theirs[1][1]) < 48) == (sharpen > 1)
    denoiser = model.denoiser()
    logits_of = denoiser.logits

    def compared(rows):
        """It goes on from upstream's, since rounding grows from step to step."""
        expected = torch.cat([theirs[row.lane][1].pop(0) for row in rows])
        torch.testing.assert_close(logits_of(rows), expected, atol=2e-3, rtol=0)
        return expected

    denoiser.logits, sequences = compared, []
    decoder = Decoder(denoiser)
    for prompt, length, blocks, steps in cases:
        settings = model.settings(
            length=length, steps=blocks and blocks * steps, temperature=0, sharpen=sharpen
        )
        rng, overhang = np.random.default_rng(0), model.overhang(len(prompt), settings)
        special = SpecialIds(model.mask_id)
        sequences.append(Sequence(prompt, special, settings, rng, overhang=overhang))
        decoder.add(sequences[-1])
        decoder.step()
    decoder.finish()
    assert [(one.output.tolist(), []) for one in sequences] == theirs
    assert not denoiser._contexts


def test_a_server_streams_what_generate_writes_and_it_is_confirmed(model, tmp_path, monkeypatch):
    monkeypatch.setattr("dlmark.models.load_model", lambda *_, **__: model)
    (key := make_key("layered", model.name, strength=2)).save(path := tmp_path / "main.key")
    path.with_suffix(".key.tokens").write_text(ALL)
    settings = {"steps": 60, "ban_end": True}
    with running(path, "--model", model.name) as site:
        parts = site.chat(max_tokens=157, seed=3, stream=True, extra_body=settings)
        answer = "".join(part.choices[0].delta.content or "" for part in parts if part.choices)
        seed = site.writer.marking.seed(3)
    output = generate(model, "bababe bababi", key, length=157, seed=seed, **settings)
    assert (answer, len(output.token_ids), output.exact) == (output.text, 157, False)
    assert output.detection.confirmed
    assert output.pushed > 0 < output.given_up


def test_the_remedy_for_diffusers_pipeline_exists(model):
    wrapped = load_model(model.module, tokenizer=model.tokenizer)
    one, other = (generate(each, "bababe", length=8, steps=2, seed=0) for each in (model, wrapped))
    assert one.text == other.text


@pytest.mark.parametrize(
    ("scheme", "settings", "cause"),
    [
        ("layered", {"policy": "exact"}, "only steering can mark it"),
        ("pair", {}, "only steering can mark it"),
        ("layered", {"remasking": "random"}, "redraws blocks of 8"),
        ("layered", {"block_length": 4}, "redraws blocks of 8"),
    ],
)
def test_what_cannot_be_marked_or_matched_is_refused(model, scheme, settings, cause):
    with pytest.raises(InputError, match=cause):
        generate(model, "bababe", make_key(scheme, model.name), **settings)


def written(model, processors, length):
    torch.manual_seed(0)
    output = model.module.generate(
        torch.tensor([[5, 6, 7]]),
        max_new_tokens=length,
        max_denoising_steps=2,
        eos_token_id=[-1],
        logits_processor=processors,
    )
    return model.decode(output.sequences[0, 3:].tolist())


@pytest.mark.parametrize("scheme", ["layered", "pair", "gumbel"])
def test_the_processors_text_is_found(model, scheme):
    key = make_key(scheme, model.name)
    processors = transformers.LogitsProcessorList([DiffusionGemmaProcessor(key, strength=3)])
    assert detect(written(model, processors, 96), key).p_value < 1e-4


def test_a_list_of_processors_serves_any_number_of_calls(model):
    processor = DiffusionGemmaProcessor(make_key("layered", model.name))
    processors = transformers.LogitsProcessorList([processor])
    assert len({written(model, processors, 16) for _ in range(3)}) == 1
    assert len(processors) == 2
    processors[0] = DiffusionGemmaProcessor(make_key("layered", DREAM))
    with pytest.raises(ModelError, match="wrong tokenizer"):
        written(model, processors, 8)
    for key in (make_key("layered", policy="exact"), make_key("redgreen")):
        with pytest.raises(InputError, match="only steering"):
            DiffusionGemmaProcessor(key)


class DiffusionGemmaGenerationMixin:
    """All that the processor reads of upstream's call."""

    name_or_path = ""

    def generate(self, logits_processor, scores, generation_config):
        return logits_processor[0](torch.tensor([[5], [6]]), scores.clone())


def test_the_processor_keeps_every_entropy_the_limits_and_its_choice(model):
    processor = DiffusionGemmaProcessor(make_key("layered", model.name), tokenizer=model.tokenizer)
    scores = torch.randn(2, 128, 1000, generator=torch.manual_seed(0)) * 3
    call = [processor], scores, SimpleNamespace(eos_token_id=None)
    first, again = (DiffusionGemmaGenerationMixin().generate(*call) for _ in range(2))
    torch.testing.assert_close(first.sort().values, scores.sort().values)
    gaps = scores.amax(-1) - scores.gather(2, first.argmax(-1, keepdim=True))[..., 0]
    assert gaps[:, : limits(1).opening].max() == 0 < gaps.max() <= np.log(10)
    assert first.equal(again)


def test_the_processor_fails_loudly_outside_the_call_that_it_knows(model, monkeypatch):
    processor = DiffusionGemmaProcessor(make_key("layered", model.name))
    with pytest.raises(ModelError, match="not called by DiffusionGemmaGenerationMixin"):
        processor(torch.tensor([[5]]), torch.zeros(1, 8, 1000))

    def generate(self, renamed):
        renamed(torch.tensor([[5]]), torch.zeros(1, 8, 1000))

    generate.__code__ = generate.__code__.replace(
        co_qualname="DiffusionGemmaGenerationMixin.generate"
    )
    with pytest.raises(ModelError, match="has no variable generation_config"):
        generate(None, processor)
