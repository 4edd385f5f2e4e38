"""Meters and prices: what is counted, and what tokens cost."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from spendcap import services
from spendcap.admin import display
from spendcap.admin.base import AddOnlyAdmin, ServiceAdmin
from spendcap.admin.fields import DollarsField, text_input, write_amount
from spendcap.admin.forms import ServiceForm
from spendcap.dashboard.access import actor
from spendcap.errors import InvalidError, NotFoundError
from spendcap.models import Meter, Price
from spendcap.reports import records
from spendcap.rules.amounts import BUILT_IN_METERS, USD


@admin.register(Meter)
class MeterAdmin(AddOnlyAdmin):
    about = f"Built in: {', '.join(BUILT_IN_METERS)}. A meter that you add stays for good."
    form = ServiceForm
    fields = ["name", "decimals"]
    list_display = ["name", "decimals"]

    def write(self, request: HttpRequest, form: ServiceForm, formsets: Any) -> Meter:
        meter, created = services.put_meter(actor=actor(request), **form.cleaned_data)
        if not created:
            raise InvalidError("there is already a meter with this name", field="name")
        return meter


class PriceForm(ServiceForm):
    provider = forms.CharField(required=False, empty_value=None, widget=text_input("any"))
    input = DollarsField(widget=text_input("such as 2.50"))
    output = DollarsField(widget=text_input("such as 10"))
    cache_read = DollarsField(required=False, widget=text_input("the same as input"))
    cache_write = DollarsField(required=False, widget=text_input("the same as input"))

    def shown(self, row: Price) -> dict[str, Any]:
        return {name: write_amount(getattr(row, name), USD) for name in records.RATES}


@admin.register(Price)
class PriceAdmin(ServiceAdmin):
    about = (
        "Dollars per million tokens. Well-known models are priced already: "
        "add a price for a model of your own, or to replace the listed one."
    )
    form = PriceForm
    fieldsets = [
        (None, {"fields": ["model", "provider"]}),
        ("Dollars per million tokens", {"fields": records.RATES}),
    ]
    fixed_fields = ["model", "provider"]
    list_display = ["model", "provider", "for_input", "for_output", "for_reads", "for_writes"]
    view_fields = list_display
    search_fields = ["model", "provider"]

    for_input = display.amount_column("input", "input", lambda row: USD)
    for_output = display.amount_column("output", "output", lambda row: USD)
    for_reads = display.amount_column("cache read", "cache_read", lambda row: USD)
    for_writes = display.amount_column("cache write", "cache_write", lambda row: USD)

    def links(self, request: HttpRequest, obj: Price) -> dict[str, str]:
        return {"History": self.url(request, "auditevent", kind="price", subject=str(obj))}

    def write(self, request: HttpRequest, form: PriceForm, formsets: Any) -> Price:
        if form.is_new:
            price, created = services.put_price(actor=actor(request), **form.cleaned_data)
            if not created:
                raise InvalidError("already has a price; change that one", field="model")
            return price
        old = Price.objects.filter(pk=form.instance.pk).first()
        if old is None:
            raise NotFoundError("somebody deleted this price meanwhile")
        fields = records.price(old) | form.changes(old)
        return services.put_price(actor=actor(request), **fields)[0]

    def removal(self, request: HttpRequest, obj: Price) -> tuple[str, str]:
        return "Delete", (
            "The listed price applies again. If there is none, a dollar cap will refuse claims "
            "for this model that do not state their own cost."
        )

    def remove(self, request: HttpRequest, obj: Price) -> str:
        services.delete_price(obj.model, provider=obj.provider, actor=actor(request))
        return "deleted"
