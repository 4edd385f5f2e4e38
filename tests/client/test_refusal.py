"""`refusal(error)`, under each way in which one error wraps another."""

import httpx2
import pytest
from google.genai.errors import ClientError

from spendcap import TenantFrozenError
from spendcap.client import refusal
from spendcap.client._refusal import refusing_response

REQUEST = httpx2.Request("POST", "http://provider.invalid/")


def status_error(response):
    return httpx2.HTTPStatusError("failed", request=REQUEST, response=response)


def linked(outer, **links):
    for name, inner in links.items():
        setattr(outer, name, inner)
    return outer


WRAPPERS = {
    "itself": lambda error: error,
    "cause": lambda error: linked(RuntimeError(), __cause__=error),
    "context": lambda error: linked(RuntimeError(), __context__=error),
    "argument": lambda error: RuntimeError("failed", error),
    "attribute": lambda error: linked(RuntimeError(), original_exception=error),
    "group": lambda error: ExceptionGroup("", [KeyError(), ExceptionGroup("", [error])]),
    "text": lambda error: RuntimeError(f"SomeException - {error.response.text} (2 retries)"),
    "google": lambda error: ClientError(402, error.response.json()),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_the_refusal_is_found(wrap):
    found = refusal(wrap(status_error(refusing_response(TenantFrozenError("acme: frozen")))))
    assert (type(found), found.detail) == (TenantFrozenError, "acme: frozen")


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_providers_own_402_is_none(wrap):
    assert refusal(wrap(status_error(httpx2.Response(402, json={"error": {}})))) is None


def test_a_fallback_that_fails_by_itself_was_not_refused():
    failed = linked(status_error(httpx2.Response(500)), __context__=TenantFrozenError("frozen"))
    assert refusal(failed) is None


def test_an_error_that_knows_no_request_is_none():
    assert refusal(httpx2.ConnectError("down")) is None


def test_a_refusal_in_googles_form_is_found():
    body = {"type": "spendcap_refusal", "code": 402, "status": "TENANT_FROZEN", "message": "no"}
    found = refusal(ClientError(402, {"error": {**body, "retry_after": None}}))
    assert type(found) is TenantFrozenError


def test_a_cycle_and_an_unread_body_end_the_search():
    error = status_error(httpx2.Response(402, content=iter([b"{}"])))
    assert refusal(linked(error, __cause__=linked(RuntimeError(), __cause__=error))) is None
