"""How a refusal travels through an SDK to its caller."""

import httpx2

from spendcap.client._problems import error_from, problem_from
from spendcap.client._wire import encode
from spendcap.errors import SpendcapError

_TYPE = "spendcap_refusal"


def refusing_response(error: SpendcapError) -> httpx2.Response:
    """A 402, whatever the cause, in the shape of a provider's own errors.

    It is the one answer that no SDK retries. `anthropic` would retry an exception and report
    it as a connection error, and `typesafe-sdk` retries any 503.
    """
    problem = problem_from(error)
    message = f"spendcap refused this request: {problem.pop('detail')}"
    body = {"message": message, "type": _TYPE, **problem, "retry_after": error.retry_after}
    headers = {"Content-Type": "application/json", "X-Should-Retry": "false"}
    return httpx2.Response(402, headers=headers, content=encode({"error": body}))


def refusal(error: BaseException) -> SpendcapError | None:
    """spendcap's own error behind an SDK's, or None if spendcap did not refuse the request."""
    if isinstance(error, httpx2.HTTPStatusError):
        is_ours = error.response.status_code == 402 and _TYPE in error.response.text
        body = error.response.json() if is_ours else None
    else:
        body = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)  # `openai` has unwrapped it already.
    if not isinstance(body, dict) or body.get("type") != _TYPE:
        return refusal(error.__cause__) if error.__cause__ else None
    detail = body["message"].partition(": ")[2]
    return error_from({**body, "detail": detail}, body["status"], body["retry_after"])
