from django.contrib import admin
from django.urls import include, path

from shop import views

urlpatterns = [
    path("", views.summarise),
    path("admin/", admin.site.urls),
    path("spend/", include("spendcap.urls")),
]
