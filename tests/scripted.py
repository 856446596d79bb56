"""A model that writes what a test tells it to, and a chat template for each way to call tools."""

import json
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from helpers import DREAM, make_key
from serving import TOKENS, running

from dlmark import load_model
from dlmark.decoding.denoiser import Denoiser
from dlmark.service.writing.prompts import Prompter

TURN = "<|im_start|>assistant\n"
_TEMPLATE = """{% for tool in tools or [] %}offered {{ tool.function | tojson }} {% endfor %}
{%- for m in messages %}<|im_start|>{{ m.role ~ '\n' ~ m.content }}
{%- for one in m.tool_calls or [] %}{% set call = one.function %}CALL{% endfor %}<|im_end|>
{%- endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}
{%- if enable_thinking %}<think>{% endif %}{% endif %}"""
_EACH = "{% for name, value in call.arguments.items() %}"
TEMPLATES = {
    "json": _TEMPLATE.replace("CALL", "<tool_call>{{ call | tojson }}</tool_call>"),
    "tags": _TEMPLATE.replace(
        "CALL",
        "<tool_call><function={{ call.name }}>" + _EACH + "<parameter={{ name }}>{{ value }}"
        "</parameter>{% endfor %}</function></tool_call>",
    ),
    "braces": _TEMPLATE.replace(
        "CALL",
        "<|tool_call>call:{{ call.name }}{{ '{' }}" + _EACH + "{{ name }}:{% if value is string %}"
        """<|"|>{{ value }}<|"|>{% else %}{{ value }}{% endif %}{{ '}' if loop.last else ',' }}"""
        "{% endfor %}<tool_call|>",
    ),
    "unknown": _TEMPLATE.replace("CALL", "[[{{ call.name }}]]"),
}


def call(name="tide", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Script(Denoiser):
    """`answer` is a text, or a function from the prompt to one."""

    def __init__(self, model):
        self.model = model
        self.says("")

    def says(self, answer):
        self.answer, self.prompts, self.prompt_ids, self._lanes = answer, [], [], {}

    def logits(self, rows):
        model, tokens = self.model, []
        for row in rows:
            if row.lane not in self._lanes:
                ids = row.ids[: row.prompt_length].tolist()
                self.prompt_ids.append(ids)
                self.prompts.append(prompt := model.tokenizer.decode(ids))
                text = self.answer(prompt) if callable(self.answer) else self.answer
                self._lanes[row.lane] = [*ids, *model.encode(text), model.end_ids[0]]
            whole = self._lanes[row.lane]
            tokens += [whole[min(column, len(whole) - 1)] for column in row.wanted]
        return 100.0 * torch.eye(len(model.vocabulary.tokens))[tokens]


@contextmanager
def scripted(folder, *flags):
    """A server, with its model's `script`."""
    tokenizer = (model := load_model(DREAM, tuning="chat")).tokenizer
    model.denoiser = lambda: script
    script = Script(model)
    make_key("layered", DREAM, tags=4).save(path := folder / "main.key")
    path.with_suffix(".key.tokens").write_text(TOKENS)
    pace = ("--remasking", "threshold", "--block-length", 8)

    def use(template):
        tokenizer.chat_template = template
        site.writer._prompter = Prompter(model, site.writer._validator)

    with ExitStack() as stack:
        with mock.patch("dlmark.cli.options.load_writer", return_value=model):
            named = ("--model", DREAM, "--served-name", "tiny")
            site = stack.enter_context(running(path, *named, *pace, *flags))
        site.script, site.use, site.plain_template = script, use, tokenizer.chat_template
        yield site
