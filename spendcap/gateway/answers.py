"""What the caller is told: errors in its provider's format, and nothing of the operator's."""

import re
from collections.abc import Mapping
from typing import Any

from spendcap import errors
from spendcap.api import wire
from spendcap.client._refusal import OPENING, TYPE
from spendcap.gateway.errors import KeyRejectedError, NeedsFrontError, UpstreamError, WithheldError
from spendcap.metering import Json, as_object, as_text, content, routes
from spendcap.reports.sight import Sight
from spendcap.setup.encryption import UnreadableKeyError
from spendcap.setup.keys import Caller

_PASSED = ("content-type", "retry-after", "retry-after-ms", "x-should-retry")
_REQUEST_IDS = ("x-request-id", "request-id")
_FINAL = (KeyRejectedError, NeedsFrontError, UnreadableKeyError)  # SDKs would retry in vain
# Google answers a bad key with 400, and Anthropic an account that is out of money.
_BAD_KEY = re.compile(rb'"reason": ?"API_KEY_INVALID"')
_OF_THE_ACCOUNT = re.compile(rb"credit balance|usage limits?|billing", re.IGNORECASE)
_ACCOUNT_ID = re.compile(rb"\b(?:org[-_]|proj_)[A-Za-z0-9]{16,}")
_SHORTEST_SECRET = 12  # a placeholder such as "ollama" is also a word that answers may have


def refusal(path: str, error: errors.SpendcapError, caller: Caller | None) -> wire.Answer:
    status, body = _error(path, error, caller)
    headers = {"content-type": "application/json"}
    if error.retry_after:
        headers["retry-after"] = str(error.retry_after)
    if status == 402 or isinstance(error, _FINAL):
        headers["x-should-retry"] = "false"
    if status == 401:
        headers["www-authenticate"] = "Bearer"
    return wire.Answer(status, headers, content.write(body))


def error_event(path: str, error: errors.SpendcapError) -> bytes:
    """Ends a stream so that the SDK raises. It would take a mere hang-up for the answer's end."""
    _, body = _error(path, error, None)
    name = b"event: error\n" if body.get("type") == "error" else b""
    return b"%sdata: %s\n\n" % (name, content.write(body))


def _error(path: str, error: errors.SpendcapError, caller: Caller | None) -> tuple[int, Json]:
    """`spendcap.client.refusal` reads this, as it does the transport's."""
    error = Sight(caller.hides_cost).error(error) if caller else error
    problem = wire.problem(error, bound=caller is None or caller.bound)
    del problem["title"]
    status = 402 if isinstance(error, errors.UnknownPriceError) else error.status
    message, kind = f"{OPENING}{problem.pop('detail')}", TYPE
    if isinstance(error, UpstreamError | WithheldError):
        message, kind = f"spendcap: {error.detail}", "upstream_error"
    more = {"type": kind, **problem, "retry_after": error.retry_after}
    return status, routes.error_body(path, status, message, _as_json(more))


def _as_json(value: Json) -> Json:
    """Times as the REST API writes them."""
    plain: Json = content.parse(wire.success(value).body)
    return plain


def passed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Not its rate limits, organization or cookies, which are of the operator's account."""
    found = ((name, headers.get(name)) for name in _PASSED + _REQUEST_IDS)
    return {name: text for name, text in found if text and text.isascii() and text.isprintable()}


def without_key(answer: bytes, key: str) -> bytes:
    """Some hosts quote the request's headers in an error."""
    return answer.replace(key.encode(), b"[hidden]") if len(key) >= _SHORTEST_SECRET else answer


def without_account(error: bytes, caller: Caller) -> bytes:
    """A rate limit that is hit in mid-stream has no status to be known by."""
    return _ACCOUNT_ID.sub(b"[hidden]", error) if caller.permit else error


def stand_in(status: int, body: bytes, caller: Caller) -> errors.SpendcapError | None:
    """The error to give in place of a provider's, if that one is not for this caller."""
    if status == 401 or (status == 400 and _BAD_KEY.search(body)):
        return KeyRejectedError(
            "the provider rejected the operator's key, not yours. The operator has been alerted"
        )
    if status < 400:
        return UpstreamError(f"the provider redirects (HTTP {status}), which is never followed")
    if caller.permit and (status in (402, 403, 429) or _OF_THE_ACCOUNT.search(body)):
        return WithheldError(status)
    return None


def without_cost(error: bytes, caller: Caller) -> bytes:
    """Metering takes the cost out of an answer, but does not read an error."""
    if caller.hides_cost and isinstance(body := content.parse(error), dict) and "usage" in body:
        return content.write({name: each for name, each in body.items() if name != "usage"})
    return error


def own_models(body: bytes, caller: Caller) -> bytes:
    """A provider's list of models, with only those that a `call` key may ask for."""
    if not caller.permit:
        return body
    allows, page = caller.permit.allows_model, content.parse(body)

    def kept(models: list[Any]) -> list[Json]:
        own = [model for model in map(as_object, models) if allows(_name(model))]
        hidden = ("pricing",) if caller.hides_cost else ()
        return [{k: v for k, v in model.items() if k not in hidden} for model in own]

    if isinstance(page, list):
        return content.write(kept(page))
    if not isinstance(page, dict):
        raise UpstreamError("the provider's list of models is not JSON")
    lists = {name: kept(each) for name, each in page.items() if isinstance(each, list)}
    return content.write(page | lists)


def _name(model: Json) -> str:
    return as_text(model.get("id") or model.get("name")).removeprefix("models/")
