"""One resolver says how every entry point marks, and refuses what would come out unmarked."""

import json

import pytest
from helpers import LLADA, make_key
from test_sglang import GREEDY, request, sglang  # noqa: F401 (a fixture)

from dlmark import InputError, Key, KeyFileError, Watermark
from dlmark.cli import COMMANDS
from dlmark.decoding.serving import ServedMarking, Terms
from dlmark.decoding.settings import Sampling
from dlmark.integrations.sglang.setup import Setup
from dlmark.marking.policy import Marking

DEFAULT, EXACT = make_key("layered", LLADA), make_key("layered", LLADA, policy="exact")
PAIR = make_key("pair", LLADA, tags=4, buckets=8)
EVERY_STEP, REDGREEN = make_key("gumbel", LLADA, every_step=True), make_key("redgreen", LLADA)


def in_serve(keys, tmp_path, tag=None, greedy=False, **settings):
    marking = ServedMarking(keys[0], Marking(**settings), Sampling(), keys=len(keys))
    return plan_for(marking, Sampling(temperature=0 if greedy else 1), tag)


def plan_for(marking, sampling, tag=None):
    marking.check(sampling, treatment := marking.treat(Terms(), tag))
    return treatment.plan


def in_sglang(keys, tmp_path, tag=None, greedy=False, **settings):
    for number, key in enumerate(reversed(keys)):
        key.save(tmp_path / f"{number}.key")
    document = {"key": str(tmp_path), "tag": tag, **settings}
    tokenizer = keys[0].vocabulary.tokenizer
    setup = Setup(document, tmp_path, tokenizer, "SDAR", {"architectures": ["SDAR"]})
    return setup.admit(request(**GREEDY if greedy else {})).treatment.plan


SERVERS = pytest.mark.parametrize("server", [in_serve, in_sglang])


@SERVERS
@pytest.mark.parametrize("greedy", [False, True])
def test_the_default_key_steers_steadily_everywhere(server, greedy, tmp_path):
    plan = server([DEFAULT], tmp_path, greedy=greedy)
    assert (plan.strength, plan.target_p, plan.guard) == (1, None, True)
    assert Marking().plan(DEFAULT, is_greedy=greedy).strength == 1
    assert not Watermark(DEFAULT, prompts=[[]]).exact


@SERVERS
@pytest.mark.parametrize(
    ("key", "settings"), [(EXACT, {}), (PAIR, {}), (DEFAULT, {"policy": "exact"})]
)
def test_exact_never_steers_and_so_refuses_greedy_decoding(server, key, settings, tmp_path):
    assert server([key], tmp_path, **settings).exact
    assert Watermark(key, **settings).exact
    (other := tmp_path / "other").mkdir()
    with pytest.raises(InputError, match="temperature"):
        server([key], other, greedy=True, **settings)


@SERVERS
def test_a_greedy_request_is_never_served_unmarked(server, tmp_path):
    with pytest.raises(InputError, match="temperature"):
        server([EVERY_STEP], tmp_path, greedy=True)


@SERVERS
@pytest.mark.parametrize("guard", [True, False])
def test_a_server_passes_on_its_guard(server, guard, tmp_path):
    assert server([DEFAULT], tmp_path, greedy=True, guard=guard).guard is guard


@SERVERS
@pytest.mark.parametrize("settings", [{"policy": "steer"}, {"target_p": 1e-6}, {"strength": 2}])
def test_an_older_key_steers_when_it_is_told_to(server, settings, tmp_path):
    assert server([PAIR], tmp_path, greedy=True, **settings).steers


@SERVERS
def test_a_target_allows_for_the_other_keys(server, tmp_path):
    plan = server([DEFAULT, make_key("layered", LLADA, 1)], tmp_path, target_p=1e-6)
    assert plan.target_p == pytest.approx(1e-6 / 2)


@pytest.mark.parametrize(
    "asked",
    [
        {"remasking": "entropy"},
        {"block_length": 1},
        {"cfg_scale": 1},
        {"steps": 4},
        {"repeat_penalty": 9},
        {"alg_temp": 1},
        {"top_p": 0.1},
        {"frequency_penalty": -2},
    ],
    ids=str,
)
def test_a_caller_cannot_shed_an_exact_mark(asked):
    exact, steady = (ServedMarking(key, Marking(), Sampling()) for key in (EXACT, DEFAULT))
    with pytest.raises(InputError, match=f"^{next(iter(asked))} must be"):
        plan_for(exact, Sampling(**asked))
    assert plan_for(steady, Sampling(**asked)).steers
    assert plan_for(exact, Sampling(length=9, temperature=2)).exact


def test_sglang_warns_at_its_start_of_a_key_that_will_seldom_be_found(sglang, word_model, caplog):  # noqa: F811
    sglang.start("", make_key("layered", word_model))
    assert "seldom" not in caplog.text
    sglang.start("", make_key("pair", word_model))
    assert "seldom be found" in caplog.text


@pytest.mark.parametrize(
    ("key", "options", "cause"),
    [
        (EXACT, {"target_p": 1e-6}, "never steers"),
        (EXACT, {"policy": "steer"}, "never steers"),
        (DEFAULT, {"policy": "exact", "strength": 2}, "rules out"),
        (REDGREEN, {"strength": 2}, "needs a distortion-free scheme"),
        (REDGREEN, {"policy": "exact"}, "never is"),
    ],
)
def test_options_that_contradict_the_key_are_refused(key, options, cause):
    with pytest.raises(InputError, match=cause):
        Watermark(key, **options)


def test_the_policy_lies_inside_the_check_value_of_a_new_format():
    document = json.loads(EXACT.to_json())
    assert (document["version"], Key.from_json(EXACT.to_json())) == (2, EXACT)
    for change in ({"version": 1}, {"settings": document["settings"] | {"policy": "steer"}}):
        with pytest.raises(KeyFileError, match="check value"):
            Key.from_json(json.dumps(document | change))


@pytest.mark.parametrize("command", COMMANDS)
def test_help_is_short_and_help_all_is_whole(run, command):
    short, whole = (run(command, flag)[1].count("\n  --") for flag in ("--help", "--help-all"))
    assert short <= min(whole, 14)
