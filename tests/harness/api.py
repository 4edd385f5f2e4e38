"""The REST API in this process, through Django's test client."""

import json

from django.test import Client

from spendcap import services


class Api:
    """`api.post("/tenants/acme/claims", {...}, key="k1")` gives a response with `.json()`."""

    def __init__(self, role="admin", tenant=None):
        self.key, self.secret = services.create_key(role=role, tenant=tenant)
        self.client = Client(enforce_csrf_checks=True)

    def request(self, method, path, body=None, *, key=None):
        """A body that is text or bytes is sent as it is."""
        headers = {"Authorization": f"Bearer {self.secret}"}
        if key is not None:
            headers["Idempotency-Key"] = key
        data = body if isinstance(body, str | bytes) else "" if body is None else json.dumps(body)
        return self.client.generic(
            method, f"/api/v1{path}", data, "application/json", headers=headers
        )

    def __getattr__(self, method):
        if method not in ("get", "post", "put", "patch", "delete"):
            raise AttributeError(method)
        return lambda *args, **kwargs: self.request(method.upper(), *args, **kwargs)
