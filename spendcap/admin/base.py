"""What every admin page shares: writes go through the services, and nothing else writes."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.exceptions import NotRegistered
from django.contrib.admin.utils import unquote
from django.contrib.admin.widgets import RelatedFieldWidgetWrapper
from django.core.exceptions import PermissionDenied
from django.db.transaction import non_atomic_requests
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.http import urlencode
from django.utils.text import capfirst

from spendcap.admin.forms import RefusedError, blame
from spendcap.db.locks import transaction
from spendcap.errors import SpendcapError


def refusal_of(request: HttpRequest) -> RefusedError | None:
    return getattr(request, "spendcap_refusal", None)


class BaseAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    """Its views and actions run in no transaction, so they can call services."""

    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    change_form_template = "admin/spendcap/object.html"
    change_list_template = "admin/spendcap/list.html"
    # A sentence above the list.
    about = ""
    # What somebody who cannot change the object sees, in place of the form's fields.
    view_fields: Sequence[Any] = ()

    class Media:
        css = {"all": ["spendcap/admin.css"]}

    @property
    def urls(self) -> list[URLPattern]:
        patterns = self.get_urls()
        for pattern in patterns:  # A host may have ATOMIC_REQUESTS on.
            pattern.callback = non_atomic_requests(pattern.callback)
        return patterns

    def url(self, request: HttpRequest, model: str, view: str = "changelist", **query: Any) -> str:
        """The list or "add" page of one of our models, or "" if this user may not open it."""
        try:
            other = self.admin_site.get_model_admin(self.opts.app_config.get_model(model))
        except NotRegistered:  # by a host that wants fewer pages
            return ""
        allowed = other.has_add_permission if view == "add" else other.has_view_permission
        if not allowed(request):
            return ""
        path = reverse(f"admin:spendcap_{model}_{view}", current_app=self.admin_site.name)
        return f"{path}?{urlencode(query)}" if query else path

    def links(self, request: HttpRequest, obj: Any) -> dict[str, str]:
        """The buttons above an object, by label. Those with no address are left out."""
        return {}

    def page(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        shared = {**self.admin_site.each_context(request), "opts": self.opts, "media": self.media}
        return TemplateResponse(request, f"admin/spendcap/{template}", shared | context)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        if obj and self.view_fields and not self.has_change_permission(request, obj):
            return [(None, {"fields": self.view_fields})]
        return super().get_fieldsets(request, obj)

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        field: Any = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field and isinstance(field.widget, RelatedFieldWidgetWrapper):
            field.widget = field.widget.widget  # no buttons that edit or delete the chosen tenant
        return field

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        actions = super().get_actions(request)
        actions.pop("delete_selected", None)  # it would go round the services
        return actions

    def changelist_view(
        self, request: HttpRequest, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        title = {"title": capfirst(self.opts.verbose_name_plural)}
        return super().changelist_view(request, title | (extra_context or {}))

    def response_action(self, request: HttpRequest, queryset: Any) -> HttpResponse | None:
        try:
            return super().response_action(request, queryset)
        except SpendcapError as error:
            self.message_user(request, f"Stopped part of the way: {error.detail}.", messages.ERROR)
            return None

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if obj := context["original"]:
            context["links"] = self.links(request, obj)
        return super().render_change_form(request, context, *args, **kwargs)


class ReadOnlyAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class ServiceAdmin(BaseAdmin):
    """Saves with `write` and deletes with `remove`. Its `form` is a `ServiceForm`."""

    # Fields that are chosen when the object is made, and never change.
    fixed_fields: Sequence[str] = ()

    def write(self, request: HttpRequest, form: Any, formsets: Any) -> Any:
        """Call the services, and return the saved object. It all commits, or none of it."""
        raise NotImplementedError

    def removal(self, request: HttpRequest, obj: Any) -> tuple[str, str]:
        """The verb on the delete button, and what will follow from pressing it."""
        return "Delete", ""

    def remove(self, request: HttpRequest, obj: Any) -> str:
        """Call the service, and say what became of the object: "deleted", say."""
        raise NotImplementedError

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return [*super().get_readonly_fields(request, obj), *(self.fixed_fields if obj else ())]

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)  # a new class for each request
        form.refusal = refusal_of(request)
        return form

    def changeform_view(
        self,
        request: HttpRequest,
        object_id: str | None = None,
        form_url: str = "",
        extra_context: dict[str, Any] | None = None,
    ) -> HttpResponse:
        # Django's own wraps this in a transaction, which on SQLite would stop every claim
        # while the form is checked. No public method leaves the transaction out.
        def view() -> Any:
            return self._changeform_view(request, object_id, form_url, extra_context)  # type: ignore[attr-defined]

        try:
            response: HttpResponse = view()
        except RefusedError as refusal:
            # All is rolled back. This time the form knows the error, so it is shown, not saved.
            data = request.POST.copy()
            data.update(refusal.resend)
            vars(request).update(spendcap_refusal=refusal)
            request.POST = data  # type: ignore[assignment]
            response = view()
        return response

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        return form.instance

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """Left to `save_related`, which also has the inlines."""

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        with blame(form), transaction():
            saved = self.write(request, form, formsets)
        vars(form.instance).update(vars(saved))  # Django goes on with the form's instance

    def construct_change_message(
        self, request: HttpRequest, form: Any, formsets: Any, add: bool = False
    ) -> Any:
        return "See the audit trail."

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        if (obj := context["original"]) and self.has_delete_permission(request, obj):
            context |= {"show_delete": False, "removal_verb": self.removal(request, obj)[0]}
        return super().render_change_form(request, context, *args, **kwargs)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: dict[str, Any] | None = None
    ) -> HttpResponse:
        # Django's own would load every related row, a tenant's whole ledger among them.
        obj = self.get_object(request, unquote(object_id))
        if not self.has_delete_permission(request, obj):
            raise PermissionDenied
        the_list = f"admin:spendcap_{self.opts.model_name}_changelist"
        back = HttpResponseRedirect(reverse(the_list, current_app=self.admin_site.name))
        if obj is None:
            self.message_user(request, f"That {self.opts.verbose_name} is gone.", messages.WARNING)
            return back
        name, problem = f"{self.opts.verbose_name} “{obj}”", ""
        if request.method == "POST":
            try:
                self.message_user(
                    request, f"The {name} was {self.remove(request, obj)}.", messages.SUCCESS
                )
            except SpendcapError as error:
                problem = getattr(error, "reason", error.detail)
            else:
                return back
        verb, outcome = self.removal(request, obj)
        return self.page(
            request,
            "remove.html",
            title=f"{verb} the {name}?",
            original=obj,
            verb=verb,
            outcome=outcome,
            problem=problem,
        )


class AddOnlyAdmin(ServiceAdmin):
    """For what is made once and then stands."""

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
