"""What the releases made still opens, and what they offered is still there."""

import html
import json
import os
import re
import shutil

import pytest
import surface
from helpers import LLADA, ROOT, json_lines
from serving import running
from test_sglang import GREEDY, request, serve, sglang  # noqa: F401 (a fixture)

import dlmark
from dlmark.bench import manifest, report

FIRST = ROOT / "tests" / "release"
SECOND = FIRST / "b648f71"
THIRD = FIRST / "274b747"
RELEASES = {"d38ca9f": FIRST, "b648f71": SECOND, "274b747": THIRD}
SURFACES = {one: json.loads((one / "surface.json").read_bytes()) for one in RELEASES.values()}
BARE_TOKEN = "public-test-token-0001"

# What was taken away on purpose. The changelog has the upgrade step for each.
INTERNAL = {
    "dlmark:Key.revision_of",
    "dlmark:Watermark.check_rows",
    "dlmark:Watermark.check_temperature",
}
DROPPED = {
    "dlmark:Key": {"has revision_of"},
    "dlmark:Watermark": {"has check_rows", "has check_temperature"},
    "bench": {"designs", "low-entropy", "sharp-exact", "steering"},
}


def in_each_release(cases, label=str):
    """Parametrises `release`, and `case` over what `cases` finds in it."""
    found = [
        pytest.param(release, case, id=f"{commit}-{label(case)}")
        for commit, release in RELEASES.items()
        for case in cases(release)
    ]
    return pytest.mark.parametrize(("release", "case"), found)


@pytest.fixture(autouse=True)
def in_the_root(monkeypatch):
    """The recorded files name the tiny model by a relative path."""
    monkeypatch.chdir(ROOT)


def test_no_recorded_file_depends_on_the_machine_that_wrote_it():
    absolute = re.compile(rb'"/(tmp|home|root|work|Users)/')
    files = [path for path in FIRST.rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if absolute.search(path.read_bytes())] == []


def assert_kept(recorded, now):
    """Every recorded value is still there. An object may have gained fields."""
    if isinstance(recorded, dict):
        for name, value in recorded.items():
            assert_kept(value, now[name])
    elif isinstance(recorded, list):
        for pair in zip(recorded, now, strict=True):
            assert_kept(*pair)
    else:
        assert now == (
            pytest.approx(recorded, rel=1e-9, abs=0) if type(recorded) is float else recorded
        )


def verdict_of(result, release):
    """The third release scored its default key's cells otherwise, and had other caveats."""
    figures = (
        "p_value",
        "log10_p",
        "pairs_log10_p",
        "seal_log10_p",
        "caveat",
        "caveats",
        "receipt",
    )
    return {name: one for name, one in result.items() if release != THIRD or name not in figures}


@in_each_release(
    lambda release: json.loads((release / "detections.json").read_bytes()),
    lambda case: case["what"],
)
def test_a_text_gets_the_same_result(release, case):
    keys = [dlmark.Key.load(release / "keys" / f"{name}.json") for name in case["keys"]]
    rule = getattr(dlmark, case.get("call", "detect"))
    assert_kept(case["found"], rule(case["text"], keys, **case["options"]).to_dict())


@in_each_release(lambda release: sorted(path.name for path in release.glob("keys/*")))
def test_a_key_is_saved_as_it_was_and_its_settings_are_still_taken(release, case, tmp_path):
    path = release / "keys" / case
    recorded, key = json.loads(path.read_bytes()), dlmark.Key.load(path)
    key.save(tmp_path / "again.key")
    assert json.loads((tmp_path / "again.key").read_bytes()) == recorded
    made = dlmark.Key.create(key.scheme, secret=key.secret, **recorded["settings"])
    assert made.id == key.id
    assert_kept(recorded["settings"], vars(made.settings))


@pytest.mark.parametrize(
    ("release", "receipt", "content"),
    [
        (FIRST, "receipt.json", "content.txt"),
        (FIRST, "answer.json", "content.txt"),
        (FIRST, "table-answer.json", "table.jsonl"),
        (SECOND, "answer.json", "content.txt"),
        (SECOND, "receipts.json", "table.csv"),
        (THIRD, "answer.json", "content.txt"),
        (THIRD, "before-rotation.json", "content.txt"),
    ],
)
def test_a_receipt_still_verifies(run, release, receipt, content):
    service = release / "service"
    public = service / ("all-public.pem" if release == THIRD else "public.pem")
    files = (service / receipt, service / content, "--public-key", public)
    status, out, _ = run("verify", *files)
    assert (status, "contains marked text" in out) == (0, True)


@pytest.mark.parametrize(
    ("release", "keys", "flags"),
    [
        (FIRST, ["pair"], []),
        (SECOND, ["pair", "robust"], ["--locate"]),
        (THIRD, ["layered", "layered-tags"], []),
    ],
    ids=RELEASES,
)
def test_a_half_finished_scan_goes_on(run, tmp_path, release, keys, flags):
    scan = shutil.copytree(release / "scan", tmp_path / "scan")
    for path in (scan / "corpus").iterdir():  # git keeps no times
        os.utime(path, (1_700_000_000, 1_700_000_000))
    done = scan / "half" / "results" / "a.jsonl.jsonl"
    written = done.stat().st_mtime_ns
    options = [f"--key={release / 'keys' / name}.json" for name in keys]
    options += [*flags, "--clean", "--workers", 1, "--json"]
    status, out, _ = run("scan", scan / "corpus", scan / "half", *options)

    assert status == 1  # there are broken rows
    assert done.stat().st_mtime_ns == written
    summary = verdict_of(json.loads((scan / "finished" / "summary.json").read_bytes()), release)
    assert_kept(summary, json.loads(out))
    assert_kept(summary, json.loads((scan / "half" / "summary.json").read_bytes()))
    for path in scan.glob("finished/*/*"):
        recorded, now = path.read_text(), (scan / "half" / path.parent.name / path.name).read_text()
        if path.parent.name == "clean":
            assert now == recorded
        elif path.parent.name == "results":
            assert_kept([verdict_of(x, release) for x in json_lines(recorded)], json_lines(now))
        else:
            [before], [problem] = json_lines(recorded), json_lines(now)
            assert (problem["source"], "JSON" in problem["reason"]) == (before["source"], True)


@in_each_release(lambda release: [path.stem for path in release.glob("bench/out/results/*")])
def test_a_benchmarks_results_still_open(release, case, tmp_path):
    out = shutil.copytree(release / "bench" / "out", tmp_path / "out")
    table = json.loads((out / "results" / f"{case}.json").read_bytes())["blocks"][0]
    page = html.unescape(report.write_report(out, [case]).read_text())
    assert all(text in page for text in (table["title"], *(row[0] for row in table["rows"])))
    assert release == FIRST or case in manifest.read(out / "manifest.json")


def test_a_benchmark_keeps_old_samples_but_does_not_reuse_them(run, tmp_path):
    """Another version marks otherwise, so its samples would pass off its figures for ours."""

    def samples(folder):
        return {path.name: path.read_bytes() for path in folder.glob("samples/*.jsonl")}

    recorded = SECOND / "bench" / "out"
    out = shutil.copytree(recorded, tmp_path / "out")
    assert run("bench", "compare", "--out", out, "--repeat", recorded / "manifest.json")[0] == 0
    assert samples(recorded).items() < samples(out).items()
    assert len(samples(out)) == 2 * len(samples(recorded))
    before, now = (
        json.loads((folder / "results" / "compare.json").read_bytes()) for folder in (recorded, out)
    )
    assert surface.fields(before) <= surface.fields(now)


@pytest.mark.parametrize(
    ("name", "refused"),
    [
        ("plain", [False, False, True]),
        ("every-setting", [False, False, False]),
        ("exact", [True, True, False]),
    ],
)
def test_sglang_takes_its_file_and_marks(sglang, word_key, name, refused):  # noqa: F811
    algorithm = sglang.start((SECOND / "sglang" / f"{name}.yaml").read_text())
    requests = [request(), request(**GREEDY), request(tag=3)]
    assert [bool(algorithm.validate_request(one)) for one in requests] == refused
    [ids] = serve(algorithm, [request() if refused[-1] else request(tag=3)])
    assert dlmark.detect(ids, word_key).watermarked


@in_each_release(lambda release: sorted(SURFACES[release]["names"].keys() - INTERNAL))
def test_a_name_keeps_its_arguments_and_attributes(release, case):
    recorded, (offers, requires) = SURFACES[release]["names"][case], surface.of_name(case)
    assert not set(recorded["offers"]) - offers - DROPPED.get(case, set())
    assert not requires - set(recorded.get("requires", requires))


def test_a_step_shows_what_it_did():
    seen = []
    dlmark.generate(
        LLADA,
        ["Hi"],
        length=4,
        ban_end=True,
        first_row=3,
        on_step=lambda step: seen.append(
            (step.first_row, step.rows_done, tuple(step.ids.shape), step.draft(0, "\0"), step.model)
        ),
    )
    first_row, rows_done, shape, draft, model = seen[0]
    assert (first_row, rows_done, shape, model.name) == (3, 3.25, (1, 4), LLADA)
    assert draft.count("\0") >= 3


@in_each_release(lambda release: SURFACES[release]["flags"])
def test_a_command_keeps_its_flags_and_choices(release, case):
    words = set(SURFACES[release]["flags"][case]) - DROPPED.get(case, set())
    assert not words - surface.words_of_help(case)


@in_each_release(lambda release: SURFACES[release]["printed"], lambda case: case["arguments"][0])
def test_a_command_keeps_its_json_fields(release, case):
    assert not set(case["fields"]) - surface.fields_of_lines(surface.printed_by(*case["arguments"]))


def assert_served_as_before(client, release, metrics_token):
    for route in SURFACES[release]["routes"]:
        status, media, now = surface.exchange(client, route["request"], BARE_TOKEN)
        assert (status, media) == (route["status"], route["media"]), route["request"]
        assert not set(route["fields"]) - now, route["request"]
    assert client.get("/v1/public-key").text == (release / "service" / "public.pem").read_text()
    metrics = client.get("/metrics", headers={"Authorization": f"Bearer {metrics_token}"}).text
    assert not set(SURFACES[release]["metrics"]) - surface.metrics(metrics)


def grant_tags(tokens):
    """As the changelog says, for a token that names its tag in each request."""
    tokens.write_text(tokens.read_text().replace(BARE_TOKEN, f"{BARE_TOKEN} name=app tags=0-1"))


def test_the_service_keeps_its_files_routes_and_fields(tmp_path):
    key = shutil.copy(FIRST / "service" / "key.json", tmp_path / "main.key")
    grant_tags(shutil.copy(FIRST / "service" / "tokens.txt", tmp_path / "main.key.tokens"))
    shutil.copy(FIRST / "service" / "signing.pem", f"{key}.signing")
    with running(key, "--model", LLADA) as site:
        assert_served_as_before(site.http, FIRST, "public=test#token/0002")


def test_the_service_keeps_its_roles_and_its_folder_of_keys(tmp_path):
    service = shutil.copytree(SECOND / "service", tmp_path / "service")
    (keys := tmp_path / "keys").mkdir()
    shutil.copy(service / "earlier.json", keys / "2026-01.key")
    shutil.copy(service / "key.json", keys / "2026-02.key")
    grant_tags(service / "tokens.txt")
    files = ("--tokens", service / "tokens.txt", "--signing-key", service / "signing.pem")
    model = ("--model", LLADA, "--served-name", "tiny", "--ban-end")
    with running(keys, *files, *model, "--policy", "steer") as site:  # as the changelog says
        assert_served_as_before(site.http, SECOND, "public-test-token-prometheus")
        text = (service / "content.txt").read_text()
        now = site.post("/v1/detect", "public-test-token-moderation", text=text).json()
    recorded = json.loads((service / "answer.json").read_bytes())
    # A passage now ends with a whole word, and so short a rest is no longer called unmarked.
    [span] = recorded["spans"]
    assert now["spans"][0]["text"].startswith(span.pop("text"))
    del recorded["receipt"], recorded["partial"], span["end"]
    assert_kept(recorded, now)


def test_the_service_keeps_its_states_of_keys_and_its_answer_log(tmp_path):
    service = shutil.copytree(THIRD / "service", tmp_path / "service")
    files = ("--tokens", service / "tokens.txt", "--signing-key", service / "signing.pem")
    log = ("--answer-log", service / "answers.jsonl")
    model = ("--model", LLADA, "--served-name", "tiny", "--ban-end")
    with running(
        service / "earlier.json", "--key", service / "key.json", *files, *log, *model
    ) as site:
        assert_served_as_before(site.http, THIRD, "public-test-token-prometheus")
        text = (service / "content.txt").read_text()
        now = site.post("/v1/detect", "public-test-token-moderation", text=text).json()
    assert_kept(verdict_of(json.loads((service / "answer.json").read_bytes()), THIRD), now)
    before, lines = (
        json_lines((one / "answers.jsonl").read_text()) for one in (THIRD / "service", service)
    )
    assert lines[: len(before)] == before
    assert surface.fields(before) <= surface.fields(lines[len(before) :])


def test_the_reference_has_no_internal_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    names = [*(name.partition(":")[2] for name in INTERNAL), "Key.loaded", "Key.check_may_mark"]
    assert [name for name in names if name in reference] == []
