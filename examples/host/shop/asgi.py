import os

from django.core.asgi import get_asgi_application

from spendcap.asgi import with_front

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
application = with_front(get_asgi_application(), prefix="spend/")
