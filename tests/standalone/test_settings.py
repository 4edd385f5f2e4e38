from importlib.metadata import version

import pytest
from django.core import mail

from spendcap import conf
from spendcap.checks import own_settings
from spendcap.standalone import cli
from spendcap.standalone.mail import mail_settings


def test_the_version_is_spendcaps(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["spendcap", "--version"])
    cli.main()
    assert capsys.readouterr().out == f"spendcap {version('spendcap')}\n"


@pytest.mark.parametrize("name", ["SPENDCAP_WEB_WORKERS", "SPENDCAP_CALLER_SECONDS"])
def test_a_number_that_must_be_above_zero_is_checked(settings, name):
    setattr(settings, name, 0)
    assert [each.msg for each in own_settings()] == [f"{name}: must be above 0."]


def test_the_mail_url_reaches_djangos_mailer(settings):
    for name, value in mail_settings("smtp+tls://ada:p%40ss@mail.example.com:2587").items():
        setattr(settings, name, value)
    mailer = mail.mailers.default if conf.has_mailers() else mail.get_connection()
    found = (mailer.host, mailer.port, mailer.username, mailer.password, mailer.use_tls)
    assert found == ("mail.example.com", 2587, "ada", "p@ss", True)
