from spendcap import services


def test_spend_shows_against_its_cap(acme, admin_client):
    services.put_cap("monthly", tenant="acme", meter="usd", amount=25, period="month")
    services.spend("acme", amounts={"usd": 10})
    assert "$10.00" in admin_client.get("/").text


def test_a_stranger_is_sent_to_sign_in(client):
    assert client.get("/").url == "/login/?next=/"
