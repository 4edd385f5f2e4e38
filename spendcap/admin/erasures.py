"""Erasures. The value is typed into the form, and shown nowhere afterwards."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from spendcap import services
from spendcap.admin import display
from spendcap.admin.base import AddOnlyAdmin
from spendcap.admin.fields import LabelsField
from spendcap.admin.forms import ServiceForm
from spendcap.admin.lists import TenantFilter
from spendcap.dashboard.access import actor
from spendcap.erasure import service
from spendcap.models import Erasure


class ErasureForm(ServiceForm):
    labels = LabelsField(
        "user=alice", label="Whom", help_text="One label and its value, in its exact spelling."
    )
    everything = forms.BooleanField(
        required=False,
        label="Or everything of an archived tenant",
        help_text="All of its label values, names, reasons and job contents.",
    )
    sure = forms.BooleanField(label="I know that this cannot be undone")


@admin.register(Erasure)
class ErasureAdmin(AddOnlyAdmin):
    about = (
        "An erasure replaces a person's label value with a random name wherever it is stored. "
        "Sums stay. It cannot reach backups, downloads, or alerts that were already sent."
    )
    form = ErasureForm
    fields = ["tenant", "labels", "everything", "sure"]
    autocomplete_fields = ["tenant"]
    list_display = ["began", "tenant", "what", "replacement", "status", "changed", "actor"]
    view_fields = [*list_display, "ended"]
    list_filter = [TenantFilter]
    list_select_related = ["tenant"]
    ordering = ["-pk"]

    began = display.moment_column("began", "created_at")
    ended = display.moment_column("ended", "finished_at")
    what = display.column("of", lambda row: f"one {row.label}" if row.label else "everything")

    @admin.display
    def status(self, row: Erasure) -> str:
        if not row.finished_at:
            return display.badge("running", "warning")
        return display.badge(*(("done", "good") if row.changed else ("found nothing", "warning")))

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        """Django would let a viewer filter by any field, and so spell out the value."""
        return not lookup.startswith("secret") and super().lookup_allowed(lookup, value, request)

    def write(self, request: HttpRequest, form: ErasureForm, formsets: Any) -> Erasure:
        """It only begins here, since this is all one commit."""
        typed = form.cleaned_data
        which = {name: typed[name] for name in ("labels", "everything")}
        return services.erase(typed["tenant"].slug, actor=actor(request), seconds=0, **which)

    def response_add(
        self, request: HttpRequest, obj: Erasure, post_url_continue: str | None = None
    ) -> HttpResponse:
        service.advance(obj, seconds=service.REQUEST_SECONDS)
        if not obj.finished_at:
            self.message_user(request, f"{obj} goes on in the background. This list shows its end.")
        elif obj.changed:
            done = f"{obj} is done: it changed {display.count(obj.changed, 'row')}."
            self.message_user(request, done, messages.SUCCESS)
        else:
            none = f"{obj} found nothing in {obj.tenant}. Check the spelling, and the tenant."
            self.message_user(request, none, messages.WARNING)
        return HttpResponseRedirect(self.url(request, "erasure") or "../../")
