"""The WSGI application, for any WSGI server. `serve` runs asgi.py, which has the front."""

import os
from collections.abc import Iterable
from typing import Any

from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse

from spendcap.rules.limits import MAX_BODY_BYTES
from spendcap.standalone.cli import SETTINGS
from spendcap.standalone.tuning import tune

os.environ.setdefault("DJANGO_SETTINGS_MODULE", SETTINGS)
_django = get_wsgi_application()
tune()


def application(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    response = _django(environ, start_response)
    if environ.get("wsgi.input_terminated"):
        # Granian closes a connection whose body is left unread, as it is after a 401 or a 503.
        environ["wsgi.input"].read(MAX_BODY_BYTES)
    if not isinstance(response, HttpResponse):  # a stream or a file
        return response
    # Granian sends a list in one piece, and anything else chunk by chunk.
    body = list(response)
    response.close()
    return body
