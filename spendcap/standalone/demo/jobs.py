"""Real jobs, run on a small site and a fake judge that both live in this process for a moment."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from django.conf import settings

from spendcap.jobs.runners import run_next
from spendcap.jobs.submission import submit_job
from spendcap.testing import FakeJudge

PAGES = {
    "/": "A made-up shop that sells garden tools.",
    "/pricing": "The price of a spade is $24, and of a rake $18. Delivery is free.",
    "/returns": "Support will take back any tool within thirty days.",
    "/careers": "We are hiring a gardener and a bookkeeper.",
    "/news": "The spring catalogue is out, with a lower price for shears.",
}
QUESTIONS = {
    "names a price": {"type": "noul", "instructions": "Does the page name a price?"},
    "topic": {
        "type": "choice",
        "criteria": {"sales": "price, sells", "service": "support, returns", "jobs": "hiring"},
    },
}


class _Site(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        links = " ".join(f'<a href="{path}">{path[1:] or "home"}</a>' for path in PAGES)
        self.send_response(200 if self.path in PAGES else 404)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"<p>{PAGES.get(self.path, 'Not found.')}</p>{links}".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


def run() -> None:
    with FakeJudge() as judge, ThreadingHTTPServer(("127.0.0.1", 0), _Site) as site:
        Thread(target=site.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}"
        # For this process only. The server's own read the environment.
        settings.SPENDCAP_ALLOWED_NETWORKS = "127.0.0.1/32"
        settings.SPENDCAP_JUDGE_URL, settings.SPENDCAP_JUDGE_KEY = judge.url, judge.key

        def finish(tenant: str, **body: Any) -> str:
            job, _ = submit_job(tenant, labels={"feature": "research"}, **body)
            run_next()
            return str(job.id)

        crawl = finish("acme", kind="crawl", urls=[f"{url}/"])
        finish("acme", kind="judge", pages_of=crawl, questions=QUESTIONS)
        finish("harbour", kind="fetch", urls=[url + path for path in PAGES], total_bytes=500)
        finish("juniper", kind="judge", states=list(PAGES.values()), questions=QUESTIONS)
        site.shutdown()
