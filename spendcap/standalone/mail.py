"""SPENDCAP_EMAIL_URL as Django's settings, which are MAILERS from Django 6.1 on."""

from typing import Any

import django
import environ

_OPTIONS = {
    "filebased": {"file_path": "EMAIL_FILE_PATH"},
    "smtp": {
        "host": "EMAIL_HOST",
        "port": "EMAIL_PORT",
        "username": "EMAIL_HOST_USER",
        "password": "EMAIL_HOST_PASSWORD",
        "use_tls": "EMAIL_USE_TLS",
        "use_ssl": "EMAIL_USE_SSL",
    },
}


def mail_settings(url: str) -> dict[str, Any]:
    """With no URL, the mail server is an empty name rather than Django's default, localhost."""
    read: dict[str, Any] = environ.Env.email_url_config(url or "smtp://")
    read |= {
        "EMAIL_HOST": read["EMAIL_HOST"] or "",
        "EMAIL_PORT": read["EMAIL_PORT"] if url else 25,
    }
    if django.VERSION < (6, 1):
        return read
    backend = read["EMAIL_BACKEND"]
    names = _OPTIONS.get(backend.split(".")[-2], {})
    options = {option: read.get(name) for option, name in names.items()}
    return {"MAILERS": {"default": {"BACKEND": backend, "OPTIONS": options}}}
