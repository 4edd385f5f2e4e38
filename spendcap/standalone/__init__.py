"""spendcap as a project of its own: settings, URLs, WSGI, Celery and `serve`."""

import gc

# Start-up and a batch each make many small objects that form no cycles.
gc.set_threshold(20_000)
