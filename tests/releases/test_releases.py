"""The two promises to users of a release: their programs still run, and their data opens whole."""

import pytest

from tests.harness.install import Install
from tests.releases import replay

pytestmark = pytest.mark.parametrize("release", replay.RELEASES)


@pytest.fixture
def install(tmp_path):
    with Install(tmp_path, **replay.SETTINGS) as install:
        yield install


def differences(old, new, where):
    """An answer may gain fields. It may not lose or change one."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old:
            yield from differences(old[name], new.get(name, "<missing>"), f"{where}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif (type(old), old) != (type(new), new):
        yield f"{where} was {old!r}, and is {new!r}"


def test_a_program_written_against_it_runs(release, install):
    replay.run_program(install, release)


def test_its_data_gives_the_answers_that_it_gave(release, install):
    with replay.Site() as site:
        recorded = replay.load(install, site, release)
        replay.restore(install, recorded["sql"])
        _, answers = replay.play(install, site, release, "resume", recorded["notes"])
    pairs = zip(recorded["answers"], answers, strict=True)
    found = [line for (what, old), (_, new) in pairs for line in differences(old, new, what)]
    assert not found, "\n".join(found)
