"""Pages elsewhere call the service only from the origins that its operator names."""

import pytest
from serving import running

from dlmark.errors import InputError
from dlmark.service.settings import parse_origins

APP = "https://app.example"


def ask_leave(site, origin):
    headers = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type,x-stainless-os",
    }
    answer = site.http.options("/v1/responses", headers=headers)
    return answer.is_success and answer.headers["Access-Control-Allow-Origin"] == origin


def test_only_named_origins_are_let_in(tiny_key_file, api):
    with running(tiny_key_file, "--cors-origins", APP, "--body-megabytes", 0.001) as site:
        assert ask_leave(site, APP)
        assert not ask_leave(site, f"{APP}.other.example")
        for text, status in (("a", 200), ("a" * 2000, 413)):
            answer = site.http.post("/v1/detect", json={"text": text}, headers={"Origin": APP})
            assert answer.status_code == status
            assert answer.headers["Access-Control-Allow-Origin"] == APP
    assert not ask_leave(api, APP)


def test_origins_are_read_as_people_type_them():
    typed = "HTTPS://App.example:443/, http://localhost:5173 http://[::1]:80,*"
    assert parse_origins(typed) == (APP, "http://localhost:5173", "http://[::1]", "*")


@pytest.mark.parametrize("typed", ["app.example", f"{APP}/chat", "https://*.example", "null"])
def test_what_no_origin_would_match_is_refused(typed):
    with pytest.raises(InputError, match="takes origins like"):
        parse_origins(typed)
