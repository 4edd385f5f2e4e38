import socket
import threading
import zlib

import pytest

from spendcap.jobs.web.fetcher import MAX_PAGE_BYTES
from spendcap.jobs.web.slices import FIRST_SLICE
from spendcap.jobs.web.walk import PAGES_AT_ONCE, UrlList, walk
from tests.outbound.site import head


def steps(fetcher, urls, notes=()):
    return walk(UrlList(fetcher, urls, notes), fetcher, pausing=lambda: False)


def test_a_page_behind_redirects_costs_what_the_server_counted(site, fetcher, spender):
    site.page("/end", "<p>Hello " + "x" * 100_000, content_encoding="gzip")
    site.redirect("/middle", "end#top")
    page = fetcher().fetch(site.redirect("/", "/middle"))
    assert (page.final_url, page.status, page.error) == (site.url + "/end", 200, None)
    assert (page.content_type, page.byte_count, page.truncated) == ("text/html", 100_009, False)
    assert page.document.text.startswith("Hello xxx")
    assert spender.spent == {"attempts": 3, "bytes": site.bytes}
    assert len(site.requests) == 3


def test_an_error_page_is_a_result(site, fetcher):
    page = fetcher().fetch(site.page("/", "Gone", status=410))
    assert (page.status, page.document.text, page.error) == (410, "Gone", None)


def test_a_redirect_loop_ends_at_the_limit(site, fetcher, spender):
    page = fetcher(max_redirects=2).fetch(site.redirect("/", "/"))
    assert page.error == "more than 2 redirects"
    assert spender.spent["attempts"] == len(site.requests) == 3


def test_every_hop_passes_the_guard(site, private_site, fetcher, spender):
    page = fetcher().fetch(site.redirect("/", private_site.page("/", "inner")))
    assert "not a public address" in page.error
    assert (private_site.requests, spender.spent["attempts"]) == ([], 1)


def test_a_redirect_to_another_scheme_is_not_followed(site, fetcher):
    page = fetcher().fetch(site.redirect("/", "ftp://127.0.0.1/"))
    assert (page.status, "redirect was not followed" in page.error) == (302, True)


def test_a_request_that_was_never_sent_costs_nothing(fetcher, spender):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        page = fetcher().fetch(f"http://127.0.0.1:{closed.getsockname()[1]}/")
    assert ("could not connect" in page.error, spender.spent) == (True, {})


def test_a_body_that_breaks_off_is_kept_and_paid_for(site, fetcher, spender):
    page = fetcher().fetch(site.route("/", lambda out: out.write(head(content_length=9) + b"half")))
    assert (page.document.text, "broke off" in page.error) == ("half", True)
    assert spender.spent == {"attempts": 1, "bytes": 4}


@pytest.mark.parametrize("size", [300, FIRST_SLICE, 70_000])
@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize("limit", ["total_bytes", "budget_exceeded"])
def test_a_body_is_cut_at_either_limit_unless_it_fits(site, fetcher, spender, size, extra, limit):
    spender.caps = {"bytes": size} if limit == "budget_exceeded" else {}
    fetcher = fetcher(total_bytes=size) if limit == "total_bytes" else fetcher()
    page = fetcher.fetch(site.page("/", "x" * (size + extra)))
    assert (page.document.text, page.truncated, page.error) == ("x" * size, bool(extra), None)
    assert (fetcher.stopped and fetcher.stopped.reason) == (limit if extra else None)
    assert spender.spent == {"attempts": 1, "bytes": size}


@pytest.mark.parametrize("total_bytes", [2 * 2**20, 2**31])
def test_a_gzip_bomb_is_cut(site, fetcher, spender, total_bytes):
    page = fetcher(total_bytes=total_bytes).fetch(site.bomb("/"))
    assert (page.truncated, page.error) == (True, None)
    assert page.byte_count == spender.spent["bytes"] == min(total_bytes, MAX_PAGE_BYTES)


def test_one_attempt_pays_for_a_page_of_many_slices(site, fetcher, spender):
    spender.caps = {"attempts": 1}
    page = fetcher().fetch(site.page("/", "x" * 500_000))
    assert (page.byte_count, page.truncated) == (500_000, False)
    assert len(spender.holds) > 3


def test_a_refused_redirect_is_not_sent(site, fetcher, spender):
    spender.caps = {"attempts": 1}
    page = fetcher().fetch(site.redirect("/", "/next"))
    assert (page.status, page.truncated, site.requests) == (302, True, ["/"])
    assert "budget_exceeded" in page.error


def test_the_deadline_keeps_what_was_read(site, fetcher, spender):
    fetcher = fetcher(total_seconds=0.3)
    page = fetcher.fetch(site.drip("/", head() + b"start"))
    assert (page.truncated, page.error, fetcher.stopped.reason) == (True, None, "total_seconds")
    assert page.document.text.startswith("start")
    assert spender.spent["bytes"] == page.byte_count


def test_making_text_of_a_page_ends_with_the_jobs_time(site, fetcher, monkeypatch):
    monkeypatch.setattr("spendcap.jobs.web.fetcher.READING_SECONDS", 0)
    fetcher = fetcher(total_seconds=0.3)
    page = fetcher.fetch(site.drip("/", head(content_type="text/html") + b"<p>x" * 400_000))
    assert (page.truncated, fetcher.stopped.reason) == (True, "total_seconds")
    assert page.document.truncated


@pytest.mark.parametrize("name", ["x-gzip", "GZIP", "identity, gzip"])
def test_gzip_is_read_by_any_of_its_names(site, fetcher, name):
    wire = head(content_encoding=name) + zlib.compress(b"hello", wbits=31)
    assert fetcher().fetch(site.route("/", lambda out: out.write(wire))).document.text == "hello"


@pytest.mark.parametrize("encoding", ["br", "gzip"])
def test_a_redirect_or_an_error_needs_no_readable_body(site, fetcher, encoding):
    def serve(status, **headers):
        return lambda out: out.write(head(status, content_encoding=encoding, **headers) + b"noise")

    page = fetcher().fetch(site.route("/", serve(302, location=site.route("/gone", serve(404)))))
    assert (page.status, page.error, page.document.text) == (404, None, "")
    assert fetcher().fetch(site.route("/ok", serve(200))).error


def test_a_cancel_ends_a_request_in_flight(site, fetcher, cancelled):
    fetcher = fetcher(total_seconds=600)
    fetcher.fetch(site.route("/", lambda out: (cancelled.set(), site.go_on.wait(60))))
    assert fetcher.stopped.reason == "cancelled"


def test_pages_share_one_budget(site, fetcher, spender):
    urls = [site.page(f"/{n}", "x" * 1000) for n in range(20)]
    pages = [step.page for step in steps(fetcher(total_bytes=2500), urls)]
    assert sum(page.byte_count for page in pages) == spender.spent["bytes"] == 2500
    assert len(pages) == len(site.requests) < 20


def test_an_attempts_cap_is_used_to_the_last(site, fetcher, spender):
    spender.caps = {"attempts": 5}
    pages = [s.page for s in steps(fetcher(), [site.page(f"/{n}", "x") for n in range(20)])]
    assert [(page.status, page.truncated) for page in pages] == [(200, False)] * 5
    assert len(site.requests) == 5


def test_a_stalled_page_does_not_starve_its_siblings(site, fetcher, spender):
    spender.caps = {"bytes": 100_000}
    urls = [
        site.page("/slow", "s", stall=True),
        *(site.page(f"/{n}", "x" * 9000) for n in range(8)),
    ]
    running = steps(fetcher(), urls)
    assert [next(running).page.byte_count for _ in range(8)] == [9000] * 8
    site.go_on.set()
    assert [step.index for step in running] == [0]


def test_a_cap_that_is_only_held_by_siblings_stops_nothing(site, fetcher, spender):
    spender.caps = {"bytes": 600}
    site.go_on = spender.refused
    fetcher = fetcher()
    pages = steps(fetcher, [site.page(f"/{n}", "x" * 100, stall=True) for n in range(6)])
    assert [step.page.byte_count for step in pages] == [100] * 6
    assert (spender.refused.is_set(), fetcher.stopped) == (True, None)


def test_a_few_pages_are_fetched_at_a_time(site, fetcher, spender):
    together, open_holds = threading.Barrier(PAGES_AT_ONCE, timeout=10), []

    def serve(out):
        together.wait()
        open_holds.append(spender.held["attempts"])
        out.write(head())

    assert len(list(steps(fetcher(), [site.route("/", serve)] * 3 * PAGES_AT_ONCE))) == 12
    assert max(open_holds) == PAGES_AT_ONCE


def test_notes_keep_finished_pages_from_being_fetched_again(site, fetcher):
    urls = [site.page(f"/{n}") for n in range(3)]
    done = [step.note for step in steps(fetcher(), urls[:2])]
    assert [step.index for step in steps(fetcher(), urls, done)] == [2]
    assert sorted(site.requests) == ["/0", "/1", "/2"]
