from shop.celery import app

__all__ = ["app"]  # loaded with Django, so that spendcap sends its tasks through this app
