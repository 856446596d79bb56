"""Years of a running service: rotations, the next model, a leak and a new signing key."""

import json
import shutil

import pytest
from helpers import LLADA, make_key
from serving import TOKENS, running

LEAK = "2026-03-01"


@pytest.fixture
def keys(word_key, tmp_path):
    (folder := tmp_path / "keys").mkdir()
    word_key.save(folder / "main.key")
    (tmp_path / "keys.tokens").write_text(TOKENS)
    return folder


def health(site):
    site.server.reloader.look()
    return site.http.get("/health").json()


def write(site):
    return site.chat(max_tokens=64).choices[0].message.content


def found(site, text):
    return site.post("/v1/detect", text=text).json()


def test_a_rotation_and_then_a_leak(run, keys, word_key, word_model, tmp_path, caplog):
    newer, path = make_key("pair", word_model, 1, tags=4), keys / "2027-02.key"
    caplog.set_level("INFO", "dlmark")
    with running(keys, "--model", word_model, "--ban-end") as site:
        assert f"key {word_key.id} ({keys / 'main.key'}) marks" in caplog.text
        newer.with_state("detecting").save(path)
        held = health(site)["keys"]
        assert (held["marking"], held["tried"]) == (word_key.id, [word_key.id, newer.id])
        earlier = write(site)

        run("key", "mark", path)
        run("key", "retire", keys / "main.key")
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
        assert sound["technique"] == {"kind": "watermark", "scheme": "pair"}

        (keys / "damaged.key").unlink()
        (third := make_key("pair", word_model, 2, tags=4)).with_state("marking").save(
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


def test_the_next_models_key_disturbs_nothing(run, keys, word_key, word_model, tmp_path):
    next_ = make_key("pair", str(model := shutil.copytree(LLADA, tmp_path / "next")), 1)
    next_.with_state("marking").save(keys / "next.key")
    shutil.rmtree(model)
    # Nor does it matter that this key's own tokenizer is gone, since the model has the same.
    (keys / "main.key").write_text(word_key.to_json().replace(str(word_model), str(model)))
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

        (newer := make_key("pair", word_model, 2, tags=4)).save(keys / "more.key")
        state = health(site)
        assert (state["status"], state["keys"]["marking"]) == ("ok", newer.id)
        assert run("key", "keep", keys / "next.key", "--tokenizer", LLADA)[0] == 0
        held = health(site)["keys"]
        assert (held["marking"], held["not_tried"], len(held["tried"])) == (newer.id, [], 3)
