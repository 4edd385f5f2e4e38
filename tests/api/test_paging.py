from spendcap import services


def test_an_unlisted_host_gets_a_second_page_as_it_gets_a_first(api):
    for slug in ("a", "b"):
        services.put_tenant(slug)
    headers = {"Authorization": f"Bearer {api.secret}", "Host": "unlisted.example:8000"}
    first = api.client.get("/api/v1/tenants?limit=1", headers=headers).json()
    assert first["next"].startswith("http://unlisted.example:8000/api/v1/tenants?cursor=")
    second = api.client.get(first["next"], headers=headers).json()
    assert [tenant["slug"] for tenant in first["results"] + second["results"]] == ["a", "b"]
    assert second["next"] is None
