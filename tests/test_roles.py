"""What each role is told, and what it spends."""

import io
import json
import zipfile

import pytest
import surface
from helpers import MODERNBERT, make_key, marked_text
from serving import ALL, TOKENS, running

CHECKER = "public-test-token-of-a-checker"


@pytest.fixture(scope="module")
def key():
    return make_key("layered", MODERNBERT)


@pytest.fixture(scope="module")
def site(key, tmp_path_factory):
    key.save(path := tmp_path_factory.mktemp("roles") / "main.key")
    path.with_suffix(".key.tokens").write_text(f"{TOKENS}{CHECKER} role=checker")
    with running(path, "--anonymous-rate", "5/day", "--checker-rate", "4/day") as site:
        yield site


def upload(site, name, data, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    params = {"name": name, **options}
    return site.http.post("/v1/detect/file", params=params, content=data, headers=headers)


def floats_in(answer):
    found = set()
    json.loads(answer.text, parse_float=lambda number: found.add(float(number)))
    return found


def test_a_checker_sees_passages_but_no_score_and_has_its_own_quota(site, key, human):
    marked = marked_text(key, choices=300)
    text = f"{human[:3000]} {marked}"
    answers = [
        site.post("/v1/detect", CHECKER, text=text, locate=True),
        site.post("/v1/detect/batch", CHECKER, texts=[text]),
        upload(site, "a.jsonl", json.dumps({"text": text}), CHECKER),
    ]
    for answer in answers:
        [result] = answer.json().get("results", [answer.json()])
        [span] = result["spans"]
        assert set(span) == {"start", "end", "text", "confirmed"}
        assert marked[100:-100] in span["text"]
        assert floats_in(answer) == {1e-3}  # the threshold
        names = {field.rpartition(".")[2] for field in surface.fields(answer.json())}
        assert not names & {"tokens", "scored", "tag", "token_name"}
    scored = site.post("/v1/detect", ALL, text=text).json()
    assert max(scored[name] for name in ("log10_p", "pairs_log10_p", "seal_log10_p")) < 0
    refused = site.post("/v1/detect/batch", CHECKER, texts=["a", "b"])
    assert (refused.status_code, "4 texts per day" in refused.text) == (429, True)
    assert site.post("/v1/detect", CHECKER, text="a").is_success
    assert site.post("/v1/generate", CHECKER, prompt="a").status_code == 403


def test_only_texts_that_are_judged_are_spent(site):
    def table(rows):
        return "pupil,essay\nann,one,two\n" + "".join(
            f"p{n},Some words to check.\n" for n in range(rows)
        )

    unchosen = upload(site, "a.csv", table(3), field="body")
    assert unchosen.status_code == 422
    assert unchosen.json()["suggested"] == {"field": "essay", "id_field": "pupil"}
    assert site.http.post("/v1/detect", json={"text": "a", "locate": True}).status_code == 401
    never = upload(site, "a.csv", table(6), field="essay")
    assert "6 texts can never fit" in never.text
    assert (never.status_code, "Retry-After" in never.headers) == (429, False)
    first = upload(site, "a.csv", table(3), field="essay", cells=True).json()["results"][0]
    assert (first["cells"]["pupil"], first["error"][:10]) == ("ann", "more cells")
    for _ in range(3):
        assert int(upload(site, "a.csv", table(3), field="essay").headers["Retry-After"]) > 3600
    assert upload(site, "a.csv", table(2), field="essay").is_success


def test_tables_that_name_their_rows_differently_are_all_judged(site):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "pupil,text\nann,Some words to check.")
        archive.writestr("b.csv", "student,text\nbob,Some more words to check.")
    answer = upload(site, "a.zip", buffer.getvalue(), ALL, id_field="pupil", cells=True).json()
    assert [(one["id"], one["name"], one["watermarked"]) for one in answer["results"]] == [
        ("ann", "ann", False),
        (None, "bob", False),
    ]
    mistyped = upload(site, "a.zip", buffer.getvalue(), ALL, id_field="puple")
    assert (mistyped.status_code, "no field 'puple'" in mistyped.text) == (422, True)
