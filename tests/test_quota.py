"""The rate limit, on a clock that the test sets."""

from contextlib import ExitStack

import pytest
from fastapi import HTTPException
from hypothesis import given
from hypothesis import strategies as st

from dlmark.service.quota import Quota


def refusal(quota, texts):
    try:
        quota.charge("ann", texts)
    except HTTPException as error:
        return error
    return None


@given(st.lists(st.tuples(st.integers(0, 70), st.integers(1, 30)), min_size=2, max_size=8))
def test_the_wait_is_true_to_the_second_however_often_one_asks(requests):
    now = 1e9 + 0.37
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.time", lambda: now)
        quota = Quota("30/minute")
        for pause, texts in requests:
            now += pause
            if refused := refusal(quota, texts):
                for left in range(int(refused.headers["Retry-After"]), 0, -1):
                    assert refusal(quota, texts).headers["Retry-After"] == str(left)
                    now += 1
                assert refusal(quota, texts) is None


def test_what_can_never_fit_is_given_no_time_and_spends_nothing():
    refused = refusal(quota := Quota("30/minute"), 31)
    assert "30 texts per minute, so 31 texts can never fit" in refused.detail
    assert (refused.status_code, refused.headers) == (429, None)
    assert refusal(quota, 30) is None


@pytest.mark.parametrize(("status", "is_given_back"), [(503, True), (413, False)])
def test_texts_that_a_busy_server_refuses_are_given_back(status, is_given_back):
    quota = Quota("30/day")
    with pytest.raises(HTTPException), quota.spending("ann", 30):
        raise HTTPException(status)
    assert (refusal(quota, 30) is None) == is_given_back


@pytest.mark.parametrize(("spent", "at_once"), [(0, 3), (3, 1)])
def test_no_more_files_are_read_at_once_than_could_be_paid_for(spent, at_once):
    (quota := Quota("3/day")).charge("ann", spent)
    for _ in range(2):
        with ExitStack() as under_way:
            for account in ["ann"] * at_once + ["bob"]:
                under_way.enter_context(quota.uploading(account))
            with pytest.raises(HTTPException, match="one file at a time"):
                under_way.enter_context(quota.uploading("ann"))
