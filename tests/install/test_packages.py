"""The two distributions, as pip builds and installs them."""

import shutil
import sys

import pytest

from tests.harness.install import ROOT
from tests.install.environments import Environment, all_needed, files, requirements, run

pytestmark = pytest.mark.sqlite  # no database is involved, so one run is enough

PROGRAM = """
from spendcap import Budget, BudgetExceededError, SpendCap
from spendcap.testing import FakeServer

acme = FakeServer().client().tenant("acme")
acme.save(time_zone="Europe/Amsterdam")
acme.set_cap("daily", meter="usd", amount="1", period="day")
try:
    acme.spend(model="gpt-4o", input_tokens=1_000_000)
except BudgetExceededError as error:
    print(error.code)
"""
IMPORT_ALL = """
import importlib, pkgutil, spendcap
for module in pkgutil.walk_packages(spendcap.__path__, "spendcap."):
    # Each `on_` module is for one library, and is loaded only where that is installed.
    if not module.name.rpartition(".")[2].startswith(("__main__", "on_")):
        importlib.import_module(module.name)
spendcap.client.Client("http://spendcap.invalid", "key").instrument().undo()
"""
HAS_SERVER = "from importlib.util import find_spec; print(bool(find_spec('spendcap.services')))"


def build_wheel(source, folder):
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "wheel", *offline, f"--wheel-dir={folder}", source)
    [wheel] = folder.glob("*.whl")
    return wheel


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, since the checkout may have no history."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("spendcap", "packages", "project"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "--message=All"]):
        run("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    url = f"git+{repository.as_uri()}"
    urls = {"spendcap": url, "spendcap-client": f"{url}#subdirectory=packages/client"}
    return {name: build_wheel(url, tmp_path_factory.mktemp(name)) for name, url in urls.items()}


@pytest.mark.parametrize(
    ("name", "folder"), [("spendcap", "."), ("spendcap-client", "packages/client")]
)
def test_an_sdist_gives_what_a_git_url_does(name, folder, repository, wheels, tmp_path):
    build = (sys.executable, "-m", "hatchling", "build", "--target=sdist")
    run(*build, f"--directory={tmp_path}", cwd=repository / folder)
    [sdist] = tmp_path.glob("*.tar.gz")
    assert files(build_wheel(sdist, tmp_path)) == files(wheels[name])


def test_the_two_agree_but_share_no_file_and_need_nothing_of_ours(wheels):
    full, client = wheels.values()
    assert full.name.split("-")[1] == client.name.split("-")[1]
    assert requirements(client) < requirements(full)
    assert not files(client) & files(full)
    assert not [each for each in requirements(full) if "spendcap" in each.name]
    assert not all_needed(requirements(client)) & {"celery", "django", "psycopg"}


def test_every_dependency_has_a_lower_bound(wheels):
    for each in requirements(wheels["spendcap"]):
        assert ">=" in {clause.operator for clause in each.specifier}, each


def test_the_client_alone_works_and_is_typed(wheels, tmp_path):
    environment = Environment(tmp_path / "venv")
    environment.install(wheels["spendcap-client"])
    environment.says("-c", IMPORT_ALL)
    assert environment.says("-c", PROGRAM) == "budget_exceeded"

    typed = "from spendcap.client import Client; reveal_type(Client('', '').tenant(''))"
    mypy = (sys.executable, "-m", "mypy", f"--python-executable={environment.python}")
    assert '.Tenant"' in run(*mypy, "--cache-dir=/dev/null", "-c", typed, cwd=tmp_path)


@pytest.mark.parametrize(
    "order", [sorted, lambda names: sorted(names)[::-1]], ids=["full", "client"]
)
def test_both_work_together_and_either_outlives_the_other(order, wheels, tmp_path):
    first, second = order(wheels)
    environment = Environment(tmp_path / "venv")
    for name in (first, second):
        environment.install(wheels[name])
    assert environment.says("-c", HAS_SERVER) == "True"
    assert environment.says("-c", PROGRAM) == "budget_exceeded"

    environment.uninstall(first)
    assert environment.says("-c", PROGRAM) == "budget_exceeded"
    assert environment.says("-c", HAS_SERVER) == str(second == "spendcap")
    if second == "spendcap":
        assert "no issues" in environment.says("-m", "spendcap", "check")
