"""The plug-in under a small imitation of SGLang. `make test-sglang` runs the real one."""

import asyncio
import gc
import hashlib
import json
import os
import random
import sys
import tomllib
from dataclasses import dataclass, field, make_dataclass, replace
from importlib.metadata import EntryPoint
from itertools import count
from types import SimpleNamespace as Bag

import numpy as np
import pytest
import torch
import yaml
from helpers import DREAM, ROOT, count_outputs, fit, make_key, make_keys, table_model
from laws import enumerated_law
from tokenizers import Tokenizer, models

from dlmark import DlmarkError, detect
from dlmark.decoding import serving
from dlmark.documents import Document
from dlmark.integrations.engine import keys, output, records
from dlmark.marking.start import start_mark
from dlmark.steering.strength import LIFTS_THE_LIMITS
from dlmark.trace.documents import rows_of
from dlmark.trace.index import Index
from dlmark.trace.secrets import Secret

END, MASK, SIZE, WIDTH = 1, 2, 1000, 1024  # of the word model, and of its padded logits
ASKED = {
    **{"temperature": 1.0, "top_k": 2**30, "top_p": 1.0, "min_p": 0.0, "max_new_tokens": 200},
    **dict.fromkeys(["sampling_seed", "custom_params", "stop_token_ids", "ignore_eos"]),
    **dict.fromkeys(["logit_bias", "json_schema", "regex", "ebnf", "structural_tag"]),
}
GREEDY, TRUSTS = {"top_k": 1}, "trust_gateway: true"


@dataclass(eq=False)
class Req:
    sampling_params: Bag
    origin_input_ids: list
    rid: str = field(default_factory=map(str, count()).__next__)
    output_ids: list = field(default_factory=list)
    unfinished: list | None = None
    eos_token_ids = frozenset([END])
    tokenizer = custom_logit_processor = to_finish = None

    def finished(self):
        return len(self.output_ids) >= self.sampling_params.max_new_tokens

    @property
    def written(self):
        return self.output_ids[: self.sampling_params.max_new_tokens]


def request(prompt=(5, 6, 7), tag=None, **asked):
    named = {} if tag is None else {"custom_params": {"dlmark_tag": tag}}
    return Req(Bag(**ASKED | {"sampling_seed": 0} | named | asked), list(prompt))


class DllmAlgorithm:
    def __init__(self, config):
        self.block_size, self.mask_id = config.block_size, config.mask_id

    @classmethod
    def validate_request(cls, req):
        return None

    @classmethod
    def configure_server_args(cls, server_args):
        pass

    def step(self, forward_batch, full_logits, states):
        raise NotImplementedError

    def max_steps(self, block_size):
        raise NotImplementedError


async def echo(self, obj, request=None):
    """In place of SGLang's `generate_request`."""
    for part in self.parts:
        yield part


def group(rank=0, wire=None):
    def broadcast(tensor, src):
        if wire is not None:
            wire.append(tensor.clone()) if rank == src else tensor.copy_(wire.pop())

    return Bag(rank_in_group=rank, broadcast=broadcast)


@pytest.fixture
def sglang(monkeypatch, tmp_path, word_model, word_key):
    """One object stands for all of SGLang's modules. `start` gives a running algorithm."""
    in_a_batch = ["rids", "input_ids", "positions", "seq_lens", "dllm_prompt_mask"]
    fake = Bag(
        __name__="sglang",
        __path__=(),
        __spec__=None,
        __version__="1.0.1",
        algo_name_to_cls={},
        DllmAlgorithm=DllmAlgorithm,
        DllmConfig=type("", (), {"from_server_args": lambda server_args: server_args.config}),
        TokenizerManager=type("", (), {"generate_request": echo}),
        ForwardBatch=make_dataclass("ForwardBatch", in_a_batch),
        register_resolution_hook=lambda _step: lambda hook: setattr(fake, "resolve", hook),
        model_config_of=lambda options: Bag(hf_config=Bag(**options.hf, to_dict=options.hf.copy)),
        envs=Bag(SGLANG_RUST_SERVER=Bag(get=lambda: "SGLANG_RUST_SERVER" in os.environ)),
        FINISH_ABORT=lambda *told: told,
        declare_resolution=lambda options, _source, **fields: vars(options).update(fields),
        resolving_view=lambda options: options,
        get_tokenizer=lambda path, **_: path,
        get_server_args=lambda: fake.options,
        get_parallel=lambda: fake.parallel,
    )
    inside = "arg_groups.model_override_base dllm.algorithm dllm.algorithm.base dllm.config"
    inside += " arg_groups.overrides hf_transformers managers.req_types runtime_context"
    inside += " arg_groups.resolution_hooks managers.tokenizer_manager"
    inside += " model_executor.forward_batch_info environ"
    for name in ("sglang", *(f"sglang.srt.{one}" for one in inside.split())):
        monkeypatch.setitem(sys.modules, name, fake)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    fake.register = EntryPoint(
        "", project["entry-points"]["sglang.srt.plugins"]["dlmark"], ""
    ).load()

    def start(
        text="",
        key=word_key,
        tokenizer=word_model,
        ranks=None,
        block=4,
        mask=MASK,
        name="SDAR",
        **hf,
    ):
        (tmp_path / "main.key").write_text(key if isinstance(key, str) else key.to_json())
        document = {"key": "main.key"} | (yaml.safe_load(text) or {})
        fake.options = Bag(
            config=Bag(algorithm_config=document, block_size=block, mask_id=mask),
            dllm_algorithm_config=str(tmp_path / "dlmark.yaml"),
            tokenizer_path=tokenizer,
            **dict.fromkeys(["tokenizer_mode", "trust_remote_code", "revision"]),
            tokenizer_backend=None,
            dllm_fdfo=True,
            dllm_algorithm="Dlmark",
            max_running_requests=None,
            model_path=name,
            hf={"architectures": ["LLaDA2MoeModelLM" if "LLaDA" in name else name], **hf},
        )
        fake.parallel = Bag(attn_tp_group=ranks or group(), attn_cp_group=group())
        fake.register()
        fake.resolve(fake.options, lambda _: None)
        fake.algo_name_to_cls["Dlmark"].configure_server_args(fake.options)
        return fake.algo_name_to_cls["Dlmark"](fake.options.config)

    fake.start = start
    yield fake
    for name in ("algorithm", "launch", "tied"):
        sys.modules.pop(f"dlmark.integrations.sglang.{name}", None)


def word_logits(_requests, _ids, positions):
    """A few likely words at each position. The mask and the padding are likelier still."""
    logits = np.full((positions.numel(), WIDTH), -20, dtype=np.float32)
    logits[:, [MASK, SIZE]] = 5
    for row, position in zip(logits, positions.flatten().tolist(), strict=True):
        rng = np.random.default_rng(position)
        row[rng.integers(3, SIZE, 12)] = rng.normal(0, 0.7, 12)
    return torch.from_numpy(logits)


def advance(algorithm, requests, model=word_logits):
    """One round of SGLang's scheduler."""
    size, rows, starts = algorithm.block_size, [], []
    settled = [one.origin_input_ids + one.output_ids for one in requests]
    for one, ids in zip(requests, settled, strict=True):
        starts.append(len(ids) // size * size)
        rows.append(one.unfinished or [*ids[starts[-1] :], *[algorithm.mask_id] * size][:size])
    ids, positions = torch.tensor(rows), torch.tensor(starts)[:, None] + torch.arange(size)
    batch = Bag(
        rids=[one.rid for one in requests],
        input_ids=ids.view(-1),
        positions=positions.int().view(-1),
        dllm_prompt_mask=positions < torch.tensor(list(map(len, settled)))[:, None],
    )
    done = algorithm.step(batch, model(requests, ids, positions), [None] * len(requests))
    for one, row, before, is_done in zip(requests, ids.tolist(), settled, done, strict=True):
        one.unfinished = None if is_done else row
        one.output_ids += row[len(before) % size :] if is_done else []


def serve(algorithm, requests, model=word_logits, places=None, retract=0.0):
    assert not any(map(algorithm.validate_request, requests))
    rng = np.random.default_rng(0)
    while waiting := [one for one in requests if not one.finished()]:
        batch = [waiting[index] for index in rng.permutation(len(waiting))[:places]]
        advance(algorithm, batch, model)
        for one in batch:
            one.unfinished = None if rng.random() < retract else one.unfinished
    return [one.written for one in requests]


def found(ids, key):
    return detect(key.vocabulary.tokenizer.decode(ids), key)


def crowd():
    kinds = [{}, GREEDY, {"top_k": 9, "top_p": 0.99, "temperature": 1.5}]
    return [
        request(range(4, 5 + number), tag=number // 3 or None, **kinds[number % 3])
        for number in range(6)
    ]


def test_every_request_is_marked_whatever_shares_its_batch(sglang, word_key):
    algorithm = sglang.start("request_tags: allow\nstrength: 3")
    alone = [serve(algorithm, [one])[0] for one in crowd()]
    assert serve(algorithm, crowd(), places=4, retract=0.2) == alone
    results = [found(ids, word_key) for ids in alone]
    assert max(one.p_value for one in results) < 1e-6
    assert [one.tag for one in results] == [None] * 3 + [1] * 3
    assert not {MASK, SIZE} & set(np.ravel(alone))


@pytest.mark.parametrize(
    ("scheme", "settings"), [("gumbel", {}), ("far", {"distance": 8}), ("redgreen", {"delta": 6})]
)
def test_every_scheme_marks(sglang, word_model, scheme, settings):
    key = make_key(scheme, word_model, **settings)
    [ids] = serve(sglang.start(key=key, block=8), [request()])
    assert found(ids, key).p_value < 1e-5


def test_the_evidence_crosses_blocks(sglang, word_key):
    [ids] = serve(sglang.start(block=1), [request()])
    assert found(ids, word_key).p_value < 1e-10


def test_steering_reaches_its_target_before_the_cut(sglang, word_key):
    requests = [request([5] * number, max_new_tokens=72, **GREEDY) for number in range(32, 36)]
    outputs = serve(sglang.start("target_p: 1e-4", block=64), requests)
    assert max(found(ids, word_key).p_value for ids in outputs) < 1e-4


def test_a_cold_sampler_is_marked(sglang, word_key):
    [ids] = serve(sglang.start(), [request(temperature=1e-4)])
    assert found(ids, word_key).watermarked


def test_without_a_seed_answers_differ(sglang):
    first, second = serve(sglang.start(), [request(sampling_seed=None) for _ in range(2)])
    assert first != second


@pytest.mark.parametrize(("block", "asked"), [(2, {"temperature": 0.7}), (4, {"top_p": 0.8})])
def test_sampling_is_exact_across_blocks_and_retractions(sglang, monkeypatch, block, asked):
    def model(requests, ids, positions):
        canvas = torch.tensor([[0, *one.output_ids, 3, 3, 3, 3][:5] for one in requests])
        logits = table_model(canvas.scatter_(1, positions - 3, ids)).cpu()
        return logits[torch.arange(len(ids))[:, None], positions - 3].flatten(0, 1)

    keys = iter(make_keys(rows := 800, "pair", buckets=2))

    def under_the_next_key(plan, *rest, **more):
        return start_mark(replace(plan, scheme=next(keys).engine), *rest, **more)

    monkeypatch.setattr(output, "start_mark", under_the_next_key)
    tokenizer = Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2, "?": 3}, "?"))
    algorithm = sglang.start(
        "threshold: 0.6", make_key("pair", tokenizer), tokenizer, None, block, 3
    )
    requests = [request([0] * 4, max_new_tokens=4, sampling_seed=n, **asked) for n in range(rows)]
    counts = count_outputs(torch.tensor(serve(algorithm, requests, model, retract=0.2)))
    order = {"block_length": block, "remasking": "threshold", "threshold": 0.6}
    assert fit(counts, enumerated_law(**order, **asked)) > 1e-3
    assert fit(counts, enumerated_law(**order)) < 1e-6


def test_the_scheduling_that_breaks_on_retraction_is_off_unless_asked_for(sglang):
    for text, is_on in (("", False), ("fdfo: true", True)):
        sglang.start(text)
        assert sglang.options.dllm_fdfo is is_on


def test_ranks_agree_though_their_logits_differ(sglang):
    def noisy(*arguments):
        return word_logits(*arguments) + torch.randn(4, WIDTH)

    def broken(*arguments):
        return word_logits(*arguments) * torch.nan

    wire, ranks = [], []
    for rank in range(2):
        ranks.append((sglang.start(ranks=group(rank, wire)), request(sampling_seed=None)))
        assert ranks[-1][0].validate_request(ranks[-1][1]) is None
    for leading in [word_logits] * 12 + [broken]:
        for (algorithm, one), model in zip(ranks, (leading, noisy), strict=True):
            advance(algorithm, [one], model)
    [(_, first), (_, second)] = ranks
    assert len(first.output_ids) > 8
    assert (first.output_ids, first.unfinished) == (second.output_ids, second.unfinished)
    assert first.to_finish == second.to_finish is not None


def test_bad_logits_fail_their_request_alone(sglang, word_key):
    def model(requests, *rest):
        logits = word_logits(requests, *rest).view(len(requests), -1, WIDTH)
        logits[[one is bad for one in requests]] = torch.nan
        return logits.flatten(0, 1)

    good, bad = request(), request(max_new_tokens=1)
    assert found(serve(sglang.start(), [good, bad], model)[0], word_key).watermarked
    assert (good.to_finish, bad.to_finish[1]) == (None, 500)


def test_a_request_that_was_never_admitted_gets_no_text(sglang):
    algorithm, earlier, stranger = sglang.start(), request(max_new_tokens=4), request([5])
    serve(algorithm, [earlier])
    stranger.rid = earlier.rid
    advance(algorithm, [stranger])
    assert stranger.unfinished == [5, 0, 0, 0]


def test_a_mask_in_the_prompt_stays(sglang):
    algorithm, one = sglang.start(), request([MASK, 5, MASK])
    algorithm.validate_request(one)
    advance(algorithm, [one])
    assert one.unfinished[:3] == [MASK, 5, MASK]
    assert one.unfinished[3] != MASK


def test_state_is_freed_with_its_request(sglang):
    algorithm, requests = sglang.start(), [request(), request(**GREEDY)]
    assert not any(map(algorithm.validate_request, requests))
    advance(algorithm, requests)
    gc.disable()
    try:
        for left in (2, 1, 0):
            del requests[left:]  # as an abort does
            assert len(algorithm._blocks) == len(algorithm._requests) == left
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("config", "asked", "cause"),
    [
        ("", {"tag": 1}, "until the operator sets request_tags"),
        ("request_tags: require", {}, "needs a dlmark_tag"),
        ("request_tags: allow", {"tag": 4}, "from 0 to 3"),
        ("request_tags: allow", {"tag": "1"}, "tag must be a whole number"),
        ("request_tags: allow", {"tag": True}, "tag must be a whole number"),
        ("", {"custom_params": {"dlmark_tags": 1}}, "takes only dlmark_tag"),
        ("", {"custom_params": {"dlmark_policy": "exact"}}, "sets trust_gateway"),
        ("", {"custom_params": {"dlmark_role": "unmarked"}}, "sets trust_gateway"),
        ("", {"custom_params": {"dlmark_watermarking": False}}, "only with the role unmarked"),
        (TRUSTS, {"custom_params": {"dlmark_watermarking": False}}, "only with the role unmarked"),
        (TRUSTS, {"custom_params": {"dlmark_share": "half"}}, "share must be"),
        (TRUSTS, {"custom_params": {"dlmark_strength": [2]}}, "strength must be"),
        (TRUSTS, {"custom_params": {"dlmark_name": "a\nb"}}, "a name is"),
        (TRUSTS, {"custom_params": {"dlmark_policy": "exact"}, **GREEDY}, "needs the randomness"),
        ("policy: exact", GREEDY, "needs the randomness"),
        ("", {"stop_token_ids": range(3, 300)}, "298 stop tokens; the limit is 256"),
        ("", {"min_p": 0.1}, "min_p would have no effect"),
        ("", {"json_schema": "{}"}, "json_schema would have no effect"),
    ],
)
def test_a_request_is_refused_with_the_cause_but_a_health_check_never(sglang, config, asked, cause):
    algorithm = sglang.start(config)
    assert cause in algorithm.validate_request(request(**asked))
    assert len(serve(algorithm, [request(max_new_tokens=8, **GREEDY)])[0]) == 8


def test_the_operator_can_tag_everything_and_give_the_key_by_variable(
    sglang, word_key, monkeypatch
):
    monkeypatch.setenv("DLMARK_KEY", word_key.to_json())
    [ids] = serve(sglang.start("key:\ntag: 2", key="unused"), [request(max_new_tokens=400)])
    assert found(ids, word_key).tag == 2


def test_a_fault_stops_the_server_and_keeps_the_secret(sglang, word_key, word_model, monkeypatch):
    monkeypatch.delenv("DLMARK_KEY", raising=False)
    whole = word_key.to_json()
    for cause, start in {
        "is damaged": {"key": whole.replace('"tags": 4', '"tags": 5')},
        "cannot read key file": {"text": "key: other.key"},
        "name a key file": {"text": "key:"},
        "wrong tokenizer": {"tokenizer": DREAM},
        "has no tokenizer": {"key": make_key()},
        "key must be text": {"text": f"key: {' '.join(whole.split())}"},
        "in place of its path": {"text": f"key: '{' '.join(whole.split())}'"},
        "unknown setting 'check'": {"text": whole},
        "unknown setting 't_min'": {"text": "t_min: 0.5"},
        "is LLaDA2.2": {"name": "LLaDA", "model_type": "llada2_moe", "expert_capacity": 48},
        "cannot write the answer log": {"text": "answer_log: nowhere/answers.jsonl"},
        "policy must be one of": {"text": "policy: off"},
        "set the policy to steer": {"text": "policy: auto"},
        "target_p must be": {"text": "target_p: small"},
        "from 0 to 3": {"text": "tag: 4"},
        "needs a key with tags": {
            "text": "request_tags: allow",
            "key": make_key("layered", word_model),
        },
        "never is": {"text": "policy: exact", "key": make_key("redgreen", word_model)},
    }.items():
        with pytest.raises(DlmarkError, match=cause) as error:
            sglang.start(**start)
        assert word_key.secret.hex()[:16] not in str(error.value)


def test_an_untested_version_starts_with_a_warning(sglang, caplog):
    sglang.start()
    assert "tested with" not in caplog.text
    sglang.__version__ = "1.1.0"
    sglang.start()
    assert "tested with SGLang 1.0.1, and this is 1.1.0" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("ForwardBatch", "has no dllm_prompt_mask"), ("declare_resolution", "declare_resolution")],
)
def test_a_version_that_lacks_something_does_not_learn_the_name(sglang, name, cause):
    delattr(sglang, name)
    vars(sglang).setdefault("ForwardBatch", make_dataclass("ForwardBatch", ["rids"]))
    with pytest.raises(DlmarkError, match=f"cannot mark in SGLang 1.0.1: .*{cause}"):
        sglang.register()
    assert not sglang.algo_name_to_cls


def test_several_requests_run_at_once_unless_the_operator_says(sglang):
    for block, most in ((32, 32), (256, 8)):
        sglang.start(block=block)
        assert sglang.options.max_running_requests == most
    sglang.options.max_running_requests = 1
    sglang.resolve(sglang.options, lambda _: None)
    assert sglang.options.max_running_requests == 1


def test_llada_2_1_is_edited_and_marked_whatever_is_retracted(sglang, word_model):
    def model(requests, ids, positions):
        """It wants another word at every fifth position, once one stands there."""
        logits = word_logits(requests, ids, positions)
        logits[((ids != MASK) & (positions % 5 == 0)).flatten(), 7] = 12
        return logits

    def requests():
        return [request(range(4, 9 + n), max_new_tokens=240, **GREEDY) for n in range(2)]

    key = make_key("layered", word_model)
    [unedited] = serve(sglang.start(key=key, block=8, name="LLaDA2.0-mini"), requests()[:1], model)
    algorithm = sglang.start(key=key, block=8, name="LLaDA2.1-mini")
    outputs = serve(algorithm, requests(), model)
    assert serve(algorithm, requests(), model, retract=0.1) == outputs
    assert set(outputs[0][::5]) == {7} != set(unedited[::5])
    assert all(found(ids, key).watermarked for ids in outputs)


def front_of(sglang):
    """Gives what reaches the scheduler, once so many of its `parts` have been taken."""
    manager = sglang.TokenizerManager()
    vars(manager).update(server_args=sglang.options, incremental_streaming_output=False)

    def pass_on(body, parts=({},), taken=None, method="POST", **prompts):
        async def ask():
            http = Bag(method=method, json=lambda: asyncio.sleep(0, body))
            answers = manager.generate_request(asked, http)
            assert [await anext(answers) for _ in parts[:taken]] == list(parts[:taken])
            await answers.aclose()

        manager.parts, asked = parts, Bag(sampling_params={"top_k": 50}, **prompts)
        asyncio.run(ask())
        return asked.sampling_params

    return pass_on


def part(key, ids, reason=None):
    about = {"id": "a", "completion_tokens": len(ids), "finish_reason": reason}
    return {"text": key.vocabulary.tokenizer.decode(ids), "meta_info": about}


@pytest.fixture
def log(tmp_path, monkeypatch):
    at_once = Bag(submit=lambda do, *its: do(*its))
    monkeypatch.setattr(records, "ThreadPoolExecutor", lambda _: at_once)
    return lambda: list(map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines()))


def test_a_tag_is_carried_past_a_route_that_drops_it(sglang, word_key):
    sglang.start("request_tags: allow")
    pass_on, body = front_of(sglang), {"custom_params": {"dlmark_tag": 3, "other": 1}}
    named = {"dlmark_key": word_key.id}
    assert pass_on(body) == {"top_k": 50, "custom_params": named | {"dlmark_tag": 3}}
    assert pass_on({"custom_params": {"dlmark_key": "older"}})["custom_params"] == named
    sglang.options.dllm_algorithm = "LowConfidence"
    assert pass_on(body) == {"top_k": 50}


@pytest.mark.parametrize("form", ["text", "input_ids"])
def test_an_answer_is_traced_with_its_user_and_its_prompt(sglang, word_key, log, tmp_path, form):
    [ids] = serve(sglang.start("answer_log: answers.jsonl"), [request()])
    done = part(word_key, ids, {"type": "stop"})
    prompts = {"text": ["bababe", done["text"]], "input_ids": [ids[:1], ids]}[form]
    path, secret = tmp_path / "answers.jsonl", Secret.of(word_key)
    for number, is_copy in enumerate([False, True]):
        path.write_bytes(b"")
        front_of(sglang)({"user": "ann"}, [done | {"index": number}], **{form: prompts})
        [row] = rows_of([Document(0, "", done["text"][40:])], Index(path, [secret]))
        [answer] = row["answers"]
        assert (answer["user"], answer["from_prompt"]) == (secret.user("ann"), is_copy)


def test_the_log_has_a_line_for_each_answer_from_its_first_text(sglang, word_key, log):
    [ids] = serve(sglang.start("answer_log: answers.jsonl\nrequest_tags: allow"), [request()])
    parts = [part(word_key, ids[:2]), part(word_key, ids, {"type": "length"})]
    pass_on = front_of(sglang)
    pass_on({"custom_params": {"dlmark_tag": 3}}, parts[1:])
    pass_on({}, parts, taken=1)
    pass_on(None, parts, method="GET")  # a health check
    assert [(one["outcome"], one["tokens"], one["detectable"], one["tag"]) for one in log()] == [
        ("length", 200, True, 3),
        ("started", 0, False, None),
        ("abandoned", 2, False, None),
    ]
    assert log()[0]["sha256"] == hashlib.sha256(parts[1]["text"].encode()).hexdigest()
    assert log()[0]["key_id"] == word_key.id


@pytest.mark.parametrize("name", ["SDAR", "LLaDA2.1-mini"])
def test_a_gateway_sets_each_customers_terms(sglang, word_key, log, monkeypatch, name):
    def ask(watermarking=None, **terms):
        named = {f"dlmark_{field}": value for field, value in terms.items()}
        body = {"custom_params": named | {"dlmark_name": "acme"}, "watermarking": watermarking}
        asked = pass_on(body, [last := part(word_key, [5], {"type": "stop"})])
        [ids] = serve(algorithm, [request(**asked)], retract=0.1)
        about, line = last["meta_info"]["watermark"], log()[-1]
        assert (about.items() <= line.items(), line["caller"]) == (True, "acme")
        assert found(ids, word_key).watermarked == bool(about["key_id"])
        return about["marking"], about["strength"]

    rng = random.Random(1)
    monkeypatch.setattr(serving.secrets, "SystemRandom", lambda: rng)
    algorithm = sglang.start(f"{TRUSTS}\nanswer_log: answers.jsonl", name=name)
    pass_on = front_of(sglang)
    assert ask(role="unmarked") == ("steer", 1)
    assert ask(False, role="unmarked") == ("opted_out", None)
    assert ask(strength=2) == ("steer", 2)
    assert {ask(share=0.5)[0] for _ in range(4)} == {"steer", "held_out"}
    with pytest.raises(ValueError, match="only with the role unmarked"):
        ask(False)


def test_a_compromised_key_stops_marking_and_a_new_one_needs_no_restart(
    sglang, run, word_key, word_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(keys, "_SECONDS_BETWEEN_LOOKS", 0)
    algorithm = sglang.start("key: .\nrequest_tags: allow")
    pass_on = front_of(sglang)
    admitted = pass_on({})
    make_key("layered", word_model, 2).with_state("marking").save(tmp_path / "untagged.key")
    assert pass_on({}) == admitted  # the new key lacks the tags
    (tmp_path / "untagged.key").write_text("{")  # which must not hold up the news
    run("key", "compromise", tmp_path / "main.key", "--since", "2026-03-01")
    with pytest.raises(ValueError, match="no key may mark"):
        pass_on({})
    assert "no key may mark" in algorithm.validate_request(request())
    assert algorithm.validate_request(request(max_new_tokens=1, **GREEDY)) is None

    (newer := make_key("layered", word_model, 1, tags=4)).with_state("marking").save(
        tmp_path / "new.key"
    )
    [ids] = serve(algorithm, [request(**pass_on({}))])
    assert (found(ids, newer).watermarked, found(ids, word_key).watermarked) == (True, False)


def test_the_rust_front_end_is_refused(sglang, monkeypatch):
    monkeypatch.setenv("SGLANG_RUST_SERVER", "1")
    with pytest.raises(DlmarkError, match="unset SGLANG_RUST_SERVER"):
        sglang.start("answer_log: answers.jsonl")


def test_a_strength_that_lifts_the_limits_is_announced(sglang, caplog):
    sglang.start()
    assert LIFTS_THE_LIMITS not in caplog.text
    sglang.start("strength: 2")
    assert LIFTS_THE_LIMITS in caplog.text


def test_nemotron_commits_nothing_in_the_midst_of_a_prompt_that_is_split(sglang):
    class Upstream(DllmAlgorithm):
        def run(self, _runner, batch, _states):
            logits = word_logits(None, None, batch.seq_lens)
            logits[batch.seq_lens < 40, END] = 50
            return Bag(next_token_logits=logits), [], None, [{} for _ in batch.rids], False

    def read(lengths):
        batch = Bag(rids=[one.rid for one in both], seq_lens=torch.tensor(lengths))
        vars(batch).update(input_ids=torch.tensor([5]), forward_mode=Bag(is_dllm_extend=bool))
        return [int(state["seed"]) for state in algorithm.run(None, batch)[3]]

    sglang.start()
    marked = sys.modules["dlmark.integrations.sglang.tied"].MarkedNemotron
    algorithm = type("", (marked, Upstream), {})(sglang.options.config)
    both = split, _ = [request([5] * 40), request([5] * 40)]
    assert not any(map(algorithm.validate_request, both))
    _, first = read([16, 40])
    assert algorithm._blocks._output(split).mark.token_at(16) is None
    assert read([40, 40]) == [first, first]
