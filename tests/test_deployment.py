"""Running the service: its keys and tokens, its start and its end."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from helpers import LLADA, json_lines, make_key
from serving import ALL, TAGGED, TOKENS, WRITER, running, wait_until

import dlmark
from dlmark.bench.local_server import local_server
from dlmark.service.tokens import Role, read_tokens
from dlmark.steering.strength import LIFTS_THE_LIMITS

SECRET, LEAK = "a-secret-token-0123456789", "2026-03-01"


@pytest.fixture
def keys(word_key, tmp_path):
    (folder := tmp_path / "keys").mkdir()
    word_key.save(folder / "2026-01.key")
    (tmp_path / "keys.tokens").write_text(TOKENS)
    return folder


def write(site, token=ALL, max_tokens=200, **request):
    return site.chat(token, max_tokens=max_tokens, **request).choices[0].message.content


def health(site):
    site.server.reloader.look()
    return site.http.get("/health").json()


def found(site, text):
    return site.post("/v1/detect", text=text).json()


def test_keys_rotate_and_tokens_are_revoked_without_a_restart(keys, word_key, word_model, caplog):
    tokens, newer = keys.with_suffix(".tokens"), make_key("layered", word_model, 1, tags=4)
    with running(keys, "--model", word_model, "--ban-end") as site:
        earlier = write(site, TAGGED, 400)
        newer.save(keys / "2026-02.key")
        wait_until(lambda: site.metric("keys_info", marking=newer.id))
        later = write(site)
        assert (found(site, earlier)["key_id"], found(site, later)["key_id"]) == (
            word_key.id,
            newer.id,
        )
        wait_until(lambda: not site.server.service.retired)

        make_key("layered", word_model, 3).save(keys / "2026-11.key")
        assert (health(site)["status"], site.metric("reload_failed")) == ("degraded", 1)
        assert "acme has the tag 2" in caplog.text
        tokens.write_text(TOKENS.replace("generate,scores", "none"))  # which needs no tag
        (keys / "2026-12.key").write_text("{")
        assert (
            health(site)["status"],
            site.post("/v1/generate", TAGGED, prompt="a").status_code,
        ) == (
            "degraded",
            401,
        )
        assert (found(site, earlier)["token_name"], found(site, write(site))["key_id"]) == (
            "acme",
            newer.id,
        )

        for path in [*keys.glob("2026-1*"), keys / "2026-01.key"]:
            path.unlink()
        assert (health(site)["status"], found(site, earlier)["watermarked"]) == ("ok", False)
        tokens.write_text(f"{TOKENS}{SECRET} rol=generate")
        assert (health(site)["status"], bool(write(site, WRITER))) == ("degraded", True)
    assert SECRET not in caplog.text


def test_a_rotation_and_then_a_leak(run, keys, word_key, word_model, tmp_path, caplog):
    newer, path = make_key("layered", word_model, 1, tags=4), keys / "2027-02.key"
    caplog.set_level("INFO", "dlmark")
    with running(keys, "--model", word_model, "--ban-end") as site:
        assert f"key {word_key.id} ({keys / '2026-01.key'}) marks" in caplog.text
        newer.with_state("detecting").save(path)
        held = health(site)["keys"]
        assert (held["marking"], held["tried"]) == (word_key.id, [word_key.id, newer.id])
        earlier = write(site)

        run("key", "mark", path)
        run("key", "retire", keys / "2026-01.key")
        assert health(site)["keys"]["marking"] == newer.id
        later = write(site)
        assert [found(site, text)["key_id"] for text in (earlier, later)] == [word_key.id, newer.id]

        (keys / "damaged.key").write_text("{")  # which must not hold up the news
        run("key", "compromise", path, "--since", LEAK)
        state = health(site)
        assert (state["status"], state["keys"]["marking"]) == ("degraded", None)
        assert site.post("/v1/generate", prompt="a").status_code == 503
        leaked, sound = (found(site, text)["receipt"] for text in (later, earlier))
        assert (leaked["compromised_since"], LEAK in leaked["meaning"]) == (LEAK, True)
        assert leaked["verdict"] != sound["verdict"] == "contains marked text"
        assert sound["technique"] == {"kind": "watermark", "scheme": "layered"}

        (keys / "damaged.key").unlink()
        (third := make_key("layered", word_model, 2, tags=4)).with_state("marking").save(
            keys / "0.key"
        )
        assert (health(site)["status"], found(site, write(site))["key_id"]) == ("ok", third.id)

        run("key", "rotate-signing", tmp_path / "keys.signing")
        assert health(site)["status"] == "ok"
        receipts = [sound, found(site, earlier)["receipt"]]
        assert receipts[0]["signing_key"] != receipts[1]["signing_key"]
        (saved := tmp_path / "receipts.json").write_text(json.dumps(receipts))
        (content := tmp_path / "text").write_bytes(earlier.encode())
        for route, status in (("public-key", 1), ("public-keys", 0)):
            (public := tmp_path / "public.pem").write_bytes(site.http.get(f"/v1/{route}").content)
            assert run("verify", saved, content, "--public-key", public)[0] == status


def test_with_only_a_compromised_key_it_detects_and_its_advice_makes_it_mark_again(
    run, keys, word_key, word_model, caplog
):
    text = dlmark.generate(word_model, "a", word_key, length=200, ban_end=True, seed=0).text
    run("key", "compromise", keys / "2026-01.key", "--since", LEAK)
    with running(keys, "--model", word_model, "--ban-end", "--strength", 2) as site:
        assert "make a new key beside the others with dlmark keygen" in caplog.text
        assert (health(site)["status"], found(site, text)["compromised_since"]) == (
            "degraded",
            LEAK,
        )
        assert site.post("/v1/generate", prompt="a").status_code == 503
        assert LIFTS_THE_LIMITS not in caplog.text
        assert run("keygen", keys / "new.key", "--model", word_model, "--tags", 4)[0] == 0
        assert health(site)["status"] == "ok"
        assert found(site, write(site))["key_id"] == dlmark.Key.load(keys / "new.key").id
        assert LIFTS_THE_LIMITS in caplog.text


def test_the_next_models_key_disturbs_nothing(run, keys, word_key, word_model, tmp_path):
    next_ = make_key("layered", str(model := shutil.copytree(LLADA, tmp_path / "next")), 1)
    next_.with_state("marking").save(keys / "next.key")
    shutil.rmtree(model)
    # Nor does it matter that this key's own tokenizer is gone, since the model has the same.
    (keys / "2026-01.key").write_text(word_key.to_json().replace(str(word_model), str(model)))
    with running(keys, "--model", word_model, "--ban-end") as site:
        state = health(site)
        assert (state["status"], state["keys"]["not_tried"]) == ("ok", [next_.id])
        assert (found(site, write(site))["key_id"], site.metric("keys_not_tried")) == (
            word_key.id,
            1,
        )
        receipt = found(site, "bababe " * 40)["receipt"]
        assert (receipt["keys_tried"], receipt["keys_not_tried"]) == ([word_key.id], [next_.id])
        assert receipt["verdict"] == "not fully checked"

        (newer := make_key("layered", word_model, 2, tags=4)).save(keys / "more.key")
        state = health(site)
        assert (state["status"], state["keys"]["marking"]) == ("ok", newer.id)
        assert run("key", "keep", keys / "next.key", "--tokenizer", LLADA)[0] == 0
        held = health(site)["keys"]
        assert (held["marking"], held["not_tried"], len(held["tried"])) == (newer.id, [], 3)


def test_a_drain_finishes_what_it_can_and_cuts_off_the_rest(keys, word_model):
    flags = ("--model", word_model, "--ban-end", "--drain-seconds", 3)
    with running(keys, *flags) as site, site.held() as steps, ThreadPoolExecutor() as pool:
        short, long = (pool.submit(site.chat, max_tokens=tokens) for tokens in (1, 500))
        streamed = pool.submit(lambda: list(site.chat(max_tokens=500, stream=True)))
        wait_until(lambda: site.metric("batch_size") + site.metric("queue_depth") == 3)
        site.server.handle_exit(signal.SIGTERM, None)
        wait_until(lambda: site.server.service.draining)
        steps.release(2)
        assert short.result().choices[0].finish_reason == "length"
        assert long.exception().response.status_code == 503
        assert long.exception().response.headers["Retry-After"]
        assert "shutting down" in str(streamed.exception())


def test_sighup_keeps_the_server_and_sigterm_ends_it_cleanly(word_key, tmp_path):
    word_key.save(path := tmp_path / "main.key")
    with local_server(path) as server:
        assert httpx.get(f"{server.url}/health", trust_env=False, timeout=60).is_success
        server.process.send_signal(signal.SIGHUP)
        server.process.terminate()
        assert server.process.wait(60) == 0
    assert len(server.log.read_text().splitlines()) == 3


def test_the_exact_policy_refuses_less_randomness(keys, word_key, word_model):
    flags = ("--model", word_model, "--ban-end", "--policy", "exact", "--top-k", 50)
    with running(keys, *flags, "--steps", 32, "--remasking", "random") as site:
        for name, value in {"temperature": 0.5, "top_p": 0.1, "top_k": 1}.items():
            with pytest.raises(openai.BadRequestError) as refused:
                site.chat(extra_body={name: value})
            assert refused.value.param == name
        passes = []
        with site.before_each_pass(passes.append):
            [choice] = site.chat(max_tokens=64, seed=0, extra_body={"top_k": 0}).choices
        assert (choice.watermark["exact"], choice.watermark["p_value"] < 1e-6) == (True, True)
        assert len(passes) == 16  # four tokens a step, as the operator set


def test_a_key_from_the_environment_serves_a_model_without_a_template(
    word_model, tmp_path, monkeypatch
):
    (shutil.copytree(word_model, model := tmp_path / "base") / "chat_template.jinja").unlink()
    key = make_key("redgreen", str(model))
    monkeypatch.setenv("DLMARK_KEY", key.to_json())
    (tokens := tmp_path / "tokens").write_text(ALL)
    files = ("--tokens", tokens, "--signing-key", tmp_path / "signing")
    with running(None, "--model", model, "--ban-end", *files) as site:
        assert dlmark.detect(write(site, temperature=0), key).p_value < 1e-6
        with pytest.raises(openai.BadRequestError, match="chat_template_kwargs need a chat"):
            site.chat(extra_body={"chat_template_kwargs": {"opening": "a"}})


def test_the_commands_take_the_key_from_the_environment(run, word_key, tmp_path, monkeypatch):
    monkeypatch.delenv("DLMARK_KEY", raising=False)
    status, _, err = run("generate", "a")
    assert (status, "--key" in err, "DLMARK_KEY" in err) == (2, True, True)
    monkeypatch.setenv("DLMARK_KEY", word_key.to_json())
    (path := tmp_path / "a.txt").write_text(run("generate", "a", "--ban-end", "--seed", 0)[1])
    [found] = json_lines(run("detect", path, "--json")[1])
    assert (found["watermarked"], found["key"]) == (True, "DLMARK_KEY")
    monkeypatch.setenv("DLMARK_KEY", word_key.to_json()[:-9])
    status, _, err = run("detect", path)
    assert (status, "DLMARK_KEY is damaged" in err, word_key.secret.hex() in err) == (
        2,
        True,
        False,
    )


def test_key_info_shows_all_but_the_secret(run, keys, word_key):
    _, plain, _ = run("key", "info", keys / "2026-01.key")
    [record] = json_lines(run("key", "info", keys, "--json")[1])
    stored = json.loads(word_key.to_json())
    assert (record["id"], record["settings"]) == (word_key.id, stored["settings"])
    assert all(fact in plain for fact in (word_key.id, "tags 4", word_key.fingerprint))
    status, out, err = run("key", "info", word_key.to_json())
    assert status == 2
    assert stored["secret"][:16] not in plain + json.dumps(record) + out + err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", LLADA], "wrong tokenizer"),
        (["--tokenizer", LLADA], "wrong tokenizer"),
        (["--temperature", 0], "needs --model"),
        (["--trust-proxy", "127.0.0.1, 10.0.0.0/8, yes"], "not ' yes'"),
        (["--model", LLADA, "--policy", "exact", "--target-p", 0.1], "are for steering"),
        (["--model", LLADA, "--policy", "auto"], "set the policy to steer"),
    ],
)
def test_a_wrong_start_fails_before_any_weights_are_loaded(run, keys, monkeypatch, flags, cause):
    monkeypatch.delattr("dlmark.models.load_model")
    status, _, err = run("serve", "--key", keys, "--port", 0, *flags)
    assert (status, cause in err) == (2, True)


def test_a_model_that_cannot_write_stops_the_start(run, keys, word_model, tmp_path):
    model = dlmark.load_model(word_model)
    model.module.lm_head.weight.data.fill_(float("nan"))
    model.module.save_pretrained(shutil.copytree(word_model, tmp_path / "broken"))
    status, _, err = run("serve", "--key", keys, "--port", 0, "--model", tmp_path / "broken")
    assert (status, "cannot write" in err, "NaN" in err) == (2, True, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_as_editors_save_it(tmp_path, encoding):
    lines = f"# ours\r\n\r\n{SECRET}\t tag=07 name=b\u00fcro  role=scores,metrics \r\n{ALL}"
    (path := tmp_path / "tokens").write_bytes(lines.encode(encoding))
    named, bare = read_tokens(path)
    assert (named.name, named.roles, named.tag) == ("b\u00fcro", {Role.SCORES, Role.METRICS}, 7)
    assert (bare.name, bare.roles, bare.tag) == (
        None,
        set(Role) - {Role.UNMARKED, Role.TRACE},
        None,
    )


@pytest.mark.parametrize(
    "line",
    [
        "short",
        f"name=a-long-name-comes-first {SECRET}",
        f"{SECRET} {SECRET}",
        f"{SECRET} role=",
        f"{SECRET} role=admin",
        f"{SECRET} role=scores role=metrics",
        f"{SECRET} tag=1",
        f"{SECRET} name=b tag=-1",
        f"{SECRET} name=b tag=2",
        f"{SECRET} name=b tags=0-3",
        f"{SECRET} name=b tags=1-0",
        f"{SECRET} name=b tag=0 tags=0-1",
        f"{SECRET} share=50",
        f"{SECRET} share=nan",
        f"{SECRET} strength=5",
        f"{SECRET} strength={SECRET}",
        f"{SECRET} policy={SECRET}",
        f"{SECRET} policy=exact strength=2",
        f"{ALL} role=none",
    ],
)
def test_a_faulty_line_is_named_and_never_quoted(tmp_path, line):
    (path := tmp_path / "tokens").write_text(TOKENS + line)
    with pytest.raises(dlmark.InputError, match="tokens:5: ") as refused:
        read_tokens(path)
    assert not any(secret in str(refused.value) for secret in (SECRET, ALL))
