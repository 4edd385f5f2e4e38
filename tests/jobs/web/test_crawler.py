import json

import pytest

from spendcap.jobs.web.crawler import Crawl, _site
from spendcap.jobs.web.fetcher import Fetcher
from spendcap.jobs.web.walk import walk
from tests.outbound.site import Site


@pytest.fixture
def crawl(site, fetcher):
    def run(*starts, max_pages=50, max_depth=9, **limits):
        running = fetcher(**limits)
        itinerary = Crawl(running, starts or [site.url], max_pages=max_pages, max_depth=max_depth)
        steps = [step for step in walk(itinerary, running, lambda: False) if step.page]
        pages = {step.page.url.removeprefix(site.url): step.page for step in steps}
        return pages, running.stopped.reason if running.stopped else itinerary.ending()

    return run


def test_each_page_is_visited_once(site, crawl, spender):
    site.links("/", "/a", "a#part", "./b/../a", f"HTTP://127.0.0.1:{site.port}/a", "/dir/", "")
    site.links("/a", "/", "/old", "mailto:ann@example.com", "javascript:go()", "http://[")
    site.page("/dir/", '<base href="/base/"><a href="c">')
    site.redirect("/old", "/a")
    pages, reason = crawl()
    assert (sorted(pages), reason) == (["/", "/a", "/base/c", "/dir/"], "completed")
    assert sorted(site.requests) == ["/", "/a", "/base/c", "/dir/", "/old", "/robots.txt"]
    assert spender.spent == {"attempts": 6, "bytes": site.bytes}


def test_the_target_of_a_redirect_is_not_visited_again(site, crawl):
    site.redirect("/", "/home")
    site.links("/home", "/home", "/")
    assert crawl()[0]["/"].final_url == site.url + "/home"
    assert site.requests == ["/robots.txt", "/", "/home"]


def test_it_stays_on_its_starting_sites(site, crawl):
    with Site() as second, Site() as other:
        site.links("/", other.page("/"), second.page("/linked"), "/out")
        site.redirect("/out", other.url)
        pages, _ = crawl(site.url, second.page("/"))
    assert (other.requests, sorted(second.requests)) == ([], ["/", "/linked", "/robots.txt"])
    assert "redirects away" in pages["/out"].error


def test_a_site_is_the_same_with_www_or_https():
    assert _site("http://example.com/") == _site("https://www.example.com/a")
    assert _site("http://example.com/") != _site("http://shop.example.com/")


def test_it_obeys_robots_txt(site, crawl):
    rules = "\ufeffUser-agent: spendcap\nDisallow: /no\nAllow: /no/but\nDisallow: /*.pdf$\n"
    site.page("/robots.txt", rules + "\nUser-agent: *\nDisallow: /\n")
    site.links("/", "/no/1", "/no/but", "/a.pdf", "/sneak")
    site.redirect("/sneak", "/no/2")
    pages, reason = crawl(site.url, site.url + "/no/start")
    assert sorted(site.requests) == ["/", "/no/but", "/robots.txt", "/sneak"]
    assert (sorted(pages), reason) == (["/", "/no/but", "/no/start"], "completed")
    assert pages["/no/start"].error == "robots.txt disallows this page"


@pytest.mark.parametrize(("status", "allowed"), [(404, 1), (403, 1), (429, 0), (503, 0)])
def test_a_robots_txt_that_cannot_be_read(site, crawl, status, allowed):
    site.page("/robots.txt", "User-agent: *\nDisallow: /", status=status)
    error = crawl()[0]["/"].error
    assert site.requests.count("/") == allowed
    assert error == (None if allowed else f"robots.txt could not be read: status {status}")


def test_it_waits_out_a_crawl_delay(site, crawl, monkeypatch):
    waits = []
    monkeypatch.setattr(Fetcher, "sleep", lambda self, seconds: waits.append(round(seconds, -2)))
    site.page("/robots.txt", "User-agent: *\nCrawl-delay: 500")
    site.tree(3)
    crawl()
    assert (waits[0] <= 0, waits[1:]) == (True, [500, 500])


@pytest.mark.parametrize(
    ("limits", "count", "reason"),
    [
        ({"max_pages": 6}, 6, "max_pages"),
        ({"max_pages": 15}, 15, "completed"),
        ({"max_depth": 0}, 1, "max_depth"),
        ({"max_depth": 2}, 7, "max_depth"),
        ({"max_depth": 3}, 15, "completed"),
        ({"total_bytes": 10}, 1, "total_bytes"),
    ],
)
def test_the_limit_that_stopped_it_is_named(site, crawl, limits, count, reason):
    site.tree(15)
    pages, stop_reason = crawl(**limits)
    assert (len(pages), len(site.requests) - 1, stop_reason) == (count, count, reason)


def test_depth_is_the_shortest_path_even_behind_a_slow_page(site, fetcher):
    site.links("/", "/slow", "/fast")
    site.links("/slow", "/x", stall=True)
    site.links("/fast", "/faster")
    site.links("/faster", "/x")
    site.links("/x", "/y")
    fetcher = fetcher()
    for step in walk(Crawl(fetcher, [site.url], max_pages=9, max_depth=3), fetcher, lambda: False):
        if step.page.url.endswith("/faster"):
            site.go_on.set()
    assert "/y" in site.requests


def test_a_crawl_resumed_from_its_notes_repeats_nothing(site, fetcher):
    site.tree(15)
    notes, turns, itinerary = [], 0, None
    while itinerary is None or itinerary.ending() is None:
        turns, running, before = turns + 1, fetcher(), len(notes)
        itinerary = Crawl(
            running, [site.url], json.loads(json.dumps(notes)), max_pages=99, max_depth=9
        )
        for step in walk(itinerary, running, pausing=lambda before=before: len(notes) > before):
            notes.append(step.note)
    assert (turns > 3, itinerary.ending(), len(notes)) == (True, "completed", 15)
    assert len(site.requests) == len(set(site.requests)) == 16
