from collections.abc import Callable

from django.http import HttpRequest, HttpResponse
from django.urls import get_resolver

View = Callable[[HttpRequest], HttpResponse]

_API = "/api/v1/"


def api_shortcut(get_response: View) -> View:
    """Send API calls and health checks straight to their view.

    They carry no cookies, so the middleware for sessions, CSRF and the rest could only slow them.
    """
    site, api = get_resolver(), get_resolver("spendcap.api.urls")

    def middleware(request: HttpRequest) -> HttpResponse:
        path = request.path_info
        if path.startswith(_API):
            match = api.resolve(path[len(_API) - 1 :])
        elif path in ("/healthz", "/metrics"):
            match = site.resolve(path)
        else:
            return get_response(request)
        request.resolver_match = match
        response: HttpResponse = match.func(request, *match.args, **match.kwargs)
        return response

    return middleware
