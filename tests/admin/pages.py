"""The admin as a browser uses it: open a page, change some fields, send all of its form."""

from html.parser import HTMLParser

from django.apps import apps
from django.contrib import admin
from django.contrib.auth.models import Permission, User
from django.test import Client


class Page(HTMLParser):
    def __init__(self, client, url, response):
        super().__init__()
        self.client, self.url, self.response = client, url, response
        self.status, self.html = response.status_code, response.content.decode()
        self.values, self.names, self.links, self._words = {}, set(), {}, []
        self._select = self._textarea = self._link = None
        self.feed(self.html)
        self.text = " ".join(" ".join(self._words).split())

    def handle_starttag(self, tag, attributes):
        attrs = dict(attributes)
        name = attrs.get("name")
        if tag in ("input", "select", "textarea") and name:
            self.names.add(name)
        if tag == "input" and name and attrs.get("type") != "submit":
            if attrs.get("type") != "checkbox" or "checked" in attrs:
                self.values[name] = attrs.get("value", "on" if "checked" in attrs else "")
        elif tag == "select":
            self._select = name
        elif tag == "option" and ("selected" in attrs or self._select not in self.values):
            self.values[self._select] = attrs["value"]
        elif tag == "textarea":
            self._textarea = name
        elif tag == "a":
            self._link = attrs.get("href")

    def handle_data(self, data):
        self._words.append(data)
        if self._textarea:
            self.values[self._textarea], self._textarea = data.strip(), None
        if self._link:
            self.links[" ".join(data.split())], self._link = self._link, None

    def save(self, fields=None, **named):
        """A field set to None is left out, as an unticked box is."""
        changes = {**(fields or {}), **named}
        assert changes.keys() <= self.names, f"the page has no {changes.keys() - self.names}"
        data = {name: value for name, value in (self.values | changes).items() if value is not None}
        return Page(self.client, self.url, self.client.post(self.url, data))

    def add_row(self):
        """What "Add another Cap" does."""
        index = self.values["caps-TOTAL_FORMS"]
        for name in [name for name in self.values if "__prefix__" in name]:
            self.values[name.replace("__prefix__", index)] = self.values[name]
            self.names.add(name.replace("__prefix__", index))
        self.values["caps-TOTAL_FORMS"] = str(int(index) + 1)
        return self

    def follow(self, label):
        return Page(self.client, self.links[label], self.client.get(self.links[label]))

    @property
    def saved(self):
        assert self.status == 302, self.errors
        return True

    @property
    def errors(self):
        context = self.response.context
        inlines = [inline.formset for inline in context["inline_admin_formsets"]]
        forms = [context["adminform"].form, *(form for formset in inlines for form in formset)]
        found = {
            form.add_prefix(name): " ".join(messages)
            for form in forms
            for name, messages in form.errors.items()
        }
        assert all(message in self.text for message in found.values()), "an error is not shown"
        return found


class Staff:
    """A signed-in user: a superuser, or one with just these permissions."""

    def __init__(self, *permissions, name="ada"):
        self.user = User.objects.create_user(name, is_staff=True, is_superuser=not permissions)
        granted = Permission.objects.filter(codename__in=permissions)
        assert len(granted) == len(permissions)
        self.user.user_permissions.set(granted)
        self.client = Client()
        self.client.force_login(self.user)

    def open(self, path):
        url = f"/admin/spendcap/{path}"
        return Page(self.client, url, self.client.get(url))

    def edit(self, row, view="change"):
        return self.open(f"{row._meta.model_name}/{row.pk}/{view}/")

    def act(self, action, *rows):
        model = rows[0]._meta.model_name
        url = f"/admin/spendcap/{model}/{'?status=all' if model == 'tenant' else ''}"
        data = {"action": action, "index": 0, "_selected_action": [row.pk for row in rows]}
        return Page(self.client, url, self.client.post(url, data, follow=True))


def our_models():
    return list(filter(admin.site.is_registered, apps.get_app_config("spendcap").get_models()))


def row(index=0, **fields):
    return {f"caps-{index}-{name}": value for name, value in fields.items()}
