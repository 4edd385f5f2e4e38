"""The fake judge's wire format, and spendcap's own requests, against the official SDK."""

import subprocess
import sys
import threading

import httpx2
import pytest
import typesafe_sdk
from typesafe_sdk._schemas.models import HTTPValidationError, SystemOneRequest, SystemOneResponse

from spendcap.jobs.judge import Judge
from spendcap.rules.questions import QUESTIONS
from spendcap.testing import FakeJudge
from tests.jobs.memory_spender import MemorySpender
from tests.outbound.site import Site

ASKED = {
    "refund": {"type": "noul", "instructions": "Wants a refund?", "criteria": {"false": "thanks"}},
    "topic": {"type": "choice", "criteria": {"billing": "refund or invoice", "other": None}},
    "urgency": {"type": "score", "instructions": "How soon?", "criteria": ["later", "today"]},
}


@pytest.fixture
def fake():
    with FakeJudge() as fake:
        yield fake


def official(url, key):
    return typesafe_sdk.TypeSafeClient(base_url=url, api_key=key)


def test_the_official_client_reads_every_answer(fake):
    with official(fake.url, fake.key) as client:
        reply = client.system_one(state="I want a refund today", questions=ASKED)
        assert [model.name for model in client.models.list().models] == ["jev-latest"]
    assert reply.answers["refund"].noul > 0.5
    assert reply.answers["topic"].choice == "billing"
    assert reply.answers["urgency"].score > 0.5
    assert (reply.model, reply.request_id[:5]) == ("jev-1.14.0", "fake-")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (fake.input_tokens, 3)


def test_the_official_client_retries_scripted_failures(fake):
    fake.fail(429, times=2, retry_after=0)
    with official(fake.url, fake.key) as client:
        client.system_one(state="x", questions=ASKED)
    assert (fake.requests, fake.states) == (3, ["x"])


def test_a_wrong_key_is_refused(fake):
    with (
        official(fake.url, "wrong") as client,
        pytest.raises(typesafe_sdk.TypeSafeAuthenticationError),
    ):
        client.system_one(state="x", questions=ASKED)
    assert fake.input_tokens == 0


@pytest.mark.parametrize(
    ("questions", "status", "schema"),
    [(ASKED, 200, SystemOneResponse), ({"a": {"type": "choice"}}, 422, HTTPValidationError)],
)
def test_replies_fit_the_official_schema(fake, questions, status, schema):
    reply = httpx2.post(
        f"{fake.url}/v1/systemone",
        json={"model": "jev-latest", "state": ["x"], "questions": questions},
        headers={"Authorization": f"Bearer {fake.key}"},
    )
    assert reply.status_code == status
    parsed = schema.model_validate_json(reply.content, strict=True)
    assert parsed.model_dump(exclude_unset=True) == reply.json()


def test_spendcap_sends_what_the_official_client_sends():
    with Site() as site, official(site.url, "k") as client:
        with pytest.raises(typesafe_sdk.TypeSafeAPIError):
            client.system_one(state={"a": "é"}, questions=ASKED)
        questions = QUESTIONS.validate_python(ASKED)
        Judge(site.url, "k", MemorySpender(), threading.Event(), questions=questions).ask(
            {"a": "é"}
        )
    theirs, ours = (
        (path, headers["Authorization"], SystemOneRequest.model_validate_json(body))
        for path, (headers, body) in zip(site.requests, site.received, strict=True)
    )
    assert ours == theirs


def test_it_runs_from_the_command_line_and_says_that_it_is_fake():
    command = [sys.executable, "-m", "spendcap.testing", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "FAKE" in process.stdout.readline()
            url, key = (pair.split("=")[1] for pair in process.stdout.readline().split()[1:])
            with official(url, key) as client:
                assert client.system_one(state="x", questions=ASKED).answers.keys() == ASKED.keys()
        finally:
            process.terminate()
