"""What of a page's address goes along to the next page."""

from django.http import HttpRequest, QueryDict

# The choices that make up a view. They outlast a link, a form and a new sign-in.
VIEW = ("range", "from", "to", "meter", "label", "cap", "where")
# Marks the address of a form that was sent after its sign-in had expired.
UNSAVED = "unsaved"
NOT_SAVED = "Your sign-in had expired, so nothing was saved. Please try again."


def view_of(request: HttpRequest, **more: str) -> str:
    """The query string of the same view. An empty value in `more` drops that choice."""
    query = QueryDict(mutable=True)
    for name, values in request.GET.lists():
        if name in VIEW and name not in more:
            query.setlist(name, values)
    query.update({name: value for name, value in more.items() if value})
    return f"?{query.urlencode()}" if query else ""


def after_sign_in(request: HttpRequest) -> str:
    """Where to come back to. What a form sent does not come back, so its page must say so."""
    if request.method != "POST" or UNSAVED in request.GET:
        return request.get_full_path()
    return f"{request.get_full_path()}{'&' if request.GET else '?'}{UNSAVED}=1"
