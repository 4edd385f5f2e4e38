"""spendcap as a project of its own: settings, URLs, WSGI, Celery and `serve`."""
