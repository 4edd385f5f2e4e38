from django.urls import path

from spendcap.dashboard import overview, sign_in

urlpatterns = [
    path("", overview.overview, name="overview"),
    path("login/", sign_in.sign_in, name="login"),
    path("logout/", sign_in.sign_out, name="logout"),
    path("tenants/<str:slug>/", overview.tenant, name="tenant"),
]
